"""The controller of both rivals in a cell with a tray: conveyor tracking along a planned path.

The joint targets are the inverse kinematics of a planned pose, plus the seat's predicted pose times
a weight. That weight ramps in along the crossing to the seat, and out along the crossing from it.
The seat's filter and the estimates of latency and offset are our controller's. The law of one step
runs on NumPy arrays in scoring, and on JAX arrays in tuning.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from comparison.cycle_planner import deflection_matrix
from comparison.tray.paths import (
    POSE_TO_TWIST,
    RISE,
    TURN,
    Numbers,
    Poses,
    Rival,
    TransferPlan,
    Values,
    linearise,
    plan_transfer,
    tool_pose,
)
from mjx_insert.cell.episodes import pick_yaw, working_mass
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.config import AnyArray, PolicyConfig
from mjx_insert.controller.estimator import SeatEstimate, initial_estimate, track_seat
from mjx_insert.controller.features import Observation
from mjx_insert.controller.interfaces import (
    JointReference,
    advance_reference,
    initial_reference,
    observe_arm,
)
from mjx_insert.geometry.kinematics import Joints, array_namespace, unwrap_angle
from mjx_insert.insertion.task.policy_config import make_config


class Program(NamedTuple):
    """A rival with the settings of its two transfers."""

    rival: Rival
    placing: Values
    """The settings of the way to the seat, and those of `Feedback`."""
    fetching: Values
    """The settings of the way to the next slot."""

    @property
    def is_fixed(self) -> bool:
        """Whether every journey takes the same `time`, and not just the time that it needs."""
        return "time" in self.placing

    @property
    def feedback(self) -> Feedback:
        """The gains of the law. One that a rival does not tune is zero."""
        return Feedback._make(np.array(self.placing.get(name, 0.0)) for name in Feedback._fields)


class Feedback(NamedTuple):
    """The gains with which the law uses its estimates."""

    speed_gain: AnyArray
    """The factor on the gain with which our filter corrects the belt's speed."""
    acceleration_gain: AnyArray
    """The factor on the gain with which our filter corrects the belt's acceleration."""
    extrapolation: AnyArray
    """The fraction of the belt's acceleration that the lead on the belt includes."""
    offset_gain: AnyArray
    """The fraction of the arm's estimated offset that is taken off the targets."""


class ArmModel(NamedTuple):
    """What a rival knows of its cell."""

    workcell: Workcell
    config: PolicyConfig
    """The configuration of our controller, for its filters and its model of the servo."""
    deflection: Float[np.ndarray, "joints joints"]
    """The matrix in s² from the joints' accelerations to the deflection that is fed forward."""

    @property
    def latency(self) -> float:
        """The time in seconds by which the nominal arm trails its targets."""
        assert self.config.servo
        return float(self.config.servo.latency)


class Stations(NamedTuple):
    """The ends of a batch of transfers, as they are known when the transfer is planned."""

    slot: Poses
    """The pose in which the tool leaves the tray, or the one in which it must end there."""
    seat: Poses
    """The seat's pose: at the start for the way there, and when the bottle is due for the other."""
    velocity: Poses
    """The rate of change of the seat's pose at that time."""


class PathTable(NamedTuple):
    """A planned path, with a row for each control step."""

    offset: Float[AnyArray, "*batch 6"]
    """The targets' pose, less the seat's times `weight`."""
    weight: Float[AnyArray, "*batch 1"]
    """The fraction of the seat's pose that is added: 1 while the belt is tracked in full."""
    acceleration: Float[AnyArray, "*batch 6"]
    """The pose's acceleration for which the arm's deflection is fed forward."""


class FollowerState(NamedTuple):
    """What the law remembers from one step to the next."""

    seat: SeatEstimate
    reference: JointReference
    qpos: Joints
    """The last solution of the inverse kinematics, in radians."""
    change: Joints
    """The last step's change of that solution, in radians."""


def make_arm_model(workcell: Workcell, rival: Rival) -> ArmModel:
    """Return a rival's model of a cell. A UR feeds forward its rigid bodies, but not its gears."""
    deflection = deflection_matrix(workcell, working_mass(workcell), gears=rival == "ruckig")
    return ArmModel(workcell, make_config(workcell), deflection)


def upright_pose(position: Float[AnyArray, "*batch 3"], yaw: AnyArray | float) -> Joints:
    """Return the pose of an upright tool, or its rate of change. `yaw` has a last axis of one."""
    return position @ np.eye(3, 6) + yaw * TURN


def start_pose(workcell: Workcell, qpos: Joints) -> Poses:
    """Return the pose in which an episode starts, with its yaw near that of the tray's bottles."""
    pose = tool_pose(workcell.arm, qpos)
    pose[..., 5] = unwrap_angle(pose[..., 5], pick_yaw(workcell), 2 * np.pi)
    return pose


