"""A printable finger: its meshes, its cages and its joints.

The cages and the parameters follow Xu et al., RSS 2021. Shapes are drawn in millimetres.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from jaxtyping import ArrayLike
from manifold3d import Manifold
from trimesh import Trimesh

from mjx_insert.codesign.cages import Cage, box_cages
from mjx_insert.codesign.task import Design, Parameter, Part

SIDE, PALM_WIDTH, PALM_HEIGHT = 26.0, 16.0, 32.4  # of the cages' ends
LENGTHS = {"palm": 7.0, "knuckle": 27.5, "joint": 20.6, "phalanx": 23.4, "tip": 22.1}
HINGES = {"knuckle": 11.5, "joint": 10.8}  # from the start of the cage
HINGE_DAMPING = 0.01  # N m s
_SEGMENTS = 16


@dataclass(frozen=True)
class Finger:
    """A knuckle that swings sideways, joints that curl with a phalanx after each, and a tip."""

    name: str
    """Begins the name of each of its bodies, joints, parts, cages and parameters."""
    joints: int
    height: float
    """Of its axis, in metres."""
    start: float = LENGTHS["palm"] / 1000
    """How far its knuckle begins from the z axis, in metres."""
    heading: float = 0.0
    tip_stretches: bool = False
    flat_pad: bool = False
    """Whether the tip is flat from side to side, so that what it pushes does not turn."""

    @property
    def pieces(self) -> list[tuple[str, str]]:
        """The name and the kind of each cage, from the root out."""
        middle = itertools.product(range(1, self.joints + 1), ("joint", "phalanx"))
        kinds = [("", "knuckle"), *middle, ("", "tip")]
        return [(f"{self.name}{kind}{number}", kind) for number, kind in kinds]

    def parameters(self, low: float, high: float) -> dict[str, Parameter]:
        """Scale factors. None changes a joint's length or height, so its bore stays round."""
        names = [f"joint{number}_width" for number in range(2, self.joints + 1)]
        names += [f"phalanx{number}_length" for number in range(1, self.joints + 1)]
        names += ["neck_width", "neck_height", "tip_width", "tip_height"]
        names += ["tip_length"] * self.tip_stretches
        return {self.name + name: Parameter(low, high) for name in names}

    def cages(self, design: Design, start: ArrayLike | None = None) -> dict[str, Cage]:
        """The cages of a design, from `start` metres if the palm has moved the knuckle."""

        def scale(name: str) -> ArrayLike:
            return design.get(self.name + name, 1.0)

        joints = [scale(f"joint{1 + end // 2}_width") for end in range(2 * self.joints)]
        widths = [PALM_WIDTH / SIDE, *joints, scale("neck_width"), scale("tip_width")]
        tip_heights = scale("neck_height"), scale("tip_height")
        heights = [PALM_HEIGHT / SIDE, *[1.0] * len(joints), *tip_heights]
        cages = box_cages(
            [LENGTHS[kind] / 1000 * design.get(f"{name}_length", 1) for name, kind in self.pieces],
            [SIDE / 1000 * each for each in widths],
            [SIDE / 1000 * each for each in heights],
            self._place(self.start if start is None else start),
            self.heading,
        )
        return {name: cage for (name, _), cage in zip(self.pieces, cages, strict=True)}

    def parts(self, palm: str, density: float, friction: float) -> tuple[Part, ...]:
        """Each joint is a fork on the body before it, and a tongue on its own."""
        parts, body = [], palm
        for (cage, kind), along in zip(self.pieces, self._starts(), strict=False):
            for suffix, solid in _shapes(kind, self.flat_pad).items():
                body = cage if suffix == "_tongue" else body
                mesh = _to_mesh(solid.rotate([0, 0, np.degrees(self.heading)]), self._place(along))
                patches = 0 if kind == "knuckle" else 8
                parts.append(Part(cage + suffix, mesh, body, cage, density, friction, patches))
        return tuple(parts)

    def bodies(self, marker: tuple[float, float], locked: bool = False) -> str:
        """MJCF, for a palm on the z axis. The site `tip` is at `marker`, in shares of its cage."""
        xml, origin = f'<body euler="0 0 {np.degrees(self.heading)}">', 0.0
        for (name, kind), along in zip(self.pieces, self._starts(), strict=False):
            if kind in HINGES:
                hinge, axis = along + HINGES[kind] / 1000, "0 1 0" if kind == "joint" else "0 0 1"
                xml, origin = xml + f'<body name="{name}" pos="{hinge - origin} 0 0">', hinge
                if name in self.hinges(locked):
                    xml += f'<joint name="{name}" axis="{axis}" damping="{HINGE_DAMPING}"/>'
        x, z = along - origin + marker[0] * LENGTHS["tip"] / 1000, marker[1] * SIDE / 1000
        xml += f'<site name="{self.name}tip" pos="{x} 0 {z}" size="0.003" rgba="0.8 0.2 0.2 1"/>'
        return xml + "</body>" * (self.joints + 2)

    def hinges(self, locked: bool = False) -> list[str]:
        """The names of its joints, less the knuckle if that is `locked`."""
        return [name for name, kind in self.pieces if kind in HINGES][locked:]

    def _starts(self) -> np.ndarray:
        return self.start + np.cumsum([0, *(LENGTHS[kind] / 1000 for _, kind in self.pieces)])

    def _place(self, along: ArrayLike) -> list[ArrayLike]:
        return [along * np.cos(self.heading), along * np.sin(self.heading), self.height]


