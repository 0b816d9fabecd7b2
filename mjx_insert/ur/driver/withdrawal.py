"""The retract motion of a stop: follow the socket, rise straight up, and end clear of every bottle.

In a tray, a slot takes the place of the socket, on a belt that stands still. No network takes part.
The joint targets are steered from the encoder and the arm's kinematics.
"""

import math

import numpy as np

from mjx_insert.cell.episodes import working_mass
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import gravity_torque, tool_heading
from mjx_insert.ur import clearance, motions
from mjx_insert.ur.tool import UP, Joints, Point, ToolState, Twist, tool_at, translate_tool
from mjx_insert.ur.tracking.belt import BeltMotion
from mjx_insert.ur.tracking.selector import SocketPose

RISE_SPEED = 0.4  # m/s
_RISE_ACCELERATION = 3.0  # m/s^2, which is gentle enough to keep the bottle straight in its bore
_BRAKING = 16.0  # m/s^2 of the tip, if the torque limits allow it
_TURN_BRAKING = 30.0  # rad/s^2 of the tool
_APPROACH = 0.4  # the fraction of `_BRAKING` and `_TURN_BRAKING` that an approach plans to use
_CAPTURE = 0.025  # m from the socket's axis, within which the tool is brought onto it
_RESPONSE = 0.008  # s, the time constant of the velocity control
_LIMIT_FRACTION = 0.85  # of each joint's torque and speed limits
_HARDEST = 9.0  # m/s^2, the hardest braking that is used to stop a bottle above the mouth
_MOUTH_MARGIN = 0.003  # m above the socket's mouth at which a descending bottle is stopped
_SEAT_MARGIN = 0.002  # m above the seat at which a bottle is stopped if it must enter the socket
_OVERSHOOT = 0.002  # m by which the rise aims above the height that is clear


