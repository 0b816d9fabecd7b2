"""The simulated arm: the cell's scoring model in C MuJoCo, and the robot's speed scaling."""

import collections
import copy
import dataclasses
import itertools
import math
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.scene.neighbours import (
    Neighbours,
    fill_socket,
    has_released_bottle,
    place_neighbours,
)
from mjx_insert.cell.scene.tray import place_tray
from mjx_insert.cell.workcell import ServoSettings, Workcell
from mjx_insert.insertion.evaluation.simulation import disturbed_scoring_model, without_bottle
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.plant.interfaces import (
    ArmInterface,
    ArmState,
    PositionArmState,
    arm_interface,
)
from mjx_insert.ur.tool import Joints, Point, rigid_body_torque, tool_at, tool_speed
from mjx_insert.ur.tracking.interface import Seat

_PAUSE = 0.05  # s of constant targets, after which the next motion samples a new delay and lag
# An arm that takes torques has a servo too, which holds it whenever no torques are sent.
_HOLDING_SERVO = ServoSettings(lag=(0.025, 0.035), bandwidth=math.tau * 12)
_STATE = mujoco.mjtState
_TIME_AND_STATE = int(_STATE.mjSTATE_TIME) | int(_STATE.mjSTATE_QPOS) | int(_STATE.mjSTATE_QVEL)


class TickRecord(NamedTuple):
    """The recording of one tick, from which a cycle's `Rollout` is built."""

    states: Float[np.ndarray, "substeps state"]
    """MuJoCo's time, positions and velocities before each physics step."""
    sensors: Float[np.ndarray, "substeps sensors"]
    """MuJoCo's sensor data for each of those states."""
    gravity_torque: Joints
    """The gravity torque at each joint, in N m."""
    command: Joints
    """The joint targets in radians, or the torques in N m."""
    belt_velocity: Float[np.ndarray, "3"]
    """The socket's velocity, in m/s."""


