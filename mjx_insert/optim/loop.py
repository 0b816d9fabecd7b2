"""Gradient descent on a batch of random episodes. It knows nothing of robots or files."""

import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from mjx_insert.codegen import build
from mjx_insert.codegen.episode.gradient import Backend, FusedGradient, fuse_gradient
from mjx_insert.errors import EngineError, InputError
from mjx_insert.optim.memory import check_program_fits
from mjx_insert.optim.processes import fail_together, lower_in_lockstep, replicate, sharding

BLOCK = 10  # updates in one compiled call, and in one row of the metrics
WARM_UP = 0.05  # the share of the updates
FIRST_BATCH = 4
FINAL_RATE = 1e-3  # the share of the peak learning rate

Objective = Callable[..., tuple[Float[Array, ""], PyTree]]
"""Gives the loss of one episode, and any scalars to log. It takes the parameters, a key, the share
of the first round that is done, and `Plan.conditions`."""

_logger = logging.getLogger(__name__)


class TrainState(NamedTuple):
    """All that a checkpoint holds. Random numbers depend only on the seed and `update`."""

    params: PyTree
    optimizer: optax.OptState
    update: Int[Array, ""]
    skipped: Int[Array, ""]
    """How many updates were not finite, and so left the parameters alone."""
    skipped_in_a_row: Int[Array, ""]


class Plan(NamedTuple):
    """Settings that are arguments of the compiled call, so that changing one compiles nothing."""

    seed: int
    updates: int
    learning_rate: float | None
    """The schedule's peak. With None, the optimiser's steps are taken as they are."""
    conditions: tuple[PyTree, ...] = ()
    """More arguments for the objective."""
    begin: int = 0
    """The update at which this round began. The learning rate's schedule runs from there."""
    ramp: int = 0
    """The update from which the whole batch is used. See `batch_at`."""


class Metrics(NamedTuple):
    """What one update measured, as means over its batch."""

    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    """Before clipping."""
    extras: PyTree
    batch: Float[Array, ""]
    """How many episodes it used."""


Block = Callable[[TrainState, Plan], tuple[TrainState, Metrics, Bool[Array, " size"]]]

type Optimizer = optax.GradientTransformation
# Muon orthogonalises each matrix's step, so the few steep directions of a closed loop do not
# drown out the rest. The learning rate is applied outside, from `Plan`.
MUON = optax.chain(optax.clip_by_global_norm(1.0), optax.contrib.muon(1.0, beta=0.9))
ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1.0))


def initial_state(params: PyTree, optimizer: Optimizer = MUON) -> TrainState:
    """The state before the first update."""
    zero = jax.device_put(np.int32(0))
    # Eagerly, each shape of zeros would be compiled in turn.
    moments = jax.jit(optimizer.init, compiler_options={"xla_backend_optimization_level": 0})(
        params
    )
    return TrainState(params, moments, zero, zero, zero)


def make_block(
    objective: Objective,
    batch: int,
    size: int = BLOCK,
    fused: bool = False,
    optimizer: Optimizer = MUON,
    advice: str = "Lower the batch, or shorten the episodes.",
    backend: Backend | None = None,
) -> Block:
    """A compiled call that makes `size` updates, or as many as the plan has left.

    It returns the new state, metrics with `size` rows, and which rows were applied. The batch is
    sharded over the devices of all processes. Given a state and a plan with a leading axis, it
    trains that many seeds at once, each from its own update. Say if the objective is `fused`:
    what is left for XLA then runs as fast with less optimisation, and compiles in 60% of the time.
    With a `backend`, the whole objective becomes one kernel, if all of it can be turned into C.
    The first call raises `InputError`, with the `advice`, if an update would not fit in memory.
    """
    replicated = sharding()
    tables: Any = None
    compiled: Any = None  # it refuses other shapes, which `jit` would spend a silent minute on

    def call(state: TrainState, plan: Plan) -> Any:
        nonlocal compiled, tables
        if getattr(state.update, "sharding", None) != replicated:
            state = jax.device_put(state, replicated)
        if compiled is None:
            loop = _Loop(objective, optimizer, batch, size, backend)
            compiled, tables = _compile(loop, state, plan, fused, advice)
        return compiled(state, plan, tables)

    return call


