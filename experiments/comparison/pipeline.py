"""The classical insertion pipeline: inverse kinematics, Ruckig and computed-torque control.

The fields of `PathSettings` and `Gains` are also the keys of the stored settings.
"""

from typing import NamedTuple

import mujoco
import numpy as np
import ruckig
from jaxtyping import Float
from numpy.typing import ArrayLike

from mjx_insert.cell.episodes import Episode, working_mass
from mjx_insert.cell.scene.models import training_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.arm import Arm
from mjx_insert.robot.inverse_kinematics import tip_jacobian

UP = np.array([0.0, 0.0, 1.0])
"""The unit vector of the socket's axis."""
VERTICAL_SPEED_LIMIT = 10.0
"""A limit in m/s for the vertical motion. Ruckig needs one, and this one is never reached."""


class PathSettings(NamedTuple):
    """The settings that shape the planned motion."""

    speed_share: float
    """The fraction of each joint's speed limit that the path may use."""
    torque_share: float
    """Each joint accelerates as it would under this fraction of its torque limit."""
    ramp: float
    """The time in seconds to reach full acceleration, which sets the jerk."""
    height: float
    """The via point's height above the socket's mouth, in m."""
    sink_share: float
    """The downward speed at the via point, as a fraction of the highest that can be stopped."""
    braking: float
    """The acceleration limit of the descent, in m/s²."""
    settling: float
    """The time in seconds between the planned seating and the end of the episode."""


class Gains(NamedTuple):
    """The feedback gains, which all joints share."""

    bandwidth: float
    """The natural frequency of the tracking error, in rad/s."""
    damping: float
    """The damping ratio of the tracking error."""
    observer: float
    """The weight of the newest step in the estimate of friction, load and gain error."""


class JointPath(NamedTuple):
    """The reference at each control step, starting when the first command takes effect."""

    qpos: Float[np.ndarray, "rows joints"]
    """The joint angles in rad."""
    qvel: Float[np.ndarray, "rows joints"]
    """The joint speeds in rad/s."""
    seat_gain: Float[np.ndarray, "rows joints 3"]
    """The change of the joint angles per displacement of the seat from its forecast, in rad/m."""


class _State(NamedTuple):
    """The positions and velocities at one end of a trajectory segment."""

    position: ArrayLike
    velocity: ArrayLike


def plan(
    workcell: Workcell, inertia: np.ndarray, settings: PathSettings, start: Episode
) -> JointPath:
    """Plan an approach in joint space to a via point above the socket, then a straight descent.

    Descending in the socket's frame keeps the bottle on the bore's axis, which a line in joint
    space would not. If the limits do not allow the cell's duration, the path arrives late.

    Args:
        workcell: The cell.
        inertia: The diagonal of the arm's mass matrix, in kg m².
        settings: The limits and the shape of the motion.
        start: The arm's angles and the seat's state at time zero.
    """
    arm = workcell.arm
    step = workcell.control_step
    delay = workcell.imperfections.delay_steps
    times = step * np.arange(workcell.steps + 1 - delay)
    start = start._replace(target_pos=start.target_at(delay * step))

    via_height = workcell.socket.depth + settings.height
    ramp_speed = settings.braking * settings.ramp / 2
    stoppable_speed = np.sqrt(ramp_speed**2 + 2 * settings.braking * via_height) - ramp_speed
    sink_speed = settings.sink_share * stoppable_speed
    descent = _segment(
        _State([via_height], [-sink_speed]),
        _State([0], [0]),
        max_speed=[VERTICAL_SPEED_LIMIT],
        max_acceleration=[settings.braking],
        ramp=settings.ramp,
    )

    arrival = max(times[-1] - settings.settling - descent.duration, step)
    via_pose = start.qpos
    max_speed = settings.speed_share * arm.speed_limit
    max_acceleration = settings.torque_share * (arm.torque_limit / inertia)
    # The via point moves on with the belt while the arm is late for it, so plan again.
    for _ in range(4):
        via_pose, via_gain = upright_pose(arm, via_pose, start.target_at(arrival) + via_height * UP)
        via_speed = via_gain @ (start.target_vel - sink_speed * UP)
        approach = _segment(
            _State(start.qpos, np.zeros_like(via_pose)),
            _State(via_pose, np.clip(via_speed, -max_speed, max_speed)),
            max_speed=max_speed,
            max_acceleration=max_acceleration,
            ramp=settings.ramp,
            min_duration=arrival,
        )
        late = approach.duration > arrival + 1e-6
        arrival = approach.duration
        if not late:
            break

    approach_times = times[times < arrival]
    descent_times = times[times >= arrival]
    qpos, qvel = _sample(approach, approach_times, step)
    # Later reports of the seat are eased in, and count in full from half way to the via point.
    seat_gain = np.minimum(2 * approach_times / arrival, 1)[:, None, None] * via_gain
    if not len(descent_times):
        return JointPath(qpos, qvel, seat_gain)

    height, vertical_speed = _sample(descent, descent_times - arrival, step)
    points = start.target_at(descent_times[:, None]) + height * UP
    descent_qpos, descent_gain = upright_pose(arm, via_pose, points)
    descent_qvel = np.einsum("rjx,rx->rj", descent_gain, start.target_vel + vertical_speed * UP)
    return JointPath(
        qpos=np.concatenate([qpos, descent_qpos]),
        qvel=np.concatenate([qvel, descent_qvel]),
        seat_gain=np.concatenate([seat_gain, descent_gain]),
    )


