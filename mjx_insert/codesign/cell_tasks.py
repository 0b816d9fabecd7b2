"""The last stage of the tasks `gripper` and `socket`: putting the designed part into its cell.

For a lead-in, the cell's own arm is then trained and scored, with the new socket and with the old.
"""

import functools
import logging
import math
from collections.abc import Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.cell.checks.budgets import check_budgets
from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.file.lead_in import FILE_NAME, WIDENS, LeadInPoints, with_lead_in
from mjx_insert.cell.file.reading import with_training
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.snapshot import cell_files
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.codesign.folder import CODESIGN, CONTROL_ONLY
from mjx_insert.codesign.scoring import ScoredDesign
from mjx_insert.codesign.task import Design
from mjx_insert.codesign.tasks.gripper import MIN_PAD_WALL
from mjx_insert.codesign.tasks.socket import lead_in_profile, max_camera_error, mouth_width
from mjx_insert.controller.loading import read_controller
from mjx_insert.errors import CellError
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.insertion.evaluation.verdicts import evaluate, read_run
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.training.train import check_memory, train
from mjx_insert.optim.fitting import ProgressCallback
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_files
from mjx_insert.storage.formats import ForceMetrics, ForceScore
from mjx_insert.storage.sources import Bundle

EPISODES = 1000
"""Number of episodes on which each of the arm's two controllers is scored."""

# A cell accepts a grasp offset between these two.
_MIN_GRASP_OFFSET_MM = 0.01
_MAX_GRASP_OFFSET_MM = 20.0

_logger = logging.getLogger(__name__)


def check_trainable(workcell: Workcell) -> None:
    """Raise, before a lead-in is designed, any error that would stop the arm's training later."""
    check_budgets(workcell)
    check_memory(make_task(workcell, "auto"))


def apply_pads(workcell: Workcell, kept: ScoredDesign, out: Path) -> dict[str, object]:
    """Write the cell with the pads' error as its grasp offset, and return extra result keys."""
    # A uniform disc of this radius has the same mean square as the errors.
    radius_mm = np.sqrt(2 * np.mean(kept.replay_errors**2))
    rounded_up = math.ceil(100 * radius_mm) / 100
    offset_mm = float(np.clip(rounded_up, _MIN_GRASP_OFFSET_MM, _MAX_GRASP_OFFSET_MM))
    cell = workcell.cell
    imperfections = cell.imperfections.model_copy(update={"grasp_offset_mm": offset_mm})
    with_pads = make_workcell(cell.model_copy(update={"imperfections": imperfections}))
    try:
        check_budgets(with_pads)
    except CellError as error:
        _logger.warning("With these pads, the cell cannot be trained as it is: %s", error)
    files = cell_files(with_pads, out)
    del files[out / runs.SCENE]  # the gripper's scene is already there
    write_files(files)
    return {
        "grasp_offset_mm": offset_mm,
        "least_wall_mm": 1000 * MIN_PAD_WALL,
        "cell_lines": f"[imperfections]\ngrasp_offset_mm = {offset_mm}\n",
    }


