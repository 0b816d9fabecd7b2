"""MuJoCo's soft constraints for contact and dry friction, as explicit forces for `rollout`."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

_FRICTION_RATE = 105.0
"""The rate in 1/s at which dry friction stops a joint, from MuJoCo's default `solref`."""

_FRICTION_IMPEDANCE = 0.9
"""The fraction of a static load that dry friction cancels, from MuJoCo's default `solimp`."""


class ContactLaw(NamedTuple):
    """A contact model: a spring and a damper per unit mass, with Coulomb friction."""

    time_constant: float
    """The spring's time constant in seconds, which is the first number of MuJoCo's `solref`."""
    friction: ArrayLike
    """The friction coefficient."""
    damping_ratio: float = 1.0
    """The damping as a fraction of critical damping. It leaves the stiffness as it is."""


class Contacts(NamedTuple):
    """The points of a mechanism that may touch something, in the world's axes."""

    depth: Float[Array, " points"]
    """The penetration depth in metres, which is negative for a point that is not in contact."""
    normal: Float[Array, "points 3"]
    """The unit vector along which each point is pushed out."""
    velocity: Float[Array, "points 3"]
    """The velocity of each point relative to what it touches, in m/s."""
    jacobian: Float[Array, "points nv 3"]
    """The transposed Jacobian of each point: its velocity for a unit speed of each joint."""


def reference_acceleration(law: ContactLaw, contacts: Contacts) -> Float[Array, "points 3"]:
    """Return each point's reference acceleration in m/s², which is MuJoCo's `aref`."""
    spring = contacts.depth[:, None] * contacts.normal / law.time_constant
    damper = 2 * law.damping_ratio * contacts.velocity
    return (spring - damper) / law.time_constant


def dry_friction(
    limit: Float[Array, " nv"],
    inertia: Float[ArrayLike, " nv"],
    qvel: Float[Array, " nv"],
    applied: Float[Array, " nv"],
    timestep: float,
) -> Float[Array, " nv"]:
    """Return each joint's dry friction force in N or N m, as for MuJoCo's friction loss.

    This is the force that would keep the joint stationary, saturated smoothly at `limit`.

    Args:
        limit: The largest friction force of each joint, in N or N m.
        inertia: The effective inertia of each joint, in kg or kg m².
        qvel: The joint speeds, in m/s or rad/s.
        applied: The sum of all other joint forces, in N or N m.
        timestep: The length of the physics step, in seconds.
    """
    rate = min(_FRICTION_RATE, 0.8 / timestep)
    sticking_force = _FRICTION_IMPEDANCE * (inertia * rate * qvel + applied)
    return -limit * jnp.tanh(sticking_force / (limit + 1e-6))
