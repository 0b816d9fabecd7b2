"""The arm of a cell's scoring model, which runs on from tick to tick."""

import collections
import copy
import dataclasses
import itertools
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.neighbours import Neighbours, fill_socket, place_neighbours
from mjx_insert.cell.scene import scene_qpos, scoring_model
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.insertion.evaluation.models import disturbed, without_bottle
from mjx_insert.insertion.plant.closed_loop import Actuation, actuate, at_rest
from mjx_insert.insertion.plant.disturbances import Disturbances, sample_disturbances
from mjx_insert.ur.stream import Joints
from mjx_insert.ur.tool import Point, tool_at, tool_speed
from mjx_insert.ur.tracking.tracker import Seat

_PAUSE = 0.05  # s of constant targets, after which a motion has a new delay and lag


class Tick(NamedTuple):
    """What a `Trace` needs of one tick."""

    states: Float[np.ndarray, "substeps state"]
    sensors: Float[np.ndarray, "substeps sensors"]
    holding: Joints
    command: Joints
    belt: Float[np.ndarray, "3"]


class SimulatedArm:
    """Each bottle draws the cell's model errors, and each motion its delay and lag."""

    def __init__(self, workcell: Workcell, tick: float, seed: int, qpos: Joints) -> None:
        # An arm that takes torques has a servo too, which holds it at all other times.
        robot = workcell.cell.robot.model_copy(update={"interface": "position"})
        self.workcell = make_workcell(workcell.cell.model_copy(update={"robot": robot}))
        sizes = workcell.imperfections._replace(delay=workcell.delay, delay_steps=0)
        self._servo = dataclasses.replace(self.workcell, control_step=tick, imperfections=sizes)
        self._direct = dataclasses.replace(self._servo, servo=None)
        self._nominal, self._gears = scoring_model(self.workcell), workcell.gears
        self._substeps, self._tick = round(tick / self._nominal.opt.timestep), tick
        self._seed, self._bottles, self._motions = seed, itertools.count(), itertools.count()
        self._motors, self._data = self._gears.motors.argmax(1), mujoco.MjData(self._nominal)
        self._takes_torques = not workcell.servo
        self._still = 0.0
        self.tool_speed = self.force = 0.0
        """The speed of the tip or the flange in m/s, and the last tick's largest force in N."""
        self._row: tuple[Neighbours, Seat, bool] | None = None
        self._rigid = mujoco.MjData(workcell.arm.model)
        self.jog(qpos)

    @property
    def model(self) -> mujoco.MjModel:
        """As it is now."""
        return self._models[self.holds_bottle, self._direct_mode]

    @property
    def set_point(self) -> Joints:
        """The position of the servo's filter."""
        assert self._actuation.servo is not None
        return self.qpos if self._direct_mode else self._actuation.servo[0]

    @property
    def set_motion(self) -> tuple[Joints, Joints, Joints]:
        """The speed and the acceleration of `set_point`, and the torque that they need."""
        data = self._rigid
        model = self.workcell.arm.model
        data.qpos = self.set_point
        data.qvel = self._set_speed
        data.qacc = self._set_acceleration
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
            stage(model, data)
        torque = np.zeros(model.nv)
        mujoco.mj_rne(model, data, 1, torque)
        torque += model.dof_armature * self._set_acceleration
        return self._set_speed, self._set_acceleration, torque

    @property
    def lead(self) -> Joints:
        """The targets that the arm would be trailing, at its speed."""
        return self.qpos + float(self._timing.lag) * self.qvel

    @property
    def load(self) -> Joints:
        """The motors' torque."""
        return self._data.qfrc_actuator[self._motors]

    @property
    def touches(self) -> bool:
        """Whether anything is in contact."""
        return bool(self._data.ncon)

    def take_bottle(self) -> None:
        """The gripper has closed on a new one."""
        self._drawn = sample_disturbances(self.workcell, self._seed, next(self._bottles))
        full = disturbed(self.workcell, self._nominal, self._drawn)
        self._models = {(True, False): full, (False, False): without_bottle(full)}
        if self._takes_torques:
            self._models |= {
                (held, True): _without_servo(x) for (held, _), x in self._models.items()
            }
        self.holds_bottle = True
        if self._row:
            self.place_row(*self._row)

    def jog(self, qpos: Joints) -> None:
        """Put the arm at rest in a pose, with a bottle in its gripper."""
        self._data.qpos[: self._gears.dofs] = self._gears.at_motors(qpos)
        self._data.qvel = 0
        self.qpos = qpos
        self.qvel = self._set_speed = self._set_acceleration = np.zeros(len(qpos))
        self.tip: Point = tool_at(self.workcell, qpos).position
        """The middle of the bottle's base, in metres."""
        self._direct_mode = False
        self.take_bottle()
        self._timing = self._drawn
        self._actuation = self._at_rest(qpos)

    def place_row(self, neighbours: Neighbours, seat: Seat, filled: bool) -> None:
        """Stand the other sockets around the one of `advance`, and say whether that is filled."""
        self._row = neighbours, seat, filled
        if self.workcell.belt.pitch:
            for model in self._models.values():
                place_neighbours(model, neighbours)
                if self.workcell.cycle:
                    fill_socket(model, seat.yaw, filled)

    def set_payload(self, mass: float) -> None:
        """Have the robot hold up this mass in kg, whatever it carries."""
        carried = self.workcell.gripper.mass + self.workcell.bottle.mass * self.holds_bottle
        lift = (carried - mass) * self._nominal.opt.gravity[2]
        self._data.xfrc_applied[self._nominal.body("gripper").id, 2] = lift

    def advance(self, targets: Joints, torque: Joints | None, socket: Seat) -> Tick:
        """One tick, with any torque in place of the targets. The socket is in the cell frame."""
        direct = torque is not None and self._takes_torques
        command = torque if torque is not None and direct else targets
        self._prepare(command, direct)
        data, dofs, holding = self._data, self._gears.dofs, self._data.qfrc_gravcomp[self._motors]
        plant = self._direct if direct else self._servo
        drive, self._actuation = actuate(
            plant, self._drawn, self._actuation, command, self.qvel, holding
        )
        yaw = self.workcell.socket.yaw and np.array(socket.yaw)
        data.qpos, data.qvel[dofs:] = scene_qpos(data.qpos[:dofs], socket.position, yaw), 0
        data.qvel[dofs : dofs + 3] = socket.velocity
        model, states, sensors = self.model, [], []
        self.force = 0.0
        for data.ctrl in drive:
            states.append(np.concatenate([[data.time], data.qpos, data.qvel]))
            mujoco.mj_step(model, data)
            sensors.append(data.sensordata.copy())  # of the state before the step
            if data.ncon:
                self.force = max(self.force, _largest_force(model, data))
        self.qpos, self.qvel = (
            self._gears.at_links(x[:dofs].copy()) for x in (data.qpos, data.qvel)
        )
        self.tip = data.sensor("tip_position").data.copy()
        self.tool_speed = float(tool_speed(self.workcell, self.qpos, self.qvel))
        assert self._actuation.servo is not None
        speed = self.qvel if direct else self._actuation.servo[1]
        self._set_acceleration = (speed - self._set_speed) / self._tick
        self._set_speed = speed
        return Tick(np.array(states), np.array(sensors), holding, command, socket.velocity)

    def _prepare(self, command: Joints, direct: bool) -> None:
        moves = direct or not np.array_equal(command, self._actuation.acting)
        fresh, switched = moves and self._still >= _PAUSE, direct != self._direct_mode
        self._still, self._direct_mode = 0.0 if moves else self._still + self._tick, direct
        if fresh:
            self._timing = sample_disturbances(self.workcell, self._seed, next(self._motions))
        if switched:
            rest, moving = self._at_rest(command), np.array([self.qpos, self.qvel])
            self._actuation = rest if direct else rest._replace(servo=moving)
        elif fresh:
            self._actuation = self._actuation._replace(response=self._at_rest(command).response)

    def _at_rest(self, command: Joints) -> Actuation:
        timing: Disturbances = self._timing
        plant = self._direct if self._direct_mode else self._servo
        return at_rest(plant, timing, command, self._substeps)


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
    """Its controls are torques."""
    model = copy.copy(model)
    model.actuator_gainprm[:, 0], model.actuator_biasprm = 1, 0
    return model
