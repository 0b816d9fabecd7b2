"""`minimize`: the training loop, with its checkpoints and sharding, for a user's objective.

Checkpoints and other processes can take only plain arrays. So the loop sees the user's pytrees
packed into lists of arrays, and the objective and the optimiser are wrapped to unpack them.
"""

import contextlib
import dataclasses
import functools
import math
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from mjx_insert.errors import InputError
from mjx_insert.optim.distributed import fail_together
from mjx_insert.optim.fitting import Job, ProgressCallback, run_training
from mjx_insert.optim.loop import ADAM, Block, Objective, Optimizer, Plan, make_block
from mjx_insert.storage import folders
from mjx_insert.storage.formats import MetricsRow, MinimizeManifest, ParameterType, Signature
from mjx_insert.storage.signatures import sign_data, sign_function, sign_loss, sign_text

DEFAULT_LEARNING_RATE = 0.01
MAX_BATCH = 2**24
PROBE_UPDATES = 10
"""Number of steps on a test quadratic from which an optimiser's signature is computed."""
PERTURBATION = 0.1
"""Relative perturbation of the starting parameters, for the points of the objective's signature."""

_ADVICE = "Check the objective at these parameters, or lower the learning rate."

type UserObjective = Callable[
    [PyTree, PRNGKeyArray], ArrayLike | tuple[ArrayLike, Mapping[str, ArrayLike]]
]
"""A function of the parameters and a key. It returns a loss, or a loss and named scalars."""


def minimize(
    objective: UserObjective,
    params: PyTree,
    out: str | os.PathLike[str] | None = None,
    *,
    updates: int = 1000,
    batch: int = 32,
    learning_rate: float | None = None,
    seed: int = 0,
    optimizer: Optimizer | None = None,
    resume: bool = False,
    on_progress: ProgressCallback | None = None,
) -> PyTree:
    """Minimise the mean of an objective over random keys.

    The batch is sharded over the devices of all processes, which must all make the same call.
    An update that is not finite is skipped.

    Args:
        objective: A function `objective(params, key)` that returns the loss of one episode, or
            `(loss, scalars)` with a dict of scalars to log. It is traced, so it must be pure JAX.
        params: The starting point, as any pytree of floats.
        out: A folder for the metrics and checkpoints. Without one, nothing is written.
        updates: Number of steps that the optimiser takes.
        batch: Number of keys that each update averages over, on all devices together.
        learning_rate: Peak rate of the default optimiser, 0.01 unless given. That optimiser is
            Adam, on gradients clipped to a norm of 1, with a linear warm-up and a cosine decay.
        seed: The random seed. An update's keys depend only on it and on the update's number.
        optimizer: An Optax optimiser to use instead, as it is, with its own learning rate.
        resume: Whether to continue what is in `out`, or begin if it is empty. Give the other
            arguments as they were at first, the starting `params` too.
        on_progress: A function to call in process 0 with a dict of means, every ten updates.

    Returns:
        The parameters after the last update, in the structure of `params`.

    Raises:
        InputError: If an argument cannot be used, or an update is too large for the memory.
        RunError: If `out` is taken or damaged, or was begun with other arguments.
        TrainingError: After 20 non-finite updates in a row.
    """
    with fail_together():
        plan = Plan(
            seed=folders.checked_integer("seed", seed, 0, folders.MAX_SEED),
            updates=folders.checked_integer("updates", updates, 1, folders.MAX_UPDATES),
            learning_rate=_checked_learning_rate(learning_rate, optimizer),
        )
        batch = folders.checked_integer("batch", batch, 1, MAX_BATCH)
        folder = _checked_folder(out, resume)
        if on_progress is not None and not callable(on_progress):
            raise InputError(f"on_progress is {on_progress!r}. Give a function, such as print.")
        problem = _make_problem(objective, params, ADAM if optimizer is None else optimizer)
    arrays = run_training(_Minimization(problem, plan, batch, folder, resume), on_progress)
    return _unpack(problem.template, arrays)


class _Problem(NamedTuple):
    """A user's objective, starting point and optimiser, all on packed parameters."""

    objective: Objective
    params: list[Array]
    optimizer: Optimizer
    template: PyTree
    """The starting parameters, in the user's own structure."""


