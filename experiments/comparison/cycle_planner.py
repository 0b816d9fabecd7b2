"""A whole cycle from Ruckig and inverse kinematics, for an arm that takes joint targets.

The fields of `LegSettings` and `CycleSettings` are also the keys of the stored settings.
"""

from typing import NamedTuple

import numpy as np
import ruckig

from comparison.pipeline import UP, VERTICAL_SPEED_LIMIT
from mjx_insert.cell.episodes import working_mass
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.estimator import track_seat
from mjx_insert.controller.features import Observation
from mjx_insert.controller.interfaces import JointReference, advance_reference, observe_arm
from mjx_insert.controller.policy import initial_memory
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state, tool_heading, yaw_error
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.robot.arm import mass_matrix


class LegSettings(NamedTuple):
    """The settings that shape one leg of the cycle: the way to the seat, or the way home."""

    tool_share: float
    """The fraction of the tool's speed limit that the base joint's motion may use."""
    joint_share: float
    """The fraction of each joint's speed limit that the swing may use."""
    acceleration: float
    """The swing's acceleration, as a fraction of what each joint's torque limit allows."""
    braking: float
    """The swing's deceleration, as a fraction of what each joint's torque limit allows."""
    ramp: float
    """The time in seconds for the swing to reach full acceleration, which sets its jerk."""
    stroke_acceleration: float
    """The vertical stroke's acceleration, in m/s²."""
    stroke_braking: float
    """The vertical stroke's deceleration, in m/s²."""
    stroke_ramp: float
    """The time in seconds for the stroke to reach full acceleration."""
    lead: float
    """The time in seconds by which the descent ends early, or the rise begins early."""
    sharpening: float
    """The factor in s² on the acceleration that is taken off the targets, to undo servo lag."""
    feedforward: float
    """The fraction of the nominal arm's deflection under acceleration that the targets add."""


class CycleSettings(NamedTuple):
    """All the tuned settings of a `CyclePlanner`."""

    inward: LegSettings
    """The settings of the way to the seat."""
    homeward: LegSettings
    """The settings of the way home."""
    offset_gain: float
    """The fraction of the arm's estimated offset that is taken off the targets."""
    via_height: float
    """The height above the seat at which the swing home begins, in m."""


