"""A printable finger and its palm: their meshes, their cages and their joints.

The cages and the parameters follow Xu et al., RSS 2021. The solids are drawn in millimetres.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike
from manifold3d import Manifold
from trimesh import Trimesh

from mjx_insert.codesign.cages import Cage, box_cages
from mjx_insert.codesign.task import Design, Parameter, Part

_LENGTHS_MM = {"palm": 7.0, "knuckle": 27.5, "joint": 20.6, "phalanx": 23.4, "tip": 22.1}
"""The length of each kind of cage, in the starting design."""

PALM_LENGTH = _LENGTHS_MM["palm"] / 1000
"""The length of the palm in the starting design, in metres."""

_HINGES_MM = {"knuckle": 11.5, "joint": 10.8}
"""The distance from the start of a cage to its hinge, for the kinds that have one."""

# The cages' ends are squares of this side, except the one at the palm.
_SIDE_MM = 26.0
_PALM_WIDTH_MM = 16.0
_PALM_HEIGHT_MM = 32.4

_HINGE_DAMPING = 0.01
"""The damping of each hinge, in N m s/rad."""

_CIRCLE_SEGMENTS = 16


class _Segment(NamedTuple):
    """The section of a finger that one cage encloses."""

    name: str
    kind: str
    """One of "knuckle", "joint", "phalanx" and "tip"."""
    start: float
    """The distance from the z axis at which the segment begins, in metres."""


@dataclass(frozen=True)
class Finger:
    """A knuckle that swings sideways, joints that curl with a phalanx after each, and a tip."""

    name: str
    """The prefix of the names of the finger's bodies, joints, parts, cages and parameters."""
    joints: int
    """Number of joints that curl."""
    height: float
    """The height of the finger's axis, in metres."""
    start: float = PALM_LENGTH
    """The distance from the z axis at which the knuckle begins, in metres."""
    heading: float = 0.0
    """The finger's yaw about z from the x axis, in radians."""
    tip_stretches: bool = False
    """Whether the tip's length is a design parameter."""
    flat_pad: bool = False
    """Whether the tip is flat from side to side, so that what it pushes does not rotate."""

    def parameters(self, low: float, high: float) -> dict[str, Parameter]:
        """Return the finger's scale factors, each with these bounds.

        No factor changes a joint's length or height, so its bore stays round.
        """
        names = [f"joint{number}_width" for number in range(2, self.joints + 1)]
        names += [f"phalanx{number}_length" for number in range(1, self.joints + 1)]
        names += ["neck_width", "neck_height", "tip_width", "tip_height"]
        if self.tip_stretches:
            names.append("tip_length")
        return {self.name + name: Parameter(low, high) for name in names}

    def cages(self, design: Design, start: ArrayLike | None = None) -> dict[str, Cage]:
        """Return a design's cages. `start`, in metres, replaces `self.start` if the palm varies."""

        def scale(name: str) -> ArrayLike:
            return design.get(self.name + name, 1.0)

        # These are the sizes of the cages' ends, as multiples of `_SIDE_MM`.
        widths: list[ArrayLike] = [_PALM_WIDTH_MM / _SIDE_MM]
        heights: list[ArrayLike] = [_PALM_HEIGHT_MM / _SIDE_MM]
        for number in range(1, self.joints + 1):
            widths += [scale(f"joint{number}_width")] * 2
            heights += [1.0, 1.0]
        widths += [scale("neck_width"), scale("tip_width")]
        heights += [scale("neck_height"), scale("tip_height")]

        segments = self._segments()
        lengths = [
            _LENGTHS_MM[segment.kind] / 1000 * design.get(f"{segment.name}_length", 1)
            for segment in segments
        ]
        cages = box_cages(
            lengths,
            [_SIDE_MM / 1000 * width for width in widths],
            [_SIDE_MM / 1000 * height for height in heights],
            self._point_on_axis(self.start if start is None else start),
            self.heading,
        )
        return {segment.name: cage for segment, cage in zip(segments, cages, strict=True)}

    def parts(self, palm: str, density: float, friction: float) -> tuple[Part, ...]:
        """Return the finger's parts. `palm` names the body that carries the knuckle's fork.

        Each hinge is a fork on the body before it, and a tongue on its own body.
        """
        parts = []
        body = palm
        for name, kind, start in self._segments():
            for suffix, solid in _segment_solids(kind, self.flat_pad).items():
                if suffix == "_tongue":
                    body = name
                turned = solid.rotate([0, 0, np.degrees(self.heading)])
                mesh = _to_mesh(turned, self._point_on_axis(start))
                patches = 0 if kind == "knuckle" else 8
                parts.append(Part(name + suffix, mesh, body, name, density, friction, patches))
        return tuple(parts)

    def mjcf(self, tip_site: tuple[float, float], lock_knuckle: bool = False) -> str:
        """Return the finger's bodies as MJCF, for a palm on the z axis.

        Args:
            tip_site: The x and z of the site `tip`, as fractions of the tip's length and height.
            lock_knuckle: Whether the knuckle has no joint.
        """
        xml = f'<body euler="0 0 {np.degrees(self.heading)}">'
        origin = 0.0
        *segments, tip = self._segments()
        for name, kind, start in segments:
            if kind not in _HINGES_MM:
                continue
            hinge = start + _HINGES_MM[kind] / 1000
            xml += f'<body name="{name}" pos="{hinge - origin} 0 0">'
            origin = hinge
            if name in self.hinges(lock_knuckle):
                axis = "0 1 0" if kind == "joint" else "0 0 1"
                xml += f'<joint name="{name}" axis="{axis}" damping="{_HINGE_DAMPING}"/>'
        along, up = tip_site
        x = tip.start - origin + along * _LENGTHS_MM["tip"] / 1000
        z = up * _SIDE_MM / 1000
        xml += f'<site name="{self.name}tip" pos="{x} 0 {z}" size="0.003" rgba="0.8 0.2 0.2 1"/>'
        return xml + "</body>" * xml.count("<body")

    def hinges(self, lock_knuckle: bool = False) -> list[str]:
        """Return the names of the finger's joints, from the root out."""
        knuckle, *others = [each.name for each in self._segments() if each.kind in _HINGES_MM]
        return others if lock_knuckle else [knuckle, *others]

    def _segments(self) -> list[_Segment]:
        """Return the segments of the starting design, from the root out."""
        kinds = {"knuckle": "knuckle"}
        for number in range(1, self.joints + 1):
            kinds[f"joint{number}"] = "joint"
            kinds[f"phalanx{number}"] = "phalanx"
        kinds["tip"] = "tip"
        segments = []
        length = 0.0
        for name, kind in kinds.items():
            segments.append(_Segment(self.name + name, kind, self.start + length))
            length += _LENGTHS_MM[kind] / 1000
        return segments

    def _point_on_axis(self, distance: ArrayLike) -> list[ArrayLike]:
        """Return the point of the finger's axis that is `distance` metres from the z axis."""
        return [distance * np.cos(self.heading), distance * np.sin(self.heading), self.height]