class SimulatedArm:
    """An arm that samples new model errors for each bottle, and a delay and lag for each motion.

    Args:
        workcell: The cell.
        tick: The period of the robot's control loop, in seconds.
        seed: The seed of the model errors, the delays and the lags.
        qpos: The joint angles at the start, in radians.
    """

    def __init__(self, workcell: Workcell, tick: float, seed: int, qpos: Joints) -> None:
        self.workcell = dataclasses.replace(workcell, servo=workcell.servo or _HOLDING_SERVO)
        """The cell, with a servo even if its controller sends torques."""
        imperfections = workcell.imperfections._replace(delay=workcell.delay, delay_steps=0)
        per_tick = dataclasses.replace(
            self.workcell, control_step=tick, imperfections=imperfections
        )
        self._position_interface = arm_interface(per_tick)
        self._torque_interface = arm_interface(dataclasses.replace(per_tick, servo=None))
        self._nominal = scoring_model(self.workcell)
        self._data = mujoco.MjData(self._nominal)
        self._gears = workcell.gears
        self._motors = self._gears.motors.argmax(1)
        self._tick = tick
        self._substeps = round(tick / self._nominal.opt.timestep)
        self._seed = seed
        self._bottle_numbers = itertools.count()
        self._motion_numbers = itertools.count()
        self._takes_torques = not workcell.servo
        self._idle_time = 0.0
        self.tool_speed = 0.0
        """The speed of the faster of the tip and the flange, in m/s."""
        self.force = 0.0
        """The largest contact force in the last tick, in N."""
        self.in_contact = False
        """Whether anything was in contact during the last tick."""
        self.touches_tray = False
        """Whether anything touched the tray or its bottles during the last tick."""
        self._columns = {
            sensor.name: slice(sensor.adr[0], sensor.adr[0] + sensor.dim[0])
            for sensor in map(self._nominal.sensor, range(self._nominal.nsensor))
        }
        self._gripper_lift = self._data.xfrc_applied[self._nominal.body("gripper").id, 2:3]
        self._gravity = float(self._nominal.opt.gravity[2])
        self._slots: tuple[np.ndarray, int | None] | None = None
        self._row: tuple[Neighbours, Seat, bool] | None = None
        self._setpoint_data = mujoco.MjData(workcell.arm.model)
        self.jog(qpos)

    @property
    def model(self) -> mujoco.MjModel:
        """The MuJoCo model for the present payload and mode of control."""
        return self._models[self.holds_bottle, self._torque_mode]

    @property
    def setpoint(self) -> Joints:
        """The position of the servo's filter, in radians."""
        position, _ = self._filter
        return position

    @property
    def setpoint_motion(self) -> tuple[Joints, Joints, Joints]:
        """The setpoint's speed and acceleration, and the torque that they need, in SI units."""
        data = self._setpoint_data
        model = self.workcell.arm.model
        data.qpos = self.setpoint
        data.qvel = self._setpoint_speed
        data.qacc = self._setpoint_acceleration
        torque = rigid_body_torque(model, data) + model.dof_armature * self._setpoint_acceleration
        return self._setpoint_speed, self._setpoint_acceleration, torque

    @property
    def equivalent_targets(self) -> Joints:
        """The joint targets, in radians, at which the servo would keep the arm's present speed."""
        return self.qpos + float(self.timing.lag) * self.qvel

    @property
    def motor_torque(self) -> Joints:
        """The torque of each motor, in N m."""
        return self._data.qfrc_actuator[self._motors]

    @property
    def yaw(self) -> float:
        """The tool's rotation about the vertical, in radians."""
        x, y, _ = self._data.sensordata[self._columns["tip_heading"]]
        return math.atan2(y, x)

    def take_bottle(self, protrusion: float = 0.0) -> None:
        """Put a new bottle in the gripper, and draw the model errors that go with it.

        The bottle's base is `protrusion` metres farther from the flange than the cell says. The
        next motion draws a new delay and lag, even if the arm does not pause before it.
        """
        self._disturbances = sample_disturbances(
            self.workcell, self._seed, next(self._bottle_numbers)
        )
        self._idle_time = math.inf
        full = disturbed_scoring_model(self.workcell, self._nominal, self._disturbances)
        full.body("bottle").pos[2] += protrusion
        # The keys say whether a bottle is held, and whether the arm is in torque mode.
        self._models = {(True, False): full, (False, False): without_bottle(full)}
        if self._takes_torques:
            for held in (True, False):
                self._models[held, True] = _without_servo(self._models[held, False])
        self.holds_bottle = True
        if self._row:
            self.set_neighbours(*self._row)
        if self._slots:
            self.set_tray(*self._slots)

    def jog(self, qpos: Joints) -> None:
        """Put the arm at rest in a pose, with a bottle in its gripper unless there is a tray."""
        self._data.qpos[: self._gears.dofs] = self._gears.at_motors(qpos)
        self._data.qvel = 0
        self.qpos = qpos
        self.qvel = np.zeros(len(qpos))
        self._setpoint_speed = self.qvel
        self._setpoint_acceleration = self.qvel
        self.tip: Point = tool_at(self.workcell, qpos).position
        """The centre of the bottle's base in the cell frame, in metres.

        With a tray and no bottle, it is the same point on the tool's axis.
        """
        self._torque_mode = False
        self.take_bottle()
        self.holds_bottle = not self.workcell.tray
        self.timing: Disturbances = self._disturbances
        """The draw whose delay and lag the present motion has."""
        self._actuation = self._at_rest(qpos)

    def set_neighbours(self, neighbours: Neighbours, seat: Seat, filled: bool) -> None:
        """Place the neighbours around the served socket at `seat`, which may be `filled`."""
        self._row = neighbours, seat, filled
        for model in self._models.values():
            if self.workcell.belt.pitch:
                place_neighbours(model, neighbours)
            if has_released_bottle(self.workcell):
                fill_socket(model, seat.yaw, filled)

    def set_tray(self, filled: np.ndarray, slot: int | None) -> None:
        """Stand a bottle in each slot that is `filled`, and make `slot` the tool's own."""
        self._slots = filled, slot
        for model in self._models.values():
            place_tray(self.workcell, model, filled, slot)

    def set_payload(self, mass: float) -> None:
        """Set the payload, in kg, whose weight the robot compensates, whatever it carries."""
        carried = self.workcell.gripper.mass + self.workcell.bottle.mass * self.holds_bottle
        self._gripper_lift[0] = (carried - mass) * self._gravity

    def advance(self, targets: Joints, torque: Joints | None, socket: Seat) -> TickRecord:
        """Simulate one tick, and return its recording.

        Args:
            targets: The joint targets, in radians.
            torque: The torques in N m, or None. They replace the targets in a torque cell.
            socket: The seat of the served socket, which alone is hollow, in the cell frame.
        """
        torque_mode = torque is not None and self._takes_torques
        command = torque if torque is not None and torque_mode else targets
        self._prepare(command, torque_mode)
        data = self._data
        gravity_torque = data.qfrc_gravcomp[self._motors]
        controls, self._actuation = self._interface.step(
            self._disturbances, self._actuation, command, self.qpos, self.qvel, gravity_torque
        )
        self._move_socket(socket)
        states, sensors = self._step_physics(controls)
        self.qpos = self._gears.at_links(data.qpos[: self._gears.dofs].copy())
        self.qvel = self._gears.at_links(data.qvel[: self._gears.dofs].copy())
        self._read_sensors(sensors)
        _, speed = self._filter
        self._setpoint_acceleration = (speed - self._setpoint_speed) / self._tick
        self._setpoint_speed = speed
        return TickRecord(states, sensors, gravity_torque, command, socket.velocity)

    @property
    def _interface(self) -> ArmInterface:
        return self._torque_interface if self._torque_mode else self._position_interface

    @property
    def _filter(self) -> np.ndarray:
        """The position and the speed of the servo's filter, or in torque mode those of the arm."""
        if isinstance(self._actuation, PositionArmState):
            return self._actuation.filter
        return np.array([self.qpos, self.qvel])

    def _move_socket(self, socket: Seat) -> None:
        """Give the model's socket this pose and velocity."""
        data = self._data
        dofs = self._gears.dofs
        data.qpos[dofs : dofs + 3] = socket.position
        data.qvel[dofs : dofs + 3] = socket.velocity
        if self.workcell.socket.yaw:
            data.qpos[-1] = socket.yaw
            data.qvel[-1] = 0

    def _read_sensors(self, sensors: Float[np.ndarray, "substeps sensors"]) -> None:
        """Update the tip, the tool's speed and the tray's contacts from a tick's sensor data."""
        columns = self._columns
        last = sensors[-1]
        has_tray = self.workcell.tray is not None
        is_empty = has_tray and not self.holds_bottle
        self.tip = last[columns["tool_position" if is_empty else "tip_position"]]
        self.tool_speed = max(
            math.hypot(*last[columns["tip_velocity"]].tolist()),
            math.hypot(*last[columns["flange_velocity"]].tolist()),
        )
        self.touches_tray = (
            has_tray and self.in_contact and bool(sensors[:, columns["tray_contacts"]].any())
        )

    def _step_physics(self, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step MuJoCo once for each row of controls, and return the states and the sensor data."""
        model = self.model
        data = self._data
        states = np.empty((len(controls), 1 + model.nq + model.nv))
        sensors = np.empty((len(controls), model.nsensordata))
        self.force = 0.0
        self.in_contact = False
        for index, control in enumerate(controls):
            data.ctrl[:] = control
            mujoco.mj_getState(model, data, states[index], _TIME_AND_STATE)
            mujoco.mj_step(model, data)
            sensors[index] = data.sensordata  # of the state before the step
            if data.ncon:
                self.in_contact = True
                self.force = max(self.force, _largest_force(model, data))
        return states, sensors

    def _prepare(self, command: Joints, torque_mode: bool) -> None:
        """Draw the timing of a motion that begins, and switch between servo and torques."""
        moves = torque_mode or command.tolist() != self._actuation.acting.tolist()
        begins = moves and self._idle_time >= _PAUSE
        switched = torque_mode != self._torque_mode
        self._idle_time = 0.0 if moves else self._idle_time + self._tick
        self._torque_mode = torque_mode
        if begins:
            number = next(self._motion_numbers)
            self.timing = sample_disturbances(self.workcell, self._seed, number)
        if switched:
            self._actuation = self._at_rest(command)
            if isinstance(self._actuation, PositionArmState):
                self._actuation = self._actuation._replace(filter=np.array([self.qpos, self.qvel]))
        elif begins:
            response = self._at_rest(command).response
            assert response is not None
            self._actuation = self._actuation._replace(response=response)

    def _at_rest(self, command: Joints) -> ArmState:
        """Return the interface's steady state for a command that has long been constant."""
        return self._interface.initial_state(self.timing, command, self._substeps)


def _largest_force(model: mujoco.MjModel, data: mujoco.MjData) -> float:
    """Return the largest net force between two bodies that touch, in N."""
    forces = collections.defaultdict[tuple[int, ...], np.ndarray](lambda: np.zeros(3))
    wrench = np.zeros(6)
    for index, (geoms, frame) in enumerate(zip(data.contact.geom, data.contact.frame, strict=True)):
        mujoco.mj_contactForce(model, data, index, wrench)
        first, second = model.geom_bodyid[geoms].tolist()
        sign = 1 if first < second else -1
        forces[min(first, second), max(first, second)] += sign * wrench[:3] @ frame.reshape(3, 3)
    return float(np.linalg.norm(list(forces.values()), axis=1).max())


def _without_servo(model: mujoco.MjModel) -> mujoco.MjModel:
    """Return a copy of a model whose controls are torques."""
    model = copy.copy(model)
    model.actuator_gainprm[:, 0] = 1
    model.actuator_biasprm = 0
    return model


class SpeedScaling:
    """The robot's speed scaling: by its slider, and to keep the tool within its speed limit.

    The scaling acts between the script's joint targets and the servo. In stretched time the servo
    still heads for the newest target, so its lag grows. At half speed the lag is twice as long.
    """

    def __init__(self, workcell: Workcell, tick: float, targets: Joints) -> None:
        self._workcell = workcell
        self._tick = tick
        self._limit = workcell.tool_speed_limit or math.inf
        self._lag = float(np.mean(workcell.servo.lag)) if workcell.servo else 0.03
        self._applied = targets
        self.factor = 1.0
        """The scaling that the speed limit causes. It is 1 below the limit."""

    def apply(self, targets: Joints, fraction: float, speed: float) -> Joints:
        """Return the targets that the servo gets in this tick.

        Args:
            targets: The script's joint targets, in radians.
            fraction: The rate at which time runs for other reasons, such as the slider.
            speed: The tool's speed now, in m/s.
        """
        if fraction >= 1 and self.factor == 1 and speed <= self._limit:
            self._applied = targets
            return targets
        extra_lag = self._lag * (1 / min(max(fraction, 0.01), 1) - 1)
        step = (targets - self._applied) * self._tick / (self._tick + extra_lag)
        if self.factor < 1 or speed > self._limit:
            asked = float(tool_speed(self._workcell, self._applied, step / self._tick))
            excess = max(asked / self._limit, 1)
            step = step / excess
            trailing = self._lag / (self._lag + (excess - 1) * self._tick)
            self.factor = min(trailing, self._limit / max(speed, self._limit))
        self._applied = self._applied + step
        return self._applied