class Move:
    """One Ruckig trajectory that ends at rest. It has no waypoints, so it is calculated locally."""

    def __init__(
        self,
        start: np.ndarray,
        start_speed: np.ndarray,
        goal: np.ndarray,
        *,
        min_speed: np.ndarray,
        max_speed: np.ndarray,
        acceleration: np.ndarray | float,
        braking: np.ndarray | float,
        ramp: float,
    ) -> None:
        axes = len(start)
        forward = goal > start
        request = ruckig.InputParameter(axes)
        request.current_position = list(start)
        request.current_velocity = list(start_speed)
        request.target_position = list(goal)
        request.min_velocity = list(min_speed)
        request.max_velocity = list(max_speed)
        request.max_acceleration = list(np.where(forward, acceleration, braking))
        request.min_acceleration = list(-np.where(forward, braking, acceleration))
        request.max_jerk = list(np.maximum(acceleration, braking) / ramp * np.ones(axes))
        self.trajectory = ruckig.Trajectory(axes)
        ruckig.Ruckig(axes).calculate(request, self.trajectory)
        self.duration: float = self.trajectory.duration

    def at(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and the accelerations at a time in seconds from the start."""
        position, _, acceleration = self.trajectory.at_time(max(time, 0))
        return np.array(position), np.array(acceleration)


class CyclePlanner:
    """A controller whose joint targets are the pose above the moving seat plus a joint-space swing.

    The stroke, which is the height above the seat, overlaps the swing, so the arm never stops at a
    via point. The seat's filter and the estimates of latency and offset are our controller's.
    """

    def __init__(self, workcell: Workcell, settings: CycleSettings) -> None:
        self.workcell = workcell
        self.settings = settings
        self.arm = workcell.arm
        self.config = make_config(workcell)
        assert self.config.servo is not None
        assert self.config.tracker is not None
        self.servo = self.config.servo
        self.tracker = self.config.tracker
        self.duration = workcell.duration
        self.release_time = (workcell.held_steps - workcell.steps) * workcell.control_step
        mass = working_mass(workcell)
        self.full_acceleration = self.arm.torque_limit / mass.diagonal()
        self.deflection = deflection_matrix(workcell, mass, gears=True)

    def reset(self) -> None:
        """Clear the estimates and the plan, for a new episode."""
        memory = initial_memory(self.config)
        assert memory is not None
        assert isinstance(memory.interface, JointReference)
        self.seat = memory.seat
        self.reference = memory.interface
        self.swing_start = 0.0
        # The seat's position and yaw at the moment when the arm stopped following it.
        self.departure: tuple[np.ndarray, float] | None = None

    def __call__(
        self,
        qpos: np.ndarray,
        qvel: np.ndarray,
        target_pos: np.ndarray,
        target_vel: np.ndarray,
        time: float,
        target_yaw: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Return the joint targets in rad."""
        arguments = (qpos, qvel, target_pos, target_vel, time, target_yaw)
        observation = Observation(*map(np.asarray, arguments))
        started = np.minimum(self.seat.samples, 1)
        self.seat = track_seat(self.tracker, self.config.yaw, self.seat, observation)
        reference = observe_arm(self.reference, observation.qpos, started)

        # A new target counts from the next step on, and the arm trails it by the latency.
        step = float(self.servo.step)
        lookahead = float(step + self.servo.latency + reference.extra_latency[0])
        seat_acceleration = self.seat.acceleration * self.tracker.direction
        mean_velocity = self.seat.velocity + lookahead / 2 * seat_acceleration
        point = np.asarray(self.seat.position + lookahead * mean_velocity)
        if not started:
            self._plan(observation.qpos, point - step * np.asarray(self.seat.velocity))

        since_due = float(time) + lookahead - self.duration
        leg, targets, acceleration = self._motion(point, float(time) + step, since_due)
        targets -= leg.sharpening * acceleration + self.settings.offset_gain * reference.offset
        self.reference = advance_reference(self.servo, reference, targets)
        return targets + leg.feedforward * self.deflection @ acceleration

    def _seat_yaw(self) -> float:
        """Return the socket's estimated yaw in rad."""
        assert self.seat.yaw is not None
        return float(self.seat.yaw[0])

    def _plan(self, qpos: np.ndarray, point: np.ndarray) -> None:
        """Plan the swing to the seat at `point`, and both strokes."""
        chain = self.arm.chain
        tip = tip_state(chain, forward_kinematics(chain, qpos), qpos)
        self.start_height = tip.position[2] - point[2]
        self.pose = qpos
        for _ in range(6):
            belt_qvel, _ = self._newton_step(point + self.start_height * UP, self._seat_yaw())
        # In the seat's frame, the arm starts with the opposite of the belt's speed.
        self.swing = self._swing(
            self.settings.inward,
            point,
            start=qpos - self.pose,
            start_speed=-belt_qvel,
            goal=np.zeros_like(qpos),
            frame_speed=belt_qvel,
        )
        self.descent = _stroke(self.settings.inward, self.start_height, 0.0)
        self.rise = _stroke(self.settings.homeward, 0.0, self.start_height)

    def _motion(
        self, point: np.ndarray, time: float, since_due: float
    ) -> tuple[LegSettings, np.ndarray, np.ndarray]:
        """Return the current leg, and the joints' angles and accelerations.

        Args:
            point: The seat's predicted position in m.
            time: The time in seconds at which to sample the swing.
            since_due: The seconds since the bottle was due in its seat, which time the strokes.
        """
        step = self.workcell.control_step
        rise_time = since_due - self.release_time + self.settings.homeward.lead
        if rise_time < 0:
            leg = self.settings.inward
            stroke = self.descent.at(since_due + leg.lead + self.descent.duration)
        else:
            leg = self.settings.homeward
            stroke = self.rise.at(rise_time)
        (height,), (vertical_acceleration,) = stroke
        point, yaw = self.departure or (point, self._seat_yaw())
        belt_qvel, up_qvel = self._newton_step(point + height * UP, yaw)
        stroke_acceleration = vertical_acceleration * up_qvel

        if rise_time > 0 and not self.departure:
            (next_height,), _ = self.rise.at(rise_time + step)
            climb = next_height - height + 1e-9
            steps_to_via = max(self.settings.via_height - height, 0) / climb
            if steps_to_via < 1:
                wait = steps_to_via * step
                self._depart(point + wait * self.seat.velocity, belt_qvel, time + wait)
                return leg, self.pose.copy(), stroke_acceleration
        swing, swing_acceleration = self.swing.at(time - self.swing_start)
        return leg, self.pose + swing, swing_acceleration + stroke_acceleration

    def _depart(self, point: np.ndarray, belt_qvel: np.ndarray, time: float) -> None:
        """Leave the seat's frame at this point and time, and plan the swing home."""
        self.departure = (point, self._seat_yaw())
        self.swing_start = time
        # The swing must end at home once the rise is over, so solve for the pose at its top.
        current_pose = self.pose
        for _ in range(4):
            self._newton_step(point + self.start_height * UP, self._seat_yaw())
        to_home = self.workcell.home - self.pose
        self.pose = current_pose
        zero = np.zeros_like(current_pose)
        self.swing = self._swing(
            self.settings.homeward,
            point,
            start=zero,
            start_speed=belt_qvel,
            goal=to_home,
            frame_speed=zero,
        )

    def _swing(
        self,
        leg: LegSettings,
        point: np.ndarray,
        *,
        start: np.ndarray,
        start_speed: np.ndarray,
        goal: np.ndarray,
        frame_speed: np.ndarray,
    ) -> Move:
        """Plan a swing that keeps the speed limits when it is added to `frame_speed`, in rad/s."""
        limit = leg.joint_share * self.arm.speed_limit
        tool_speed = leg.tool_share * (self.workcell.tool_speed_limit or np.inf)
        radius = np.hypot(point[0], point[1])
        limit[0] = min(limit[0], tool_speed / radius)
        return Move(
            start,
            start_speed,
            goal,
            min_speed=-limit - frame_speed,
            max_speed=limit - frame_speed,
            acceleration=leg.acceleration * self.full_acceleration,
            braking=leg.braking * self.full_acceleration,
            ramp=leg.ramp,
        )

    def _newton_step(self, point: np.ndarray, yaw: float) -> tuple[np.ndarray, np.ndarray]:
        """Move `pose` one Newton step toward an upright bottle at a point and a yaw.

        Returns:
            The joint speeds in rad/s that follow the belt, and those that rise at 1 m/s.
        """
        frames = forward_kinematics(self.arm.chain, self.pose)
        # A unit speed of each joint in turn gives the rows of the transposed Jacobian.
        tip = tip_state(self.arm.chain, frames[None], np.eye(len(self.pose)))
        inverse = np.linalg.inv(np.concatenate([tip.velocity, tip.angular_velocity], 1))
        axis_x, axis_y, _ = tip.axis[0]
        turn = yaw_error(tool_heading(self.arm.heading, frames), yaw)
        error = np.concatenate([point - tip.position[0], [-axis_y, axis_x, -turn]])
        self.pose = self.pose + np.clip(error @ inverse, -0.5, 0.5)
        belt_qvel, up_qvel = np.array([self.seat.velocity, UP]) @ inverse[:3]
        return belt_qvel, up_qvel


def deflection_matrix(workcell: Workcell, mass: np.ndarray, *, gears: bool) -> np.ndarray:
    """Return the matrix in s² from the joints' accelerations to the arm's elastic deflection.

    The servo yields to the inertia that it does not model. The gears yield to that of the links,
    which is left out unless `gears` is true.
    """
    stiffness, _ = workcell.servo_gains
    modelled_mass = np.diag(mass_matrix(workcell.arm, workcell.home).diagonal())
    link_mass = mass - np.diag(workcell.arm.model.dof_armature)
    flexible = workcell.gears.flexible
    deflection = (mass - modelled_mass) / stiffness[:, None]
    if gears:
        deflection[flexible] += link_mass[flexible] / workcell.gears.stiffness[flexible, None]
    return deflection


def _stroke(leg: LegSettings, start: float, goal: float) -> Move:
    """Plan a vertical motion from rest to rest, between two heights above the seat in m."""
    speed_limit = np.array([VERTICAL_SPEED_LIMIT])
    return Move(
        np.array([start]),
        np.zeros(1),
        np.array([goal]),
        min_speed=-speed_limit,
        max_speed=speed_limit,
        acceleration=leg.stroke_acceleration,
        braking=leg.stroke_braking,
        ramp=leg.stroke_ramp,
    )