class Withdrawal:
    """The Cartesian velocity control of a withdrawal, starting from the last joint targets.

    Args:
        workcell: The cell.
        pose: The pose of the socket that the tool may be in.
        tick: The period of the robot's control loop, in seconds.
        top_speed: The tool's highest speed relative to the socket, in m/s.
        depth: The height of the mouth above the seat in metres, if it is not the socket's.
    """

    def __init__(
        self,
        workcell: Workcell,
        pose: SocketPose,
        tick: float,
        top_speed: float = math.inf,
        depth: float | None = None,
    ) -> None:
        self._workcell = workcell
        self._socket_pose = pose
        self._tick = tick
        self._response = max(_RESPONSE, 2 * tick)
        self._top_speed = top_speed
        self._direction = workcell.belt.axes[:, 0]
        self._mass = working_mass(workcell)
        self._link_mass = self._mass - np.diag(workcell.arm.model.dof_armature)
        stiffness = workcell.gears.stiffness
        self._compliance = 1 / np.where(stiffness > 0, stiffness, math.inf)
        self._level = clearance.clear_level(workcell)
        self._depth = workcell.socket.depth if depth is None else depth

    def is_clear(self, targets: Joints, speed: Joints) -> bool:
        """Return whether the tool is clear of the bottles, and stays so if it brakes now."""
        poses = np.linspace(targets, _stopping_pose(targets, speed), 3)
        gaps = clearance.tool_clearance(self._workcell, poses)
        return bool(gaps.min() >= clearance.MARGIN)

    def is_blocked(self, targets: Joints, speed: Joints) -> bool:
        """Return whether a rising tool must brake now, before an obstacle or a joint's limit."""
        workcell = self._workcell
        if tool_at(workcell, targets).jacobian[2] @ speed <= 0:
            return False
        ahead = _stopping_pose(targets, 1.2 * speed) + 4 * self._tick * speed
        if clearance.exceeds_joint_range(workcell, ahead):
            return True
        return bool(workcell.obstacles and clearance.find_collision(workcell, ahead[None]))

    def next_speed(
        self, targets: Joints, speed: Joints, belt: BeltMotion, latency: float, rising: bool
    ) -> Joints:
        """Return the rate of the joint targets in the next tick, in rad/s.

        Args:
            targets: The last joint targets, in radians.
            speed: The rate of those targets, in rad/s.
            belt: The belt's motion now.
            latency: The time by which the arm trails its targets, in seconds.
            rising: False while the gripper opens, when the tool must stay at the seat's height.
        """
        tool = tool_at(self._workcell, targets)
        twist = tool.jacobian @ speed
        lead = latency - self._tick  # since `targets` are one tick old
        seat = self._seat_ahead(belt, latency)
        belt_speed = belt.speed + (lead + self._response) * belt.acceleration
        upward = self._upward_acceleration(tool, seat, twist[2], rising)
        wanted = self._centering(tool, seat + self._gear_deflection(tool, upward))
        wanted[:3] += belt_speed * self._direction
        acceleration = (wanted - twist) / self._response
        acceleration[:2] = _clip_norm(acceleration[:2], _BRAKING)
        acceleration[2] = upward
        acceleration[3:] = _clip_norm(acceleration[3:], _TURN_BRAKING)
        change = tool.joint_speeds(twist + self._tick * acceleration) - speed
        speed = speed + self._within_torque_limits(tool, change)
        excess = (abs(speed) / self._workcell.arm.speed_limit).max()
        return speed / max(excess, 1)

    def compensate_lag(
        self, targets: Joints, speed: Joints, belt: BeltMotion, latency: float, extra_lag: float
    ) -> Joints:
        """Return the joint targets to send when speed scaling adds a lag to the servo.

        The targets are led along the belt, so that the tool keeps up with the socket. They are led
        downward too, since a descent that the lag brakes abruptly shakes the bottle against its
        bore. That lead never passes the height at which the descent would stop anyway.

        Args:
            targets: The planned joint targets, in radians.
            speed: The rate of those targets, in rad/s.
            belt: The belt's motion now.
            latency: The time by which the arm trails its targets at full speed, in seconds.
            extra_lag: The lag that speed scaling adds, in seconds.
        """
        if not extra_lag:
            return targets
        # The planned targets already move at the speed that the belt will have after the latency.
        downstream = extra_lag * (belt.speed + latency * belt.acceleration)
        tool = tool_at(self._workcell, targets)
        descent = max(-float(tool.jacobian[2] @ speed), 0)
        braking = self._upward_limit(tool.position - self._seat_ahead(belt, latency), -descent)
        downward = min(extra_lag * descent, descent**2 / (2 * braking))
        return translate_tool(self._workcell, targets, downstream * self._direction - downward * UP)

    def _seat_ahead(self, belt: BeltMotion, latency: float) -> Point:
        """Return the seat's position, in metres, when the last targets will have taken effect."""
        lead = latency - self._tick  # since those targets are one tick old
        # To second order, this inverts a short delay and the servo's critically damped filter.
        travel = belt.travel + lead * belt.speed + latency**2 / 3 * belt.acceleration
        return self._socket_pose.origin + travel * self._direction

    def _centering(self, tool: ToolState, seat: Point) -> Twist:
        """Return the twist, relative to the socket, that aligns the tool with the socket's axis.

        The twist is zero if the tip is farther than `_CAPTURE` from the axis.
        """
        wanted = np.zeros(6)
        offset = (seat - tool.position)[:2]
        if math.hypot(*offset) < _CAPTURE:
            wanted[:2] = _clip_norm(self._approach(offset, _BRAKING), self._top_speed / 2)
            wanted[3:] = self._approach(self._misalignment(tool), _TURN_BRAKING)
        return wanted

    def _gear_deflection(self, tool: ToolState, upward: float) -> Point:
        """Return the tip's lag from gear compliance, in m, at an `upward` acceleration in m/s^2."""
        torque = self._link_mass @ tool.joint_speeds(np.r_[upward * UP, 0, 0, 0])
        return tool.jacobian[:3] @ (self._compliance * torque)

    def _upward_acceleration(
        self, tool: ToolState, seat: Point, vertical_speed: float, rising: bool
    ) -> float:
        """Return the vertical acceleration, in m/s^2, to rise clear or hold the seat's height."""
        if rising:
            tilt_margin = math.hypot(*tool.axis[:2]) * self._workcell.socket.outer_radius
            goal = self._level + clearance.MARGIN + 2 * tilt_margin + _OVERSHOOT
            remaining = max(goal - tool.position[2], 0)
            wanted = min(math.sqrt(2 * _RISE_ACCELERATION * remaining), RISE_SPEED, self._top_speed)
        else:
            wanted = self._approach(seat[2:] - tool.position[2:], _BRAKING)[0]
        limit = self._upward_limit(tool.position - seat, vertical_speed)
        return min(max((wanted - vertical_speed) / self._response, -_RISE_ACCELERATION), limit)

    def _upward_limit(self, offset: Point, vertical_speed: float) -> float:
        """Return the upward acceleration that may be used, in m/s^2.

        Hard braking bends the gears, which moves the tool sideways by more than a bore's clearance.
        So a bottle that cannot stop above the mouth goes on in, and uses the whole depth to stop.
        """
        if vertical_speed >= 0:
            return _RISE_ACCELERATION
        if math.hypot(*offset[:2]) >= _CAPTURE:
            return _BRAKING
        above_mouth = offset[2] - self._depth - _MOUTH_MARGIN
        needed = vertical_speed**2 / (2 * max(above_mouth, 1e-9))
        if needed > _HARDEST:
            needed = vertical_speed**2 / (2 * max(offset[2] - _SEAT_MARGIN, 1e-9))
        return min(max(1.05 * needed, _RISE_ACCELERATION), _BRAKING)

    def _approach(self, error: np.ndarray, braking: float) -> np.ndarray:
        """Return the velocity that removes an error soonest, and arrives at rest."""
        arriving = math.sqrt(2 * _APPROACH * braking * np.linalg.norm(error))
        return _clip_norm(error / (3 * self._response), arriving)

    def _misalignment(self, tool: ToolState) -> Point:
        """Return the rotation vector, in rad, that sets the bottle upright at the socket's yaw."""
        workcell = self._workcell
        turn = np.array([-tool.axis[1], tool.axis[0], 0.0])
        if workcell.socket.yaw:
            x, y = tool_heading(workcell.arm.heading, tool.frames)
            error = self._socket_pose.yaw - math.atan2(y, x)
            # A tracker's yaw may count more turns than `unwrap_angle` takes off.
            turn += math.remainder(error, workcell.socket.yaw_period) * UP
        return turn

    def _within_torque_limits(self, tool: ToolState, change: Joints) -> Joints:
        """Return one tick's change of the joint speeds, scaled down to fit the torque limits."""
        arm = self._workcell.arm
        torque = self._mass @ change / self._tick
        gravity_load = np.sign(torque) * gravity_torque(arm.weights, tool.frames)
        available = np.maximum(_LIMIT_FRACTION * arm.torque_limit - gravity_load, 1e-3)
        return change / max((abs(torque) / available).max(), 1)


def prepare_withdrawal(workcell: Workcell) -> None:
    """Fill the caches that a withdrawal reads, since filling them in mid-cycle takes many ticks."""
    working_mass(workcell)
    clearance.tool_clearance(workcell, workcell.home)
    clearance.find_collision(workcell, workcell.home[None])


def _stopping_pose(targets: Joints, speed: Joints) -> Joints:
    """Return the pose at which the joint targets come to rest if they brake now."""
    return targets + speed * abs(speed).max() / (2 * motions.BRAKING)


def _clip_norm(vector: np.ndarray, length: float) -> np.ndarray:
    """Return a vector that is scaled down to this length, if it is longer."""
    return vector * min(length / max(math.sqrt(vector @ vector), 1e-12), 1)
