"""A closed-loop episode on any MJX model, as one `lax.scan`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.interpreters import partial_eval
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from mjx_insert.errors import InputError
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.model import with_reflected_actuators
from mjx_insert.physics.common.state import (
    PhysicsState,
    StepInputs,
    default_inputs,
    default_state,
    get_inputs,
    get_state,
    integrate_pos,
    make_data,
)
from mjx_insert.physics.differences import (
    fused_differences,
    mjx_differences,
    refuse_or_warn,
    sensor_differences,
)
from mjx_insert.physics.engines import Adjoint, Engine, choose_step_method
from mjx_insert.physics.loading import check_model
from mjx_insert.physics.mjx.forward import mjx_forward
from mjx_insert.physics.step import Forces, Scheme, check_scheme, step_state

_SOLVER_FIELDS = {
    "qacc",
    "qfrc_constraint",
    "efc_force",
    "cacc",
    "cfrc_int",
    "cfrc_ext",
    "sensordata",
}
"""The fields of `mjx.Data` that depend on the result of the constraint solver."""

_Record = Callable[[mjx.Data], PyTree]


class Noise(NamedTuple):
    """Gaussian noise that is added to the state after each control step."""

    key: PRNGKeyArray
    qpos: ArrayLike = 0.0
    """The standard deviation of position, in m or rad: a scalar, (nv,) or (steps, nv)."""
    qvel: ArrayLike = 0.0
    """The standard deviation of velocity, in m/s or rad/s: a scalar, (nv,) or (steps, nv)."""


class Trajectory(NamedTuple):
    """A rollout's states and controls. `ctrl[i]` takes the state from row `i` to row `i + 1`."""

    qpos: Float[Array, "steps+1 nq"]
    qvel: Float[Array, "steps+1 nv"]
    ctrl: Float[Array, "steps *substeps nu"]
    policy_state: PyTree = None
    """The policy's final state, or with `stack_policy_state` its state after every control step."""
    recorded: PyTree = None
    """The results of `record`, with `steps + 1` rows."""
    kept: PyTree = None
    """The `kept` values that `forces` returned, with the leading axes (steps, substeps)."""


class _Disturbance(NamedTuple):
    """A sample of `Noise`. Both fields have one entry for each degree of freedom."""

    qpos: Float[Array, "*steps nv"]
    qvel: Float[Array, "*steps nv"]


class _StepOutput(NamedTuple):
    """The arrays that the scan stacks for each control step."""

    state: PhysicsState
    ctrl: Array
    kept: PyTree
    policy_state: PyTree


