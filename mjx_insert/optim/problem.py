"""A user's objective, parameters and optimiser: checked, packed for the loop, and recognised."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from mjx_insert.errors import InputError
from mjx_insert.optim.loop import Objective, Optimizer
from mjx_insert.optim.packing import pack, pack_optimizer, unpack
from mjx_insert.storage.formats import MetricsRow, ParameterType, Signature
from mjx_insert.storage.signatures import sign_data, sign_function, sign_loss, sign_text

PROBE_UPDATES = 10
NUDGE = 0.1  # the fraction by which a signature moves the parameters from their start


class Problem(NamedTuple):
    """All three on packed parameters."""

    objective: Objective
    params: list[Array]
    optimizer: Optimizer
    template: PyTree
    """The parameters as the user has them."""


def make_problem(objective: Callable[..., Any], params: PyTree, optimizer: Optimizer) -> Problem:
    """Raises `InputError` for what cannot be used. The objective is checked when it is traced."""
    if not callable(objective):
        raise InputError(f"objective is {objective!r}. Give a function of (params, key).")
    template = jax.tree.map_with_path(_parameter, params)
    if not pack(template):
        raise InputError("params holds no numbers. Give a pytree with at least one float.")
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"optimizer is {optimizer!r}. Give one such as optax.adam(0.001).")

    def packed(arrays: list[Array], key: PRNGKeyArray, *_: Any) -> tuple[Array, dict[str, Array]]:
        return _loss_and_scalars(objective(unpack(template, arrays), key))

    try:
        rule = pack_optimizer(optimizer, template)
        jax.eval_shape(functools.partial(_probe_optimizer, rule), pack(template))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"The optimizer cannot update these params: {error}") from error
    return Problem(packed, pack(template), rule, template)


def parameter_types(problem: Problem) -> list[ParameterType]:
    """Return the name and the type of each parameter that a checkpoint holds."""
    leaves = jax.tree.leaves_with_path(problem.template)
    return [ParameterType(name=_name(path), type=_type(x)) for path, x in leaves if x.size]


def optimizer_layout(problem: Problem) -> str:
    """Return the types of the arrays in the optimiser's state, as one text."""
    return " ".join(map(_type, jax.eval_shape(problem.optimizer.init, problem.params)))


def signatures(problem: Problem) -> dict[str, Signature]:
    """Return the signatures by which a folder that resumes recognises the problem."""
    start = jax.device_get(problem.params)
    random = np.random.RandomState(0)  # whose stream no release of NumPy changes

    def nudged(array: np.ndarray) -> np.ndarray:
        """A term that vanishes at the start would otherwise show in no value."""
        step = NUDGE * (abs(array) + NUDGE) * random.uniform(-1, 1, array.shape)
        return np.asarray(array + step, array.dtype)

    def loss(params: list[Array], key: PRNGKeyArray) -> Array:
        return problem.objective(params, key)[0]

    points = [start, jax.tree.map(nudged, start), jax.tree.map(nudged, start)]
    calls = [(params, jax.random.key(seed)) for seed, params in enumerate(points)]
    steps = functools.partial(_probe_optimizer, problem.optimizer)
    return {
        "the start": sign_data([optax.tree.norm(problem.params), *start]),
        "the objective": sign_loss(loss, calls),
        "the optimizer": sign_function(steps, [(start,)]),
        "the layout of the optimizer's state": sign_text(optimizer_layout(problem)),
    }


def _probe_optimizer(optimizer: Optimizer, params: list[Array]) -> Array:
    """The length of the optimiser's first steps on a quadratic."""

    def bowl(params: list[Array]) -> Array:
        return jnp.asarray(sum(((leaf - 0.7) ** 2).sum() for leaf in params), float)

    def advance(carry: tuple[Any, Any], _: None) -> tuple[Any, Array]:
        params, state = carry
        value, gradient = jax.value_and_grad(bowl)(params)
        steps, state = optimizer.update(gradient, state, params, value=value, value_fn=bowl)
        return (optax.apply_updates(params, steps), state), optax.tree.norm(steps)

    return jax.lax.scan(advance, (params, optimizer.init(params)), length=PROBE_UPDATES)[1].sum()


def _parameter(path: tuple, leaf: Any) -> Array:
    dtype = np.dtype(float) if isinstance(leaf, float) else getattr(leaf, "dtype", None)
    if dtype is None or not jnp.issubdtype(dtype, jnp.floating):
        raise InputError(
            f"{_name(path)} is of the type {type(leaf).__name__ if dtype is None else dtype}, and "
            "only floats can be optimised. Make it a float, or let the objective close over it."
        )
    if isinstance(leaf, jax.core.Tracer):
        raise InputError("minimize compiles its own loop. Call it outside jit, vmap and grad.")
    if not np.isfinite(leaf).all():
        raise InputError(f"{_name(path)} is not finite. Start from finite values.")
    return jnp.asarray(np.asarray(leaf))  # NumPy drops a weak type, and any device layout


def _loss_and_scalars(result: Any) -> tuple[Array, dict[str, Array]]:
    loss, scalars = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if not isinstance(scalars, Mapping) or not all(isinstance(name, str) for name in scalars):
        raise InputError("The objective must return a loss, or a loss and a dict of named scalars.")
    if taken := sorted(scalars.keys() & MetricsRow.model_fields.keys()):
        raise InputError(f"The loop itself logs {taken[0]!r}. Give that scalar another name.")
    for name, value in {"loss": loss, **scalars}.items():
        shape = () if isinstance(value, int | float) else getattr(value, "shape", None)
        if shape != ():
            found = f"is a {type(value).__name__}" if shape is None else f"has the shape {shape}"
            raise InputError(f"The objective's {name} {found}. Return a scalar, for one episode.")
    if not jnp.issubdtype(jnp.result_type(loss), jnp.floating):
        raise InputError(f"The objective's loss is {jnp.result_type(loss)}. Return a float.")
    return jnp.asarray(loss, float), {name: jnp.asarray(x, float) for name, x in scalars.items()}


def _name(path: tuple) -> str:
    return "params" + jax.tree_util.keystr(path)


def _type(leaf: Any) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}"
