"""A closed-loop episode on any MJX model, as one `lax.scan`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.interpreters import partial_eval
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from mjx_insert.errors import InputError
from mjx_insert.physics import step
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.model import with_reflected_actuators
from mjx_insert.physics.common.positions import displace
from mjx_insert.physics.common.state import Inputs, PhysicsState, at_rest, from_data, make_data
from mjx_insert.physics.differences import (
    fused_differences,
    motion_differences,
    refuse_or_warn,
    sensor_differences,
)
from mjx_insert.physics.engines import Adjoint, Engine, choose_path
from mjx_insert.physics.mjx.pipeline import check_model, unchecked_forward
from mjx_insert.physics.step import Forces, Scheme

_ONE_EPISODE = "rollout runs one episode: use jax.vmap for a batch."
_SOLVED_FIELDS = {
    "qacc",
    "qfrc_constraint",
    "efc_force",
    "cacc",
    "cfrc_int",
    "cfrc_ext",
    "sensordata",
}


class Noise(NamedTuple):
    """Gaussian noise, added to the state after each control step."""

    key: PRNGKeyArray
    qpos: ArrayLike = 0.0
    """The standard deviation of position: a scalar, or of the shape (nv,) or (steps, nv)."""
    qvel: ArrayLike = 0.0
    """The same for velocity."""


class Trajectory(NamedTuple):
    """An episode. Row `i` of `ctrl` takes row `i` of the state to row `i + 1`."""

    qpos: Float[Array, "steps+1 nq"]
    qvel: Float[Array, "steps+1 nv"]
    ctrl: Float[Array, "steps *substeps nu"]
    policy_state: PyTree = None
    """The policy's state after the last step, or with `stack_policy_state` after each."""
    recorded: PyTree = None
    """What `record` returned, with `steps + 1` rows."""
    kept: PyTree = None
    """What `forces` kept, with the leading axes (steps, substeps)."""


def rollout(
    model: mjx.Model,
    policy: Callable[..., Any],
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
    """Runs one episode. It is pure: add `jit`, `vmap` and `grad` as you need them.

    With no options, the result is what repeated `step` gives. Matrix products, the policy's
    too, run at full precision: a GPU's TF32 would cost up to 0.4 mm at the end of an arm.

    Args:
        model: from `put_model`.
        policy: `policy(qpos, qvel, step_index) -> ctrl`. With `policy_state`, it is
            `policy(qpos, qvel, step_index, state) -> (ctrl, state)`.
        qpos: the position at the start. Unless given, it is that of `data`, or else `qpos0`.
        qvel: the velocity at the start. Unless given, it is that of `data`, or else zero.
        steps: how many times the policy acts. It must be given.
        data: the state to start from, with its time, activations and warm start. Its applied
            forces, mocap poses and `eq_active` hold throughout.
        policy_state: the policy's first state, as any pytree.
        noise: a disturbance of the state after each control step.
        substeps: how many physics steps each `ctrl` is held for. Or the policy may return a row
            of `ctrl` for each of them.
        scheme: "mujoco" is the model's own integrator. "leapfrog" takes the acceleration half a
            step ahead, which is far more accurate at long timesteps and costs no more.
        remat: recompute each step in the backward pass, to save memory.
        record: picks more to keep from an `mjx.Data`. It sees each state after `mjx.forward`, so
            sites and sensors match that row of `qpos`. The last row repeats the last `ctrl`.
        forces: `forces(qpos, qvel, ctrl, time) -> (qfrc_applied, kept)`, at each physics step:
            a law of your own for contact or friction. `kept` is any pytree of floats, or None.
        fuse_forces: if false, the fused engine leaves `forces` to XLA, so it may search and loop.
        engine: by default the steps run on MJX, and a model that would not move as in C MuJoCo is
            refused. "mjx" accepts MJX's physics for it, with a `DifferenceWarning`. "fused" runs
            generated SIMD code on a CPU: see docs/engines.md. "auto" takes that where it can run,
            and the default elsewhere.
        adjoint: on MJX, "inverse" differentiates the inverse dynamics and not the whole step. It
            is faster, for arms in free space.
        stack_policy_state: return the policy's state after every step, and not only the last.

    Raises:
        InputError: for a wrong shape or option.
        EngineError: if "fused" or "inverse" cannot run, naming the feature.
        ModelError: if the result would not be C MuJoCo's, naming the feature. See
            docs/gradients.md.
        GradientError: when differentiated with `engine="mjx"`, for a few of those features.
    """
    check_model(model)
    model = with_reflected_actuators(model)
    _check_counts(steps, substeps)
    step.check_scheme(model, scheme)
    path = choose_path(model, engine, adjoint)
    start, inputs = _start(model, qpos, qvel, data)
    _check_differences(model, record, fused=path == "fused", accepted=engine == "mjx")
    _check_noise(model, noise, steps)

    method = scheme, path, forces, fuse_forces

    def advance(carry: tuple[PhysicsState, PyTree], row: tuple[Array, Any]) -> tuple[Any, Any]:
        (state, memory), (index, disturbance) = carry, row
        if policy_state is None:
            ctrl = policy(state.qpos, state.qvel, index)
        else:
            ctrl, memory = policy(state.qpos, state.qvel, index, memory)
        ctrl = jnp.asarray(ctrl, float)
        held = ctrl.shape != (substeps, model.nu)
        if held:
            _check_shape("The policy's ctrl", ctrl, model.nu, "Return one value for each actuator.")
        state, kept = jax.lax.scan(
            lambda now, own: step.step_state(
                model, now, inputs._replace(ctrl=ctrl if held else own), *method
            ),
            state,
            None if held else ctrl,
            length=substeps,
            unroll=substeps == 1,
        )
        if disturbance is not None:
            moved = displace(model, state.qpos, disturbance[0])
            state = state._replace(qpos=moved, qvel=state.qvel + disturbance[1])
        return (state, memory), (state, ctrl, kept, memory if stack_policy_state else None)

    with jax.default_matmul_precision("highest"):
        body = jax.checkpoint(advance, prevent_cse=False) if remat else advance
        rows = jnp.arange(steps), None if noise is None else _draw(noise, (steps, model.nv))
        (_, memory), (states, ctrl, kept, stacked) = jax.lax.scan(body, (start, policy_state), rows)
        states = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), start, states)
        recorded = (
            None
            if record is None
            else _record(model, record, forces, states, inputs._replace(ctrl=ctrl))
        )
    memory = stacked if stack_policy_state else memory
    return Trajectory(states.qpos, states.qvel, ctrl, memory, recorded, kept)


