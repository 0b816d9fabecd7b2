"""When a training ends: early, or after extra rounds if it fails the cell's tolerances.

An extra round has as many updates as the first. It has a lower learning rate, and draws part of
each batch from the corner cases that have failed.

The run's manifest limits the number of extra rounds, and `run_folder` sets that limit when the run
begins. It is `training.extra_rounds` if the cell sets that key. Otherwise it is zero if the number
of updates was given, and `DEFAULT_EXTRA_ROUNDS` if not.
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
"""Training counts as improving if its loss is below this fraction of the previous round's loss."""
MARGINAL_HEIGHT_FRACTION = 0.8
"""A corner case is marginal if the bottle's height error exceeds this fraction of `FLOOR_GAP`."""
EARLY_STOP_ERROR_FRACTION = 0.01
"""The first round may stop early once its mean error is below this fraction of the tolerance."""
SCREEN_EPISODES = 200
"""Number of ordinary episodes that decide whether failing corner cases need an extra round."""
SCREEN_SEED = 2**40 + 2
"""Seed of the `SCREEN_EPISODES`. It is far from any seed that a user gives `evaluate`."""

# The loss terms that are zero unless a limit is near.
_LIMIT_TERMS = frozenset(
    ["socket", "belt", "self_collision", "obstacle", "joint_range", "retreat", "neighbour", "tray"]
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


def can_stop_early(workcell: Workcell, metrics: UpdateMetrics) -> bool:
    """Return whether a block's mean error is far within tolerance, with no cost on a limit."""
    limit_costs = [cost for name, cost in metrics.extras["terms"].items() if name in _LIMIT_TERMS]
    threshold_mm = EARLY_STOP_ERROR_FRACTION * 1000 * workcell.tolerances.error
    return metrics.extras["error_mm"].mean() < threshold_mm and not np.any(limit_costs)


def add_round_if_needed(
    folder: Path, workcell: Workcell, controller: Controller, corners: list[Rollout]
) -> bool:
    """Record an extra round if one is allowed and needed, and training is still improving.

    A round is needed if the controller fails the cell's tolerances, or if the bottle's height is
    marginal in a corner case of a cell that forbids contact.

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
        "Another round, for %d of the %d corner cases: %s.",
        len(failed_corners),
        CORNERS,
        failures[0],
    )
    # The previous round may have stopped early, which only the metrics log shows.
    begin = rows[-1]["update"] if rows else (len(rounds) + 1) * workcell.training.updates
    added = Round(failed_corners=failed_corners, failures=failures, loss=loss, begin=begin)
    RoundsRecord(rounds=[*rounds, added]).write(folder)
    return True


def _find_failures(
    workcell: Workcell, controller: Controller, corners: list[Rollout]
) -> tuple[list[str], list[int]]:
    """Return the reasons for another round, and the indices of the corner cases to train on."""
    metrics = stack_metrics([episode_metrics(workcell, rollout) for rollout in corners])
    episodes = make_episode(workcell, corner_samples(workcell))
    failures = Score(workcell, 0, episodes, metrics).failures
    # One failing corner case predicts a rare failing episode, which is enough if every episode must
    # be seated. But corner cases overstate a mean error or a failure rate, so ordinary episodes
    # decide on those tolerances.
    if failures and (metrics.complete.all() or workcell.tolerances.seated < 1):
        score = score_workcell(workcell, controller, episodes=SCREEN_EPISODES, seed=SCREEN_SEED)
        failures = score.failures
    failed = failing(workcell, metrics)
    if not failures and not workcell.tolerances.touch:
        marginal = _has_marginal_height(corners)
        if marginal.any():
            failed = failed | marginal
            failures = [
                f"{marginal.sum()} corner cases nearly touch the socket's floor or lift off "
                "the seat"
            ]
    return failures, np.flatnonzero(failed).tolist()


def _has_marginal_height(corners: list[Rollout]) -> Bool[np.ndarray, " corners"]:
    """Return which corner cases nearly touch the socket's floor or lift off the seat.

    A rarer episode than the corner case would probably do so.
    """
    heights = [(each.tip - each.seat)[each.seated : each.released + 1, 2] for each in corners]
    return np.abs(heights).max(axis=1) > MARGINAL_HEIGHT_FRACTION * FLOOR_GAP


def _is_improving(rounds: list[Round], loss: float, failed_corners: list[int]) -> bool:
    """Return whether the last round lowered the loss, or the number of failing corner cases.

    `loss` and `failed_corners` are from the end of that round. `rounds[-1]` has the values at its
    start, since a `Round` is recorded before it is trained.
    """
    # The first extra round draws harder episodes than the initial round, so their losses cannot be
    # compared.
    if len(rounds) < 2:
        return True
    before = rounds[-1]
    lower_loss = loss < IMPROVING_LOSS_FRACTION * before.loss
    return lower_loss or len(failed_corners) < len(before.failed_corners)


def _read_rounds(folder: Path) -> list[Round]:
    """Return the extra rounds that a run has been given so far."""
    return RoundsRecord.read(folder).rounds if RoundsRecord.file.exists(folder) else []
