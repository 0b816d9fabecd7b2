"""C MuJoCo's Euler, implicitfast and RK4 integrators, on the results of `forward`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common import sparsity
from mjx_insert.physics.common._mjx import mjx, next_activation
from mjx_insert.physics.common.flags import may_be_nonzero
from mjx_insert.physics.common.positions import displace, rate_of_shift
from mjx_insert.physics.mjx import forces

_Disable = mjx.DisableBit


def single_stage(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """The Euler or the implicitfast step."""
    after = _advance(model, data, acceleration(model, data), data.act_dot)
    qpos = displace(model, data.qpos, model.opt.timestep * after.qvel)
    return after.replace(qpos=qpos, qacc_warmstart=data.qacc)


def acceleration(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    """The rate at which a single-stage step changes the velocity, with its implicit damping."""
    mass, force = mjx.full_m(model, data), data.qfrc_smooth + data.qfrc_constraint
    if model.opt.integrator == mjx.IntegratorType.EULER:
        damping = euler_damping(model, data.qvel)
        if not may_be_nonzero(damping):
            return data.qacc
        mass += model.opt.timestep * jnp.diag(damping)
    else:
        mass += model.opt.timestep * _damping_matrix(model, data)
        if (lone := sparsity.lone_free_bodies(model)).size:
            return jnp.linalg.solve(mass + _gyroscopic_matrix(model, data, lone), force)
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(mass), force)


def euler_damping(model: mjx.Model, qvel: Float[Array, " nv"]) -> Float[Any, " nv"]:
    """The damping that the Euler step takes implicitly."""
    if model.opt.disableflags & _Disable.EULERDAMP:
        return np.zeros(model.nv)
    return joint_damping(model, qvel)


def joint_damping(model: mjx.Model, qvel: Float[Array, " nv"]) -> Float[Any, " nv"]:
    """How the force of each joint's damper falls with its speed."""
    if model.opt.disableflags & _Disable.DAMPER:
        return np.zeros(model.nv)
    if not may_be_nonzero(model.dof_dampingpoly):
        return model.dof_damping
    quadratic, cubic = model.dof_dampingpoly.T
    return model.dof_damping + 2 * quadratic * jnp.abs(qvel) + 3 * cubic * qvel**2


def _damping_matrix(model: mjx.Model, data: mjx.Data) -> Float[Array, "nv nv"]:
    """Minus the derivative of the passive and actuator forces with respect to the velocity.

    As in C MuJoCo, it has only the entries that the mass matrix has, and leaves out a tendon or
    an actuator that spans branches of the tree.
    """
    matrix = jnp.diag(jnp.asarray(joint_damping(model, data.qvel)))
    if model.nu and not model.opt.disableflags & _Disable.ACTUATION:
        moment = data._impl.actuator_moment
        implicit = sparsity.actuators_on_one_branch(model) & ~_saturated(model, data)
        matrix -= (moment.T * (implicit * _velocity_gains(model, data))) @ moment
    if model.ntendon and not model.opt.disableflags & _Disable.DAMPER:
        jacobian = data._impl.ten_J
        implicit = sparsity.tendons_on_one_branch(model)
        matrix += (jacobian.T * (implicit * forces.tendon_damping(model, data))) @ jacobian
    if model.opt._impl.has_fluid_params:
        matrix -= jax.jacfwd(lambda qvel: forces.fluid(model, data.replace(qvel=qvel)))(data.qvel)
    return matrix * sparsity.implicit_entries(model)


def _velocity_gains(model: mjx.Model, data: mjx.Data) -> Float[Array, " nu"]:
    """The derivative of each actuator's force with respect to its own velocity, before limits."""
    unlimited = model.replace(
        actuator_forcelimited=np.zeros(model.nu, bool),
        tendon_actfrclimited=np.zeros(model.ntendon, bool),
    )

    def force(velocity: Array) -> Array:
        moving = data.tree_replace({"_impl.actuator_velocity": velocity})
        return forces.actuation(unlimited, moving).actuator_force

    velocity = jnp.asarray(data._impl.actuator_velocity)
    return jax.jvp(force, (velocity,), (jnp.ones_like(velocity),))[1]