def rollout(
    model: mjx.Model,
    policy: Callable[..., PyTree],
    qpos: Float[ArrayLike, " nq"] | None = None,
    qvel: Float[ArrayLike, " nv"] | None = None,
    steps: int = 0,
    *,
    data: mjx.Data | None = None,
    policy_state: PyTree = None,
    noise: Noise | None = None,
    substeps: int = 1,
    scheme: Scheme = "mujoco",
    remat: bool = False,
    record: Callable[[mjx.Data], PyTree] | None = None,
    forces: Forces | None = None,
    fuse_forces: bool = True,
    engine: Engine | None = None,
    adjoint: Adjoint = "autodiff",
    stack_policy_state: bool = False,
) -> Trajectory:
    """Run one episode. The function is pure: add `jit`, `vmap` and `grad` as you need them.

    With no options, the result is the same as that of calling `step` repeatedly. Matrix products,
    including the policy's, run at full precision: a GPU's TF32 would cause errors of up to 0.4 mm
    at the end of an arm.

    Args:
        model: A model from `put_model`.
        policy: A function `policy(qpos, qvel, step_index) -> ctrl`. With `policy_state`, it is
            `policy(qpos, qvel, step_index, state) -> (ctrl, state)`.
        qpos: The initial position. The default is `data.qpos`, or `model.qpos0` without `data`.
        qvel: The initial velocity. The default is `data.qvel`, or zero without `data`.
        steps: The number of control steps, which are calls of the policy. It is required.
        data: The state to start from, with its time, activations and warm start. Its applied
            forces, mocap poses and `eq_active` stay constant throughout.
        policy_state: The policy's initial state, as any pytree.
        noise: A disturbance of the state after each control step.
        substeps: The number of physics steps that each `ctrl` is held for. Or the policy may return
            a row of `ctrl` for each of them.
        scheme: "mujoco" is the model's own integrator. "leapfrog" takes the acceleration half a
            step ahead, which is far more accurate at long timesteps and costs no more.
        remat: Whether to recompute each step in the backward pass, to save memory.
        record: A function `record(data) -> pytree` that selects further outputs from an
            `mjx.Data`. It sees each state after `mjx.forward`, so sites and sensors match that row
            of `qpos`. The final state is evaluated with the last `ctrl`.
        forces: A law of your own for contact or friction, which is called at each physics step as
            `forces(qpos, qvel, ctrl, time) -> (qfrc_applied, kept)`. `kept` is any pytree of
            floats, or None.
        fuse_forces: If false, the fused engine runs `forces` in XLA and not as generated C, so
            `forces` may use any JAX operation, such as searches and loops.
        engine: By default the steps run on MJX, and a model that would not move as in C MuJoCo is
            refused. "mjx" is the same engine, but only issues a `DifferenceWarning` for such a
            model. "fused" runs generated SIMD code on a CPU: see docs/engines.md. "auto" is
            "fused" where that can run, and the default elsewhere.
        adjoint: On MJX, "inverse" differentiates the inverse dynamics and not the whole step. It
            is faster, but supports only hinges and slides without contacts or other constraints.
        stack_policy_state: Whether to return the policy's state after every step, and not only
            after the last.

    Returns:
        The states before and after each control step, the controls, and whatever was recorded.

    Raises:
        InputError: If a shape or an option is wrong.
        EngineError: If "fused" or "inverse" cannot run. The message names the feature.
        ModelError: If the result would not be C MuJoCo's. The message names the feature. See
            docs/gradients.md.
        GradientError: When differentiated with `engine="mjx"`, for a few of those features.
    """
    check_model(model)
    model = with_reflected_actuators(model)
    _check_counts(steps, substeps)
    check_scheme(model, scheme)
    method = choose_step_method(model, engine, adjoint)
    start, inputs = _initial_state(model, qpos, qvel, data)
    _check_differences(model, record, fused=method == "fused", accepted=engine == "mjx")
    _check_noise(model, noise, steps)

    def physics_step(state: PhysicsState, ctrl: Array) -> tuple[PhysicsState, PyTree]:
        given = inputs._replace(ctrl=ctrl)
        return step_state(model, state, given, scheme, method, forces, fuse_forces)

    def control_step(
        carry: tuple[PhysicsState, PyTree], row: tuple[Array, _Disturbance | None]
    ) -> tuple[tuple[PhysicsState, PyTree], _StepOutput]:
        state, memory = carry
        index, disturbance = row
        if policy_state is None:
            ctrl = policy(state.qpos, state.qvel, index)
        else:
            ctrl, memory = policy(state.qpos, state.qvel, index, memory)
        ctrl = jnp.asarray(ctrl, float)
        state, kept = _run_substeps(model, physics_step, state, ctrl, substeps)
        if disturbance is not None:
            state = state._replace(
                qpos=integrate_pos(model, state.qpos, disturbance.qpos),
                qvel=state.qvel + disturbance.qvel,
            )
        output = _StepOutput(state, ctrl, kept, memory if stack_policy_state else None)
        return (state, memory), output

    with jax.default_matmul_precision("highest"):
        body = jax.checkpoint(control_step, prevent_cse=False) if remat else control_step
        indices = jnp.arange(steps)
        disturbances = None if noise is None else _sample_noise(noise, (steps, model.nv))
        (_, memory), outputs = jax.lax.scan(body, (start, policy_state), (indices, disturbances))
        states = jax.tree.map(_prepend, start, outputs.state)
        recorded = None
        if record is not None:
            recorded = _record_states(model, record, forces, states, inputs, outputs.ctrl)
    return Trajectory(
        qpos=states.qpos,
        qvel=states.qvel,
        ctrl=outputs.ctrl,
        policy_state=outputs.policy_state if stack_policy_state else memory,
        recorded=recorded,
        kept=outputs.kept,
    )


def _prepend(first: Array, rest: Array) -> Array:
    return jnp.concatenate([first[None], rest])


def _run_substeps(
    model: mjx.Model,
    physics_step: Callable[[PhysicsState, Array], tuple[PhysicsState, PyTree]],
    state: PhysicsState,
    ctrl: Array,
    substeps: int,
) -> tuple[PhysicsState, PyTree]:
    """Take the physics steps of one control step, with one `ctrl` for all or a row for each."""
    unroll = substeps == 1
    if ctrl.shape == (substeps, model.nu):
        return jax.lax.scan(physics_step, state, ctrl, unroll=unroll)
    _check_shape("The policy's ctrl", ctrl, model.nu, "Return one value for each actuator.")
    return jax.lax.scan(
        lambda now, _: physics_step(now, ctrl), state, length=substeps, unroll=unroll
    )


