"""The compiled training loop, which makes several gradient updates, a block, in one call.

Each update is on random episodes of an objective. Nothing here knows of robots or files.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from mjx_insert.codegen import build
from mjx_insert.codegen.episode.gradient import Backend, FusedGradient, KernelTables, fuse_gradient
from mjx_insert.errors import EngineError, InputError
from mjx_insert.optim.distributed import (
    BATCH_AXIS,
    fail_together,
    lower_in_lockstep,
    replicate,
    sharding,
)
from mjx_insert.optim.memory import check_program_fits

BLOCK_SIZE = 10
"""Number of updates in one compiled call, and in one row of the metrics."""
WARM_UP_FRACTION = 0.05
"""Fraction of a round's updates over which the learning rate rises to its peak."""
FINAL_RATE_FRACTION = 1e-3
"""Learning rate at the end of a round, as a fraction of its peak."""
FIRST_BATCH = 4
"""Number of episodes in an update at the start of a batch ramp."""

Objective = Callable[..., tuple[Float[Array, ""], PyTree]]
"""A function `(params, key, progress, *conditions)` that returns one episode's loss and any scalars
to log. `progress` is the fraction of the first round that is done."""

type Optimizer = optax.GradientTransformation

# Muon orthogonalises each matrix's step, so the few steep directions of a closed loop do not
# drown out the rest. Both optimisers have a rate of 1, which `Plan.learning_rate` then scales.
MUON = optax.chain(optax.clip_by_global_norm(1.0), optax.contrib.muon(1.0, beta=0.9))
ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1.0))

_logger = logging.getLogger(__name__)


class TrainState(NamedTuple):
    """All that a checkpoint holds. Random numbers depend only on the seed and on `update`."""

    params: PyTree
    optimizer: optax.OptState
    update: Int[Array, ""]
    """Number of updates made so far, including those that were skipped."""
    skipped: Int[Array, ""]
    """Number of updates that were not finite, and so left the parameters alone."""
    skipped_in_a_row: Int[Array, ""]
    """Number of updates skipped since the last finite one."""


class Plan(NamedTuple):
    """Settings of one round. They are arguments of the block, so changes need no recompile."""

    seed: int
    updates: int
    """Number of updates at the end of this round, including those of all earlier rounds."""
    learning_rate: float | None
    """Peak of the learning rate's schedule, or None to take the optimiser's steps as they are."""
    conditions: tuple[PyTree, ...] = ()
    """Further arguments of the objective."""
    round_start: int = 0
    """Update at which this round began. The learning rate's schedule starts again there."""
    batch_ramp: int = 0
    """Update at which the growing batch reaches its full size. See `batch_size`."""


class UpdateMetrics(NamedTuple):
    """What one update measured, as means over its batch."""

    loss: Float[Array, "*updates"]
    gradient_norm: Float[Array, "*updates"]
    """Norm of the gradient, before clipping."""
    extras: PyTree
    """Scalars that the objective returned beside its loss."""
    batch: Float[Array, "*updates"]
    """Number of episodes in the update."""


class BlockResult(NamedTuple):
    """The state after a block, and one row for each of its updates."""

    state: TrainState
    metrics: UpdateMetrics
    applied: Bool[Array, "*updates"]
    """Whether each update was made and was finite. Ignore the metrics where this is false."""


Block = Callable[[TrainState, Plan], BlockResult]
"""A compiled function that makes several updates. See `make_block`."""

type _LossAndGradient = tuple[tuple[Array, PyTree], PyTree]


def initial_state(params: PyTree, optimizer: Optimizer = MUON) -> TrainState:
    """Return the training state before the first update."""
    zero = jax.device_put(np.int32(0))
    # Run eagerly, `init` would compile each shape of zeros in turn.
    init = jax.jit(optimizer.init, compiler_options={"xla_backend_optimization_level": 0})
    return TrainState(params, init(params), update=zero, skipped=zero, skipped_in_a_row=zero)


