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
from mjx_insert.codesign.task import Design, Task, Trial, VariedTrial
from mjx_insert.codesign.variations import varied_spec
from mjx_insert.physics.engines import Engine

DENSER = 4
# A seed and a count of trials, for a task that draws them. No optimisation has these seeds.
TEST, VALIDATION = (2**32 - 1, 100), (2**32 - 2, 60)


class Scored(NamedTuple):
    """A solution, and its errors in the task's unit."""

    design: Design
    ctrl: Float[np.ndarray, "intervals nu"]
    error: float
    """The mean in the physics of training, with `DENSER` times any contact points."""
    replay_errors: Float[np.ndarray, " trials"]
    """In C MuJoCo, with the meshes."""
    vertices: list[Float[np.ndarray, "vertices 3"]]
    scene: str
    """This and the next are of the first replay."""
    qpos: Float[np.ndarray, "steps+1 nv"]

    @property
    def replay_error(self) -> float:
        """The mean in C MuJoCo."""
        return float(self.replay_errors.mean())


def make_scorer(task: Task, engine: Engine = "auto") -> Callable[..., Scored]:
    """A function of the unknowns, and optionally of other trials than `TEST`. It compiles once."""
    rig = make_rig(task, DENSER * POINTS)
    prepare = jax.jit(functools.partial(_prepare, rig, engine))
    ends = slice(task.substeps, None, task.substeps)

    @jax.jit
    def measure(qpos: Array, sites: Array, ctrl: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return task.error(make_motion(rig.scene, qpos, sites, ctrl))

    def score(unknowns: Unknowns, trials: tuple[int, int] = TEST) -> Scored:
        keys = jax.random.split(jax.random.key(np.uint32(trials[0])), trials[1] if task.draw else 1)
        rows = [jax.device_get(prepare(unknowns, key)) for key in keys]
        design, ctrl, morphology = rows[0][:3]
        spec, replay_errors = design_spec(rig, morphology), []
        replays: list = []
        model = spec.compile()
        for *_, trial, _ in rows:
            if isinstance(trial, VariedTrial):
                model = (scene := varied_spec(spec, trial)).compile()
            else:
                scene = spec
            qpos, sites = replay(rig, model, ctrl, trial)
            replay_errors.append(float(measure(qpos[ends], sites[ends], ctrl)))
            replays = replays or [scene.to_xml(), qpos]
        error = float(np.mean([row[-1] for row in rows]))
        return Scored(design, ctrl, error, np.array(replay_errors), morphology.vertices, *replays)

    return score


def _prepare(
    rig: Rig, engine: Engine, unknowns: Unknowns, key: Array
) -> tuple[Design, Array, Morphology, Trial, Array]:
    with jax.default_matmul_precision("highest"):
        design, ctrl = decode(rig, unknowns)
        morphology, trial = embody(rig, design), draw_trial(rig, key)
        error = rig.task.error(simulate(rig, morphology, ctrl, trial, engine=engine))
    return design, ctrl, morphology, trial, error
