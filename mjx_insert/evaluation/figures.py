"""What is measured of one episode."""

from typing import Any, NamedTuple

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.evaluation.simulator import Trace

SEATED_HEIGHT_MM = 1.1
SEATED_SIDEWAYS_MM = 0.1  # beyond the clearance
SEATED_TILT_DEG = 1.0


class Figures(NamedTuple):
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
    touched: Any
    range_exceeded: Any
    speed_exceeded: Any
    struck_belt: Any
    struck_self: Any
    struck_obstacle: Any

    @property
    def failed(self) -> Any:
        """Whether a joint limit was broken, or the arm struck the belt, itself or an obstacle."""
        struck = self.struck_belt | self.struck_self | self.struck_obstacle
        return self.range_exceeded | self.speed_exceeded | struck


def figures_of(workcell: Workcell, trace: Trace) -> Figures:
    """Error, tilt and slip at the last step. Peaks and contacts over every physics step."""
    arm, offset_mm = workcell.arm, 1000 * trace.offset
    tilt_deg = np.degrees(np.arctan2(np.hypot(*trace.axis[:2]), -trace.axis[2]))
    # A held torque makes the acceleration jump, so jerk only has a meaning at the control rate.
    speeds = trace.qvel[:: (len(trace.time) - 1) // workcell.steps]
    jerk = np.diff(speeds, n=2, axis=0) / workcell.control_step**2
    low, high = arm.joint_range.T
    return Figures(
        error_mm=np.linalg.norm(offset_mm),
        tilt_deg=tilt_deg,
        slip_mm_s=1000 * np.linalg.norm(trace.relative_velocity),
        peak_force_n=trace.socket_force.max(),
        peak_joint_speed_deg_s=np.degrees(abs(trace.qvel).max()),
        peak_torque_nm=abs(trace.torque).max(),
        jerk_rad_s3=np.sqrt(np.mean(jerk**2)),
        seated=abs(offset_mm[2]) <= SEATED_HEIGHT_MM
        and np.hypot(*offset_mm[:2]) <= 1000 * workcell.socket.clearance + SEATED_SIDEWAYS_MM
        and tilt_deg <= SEATED_TILT_DEG,
        touched=any(contacts.any() for contacts in trace.touches.values()),
        range_exceeded=((trace.qpos < low) | (trace.qpos > high)).any(),
        speed_exceeded=(abs(trace.qvel) > arm.speed_limit).any(),
        struck_belt=trace.touches["belt"].any(),
        struck_self=trace.touches["self"].any(),
        struck_obstacle=trace.touches["obstacle"].any(),
    )
