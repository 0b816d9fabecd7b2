"""More rounds of training for a controller that misses its cell, on the corners where it fails."""

import logging
from pathlib import Path

import numpy as np

from mjx_insert.cell.episodes import make_episode
from mjx_insert.cell.socket import FLOOR_GAP
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.evaluation.advice import Mask, failing
from mjx_insert.insertion.evaluation.corners import CORNERS, corner_samples
from mjx_insert.insertion.evaluation.metrics import episode_metrics, stack_metrics
from mjx_insert.insertion.evaluation.scoring import Score, score_workcell
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.insertion.task.sampling import hard_cases
from mjx_insert.optim.loop import Plan, UpdateMetrics
from mjx_insert.storage import runs
from mjx_insert.storage.formats import Round, RoundsRecord, RunManifest

RATE_SHARE = 0.25  # of the first round's learning rate
STILL_FALLING = 0.9  # the most of the last round's loss at which another is worth its time
NARROW = 0.8  # of the room below the seat
MARGIN = 0.01  # of the error that the cell allows
SCREEN = {"episodes": 200, "seed": 2**40 + 2}  # far from any seed that a user gives `evaluate`
_LIMITS = {"socket", "belt", "self_collision", "obstacle", "joint_range", "retreat", "neighbour"}

_logger = logging.getLogger(__name__)


def current_plan(folder: Path, workcell: Workcell) -> Plan:
    """The plan of a run's newest round. Each round is as long as the first."""
    settings, rounds = workcell.training, _rounds(folder)
    hard = hard_cases(workcell, [index for each in rounds for index in each.failed_corners])
    begin = rounds[-1].begin if rounds else 0
    rate = settings.learning_rate * (RATE_SHARE if rounds else 1)
    ramp = RunManifest.read(folder).batch_ramp if RunManifest.file.exists(folder) else 0
    return Plan(settings.seed, begin + settings.updates, rate, (hard,), begin, ramp)


def has_margin(workcell: Workcell, metrics: UpdateMetrics) -> bool:
    """Whether a block of updates met the cell so well that more of them would gain nothing."""
    limits = [each for name, each in metrics.extras["terms"].items() if name in _LIMITS]
    return metrics.extras[
        "error_mm"
    ].mean() < MARGIN * 1000 * workcell.tolerances.error and not np.any(limits)


def add_round(
    folder: Path, workcell: Workcell, controller: Controller, corners: list[Trace]
) -> bool:
    """Records another round, if one is allowed, the cell is missed and training still gains."""
    rounds = _rounds(folder)
    if len(rounds) >= RunManifest.read(folder).extra_rounds:
        return False
    figures = stack_metrics([episode_metrics(workcell, trace) for trace in corners])
    episodes = make_episode(workcell, corner_samples(workcell))
    failures = Score(workcell, 0, episodes, figures).failures
    # A corner that fails stands for a rare episode that would. But corners overstate a mean.
    if failures and (figures.complete.all() or workcell.tolerances.seated < 1):
        failures = score_workcell(workcell, controller, **SCREEN).failures
    hard = failing(workcell, figures)
    if not failures and (narrow := _narrow(workcell, corners)).any():
        hard, failures = hard | narrow, [f"{narrow.sum()} only just keep to the seat's height"]
    failed, loss = np.flatnonzero(hard).tolist(), _last_loss(folder)
    # The first extra round has harder episodes than the one before it, and so a higher loss.
    gains = (
        len(rounds) < 2
        or loss < STILL_FALLING * rounds[-1].loss
        or len(failed) < len(rounds[-1].failed_corners)
    )
    if not (failures and gains):
        return False
    _logger.info(
        "Another round, for %d of the %d hardest cases: %s.", len(failed), CORNERS, failures[0]
    )
    begin = (len(rounds) + 1) * workcell.training.updates
    if rows := runs.read_metrics(folder):  # the round before may have ended early
        begin = rows[-1]["update"]
    added = Round(failed_corners=failed, failures=failures, loss=loss, begin=begin)
    RoundsRecord(rounds=[*rounds, added]).write(folder)
    return True


def _narrow(workcell: Workcell, corners: list[Trace]) -> Mask:
    """Where a corner all but meets the floor, or leaves the seat, a rarer episode would."""
    heights = [(each.tip - each.seat)[each.seated : each.released + 1, 2] for each in corners]
    return (np.abs(heights).max(1) > NARROW * FLOOR_GAP) & (not workcell.tolerances.touch)


def _rounds(folder: Path) -> list[Round]:
    return RoundsRecord.read(folder).rounds if RoundsRecord.file.exists(folder) else []


def _last_loss(folder: Path) -> float:
    losses = [row["loss"] for row in runs.read_metrics(folder)[-10:] if row["loss"] is not None]
    return float(np.mean(losses or [0]))