# Planning


def plan_placing(
    model: ArmModel, program: Program, stations: Stations, due: Numbers
) -> TransferPlan:
    """Plan the way to where the seat will be, shortly before it is `due` in seconds."""
    values = program.placing
    meeting = stations.seat + (due - values["meeting"])[:, None] * stations.velocity
    return plan_transfer(model.workcell, program.rival, values, stations.slot, meeting)


def plan_fetching(model: ArmModel, program: Program, stations: Stations) -> TransferPlan:
    """Plan the way to the next slot, from where the seat will be shortly after the release."""
    values = program.fetching
    parting = stations.seat + (model.workcell.gripper_time + values["meeting"]) * stations.velocity
    return plan_transfer(model.workcell, program.rival, values, parting, stations.slot)


def placing_overhead(model: ArmModel, program: Program) -> float:
    """Return the seconds by which the time to the seat is longer than the planned path's."""
    return model.latency + program.placing["settling"]


def fetching_overhead(model: ArmModel, program: Program) -> float:
    """Return the seconds by which the time to the next slot is longer than the planned path's."""
    return (1 - program.fetching["lead"]) * model.latency + program.fetching["settling"]


def tabulate_placing(
    model: ArmModel,
    program: Program,
    plan: TransferPlan,
    stations: Stations,
    due: Numbers,
    steps: int,
) -> PathTable:
    """Return `steps` rows of the way to the seat, paced to have the bottle there when `due`."""
    end = due - placing_overhead(model, program)
    times = model.workcell.control_step * np.arange(steps + 2)
    paced = times * (plan.duration / end)[:, None]
    return _tabulate(model, program.placing, plan, stations, paced, arrives=True)


def tabulate_fetching(
    model: ArmModel,
    program: Program,
    plan: TransferPlan,
    stations: Stations,
    begin: Numbers,
    allowed: Numbers,
    steps: int,
) -> PathTable:
    """Return `steps` rows of the way to the next slot, from the start of the cycle.

    Args:
        model: The rival's model of its cell.
        program: The rival and its settings.
        plan: The result of `plan_fetching`.
        stations: The stations of that plan.
        begin: The time of the release in seconds, less the arm's latency beyond the nominal.
        allowed: The seconds from the release until the gripper begins to close.
        steps: The number of rows.
    """
    leaves = begin - program.fetching["lead"] * model.latency
    pace = plan.duration / (allowed - fetching_overhead(model, program))
    times = model.workcell.control_step * np.arange(steps + 2)
    paced = (times - leaves[:, None]) * pace[:, None]
    return _tabulate(model, program.fetching, plan, stations, paced, arrives=False)


def _tabulate(
    model: ArmModel,
    values: Values,
    plan: TransferPlan,
    stations: Stations,
    paced: Float[np.ndarray, "journeys times"],
    arrives: bool,
) -> PathTable:
    """Return a plan's rows, given its own clock at each control step and one more at either end.

    The belt's speed at planning is ramped in as the crossing ends, or out as it begins. The weight
    adds whatever else the encoder and the camera report.
    """
    step = model.workcell.control_step
    progress = plan.progress(paced)
    crossed = progress.crossing[..., None]
    tracked = (crossed if arrives else 1 - crossed) ** values["tracking_ramp"]
    weight = (1 - crossed) ** values["correction_ramp"]
    travel = step * tracked.cumsum(1)
    rows = np.arange(paced.shape[1])[:, None]
    if arrives:
        weight = 1 - weight
        seat = plan.crossing.poses[:, -1:] - plan.descent * RISE
        seat_travel = travel[:, -1:] + step * (rows - rows[-1])
    else:
        travel -= travel[:, -1:]
        seat = plan.crossing.poses[:, :1] - plan.lift * RISE
        seat_travel = travel[:, :1] + step * rows
    velocity = stations.velocity[:, None]
    poses = plan.poses(progress) + travel * velocity
    acceleration = np.diff(poses, n=2, axis=1) / step**2
    offset = (poses - weight * (seat + seat_travel * velocity))[:, 1:-1]
    return PathTable(
        offset=offset - values.get("sharpening", 0.0) * acceleration,
        weight=weight[:, 1:-1],
        acceleration=values.get("feedforward", 1.0) * acceleration,
    )


# The law


def initial_state(model: ArmModel, qpos: Joints) -> FollowerState:
    """Return the state of an arm at rest in a pose, before its first observation."""
    seat = initial_estimate(model.config)
    assert seat
    return FollowerState(seat, initial_reference(len(qpos)), qpos, 0 * qpos)