def make_block(
    objective: Objective,
    batch: int,
    size: int = BLOCK_SIZE,
    fused: bool = False,
    optimizer: Optimizer = MUON,
    advice: str = "Lower the batch, or shorten the episodes.",
    backend: Backend | None = None,
) -> Block:
    """Return a function that makes `size` updates, or as many as its plan has left.

    The function compiles at its first call, which raises `InputError` if an update would not fit
    in memory. Given a state and a plan with a leading axis, it trains that many seeds at once, each
    from its own update.

    Args:
        objective: The loss of one episode.
        batch: Number of episodes in an update. They are sharded over the devices of all processes.
        size: Number of updates in one call.
        fused: Whether the objective's physics is generated code. What is left for XLA then runs as
            fast with less optimisation, and compiles in 60% of the time.
        optimizer: The optimiser that the state was made with.
        advice: What the message tells the user to change if an update does not fit in memory.
        backend: The backend that runs the whole objective as one generated kernel, if all of it can
            be turned into C. With None, XLA differentiates the objective.
    """
    loop = _Loop(objective, optimizer, batch, size, backend)
    replicated = sharding()
    compiled: Block | None = None

    def block(state: TrainState, plan: Plan) -> BlockResult:
        nonlocal compiled
        if getattr(state.update, "sharding", None) != replicated:
            state = jax.device_put(state, replicated)
        if compiled is None:
            compiled = _compile(loop, state, plan, fused, advice)
        return compiled(state, plan)

    return block


def batch_size(plan: Plan, update: Int[Array, ""], batch: int) -> Float[Array, ""]:
    """Return the number of episodes in an update.

    It is `FIRST_BATCH` for half of the plan's ramp, and then grows geometrically to `batch`.
    """
    smallest = min(FIRST_BATCH, batch)
    growth = jnp.clip(2 * update / jnp.maximum(plan.batch_ramp, 1) - 1, 0, 1)
    ramping = update < plan.batch_ramp
    return jnp.where(ramping, jnp.round(smallest * (batch / smallest) ** growth), batch)


def learning_rate(plan: Plan, update: Int[Array, ""]) -> Float[Array, ""]:
    """Return the learning rate of an update: a linear warm-up, and then a cosine decay."""
    if plan.learning_rate is None:
        return jnp.ones(())
    length = plan.updates - plan.round_start
    # A run that lost its newest checkpoint can resume in the previous round. That round had the
    # same length, so the remainder gives its schedule.
    progress = ((update - plan.round_start) % length + 0.5) / length
    angle = jnp.pi / 2 * jnp.maximum(progress - WARM_UP_FRACTION, 0) / (1 - WARM_UP_FRACTION)
    decay = FINAL_RATE_FRACTION + (1 - FINAL_RATE_FRACTION) * jnp.cos(angle) ** 2
    warm_up = jnp.minimum(progress / WARM_UP_FRACTION, 1)
    return plan.learning_rate * warm_up * decay


def weighted_gradient(
    objective: Objective, params: PyTree, keys: PRNGKeyArray, weights: Array, conditions: PyTree
) -> _LossAndGradient:
    """Return `((loss, scalars), gradient)` of an objective, as weighted sums over the keys."""

    def total(params: PyTree) -> tuple[Array, PyTree]:
        results = jax.vmap(lambda key: objective(params, key, *conditions))(keys)
        if any(each.shape != weights.shape for each in jax.tree.leaves(results)):
            raise InputError("An objective must return a scalar loss, and only scalars beside it.")
        return jax.tree.map(lambda values: values @ weights, results)

    return jax.value_and_grad(total, has_aux=True)(params)