def palm_part(start: float, height: float, density: float) -> Part:
    """Return the block that carries the fingers, on the body `palm`, from x = `start` metres."""
    solid = _rounded_bar(0, _LENGTHS_MM["palm"], _PALM_WIDTH_MM, 30)
    return Part("palm", _to_mesh(solid, [start, 0, height]), "palm", "palm", density, patches=0)


def palm_cage(start: ArrayLike, length: ArrayLike, height: float) -> Cage:
    """Return the cage of `palm_part`, which runs from x = `start`. All three are in metres."""
    widths = [_PALM_WIDTH_MM / 1000] * 2
    heights = [_PALM_HEIGHT_MM / 1000] * 2
    (cage,) = box_cages([length], widths, heights, [start, 0, height])
    return cage


def _segment_solids(kind: str, flat_pad: bool) -> dict[str, Manifold]:
    """Return the solids of one kind of segment, by the suffixes of their parts' names."""
    if kind == "phalanx":
        return {"": _rounded_bar(0, _LENGTHS_MM[kind]).refine_to_length(8)}
    if kind == "tip":
        return {"": _tip_solid(flat_pad)}
    return _hinge_solids(kind)


def _tip_solid(flat_pad: bool) -> Manifold:
    """Return a fingertip, whose pad underneath curves up to a narrow nose."""
    length = _LENGTHS_MM["tip"]
    if flat_pad:
        nose = _cross_rod(length - 5, 5, 18).translate([0, 0, 4])
        pad = _cross_rod(9.5, 9, 22).translate([0, 0, -1.5])
    else:
        ball = Manifold.sphere(1, _CIRCLE_SEGMENTS)
        nose = ball.scale([5, 8, 5]).translate([length - 5, 0, 4])
        pad = ball.scale([9, 9, 9]).translate([9.5, 0, -1.5])
    return Manifold.batch_hull([_rounded_bar(0, 2), nose, pad]).refine_to_length(8)


def _hinge_solids(kind: str) -> dict[str, Manifold]:
    """Return the fork and the tongue of a joint, or of a knuckle, which is a joint on its side."""
    length = _LENGTHS_MM[kind]
    if kind == "joint":
        base = _rounded_bar(0, 2)
        end = _rounded_bar(length - 1.5, length)
        roll = 0
    else:
        base = _rounded_bar(0, 2, 30, _PALM_WIDTH_MM)
        end = _rounded_bar(length - 1.5, length, 20, 24)
        roll = 90
    barrel = _cross_rod(_HINGES_MM[kind], 8, 24)
    bore = _cross_rod(_HINGES_MM[kind], 2, 99)
    slot = Manifold.cube([99, 9, 99], center=True)
    fork = Manifold.batch_hull([base, barrel]) - slot.translate([51.5, 0, 0])
    tongue = (Manifold.batch_hull([end, barrel]) ^ slot.scale([1, 0.9, 1])) + end
    return {
        "_fork": (fork - bore).rotate([roll, 0, 0]),
        "_tongue": (tongue - bore).rotate([roll, 0, 0]),
    }


def _rounded_bar(start: float, end: float, width: float = 24, height: float = 20) -> Manifold:
    """Return a bar along x, whose edges have a radius of 4 mm."""
    edge = Manifold.cylinder(end - start, 4, 4, _CIRCLE_SEGMENTS).rotate([0, 90, 0])
    corners = itertools.product((4 - width / 2, width / 2 - 4), (4 - height / 2, height / 2 - 4))
    return Manifold.batch_hull([edge.translate([start, y, z]) for y, z in corners])


def _cross_rod(x: float, radius: float, length: float) -> Manifold:
    """Return a cylinder along y, whose centre is on the x axis."""
    rod = Manifold.cylinder(length, radius, radius, _CIRCLE_SEGMENTS, center=True)
    return rod.rotate([90, 0, 0]).translate([x, 0, 0])


def _to_mesh(solid: Manifold, origin: list[ArrayLike]) -> Trimesh:
    """Return a solid in millimetres as a mesh in metres, with its origin moved to `origin`."""
    mesh = solid.to_mesh64()
    return Trimesh(mesh.vert_properties / 1000 + np.array(origin), mesh.tri_verts, process=False)
