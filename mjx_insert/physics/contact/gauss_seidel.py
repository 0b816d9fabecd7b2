"""The contact solver of insertion: projected Gauss-Seidel, with one sweep in each short substep.

Each point's force is found in closed form. So the solver gives nearly MuJoCo's forces with no
loop, and can be fused. One sweep is enough for a heavy arm, but not for a light object that is
squeezed: see `newton`.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.geometry.kinematics import matmul
from mjx_insert.physics.contact.law import ContactLaw, Contacts, reference_acceleration

_IMPEDANCE = 0.98
"""MuJoCo's constraint impedance d, as a constant within the range of the scenes' `solimp`."""

_SUBSTEPS_PER_TIME_CONSTANT = 8

_SLIDING_ITERATIONS = 2
"""Number of iterations that refine the direction of a sliding point's friction force."""

_SURROGATE_SOFTENING = 3.0
"""The time constant of the surrogate contact, used for derivatives, divided by the true one."""

_SURROGATE_MARGIN = 1e-4
"""The clearance, in metres, over which a point's surrogate derivative fades to zero."""


def contact_forces(
    law: ContactLaw,
    contacts: Contacts,
    inverse_mass: Float[ArrayLike, "nv nv"],
    applied: Float[Array, " nv"],
    timestep: float,
    ahead: float = 0.0,
) -> tuple[Float[Array, " nv"], Float[Array, "3"]]:
    """Return the contact force on each joint, averaged over a step, and the peak contact force.

    The peak is the sum of all points' forces, in N in the world's axes, in the substep where that
    sum is largest.

    The values come from integrating MuJoCo's contact model over several substeps. At that
    resolution a sliding point is a series of impacts, whose true derivative explodes. So the
    derivative is a surrogate: the derivative of a single step of a softer contact, at the same
    state and with fixed normals.

    Args:
        law: The contact model, with one friction coefficient for all points.
        contacts: The points that may touch.
        inverse_mass: The inverse of the joint-space mass matrix.
        applied: The sum of all other joint forces, in N or N m.
        timestep: The length of the step, in seconds.
        ahead: The time into the step at which `contacts` were found, in seconds.
    """
    inverse_mass = jnp.asarray(inverse_mass)
    fixed = jax.lax.stop_gradient(contacts)
    force, peak = _integrate(
        law,
        fixed._replace(depth=fixed.depth + ahead * _dot(fixed.velocity, fixed.normal)),
        inverse_mass,
        jax.lax.stop_gradient(applied),
        timestep,
        substeps=math.ceil(_SUBSTEPS_PER_TIME_CONSTANT * timestep / law.time_constant - 1e-9),
        activation=lambda depth: depth > 0,
    )

    nearness = jnp.clip(1 + fixed.depth / _SURROGATE_MARGIN, 0, 1)
    softer = law._replace(
        time_constant=_SURROGATE_SOFTENING * law.time_constant,
        damping_ratio=law.damping_ratio / 2,
    )
    soft_force, soft_peak = _integrate(
        softer,
        fixed._replace(depth=contacts.depth, velocity=contacts.velocity),
        inverse_mass,
        applied,
        timestep,
        substeps=1,
        activation=lambda _: nearness,
    )
    return _straight_through(force, soft_force), _straight_through(peak, soft_peak)


def _straight_through(value: Array, surrogate: Array) -> Array:
    """Return `value`, with the derivative of `surrogate` added."""
    return value + (surrogate - jax.lax.stop_gradient(surrogate))


def _integrate(
    law: ContactLaw,
    contacts: Contacts,
    inverse_mass: Array,
    applied: Array,
    timestep: float,
    substeps: int,
    activation: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """Return the mean joint force and the peak net force, from advancing the points in substeps.

    Only the depths and the velocities advance, since the geometry hardly changes within a step.
    `activation` takes the depths, and gives the fraction of each point's force that acts.
    """
    normal = contacts.normal
    jacobian = contacts.jacobian
    rows = jacobian.mT
    substep = timestep / substeps
    response = matmul(rows, inverse_mass)
    # Each point's block of the Delassus matrix, with MuJoCo's regulariser.
    delassus = matmul(response, jacobian)
    delassus += (1 / _IMPEDANCE - 1) / 3 * _trace(delassus)[:, None, None] * np.eye(3)

    qacc = _dot(inverse_mass, applied)
    forces = [jnp.zeros(3)] * len(normal)
    total = jnp.zeros(len(applied))
    peak = jnp.zeros(3)
    for _ in range(substeps):
        reference = reference_acceleration(law, contacts)
        # The sweep is warm-started with the previous substep's forces.
        for point, fraction in enumerate(activation(contacts.depth)):
            qacc -= _dot(response[point].T, forces[point])
            residual = reference[point] - _dot(rows[point], qacc)
            force = _solve_point(delassus[point], residual, normal[point], law.friction)
            forces[point] = fraction * force
            qacc += _dot(response[point].T, forces[point])
        velocity = contacts.velocity + substep * _dot(rows, qacc)
        depth = contacts.depth - substep * _dot(velocity, normal)
        contacts = contacts._replace(depth=depth, velocity=velocity)
        total += (jacobian * jnp.stack(forces)[:, None]).sum((0, 2))
        net = jnp.stack(forces).sum(0)
        peak = jnp.where(_dot(net, net) > _dot(peak, peak), net, peak)
    return total / substeps, peak


def _solve_point(
    delassus: Float[Array, "3 3"], residual: Float[Array, "3"], normal: Array, friction: ArrayLike
) -> Float[Array, "3"]:
    """Return the force within the friction cone that best cancels one point's residual."""
    cofactors = jnp.cross(jnp.roll(delassus, -1, 0), jnp.roll(delassus, -2, 0))
    sticking = _dot(cofactors, residual) / _dot(cofactors[0], delassus[0])

    def tangential(vector: Array) -> Array:
        return vector - _dot(vector, normal) * normal

    def on_cone(tangent: Array) -> Array:
        edge = normal + friction * tangent / jnp.sqrt(_dot(tangent, tangent) + 1e-12)
        return jnp.maximum(_dot(edge, residual), 0) / _dot(edge, _dot(delassus, edge)) * edge

    sliding = on_cone(tangential(residual))
    for _ in range(_SLIDING_ITERATIONS):
        improved = _trace(delassus) * sliding + residual - _dot(delassus, sliding)
        sliding = on_cone(tangential(improved))
    shear = tangential(sticking)
    limit = friction * _dot(sticking, normal)
    return jnp.where((limit > 0) & (_dot(shear, shear) < limit**2), sticking, sliding)


def _trace(matrices: Array) -> Array:
    return (matrices * np.eye(3)).sum((-2, -1))


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(-1)
