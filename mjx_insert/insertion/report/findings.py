"""A score's findings for the report: headlines, worst cases and the margin to each limit."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from mjx_insert.cell.randomization import PARAMETERS
from mjx_insert.cell.scene.tray import slot_index
from mjx_insert.cell.speed_profile import BeltStop
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.metrics import (
    GRIP_ERROR_MM,
    GRIP_YAW_DEG,
    REST_SPEED,
    SEATED_HEIGHT_MM,
    SEATED_SIDEWAYS_MM,
    SEATED_TILT_DEG,
    has_default_limits,
)
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.scoring import Score, wilson_interval
from mjx_insert.insertion.evaluation.throughput import cell_rate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.quote.rate import ShiftRate
from mjx_insert.insertion.report.replays import worst_episodes
from mjx_insert.reporting.tables import Rows, format_percent, format_quantity
from mjx_insert.robot.description import DEFAULT_MOMENTUM_LIMIT, DEFAULT_POWER_LIMIT

_NEAR_LIMIT = 0.9  # the fraction of a limit from which its bar is amber

# The report's words for each metric that fails when false, and for each that fails when true.
_UNFINISHED = {"seated": "not seated", "cleared": "not clear", "returned": "not home"}
_UNFINISHED_WITH_TRAY = _UNFINISHED | {"returned": "not at rest in the next slot"}
_FAULTS = {
    "range_exceeded": "joint range",
    "speed_exceeded": "joint speed",
    "tool_speed_exceeded": "tool speed",
    "struck_belt": "struck the belt",
    "struck_self": "struck itself",
    "struck_obstacle": "struck an obstacle",
    "struck_neighbour": "struck a neighbour",
    "entered_lane": "in the neighbours' lane",
    "struck_tray": "struck the tray",
}


class Headline(NamedTuple):
    """One of the few results that a reader wants first."""

    value: str
    """The result, with its unit."""
    caption: str
    """What the result measures."""
    remark: str
    """A qualification of the result, in small print."""


class Margin(NamedTuple):
    """A result beside its limit."""

    name: str
    """The quantity that is limited."""
    statistic: str
    """The statistic over the episodes that gives `value`, such as "mean" or "worst"."""
    value: float
    """The result, in `unit`."""
    limit: float | None
    """The largest value that is allowed, in `unit`. None if the cell sets no limit."""
    unit: str
    """The unit as it is printed, which is empty for a count."""

    @property
    def spare(self) -> float:
        """The limit less the value, rounded so that a saturated motor is not over its limit."""
        assert self.limit is not None
        return round(self.limit - self.value, 6)

    @property
    def fraction(self) -> float:
        """The value over the limit. If the limit is zero, it is 1 for any excess and else 0."""
        if self.limit:
            return self.value / self.limit
        return 1.0 if self.spare < 0 else 0.0

    @property
    def level(self) -> Literal["within", "near", "over"]:
        """Whether the value is within, near or over the limit, which sets its bar's colour."""
        if self.spare < 0:
            return "over"
        return "near" if self.fraction >= _NEAR_LIMIT else "within"


def headlines(score: Score, shift: ShiftRate | None) -> list[Headline]:
    """Return the number of complete episodes, the mean errors, the time and any rates."""
    workcell = score.workcell
    metrics = score.figures
    total = len(metrics.complete)
    complete = int(metrics.complete.sum())
    low, high = wilson_interval(complete, total)
    results = [
        Headline(
            f"{complete:,} of {total:,}",
            "cycles complete" if workcell.cycle else "insertions complete",
            f"95% interval: {format_percent(low)} to {format_percent(high)}",
        ),
        _mean_headline("mean error", metrics.error_mm, "mm"),
    ]
    if workcell.socket.yaw:
        results.append(_mean_headline("mean yaw error", metrics.yaw_deg, "°"))
    duration = f"{workcell.duration:g} s"
    if not workcell.cycle:
        return [*results, Headline(duration, "to seat the bottle", "with no release or return")]
    cycle_time = Headline(f"{workcell.cycle_time:g} s", "cycle time", f"seated after {duration}")
    throughput = Headline(
        f"{cell_rate(workcell):.1f}",
        "bottles per minute",
        "at most: with the gripper's closing, at the belt's top speed and lowest pitch",
    )
    results += [cycle_time, throughput]
    if shift:
        remark = "predicted with its waits, if every cycle is complete"
        results.append(Headline(f"{shift.bottles_per_minute:.1f}", "over a shift", remark))
    return results


def worst_case_table(score: Score) -> Rows:
    """Return a table of the worst episodes, with the random parameters drawn for each."""
    cases = [_describe_episode(score, index) for index in worst_episodes(score)]
    header = list(cases[0])
    return [header] + [list(case.values()) for case in cases]


