"""What is measured of one episode."""

from typing import Any, NamedTuple

import numpy as np

from mjx_insert.cell.lane import Gap, lane_gaps, tool_discs
from mjx_insert.cell.workcell import KEEP_OUT, Cycle, Workcell
from mjx_insert.insertion.evaluation.power import power_and_momentum
from mjx_insert.insertion.evaluation.traces import Trace

SEATED_HEIGHT_MM = 1.1
SEATED_SIDEWAYS_MM = 0.1  # beyond the clearance
SEATED_TILT_DEG = 1.0
REST_SPEED = np.radians(3)  # rad/s


class EpisodeMetrics(NamedTuple):
    """The figures of one episode, or arrays of them with one entry for each episode."""

    error_mm: Any
    tilt_deg: Any
    slip_mm_s: Any
    peak_force_n: Any
    peak_joint_speed_deg_s: Any
    peak_torque_nm: Any
    jerk_rad_s3: Any
    """The root mean square over joints and control steps."""
    seated: Any
    """In a cycle, from the end of the motion until the gripper has let go."""
    touched: Any
    range_exceeded: Any
    speed_exceeded: Any
    struck_belt: Any
    struck_self: Any
    struck_obstacle: Any
    peak_tool_speed_mm_s: Any
    """The peak speed of the tip or of the flange, whichever is higher."""
    joint_speed_share: Any
    """The most of its limit that any joint takes. So is the next, with gravity counted."""
    torque_share: Any
    tool_speed_exceeded: Any
    yaw_deg: Any
    ride_error_mm: Any
    """The farthest from the seat while the gripper opens."""
    retreat_stray_mm: Any
    """The farthest to one side of the seat while the tool rises."""
    home_error_deg: Any
    home_speed_deg_s: Any
    inserted: Any
    """Whether the bottle is seated at the end of the motion, whatever follows."""
    cleared: Any
    """Whether the tool rose clear of the bottle, and kept clear."""
    returned: Any
    complete: Any
    """All of that, with no limit broken, and no touch that the cell does not allow."""
    struck_neighbour: Any = False
    """Whether anything met another socket, its bottle, or the bottle that was released."""
    neighbour_gap_mm: Any = np.inf
    """The least gap from the tool to wherever a neighbour can stand, from the lowest pitch up."""
    peak_power_w: Any = 0.0
    peak_momentum_kg_m_s: Any = 0.0

    @property
    def entered_lane(self) -> Any:
        """Whether the tool would have met a neighbour at some gap, if not at this episode's."""
        return self.neighbour_gap_mm < 0

    @property
    def failed(self) -> Any:
        """Whether a limit was broken, or the arm struck anything but the served socket."""
        struck = self.struck_belt | self.struck_self | self.struck_obstacle | self.struck_neighbour
        struck |= self.entered_lane
        return self.range_exceeded | self.speed_exceeded | self.tool_speed_exceeded | struck