class _Loop(NamedTuple):
    """What a block has compiled in."""

    objective: Objective
    optimizer: Optimizer
    batch: int
    size: int
    backend: Backend | None
    whole: FusedGradient | None = None
    """The objective as one kernel, if it can be."""


def _compile(
    loop: _Loop, state: TrainState, plan: Plan, fused: bool, advice: str
) -> tuple[jax.stages.Compiled, PyTree]:
    """The block's program, and the tables of any whole kernel, which are its last argument."""
    options = {"xla_backend_optimization_level": 1} if fused else {}
    with build.in_background():
        with fail_together():
            whole = loop.backend and _one_kernel(loop.objective, state, plan, loop.backend)
        tables = whole and replicate(whole.tables)
        jitted = jax.jit(_sharded(loop._replace(whole=whole)), compiler_options=options)
        lowered = lower_in_lockstep(jitted, (state, plan, tables), whole and whole.tables)
    program = lowered.compile()
    with fail_together():
        check_program_fits(program, advice)
        if whole:
            whole.kernel.wait()
    return program, tables


def _sharded(loop: _Loop) -> Callable[[TrainState, Plan, PyTree], Any]:
    """The block, with its batch split over all devices, for one seed or several."""
    mesh = sharding().mesh
    # Episodes of no weight even out the shards, so any device count trains on the same batch.
    slots = np.arange(loop.batch + -loop.batch % mesh.size)

    def run_seeds(state: TrainState, plan: Plan, *share: Array) -> Any:
        run = functools.partial(_run_shard, loop)
        return (jax.vmap(run, (0, 0, None, None)) if state.update.ndim else run)(
            state, plan, *share
        )

    specs = jax.P(), jax.P(), jax.P(), jax.P("batch")
    sharded = jax.shard_map(
        run_seeds, mesh=mesh, in_specs=specs, out_specs=jax.P(), check_vma=False
    )

    def block(state: TrainState, plan: Plan, tables: PyTree) -> Any:
        with jax.default_matmul_precision("highest"):
            return sharded(state, plan, tables, jnp.asarray(slots))

    return block


def _run_shard(loop: _Loop, state: TrainState, plan: Plan, tables: PyTree, slots: Array) -> Any:
    """The block on one device, which runs the episodes in `slots`."""
    size, whole, backend = loop.size, loop.whole, loop.backend
    draw = functools.partial(_draw, loop, plan, tables, slots)
    # Drawing for all updates at once takes a tenth of the launches.
    ahead = whole and backend and size * len(slots) * whole.inputs <= backend.drawn_ahead
    drawn = jax.vmap(draw)(state.update + jnp.arange(size)) if ahead else None

    @jax.jit  # one trace serves both uses below
    def update(state: TrainState, row: Array) -> tuple[TrainState, tuple[Metrics, Array]]:
        count = batch_at(plan, state.update, loop.batch)
        weights = (slots < count) / count
        episodes = draw(state.update) if drawn is None else drawn[row]
        measure = functools.partial(_measure, loop, tables, episodes, weights)
        return _update(loop.optimizer, measure, state, plan, count)

    _, blank = jax.eval_shape(update, state, state.update)
    rows = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), blank)

    def body(row: Array, carry: tuple[TrainState, PyTree]) -> tuple[TrainState, PyTree]:
        state, entry = update(carry[0], jnp.int32(row))
        return state, jax.tree.map(lambda old, new: old.at[row].set(new), carry[1], entry)

    count = jnp.minimum(size, plan.updates - state.update)
    state, rows = jax.lax.fori_loop(0, count, body, (state, rows))
    return state, *rows


def _draw(loop: _Loop, plan: Plan, tables: PyTree, slots: Array, update: Array) -> Any:
    """This device's episodes in one update: their keys and conditions, or a kernel's inputs."""
    key = jax.random.key(plan.seed, impl=loop.backend.keys if loop.whole and loop.backend else None)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(
        jax.random.fold_in(key, update), slots % loop.batch
    )
    conditions = (jnp.where(plan.begin, 1, update / plan.updates), *plan.conditions)
    return loop.whole.draw(tables, keys, conditions) if loop.whole else (keys, conditions)


