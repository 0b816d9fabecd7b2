"""One episode's disturbances, from the samples of the table in `cell.randomization`."""

from __future__ import annotations

import functools
from statistics import NormalDist
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mjx_insert.cell.randomization import (
    DISTURBANCE_PARAMETERS,
    MISFIT_SAMPLES,
    Distribution,
    Disturbances,
    Law,
    Samples,
    Size,
    Variate,
    disturbance_variates,
)
from mjx_insert.cell.scene.neighbours import neighbour_sample_shape
from mjx_insert.cell.workcell import Camera, Workcell
from mjx_insert.geometry.kinematics import array_namespace

if TYPE_CHECKING:
    import jax

_BLOCK = 16  # episodes that share one random generator, since seeding costs more than drawing


class _Field(NamedTuple):
    """One field of `Disturbances` in one cell."""

    name: str
    law: Law
    size: Size
    variates: list[Variate]


@functools.lru_cache(maxsize=4)
def _fields(workcell: Workcell) -> list[_Field]:
    return [
        _Field(each.name, each.law, each.size(workcell), each.variates(workcell))
        for each in DISTURBANCE_PARAMETERS
        if each.law and each.law.scale
    ]


@functools.lru_cache(maxsize=8)
def _sample_block(workcell: Workcell, seed: int, block: int) -> dict[str, np.ndarray]:
    """Return the samples of `_BLOCK` episodes in a row, with those of any neighbours."""
    variates = disturbance_variates(workcell)
    if workcell.belt.pitch:
        variates.append(Variate("neighbours", Distribution.RANGE, neighbour_sample_shape(workcell)))
    return {each.name: each.sample(each.stream(block, seed), (_BLOCK,)) for each in variates}


def make_disturbances[A: (np.ndarray, jax.Array)](
    workcell: Workcell, samples: Samples[A], xp: ModuleType = np
) -> Disturbances[A]:
    """Return the disturbances for unscaled samples, as arrays of `xp`. A missing sample is zero."""
    pictures = None
    if workcell.camera:
        phase = samples.get("shutter", xp.zeros(()))
        losses = samples.get("dropout", xp.zeros(workcell.cycle_steps))
        pictures = _picture_indices(workcell.camera, workcell.control_step, phase, losses)
    values = {}
    for name, law, size, variates in _fields(workcell):
        assert law.scale
        own = [samples[x.name] if x.name in samples else xp.zeros(x.shape) for x in variates]
        if law.per_picture and pictures is not None and name in samples:
            own = [each[pictures] for each in own]
        values[name] = law.scale(size, *own)
    if workcell.actuator and workcell.actuator.uncertainty is not None:
        errors = [samples.get(name, xp.zeros(len(workcell.home))) for name in MISFIT_SAMPLES]
        values["misfit"] = workcell.actuator.uncertainty * xp.stack(errors)
    return Disturbances._make(map(values.get, Disturbances._fields))


def nominal_disturbances(workcell: Workcell) -> Disturbances[np.ndarray]:
    """Return the disturbances in the middle of each range, with no noise and no offsets."""
    centers = {name: np.array(-1.0) for name, law, _, _ in _fields(workcell) if law.angle}
    return make_disturbances(workcell, centers)


def disturbance_samples(workcell: Workcell, seed: int, episode: int) -> dict[str, np.ndarray]:
    """Return the unscaled disturbance samples of episode number `episode` of a seed.

    They do not depend on the magnitudes that the cell sets.
    """
    block, row = divmod(int(episode), _BLOCK)
    return {name: each[row].copy() for name, each in _sample_block(workcell, seed, block).items()}


def sample_disturbances(workcell: Workcell, seed: int, episode: int) -> Disturbances[np.ndarray]:
    """Return the disturbances of episode number `episode` of a seed, with any neighbours."""
    samples = disturbance_samples(workcell, seed, episode)
    return make_disturbances(workcell, samples)._replace(neighbours=samples.get("neighbours"))


def joint_friction[A: (np.ndarray, jax.Array)](
    workcell: Workcell, disturbances: Disturbances[A]
) -> Float[A, " joints"]:
    """Return the whole Coulomb friction of each joint in N m, for the physics to apply."""
    return disturbances.joint_friction * workcell.arm.torque_limit + workcell.arm.friction


def bottle_mass_ratio[A: (np.ndarray, jax.Array)](
    workcell: Workcell, disturbances: Disturbances[A]
) -> Float[A, ""]:
    """Return the bottle's mass over the nominal one, which stays positive."""
    return (1 + disturbances.payload / workcell.bottle.mass).clip(min=1e-3)


def _picture_indices[A: (np.ndarray, jax.Array)](
    camera: Camera, control_step: float, phase: Float[A, ""], normal: Float[A, " steps"]
) -> Int[A, " steps"]:
    """Return the index of the newest camera image at each control step, from 0 at the start.

    `phase` is the shutter's phase from -1 to 1, and the `normal` samples decide the dropouts.
    """
    xp = array_namespace(normal)
    taken = xp.floor(np.arange(len(normal)) * control_step * camera.rate + (phase + 1) / 2)
    threshold = NormalDist().inv_cdf(camera.dropout) if camera.dropout else -np.inf
    is_new = xp.diff(taken, prepend=taken[:1]) > 0
    return xp.cumsum(is_new & (normal > threshold))
