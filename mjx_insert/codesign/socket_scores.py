"""A run's peak forces twice over: in C MuJoCo, and as the physics of training predicts them."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.reading import with_training
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.loading import read_controller
from mjx_insert.insertion.evaluation.scoring import Score, evaluate
from mjx_insert.insertion.evaluation.verdicts import read_run
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.task import make_task
from mjx_insert.storage import runs
from mjx_insert.storage.formats import ForceMetrics, ForceScore


def kept_score(run: Path, episodes: int, seed: int = 0) -> ForceMetrics:
    """Return a run's figures on unseen episodes, which it keeps for these weights and this cell."""
    kept = ForceScore.read_if_intact(run)
    loaded = read_run(run)
    if kept and loaded.owns(kept) and kept.episodes == episodes and kept.seed == seed:
        return kept.figures
    score = evaluate(run, episodes=episodes, seed=seed)
    forces = score.figures.peak_force_n
    figures = ForceMetrics(
        error=high_force(forces),
        predicted_error=high_force(predicted_forces(run, score)),
        mean_force_n=float(forces.mean()),
        worst_force_n=float(forces.max()),
        seated=float(score.figures.seated.mean()),
        mean_error_mm=float(score.figures.error_mm.mean()),
        passed=score.passed,
        failures=score.failures,
    )
    peaks = forces.round(2).tolist()
    kept = ForceScore(episodes=episodes, seed=seed, figures=figures, peak_force_n=peaks)
    kept.model_copy(update=loaded.digests).write(run)
    return figures


def high_force(peaks: Float[ArrayLike, " episodes"]) -> float:
    """The force that 95% of episodes stay under, as `tolerances.force_n` means it."""
    return float(np.quantile(np.asarray(peaks), 0.95, method="inverted_cdf"))


def predicted_forces(run: Path, score: Score) -> Float[np.ndarray, " episodes"]:
    """The peak force in N of each of a score's episodes, in the physics of training."""
    workcell = make_workcell(with_training(score.cell, state_noise_deg_s=0, command_noise=0))
    if not workcell.contact:
        return np.zeros(len(score.episodes.qpos))
    task, policy = make_task(workcell, "auto"), read_controller(run / runs.CONTROLLER).policy
    indices = range(len(score.episodes.qpos))
    disturbances = [sample_disturbances(workcell, score.seed, index) for index in indices]

    def peak(given: tuple[Episode, Disturbances]) -> Array:
        force = run_attempt(task, policy, jax.random.key(0), given=given).contact_force
        return jnp.linalg.norm(force, axis=-1).max()

    given = score.episodes, jax.tree.map(lambda *each: np.stack(each), *disturbances)
    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(jax.vmap(peak))(given))
