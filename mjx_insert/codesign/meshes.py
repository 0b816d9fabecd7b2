"""The meshes of parts: reading, checking and writing them, and sampling their surfaces.

In memory, a mesh is in metres.
"""

import io
import os
from pathlib import Path
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import trimesh
from jaxtyping import Array, Float, Int
from scipy.sparse.csgraph import connected_components
from trimesh import Trimesh

from mjx_insert.errors import InputError
from mjx_insert.storage.sources import read_bytes, read_text

MAX_BYTES = 32 << 20
MAX_TRIANGLES = 100_000
# A part's longest side lies between these two lengths, in metres.
MIN_SIZE = 0.003
MAX_SIZE = 1.0
METRES_PER_UNIT = {"mm": 0.001, "cm": 0.01, "in": 0.0254, "m": 1.0}

_OVERSAMPLING = 8
"""Number of random points on a surface for each one that is kept."""

_MAX_SHELLS_CHECKED = 9
"""Number of inward-facing shells that are tested for being cavities, which bounds the time."""


class SurfaceSamples(NamedTuple):
    """Contact points on a mesh, in patches. They stay on their triangles as the vertices move.

    Only the deepest point of a patch can touch a solid.
    """

    triangles: Int[np.ndarray, "patches points 3"]
    """The indices of the vertices of each point's triangle."""
    barycentric: Float[np.ndarray, "patches points 3"]
    """The barycentric coordinates of each point in its triangle."""

    def points[A: (np.ndarray, Array)](
        self, vertices: Float[A, "vertices 3"]
    ) -> Float[A, "patches points 3"]:
        """Return the positions of the points on a mesh with these vertices."""
        return (self.barycentric[..., None] * vertices[self.triangles]).sum(-2)

    def normals(self, vertices: Float[Array, "vertices 3"]) -> Float[Array, "patches points 3"]:
        """Return the outward unit normal of each point's triangle."""
        first, second, third = jnp.unstack(vertices[self.triangles], axis=-2)
        normal = jnp.cross(second - first, third - first)
        return normal / jnp.sqrt((normal**2).sum(-1, keepdims=True) + 1e-24)