def _start(
    model: mjx.Model, qpos: Any, qvel: Any, data: mjx.Data | None
) -> tuple[PhysicsState, Inputs]:
    if isinstance(qpos, mjx.Data) or not (
        data is None or getattr(data, "impl", None) == mjx.Impl.JAX
    ):
        raise InputError(
            "To start from a state, call rollout(model, policy, steps=..., data=data), with data "
            "from mjx.make_data or mjx.put_data and impl='jax'."
        )
    blank = at_rest(model)
    state, inputs = blank if data is None else from_data(data)
    given = {"qpos": qpos, "qvel": qvel}
    state = state._replace(**{k: jnp.asarray(x, float) for k, x in given.items() if x is not None})
    expected = blank[0]._asdict() | blank[1]._asdict()
    for name, value in (state._asdict() | inputs._asdict()).items():
        if jnp.shape(value) != expected[name].shape:
            shapes = f"shape {jnp.shape(value)}, and this model needs {expected[name].shape}"
            raise InputError(f"{name} has {shapes}. {_ONE_EPISODE}")
    return state, inputs


def _draw(noise: Noise, shape: tuple[int, int]) -> tuple[Array, Array]:
    """All the noise at once: inside the scan, the generator costs more than the fused physics."""

    def scaled(key: PRNGKeyArray, size: ArrayLike) -> Array:
        if isinstance(size, int | float) and size == 0:
            return jnp.zeros(shape)
        return jax.random.normal(key, shape) * jnp.asarray(size)

    position_key, velocity_key = jax.random.split(noise.key)
    return scaled(position_key, noise.qpos), scaled(velocity_key, noise.qvel)


def _record(
    model: mjx.Model, record: Callable, forces: Forces | None, states: PhysicsState, inputs: Inputs
) -> PyTree:
    def row(state: PhysicsState, ctrl: Array) -> PyTree:
        force = forces(state.qpos, state.qvel, ctrl, state.time)[0] if forces else 0
        given = inputs._replace(ctrl=ctrl, qfrc_applied=inputs.qfrc_applied + force)
        return record(unchecked_forward(model, make_data(model, state, given)))

    ctrl = inputs.ctrl
    first, last = (ctrl, ctrl[-1:]) if ctrl.ndim == 2 else (ctrl[:, 0], ctrl[-1:, -1])
    return jax.vmap(row)(states, jnp.concatenate([first, last]))


def _check_differences(
    model: mjx.Model, record: Callable | None, fused: bool, accepted: bool
) -> None:
    """Refuse what would differ from C MuJoCo in the motion, or in what `record` reads."""
    on_mjx = list(motion_differences(model))
    in_sensors = list(sensor_differences(model))
    found = list(fused_differences(model)) if fused else on_mjx
    if record is not None and (on_mjx or in_sensors):
        read = _fields_read(model, record)
        if read & _SOLVED_FIELDS:  # MJX computes them, whichever engine took the steps
            found = found + on_mjx
        if "sensordata" in read:
            found = found + in_sensors
    refuse_or_warn(model, found, accepted)


def _fields_read(model: mjx.Model, record: Callable) -> set[str]:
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
    for name, size in (("noise.qpos", noise.qpos), ("noise.qvel", noise.qvel)):
        if jnp.asarray(size).shape not in ((), (steps, model.nv)):
            _check_shape(name, jnp.asarray(size), model.nv, "A scalar will also do.")


def _check_shape(name: str, array: Array, size: int, fix: str) -> None:
    if array.shape != (size,):
        raise InputError(f"{name} has shape {array.shape}, and this model needs ({size},). {fix}")