def margins(score: Score, rollouts: Sequence[Rollout]) -> list[Margin]:
    """Return how near a controller comes to each of its cell's limits.

    Args:
        score: the score of all episodes.
        rollouts: what `replay` returned for that score, which includes the episodes with the peak
            speeds and torque.
    """
    return [
        *_error_margins(score),
        *_seating_margins(score, rollouts),
        *_return_margins(score),
        *_arm_margins(score, rollouts),
        *_contact_margins(score),
    ]


def _mean_headline(caption: str, values: np.ndarray, unit: str) -> Headline:
    remark = f"{format_quantity(values.max(), unit)} at worst"
    return Headline(format_quantity(values.mean(), unit), caption, remark)


def _describe_episode(score: Score, index: int) -> dict[str, str]:
    """Return an episode's row of the table of worst cases, by the heading of each column."""
    workcell = score.workcell
    episode = score.episodes.pick(index)
    x, y, z = 1000 * episode.target_pos @ workcell.mount
    row = {
        "Episode": str(index),
        "Outcome": _describe_outcome(score, index),
        "Error (mm)": format_quantity(score.figures.error_mm[index]),
        "Seat x, y, z (mm)": f"{x:z.0f}, {y:z.0f}, {z:z.0f}",
    }
    if episode.origin_pos is not None and episode.pick_pos is not None:
        row["Slot"] = _describe_slot(workcell, episode.origin_pos)
        row["Next slot"] = _describe_slot(workcell, episode.pick_pos)
        row["Grip error (mm)"] = format_quantity(score.figures.grip_error_mm[index])
    if workcell.belt.exists:
        row["Belt (mm/s)"] = f"{1000 * np.linalg.norm(episode.target_vel):.0f}"
    if episode.speed_profile and episode.speed_profile.stop:
        row["Stop or restart (ms)"] = _describe_stop(episode.speed_profile.stop)
    if episode.speed_profile and episode.speed_profile.acceleration is not None:
        row["Ramp (mm/s²)"] = f"{1000 * episode.speed_profile.acceleration.item():+z.0f}"
    if episode.target_yaw is not None:
        row["Socket yaw (°)"] = f"{np.degrees(episode.target_yaw):z.0f}"
    disturbances = sample_disturbances(workcell, score.seed, index)
    for parameter in PARAMETERS:
        if parameter.report_column and np.any(parameter.size(workcell)):
            heading, text = parameter.report_column
            magnitude = np.linalg.norm(getattr(disturbances, parameter.name))
            row[heading] = text.format(magnitude / parameter.to_si(1))
    return row


def _describe_slot(workcell: Workcell, position: np.ndarray) -> str:
    """Return a slot as its number of pitches from the first, along each of the tray's axes."""
    assert workcell.tray
    along_x, along_y = np.unravel_index(slot_index(workcell, position), workcell.tray.shape)
    return f"{along_x}, {along_y}"


def _describe_stop(stop: BeltStop[np.ndarray]) -> str:
    """Return whether a belt stops or restarts, and when its ramp begins and ends in ms."""
    if not stop.change.item():
        return "none"
    begin_ms = 1000 * stop.begin.item()
    end_ms = begin_ms + 1000 * stop.duration.item()
    return f"{'stop' if stop.change.item() < 0 else 'restart'}, {begin_ms:.0f} to {end_ms:.0f}"


def _describe_outcome(score: Score, index: int) -> str:
    """Return "complete", or each reason for which an episode is not."""
    metrics = score.figures
    if metrics.complete[index]:
        return "complete"
    unfinished = _UNFINISHED_WITH_TRAY if score.workcell.tray else _UNFINISHED
    causes = [text for name, text in unfinished.items() if not getattr(metrics, name)[index]]
    causes += [text for name, text in _FAULTS.items() if getattr(metrics, name)[index]]
    # Every strike is a touch too, so a touch is named only where no fault is.
    forbidden_touch = metrics.touched[index] and not score.workcell.tolerances.touch
    if forbidden_touch and not metrics.failed[index]:
        causes.append("touched")
    return ", ".join(causes) or "incomplete"


def _error_margins(score: Score) -> Iterator[Margin]:
    tolerances = score.workcell.tolerances
    metrics = score.figures
    yield Margin("Error", "mean", metrics.error_mm.mean(), 1000 * tolerances.error, "mm")
    if score.workcell.socket.yaw:
        yield Margin("Yaw error", "mean", metrics.yaw_deg.mean(), np.degrees(tolerances.yaw), "°")


