"""A whole cycle from Ruckig and inverse kinematics, for an arm that takes joint targets."""

from typing import Any, NamedTuple

import numpy as np
import ruckig

from mjx_insert.cell.episodes import working_mass
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.estimator import track_seat
from mjx_insert.controller.features import Observation
from mjx_insert.controller.interfaces import advance_reference, observe_arm
from mjx_insert.controller.policy import initial_memory
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state, tool_heading, yaw_error
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.robot.arm import mass_matrix

_UP = np.array([0.0, 0.0, 1.0])


class Leg(NamedTuple):
    """What shapes the way to the seat, or the way home, in SI units."""

    tool_share: float
    """Of the tool's speed limit, which the base joint may take."""
    joint_share: float
    """Of each joint's speed limit."""
    acceleration: float
    """In the swing, each joint speeds up as it would under this share of its torque limit."""
    braking: float
    ramp: float
    """The time to reach full acceleration, which sets the jerk."""
    stroke_acceleration: float
    stroke_braking: float
    stroke_ramp: float
    lead: float
    """How long before it is due the descent ends, or the rise begins."""
    sharpening: float
    """In s^2. This much of the acceleration is taken off the targets, to undo the servo's lag."""
    feedforward: float
    """The share of the nominal arm's deflection under that acceleration that is added to them."""


class Settings(NamedTuple):
    """All that is tuned."""

    inward: Leg
    homeward: Leg
    offset_gain: float
    """How much of the arm's estimated offset is taken off the targets."""
    via_height: float
    """Above the seat, at which the swing home begins."""


class Move:
    """One Ruckig trajectory that ends at rest. It has no waypoints, so it is calculated locally."""

    def __init__(
        self, start: Any, speed: Any, goal: Any, speeds: Any, rates: Any, ramp: float
    ) -> None:
        """`speeds` are the least and the most. `rates` are the acceleration and the braking."""
        count, forward = len(start), np.greater(goal, start)
        request, self.trajectory = ruckig.InputParameter(count), ruckig.Trajectory(count)
        request.current_position, request.current_velocity = list(start), list(speed)
        request.target_position = list(goal)
        request.min_velocity, request.max_velocity = map(list, speeds)
        request.max_acceleration = list(np.where(forward, *rates))
        request.min_acceleration = list(-np.where(~forward, *rates))
        request.max_jerk = list(np.maximum(*rates) / ramp * np.ones(count))
        ruckig.Ruckig(count).calculate(request, self.trajectory)
        self.duration = self.trajectory.duration

    def at(self, time: float) -> np.ndarray:
        """The position and the acceleration."""
        return np.array(self.trajectory.at_time(max(time, 0))[::2])


