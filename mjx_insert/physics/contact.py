"""Explicit laws for contact and dry friction, to give `rollout` as its `forces`.

They are MuJoCo's own soft constraints, with each solved alone and in closed form. So they give
nearly its forces with no solver, have smooth gradients, and can be fused.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.kinematics import product

_FRICTION_RATE, _FRICTION_GRIP = 105.0, 0.9  # 1/s and a share: from MuJoCo's default solref, solimp


class ContactLaw(NamedTuple):
    """A critically damped contact. It is stable for steps of up to half its `time`."""

    time: ArrayLike
    """The time constant in seconds: the first number of MuJoCo's `solref`."""
    friction: ArrayLike
    onset: ArrayLike = 4e-5
    """The force sets in from this far outside a surface to as far inside, in metres."""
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
) -> tuple[Float[Array, " nv"], Float[Array, "points 3"]]:
    """The force on each joint and on each point, while `applied` also acts on the joints."""
    depth, normal, velocity, jacobian = contacts
    slip = velocity - _dot(velocity, normal)[:, None] * normal
    speed = jnp.sqrt(_dot(slip, slip) + jnp.square(law.creep))
    # A sliding point's force lies on the edge of the friction cone, which leaves only its size.
    edge = normal - (law.friction / speed)[:, None] * slip
    lever = _dot(jacobian, edge[:, None])
    response = product(lever, jnp.asarray(inverse_mass))
    wanted = (depth / law.time - 2 * _dot(edge, velocity)) / law.time - _dot(response, applied)
    # The moment of impact moves the force by jumps between steps, whose slopes would be noise.
    touching = stop_gradient(jnp.clip(0.5 + depth / (2 * law.onset), 0, 1))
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
