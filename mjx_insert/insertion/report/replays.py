"""The episodes that a report simulates again to show them, with their phases and an animation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mjx_insert.cell.scene.models import scene_qpos, scoring_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.insertion.evaluation.simulation import ControllerLike, simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.report.renderer import render_cell
from mjx_insert.reporting.opengl import Rendered

_WORST_EPISODES = 8
_ORDINARY_EPISODES = 12
_INSERTION_FRAMES = 61
_CYCLE_FRAMES = 71


class Phase(NamedTuple):
    """A part of an episode."""

    name: str
    """One of "insert", "ride", "rise" and "return"."""
    start: float
    """Time at which the phase begins, in seconds from the episode's start."""
    end: float
    """Time at which the phase ends, in seconds from the episode's start."""


def worst_episodes(score: Score) -> list[int]:
    """Return the indices of the worst episodes: the incomplete ones first, and then by error."""
    order = np.lexsort((-score.figures.error_mm, score.figures.complete))
    return order[:_WORST_EPISODES].tolist()


def replay(score: Score, controller: ControllerLike) -> list[Rollout]:
    """Simulate some of a score's episodes again, and return their rollouts.

    The worst episodes come first, in order. Then come the episodes that strayed farthest from the
    seat, those with the peaks of speed and torque, and the score's first few. None is repeated.
    """
    workcell = score.workcell
    metrics = score.figures
    indices = worst_episodes(score)
    indices += np.argsort(-metrics.ride_error_mm)[:_WORST_EPISODES].tolist()
    for peaks in (metrics.joint_speed_share, metrics.torque_share, metrics.peak_tool_speed_mm_s):
        indices.append(int(peaks.argmax()))
    indices += range(min(_ORDINARY_EPISODES, len(metrics.error_mm)))

    model = scoring_model(workcell)
    rollouts = []
    for index in dict.fromkeys(indices):
        episode = score.episodes.pick(index)
        disturbances = sample_disturbances(workcell, score.seed, index)
        rollouts.append(simulate(workcell, model, controller, episode, disturbances))
    return rollouts


def phases(workcell: Workcell, rollout: Rollout) -> list[Phase]:
    """Return the phases of nonzero length. The rise lasts until the tool clears the bottle."""
    seated = float(rollout.time[rollout.seated])
    released = float(rollout.time[rollout.released])
    end = float(rollout.time[-1])
    risen = end
    if workcell.cycle:
        heights = (rollout.tip - rollout.seat)[rollout.released :, 2]
        clear = heights >= workcell.cycle.retreat
        if clear.any():
            risen = float(rollout.time[rollout.released + clear.argmax()])
    candidates = [
        Phase("insert", float(rollout.time[0]), seated),
        Phase("ride", seated, released),
        Phase("rise", released, risen),
        Phase("return", risen, end),
    ]
    return [phase for phase in candidates if phase.end > phase.start]


def animate_worst(score: Score, rollouts: Sequence[Rollout]) -> Rendered:
    """Render the worst episode: the whole cell, beside a cut-away close-up of the socket.

    Args:
        score: the score that holds the episode.
        rollouts: what `replay` returned for that score.
    """
    workcell = score.workcell
    rollout = rollouts[0]
    episode = score.episodes.pick(worst_episodes(score)[0])
    frames = _CYCLE_FRAMES if workcell.cycle else _INSERTION_FRAMES
    rows = np.linspace(0, len(rollout.time) - 1, frames).round().astype(int)
    qpos = scene_qpos(rollout.qpos, rollout.seat, episode.target_yaw)
    socket_size = max(2 * workcell.socket.outer_radius, 1.5 * workcell.socket.depth)
    if workcell.cycle:  # the close-up also shows the gripper leave the bottle
        socket_size = max(socket_size, workcell.bottle.height)
    episode_phases = phases(workcell, rollout)
    arrays: dict[str, ArrayLike] = {
        "qpos": qpos[rows],
        "release_qpos": qpos[rollout.released],
        "held": rows <= rollout.released,
        "socket_size": socket_size,
        "titles": [_title(episode_phases, time) for time in rollout.time[rows]],
        "captions": [_caption(rollout, row) for row in rows],
    }
    if rollout.neighbours:
        arrays["neighbour_offsets"] = rollout.neighbours.offset
        arrays["neighbour_yaws"] = rollout.neighbours.yaw
        arrays["neighbours_filled"] = rollout.neighbours.filled
    return render_cell(workcell, "animation", arrays)


def _title(episode_phases: Sequence[Phase], time: float) -> str:
    """Return the label of a frame's overview: its time and its phase."""
    phase = next(phase for phase in episode_phases if time <= phase.end)
    return f"{1000 * time:.0f} ms   {phase.name}"


def _caption(rollout: Rollout, row: int) -> str:
    """Return the label of a frame's close-up: the bottle's distance while the gripper holds it."""
    if row > rollout.released:
        return "released"
    distance = np.linalg.norm(rollout.tip[row] - rollout.seat[row])
    return f"{1000 * distance:.3f} mm to the seat"