@dataclasses.dataclass
class _Minimization:
    """One call of `minimize`, as a `fitting.Training`."""

    problem: _Problem
    plan: Plan
    batch: int
    folder: Path | None
    resume: bool
    trained: list[Array] = dataclasses.field(default_factory=list)
    """The packed parameters after the last update, once process 0 has them."""
    inputs: str = "arguments"

    def settings(self) -> Mapping[str, object]:
        return self._manifest({}).model_dump() | {"optimizer": _optimizer_layout(self.problem)}

    def lock_folders(self, stack: contextlib.ExitStack) -> bool:
        if self.folder is not None:
            manifest = self._manifest(_signatures(self.problem))
            stack.enter_context(folders.lock_matching_output(self.folder, manifest, self.resume))
        return True  # even a finished run goes through `fit`, which reads its last checkpoint

    def make_jobs(self, pending: bool) -> tuple[list[Job], Block]:
        objective, params, optimizer, _ = self.problem
        job = Job(self.folder, params, self.plan, optimizer, self.trained.extend, advice=_ADVICE)
        return [job], make_block(objective, self.batch, optimizer=optimizer)

    def read_result(self) -> list[Array]:
        return self.trained

    def _manifest(self, signatures: dict[str, Signature]) -> MinimizeManifest:
        parameters = [
            ParameterType(name=_leaf_name(path), type=_leaf_type(leaf))
            for path, leaf in jax.tree.leaves_with_path(self.problem.template)
            if leaf.size
        ]
        return MinimizeManifest(
            signatures=signatures,
            seed=self.plan.seed,
            updates=self.plan.updates,
            learning_rate=self.plan.learning_rate,
            batch=self.batch,
            params=parameters,
        )


# Checks of the arguments


def _checked_learning_rate(rate: object, optimizer: Optimizer | None) -> float | None:
    """Return the peak of the learning rate's schedule, or None for a user's own optimiser."""
    if rate is None:
        return DEFAULT_LEARNING_RATE if optimizer is None else None
    if optimizer is not None:
        raise InputError("An optimizer has a learning rate of its own. Leave learning_rate out.")
    if not isinstance(rate, numbers.Real) or not 0 < float(rate) < math.inf:
        raise InputError(
            f"learning_rate is {rate!r}. Give a positive number, or put a schedule in an optimizer."
        )
    return float(rate)


def _checked_folder(out: object, resume: bool) -> Path | None:
    if out is None and not resume:
        return None
    if not isinstance(out, str | os.PathLike):
        wanted = "a folder to resume" if resume else "a folder"
        raise InputError(f"out is {out!r}. Give the path of {wanted}.")
    return Path(out).expanduser()


def _make_problem(objective: UserObjective, params: PyTree, optimizer: Optimizer) -> _Problem:
    """Check and pack the user's arguments. The objective's results are checked as it is traced."""
    if not callable(objective):
        raise InputError(f"objective is {objective!r}. Give a function of (params, key).")
    template = jax.tree.map_with_path(_checked_parameter, params)
    packed_params = _pack(template)
    if not packed_params:
        raise InputError("params holds no numbers. Give a pytree with at least one float.")
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"optimizer is {optimizer!r}. Give one such as optax.adam(0.001).")

    def packed_objective(
        arrays: list[Array], key: PRNGKeyArray, _progress: Array | None = None
    ) -> tuple[Array, dict[str, Array]]:
        return _checked_result(objective(_unpack(template, arrays), key))

    try:
        packed_optimizer = _pack_optimizer(optimizer, template)
        jax.eval_shape(functools.partial(_probe_optimizer, packed_optimizer), packed_params)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"The optimizer cannot update these params: {error}") from error
    return _Problem(packed_objective, packed_params, packed_optimizer, template)


def _checked_parameter(path: jax.tree_util.KeyPath, leaf: ArrayLike) -> Array:
    """Return a leaf of the user's parameters as an array, if it holds only finite floats."""
    name = _leaf_name(path)
    dtype = np.dtype(float) if isinstance(leaf, float) else getattr(leaf, "dtype", None)
    if dtype is None or not jnp.issubdtype(dtype, jnp.floating):
        found = type(leaf).__name__ if dtype is None else dtype
        raise InputError(
            f"{name} is of the type {found}, and only floats can be optimised. Make it a float, or "
            "let the objective close over it."
        )
    if isinstance(leaf, jax.core.Tracer):
        raise InputError("minimize compiles its own loop. Call it outside jit, vmap and grad.")
    if not np.isfinite(leaf).all():
        raise InputError(f"{name} is not finite. Start from finite values.")
    return jnp.asarray(np.asarray(leaf))  # NumPy drops a weak type, and any device layout


def _checked_result(result: PyTree) -> tuple[Array, dict[str, Array]]:
    """Return the loss and the named scalars in whatever the user's objective returned."""
    if not (isinstance(result, tuple) and len(result) == 2):
        result = (result, {})
    loss, scalars = result
    if not isinstance(scalars, Mapping) or not all(isinstance(name, str) for name in scalars):
        raise InputError("The objective must return a loss, or a loss and a dict of named scalars.")
    reserved = scalars.keys() & MetricsRow.model_fields.keys()
    if reserved:
        raise InputError(f"The loop itself logs {min(reserved)!r}. Give that scalar another name.")
    for name, value in {"loss": loss, **scalars}.items():
        shape = () if isinstance(value, int | float) else getattr(value, "shape", None)
        if shape != ():
            found = f"is a {type(value).__name__}" if shape is None else f"has the shape {shape}"
            raise InputError(f"The objective's {name} {found}. Return a scalar, for one episode.")
    if not jnp.issubdtype(jnp.result_type(loss), jnp.floating):
        raise InputError(f"The objective's loss is {jnp.result_type(loss)}. Return a float.")
    floats = {name: jnp.asarray(value, float) for name, value in scalars.items()}
    return jnp.asarray(loss, float), floats


