"""The pieces of MJCF, of meshes and of random episodes that the built-in tasks share."""

from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from mjx_insert.codesign.task import Parameter
from mjx_insert.robot.description import Bottle
from mjx_insert.robot.tool import bottle_outline

AXES = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}
"""Each axis by name, as MJCF writes it."""

_BOTTLE_SIDES = 128
"""Number of sides of the mesh of a bottle that is not round."""


def uniform(key: PRNGKeyArray, *ranges: tuple[float, float]) -> Array:
    """Return one uniform sample from each range of (low, high)."""
    low, high = np.array(ranges).T
    return jax.random.uniform(key, (len(ranges),), float, low, high)


def starting_design(parameters: Mapping[str, Parameter]) -> dict[str, ArrayLike]:
    """Return the value at which each parameter starts."""
    return {name: parameter.start for name, parameter in parameters.items()}


def bottle_mjcf(bottle: Bottle, friction: float, base: float = 0.0) -> tuple[str, str]:
    """Return the MJCF of a bottle's assets, and of its geom with the base at `base` metres up."""
    half_height = bottle.height / 2
    attributes = (
        f'pos="0 0 {base + half_height}" mass="{bottle.mass}" friction="{friction}" contype="0" '
        'rgba="0.2 0.5 0.72 1"'
    )
    if not any(bottle.core):
        return "", f'<geom type="cylinder" size="{bottle.radius} {half_height}" {attributes}/>'
    outline = bottle_outline(bottle, _BOTTLE_SIDES)
    corners = [(x, y, z) for x, y in outline for z in (-half_height, half_height)]
    vertices = " ".join(f"{value:.7g}" for value in np.unique(corners, axis=0).ravel())
    assets = f'<asset><mesh name="bottle" vertex="{vertices}"/></asset>'
    return assets, f'<geom type="mesh" mesh="bottle" {attributes}/>'


def loft(rings: Int[np.ndarray, "rings sides"]) -> Int[np.ndarray, "triangles 3"]:
    """Return the triangles that join each ring of vertex indices to the next.

    The triangles face outward if each ring runs anticlockwise seen from above, and lies above the
    previous ring.
    """
    lower = rings[:-1]
    upper = rings[1:]
    next_lower = np.roll(lower, -1, 1)
    next_upper = np.roll(upper, -1, 1)
    return np.stack([lower, next_lower, next_upper, lower, next_upper, upper], -1).reshape(-1, 3)
