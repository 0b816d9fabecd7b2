"""Explicit laws for contact and dry friction, to give `rollout` as its `forces`.

They are MuJoCo's own soft constraints, with each solved in closed form. So they give nearly its
forces with no loop, and can be fused.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.geometry.kinematics import matmul

_FRICTION_RATE, _FRICTION_GRIP = 105.0, 0.9  # 1/s and a share: from MuJoCo's default solref, solimp
_IMPEDANCE = 0.98  # MuJoCo's d, between the ends of the scenes' `solimp`
_TURNS = 2  # of a sliding point's force about its normal, toward the solution
_SOFTER = 3.0  # multiplies the time constant, for the derivative
_REACH = 1e-4  # m from the surface, within which a point has a derivative


class ContactLaw(NamedTuple):
    """A spring and a damper, for each unit of mass."""

    time: float
    """The time constant in seconds: the first number of MuJoCo's `solref`."""
    friction: ArrayLike
    damping: float = 1.0
    """The share of critical damping, at the same stiffness."""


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
    ahead: float = 0.0,
) -> tuple[Float[Array, " nv"], Float[Array, "3"]]:
    """The mean force on each joint over a step, and the peak of the net force on the points.

    The contacts are those of `ahead` seconds into the step, and `applied` also acts on the joints.
    The values follow MuJoCo's contact through several short steps. There a sliding point is a
    train of blows, whose true derivative explodes. So the derivative is that of one step of a
    softer contact, at the same state and with fixed normals.
    """
    inverse_mass, fixed = jnp.asarray(inverse_mass), jax.lax.stop_gradient(contacts)
    start = fixed._replace(depth=fixed.depth + ahead * _dot(fixed.velocity, fixed.normal))
    count, load = math.ceil(8 * timestep / law.time - 1e-9), jax.lax.stop_gradient(applied)
    values = _advance(law, start, inverse_mass, load, timestep, count, lambda depth: depth > 0)
    near = jnp.clip(1 + fixed.depth / _REACH, 0, 1)
    softer = law._replace(time=_SOFTER * law.time, damping=law.damping / 2)
    moving = fixed._replace(depth=contacts.depth, velocity=contacts.velocity)
    guides = _advance(softer, moving, inverse_mass, applied, timestep, 1, lambda _: near)
    joints, net = (x + (y - jax.lax.stop_gradient(y)) for x, y in zip(values, guides, strict=True))
    return joints, net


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


def _advance(
    law: ContactLaw,
    contacts: Contacts,
    inverse_mass: Array,
    applied: Array,
    timestep: float,
    count: int,
    acting: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """Steps the depths and the speeds `count` times. The geometry hardly changes meanwhile."""
    depth, normal, velocity, jacobian = contacts
    lever, short = jacobian.mT, timestep / count
    response = matmul(lever, inverse_mass)
    mobility = matmul(response, jacobian)
    mobility += (1 / _IMPEDANCE - 1) / 3 * _trace(mobility)[:, None, None] * np.eye(3)
    acceleration, forces = _dot(inverse_mass, applied), [jnp.zeros(3)] * len(depth)
    total, peak = jnp.zeros(len(applied)), jnp.zeros(3)
    for _ in range(count):
        wanted = (depth[:, None] * normal / law.time - 2 * law.damping * velocity) / law.time
        # One sweep of Gauss-Seidel, from the forces of the step before.
        for point, share in enumerate(acting(depth)):
            acceleration -= _dot(response[point].T, forces[point])
            lacking = wanted[point] - _dot(lever[point], acceleration)
            forces[point] = share * _in_cone(mobility[point], lacking, normal[point], law.friction)
            acceleration += _dot(response[point].T, forces[point])
        velocity += short * _dot(lever, acceleration)
        depth -= short * _dot(velocity, normal)
        total += (jacobian * jnp.stack(forces)[:, None]).sum((0, 2))
        net = jnp.stack(forces).sum(0)
        peak = jnp.where(_dot(net, net) > _dot(peak, peak), net, peak)
    return total / count, peak


def _in_cone(
    mobility: Float[Array, "3 3"], lacking: Float[Array, "3"], normal: Array, friction: ArrayLike
) -> Float[Array, "3"]:
    """The force within the friction cone that best gives a point the acceleration that it lacks."""
    cofactors = jnp.cross(jnp.roll(mobility, -1, 0), jnp.roll(mobility, -2, 0))
    holding = _dot(cofactors, lacking) / _dot(cofactors[0], mobility[0])

    def across(vector: Array) -> Array:
        return vector - _dot(vector, normal) * normal

    def on_edge(toward: Array) -> Array:
        edge = normal + friction * toward / jnp.sqrt(_dot(toward, toward) + 1e-12)
        return jnp.maximum(_dot(edge, lacking), 0) / _dot(edge, _dot(mobility, edge)) * edge

    sliding = on_edge(across(lacking))
    for _ in range(_TURNS):
        sliding = on_edge(across(_trace(mobility) * sliding + lacking - _dot(mobility, sliding)))
    slip, most = across(holding), friction * _dot(holding, normal)
    return jnp.where((most > 0) & (_dot(slip, slip) < most**2), holding, sliding)


def _trace(matrices: Array) -> Array:
    return (matrices * np.eye(3)).sum((-2, -1))


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(-1)