@dataclasses.dataclass(frozen=True, eq=False)
class _Loop:
    """The settings that are compiled into a block, and the block's computation."""

    objective: Objective
    optimizer: Optimizer
    batch: int
    size: int
    backend: Backend | None
    fused_gradient: FusedGradient | None = None
    """The objective and its gradient as one kernel, or None if XLA differentiates it."""

    def run(self, state: TrainState, plan: Plan, tables: KernelTables | None) -> BlockResult:
        """Run the block with its batch split over all devices, for one seed or several."""
        mesh = sharding().mesh
        # Padding episodes with zero weight even out the shards, so any device count trains on the
        # same batch.
        padding = -self.batch % mesh.size
        slots = np.arange(self.batch + padding)
        run_shard = self._run_shard
        if state.update.ndim:
            run_shard = jax.vmap(run_shard, in_axes=(0, 0, None, None))
        in_specs = (jax.P(), jax.P(), jax.P(), jax.P(BATCH_AXIS))
        sharded = jax.shard_map(
            run_shard, mesh=mesh, in_specs=in_specs, out_specs=jax.P(), check_vma=False
        )
        with jax.default_matmul_precision("highest"):
            return sharded(state, plan, tables, jnp.asarray(slots))

    def _run_shard(
        self, state: TrainState, plan: Plan, tables: KernelTables | None, slots: Array
    ) -> BlockResult:
        """Run the block on one device, whose episodes have the indices `slots` in the batch."""
        sample = functools.partial(self._sample, plan, tables, slots)
        presampled = None
        if self._can_presample(len(slots)):
            # Sampling for all updates at once needs a tenth of the kernel launches.
            presampled = jax.vmap(sample)(state.update + jnp.arange(self.size))

        @jax.jit  # so that one trace serves both `eval_shape` and the loop
        def update(state: TrainState, row: Array) -> BlockResult:
            count = batch_size(plan, state.update, self.batch)
            weights = (slots < count) / count
            episodes = sample(state.update) if presampled is None else presampled[row]
            evaluate = functools.partial(self._evaluate, tables, episodes, weights)
            return _update(self.optimizer, evaluate, state, plan, count)

        def blank_rows(leaf: jax.ShapeDtypeStruct) -> Array:
            return jnp.zeros((self.size, *leaf.shape), leaf.dtype)

        def fill_row(row: Array, before: BlockResult) -> BlockResult:
            latest = update(before.state, jnp.int32(row))
            metrics, applied = jax.tree.map(
                lambda rows, value: rows.at[row].set(value),
                (before.metrics, before.applied),
                (latest.metrics, latest.applied),
            )
            return BlockResult(latest.state, metrics, applied)

        shapes = jax.eval_shape(update, state, state.update)
        metrics, applied = jax.tree.map(blank_rows, (shapes.metrics, shapes.applied))
        updates = jnp.minimum(self.size, plan.updates - state.update)
        return jax.lax.fori_loop(0, updates, fill_row, BlockResult(state, metrics, applied))

    def _can_presample(self, episodes: int) -> bool:
        """Return whether a kernel's inputs for a whole block are few enough to sample at once."""
        if self.fused_gradient is None or self.backend is None:
            return False
        return self.size * episodes * self.fused_gradient.inputs <= self.backend.drawn_ahead

    def _sample(
        self, plan: Plan, tables: KernelTables | None, slots: Array, update: Array
    ) -> PyTree:
        """Sample one device's episodes for an update: kernel inputs, or keys and conditions."""
        impl = self.backend.keys if self.fused_gradient and self.backend else None
        update_key = jax.random.fold_in(jax.random.key(plan.seed, impl=impl), update)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(update_key, slots % self.batch)
        progress = jnp.where(plan.round_start, 1, update / plan.updates)
        conditions = (progress, *plan.conditions)
        if self.fused_gradient and tables:
            return self.fused_gradient.draw(tables, keys, conditions)
        return keys, conditions

    def _evaluate(
        self, tables: KernelTables | None, episodes: PyTree, weights: Array, params: PyTree
    ) -> _LossAndGradient:
        """Return the loss, the scalars and the gradient, as means over all devices' episodes."""
        if self.fused_gradient and tables:
            local_sums = self.fused_gradient(tables, params, episodes, weights)
        else:
            keys, conditions = episodes
            local_sums = weighted_gradient(self.objective, params, keys, weights, conditions)
        return jax.lax.psum(local_sums, BATCH_AXIS)


