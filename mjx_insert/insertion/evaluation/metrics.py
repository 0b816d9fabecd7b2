"""What is measured of one scored episode, and the rules by which it is seated or complete."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import pick_yaw
from mjx_insert.cell.transfers import empty_tool_height
from mjx_insert.cell.workcell import KEEP_OUT, Cycle, Workcell
from mjx_insert.geometry.kinematics import Joints, cross, forward_kinematics, joint_axes
from mjx_insert.insertion.evaluation.clearances import lane_gap, tray_gap
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.robot.arm import Arm
from mjx_insert.robot.description import BUILT_IN_ROBOTS, Robot

SEATED_HEIGHT_MM = 1.1
"""The largest vertical distance from the seat at which a bottle counts as seated, in mm."""
SEATED_SIDEWAYS_MM = 0.1
"""How far beyond the socket's clearance a seated bottle may be off centre, in mm."""
SEATED_TILT_DEG = 1.0
"""The largest tilt at which a bottle counts as seated, in degrees."""
REST_SPEED = np.radians(3)
"""The joint speed in rad/s up to which an arm is at rest."""
GRIP_ERROR_MM = 1.0
"""The largest distance of the tip from the next bottle's base while the gripper closes, in mm."""
GRIP_YAW_DEG = 1.0
"""The largest error of the tool's yaw while the gripper closes, in degrees."""


class EpisodeMetrics[Number, Flag](NamedTuple):
    """The metrics of one episode, or arrays of them with one entry for each episode."""

    error_mm: Number
    """The distance from the bottle's base to the seat when it is due there."""
    tilt_deg: Number
    """The bottle's tilt when it is due in its seat."""
    slip_mm_s: Number
    """The bottle's speed relative to the socket when it is due in its seat."""
    peak_force_n: Number
    """The largest net force on the socket."""
    peak_joint_speed_deg_s: Number
    """The largest speed of any joint."""
    peak_torque_nm: Number
    """The largest torque of any joint, without gravity."""
    jerk_rad_s3: Number
    """The root mean square of the jerk, over joints and control steps."""
    seated: Flag
    """Whether the bottle is seated when it is due, and in a cycle until the gripper has let go."""
    touched: Flag
    """Whether there was any contact: with socket, belt, obstacle, neighbour, tray or itself."""
    range_exceeded: Flag
    """Whether a joint left its range."""
    speed_exceeded: Flag
    """Whether a joint exceeded its speed limit."""
    struck_belt: Flag
    """Whether the arm or the bottle collided with the belt."""
    struck_self: Flag
    """Whether the arm collided with itself."""
    struck_obstacle: Flag
    """Whether the arm or the bottle collided with an obstacle."""
    peak_tool_speed_mm_s: Number
    """The peak speed of the tip or of the flange, whichever is higher."""
    joint_speed_share: Number
    """The largest fraction of its speed limit that any joint reaches."""
    torque_share: Number
    """The largest fraction of its torque limit that any joint reaches, with gravity counted."""
    tool_speed_exceeded: Flag
    """Whether the tool exceeded its speed limit."""
    yaw_deg: Number
    """The magnitude of the bottle's yaw error when it is due in its seat."""
    ride_error_mm: Number
    """The bottle's largest distance from the seat while the gripper opens."""
    retreat_stray_mm: Number
    """The tool's largest horizontal distance from the seat while it rises after the release.

    With a tray, it is the low, empty tool's distance from the nearer of the two bottles: the one
    that it leaves, and the next one.
    """
    home_error_deg: Number
    """The largest distance of any joint from home at the end, or zero with a tray."""
    home_speed_deg_s: Number
    """The largest speed of any joint at the end, or zero with a tray."""
    inserted: Flag
    """Whether the bottle is seated when it is due, whatever follows."""
    cleared: Flag
    """Whether the tool rose clear of the bottle, and kept clear."""
    returned: Flag
    """Whether the arm came to rest at home, or with a tray has `gripped` and is at rest."""
    complete: Flag
    """Whether `seated`, `cleared` and `returned` are true, with no failure or forbidden contact."""
    struck_neighbour: Flag
    """Whether anything collided with another socket, its bottle, or the released bottle."""
    neighbour_gap_mm: Number
    """The tool's smallest distance to the neighbours' lane: negative inside, infinite if none."""
    peak_power_w: Number
    """The motors' largest net mechanical power."""
    peak_momentum_kg_m_s: Number
    """The largest linear momentum of the arm with its tool."""
    grip_error_mm: Number
    """The tip's largest distance from the next bottle's base while the gripper closes."""
    grip_yaw_deg: Number
    """The largest magnitude of the tool's yaw error while the gripper closes."""
    end_speed_deg_s: Number
    """The largest speed of any joint at the end, with or without a tray."""
    gripped: Flag
    """Whether both errors of the grip are within their limits. It is true without a tray."""
    struck_tray: Flag
    """Whether anything collided with the tray's plate, a pocket or a bottle in the tray."""
    scraped_pocket: Flag
    """Whether the collision was with the pocket that the bottle left, or the plate around it."""
    tray_gap_mm: Number
    """A lower bound on the tool's distance to the tray's other bottles, or infinite if none."""

    @property
    def entered_lane(self: "EpisodeMetrics") -> Flag:
        """Whether the tool entered the lane, and so would strike a neighbour at some spacing."""
        return self.neighbour_gap_mm < 0

    @property
    def failed(self: "EpisodeMetrics") -> Flag:
        """Whether a limit was broken, or the arm struck anything but the served socket."""
        struck = self.struck_belt | self.struck_self | self.struck_obstacle | self.struck_neighbour
        exceeded = self.range_exceeded | self.speed_exceeded | self.tool_speed_exceeded
        return exceeded | struck | self.struck_tray | self.entered_lane