# Pytrees as lists of arrays


def _pack(tree: PyTree) -> list[Array]:
    """Return the leaves of a pytree that are not empty, with random keys as their integers."""
    leaves = map(jnp.asarray, jax.tree.leaves(tree))
    return [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in leaves if leaf.size]


def _unpack(template: PyTree, arrays: list[Array]) -> PyTree:
    """Return packed arrays in the structure of a template, whose leaves may be only shapes."""
    remaining = iter(arrays)

    def restore(leaf: jax.ShapeDtypeStruct) -> Array:
        if not leaf.size:
            return jnp.zeros(leaf.shape, leaf.dtype)
        if _is_key(leaf):
            return jax.random.wrap_key_data(next(remaining), dtype=leaf.dtype)
        return jnp.asarray(next(remaining))

    return jax.tree.map(restore, template)


def _pack_optimizer(optimizer: Optimizer, template: PyTree) -> Optimizer:
    """Return an optimiser on packed parameters and state.

    The wrapped optimiser still sees the user's pytree, so Optax masks and labels work.
    """
    optimizer = optax.with_extra_args_support(optimizer)
    state_template = jax.eval_shape(optimizer.init, template)

    def init(params: list[Array]) -> list[Array]:
        return _pack(optimizer.init(_unpack(template, params)))

    def update(
        gradient: list[Array],
        state: list[Array],
        params: list[Array],
        *,
        value: Array,
        value_fn: Callable[[list[Array]], Array],
        **_: object,
    ) -> tuple[list[Array], list[Array]]:
        gradient_tree = _unpack(template, gradient)
        steps, next_state = optimizer.update(
            gradient_tree,
            _unpack(state_template, state),
            _unpack(template, params),
            value=value,
            grad=gradient_tree,
            value_fn=lambda tree: value_fn(_pack(tree)),
        )
        return _pack(steps), optax.tree.cast_like(_pack(next_state), state)

    return optax.GradientTransformationExtraArgs(init, update)


def _is_key(leaf: Array | jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


# Detecting a changed problem on resuming


def _signatures(problem: _Problem) -> dict[str, Signature]:
    """Return the signatures with which resuming checks that the problem has not changed."""
    start = jax.device_get(problem.params)
    random = np.random.RandomState(0)  # whose stream no release of NumPy changes

    def perturb(array: np.ndarray) -> np.ndarray:
        step = PERTURBATION * (abs(array) + PERTURBATION) * random.uniform(-1, 1, array.shape)
        return np.asarray(array + step, array.dtype)

    def loss(params: list[Array], key: PRNGKeyArray) -> Array:
        value, _ = problem.objective(params, key)
        return value

    # A term that vanishes at the start shows only at the other points.
    points = [start, jax.tree.map(perturb, start), jax.tree.map(perturb, start)]
    calls = [(params, jax.random.key(seed)) for seed, params in enumerate(points)]
    probe = functools.partial(_probe_optimizer, problem.optimizer)
    return {
        "the start": sign_data([optax.tree.norm(problem.params), *start]),
        "the objective": sign_loss(loss, calls),
        "the optimizer": sign_function(probe, [(start,)]),
        "the layout of the optimizer's state": sign_text(_optimizer_layout(problem)),
    }


def _probe_optimizer(optimizer: Optimizer, params: list[Array]) -> Array:
    """Return the total length of an optimiser's first steps on a quadratic."""

    def quadratic(params: list[Array]) -> Array:
        return jnp.asarray(sum(((leaf - 0.7) ** 2).sum() for leaf in params), float)

    def step(carry: tuple[list[Array], list[Array]], _: None) -> tuple[PyTree, Array]:
        params, state = carry
        value, gradient = jax.value_and_grad(quadratic)(params)
        steps, state = optimizer.update(gradient, state, params, value=value, value_fn=quadratic)
        return (optax.apply_updates(params, steps), state), optax.tree.norm(steps)

    _, lengths = jax.lax.scan(step, (params, optimizer.init(params)), length=PROBE_UPDATES)
    return lengths.sum()


def _optimizer_layout(problem: _Problem) -> str:
    """Return the types of the arrays in the optimiser's state, as one text."""
    return " ".join(map(_leaf_type, jax.eval_shape(problem.optimizer.init, problem.params)))


def _leaf_name(path: jax.tree_util.KeyPath) -> str:
    return "params" + jax.tree_util.keystr(path)


def _leaf_type(leaf: Array | jax.ShapeDtypeStruct) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}"