def _measure(loop: _Loop, tables: PyTree, episodes: Any, weights: Array, params: PyTree) -> Any:
    """The loss, the logged scalars and the gradient, as means over all devices' episodes."""
    if loop.whole:
        share = loop.whole(tables, params, episodes, weights)
    else:
        share = weighted_gradient(loop.objective, params, episodes[0], weights, episodes[1])
    return jax.lax.psum(share, "batch")


def _update(
    rule: Optimizer, measure: Callable[[PyTree], Any], state: TrainState, plan: Plan, count: Array
) -> tuple[TrainState, tuple[Metrics, Array]]:
    """One update, its metrics, and whether it was finite and so applied."""

    def line_search_loss(params: PyTree) -> Array:
        # Autodiff through the sum over devices would give each device only its own share.
        fixed = jax.lax.stop_gradient(params)
        (loss, _), gradient = measure(fixed)
        return loss + optax.tree.vdot(gradient, optax.tree.sub(params, fixed))

    (loss, extras), gradient = measure(state.params)
    metrics = Metrics(loss, optax.tree.norm(gradient), extras, count)
    finite = jnp.isfinite(metrics.loss) & jnp.isfinite(metrics.gradient_norm)
    rate = learning_rate(plan, state.update)
    steps, optimizer = optax.with_extra_args_support(rule).update(
        gradient,
        state.optimizer,
        state.params,
        value=loss,
        grad=gradient,
        value_fn=line_search_loss,
    )
    params = optax.apply_updates(state.params, optax.tree.scale(rate, steps))
    kept = optax.tree.where(finite, (params, optimizer), (state.params, state.optimizer))
    in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
    state = TrainState._make([*kept, state.update + 1, state.skipped + ~finite, in_a_row])
    return state, (metrics, finite)


def batch_at(plan: Plan, update: Int[Array, ""], batch: int) -> Float[Array, ""]:
    """How many episodes an update uses: `FIRST_BATCH` for half of the ramp, and then ever more."""
    least, grown = (
        min(FIRST_BATCH, batch),
        jnp.clip(2 * update / jnp.maximum(plan.ramp, 1) - 1, 0, 1),
    )
    return jnp.where(update < plan.ramp, jnp.round(least * (batch / least) ** grown), batch)


def learning_rate(plan: Plan, update: Int[Array, ""]) -> Float[Array, ""]:
    """A linear warm-up, then a cosine decay."""
    if plan.learning_rate is None:
        return jnp.ones(())
    # A run that lost its newest checkpoint can be back in the round before, which was as long.
    length = plan.updates - plan.begin
    progress = ((update - plan.begin) % length + 0.5) / length
    decay = jnp.cos(jnp.pi / 2 * jnp.maximum(progress - WARM_UP, 0) / (1 - WARM_UP)) ** 2
    warm_up = jnp.minimum(progress / WARM_UP, 1)
    return plan.learning_rate * warm_up * (FINAL_RATE + (1 - FINAL_RATE) * decay)


def weighted_gradient(
    objective: Objective, params: PyTree, keys: PRNGKeyArray, weights: Array, conditions: PyTree
) -> tuple[tuple[Array, PyTree], PyTree]:
    """The objective's results and its loss's gradient, as weighted sums over the keys."""

    def total(params: PyTree) -> tuple[Array, PyTree]:
        results = jax.vmap(lambda key: objective(params, key, *conditions))(keys)
        if any(each.shape != weights.shape for each in jax.tree.leaves(results)):
            raise InputError("An objective must return a scalar loss, and only scalars beside it.")
        return jax.tree.map(lambda values: values @ weights, results)

    return jax.value_and_grad(total, has_aux=True)(params)


def _one_kernel(
    objective: Objective, state: TrainState, plan: Plan, backend: Backend
) -> FusedGradient | None:
    def of_one_seed(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(np.shape(leaf)[state.update.ndim :], jnp.result_type(leaf))

    params, conditions = jax.tree.map(of_one_seed, (state.params, plan.conditions))
    try:
        return fuse_gradient(
            objective, params, (jax.ShapeDtypeStruct((), "f"), *conditions), backend
        )
    except EngineError as error:
        if jax.default_backend() != "cpu":  # where no other kernel can run
            raise EngineError(
                f"An episode cannot be one kernel. {error} Use the engine mjx."
            ) from None
        _logger.info("An episode cannot be one kernel, so training is slower. %s", error)
        return None
