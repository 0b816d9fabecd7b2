"""One step of MJX physics, on the few arrays that persist from step to step."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.errors import GradientError, InputError
from mjx_insert.physics._mjx import mjx

Scheme = Literal["mujoco", "leapfrog"]


class State(NamedTuple):
    """What `mjx.step` reads of its own last result. A scan slows with each array it carries."""

    time: Float[Array, ""]
    qpos: Float[Array, " nq"]
    qvel: Float[Array, " nv"]
    act: Float[Array, " na"]
    qacc_warmstart: Float[Array, " nv"]


def initial_state(model: mjx.Model, qpos: Array, qvel: Array) -> State:
    """The state at time zero, in the widest float type that JAX has enabled."""
    qpos, qvel = jnp.asarray(qpos, float), jnp.asarray(qvel, float)
    return State(jnp.zeros(()), qpos, qvel, jnp.zeros(model.na), jnp.zeros(model.nv))


def make_data(model: mjx.Model, state: State, ctrl: Float[Array, " nu"]) -> mjx.Data:
    """An `mjx.Data` in this state, with nothing derived yet."""
    return mjx.make_data(model, impl="jax").replace(ctrl=ctrl, **state._asdict())


def check_scheme(model: mjx.Model, scheme: Scheme) -> None:
    """Raises `InputError` if the scheme is unknown, or does not suit the model."""
    if scheme not in ("mujoco", "leapfrog"):
        raise InputError(f"Unknown scheme {scheme!r}. Use 'mujoco' or 'leapfrog'.")
    if scheme == "leapfrog" and model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        raise InputError(
            "scheme='leapfrog' builds on a one-stage integrator, and this model uses RK4. "
            "Set <option integrator='Euler'/> or use scheme='mujoco'."
        )


def step(model: mjx.Model, state: State, ctrl: Float[Array, " nu"], scheme: Scheme) -> State:
    """Advances by the model's timestep."""
    if scheme == "mujoco":
        return _mjx_step(model, state, ctrl)
    # Drift, kick, drift: second order in position, for the price of one `mjx.step`.
    half = model.opt.timestep / 2
    middle = displace(model, state.qpos, half * state.qvel)
    kicked = _mjx_step(model, state._replace(qpos=middle), ctrl)
    return kicked._replace(qpos=displace(model, middle, half * kicked.qvel))


def displace(
    model: mjx.Model, qpos: Float[Array, " nq"], change: Float[Array, " nv"]
) -> Float[Array, " nq"]:
    """Moves `qpos` by a vector in velocity coordinates, keeping quaternions on their sphere."""
    if model.nq == model.nv:
        return qpos + change
    parts = []
    for kind, position, dof in zip(
        model.jnt_type, model.jnt_qposadr, model.jnt_dofadr, strict=True
    ):
        flat, turns = {mjx.JointType.FREE: (3, True), mjx.JointType.BALL: (0, True)}.get(
            kind, (1, False)
        )
        parts.append(qpos[position : position + flat] + change[dof : dof + flat])
        if turns:
            parts.append(_turn(qpos[position + flat :][:4], change[dof + flat :][:3]))
    return jnp.concatenate(parts)


def _turn(quaternion: Float[Array, "4"], rotation: Float[Array, "3"]) -> Float[Array, "4"]:
    # The offset keeps the gradient finite, and right, at zero rotation.
    angle = jnp.sqrt(rotation @ rotation + 1e-16)
    real, imaginary = jnp.cos(angle / 2), rotation * jnp.sinc(angle / (2 * np.pi)) / 2
    scalar, vector = quaternion[:1], quaternion[1:]
    turned = jnp.concatenate(
        [
            scalar * real - vector @ imaginary,
            scalar * imaginary + real * vector + jnp.cross(vector, imaginary),
        ]
    )
    return turned / jnp.linalg.norm(turned)


def _mjx_step(model: mjx.Model, state: State, ctrl: Float[Array, " nu"]) -> State:
    data = make_data(model, state, ctrl)
    if data._impl.nefc and model.opt.iterations != 1:
        data = data.replace(**_refuse_gradient(state, model, data)._asdict())
    data = mjx.step(model, data)
    return State(*(getattr(data, field) for field in State._fields))


def _refuse_gradient(state: State, model: mjx.Model, data: mjx.Data) -> State:
    """The identity, until it is differentiated. MJX's own error speaks only of `while_loop`."""
    counts = data._impl
    kinds = {
        "equalities (<equality>)": counts.ne,
        "friction loss (frictionloss)": counts.nf,
        "limits (limited, range)": counts.nl,
        "contacts (contype, conaffinity)": counts.ncon,
    }
    message = (
        "Gradients through MJX's constraint solver are not supported yet, and this model has "
        f"{', '.join(kind for kind, count in kinds.items() if count) or 'constraints'}. "
        "Remove them, or turn them off with <option><flag constraint='disable'/></option> and "
        f"penalise them in the loss. Or change <option iterations='{model.opt.iterations}'/> to "
        "1, which MJX can differentiate, but which leaves the solve unconverged."
    )

    def refuse(*_: Any) -> Any:
        raise GradientError(message)

    identity = jax.custom_jvp(lambda value: value)
    identity.defjvp(refuse)
    return identity(state)