def upright_pose(
    arm: Arm, qpos: Float[np.ndarray, " joints"], points: Float[np.ndarray, "*batch 3"]
) -> tuple[Float[np.ndarray, "*batch joints"], Float[np.ndarray, "*batch joints 3"]]:
    """Solve by Newton's method for the poses near `qpos` that hold the bottle upright at `points`.

    Returns:
        The joint angles in rad, and their derivatives with respect to the points in rad/m.
    """
    qpos = qpos + np.zeros_like(points[..., :1])
    for _ in range(12):
        tip = tip_state(arm.chain, forward_kinematics(arm.chain, qpos), np.zeros_like(qpos))
        error = np.concatenate([points - tip.position, -tip.axis[..., :2]], -1)
        jacobian = tip_jacobian(arm.chain, qpos)[..., :5]
        inverse = jacobian @ np.linalg.inv(jacobian.mT @ jacobian + 1e-10 * np.eye(5))
        qpos = qpos + np.clip((inverse @ error[..., None])[..., 0], -0.5, 0.5)
        # Convergence is quadratic, so the step just taken has squared this error.
        if abs(error).max() < 1e-4:
            break
    return qpos, inverse[..., :3]


class Tracker:
    """A controller that plans at its first call, then tracks the path by computed torque.

    It knows what our controller knows on an imperfect line: the exact nominal dynamics, an average
    of the camera's reports, the commands still on their way, and the torque that the motion shows.
    Given a `recording`, it replays the path of that episode and ignores the camera.
    """

    def __init__(
        self,
        workcell: Workcell,
        settings: PathSettings,
        gains: Gains,
        recording: Episode | None = None,
    ) -> None:
        self.workcell = workcell
        self.settings = settings
        self.gains = gains
        self.recording = recording
        self.model = training_model(workcell, workcell.control_step)
        self.data = mujoco.MjData(self.model)
        self.inertia = working_mass(workcell).diagonal()
        if recording is not None:
            self.path = plan(workcell, self.inertia, settings, recording)

    def reset(self) -> None:
        """Clear the estimates and the queue of delayed commands, for a new episode."""
        self.index = 0
        self.disturbance = np.zeros(self.model.nv)
        self.commands = np.zeros((self.workcell.imperfections.delay_steps + 1, self.model.nv))
        self.last_qpos = np.zeros(self.model.nq)
        self.last_qvel = np.zeros(self.model.nv)
        self.seat_position = np.zeros(3)
        self.seat_velocity = np.zeros(3)

    def __call__(
        self,
        qpos: np.ndarray,
        qvel: np.ndarray,
        seat: np.ndarray,
        belt: np.ndarray,
        time: float,
    ) -> np.ndarray:
        """Return the joint torques in N m, given the seat's reported position and velocity."""
        self._observe_disturbance(qpos, qvel)
        report = Episode(qpos, seat, belt)
        position_offset, velocity_offset = self._observe_seat(report, float(time))
        # The new command acts after those on their way, so predict the state that it will meet.
        for command in self.commands[1:]:
            qpos, qvel = self._predict(qpos, qvel, command + self.disturbance)

        path = self.path
        row = min(self.index, len(path.qpos) - 1)
        next_row = min(self.index + 1, len(path.qpos) - 1)
        position_error = path.qpos[row] + path.seat_gain[row] @ position_offset - qpos
        velocity_error = path.qvel[row] + path.seat_gain[row] @ velocity_offset - qvel
        acceleration = (
            (path.qvel[next_row] - path.qvel[row]) / self.workcell.control_step
            + self.gains.bandwidth**2 * position_error
            + 2 * self.gains.damping * self.gains.bandwidth * velocity_error
        )
        limit = self.workcell.arm.torque_limit
        torque = self._inverse_dynamics(qpos, qvel, acceleration) - self.disturbance
        torque = np.clip(torque, -limit, limit)
        self.commands = np.vstack([self.commands[1:], torque])
        self.index += 1
        return torque

    def _observe_disturbance(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Filter the difference between the torque that the last step shows and its command."""
        if self.index:
            qacc = (qvel - self.last_qvel) / self.workcell.control_step
            torque = self._inverse_dynamics(self.last_qpos, self.last_qvel, qacc)
            unexplained = torque - self.commands[0]
            self.disturbance += self.gains.observer * (unexplained - self.disturbance)
        self.last_qpos = qpos
        self.last_qvel = qvel

    def _observe_seat(self, report: Episode, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Average the camera's reports, and plan at the first.

        Returns:
            The seat's offset from the plan's when the next command acts, in m and in m/s.
        """
        if self.recording is not None:
            return np.zeros(3), np.zeros(3)
        if not self.index:
            self.first_report = report
            self.path = plan(self.workcell, self.inertia, self.settings, report)
        step = self.workcell.control_step
        reports = self.index + 1
        self.seat_velocity += (report.target_vel - self.seat_velocity) / reports
        self.seat_position += step * self.seat_velocity
        self.seat_position += (report.target_pos - self.seat_position) / reports
        delay = step * self.workcell.imperfections.delay_steps
        predicted = self.seat_position + delay * self.seat_velocity
        planned = self.first_report.target_at(time + delay)
        return predicted - planned, self.seat_velocity - self.first_report.target_vel

    def _inverse_dynamics(self, qpos: np.ndarray, qvel: np.ndarray, qacc: np.ndarray) -> np.ndarray:
        """Return the torques in N m that give `qacc`, evaluated in the middle of the step."""
        half_step = self.workcell.control_step / 2
        self.data.qpos = qpos + half_step * qvel
        self.data.qvel = qvel + half_step * qacc
        self.data.qacc = qacc
        mujoco.mj_inverse(self.model, self.data)
        return self.data.qfrc_inverse.copy()

    def _predict(
        self, qpos: np.ndarray, qvel: np.ndarray, torque: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the joint angles and speeds after one control step under `torque`."""
        step = self.workcell.control_step
        self.data.qpos = qpos + step / 2 * qvel
        self.data.qvel = qvel
        self.data.qfrc_applied = torque
        mujoco.mj_forward(self.model, self.data)
        qacc = self.data.qacc
        return qpos + step * (qvel + step / 2 * qacc), qvel + step * qacc


def _segment(
    start: _State,
    goal: _State,
    *,
    max_speed: ArrayLike,
    max_acceleration: ArrayLike,
    ramp: float,
    min_duration: float = 0.0,
) -> ruckig.Trajectory:
    """Return Ruckig's quickest jerk-limited trajectory that lasts at least `min_duration`."""
    axes = np.size(start.position)
    request = ruckig.InputParameter(axes)
    request.current_position = np.asarray(start.position).tolist()
    request.current_velocity = np.asarray(start.velocity).tolist()
    request.target_position = np.asarray(goal.position).tolist()
    request.target_velocity = np.asarray(goal.velocity).tolist()
    request.max_velocity = np.asarray(max_speed).tolist()
    request.max_acceleration = np.asarray(max_acceleration).tolist()
    request.max_jerk = (np.asarray(max_acceleration) / ramp).tolist()
    request.minimum_duration = min_duration
    trajectory = ruckig.Trajectory(axes)
    ruckig.Ruckig(axes).calculate(request, trajectory)
    return trajectory


def _sample(
    trajectory: ruckig.Trajectory, times: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a trajectory's positions and velocities at `times`, for a control step in seconds."""
    samples = [trajectory.at_time(time) for time in times]
    position, velocity, acceleration = np.swapaxes(samples, 0, 1)
    # Torque is held over a step. With this shift, a path of constant jerk can be met exactly.
    return position + step**2 / 12 * acceleration, velocity
