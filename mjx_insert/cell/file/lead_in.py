"""A socket's lead-in: the plain chamfer, or the profile in a file that `socket.lead_in` names."""

import tomllib
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.file.diagnostics import quote_value
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.file.tables import SocketTable
from mjx_insert.errors import CellError
from mjx_insert.storage.sources import Bundle, JsonObject, find_file, naming, read_toml
from mjx_insert.storage.versions import LEAD_IN_FORMAT

FILE_NAME = "lead_in.toml"
"""Name of a lead-in's file in a run folder."""
MAX_BYTES = 16_384
"""Largest size of a lead-in's file, in bytes."""
MAX_POINTS = 17
"""Largest number of points in a profile, which bounds the size of the generated code."""
ROUNDING_MM = 0.01
"""Tolerance in mm of the checks on a profile, such as convexity, to allow for rounding."""
WIDENS = "widens = true  # so the cell's socket.chamfer_mm is set to that, whatever it was\n"
"""The line of a lead-in's file that makes the file override the cell's `socket.chamfer_mm`."""

_COLUMNS = ("outward_mm", "depth_mm")
_EXAMPLE = "outward_mm = [0, 0.5, 2] and depth_mm = [6, 2, 0]"

LeadInPoints = Float[np.ndarray, "points 2"]
"""A profile from the bore up to the mouth, as distances outside the bore and below the mouth.

Both are in millimetres.
"""


def lead_in_points(socket: SocketTable) -> LeadInPoints:
    """Return the corners of the socket's lead-in, in mm. A plain chamfer has two."""
    lead_in = with_lead_in_file(socket, Path()).lead_in
    if not isinstance(lead_in, Bundle):
        return socket.chamfer_mm * np.array([[0.0, 1.0], [1.0, 0.0]])
    return _parse_points(tomllib.loads(lead_in.text))


def with_lead_in(cell: Cell, points: LeadInPoints) -> Cell:
    """Return the cell with this lead-in profile, and `socket.chamfer_mm` set to its width."""
    keys = {"chamfer_mm": _mouth_width(points), "lead_in": _to_bundle(points, FILE_NAME)}
    socket = SocketTable.model_validate(cell.socket.model_dump(exclude_unset=True) | keys)
    return cell.model_copy(update={"socket": with_lead_in_file(socket, Path())})


def with_lead_in_file(socket: SocketTable, folder: Path) -> SocketTable:
    """Return the socket with any lead-in's file read in, from a path relative to `folder`.

    Raises:
        CellError: If the file is missing or not valid, or its profile does not fit the socket.
    """
    path = socket.lead_in
    if path is None:
        return socket
    with naming("socket.lead_in", path):
        keys = tomllib.loads(path.text) if isinstance(path, Bundle) else _read_keys(path, folder)
        points = _parse_points(keys)
        widens = keys.get("widens", False)
        if not isinstance(widens, bool):
            raise CellError(f"widens = {quote_value(widens)}. Write true or false, without quotes.")
        if widens:
            socket = _with_mouth_width(socket, _mouth_width(points))
        _check_fits_socket(points, socket)
        _check_convex(points)
    origin = path.origin if isinstance(path, Bundle) else path
    return socket.model_copy(update={"lead_in": _to_bundle(points, origin)})


def _mouth_width(points: LeadInPoints) -> float:
    """Return how far a lead-in reaches outside the bore at the mouth, in mm."""
    return float(points[-1, 0])


def _with_mouth_width(socket: SocketTable, width: float) -> SocketTable:
    """Return the socket with `chamfer_mm` set to `width`, or raise `CellError` if it cannot fit."""
    room = min(socket.wall_mm, socket.depth_mm, 50)
    if not 0.05 <= width <= room:
        raise CellError(
            f"it is {width:g} mm wide at the mouth, and this socket takes 0.05 to {room:g} mm. "
            "Design a lead-in for this socket."
        )
    return socket.model_copy(update={"chamfer_mm": width})


def _to_bundle(points: LeadInPoints, origin: str) -> Bundle:
    """Return a lead-in's file in a canonical form, whose text depends only on the profile."""
    outward, depth = points.T.tolist()
    text = (
        "# A socket's lead-in, as points from the bore up to the mouth. A cell names it as\n"
        "# socket.lead_in, and has the last of outward_mm as its socket.chamfer_mm.\n"
        f"format = {LEAD_IN_FORMAT}\n"
        f"outward_mm = {outward}  # from the bore's wall\n"
        f"depth_mm = {depth}  # below the mouth\n"
    )
    return Bundle.of(FILE_NAME, {FILE_NAME: text.encode()}, origin, folder="")


