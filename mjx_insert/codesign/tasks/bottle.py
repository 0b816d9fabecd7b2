"""What the pads and the socket share: a cell's bottle, and meshes made of rings of vertices."""

import numpy as np
from jaxtyping import Int

from mjx_insert.robot.description import Bottle
from mjx_insert.robot.tool import bottle_outline

_SIDES = 128


def bottle_mjcf(bottle: Bottle, friction: float, base: float = 0.0) -> tuple[str, str]:
    """Its assets, and its geom, whose base is at the height `base` in its body."""
    half = bottle.height / 2
    rest = f'pos="0 0 {base + half}" mass="{bottle.mass}" friction="{friction}" contype="0" '
    rest += 'rgba="0.2 0.5 0.72 1"'
    if not any(bottle.core):
        return "", f'<geom type="cylinder" size="{bottle.radius} {half}" {rest}/>'
    outline = bottle_outline(bottle, _SIDES)
    corners = np.unique([(x, y, z) for x, y in outline for z in (-half, half)], axis=0)
    mesh = f'<mesh name="bottle" vertex="{" ".join(f"{x:.7g}" for x in corners.ravel())}"/>'
    return f"<asset>{mesh}</asset>", f'<geom type="mesh" mesh="bottle" {rest}/>'


def between_rings(rings: Int[np.ndarray, "rings sides"]) -> Int[np.ndarray, "triangles 3"]:
    """Joins each ring to the next. They face outward where anticlockwise rings rise."""
    a, b = rings[:-1], rings[1:]
    c, d = np.roll(a, -1, 1), np.roll(b, -1, 1)
    return np.stack([a, c, d, a, d, b], -1).reshape(-1, 3)