def palm_part(start: float, height: float, density: float) -> Part:
    """The block that carries the fingers, on the body `palm`, from x = `start` metres."""
    mesh = _to_mesh(_bar(0, LENGTHS["palm"], PALM_WIDTH, 30), [start, 0, height])
    return Part("palm", mesh, "palm", "palm", density, patches=0)


def palm_cage(start: ArrayLike, length: ArrayLike, height: float) -> Cage:
    """The cage of `palm_part`, in metres."""
    ends = [PALM_WIDTH / 1000] * 2, [PALM_HEIGHT / 1000] * 2
    return box_cages([length], *ends, [start, 0, height])[0]


def _shapes(kind: str, flat_pad: bool) -> dict[str, Manifold]:
    length = LENGTHS[kind]
    if kind == "phalanx":
        return {"": _bar(0, length).refine_to_length(8)}
    if kind == "tip":  # the pad, underneath, curves up to a narrow nose
        nose = Manifold.sphere(1, _SEGMENTS).scale([5, 8, 5]).translate([length - 5, 0, 4])
        belly = Manifold.sphere(1, _SEGMENTS).scale([9, 9, 9]).translate([9.5, 0, -1.5])
        if flat_pad:
            nose = _rod(length - 5, 5, 18).translate([0, 0, 4])
            belly = _rod(9.5, 9, 22).translate([0, 0, -1.5])
        return {"": Manifold.batch_hull([_bar(0, 2), nose, belly]).refine_to_length(8)}
    # A knuckle is drawn as a joint on its side.
    base = _bar(0, 2) if kind == "joint" else _bar(0, 2, 30, PALM_WIDTH)
    end = _bar(length - 1.5, length) if kind == "joint" else _bar(length - 1.5, length, 20, 24)
    pin, ears = HINGES[kind], Manifold.cube([99, 9, 99], True)
    fork = Manifold.batch_hull([base, _rod(pin, 8, 24)]) - ears.translate([51.5, 0, 0])
    tongue = (Manifold.batch_hull([end, _rod(pin, 8, 24)]) ^ ears.scale([1, 0.9, 1])) + end
    turn = [0 if kind == "joint" else 90, 0, 0]
    halves = {"_fork": fork, "_tongue": tongue}
    return {name: (half - _rod(pin, 2, 99)).rotate(turn) for name, half in halves.items()}


def _bar(start: float, end: float, width: float = 24, height: float = 20) -> Manifold:
    """A bar along x, with rounded edges."""
    edge = Manifold.cylinder(end - start, 4, 4, _SEGMENTS).rotate([0, 90, 0])
    corners = itertools.product((4 - width / 2, width / 2 - 4), (4 - height / 2, height / 2 - 4))
    return Manifold.batch_hull([edge.translate([start, y, z]) for y, z in corners])


def _rod(along: float, radius: float, length: float) -> Manifold:
    rod = Manifold.cylinder(length, radius, radius, _SEGMENTS, True)
    return rod.rotate([90, 0, 0]).translate([along, 0, 0])


def _to_mesh(solid: Manifold, origin: list[ArrayLike]) -> Trimesh:
    mesh = solid.to_mesh64()
    return Trimesh(mesh.vert_properties / 1000 + np.array(origin), mesh.tri_verts, process=False)
