"""The mass and inertia of closed meshes, differentiable in their vertices."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Array, Float

# Where two principal moments are equal, their axes have no derivative. This share parts them.
_SPLIT = 1e-4 * np.diag([-1.0, 0.0, 1.0])


class Inertial(NamedTuple):
    """A body's inertia in SI units, as MuJoCo holds it."""

    mass: Float[Array, ""]
    ipos: Float[Array, "3"]
    iquat: Float[Array, "4"]
    inertia: Float[Array, "3"]


def inertial(triangles: Float[Array, "faces 3 3"], density: Float[Any, " faces"]) -> Inertial:
    """Sums the signed tetrahedra from the origin to each triangle."""
    first, second, third = jnp.unstack(triangles, axis=1)
    masses = density * (first * jnp.cross(second, third)).sum(-1) / 6
    mass, total = masses.sum(), first + second + third
    center = masses @ total / (4 * mass)
    terms = jnp.concatenate([triangles, total[:, None]], 1)
    spread = jnp.einsum("f,fci,fcj->ij", masses / 20, terms, terms)
    spread -= mass * jnp.outer(center, center)
    moments, axes = jnp.linalg.eigh(jnp.trace(spread) * (np.eye(3) + _SPLIT) - spread)
    axes = axes.at[:, 2].set(jnp.cross(axes[:, 0], axes[:, 1]))
    return Inertial(mass, center, jnp.roll(Rotation.from_matrix(axes).as_quat(), 1), moments)