def observe(
    model: ArmModel, feedback: Feedback, state: FollowerState, observation: Observation
) -> FollowerState:
    """Return the state with the estimates of the seat and of the arm after an observation."""
    config = model.config
    assert config.tracker
    xp = array_namespace(observation.qpos)
    factors = xp.stack([feedback.speed_gain, feedback.acceleration_gain])
    tracker = config.tracker._replace(speed_gain=factors * config.tracker.speed_gain)
    started = xp.minimum(state.seat.samples, 1)
    return state._replace(
        seat=track_seat(tracker, config.yaw, state.seat, observation),
        reference=observe_arm(state.reference, observation.qpos, started),
    )


def extra_latency(model: ArmModel, state: FollowerState) -> Joints:
    """Return the arm's latency beyond the nominal in seconds, which is zero if it never varies."""
    least, most = model.workcell.latency
    return state.reference.extra_latency if most > least else np.zeros(1)


def follow(
    model: ArmModel, feedback: Feedback, state: FollowerState, row: PathTable
) -> tuple[Joints, FollowerState]:
    """Return the joint targets in radians for one row of a path, and the next state."""
    config = model.config
    seat = state.seat
    assert config.servo
    assert config.tracker
    assert seat.yaw is not None
    assert seat.acceleration is not None
    xp = array_namespace(state.qpos)
    # A new target counts from the next step on, and the arm trails it by the latency.
    ahead = config.servo.step + model.latency + extra_latency(model, state)
    belt_acceleration = feedback.extrapolation * seat.acceleration * config.tracker.direction
    position = seat.position + ahead * (seat.velocity + ahead / 2 * belt_acceleration)
    pose = row.offset + row.weight * upright_pose(position, seat.yaw)

    guess = state.qpos + state.change
    jacobian, error = linearise(model.workcell.arm, guess, pose)
    twists = xp.stack([error, row.acceleration @ POSE_TO_TWIST], axis=1)
    correction, acceleration = xp.linalg.solve(jacobian, twists).T
    qpos = guess + correction
    targets = qpos - feedback.offset_gain * state.reference.offset
    reference = advance_reference(config.servo, state.reference, targets)
    next_state = FollowerState(seat, reference, qpos, qpos - state.qpos)
    return targets + model.deflection @ acceleration, next_state


class PathFollower:
    """A rival as a controller that can be scored. It slows each journey to take the cell's time.

    Args:
        model: The rival's model of the cell.
        program: The rival and its settings.
        workcell: The cell whose times to keep, which may differ from the model's in nothing else.
    """

    def __init__(self, model: ArmModel, program: Program, workcell: Workcell) -> None:
        self.model = model
        self.program = program
        self.workcell = workcell
        self.feedback = program.feedback

    def reset(self) -> None:
        """Begin an episode."""
        self.step = 0

    def __call__(
        self,
        qpos: np.ndarray,
        qvel: np.ndarray,
        target_pos: np.ndarray,
        target_vel: np.ndarray,
        time: float,
        target_yaw: np.ndarray | float = 0.0,
        pick_pos: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the joint targets in radians."""
        if not self.step:
            self.state = initial_state(self.model, qpos)
        arguments = (qpos, qvel, target_pos, target_vel, time, target_yaw)
        observation = Observation(*map(np.asarray, arguments))
        self.state = observe(self.model, self.feedback, self.state, observation)
        if not self.step:
            self.table = self._placing(qpos)
        elif self.step == self.workcell.steps:
            assert pick_pos is not None
            self.table = self._fetching(pick_pos)
        row = PathTable._make(column[0, self.step] for column in self.table)
        targets, self.state = follow(self.model, self.feedback, self.state, row)
        self.step += 1
        return targets

    def _stations(self, slot: np.ndarray) -> Stations:
        seat = self.state.seat
        assert seat.yaw is not None
        pose = upright_pose(seat.position, seat.yaw)
        return Stations(slot[None], pose[None], upright_pose(seat.velocity, 0.0)[None])

    def _placing(self, qpos: np.ndarray) -> PathTable:
        workcell = self.workcell
        stations = self._stations(start_pose(self.model.workcell, qpos))
        due = np.array([workcell.duration])
        plan = plan_placing(self.model, self.program, stations, due)
        return tabulate_placing(self.model, self.program, plan, stations, due, workcell.steps)

    def _fetching(self, pick_pos: np.ndarray) -> PathTable:
        model = self.model
        workcell = self.workcell
        stations = self._stations(upright_pose(workcell.mount @ pick_pos, pick_yaw(model.workcell)))
        return tabulate_fetching(
            model,
            self.program,
            plan_fetching(model, self.program, stations),
            stations,
            begin=workcell.release_time - extra_latency(model, self.state),
            allowed=np.array([workcell.grip_time - workcell.release_time]),
            steps=workcell.cycle_steps,
        )