def apply_lead_in(
    workcell: Workcell,
    kept: ScoredDesign,
    out: Path,
    seed: int,
    updates: int,
    on_progress: ProgressCallback | None,
) -> dict[str, object]:
    """Write the cell with its new lead-in, and train and score the arm on both sockets.

    Returns:
        Extra keys for `result.json`. Those of the cell's original socket begin with
        `control_only_`.
    """

    def train_and_score(method: str, trained_cell: Cell) -> dict[str, object]:
        train(
            trained_cell,
            out / method,
            seed=seed,
            updates=max(updates, workcell.training.updates),
            resume=True,
            engine="auto",
            on_progress=on_progress and functools.partial(_report_method, on_progress, method),
        )
        metrics = dict(score_forces(out / method, EPISODES))
        metrics["force_n"] = metrics.pop("error")
        return metrics

    cell = workcell.cell
    designed = with_lead_in(cell, lead_in_mm(workcell, kept.design))
    assert isinstance(designed.socket.lead_in, Bundle)
    files = cell_files(make_workcell(designed), out)
    files[out / FILE_NAME] = designed.socket.lead_in.text + WIDENS
    write_files(files)

    _logger.info("Training the arm, with its own socket.")
    before = train_and_score(CONTROL_ONLY, cell)
    _logger.info("Training the arm, with the new socket.")
    after = train_and_score(CODESIGN, designed)
    width_mm = designed.socket.chamfer_mm
    max_offset, _ = max_camera_error(workcell)
    socket_keys: dict[str, object] = {
        "least_wall_mm": round(cell.socket.wall_mm - width_mm, 6),
        "camera_error_mm": round(1000 * max_offset, 2),
        "cell_lines": f'[socket]\nchamfer_mm = {width_mm}\nlead_in = "{FILE_NAME}"\n',
        "episodes": EPISODES,
    }
    return socket_keys | after | {f"{CONTROL_ONLY}_{key}": value for key, value in before.items()}


def lead_in_mm(workcell: Workcell, design: Design) -> LeadInPoints:
    """Return the (width, depth) corners of a design's lead-in in mm, as its file holds them."""
    points = (1000 * np.asarray(lead_in_profile(workcell, design), float)).round(5)
    # The last corner must be exactly at the mouth, despite rounding in float32.
    points[-1] = [round(1000 * mouth_width(workcell), 6), 0]
    return points


def score_forces(run: Path, episodes: int, seed: int = 0) -> ForceMetrics:
    """Return a run's peak forces on unseen episodes, in C MuJoCo and as training predicts them.

    The run stores the result, which is used again while its weights and its cell are the same.
    """
    stored = ForceScore.read_if_intact(run)
    loaded = read_run(run)
    if stored and loaded.owns(stored) and stored.episodes == episodes and stored.seed == seed:
        return stored.figures
    score = evaluate(run, episodes=episodes, seed=seed)
    peaks = score.figures.peak_force_n
    metrics = ForceMetrics(
        error=_percentile_95(peaks),
        predicted_error=_percentile_95(predicted_forces(run, score)),
        mean_force_n=float(peaks.mean()),
        worst_force_n=float(peaks.max()),
        seated=float(score.figures.seated.mean()),
        mean_error_mm=float(score.figures.error_mm.mean()),
        passed=score.passed,
        failures=score.failures,
    )
    rounded = peaks.round(2).tolist()
    record = ForceScore(episodes=episodes, seed=seed, figures=metrics, peak_force_n=rounded)
    record.model_copy(update=loaded.digests).write(run)
    return metrics


def predicted_forces(run: Path, score: Score) -> Float[np.ndarray, " episodes"]:
    """Return the peak force in N of each of a score's episodes, in the training physics."""
    noiseless = with_training(score.workcell.cell, state_noise_deg_s=0, command_noise=0)
    workcell = make_workcell(noiseless)
    count = len(score.episodes.qpos)
    if not workcell.contact:
        return np.zeros(count)
    task = make_task(workcell, "auto")
    policy = read_controller(run / runs.CONTROLLER).policy
    samples = [sample_disturbances(workcell, score.seed, index) for index in range(count)]
    disturbances = jax.tree.map(lambda *rows: np.stack(rows), *samples)

    def peak(given: tuple[Episode, Disturbances]) -> Array:
        force = run_attempt(task, policy, jax.random.key(0), given=given).contact_force
        return jnp.linalg.norm(force, axis=-1).max()

    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(jax.vmap(peak))((score.episodes, disturbances)))


def _percentile_95(peaks: Float[np.ndarray, " episodes"]) -> float:
    """Return the 95th percentile of peak forces, computed as for `tolerances.force_n`."""
    return float(np.quantile(peaks, 0.95, method="inverted_cdf"))


def _report_method(on_progress: ProgressCallback, method: str, row: Mapping[str, object]) -> None:
    """Pass on a row of the arm's training, with the name of its method."""
    on_progress({**row, "method": method})