def _seating_margins(score: Score, rollouts: Sequence[Rollout]) -> Iterator[Margin]:
    """Yield the bottle's margins in its seat, from when it is due until it is released."""
    offsets = []
    axes = []
    for rollout in rollouts:
        ride = slice(rollout.seated, rollout.released + 1)
        offsets.append((rollout.tip - rollout.seat)[ride])
        axes.append(rollout.axes[ride])
    replayed_all = len(rollouts) == len(score.figures.error_mm)
    statistic = "worst" if replayed_all else f"worst of {len(rollouts)} replayed"

    x, y, z = 1000 * np.vstack(offsets).T
    sideways_limit = 1000 * score.workcell.socket.clearance + SEATED_SIDEWAYS_MM
    yield Margin("Seating, sideways", statistic, np.hypot(x, y).max(), sideways_limit, "mm")
    yield Margin("Seating, in height", statistic, abs(z).max(), SEATED_HEIGHT_MM, "mm")

    axis_x, axis_y, axis_z = np.vstack(axes).T
    tilts = np.degrees(np.arctan2(np.hypot(axis_x, axis_y), -axis_z))
    tilt = max(tilts.max(), score.figures.tilt_deg.max())
    yield Margin("Seating, tilt", statistic, tilt, SEATED_TILT_DEG, "°")


def _return_margins(score: Score) -> Iterator[Margin]:
    """Yield the margins of a cycle's return, home or to a slot, or none for a lone insertion."""
    workcell = score.workcell
    metrics = score.figures
    if not workcell.cycle:
        return
    clearance = 1000 * workcell.cycle.jaw_clearance
    stray = metrics.retreat_stray_mm.max()
    speed_limit = np.degrees(REST_SPEED)
    if workcell.tray:
        yield Margin("Jaw clearance of the empty tool", "worst", stray, clearance, "mm")
        yield Margin("Grip, position", "worst", metrics.grip_error_mm.max(), GRIP_ERROR_MM, "mm")
        yield Margin("Grip, yaw", "worst", metrics.grip_yaw_deg.max(), GRIP_YAW_DEG, "°")
        yield Margin("Speed at the end", "worst", metrics.end_speed_deg_s.max(), speed_limit, "°/s")
        return
    yield Margin("Jaw clearance while rising", "worst", stray, clearance, "mm")
    position_limit = np.degrees(workcell.start_noise)
    yield Margin("Home position", "worst", metrics.home_error_deg.max(), position_limit, "°")
    yield Margin("Home speed", "worst", metrics.home_speed_deg_s.max(), speed_limit, "°/s")


def _arm_margins(score: Score, rollouts: Sequence[Rollout]) -> Iterator[Margin]:
    """Yield the margins of the arm's speeds, torques, power and momentum."""
    workcell = score.workcell
    metrics = score.figures
    arm = workcell.arm
    speeds = np.degrees(np.vstack([rollout.qvel for rollout in rollouts]))
    yield _joint_margin(workcell, "Joint speed", speeds, np.degrees(arm.speed_limit), "°/s")
    tool_limit = 1000 * workcell.tool_speed_limit if workcell.tool_speed_limit else None
    yield Margin("Tool speed", "worst", metrics.peak_tool_speed_mm_s.max(), tool_limit, "mm/s")
    torques = np.vstack([rollout.load for rollout in rollouts])
    yield _joint_margin(workcell, "Torque with gravity", torques, arm.torque_limit, "N m")
    if has_default_limits(workcell.robot):
        power = metrics.peak_power_w.max()
        yield Margin("Power (UR's default limit)", "worst", power, DEFAULT_POWER_LIMIT, "W")
        momentum = metrics.peak_momentum_kg_m_s.max()
        yield Margin(
            "Momentum (UR's default limit)", "worst", momentum, DEFAULT_MOMENTUM_LIMIT, "kg m/s"
        )


def _contact_margins(score: Score) -> Iterator[Margin]:
    tolerances = score.workcell.tolerances
    metrics = score.figures
    if score.workcell.belt.pitch:
        yield Margin("Episodes in the neighbours' lane", "count", metrics.entered_lane.sum(), 0, "")
    if score.workcell.tray:
        yield Margin("Episodes that struck the tray", "count", metrics.struck_tray.sum(), 0, "")
    if not tolerances.touch:
        yield Margin("Episodes with contact", "count", metrics.touched.sum(), 0, "")
    if tolerances.touch or tolerances.force is not None:
        force = np.quantile(metrics.peak_force_n, 0.95, method="inverted_cdf")
        yield Margin("Peak force on the socket", "95th percentile", force, tolerances.force, "N")


def _joint_margin(
    workcell: Workcell, name: str, values: np.ndarray, limits: np.ndarray, unit: str
) -> Margin:
    """Return the margin of the joint that comes nearest to its limit. Columns are joints."""
    peaks = abs(values).max(axis=0)
    joint = (peaks / limits).argmax()
    title = f"{name} ({workcell.arm.joint_names[joint]})"
    return Margin(title, "worst", peaks[joint], limits[joint], unit)
