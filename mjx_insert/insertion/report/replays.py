"""The episodes that a report simulates again to show them, with their phases and an animation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.lane import jaw_size
from mjx_insert.cell.scene.models import scene_qpos, scoring_model
from mjx_insert.cell.scene.tray import slot_index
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
_TRAY_VIEW = 1.4  # the length that the close-up frames with a tray, in heights of the bottle


class Phase(NamedTuple):
    """A part of an episode."""

    name: str
    """The phase's label, such as "insert" or "ride"."""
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
    seat, those with the peaks of speed, torque and grip error, and the score's first few. None is
    repeated.
    """
    workcell = score.workcell
    metrics = score.figures
    indices = worst_episodes(score)
    indices += np.argsort(-metrics.ride_error_mm)[:_WORST_EPISODES].tolist()
    for peaks in (metrics.joint_speed_share, metrics.torque_share, metrics.peak_tool_speed_mm_s):
        indices.append(int(peaks.argmax()))
    if workcell.tray:
        indices.append(int(metrics.grip_error_mm.argmax()))
    indices += range(min(_ORDINARY_EPISODES, len(metrics.error_mm)))

    model = scoring_model(workcell)
    rollouts = []
    for index in dict.fromkeys(indices):
        episode = score.episodes.pick(index)
        disturbances = sample_disturbances(workcell, score.seed, index)
        rollouts.append(simulate(workcell, model, controller, episode, disturbances))
    return rollouts


def phases(workcell: Workcell, rollout: Rollout) -> list[Phase]:
    """Return the phases of nonzero length.

    With a tray, they are the two transfers and the stay at the end of each. Without one, the rise
    lasts until the tool clears the bottle.
    """
    seated = float(rollout.time[rollout.seated])
    released = float(rollout.time[rollout.released])
    end = float(rollout.time[-1])
    if rollout.tray:
        gripping = float(rollout.time[rollout.tray.gripping])
        ends = {
            "to the socket": seated,
            "ride": released,
            "to the next slot": gripping,
            "grip": end,
        }
    else:
        risen = _time_risen(workcell, rollout)
        ends = {"insert": seated, "ride": released, "rise": risen, "return": end}
    starts = [float(rollout.time[0]), *ends.values()]
    candidates = map(Phase, ends, starts, ends.values())
    return [phase for phase in candidates if phase.end > phase.start]


def destination(rollout: Rollout) -> Float[np.ndarray, "rows 3"]:
    """Return the tip's goal in each row in metres: the seat, and then any next slot."""
    goals = rollout.seat.copy()
    if rollout.tray:
        goals[rollout.released + 1 :] = rollout.tray.pick_pos
    return goals


def belt_speed(rollout: Rollout) -> Float[np.ndarray, " rows"]:
    """Return the socket's speed in each row, in m/s."""
    return np.linalg.norm(np.gradient(rollout.seat, rollout.time, axis=0), axis=1)


def animate_worst(score: Score, rollouts: Sequence[Rollout]) -> Rendered:
    """Render a score's worst episode, from the rollouts that `replay` returned for it."""
    return animate(score.workcell, score.episodes.pick(worst_episodes(score)[0]), rollouts[0])


def animate(workcell: Workcell, episode: Episode, rollout: Rollout) -> Rendered:
    """Render an episode: the whole cell, beside a cut-away close-up.

    The close-up follows the socket, or in a cell with a tray the tool.
    """
    frames = _CYCLE_FRAMES if workcell.cycle else _INSERTION_FRAMES
    rows = np.linspace(0, len(rollout.time) - 1, frames).round().astype(int)
    qpos = scene_qpos(rollout.qpos, rollout.seat, episode.target_yaw)
    socket_size = max(2 * workcell.socket.outer_radius, 1.5 * workcell.socket.depth)
    if workcell.cycle:  # the close-up also shows the gripper leave the bottle
        socket_size = max(socket_size, workcell.bottle.height)
    focus = rollout.seat
    if rollout.tray:  # the close-up rises half as far as the tip, to keep the stations in view
        socket_size = max(socket_size, _TRAY_VIEW * workcell.bottle.height)
        focus = rollout.tip.copy()
        focus[:, 2] -= (focus[:, 2] - min(rollout.seat[0, 2], rollout.tray.pick_pos[2])) / 2
    arrays: dict[str, ArrayLike] = {
        "qpos": qpos[rows],
        "release_qpos": qpos[rollout.released],
        "held": rows <= rollout.released,
        "socket_size": socket_size,
        "focus": focus[rows],
        "titles": _titles(workcell, rollout, rows),
        "captions": [_caption(rollout, row) for row in rows],
    }
    if rollout.neighbours:
        arrays["neighbour_offsets"] = rollout.neighbours.offset
        arrays["neighbour_yaws"] = rollout.neighbours.yaw
        arrays["neighbours_filled"] = rollout.neighbours.filled
    if rollout.tray:
        slots = rollout.tray.origin_pos, rollout.tray.pick_pos
        arrays["slots"] = [slot_index(workcell, position) for position in slots]
        arrays["pick_pos"] = rollout.tray.pick_pos
        arrays["jaw_radii"] = _jaw_radii(workcell, rollout.time[rows])
    return render_cell(workcell, "animation", arrays)


def _time_risen(workcell: Workcell, rollout: Rollout) -> float:
    """Return the time in seconds at which the open gripper has cleared its bottle, or the last."""
    heights = (rollout.tip - rollout.seat)[rollout.released :, 2]
    clear = heights >= (workcell.cycle.retreat if workcell.cycle else np.inf)
    return float(rollout.time[rollout.released + clear.argmax() if clear.any() else -1])


def _jaw_radii(workcell: Workcell, times: np.ndarray) -> np.ndarray:
    """Return the radius in metres of the jaws' cylinder at some times, as they open and close."""
    assert workcell.cycle
    moments = workcell.duration, workcell.release_time, workcell.grip_time, workcell.cycle_time
    closed = np.interp(times, moments, [1, 0, 0, 1])
    return jaw_size(workcell).radius - closed * workcell.cycle.jaw_clearance


def _titles(workcell: Workcell, rollout: Rollout, rows: np.ndarray) -> list[str]:
    """Return the label of each frame's overview: its time, its phase, and a stopping belt."""
    episode_phases = phases(workcell, rollout)
    titles = []
    for time, speed in zip(rollout.time[rows], belt_speed(rollout)[rows], strict=True):
        phase = next(phase for phase in episode_phases if time <= phase.end)
        belt = f"   belt {1000 * speed:.0f} mm/s" if workcell.belt.stop_chance else ""
        titles.append(f"{1000 * time:.0f} ms{belt}   {phase.name}")
    return titles


def _caption(rollout: Rollout, row: int) -> str:
    """Return the label of a frame's close-up: the tip's distance from its `destination`."""
    is_held = row <= rollout.released
    if not (is_held or rollout.tray):
        return "released"
    distance = np.linalg.norm(rollout.tip[row] - destination(rollout)[row])
    return f"{1000 * distance:.3f} mm to the {'seat' if is_held else 'next slot'}"