def episode_metrics(workcell: Workcell, trace: Trace) -> EpisodeMetrics:
    """Error, tilt, yaw and slip when the bottle is due. Peaks and contacts at any time."""
    arm, ride = workcell.arm, slice(trace.seated, trace.released + 1)
    offset_mm, axes = 1000 * (trace.tip - trace.seat)[ride], trace.axes[ride]
    tilt_deg = np.degrees(np.arctan2(np.hypot(*axes.T[:2]), -axes[:, 2]))
    sideways_mm = 1000 * workcell.socket.clearance + SEATED_SIDEWAYS_MM
    seated = (abs(offset_mm[:, 2]) <= SEATED_HEIGHT_MM) & (tilt_deg <= SEATED_TILT_DEG)
    seated &= np.hypot(*offset_mm.T[:2]) <= sideways_mm
    # A held torque makes the acceleration jump, so jerk only has a meaning at the control rate.
    speeds = trace.qvel[:: (len(trace.time) - 1) // workcell.cycle_steps]
    jerk = np.diff(speeds, n=2, axis=0) / workcell.control_step**2
    low, high = arm.joint_range.T
    tool_speed = trace.tool_speed.max()
    hold = (len(trace.time) - 1) // len(trace.load)
    middles = slice(hold // 2, -1, hold)  # of the steps, each of which has one load
    power, momentum = power_and_momentum(arm, trace.qpos[middles], trace.qvel[middles], trace.load)
    home_error, home_speed = abs(trace.qpos[-1] - workcell.home).max(), abs(trace.qvel[-1]).max()
    stray, cleared = _retreat(workcell.cycle, trace) if workcell.cycle else (0.0, True)
    figures = EpisodeMetrics(
        error_mm=np.linalg.norm(offset_mm[0]),
        tilt_deg=tilt_deg[0],
        slip_mm_s=1000 * np.linalg.norm(trace.relative_velocity),
        peak_force_n=trace.socket_force.max(),
        peak_joint_speed_deg_s=np.degrees(abs(trace.qvel).max()),
        peak_torque_nm=abs(trace.torque).max(),
        jerk_rad_s3=np.sqrt(np.mean(jerk**2)),
        seated=seated.all(),
        touched=any(contacts.any() for contacts in trace.touches.values()),
        range_exceeded=((trace.qpos < low) | (trace.qpos > high)).any(),
        speed_exceeded=(abs(trace.qvel) > arm.speed_limit).any(),
        struck_belt=trace.touches["belt"].any(),
        struck_self=trace.touches["self"].any(),
        struck_obstacle=trace.touches["obstacle"].any(),
        peak_tool_speed_mm_s=1000 * tool_speed,
        joint_speed_share=(abs(trace.qvel) / arm.speed_limit).max(),
        torque_share=(abs(trace.load) / arm.torque_limit).max(),
        tool_speed_exceeded=tool_speed > (workcell.tool_speed_limit or np.inf),
        yaw_deg=np.degrees(abs(trace.yaw_error[trace.seated])),
        ride_error_mm=np.linalg.norm(offset_mm, axis=1).max(),
        retreat_stray_mm=1000 * stray,
        home_error_deg=np.degrees(home_error),
        home_speed_deg_s=np.degrees(home_speed),
        inserted=seated[0],
        cleared=cleared,
        returned=not workcell.cycle
        or (home_error <= workcell.start_noise and home_speed <= REST_SPEED),
        complete=False,
        struck_neighbour=trace.touches["neighbour"].any(),
        neighbour_gap_mm=1000 * _lane_gap(workcell, trace) if workcell.belt.pitch else np.inf,
        peak_power_w=power.max(),
        peak_momentum_kg_m_s=momentum.max(),
    )
    clean = not figures.failed and (workcell.tolerances.touch or not figures.touched)
    return figures._replace(complete=clean and figures.seated and cleared and figures.returned)


def stack_metrics(episodes: list[EpisodeMetrics]) -> EpisodeMetrics:
    """The figures of several episodes, as arrays."""
    return EpisodeMetrics(*map(np.array, zip(*episodes, strict=True)))


def _lane_gap(workcell: Workcell, trace: Trace) -> float:
    """Return the tool's least gap to the lane in metres, which is negative inside it.

    A cycle ends with the next bottle in the gripper, and the released one must pass that.
    """
    offset = trace.tip - trace.seat
    discs = tool_discs(workcell)
    gaps: list[Gap] = []
    for name, disc in discs.items():
        rows = slice(trace.released + 1 if name == "bottle" else None)
        gaps += lane_gaps(workcell, disc, offset[rows], trace.axes[rows], trace.seat[rows])
    if workcell.cycle:
        last = offset[-1], trace.axes[-1], trace.seat[-1]
        gaps += lane_gaps(workcell, discs["bottle"], *last, pitch=0.0)
    return min(np.maximum(*gap).min() for gap in gaps)


def _retreat(cycle: Cycle, trace: Trace) -> tuple[float, bool]:
    """How far the tool strays sideways until it has risen, and whether it clears the bottle."""
    offset = (trace.tip - trace.seat)[trace.released :]
    sideways, high = np.hypot(*offset.T[:2]), offset[:, 2] >= cycle.retreat
    risen = np.logical_or.accumulate(high)
    stray = sideways[~risen].max(initial=0)
    came_back = (risen & ~high & (sideways < KEEP_OUT)).any()
    return stray, bool(risen[-1] and stray <= cycle.jaw_clearance and not came_back)
