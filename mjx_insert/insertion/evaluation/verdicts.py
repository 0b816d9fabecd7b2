"""A run's verdict: which weights and cell it belongs to, how it is stored, and what it permits.

`evaluation.json` identifies its controller and its cell by digests of their content, and is valid
for no others. A failure remains until the controller or the cell changes: no later pass replaces
it.
"""

import contextlib
import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.snapshot import read_run_cell_and_digest
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.controller.loading import read_controller_and_digest
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import RunError
from mjx_insert.insertion.evaluation.scoring import (
    VERDICT_EPISODES,
    Score,
    score_workcell,
)
from mjx_insert.storage import runs
from mjx_insert.storage.files import exclusive
from mjx_insert.storage.formats import Evaluation, RunResult
from mjx_insert.storage.versions import EVALUATION

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """The cell and the controller that were read from a run folder, with their digests."""

    folder: Path
    cell: Cell
    controller: Controller
    controller_sha256: str
    """The digest of the controller's file."""
    cell_sha256: str
    """The digest of everything in the cell that affects a score."""

    @functools.cached_property
    def workcell(self) -> Workcell:
        """The cell in SI units."""
        return make_workcell(self.cell)

    @property
    def digests(self) -> dict[str, str]:
        """The fields of a `RunResult` that name this controller and this cell."""
        return {"controller_sha256": self.controller_sha256, "cell_sha256": self.cell_sha256}

    def owns(self, result: RunResult) -> bool:
        """Return whether a stored verdict or sweep was measured with this controller and cell."""
        same_weights = result.controller_sha256 == self.controller_sha256
        return same_weights and result.cell_sha256 == self.cell_sha256

    def score(self, episodes: int = VERDICT_EPISODES, seed: int = 0) -> Score:
        """Score the controller in C MuJoCo, and store nothing."""
        return score_workcell(self.workcell, self.controller, episodes=episodes, seed=seed)


def read_run(run: str | os.PathLike[str]) -> Run:
    """Read a finished run folder, or the preset of that name."""
    folder = runs.find_run(run)
    cell, cell_digest = read_run_cell_and_digest(folder)
    controller, controller_digest = read_controller_and_digest(folder / runs.CONTROLLER)
    return Run(folder, cell, controller, controller_digest, cell_digest)


def proven_run(run: str | os.PathLike[str]) -> tuple[Cell, Controller]:
    """Return a run's cell and controller, if its verdict on exactly these is PASSED.

    A run whose stored verdict has no digest of its weights is scored again.

    Raises:
        RunError: If the verdict failed, is absent or unreadable, has too few episodes, or belongs
            to other weights or another cell.
    """
    loaded = read_run(run)
    refusal = f"{run} may not move an arm"
    remedy = f"Score it with: mjx-insert evaluate {run}"
    verdict = stored_verdict(loaded)
    if verdict is None:
        stored = Evaluation.read_if_intact(loaded.folder)
        if stored is None or stored.controller_sha256 is not None:
            raise RunError(f"{refusal}: {_why_no_verdict(loaded, stored)}. {remedy}")
        verdict = judge(loaded)
    if _failed(verdict):
        raise RunError(
            f"{refusal}: its verdict is {_describe(verdict)}. Train it again, into a new folder."
        )
    return loaded.cell, loaded.controller


def stored_verdict(run: Run) -> Evaluation | None:
    """Return the stored verdict on this controller and cell, or None if there is none.

    A pass on too few episodes is no verdict, and neither is a damaged file.
    """
    for folder in (runs.failure_folder(run.folder), run.folder):
        stored = Evaluation.read_if_intact(folder)
        if stored and run.owns(stored) and _counts(stored):
            return stored
    return None


def stored_failure(run: Run) -> Evaluation | None:
    """Return the stored verdict on this controller and cell if it is a failure."""
    verdict = stored_verdict(run)
    return verdict if verdict and _failed(verdict) else None


def judge(run: Run) -> Evaluation:
    """Return the run's verdict. If none is stored, score the run and store that one."""
    if verdict := stored_verdict(run):
        return verdict
    stored = Evaluation.read_if_intact(run.folder)
    if stored is None:
        _logger.info("Scoring in C MuJoCo...")
    else:
        _logger.warning("Scoring %s again, since %s...", run.folder, _why_no_verdict(run, stored))
    return _keep(run, run.score().evaluation())


def evaluate(
    run: str | os.PathLike[str], *, episodes: int = VERDICT_EPISODES, seed: int = 0
) -> Score:
    """Score a run folder or a preset in C MuJoCo, on episodes that training never drew.

    The score updates the run's stored verdict if it has at least 1,000 episodes. With fewer, it
    does so only if an episode breaks a rule that every episode must meet, such as by a collision.
    No pass replaces a failure.

    Args:
        run: A run folder or a preset's name.
        episodes: The number of episodes.
        seed: The seed of those episodes.

    Raises:
        InputError: If the run cannot be read, or the number of episodes or the seed is bad.
    """
    return evaluate_run(read_run(run), episodes, seed)


def evaluate_run(run: Run, episodes: int, seed: int) -> Score:
    """Score a run, and update its verdict. The score is returned even if it cannot be stored."""
    score = run.score(episodes, seed)
    with _warning_if_not_stored():
        keep_score(run, score)
    return score


