"""When a training ends: early if it has margin, or after extra rounds if it misses its cell.

An extra round is as long as the first. It has a lower learning rate, and draws part of each batch
from the corner cases that have failed.
"""

import logging
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from mjx_insert.cell.episodes import make_episode
from mjx_insert.cell.scene.socket import FLOOR_GAP
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.evaluation.advice import failing
from mjx_insert.insertion.evaluation.corners import CORNERS, corner_samples
from mjx_insert.insertion.evaluation.metrics import episode_metrics, stack_metrics
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.scoring import Score, score_workcell
from mjx_insert.insertion.task.sampling import hard_cases
from mjx_insert.optim.loop import Plan, UpdateMetrics
from mjx_insert.storage import runs
from mjx_insert.storage.formats import Round, RoundsRecord, RunManifest

EXTRA_RATE_FRACTION = 0.25
"""Learning rate of an extra round, as a fraction of the first round's."""
IMPROVING_LOSS_FRACTION = 0.9
"""Fraction of the round before's loss below which training still counts as improving."""
MARGINAL_HEIGHT_FRACTION = 0.8
"""Fraction of the gap below the seat beyond which a corner's error of height counts as marginal."""
EARLY_STOP_ERROR_FRACTION = 0.01
"""Fraction of the cell's tolerated error below which the first round may end early."""
SCREEN_EPISODES = 200
"""Number of ordinary episodes that decide whether a failure in the corners is real."""
SCREEN_SEED = 2**40 + 2
"""Seed of those episodes. It is far from any that a user gives `evaluate`."""

# The loss terms that are zero unless a limit is near.
_LIMIT_TERMS = frozenset(
    ["socket", "belt", "self_collision", "obstacle", "joint_range", "retreat", "neighbour"]
)
_FINAL_LOSS_ROWS = 10

_logger = logging.getLogger(__name__)


def current_plan(folder: Path, workcell: Workcell) -> Plan:
    """Return the plan of a run's newest round."""
    settings = workcell.training
    rounds = _read_rounds(folder)
    failed_corners = [index for each in rounds for index in each.failed_corners]
    round_start = rounds[-1].begin if rounds else 0
    return Plan(
        seed=settings.seed,
        updates=round_start + settings.updates,
        learning_rate=settings.learning_rate * (EXTRA_RATE_FRACTION if rounds else 1),
        conditions=(hard_cases(workcell, failed_corners),),
        round_start=round_start,
        batch_ramp=RunManifest.read(folder).batch_ramp if RunManifest.file.exists(folder) else 0,
    )


def has_margin(workcell: Workcell, metrics: UpdateMetrics) -> bool:
    """Return whether a block of updates met the cell so well that more would gain nothing."""
    limit_costs = [cost for name, cost in metrics.extras["terms"].items() if name in _LIMIT_TERMS]
    threshold_mm = EARLY_STOP_ERROR_FRACTION * 1000 * workcell.tolerances.error
    return metrics.extras["error_mm"].mean() < threshold_mm and not np.any(limit_costs)


def add_round(
    folder: Path, workcell: Workcell, controller: Controller, corners: list[Rollout]
) -> bool:
    """Record another round if one is allowed, the cell is missed and training still improves.

    Args:
        folder: The locked run folder.
        workcell: The cell that is trained.
        controller: The controller at the end of the last round.
        corners: The controller's rollouts in the corner cases.

    Returns:
        Whether a round was added. `current_plan` then gives its plan.
    """
    rounds = _read_rounds(folder)
    if len(rounds) >= RunManifest.read(folder).extra_rounds:
        return False
    failures, failed_corners = _find_failures(workcell, controller, corners)
    rows = runs.read_metrics(folder)
    losses = [row["loss"] for row in rows[-_FINAL_LOSS_ROWS:] if row["loss"] is not None]
    loss = float(np.mean(losses)) if losses else 0.0
    if not failures or not _is_improving(rounds, loss, failed_corners):
        return False
    _logger.info(
        "Another round, for %d of the %d hardest cases: %s.",
        len(failed_corners),
        CORNERS,
        failures[0],
    )
    # The round before may have ended early, which only the log shows.
    begin = rows[-1]["update"] if rows else (len(rounds) + 1) * workcell.training.updates
    added = Round(failed_corners=failed_corners, failures=failures, loss=loss, begin=begin)
    RoundsRecord(rounds=[*rounds, added]).write(folder)
    return True


def _find_failures(
    workcell: Workcell, controller: Controller, corners: list[Rollout]
) -> tuple[list[str], list[int]]:
    """Return the reasons for another round, in words, and the indices of the corners for it."""
    metrics = stack_metrics([episode_metrics(workcell, rollout) for rollout in corners])
    episodes = make_episode(workcell, corner_samples(workcell))
    failures = Score(workcell, 0, episodes, metrics).failures
    # A corner that fails stands for a rare episode that would. But corners overstate a mean or a
    # rate, so ordinary episodes decide on those.
    if failures and (metrics.complete.all() or workcell.tolerances.seated < 1):
        score = score_workcell(workcell, controller, episodes=SCREEN_EPISODES, seed=SCREEN_SEED)
        failures = score.failures
    failed = failing(workcell, metrics)
    if not failures and not workcell.tolerances.touch:
        marginal = _has_marginal_height(corners)
        if marginal.any():
            failed = failed | marginal
            failures = [f"{marginal.sum()} only just keep to the seat's height"]
    return failures, np.flatnonzero(failed).tolist()


def _has_marginal_height(corners: list[Rollout]) -> Bool[np.ndarray, " corners"]:
    """Return which corners all but meet the floor or leave the seat, as a rarer episode would."""
    heights = [(each.tip - each.seat)[each.seated : each.released + 1, 2] for each in corners]
    return np.abs(heights).max(axis=1) > MARGINAL_HEIGHT_FRACTION * FLOOR_GAP


def _is_improving(rounds: list[Round], loss: float, failed_corners: list[int]) -> bool:
    """Return whether the last round lowered the loss, or the number of corners that fail."""
    # The first extra round has harder episodes than the one before it, and so a higher loss.
    if len(rounds) < 2:
        return True
    before = rounds[-1]
    lower_loss = loss < IMPROVING_LOSS_FRACTION * before.loss
    return lower_loss or len(failed_corners) < len(before.failed_corners)


def _read_rounds(folder: Path) -> list[Round]:
    """Return the extra rounds that a run has been given so far."""
    return RoundsRecord.read(folder).rounds if RoundsRecord.file.exists(folder) else []
