"""Distances between simple shapes, with finite gradients everywhere."""

import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Float


def smooth_norm(vector: Float[Array, "*batch n"], knee: float = 1e-7) -> Float[Array, "*batch"]:
    """The length of a vector, rounded off below `knee`: a plain norm has no gradient at zero."""
    return jnp.sqrt((vector**2).sum(-1) + knee**2) - knee


def box_distance(
    point: Float[Array, "*batch n"], low: Float[ArrayLike, " n"], high: Float[ArrayLike, " n"]
) -> Float[Array, "*batch"]:
    """The signed distance to an axis-aligned box, negative inside it."""
    outside = jnp.maximum(low - point, point - high)
    return smooth_norm(jnp.maximum(outside, 0)) + jnp.minimum(outside.max(-1), 0)


def segment_distance(
    first: Float[Array, "*batch 3 2"], second: Float[Array, "*batch 3 2"]
) -> Float[Array, "*batch"]:
    """The least distance between two segments, each given by its ends as columns."""
    u, v = first[..., 1] - first[..., 0], second[..., 1] - second[..., 0]
    w = first[..., 0] - second[..., 0]
    uu, uv, vv, uw, vw = ((a * b).sum(-1) for a, b in ((u, u), (u, v), (v, v), (u, w), (v, w)))
    uu, vv = uu + 1e-12, vv + 1e-12  # a sphere is a segment of no length
    # The nearest point of the infinite lines, then each segment's answer to the other in turn.
    s = jnp.clip((uv * vw - vv * uw) / (uu * vv - uv**2 + 1e-6 * uu * vv), 0, 1)
    t = jnp.clip((uv * s + vw) / vv, 0, 1)
    s = jnp.clip((uv * t - uw) / uu, 0, 1)
    # At the minimum, sliding the points along their segments changes nothing to first order.
    s, t = stop_gradient(s), stop_gradient(t)
    return smooth_norm(w + s[..., None] * u - t[..., None] * v)