def _read_keys(path: str, folder: Path) -> JsonObject:
    if file := find_file(path, folder):
        return read_toml(file, MAX_BYTES)
    raise CellError(
        f"there is no file {folder / path}. Give the path of the {FILE_NAME} that "
        "`mjx-insert codesign socket` writes, relative to the cell file."
    )


def _parse_points(keys: JsonObject) -> LeadInPoints:
    """Return the profile in a lead-in's keys, or raise `CellError` if they are not valid."""
    _check_format(keys.get("format", LEAD_IN_FORMAT))
    given = keys.keys() - {"format", "widens"}
    if given != set(_COLUMNS):
        raise CellError(
            f"it has {', '.join(sorted(given))[:100] or 'no points'}, and a lead-in has two lists "
            f"and nothing else. Write them as in {_EXAMPLE}."
        )
    for name in _COLUMNS:
        values = keys[name]
        if not isinstance(values, list) or not all(map(_is_length, values)):
            raise CellError(
                f"{name} = {quote_value(values)}: it must be a list of numbers from 0 to 500, "
                f"without quotes or a unit, as in {_EXAMPLE}."
            )
    outward = keys["outward_mm"]
    depth = keys["depth_mm"]
    if not 2 <= len(outward) == len(depth) <= MAX_POINTS:
        raise CellError(
            f"outward_mm has {len(outward)} numbers and depth_mm has {len(depth)}. Give both one "
            f"for each point, with a decimal point and no decimal comma, for 2 to {MAX_POINTS} "
            "points."
        )
    smallest_step = min(np.diff(outward).min(), -np.diff(depth).max())
    if outward[0] != 0 or depth[-1] != 0 or smallest_step < 1e-6:
        raise CellError(
            "its points must run from the bore up to the mouth. Make outward_mm rise from 0 and "
            f"depth_mm fall to 0, with no number twice, as in {_EXAMPLE}."
        )
    return np.array([outward, depth], float).T


def _is_length(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 500


def _check_format(version: object) -> None:
    """Raise `CellError` unless `version` is the lead-in format that this release reads."""
    if type(version) is int and version == LEAD_IN_FORMAT:
        return
    is_later = type(version) is int and version > LEAD_IN_FORMAT
    remedy = "Upgrade mjx-insert." if is_later else f"Write format = {LEAD_IN_FORMAT}."
    raise CellError(
        f"it has format = {quote_value(version)}, and this release reads format {LEAD_IN_FORMAT}. "
        f"{remedy}"
    )


def _check_fits_socket(points: LeadInPoints, socket: SocketTable) -> None:
    """Raise `CellError` unless a lead-in is `chamfer_mm` wide and no deeper than the socket."""
    width = _mouth_width(points)
    if abs(width - socket.chamfer_mm) > 1e-6:
        is_in_metres = abs(1000 * width - socket.chamfer_mm) < ROUNDING_MM
        remedy = "Write it in millimetres, not metres" if is_in_metres else "Make the two the same"
        raise CellError(
            f"it is {width:.10g} mm wide at the mouth, and socket.chamfer_mm = "
            f"{socket.chamfer_mm:.10g}. {remedy}."
        )
    depth = points[0, 1]
    if depth > socket.depth_mm:
        raise CellError(
            f"it is {depth:g} mm deep, which does not fit in socket.depth_mm = "
            f"{socket.depth_mm:g}. Design a lead-in for this socket."
        )


def _check_convex(points: LeadInPoints) -> None:
    """Raise `CellError` if the wall's cross-section is not convex.

    MuJoCo would collide with its convex hull, and training models the wall as an intersection of
    half-planes.
    """
    edges = np.diff(points, axis=0)
    normals = edges[:, ::-1] * [-1, 1] / np.hypot(*edges.T)[:, None]
    depth_behind_faces = ((points[:, None] - points[:-1]) * normals).sum(-1)
    if depth_behind_faces.min() < -ROUNDING_MM:
        angles = np.degrees(np.arctan2(edges[:, 0], -edges[:, 1]))
        corner = np.diff(angles).argmin()
        raise CellError(
            f"the wall is hollow at outward_mm = {points[corner + 1, 0]:g}, where it turns from "
            f"{angles[corner]:.1f} to {angles[corner + 1]:.1f} degrees off the vertical. Make it "
            "flare like a trumpet, with each face no steeper than the one below."
        )
