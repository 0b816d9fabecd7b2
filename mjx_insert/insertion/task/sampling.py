"""Training's random episodes in JAX, some of which are drawn near failed corner cases."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from mjx_insert.cell.episodes import Episode, make_episode, middle_yaw
from mjx_insert.cell.randomization import (
    OVERREACH,
    Distribution,
    Disturbances,
    Variate,
    disturbance_variates,
    start_variates,
    stream_id,
)
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import unwrap_angle
from mjx_insert.insertion.evaluation.corners import CORNERS, corner_samples
from mjx_insert.insertion.plant.disturbances import make_disturbances

HARD_FRACTION = 0.4
"""The fraction of episodes that are drawn from the failed corner cases, if there are any."""
FRESH_FRACTION = 0.2
"""The fraction of a corner case's samples that are redrawn, so that it is not memorised."""
UNDER_WAY_FRACTION = 0.25
"""The fraction of a belt's ramps that end, and do not begin, at their moment of the episode.

Some of them began before the episode, as on a real line.
"""

# These streams belong to no parameter.
_HARD_CASE = "hard_case"
_STATE_NOISE = "state_noise"
_UNDER_WAY = "ramp_under_way"


class HardCases(NamedTuple):
    """The corner cases, and which of them failed. Training draws more episodes near those."""

    samples: Float[ArrayLike, "CORNERS variates width"]
    """Each corner case's samples of the bounded variates, padded to a common width."""
    failed: Float[ArrayLike, " CORNERS"]
    """One for a corner that fails, and zero for the rest."""


def hard_cases(workcell: Workcell, failed: list[int]) -> HardCases:
    """Return the corner cases, with those at the indices `failed` marked for extra training.

    If the list is empty, episodes are drawn as usual.
    """
    corners = corner_samples(workcell)
    bounded, _ = _variates(workcell)
    samples = np.zeros((CORNERS, len(bounded), _width(bounded)), np.float32)
    for row, variate in enumerate(bounded):
        samples[:, row, : variate.size] = corners[variate.name].reshape(CORNERS, -1)
    return HardCases(samples, np.isin(np.arange(CORNERS), failed).astype(np.float32))


def draw_episode(
    workcell: Workcell, key: PRNGKeyArray, hard: HardCases | None = None
) -> tuple[Episode[Array], Disturbances[Array], PRNGKeyArray]:
    """Return a training episode's start, its disturbances, and a key for its state noise."""
    samples, noise_key = draw_samples(workcell, key, hard)
    episode = make_episode(workcell, samples)
    disturbances = make_disturbances(workcell, samples, jnp)
    if episode.target_yaw is not None:
        # Of the socket's symmetric yaws, the loss aims for the one that the controller will choose
        # from its first camera image.
        middle = middle_yaw(workcell) - disturbances.target_yaw_noise[0]
        yaw = unwrap_angle(episode.target_yaw, middle, workcell.socket.yaw_period)
        episode = episode._replace(target_yaw=yaw)
    profile = episode.speed_profile
    if profile and profile.stop:
        coin = jax.random.uniform(jax.random.fold_in(key, stream_id(_UNDER_WAY)))
        earlier = jnp.where(coin < UNDER_WAY_FRACTION, profile.stop.duration, 0)
        stop = profile.stop._replace(begin=profile.stop.begin - earlier)
        episode = episode._replace(speed_profile=profile._replace(stop=stop))
    return episode, disturbances, noise_key


def draw_samples(
    workcell: Workcell, key: PRNGKeyArray, hard: HardCases | None = None
) -> tuple[dict[str, Array], PRNGKeyArray]:
    """Return a training episode's samples by name, and a key for its state noise."""
    bounded, normal = _variates(workcell)
    names = [*(each.name for each in bounded), _HARD_CASE, *(each.name for each in normal)]
    names.append(_STATE_NOISE)
    # One batched call serves all streams, since each call costs time to compile and to run.
    ids = np.array([stream_id(name) for name in names], np.uint32)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, ids)
    table = _draw_bounded(bounded, keys[: names.index(_HARD_CASE) + 1], hard)
    samples = {
        each.name: table[row, : each.size].reshape(each.shape) for row, each in enumerate(bounded)
    }
    for each in normal:
        samples[each.name] = jax.random.normal(keys[names.index(each.name)], each.shape)
    return samples, keys[names.index(_STATE_NOISE)]


def _variates(workcell: Workcell) -> tuple[list[Variate], list[Variate]]:
    """Return a cell's bounded variates, and its normal ones."""
    variates = start_variates(workcell) + disturbance_variates(workcell)
    bounded = [each for each in variates if each.distribution is not Distribution.NORMAL]
    normal = [each for each in variates if each.distribution is Distribution.NORMAL]
    return bounded, normal


def _width(variates: list[Variate]) -> int:
    return max(each.size for each in variates)


def _draw_bounded(
    variates: list[Variate], keys: PRNGKeyArray, hard: HardCases | None
) -> Float[Array, "variates width"]:
    """Return a row of samples for each variate, from one key each and a last key for `hard`."""
    pairs = jax.vmap(lambda key: jax.random.uniform(key, (_width(variates), 2)))(keys)
    uniform, freshness = jnp.unstack(pairs[:-1], axis=-1)
    # The cosine puts more samples near the ends of each range, where failures are likeliest.
    toward_ends = OVERREACH * jnp.cos(jnp.pi * uniform)
    is_direction = np.array([[each.distribution is Distribution.DIRECTION] for each in variates])
    samples = jnp.where(is_direction, 2 * uniform - 1, toward_ends)
    if hard is None:
        return samples
    failed = jnp.asarray(hard.failed)
    which, whether = pairs[-1, 0]
    corner = jnp.argmax(jnp.cumsum(failed) > which * failed.sum())
    replaced = (whether < HARD_FRACTION) & failed.any() & (freshness > FRESH_FRACTION)
    return jnp.where(replaced, jnp.asarray(hard.samples)[corner], samples)