def _initial_state(
    model: mjx.Model, qpos: ArrayLike | None, qvel: ArrayLike | None, data: mjx.Data | None
) -> tuple[PhysicsState, StepInputs]:
    """Return the state and the inputs that `rollout`'s arguments give, with shapes checked."""
    unusable_data = data is not None and getattr(data, "impl", None) != mjx.Impl.JAX
    if isinstance(qpos, mjx.Data) or unusable_data:
        raise InputError(
            "To start from a state, call rollout(model, policy, steps=..., data=data), with data "
            "from mjx.make_data or mjx.put_data and impl='jax'."
        )
    state = default_state(model)
    inputs = default_inputs(model)
    defaults = state._asdict() | inputs._asdict()
    if data is not None:
        state = get_state(data)
        inputs = get_inputs(data)
    if qpos is not None:
        state = state._replace(qpos=jnp.asarray(qpos, float))
    if qvel is not None:
        state = state._replace(qvel=jnp.asarray(qvel, float))
    for name, value in (state._asdict() | inputs._asdict()).items():
        if jnp.shape(value) != defaults[name].shape:
            raise InputError(
                f"{name} has shape {jnp.shape(value)}, and this model needs "
                f"{defaults[name].shape}. rollout runs one episode: use jax.vmap for a batch."
            )
    return state, inputs


def _sample_noise(noise: Noise, shape: tuple[int, int]) -> _Disturbance:
    """Sample the noise of all steps at once. In the scan, it would cost more than the physics."""

    def sample(key: PRNGKeyArray, deviation: ArrayLike) -> Array:
        if isinstance(deviation, int | float) and deviation == 0:
            return jnp.zeros(shape)
        return jax.random.normal(key, shape) * jnp.asarray(deviation)

    position_key, velocity_key = jax.random.split(noise.key)
    return _Disturbance(sample(position_key, noise.qpos), sample(velocity_key, noise.qvel))


def _record_states(
    model: mjx.Model,
    record: _Record,
    forces: Forces | None,
    states: PhysicsState,
    inputs: StepInputs,
    controls: Float[Array, "steps *substeps nu"],
) -> PyTree:
    """Return `record` of each state, under the next control, or the last for the final state."""

    def record_one(state: PhysicsState, ctrl: Array) -> PyTree:
        given = inputs._replace(ctrl=ctrl)
        if forces:
            force, _ = forces(state.qpos, state.qvel, ctrl, state.time)
            given = given._replace(qfrc_applied=inputs.qfrc_applied + force)
        return record(mjx_forward(model, make_data(model, state, given)))

    if controls.ndim == 2:
        controls = controls[:, None]
    return jax.vmap(record_one)(states, jnp.concatenate([controls[:, 0], controls[-1:, -1]]))


def _check_differences(
    model: mjx.Model, record: _Record | None, fused: bool, accepted: bool
) -> None:
    """Refuse what would differ from C MuJoCo in the motion, or in what `record` reads."""
    on_mjx = list(mjx_differences(model))
    in_sensors = list(sensor_differences(model))
    differences = list(fused_differences(model) if fused else on_mjx)
    if record is not None and (on_mjx or in_sensors):
        fields = _fields_read(model, record)
        # MJX computes the fields that are recorded, whichever engine took the steps.
        if fields & _SOLVER_FIELDS:
            differences += on_mjx
        if "sensordata" in fields:
            differences += in_sensors
    refuse_or_warn(model, differences, accepted)


def _fields_read(model: mjx.Model, record: _Record) -> set[str]:
    """Return the names of the fields of `mjx.Data` on which the result of `record` depends."""
    data = jax.eval_shape(lambda: mjx.make_data(model, impl="jax"))
    jaxpr = jax.make_jaxpr(record)(data).jaxpr
    _, used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    leaves = jax.tree.leaves_with_path(data)
    return {path[-1].name for (path, _), is_used in zip(leaves, used, strict=True) if is_used}


def _check_counts(steps: int, substeps: int) -> None:
    for name, count in (("steps", steps), ("substeps", substeps)):
        if isinstance(count, jax.core.Tracer) or not hasattr(count, "__index__") or count < 1:
            raise InputError(
                f"{name} must be a positive integer, and static under jit, but it is {count!r}."
            )


def _check_noise(model: mjx.Model, noise: Noise | None, steps: int) -> None:
    if noise is None:
        return
    if not isinstance(noise, Noise) or not hasattr(noise.key, "dtype"):
        raise InputError("Give noise as Noise(jax.random.key(seed), qpos=..., qvel=...).")
    for name, value in (("noise.qpos", noise.qpos), ("noise.qvel", noise.qvel)):
        deviation = jnp.asarray(value)
        if deviation.shape not in ((), (steps, model.nv)):
            _check_shape(name, deviation, model.nv, "A scalar will also do.")


def _check_shape(name: str, array: Array, size: int, advice: str) -> None:
    if array.shape != (size,):
        raise InputError(
            f"{name} has shape {array.shape}, and this model needs ({size},). {advice}"
        )
