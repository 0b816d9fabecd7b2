"""Scores a solution twice, away from the physics that the optimiser could exploit."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.codesign.morphology import POINTS, Morphology, Rig, embody, make_rig
from mjx_insert.codesign.objective import Unknowns, decode
from mjx_insert.codesign.scene import design_spec, replay
from mjx_insert.codesign.simulation import draw_trial, make_motion, simulate
from mjx_insert.codesign.task import Design, Task
from mjx_insert.physics.engines import Engine

DENSER = 4
TRIALS = 100  # for a task that draws them
TEST_SEED = 2**32 - 1  # beyond the seeds of any optimisation


class Scored(NamedTuple):
    """A solution, and its mean errors in the task's unit."""

    design: Design
    ctrl: Float[np.ndarray, "intervals nu"]
    error: float
    """With `DENSER` times the contact points."""
    replay_error: float
    """In C MuJoCo, with the meshes."""
    vertices: list[Float[np.ndarray, "vertices 3"]]
    scene: str
    qpos: Float[np.ndarray, "steps+1 nv"]
    """The first replay."""


def make_scorer(task: Task, engine: Engine = "auto") -> Callable[..., Scored]:
    """A function of the unknowns, and optionally of the trials' seed. Its first call compiles."""
    rig = make_rig(task, DENSER * POINTS)
    prepare = jax.jit(functools.partial(_prepare, rig, engine))

    def score(unknowns: Unknowns, seed: int = TEST_SEED) -> Scored:
        keys = jax.random.split(jax.random.key(np.uint32(seed)), TRIALS if task.draw else 1)
        design, ctrl, morphology, trials, errors = jax.device_get(prepare(unknowns, keys))
        spec, replay_errors, paths = design_spec(rig, morphology), [], []
        model, ends = spec.compile(), slice(task.substeps, None, task.substeps)
        for trial in zip(*trials, strict=True):
            qpos, sites = replay(rig, model, ctrl, *trial)
            motion = make_motion(rig.scene, *jax.device_put((qpos[ends], sites[ends], ctrl)))
            with jax.default_matmul_precision("highest"):
                replay_errors.append(task.error(motion))
            paths.append(qpos)
        means = float(errors.mean()), float(np.mean(replay_errors))
        return Scored(design, ctrl, *means, morphology.vertices, spec.to_xml(), paths[0])

    return score


def _prepare(
    rig: Rig, engine: Engine, unknowns: Unknowns, keys: Array
) -> tuple[Design, Array, Morphology, tuple, Array]:
    with jax.default_matmul_precision("highest"):
        design, ctrl = decode(rig, unknowns)
        morphology, trials = embody(rig, design), jax.vmap(functools.partial(draw_trial, rig))(keys)
        run = functools.partial(simulate, rig, morphology, ctrl, engine=engine)
        errors = jax.lax.map(lambda trial: rig.task.error(run(trial)), trials)
    return design, ctrl, morphology, trials, errors