def load_mesh(file: str | os.PathLike[str], unit: Literal["mm", "cm", "in", "m"] = "mm") -> Trimesh:
    """Read a part's mesh from a file.

    Args:
        file: An STL or OBJ file.
        unit: The unit of length in the file.

    Returns:
        A closed mesh in metres, whose triangles face outward.

    Raises:
        InputError: If the file cannot be read, or if it holds no closed solid that is 3 mm to 1 m
            across.
    """
    path = Path(file).expanduser()
    if unit not in METRES_PER_UNIT:
        units = ", ".join(METRES_PER_UNIT)
        raise InputError(f"Unknown unit {unit!r} for {path}. Use one of: {units}.")
    try:
        triangles = _read_triangles(path) * METRES_PER_UNIT[unit]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    # An STL repeats each vertex, and an OBJ splits those on a seam. Trimesh merges them here.
    mesh = Trimesh(triangles.reshape(-1, 3), np.arange(triangles.size // 3).reshape(-1, 3))
    has_three_vertices = (mesh.faces != np.roll(mesh.faces, 1, 1)).all(1)
    mesh.update_faces(has_three_vertices)
    if mesh.is_watertight and mesh.is_winding_consistent and mesh.volume < 0:
        mesh.invert()
    check_mesh(mesh, str(path))
    return mesh


def check_mesh(mesh: Trimesh, name: str) -> None:
    """Raise an `InputError` about `name`, unless the mesh is a closed solid of an allowed size."""
    if defect := _find_defect(mesh):
        raise InputError(f"{name}: {defect}")


def to_stl(mesh: Trimesh) -> bytes:
    """Return a mesh as a binary STL in millimetres."""
    return trimesh.exchange.stl.export_stl(mesh.copy().apply_scale(1000))


def sample_surface(mesh: Trimesh, patches: int, points: int) -> SurfaceSamples:
    """Return patches of `points` points each, spread evenly over a mesh.

    The points favour the corners and the edges, which touch first.
    """
    random = np.random.default_rng(0)
    count = _OVERSAMPLING * patches * points
    faces = random.choice(len(mesh.faces), count, p=mesh.area_faces / mesh.area)
    # Most of this distribution's mass lies on a triangle's edges and corners.
    barycentric = random.dirichlet([0.2] * 3, count)
    barycentric[::2] = random.dirichlet([1] * 3, count // 2)
    positions = trimesh.triangles.barycentric_to_points(mesh.triangles[faces], barycentric)

    seeds = positions[_farthest_points(positions, patches, mesh.centroid)]
    nearest_seed = np.linalg.norm(positions[:, None] - seeds, axis=-1).argmin(1)
    by_patch = []
    for patch in range(patches):
        members = np.flatnonzero(nearest_seed == patch)
        by_patch.append(members[_farthest_points(positions[members], points, mesh.centroid)])
    kept = np.stack(by_patch)
    return SurfaceSamples(mesh.faces[faces[kept]], barycentric[kept])


def _farthest_points(positions: np.ndarray, count: int, center: np.ndarray) -> list[int]:
    """Return indices by farthest point sampling, beginning with the farthest from `center`."""
    chosen = [int(np.linalg.norm(positions - center, axis=1).argmax())]
    distance = np.full(len(positions), np.inf)
    for _ in range(count - 1):
        distance = np.minimum(distance, np.linalg.norm(positions - positions[chosen[-1]], axis=1))
        chosen.append(int(distance.argmax()))
    return chosen


def _read_triangles(path: Path) -> Float[np.ndarray, "triangles 3 3"]:
    """Return the corners of a file's triangles, in the file's unit."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("stl", "obj"):
        raise InputError("the name must end in .stl or .obj. Export the part as one of those.")
    content = read_bytes(path, MAX_BYTES)
    if kind == "obj" or not _is_binary_stl(content):
        content = read_text(path, MAX_BYTES, kind.upper()).encode()
    try:
        mesh = trimesh.load_mesh(io.BytesIO(content), kind, process=False, skip_materials=True)
        triangles = np.asarray(mesh.triangles)
    except Exception:  # trimesh's parsers raise whatever they run into
        raise InputError(f"it is damaged, or not an {kind.upper()}. Export it again.") from None
    if not np.isfinite(triangles).all():
        raise InputError("a vertex is not a finite number. Export it again.")
    return triangles


def _is_binary_stl(content: bytes) -> bool:
    """Return whether there are 80 bytes of header, a count, and that many triangles of 50 bytes."""
    return len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")


def _find_defect(mesh: Trimesh) -> str | None:
    """Return why a mesh cannot be a part and how to mend it, or None if it can be one."""
    if not len(mesh.faces):
        return "the mesh is empty: it has no triangles. Select the solid before exporting it."
    if len(mesh.faces) > MAX_TRIANGLES:
        return (
            f"the mesh is too large: it has {len(mesh.faces):,} triangles, and the limit is "
            f"{MAX_TRIANGLES:,}. Export it more coarsely."
        )
    size = mesh.extents.max()
    if not MIN_SIZE <= size <= MAX_SIZE:
        return (
            f"the mesh is {1000 * size:.3g} mm across, so it is likely in the wrong units: a part "
            f"spans {1000 * MIN_SIZE:g} to {1000 * MAX_SIZE:g} mm. Give load_mesh its unit, as in "
            'unit="m".'
        )
    if not mesh.is_watertight:
        _, triangles_per_edge = np.unique(mesh.edges_sorted, axis=0, return_counts=True)
        return (
            f"the mesh is open: {(triangles_per_edge != 2).sum():,} edges do not join exactly two "
            "triangles, so it has no mass. Close its holes, or export it as one solid."
        )
    if not mesh.is_winding_consistent or mesh.volume <= 1e-6 * size**3:
        return "the mesh is flat, or some of its triangles face inward. Recalculate its normals."
    if _has_inverted_solid(mesh):
        return "one of the mesh's solids faces inward. Recalculate its normals."
    return None


def _has_inverted_solid(mesh: Trimesh) -> bool:
    """Return whether some shell faces inward and is not a cavity inside the rest of the mesh."""
    count, shell_of_vertex = connected_components(mesh.edges_sparse, directed=False)
    corners = mesh.triangles - mesh.bounds.mean(0)
    volumes = np.bincount(shell_of_vertex[mesh.faces[:, 0]], np.linalg.det(corners), count)
    for shell in np.flatnonzero(volumes < 0)[:_MAX_SHELLS_CHECKED]:
        extents_of_rest = np.ptp(mesh.vertices[shell_of_vertex != shell], axis=0)
        if (extents_of_rest < mesh.extents).any():
            return True
    return False