def _update(
    optimizer: Optimizer,
    evaluate: Callable[[PyTree], _LossAndGradient],
    state: TrainState,
    plan: Plan,
    episodes: Array,
) -> BlockResult:
    """Make one update, or skip it if its loss or gradient is not finite."""

    def line_search_loss(params: PyTree) -> Array:
        # Autodiff through the sum over devices would give each device only its own episodes'
        # gradient. So this has the value of the loss, and the summed gradient as its derivative.
        fixed = jax.lax.stop_gradient(params)
        (loss, _), gradient = evaluate(fixed)
        return loss + optax.tree.vdot(gradient, optax.tree.sub(params, fixed))

    (loss, extras), gradient = evaluate(state.params)
    metrics = UpdateMetrics(loss, optax.tree.norm(gradient), extras, episodes)
    finite = jnp.isfinite(metrics.loss) & jnp.isfinite(metrics.gradient_norm)
    rate = learning_rate(plan, state.update)
    steps, optimizer_state = optax.with_extra_args_support(optimizer).update(
        gradient,
        state.optimizer,
        state.params,
        value=loss,
        grad=gradient,
        value_fn=line_search_loss,
    )
    params = optax.apply_updates(state.params, optax.tree.scale(rate, steps))
    next_state = TrainState(
        params=optax.tree.where(finite, params, state.params),
        optimizer=optax.tree.where(finite, optimizer_state, state.optimizer),
        update=state.update + 1,
        skipped=state.skipped + ~finite,
        skipped_in_a_row=jnp.where(finite, 0, state.skipped_in_a_row + 1),
    )
    return BlockResult(next_state, metrics, finite)


def _compile(loop: _Loop, state: TrainState, plan: Plan, fused: bool, advice: str) -> Block:
    """Compile a block for the shapes of this state and plan.

    The compiled block raises an error for other shapes, where `jit` would silently recompile for a
    minute.
    """
    options = {"xla_backend_optimization_level": 1} if fused else {}
    with build.in_background():
        with fail_together():
            gradient = _fuse_if_possible(loop, state, plan)
        host_tables = gradient.tables if gradient else None
        tables = replicate(host_tables) if gradient else None
        loop = dataclasses.replace(loop, fused_gradient=gradient)
        jitted = jax.jit(loop.run, compiler_options=options)
        lowered = lower_in_lockstep(jitted, (state, plan, tables), host_tables)
    program = lowered.compile()
    with fail_together():
        check_program_fits(program, advice)
        if gradient:
            gradient.kernel.wait()
    return lambda state, plan: program(state, plan, tables)


def _fuse_if_possible(loop: _Loop, state: TrainState, plan: Plan) -> FusedGradient | None:
    """Return the objective and its gradient as one kernel, or None if that is not possible."""
    if loop.backend is None:
        return None

    def shape_of_one_seed(leaf: ArrayLike) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(np.shape(leaf)[state.update.ndim :], jnp.result_type(leaf))

    params, conditions = jax.tree.map(shape_of_one_seed, (state.params, plan.conditions))
    progress = jax.ShapeDtypeStruct((), np.float32)
    try:
        return fuse_gradient(loop.objective, params, (progress, *conditions), loop.backend)
    except EngineError as error:
        if jax.default_backend() != "cpu":  # where the objective's smaller kernels cannot run
            raise EngineError(
                f"An episode cannot be one kernel. {error} Use the engine mjx."
            ) from None
        _logger.info("An episode cannot be one kernel, so training is slower. %s", error)
        return None