def _saturated(model: mjx.Model, data: mjx.Data) -> Bool[Array, " nu"]:
    """Which actuators are held at their own force limit, or at their joint's or their tendon's."""

    def at_limit(force: Array, limited: np.ndarray, bounds: Array, slack: float = 0.0) -> Array:
        low, high = (bounds + slack * jnp.abs(bounds) * np.array([1, -1])).T
        return limited.astype(bool) & ((force <= low) | (force >= high))

    force, kind, target = data.actuator_force, model.actuator_trntype, model.actuator_trnid[:, :1]
    own = at_limit(force, model.actuator_forcelimited, model.actuator_forcerange)

    joint = model.dof_jntid
    dofs = at_limit(
        data.qfrc_actuator, model.jnt_actfrclimited[joint], model.jnt_actfrcrange[joint]
    )
    on_joint = np.isin(kind, (mjx.TrnType.JOINT, mjx.TrnType.JOINTINPARENT))
    on_dof = on_joint[:, None] & (target == joint)

    on_tendon = (kind == mjx.TrnType.TENDON)[:, None] & (target == np.arange(model.ntendon))
    # A tendon's forces are scaled to its limit, so their sum meets it only to within rounding.
    rounding = 8 * float(jnp.finfo(force.dtype).eps)
    tendons = at_limit(
        force @ on_tendon, model.tendon_actfrclimited, model.tendon_actfrcrange, rounding
    )
    return own | (on_dof & dofs).any(axis=1) | (on_tendon & tendons).any(axis=1)


def _gyroscopic_matrix(model: mjx.Model, data: mjx.Data, dofs: np.ndarray) -> Float[Array, "nv nv"]:
    """The timestep times the derivative of the bias force, for the free bodies with these dofs."""

    def bias(spin: Float[Array, "3"]) -> Float[Array, "bodies 6"]:
        # The bodies do not affect each other, so one change of spin serves them all.
        spun = data.replace(qvel=jnp.asarray(data.qvel).at[dofs[:, 3:]].add(spin))
        return mjx.rne(model, mjx.com_vel(model, spun)).qfrc_bias[dofs]

    blocks = model.opt.timestep * jax.jacfwd(bias)(jnp.zeros(3))
    return jnp.zeros((model.nv, model.nv)).at[dofs[:, :, None], dofs[:, None, 3:]].set(blocks)


def _advance(model: mjx.Model, data: mjx.Data, qacc: Array, act_dot: Array) -> mjx.Data:
    """Moves on everything but the position."""
    idle = model.opt.disableflags & _Disable.ACTUATION
    return data.replace(
        time=data.time + model.opt.timestep,
        qvel=data.qvel + model.opt.timestep * qacc,
        act=data.act if idle else next_activation(model, data, act_dot),
    )


def runge_kutta(
    model: mjx.Model, first: mjx.Data, dynamics: Callable[[mjx.Model, mjx.Data], mjx.Data]
) -> mjx.Data:
    """The classical fourth-order method. `mjx.rungekutta4` would call MJX's own solver."""
    timestep = model.opt.timestep

    def stage(carry: tuple[mjx.Data, Any], fraction: Array) -> tuple[Any, Any]:
        data, rates = carry
        shift, kick, activation = (fraction * timestep * rate for rate in rates)
        qpos = displace(model, first.qpos, shift)
        data = data.replace(qpos=qpos, qvel=first.qvel + kick, act=first.act + activation)
        data = dynamics(model, data)
        rates = rate_of_shift(model, shift, data.qvel), data.qacc, data.act_dot
        return (data, rates), rates

    rates = first.qvel, first.qacc, first.act_dot
    (last, _), later = jax.lax.scan(stage, (first, rates), jnp.array([0.5, 0.5, 1.0]))
    qvel, qacc, act_dot = jax.tree.map(
        lambda one, rest: (one + 2 * rest[0] + 2 * rest[1] + rest[2]) / 6, rates, later
    )
    after = _advance(model, first, qacc, act_dot)
    return last.replace(
        qpos=displace(model, first.qpos, timestep * qvel),
        qacc=qacc,
        qacc_warmstart=last.qacc,
        **{name: getattr(after, name) for name in ("time", "qvel", "act", "actuator_length")},
    )
