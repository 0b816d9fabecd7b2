"""How near a controller comes to each of its cell's limits."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation import metrics as rules
from mjx_insert.insertion.evaluation import power
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.robot.description import DEFAULT_MOMENTUM_LIMIT, DEFAULT_POWER_LIMIT


class Margin(NamedTuple):
    """A figure beside its limit."""

    name: str
    statistic: str
    """How the episodes give one figure."""
    value: float
    limit: float | None
    """None if the cell sets no limit."""
    unit: str


def margins(
    workcell: Workcell, figures: EpisodeMetrics, traces: Sequence[Trace]
) -> Iterator[Margin]:
    """From the figures of all episodes, and the traces of `replay`, which hold every peak."""
    arm, tolerances = workcell.arm, workcell.tolerances
    yield Margin("Error", "mean", figures.error_mm.mean(), 1000 * tolerances.error, "mm")
    if workcell.socket.yaw:
        yield Margin("Yaw error", "mean", figures.yaw_deg.mean(), np.degrees(tolerances.yaw), "°")
    yield from _seating(workcell, figures, traces)
    if cycle := workcell.cycle:
        stray, jaws = figures.retreat_stray_mm.max(), 1000 * cycle.jaw_clearance
        yield Margin("Jaw clearance while rising", "worst", stray, jaws, "mm")
        near, slow = np.degrees([workcell.start_noise, rules.REST_SPEED])
        yield Margin("Home position", "worst", figures.home_error_deg.max(), near, "°")
        yield Margin("Home speed", "worst", figures.home_speed_deg_s.max(), slow, "°/s")
    speeds = np.degrees(np.vstack([trace.qvel for trace in traces]))
    yield _nearest_joint(workcell, "Joint speed", speeds, np.degrees(arm.speed_limit), "°/s")
    fastest = workcell.tool_speed_limit and 1000 * workcell.tool_speed_limit
    yield Margin("Tool speed", "worst", figures.peak_tool_speed_mm_s.max(), fastest, "mm/s")
    loads = np.vstack([trace.load for trace in traces])
    yield _nearest_joint(workcell, "Torque with gravity", loads, arm.torque_limit, "N m")
    if power.has_default_limits(workcell.robot):
        watts = figures.peak_power_w.max()
        momentum = figures.peak_momentum_kg_m_s.max()
        yield Margin("Power (UR's default limit)", "worst", watts, DEFAULT_POWER_LIMIT, "W")
        name = "Momentum (UR's default limit)"
        yield Margin(name, "worst", momentum, DEFAULT_MOMENTUM_LIMIT, "kg m/s")
    if workcell.belt.pitch:
        yield Margin("Episodes in the neighbours' lane", "count", figures.entered_lane.sum(), 0, "")
    if not tolerances.touch:
        yield Margin("Episodes with contact", "count", figures.touched.sum(), 0, "")
    if tolerances.force is not None or tolerances.touch:
        force = np.quantile(figures.peak_force_n, 0.95, method="inverted_cdf")
        yield Margin("Peak force on the socket", "95th percentile", force, tolerances.force, "N")


def _seating(
    workcell: Workcell, figures: EpisodeMetrics, traces: Sequence[Trace]
) -> Iterator[Margin]:
    offsets = 1000 * np.vstack([(t.tip - t.seat)[t.seated : t.released + 1] for t in traces])
    sideways, height = np.hypot(*offsets.T[:2]).max(), abs(offsets[:, 2]).max()
    room = 1000 * workcell.socket.clearance + rules.SEATED_SIDEWAYS_MM
    among = "worst" if len(traces) == len(figures.error_mm) else f"worst of {len(traces)} replayed"
    yield Margin("Seating, sideways", among, sideways, room, "mm")
    yield Margin("Seating, in height", among, height, rules.SEATED_HEIGHT_MM, "mm")
    axes = np.vstack([trace.axes[trace.seated : trace.released + 1] for trace in traces])
    tilt = np.degrees(np.arctan2(np.hypot(*axes.T[:2]), -axes[:, 2])).max()
    yield Margin(
        "Seating, tilt", among, max(tilt, figures.tilt_deg.max()), rules.SEATED_TILT_DEG, "°"
    )


def _nearest_joint(
    workcell: Workcell, name: str, values: np.ndarray, limits: np.ndarray, unit: str
) -> Margin:
    peaks = abs(values).max(0)
    joint = (peaks / limits).argmax()
    title = f"{name} ({workcell.arm.joint_names[joint]})"
    return Margin(title, "worst", peaks[joint], limits[joint], unit)
