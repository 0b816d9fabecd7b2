"""Explicit laws for contact and dry friction, to give `rollout` as its `forces`.

They are MuJoCo's own soft constraints, with each solved alone and in closed form. So they give
nearly its forces with no solver, have smooth gradients, and can be fused.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.geometry.kinematics import product

_FRICTION_RATE, _FRICTION_GRIP = 105.0, 0.9  # 1/s and a share: from MuJoCo's default solref, solimp


class ContactLaw(NamedTuple):
    """A spring and a damper, for each unit of mass. Keep steps to half its `time` or less."""

    time: ArrayLike
    """The time constant in seconds: the first number of MuJoCo's `solref`."""
    friction: ArrayLike
    damping: ArrayLike = 1.0
    """The share of critical damping, at the same stiffness."""
    onset: ArrayLike = 2e-4
    """The force sets in over this many metres, centred on the surface."""
    creep: ArrayLike = 0.01
    """Below this sliding speed in m/s, friction fades to zero."""


class Contacts(NamedTuple):
    """Points of a mechanism that may touch something, in SI units."""

    depth: Float[Array, " points"]
    """Negative when apart."""
    normal: Float[Array, "points 3"]
    """The way out."""
    velocity: Float[Array, "points 3"]
    """Relative to what they touch."""
    jacobian: Float[Array, "points nv 3"]
    """How each joint moves them."""


def contact_forces(
    law: ContactLaw,
    contacts: Contacts,
    inverse_mass: Float[ArrayLike, "nv nv"],
    applied: Float[Array, " nv"],
    timestep: float,
) -> tuple[Float[Array, " nv"], Float[Array, "points 3"]]:
    """The force on each joint and on each point, while `applied` also acts on the joints."""
    depth, normal, velocity, jacobian = contacts
    leaving = _dot(velocity, normal)
    slip = velocity - leaving[:, None] * normal
    # Friction that could stop the slip within one step would overshoot, and chatter.
    pressing = jnp.maximum((depth / law.time - 2 * leaving) / law.time, 0)
    creep = law.creep + law.friction * timestep * pressing
    # A sliding point's force lies on the edge of the friction cone, which leaves only its size.
    edge = normal - (law.friction / jnp.sqrt(_dot(slip, slip) + creep**2))[:, None] * slip
    lever, rate = _dot(jacobian, edge[:, None]), _dot(edge, velocity)
    response = product(lever, jnp.asarray(inverse_mass))
    wanted = (depth / law.time - 2 * law.damping * rate) / law.time - _dot(response, applied)
    # The onset spans more than a step's travel, so that the gradient sees the moment of impact.
    onset = jnp.sqrt(jnp.square(law.onset) + (1.5 * timestep * rate) ** 2)
    touching = jnp.clip(0.5 + depth / onset, 0, 1)
    # Points that touch at once stop the same mass.
    share = touching / jnp.maximum(touching.sum(), 1)
    size = share * jnp.maximum(wanted, 0) / _dot(response, lever)
    return (size[:, None] * lever).sum(0), size[:, None] * edge


def dry_friction(
    limit: Float[Array, " nv"],
    inertia: Float[ArrayLike, " nv"],
    qvel: Float[Array, " nv"],
    applied: Float[Array, " nv"],
    timestep: float,
) -> Float[Array, " nv"]:
    """The force that would hold each joint still, up to `limit`. MuJoCo calls it friction loss."""
    holding = _FRICTION_GRIP * (inertia * min(_FRICTION_RATE, 0.8 / timestep) * qvel + applied)
    return -limit * jnp.tanh(holding / (limit + 1e-6))


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(-1)