class CyclePlanner:
    """The targets are the pose above the moving seat, plus a swing in joint space.

    The stroke, which is the height above the seat, overlaps the swing, so the arm never stops at a
    via point. The seat's filter and the estimates of latency and offset are our controller's.
    """

    def __init__(self, workcell: Workcell, settings: Settings) -> None:
        self.workcell, self.settings, self.arm = workcell, settings, workcell.arm
        self.config: Any = make_config(workcell)
        self.duration = workcell.duration
        self.release = (workcell.held_steps - workcell.steps) * workcell.control_step
        mass, (stiffness, _) = working_mass(workcell), workcell.servo_gains
        self.rates = self.arm.torque_limit / mass.diagonal()
        # The servo gives way to the inertia that it does not know of, and the gears to the links'.
        known = np.diag(mass_matrix(self.arm, workcell.home).diagonal())
        links, gears = mass - np.diag(self.arm.model.dof_armature), workcell.gears
        self.deflection = (mass - known) / stiffness[:, None]
        self.deflection[gears.flexible] += (
            links[gears.flexible] / gears.stiffness[gears.flexible, None]
        )

    def reset(self) -> None:
        memory: Any = initial_memory(self.config)
        self.seat, self.reference = memory
        self.began = 0.0
        self.left: tuple[np.ndarray, float] | None = None

    def __call__(self, *state: Any, target_yaw: Any = 0.0) -> np.ndarray:
        config, observation = self.config, Observation(*map(np.asarray, (*state, target_yaw)))
        begun, time = np.minimum(self.seat.samples, 1), float(observation.time)
        self.seat = seat = track_seat(config.tracker, config.yaw, self.seat, observation)
        reference = observe_arm(self.reference, observation.qpos, begun)
        # A new target counts from the next step on, and the arm trails it by the latency.
        ahead = float(config.servo.step + config.servo.latency + reference.extra_latency[0])
        surge = seat.acceleration * config.tracker.direction
        point = seat.position + ahead * (seat.velocity + ahead / 2 * surge)
        if not begun:
            self._plan(observation.qpos, point - config.servo.step * seat.velocity)
        late = time + ahead - self.duration
        leg, targets, acceleration = self._motion(point, time + config.servo.step, late)
        targets -= leg.sharpening * acceleration + self.settings.offset_gain * reference.offset
        self.reference = advance_reference(config.servo, reference, targets)
        return targets + leg.feedforward * self.deflection @ acceleration

    def _plan(self, qpos: np.ndarray, point: np.ndarray) -> None:
        """The swing to the seat, and both strokes."""
        chain, (inward, homeward, *_) = self.arm.chain, self.settings
        top = tip_state(chain, forward_kinematics(chain, qpos), qpos).position[2] - point[2]
        self.pose, self.top = qpos, top
        for _ in range(6):
            belt, _ = self._follow(point + top * _UP, self.seat.yaw[0])
        # In the seat's frame, the arm starts with the opposite of the belt's speed.
        self.swing = self._swing(inward, point, qpos - self.pose, -belt, 0 * qpos, belt)
        self.descent, self.rise = _stroke(inward, top, 0), _stroke(homeward, 0, top)

    def _motion(self, point: np.ndarray, time: float, late: float) -> tuple[Leg, Any, Any]:
        """The joints' positions and accelerations for the moment `late` after the bottle is due."""
        inward, homeward, _, via_height = self.settings
        rising = late - self.release + homeward.lead
        if rising < 0:
            leg, stroke = inward, self.descent.at(late + inward.lead + self.descent.duration)
        else:
            leg, stroke = homeward, self.rise.at(rising)
        (height,), (lift,) = stroke
        point, yaw = self.left or (point, self.seat.yaw[0])
        belt, up = self._follow(point + height * _UP, yaw)
        if rising > 0 and not self.left:
            gain = self.rise.at(rising + self.workcell.control_step)[0, 0] - height + 1e-9
            if (share := max(via_height - height, 0) / gain) < 1:  # of the next step
                wait = share * self.workcell.control_step
                self._depart(point + wait * self.seat.velocity, belt, time + wait)
                return leg, self.pose.copy(), lift * up
        swing, acceleration = self.swing.at(time - self.began)
        return leg, self.pose + swing, acceleration + lift * up

    def _depart(self, point: np.ndarray, belt: np.ndarray, time: float) -> None:
        """Leaves the seat's frame at this point and time, and plans the swing home."""
        pose, self.left, self.began = self.pose, (point, self.seat.yaw[0]), time
        for _ in range(4):
            self._follow(point + self.top * _UP, self.seat.yaw[0])
        away, self.pose = self.workcell.home - self.pose, pose
        self.swing = self._swing(self.settings.homeward, point, 0 * pose, belt, away, 0 * pose)

    def _swing(
        self, leg: Leg, point: np.ndarray, start: Any, speed: Any, goal: Any, frame: Any
    ) -> Move:
        """`frame` is the joints' speed that the swing is added to."""
        limit = leg.joint_share * self.arm.speed_limit
        tool = leg.tool_share * (self.workcell.tool_speed_limit or np.inf) / np.hypot(*point[:2])
        limit[0] = min(limit[0], tool)
        rates = leg.acceleration * self.rates, leg.braking * self.rates
        return Move(start, speed, goal, (-limit - frame, limit - frame), rates, leg.ramp)

    def _follow(self, point: np.ndarray, yaw: float) -> np.ndarray:
        """Takes `pose` one Newton step toward an upright bottle at a point.

        It returns the joints' speeds that follow the belt, and those that rise at 1 m/s.
        """
        frames = forward_kinematics(self.arm.chain, self.pose)
        tip = tip_state(self.arm.chain, frames[None], np.eye(len(self.pose)))
        turn, (x, y, _) = yaw_error(tool_heading(self.arm.heading, frames), yaw), tip.axis[0]
        inverse = np.linalg.inv(np.concatenate([tip.velocity, tip.angular_velocity], 1))
        change = np.array([*point - tip.position[0], -y, x, -turn]) @ inverse
        self.pose = self.pose + change.clip(-0.5, 0.5)
        return np.array([self.seat.velocity, _UP]) @ inverse[:3]


def _stroke(leg: Leg, start: float, goal: float) -> Move:
    rates = leg.stroke_acceleration, leg.stroke_braking
    return Move([start], [0], [goal], ([-10], [10]), rates, leg.stroke_ramp)
