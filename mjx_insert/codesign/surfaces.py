"""Contact points on a mesh, in patches. Only the deepest point of a patch can touch a solid."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import trimesh
from jaxtyping import Array, Float, Int
from trimesh import Trimesh

_CANDIDATES = 8  # for each point that is kept


class Surface(NamedTuple):
    """Points that stay on their triangles, however the vertices move."""

    corners: Int[np.ndarray, "patches points 3"]
    shares: Float[np.ndarray, "patches points 3"]

    def points(self, vertices: Float[Array, "vertices 3"]) -> Float[Array, "patches points 3"]:
        """Where they are on a mesh with these vertices."""
        return (self.shares[..., None] * vertices[self.corners]).sum(-2)

    def normals(self, vertices: Float[Array, "vertices 3"]) -> Float[Array, "patches points 3"]:
        """The outward normal of each one's triangle."""
        first, second, third = jnp.unstack(vertices[self.corners], axis=-2)
        normal = jnp.cross(second - first, third - first)
        return normal / jnp.sqrt((normal**2).sum(-1, keepdims=True) + 1e-24)


def sample_surface(mesh: Trimesh, patches: int, points: int) -> Surface:
    """Spreads points evenly, with a bias to the corners and edges, which touch first."""
    random, count = np.random.default_rng(0), _CANDIDATES * patches * points
    faces = random.choice(len(mesh.faces), count, p=mesh.area_faces / mesh.area)
    # Most of this distribution's mass lies on a triangle's edges and corners.
    shares = random.dirichlet([0.2] * 3, count)
    shares[::2] = random.dirichlet([1] * 3, count // 2)
    places = trimesh.triangles.barycentric_to_points(mesh.triangles[faces], shares)
    seeds = places[_farthest(places, patches, mesh.centroid)]
    nearest = np.linalg.norm(places[:, None] - seeds, axis=-1).argmin(1)
    members = [np.flatnonzero(nearest == patch) for patch in range(patches)]
    kept = np.stack([each[_farthest(places[each], points, mesh.centroid)] for each in members])
    return Surface(mesh.faces[faces[kept]], shares[kept])


def _farthest(places: np.ndarray, count: int, center: np.ndarray) -> list[int]:
    """Begins with the outermost place, and then takes the one farthest from those it has."""
    chosen, distance = [np.linalg.norm(places - center, axis=1).argmax()], np.inf
    for _ in range(count - 1):
        distance = np.minimum(distance, np.linalg.norm(places - places[chosen[-1]], axis=1))
        chosen.append(np.argmax(distance))
    return [int(index) for index in chosen]
