"""A socket's lead-in: the plain chamfer, or a profile from a file that `socket.lead_in` names."""

import json
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.schema import Cell
from mjx_insert.cell.tables import SocketTable
from mjx_insert.errors import CellError
from mjx_insert.storage.sources import Bundle, find_file, naming, read_toml
from mjx_insert.storage.versions import LEAD_IN_FORMAT

FILE_NAME = "lead_in.toml"  # in a run folder
MAX_BYTES = 16_384
MAX_POINTS = 17  # bounds the size of the generated code
SLACK_MM = 0.01  # what rounded numbers may miss a convex wall by
WIDENS = "widens = true  # so the cell's socket.chamfer_mm is set to that, whatever it was\n"

_COLUMNS = ("outward_mm", "depth_mm")
_EXAMPLE = "outward_mm = [0, 0.5, 2] and depth_mm = [6, 2, 0]"

Points = Float[np.ndarray, "points 2"]
"""From the bore up to the mouth: the distance outside the bore, and below the mouth, in mm."""


def lead_in_points(socket: SocketTable) -> Points:
    """The corners of the lead-in. A plain chamfer has two."""
    lead_in = with_lead_in_file(socket, Path()).lead_in
    if not isinstance(lead_in, Bundle):
        return socket.chamfer_mm * np.array([[0.0, 1.0], [1.0, 0.0]])
    return _parse(tomllib.loads(lead_in.text))


def with_lead_in(cell: Cell, points: Points) -> Cell:
    """The cell with this lead-in, and a mouth as wide as it is."""
    keys = {"chamfer_mm": float(points[-1, 0]), "lead_in": _bundle(points, FILE_NAME)}
    socket = SocketTable.model_validate(cell.socket.model_dump(exclude_unset=True) | keys)
    return cell.model_copy(update={"socket": with_lead_in_file(socket, Path())})


def with_lead_in_file(socket: SocketTable, folder: Path) -> SocketTable:
    """The socket with its lead-in read in and checked. The path is relative to `folder`."""
    if (name := socket.lead_in) is None:
        return socket
    with naming("socket.lead_in", name):
        keys = tomllib.loads(name.text) if isinstance(name, Bundle) else _read(name, folder)
        points = _parse(keys)
        if not isinstance(widens := keys.get("widens", False), bool):
            raise CellError(f"widens = {_shown(widens)}. Write true or false, without quotes.")
        if widens:
            socket = _with_mouth(socket, points[-1, 0])
        _check_fit(points, socket)
        _check_convex(points)
    origin = name.origin if isinstance(name, Bundle) else name
    return socket.model_copy(update={"lead_in": _bundle(points, origin)})


def _with_mouth(socket: SocketTable, width: float) -> SocketTable:
    if not 0.05 <= width <= (room := min(socket.wall_mm, socket.depth_mm, 50)):
        raise CellError(
            f"it is {width:g} mm wide at the mouth, and this socket takes 0.05 to {room:g} mm. "
            "Design a lead-in for this socket."
        )
    return socket.model_copy(update={"chamfer_mm": float(width)})


def _bundle(points: Points, origin: str) -> Bundle:
    """The text is written anew, so that only a change of shape is a change of file."""
    outward, depth = points.T.tolist()
    text = (
        "# A socket's lead-in, as points from the bore up to the mouth. A cell names it as\n"
        "# socket.lead_in, and has the last of outward_mm as its socket.chamfer_mm.\n"
        f"format = {LEAD_IN_FORMAT}\n"
        f"outward_mm = {outward}  # from the bore's wall\n"
        f"depth_mm = {depth}  # below the mouth\n"
    )
    return Bundle.of(FILE_NAME, {FILE_NAME: text.encode()}, origin, folder="")


def _read(name: str, folder: Path) -> dict[str, Any]:
    if file := find_file(name, folder):
        return read_toml(file, MAX_BYTES)
    raise CellError(
        f"there is no file {folder / name}. Give the path of the {FILE_NAME} that "
        "`mjx-insert codesign socket` writes, relative to the cell file."
    )


def _parse(keys: dict[str, Any]) -> Points:
    version = keys.get("format", LEAD_IN_FORMAT)
    if type(version) is not int or version != LEAD_IN_FORMAT:
        later = type(version) is int and version > LEAD_IN_FORMAT
        raise CellError(
            f"it has format = {_shown(version)}, and this release reads format {LEAD_IN_FORMAT}. "
            + ("Upgrade mjx-insert." if later else f"Write format = {LEAD_IN_FORMAT}.")
        )
    if (given := keys.keys() - {"format", "widens"}) != set(_COLUMNS):
        raise CellError(
            f"it has {', '.join(sorted(given))[:100] or 'no points'}, and a lead-in has two lists "
            f"and nothing else. Write them as in {_EXAMPLE}."
        )
    for name in _COLUMNS:
        values = keys[name] if isinstance(keys[name], list) else [-1]
        if not all(type(value) in (int, float) and 0 <= value <= 500 for value in values):
            raise CellError(
                f"{name} = {_shown(keys[name])}: it must be a list of numbers from 0 to 500, "
                f"without quotes or a unit, as in {_EXAMPLE}."
            )
    outward, depth = (keys[name] for name in _COLUMNS)
    if not 2 <= len(outward) == len(depth) <= MAX_POINTS:
        raise CellError(
            f"outward_mm has {len(outward)} numbers and depth_mm has {len(depth)}. Give both one "
            f"for each point, with a decimal point and no decimal comma, for 2 to {MAX_POINTS} "
            "points."
        )
    if outward[0] or depth[-1] or min(*np.diff(outward), *-np.diff(depth)) < 1e-6:
        raise CellError(
            "its points must run from the bore up to the mouth. Make outward_mm rise from 0 and "
            f"depth_mm fall to 0, with no number twice, as in {_EXAMPLE}."
        )
    return np.array([outward, depth], float).T


def _check_fit(points: Points, socket: SocketTable) -> None:
    width, depth = points[-1, 0], points[0, 1]
    if abs(width - socket.chamfer_mm) > 1e-6:
        metres = abs(1000 * width - socket.chamfer_mm) < SLACK_MM
        raise CellError(
            f"it is {width:.10g} mm wide at the mouth, and socket.chamfer_mm = "
            f"{socket.chamfer_mm:.10g}. "
            + ("Write it in millimetres, not metres." if metres else "Make the two the same.")
        )
    if depth > socket.depth_mm:
        raise CellError(
            f"it is {depth:g} mm deep, which does not fit in socket.depth_mm = "
            f"{socket.depth_mm:g}. Design a lead-in for this socket."
        )


def _check_convex(points: Points) -> None:
    """MuJoCo would fill a hollow in, and training takes the wall as the meet of its faces."""
    edges = np.diff(points, axis=0)
    inward = edges[:, ::-1] * [-1, 1] / np.hypot(*edges.T)[:, None]
    behind = ((points[:, None] - points[:-1]) * inward).sum(-1)
    if behind.min() < -SLACK_MM:
        angles = np.degrees(np.arctan2(edges[:, 0], -edges[:, 1]))
        corner = np.diff(angles).argmin()
        raise CellError(
            f"the wall is hollow at outward_mm = {points[corner + 1, 0]:g}, where it turns from "
            f"{angles[corner]:.1f} to {angles[corner + 1]:.1f} degrees off the vertical. Make it "
            "flare like a trumpet, with each face no steeper than the one below."
        )


def _shown(value: object) -> str:
    return json.dumps(value, default=str)[:60]