def update_verdict(
    run: Run,
    episodes: int = VERDICT_EPISODES,
    seed: int = 0,
    on_score: Callable[[Score], object] | None = None,
) -> Evaluation:
    """Score a run, update its stored verdict as `keep_score` does, and return `standing_verdict`.

    A failure is stored with its advice. `on_score` is called before anything is written, in case
    the disk is full.
    """
    intact = Evaluation.read_if_intact(run.folder)
    score = run.score(episodes, seed)
    if on_score:
        on_score(score)
    keep_score(run, score, advice=True)
    # A pass on too few episodes is not stored, but a damaged file is always replaced.
    if EVALUATION.exists(run.folder) and not intact:
        judge(run)
    return standing_verdict(run, score)


def standing_verdict(run: Run, score: Score) -> Evaluation:
    """Return a score's evaluation, or any stored failure in its place if the score passed."""
    failure = stored_failure(run)
    return failure if failure and score.passed else score.evaluation()


def keep_score(run: Run, score: Score, advice: bool = False) -> None:
    """Update the run's verdict with a score that has enough episodes, or a counterexample.

    A counterexample is an episode that breaks a rule which every episode must meet.
    """
    if len(score.episodes.qpos) >= VERDICT_EPISODES or _is_counterexample(score):
        _keep(run, score.evaluation(advice))
    if score.passed and (failure := stored_failure(run)):
        _logger.warning("These episodes pass, but the run's verdict stays %s.", _describe(failure))


def keep_sweep_point(run: Run, score: Score, setting: str) -> None:
    """Store a FAILED verdict if a sweep's episode broke a rule that every episode must meet.

    The score must be from within the trained range. `setting` names its value in the verdict.
    """
    if _is_counterexample(score):
        failures = [f"with {setting}, {each}" for each in score.failures]
        summary = score.evaluation(advice=False).model_copy(update={"failures": failures})
        with _warning_if_not_stored():
            _keep(run, summary)


def _is_counterexample(score: Score) -> bool:
    """Return whether an episode broke a rule that every episode must meet.

    A few episodes can fail a tolerance on a mean, a percentile or a rate by chance, so those
    tolerances are ignored.
    """
    tolerances = score.workcell.tolerances._replace(error=math.inf, yaw=math.inf, force=None)
    if tolerances.seated < 1:
        tolerances = tolerances._replace(seated=0)
    lenient = dataclasses.replace(score.workcell, tolerances=tolerances)
    return not dataclasses.replace(score, workcell=lenient).passed


def _keep(run: Run, summary: Evaluation) -> Evaluation:
    """Store a summary unless the stored verdict outweighs it, and return whichever prevails."""
    verdict = (_repeated_failure(run, summary) or summary).model_copy(update=run.digests)
    with exclusive(run.folder):
        stored = stored_verdict(run)
        if stored and _weight(stored) >= _weight(verdict):
            return stored
        if runs.is_writable(run.folder):
            _write(run.folder, verdict)
        elif _failed(verdict):
            _write(runs.failure_folder(run.folder), verdict)
    return verdict


def _repeated_failure(run: Run, summary: Evaluation) -> Evaluation | None:
    """Score the episodes of an outdated failure again, and return the summary if they still fail.

    A failure is outdated if it is for another cell, or has no digests. Without this, an upgrade or
    an edit to the tolerances would let luckier episodes replace it.
    """
    stored = Evaluation.read_if_intact(run.folder)
    if stored is None or run.owns(stored) or not _failed(stored):
        return None
    if stored.controller_sha256 not in (None, run.controller_sha256):
        return None
    episodes = max(stored.episodes, VERDICT_EPISODES)
    if (episodes, stored.seed) == (summary.episodes, summary.seed):
        return None
    score = run.score(episodes, stored.seed)
    return None if score.passed else score.evaluation(advice=False)


def _write(folder: Path, verdict: Evaluation) -> None:
    """Write a verdict. If a failure cannot be written, delete the pass that it refutes."""
    try:
        verdict.write(folder)
    except RunError:
        # A refuted pass must not outlive a full disk, and deleting it needs no room.
        with contextlib.suppress(OSError, RunError):
            if _failed(verdict) and not _failed(Evaluation.read(folder)):
                (folder / EVALUATION.name).unlink()
        raise


@contextlib.contextmanager
def _warning_if_not_stored() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        _logger.warning("The score was not stored. %s", error)


def _why_no_verdict(run: Run, stored: Evaluation | None) -> str:
    if stored is None and EVALUATION.exists(run.folder):
        return f"its verdict, {EVALUATION.name}, is damaged or unreadable"
    if stored is None:
        return "it has no verdict"
    if stored.controller_sha256 is None:
        return "its verdict names no weights and no cell"
    if stored.controller_sha256 != run.controller_sha256:
        return f"its verdict belongs to other weights than those in {runs.CONTROLLER}"
    if not run.owns(stored):
        return f"its verdict belongs to another cell, or other tolerances, than {runs.CELL}"
    return f"its verdict has too few episodes, {stored.episodes} of {VERDICT_EPISODES:,}"


def _failed(verdict: Evaluation) -> bool:
    return bool(verdict.failures) or not verdict.passed


def _counts(verdict: Evaluation) -> bool:
    """Return whether an evaluation is a verdict: a failure, or a pass on enough episodes."""
    return _failed(verdict) or verdict.episodes >= VERDICT_EPISODES


def _weight(verdict: Evaluation) -> tuple[bool, int]:
    """Order verdicts: any failure outweighs any pass, and then more episodes outweigh fewer."""
    return _failed(verdict), verdict.episodes


def _describe(failure: Evaluation) -> str:
    episodes = f"{failure.episodes:,} episodes of seed {failure.seed}"
    return f"FAILED, on {episodes}: {'; '.join(failure.failures)}"