type BatchMetrics = EpisodeMetrics[np.ndarray, np.ndarray]
"""The metrics of several episodes, as arrays."""


def episode_metrics(workcell: Workcell, rollout: Rollout) -> EpisodeMetrics[float, bool]:
    """Return an episode's metrics: its errors at the seat, and its peaks and contacts overall."""
    arm = workcell.arm
    ride = slice(rollout.seated, rollout.released + 1)
    offset_mm = 1000 * (rollout.tip - rollout.seat)[ride]
    axes = rollout.axes[ride]
    tilt_deg = np.degrees(np.arctan2(np.hypot(*axes.T[:2]), -axes[:, 2]))
    seated = (abs(offset_mm[:, 2]) <= SEATED_HEIGHT_MM) & (tilt_deg <= SEATED_TILT_DEG)
    seated &= np.hypot(*offset_mm.T[:2]) <= 1000 * workcell.socket.clearance + SEATED_SIDEWAYS_MM
    physics_steps = len(rollout.time) - 1
    # A piecewise constant torque makes the acceleration jump, so jerk is only meaningful at the
    # control rate.
    speeds = rollout.qvel[:: physics_steps // workcell.cycle_steps]
    jerk = np.diff(speeds, n=2, axis=0) / workcell.control_step**2
    substeps = physics_steps // len(rollout.load)
    middles = slice(substeps // 2, -1, substeps)  # the middle row of each control step
    power, momentum = power_and_momentum(
        arm, rollout.qpos[middles], rollout.qvel[middles], rollout.load
    )
    low, high = arm.joint_range.T
    joint_speeds = abs(rollout.qvel)
    tool_speed = rollout.tool_speed.max()
    end_speed = joint_speeds[-1].max()
    if workcell.tray:
        home_error = 0.0
        stray, cleared = _empty_flight(workcell, rollout)
        grip_error_mm, grip_yaw_deg = _grip_errors(workcell, rollout)
    else:
        home_error = abs(rollout.qpos[-1] - workcell.home).max()
        stray, cleared = _retreat(workcell.cycle, rollout) if workcell.cycle else (0.0, True)
        grip_error_mm = 0.0
        grip_yaw_deg = 0.0
    gripped = grip_error_mm <= GRIP_ERROR_MM and grip_yaw_deg <= GRIP_YAW_DEG
    has_arrived = gripped and home_error <= workcell.start_noise and end_speed <= REST_SPEED
    touched = {kind: bool(rows.any()) for kind, rows in rollout.touches.items()}
    metrics = EpisodeMetrics[float, bool](
        error_mm=float(np.linalg.norm(offset_mm[0])),
        tilt_deg=tilt_deg[0],
        slip_mm_s=1000 * float(np.linalg.norm(rollout.relative_velocity)),
        peak_force_n=rollout.socket_force.max(),
        peak_joint_speed_deg_s=np.degrees(joint_speeds.max()),
        peak_torque_nm=float(abs(rollout.torque).max()),
        jerk_rad_s3=np.sqrt(np.mean(jerk**2)),
        seated=bool(seated.all()),
        touched=any(touched.values()),
        range_exceeded=bool(((rollout.qpos < low) | (rollout.qpos > high)).any()),
        speed_exceeded=bool((joint_speeds > arm.speed_limit).any()),
        struck_belt=touched["belt"],
        struck_self=touched["self"],
        struck_obstacle=touched["obstacle"],
        peak_tool_speed_mm_s=1000 * tool_speed,
        joint_speed_share=(joint_speeds / arm.speed_limit).max(),
        torque_share=(abs(rollout.load) / arm.torque_limit).max(),
        tool_speed_exceeded=bool(tool_speed > (workcell.tool_speed_limit or np.inf)),
        yaw_deg=np.degrees(abs(rollout.yaw_error[rollout.seated])),
        ride_error_mm=np.linalg.norm(offset_mm, axis=1).max(),
        retreat_stray_mm=1000 * stray,
        home_error_deg=np.degrees(home_error),
        home_speed_deg_s=0.0 if workcell.tray else np.degrees(end_speed),
        inserted=bool(seated[0]),
        cleared=cleared,
        returned=workcell.cycle is None or bool(has_arrived),
        complete=False,
        struck_neighbour=touched["neighbour"],
        neighbour_gap_mm=1000 * lane_gap(workcell, rollout) if workcell.belt.pitch else np.inf,
        peak_power_w=power.max(),
        peak_momentum_kg_m_s=momentum.max(),
        grip_error_mm=grip_error_mm,
        grip_yaw_deg=grip_yaw_deg,
        end_speed_deg_s=np.degrees(end_speed),
        gripped=gripped,
        struck_tray=touched["tray"],
        scraped_pocket=touched["pocket"],
        tray_gap_mm=1000 * tray_gap(workcell, rollout) if workcell.tray else np.inf,
    )
    clean = not metrics.failed and (workcell.tolerances.touch or not metrics.touched)
    return metrics._replace(complete=clean and metrics.seated and cleared and metrics.returned)


def stack_metrics(episodes: list[EpisodeMetrics[float, bool]]) -> BatchMetrics:
    """Return the metrics of several episodes as arrays."""
    return EpisodeMetrics(*map(np.array, zip(*episodes, strict=True)))


class PowerAndMomentum(NamedTuple):
    """The two magnitudes that a Universal Robot's safety system limits, for a state or a batch.

    UR names both limits and publishes no formula, so these are the textbook quantities.
    """

    power: Float[np.ndarray, "*batch"]
    """The motors' net mechanical power, in W."""
    momentum: Float[np.ndarray, "*batch"]
    """The linear momentum of the links, the gripper and the bottle, in kg m/s."""


def has_default_limits(robot: Robot) -> bool:
    """Return whether the arm is known to be sold with UR's limits of power and momentum."""
    return robot.model in BUILT_IN_ROBOTS


def power_and_momentum(arm: Arm, qpos: Joints, qvel: Joints, torque: Joints) -> PowerAndMomentum:
    """Return an arm's power and momentum. `torque` is the motors' torque, gravity included."""
    frames = forward_kinematics(arm.chain, qpos)
    # Each link's mass times its centre of mass is a homogeneous point, and a joint carries the sum
    # of those from its own link on.
    moments = (frames @ arm.weights[..., None])[..., 0] / -arm.model.opt.gravity[2]
    carried = np.flip(np.flip(moments, -2).cumsum(-2), -2)
    levers = carried[..., :3] - carried[..., 3:] * frames[..., :3, 3]
    momentum = (cross(joint_axes(frames), levers) * qvel[..., None]).sum(-2)
    return PowerAndMomentum(abs((torque * qvel).sum(-1)), np.linalg.norm(momentum, axis=-1))


def _retreat(cycle: Cycle, rollout: Rollout) -> tuple[float, bool]:
    """Return how far the tool strays sideways in metres as it rises, and whether it keeps clear."""
    offset = (rollout.tip - rollout.seat)[rollout.released :]
    sideways = np.hypot(*offset.T[:2])
    is_high = offset[:, 2] >= cycle.retreat
    has_risen = np.logical_or.accumulate(is_high)
    stray = sideways[~has_risen].max(initial=0)
    came_back = (has_risen & ~is_high & (sideways < KEEP_OUT)).any()
    return stray, bool(has_risen[-1] and stray <= cycle.jaw_clearance and not came_back)


def _empty_flight(workcell: Workcell, rollout: Rollout) -> tuple[float, bool]:
    """Return how far in metres the empty tool strays while it is low, and whether it keeps clear.

    The distance is from the nearer of the released bottle and the next one. The released bottle may
    stay where the gripper let go of it, or settle in the middle of its socket, so both must hold.
    """
    assert workcell.cycle
    assert rollout.tray
    empty = slice(rollout.released, None)
    tip = rollout.tip[empty]
    offset = (tip - rollout.seat[empty])[:, :2]
    from_released = np.maximum(np.hypot(*offset.T), np.hypot(*(offset - offset[0]).T))
    from_next = np.hypot(*(tip - rollout.tray.pick_pos).T[:2])
    # A corner case's seat may be a little higher than the cell's highest.
    height = max(empty_tool_height(workcell), rollout.seat[0, 2] + workcell.cycle.retreat)
    is_low = tip[:, 2] < height
    stray = np.minimum(from_released, from_next)[is_low].max(initial=0)
    return stray, bool(stray <= workcell.cycle.jaw_clearance and not is_low.all())


def _grip_errors(workcell: Workcell, rollout: Rollout) -> tuple[float, float]:
    """Return the tip's largest error in mm and its yaw's in degrees, while the gripper closes."""
    assert rollout.tray
    closing = slice(rollout.tray.gripping, None)
    distance = np.linalg.norm(rollout.tip[closing] - rollout.tray.pick_pos, axis=1)
    yaw_error = rollout.yaw_from(pick_yaw(workcell), workcell.socket.yaw_period)[closing]
    return 1000 * float(distance.max()), float(np.degrees(abs(yaw_error).max()))
