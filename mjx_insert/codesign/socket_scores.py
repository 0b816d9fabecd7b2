"""A run's peak forces twice over: in C MuJoCo, and as the physics of training predicts them."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert import runs
from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.imperfections import Flaws, sample_flaws
from mjx_insert.evaluation.scoring import Score, evaluate
from mjx_insert.task.attempt import make_task, run_attempt
from mjx_insert.task.controller import load_flax_controller
from mjx_insert.training.folder import with_training

FORCES, FORCES_FORMAT = "forces.json", 1


def kept_score(run: Path, episodes: int, seed: int = 0) -> dict[str, Any]:
    """A run's figures on unseen episodes. The run keeps them, so that they are measured once."""
    kept = read_forces(run)
    if (kept.get("episodes"), kept.get("seed")) != (episodes, seed):
        score = evaluate(run, episodes=episodes, seed=seed)
        forces, predicted = score.figures.peak_force_n, predicted_forces(run, score)
        figures = {
            "error": high_force(forces),
            "predicted_error": high_force(predicted),
            "mean_force_n": float(forces.mean()),
            "worst_force_n": float(forces.max()),
            "seated": float(score.figures.seated.mean()),
            "mean_error_mm": float(score.figures.error_mm.mean()),
            "passed": score.passed,
            "failures": score.failures,
        }
        kept = {"format": FORCES_FORMAT, "episodes": episodes, "seed": seed, "figures": figures}
        runs.write_json(run / runs.EVALUATION, score.summary())
        runs.write_json(run / FORCES, kept | {"peak_force_n": forces.round(2).tolist()})
    return kept["figures"]


def read_forces(run: Path) -> dict[str, Any]:
    """What `kept_score` stored, with each episode's "peak_force_n". Empty if it cannot be used."""
    try:
        kept = json.loads((run / FORCES).read_bytes())
        return kept if kept["format"] == FORCES_FORMAT else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def high_force(peaks: Float[ArrayLike, " episodes"]) -> float:
    """The force that 95% of episodes stay under, as `tolerances.force_n` means it."""
    return float(np.quantile(np.asarray(peaks), 0.95, method="inverted_cdf"))


def predicted_forces(run: Path, score: Score) -> Float[np.ndarray, " episodes"]:
    """The peak force in N of each of a score's episodes, in the physics of training."""
    task = make_task(with_training(score.cell, state_noise_deg_s=0, command_noise=0), "auto")
    network, count = load_flax_controller(run), len(score.episodes.qpos)
    flaws = [sample_flaws(score.cell, score.seed, index) for index in range(count)]

    def peak(given: tuple[Episode, Flaws]) -> Array:
        force = run_attempt(task, network, jax.random.key(0), given=given).contact_force
        return jnp.linalg.norm(force, axis=-1).max()

    given = score.episodes, jax.tree.map(lambda *each: np.stack(each), *flaws)
    return np.asarray(jax.jit(jax.vmap(peak))(given))
