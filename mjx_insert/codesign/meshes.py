"""Reading and writing the meshes of parts. In memory they are in metres."""

import io
import os
from pathlib import Path
from typing import Literal

import numpy as np
import trimesh
from scipy.sparse.csgraph import connected_components
from trimesh import Trimesh

from mjx_insert.errors import InputError
from mjx_insert.storage.sources import read_bytes, read_text

MAX_BYTES, MAX_TRIANGLES = 32 << 20, 100_000
SMALLEST, LARGEST = 0.003, 1.0  # m, across
UNITS = {"mm": 0.001, "cm": 0.01, "in": 0.0254, "m": 1.0}


def load_mesh(file: str | os.PathLike[str], unit: Literal["mm", "cm", "in", "m"] = "mm") -> Trimesh:
    """An STL or OBJ file as a closed mesh in metres. Raises `InputError` if it is not one."""
    path = Path(file).expanduser()
    if unit not in UNITS:
        raise InputError(f"Unknown unit {unit!r} for {path}. Use one of: {', '.join(UNITS)}.")
    try:
        triangles = _read_triangles(path) * UNITS[unit]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    # An STL repeats each corner, and an OBJ splits those on a seam.
    mesh = Trimesh(triangles.reshape(-1, 3), np.arange(triangles.size // 3).reshape(-1, 3))
    mesh.update_faces((mesh.faces != np.roll(mesh.faces, 1, 1)).all(1))
    if mesh.is_watertight and mesh.is_winding_consistent and mesh.volume < 0:
        mesh.invert()
    check_mesh(mesh, str(path))
    return mesh


def check_mesh(mesh: Trimesh, name: str) -> None:
    """Raises `InputError` unless the mesh bounds a solid of a part's size."""
    if problem := _problem(mesh):
        raise InputError(f"{name}: {problem}")


def to_stl(mesh: Trimesh) -> bytes:
    """A binary STL in millimetres."""
    return trimesh.exchange.stl.export_stl(mesh.copy().apply_scale(1000))


def _read_triangles(path: Path) -> np.ndarray:
    kind = path.suffix.lower()[1:]
    if kind not in ("stl", "obj"):
        raise InputError("the name must end in .stl or .obj. Export the part as one of those.")
    content = read_bytes(path, MAX_BYTES)
    if kind == "obj" or len(content) != 84 + 50 * int.from_bytes(content[80:84], "little"):
        content = read_text(path, MAX_BYTES, kind.upper()).encode()
    try:
        mesh = trimesh.load_mesh(io.BytesIO(content), kind, process=False, skip_materials=True)
        triangles = np.asarray(mesh.triangles)
    except Exception:  # trimesh's parsers raise whatever they run into
        raise InputError(f"it is damaged, or not an {kind.upper()}. Export it again.") from None
    if not np.isfinite(triangles).all():
        raise InputError("a vertex is not a finite number. Export it again.")
    return triangles


def _problem(mesh: Trimesh) -> str | None:
    if not len(mesh.faces):
        return "the mesh is empty: it has no triangles. Select the solid before exporting it."
    if len(mesh.faces) > MAX_TRIANGLES:
        return (
            f"the mesh is too large: it has {len(mesh.faces):,} triangles, and the limit is "
            f"{MAX_TRIANGLES:,}. Export it more coarsely."
        )
    if not SMALLEST <= (size := mesh.extents.max()) <= LARGEST:
        return (
            f"the mesh is {1000 * size:.3g} mm across, so it is likely in the wrong units: a part "
            f"spans {1000 * SMALLEST:g} to {1000 * LARGEST:g} mm. Give load_mesh its unit, as in "
            'unit="m".'
        )
    if not mesh.is_watertight:
        loose = (np.unique(mesh.edges_sorted, axis=0, return_counts=True)[1] != 2).sum()
        return (
            f"the mesh is open: {loose:,} edges do not join exactly two triangles, so it has no "
            "mass. Close its holes, or export it as one solid."
        )
    if not mesh.is_winding_consistent or mesh.volume <= 1e-6 * size**3:
        return "the mesh is flat, or some of its triangles face inward. Recalculate its normals."
    count, shell = connected_components(mesh.edges_sparse, directed=False)
    corners = mesh.triangles - mesh.bounds.mean(0)
    volumes = np.bincount(shell[mesh.faces[:, 0]], np.linalg.det(corners), count)
    inverted = np.flatnonzero(volumes < 0)[:9]
    spans = [np.ptp(mesh.vertices[shell != each], axis=0) for each in inverted]
    if any((span < mesh.extents).any() for span in spans):  # a cavity would lie within the rest
        return "one of the mesh's solids faces inward. Recalculate its normals."
    return None
