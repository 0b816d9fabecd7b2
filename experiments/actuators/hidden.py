"""A UR5e in C MuJoCo whose actuators have faults that no training is told of."""

import copy
import dataclasses
import functools

import mujoco
import numpy as np

from actuators.recordings import minimum_jerk, random_moves
from mjx_insert import Cell
from mjx_insert.cell.episodes import Episode, sample_episodes, working_mass
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics, episode_metrics
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.simulation import ControllerLike, simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.robot.tool import arm_spec

GAIN = np.array([0.85, 1.12, 0.8, 1.18, 0.88, 1.15])
# Stribeck friction falls from its static to its sliding value, as fractions of the torque limit.
STATIC_FRICTION = 0.05
SLIDING_FRICTION = 0.03
STRIBECK_SPEED = 0.1  # rad/s
LAG = 0.01  # s: the time constant with which the torque follows the command
ARMATURE_FACTOR = 3.0  # times the nominal inertia of the rotors
TICK = 0.001  # s between updates of the lag and the friction
POSITION_NOISE = 2e-5  # rad, in the logs
SPEED_NOISE = 2e-3  # rad/s, in the logs


class FaultyActuators:
    """A wrapper that applies the faults to a controller's torques, and to the model in place.

    Call it every `TICK`. Another unit of the arm has `gain` and `friction` times those of this one.
    """

    def __init__(
        self,
        workcell: Workcell,
        model: mujoco.MjModel,
        controller: ControllerLike,
        gain: float = 1.0,
        friction: float = 1.0,
    ) -> None:
        self._model = model
        self._controller = controller
        self._gain = gain * GAIN
        self._friction = friction
        self._ticks_per_command = round(workcell.control_step / TICK)
        self._torque_limit = workcell.arm.torque_limit
        model.dof_armature[: model.nu] *= ARMATURE_FACTOR
        model.dof_frictionloss[: model.nu] = 1
        model.dof_solimp[: model.nu, :2] = 0.99
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL
        mujoco.mj_setConst(model, mujoco.MjData(model))
        self.reset()

    def reset(self) -> None:
        """Begin an episode."""
        self._controller.reset()
        self._ticks = 0
        self._torque = np.zeros(6)
        self.command = np.zeros(6)

    def __call__(
        self,
        qpos: np.ndarray,
        qvel: np.ndarray,
        seat: np.ndarray,
        belt: np.ndarray,
        time: float,
    ) -> np.ndarray:
        """Return the torque in N m that acts for the next tick."""
        if self._ticks % self._ticks_per_command == 0:
            command = self._controller(qpos, qvel, seat, belt, time)
            self.command = np.clip(command, -self._torque_limit, self._torque_limit)
        self._ticks += 1
        target = self._gain * self.command
        self._torque = self._torque - np.expm1(-TICK / LAG) * (target - self._torque)
        stribeck = np.exp(-((qvel / STRIBECK_SPEED) ** 2))
        fraction = SLIDING_FRICTION + (STATIC_FRICTION - SLIDING_FRICTION) * stribeck
        self._model.dof_frictionloss[:6] = self._friction * fraction * self._torque_limit
        return self._torque


class TorqueExcitation:
    """A controller that follows random quick moves about home, with random jolts on its torque."""

    def __init__(self, workcell: Workcell, frames: int, random: np.random.Generator) -> None:
        self._step = workcell.control_step
        self._mass = working_mass(workcell)
        time = self._step * np.arange(frames + 1)
        self._path = workcell.home + 0.4 * random_moves(random, time, 6, (0.25, 0.9))
        self._speed = np.gradient(self._path, self._step, axis=0)
        sizes = 0.15 * abs(random_moves(random, time, 1, (0.3, 1.0))) ** 2
        self._jolts = sizes * workcell.arm.torque_limit * random.standard_normal(self._path.shape)

    def reset(self) -> None:
        """Do nothing, since this controller has no state."""

    def __call__(
        self,
        qpos: np.ndarray,
        qvel: np.ndarray,
        seat: np.ndarray,
        belt: np.ndarray,
        time: float,
    ) -> np.ndarray:
        """Return the torque command in N m."""
        row = round(time / self._step)
        acceleration = 400 * (self._path[row] - qpos) + 30 * (self._speed[row] - qvel)
        return self._mass @ acceleration + self._jolts[row]


class TargetExcitation:
    """A controller whose joint targets begin at home, and move at random about it."""

    def __init__(self, workcell: Workcell, random: np.random.Generator) -> None:
        self._step = workcell.control_step
        time = self._step * np.arange(workcell.steps)
        moves = 0.3 * random_moves(random, time, 6, (0.45, 1.0))
        self._path = workcell.home + moves * minimum_jerk(time)[:, None]

    def reset(self) -> None:
        """Do nothing, since this controller has no state."""

    def __call__(
        self,
        qpos: np.ndarray,
        qvel: np.ndarray,
        seat: np.ndarray,
        belt: np.ndarray,
        time: float,
    ) -> np.ndarray:
        """Return the joint targets in rad."""
        return self._path[round(time / self._step)]


def record(
    cell: Cell, frames: int, seed: int, gain: float = 1.0, friction: float = 1.0
) -> dict[str, np.ndarray]:
    """Return the channels of one log of the hidden arm, or of another unit, in free space."""
    workcell = make_workcell(cell)
    random = np.random.default_rng([seed, 7])
    spec = arm_spec(workcell.robot, workcell.gripper, workcell.bottle)
    spec.option.timestep = TICK / 2
    spec.option.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
    model = spec.compile()
    data = mujoco.MjData(model)
    excitation = TorqueExcitation(workcell, frames, random)
    actuators = FaultyActuators(workcell, model, excitation, gain, friction)
    data.qpos = workcell.home
    ticks_per_frame = round(workcell.control_step / TICK)
    no_seat = np.zeros(3)
    rows = []
    for tick in range(frames * ticks_per_frame):
        data.ctrl = actuators(data.qpos, data.qvel, no_seat, no_seat, data.time)
        if tick % ticks_per_frame == 0:
            rows.append([data.qpos.copy(), data.qvel.copy(), actuators.command])
        mujoco.mj_step(model, data, 2)
    qpos, qvel, command = np.swapaxes(rows, 0, 1)
    return {
        "position": random.normal(qpos, POSITION_NOISE),
        "velocity": random.normal(qvel, SPEED_NOISE),
        "command": command,
    }


def position_cell(cell: Cell) -> Cell:
    """Return the cell on an arm that takes joint targets, with a servo that is hidden too."""
    tables = cell.model_dump(exclude_unset=True)
    tables["robot"] |= {
        "interface": "position",
        "armature_kg_m2": (3.0, 1.2, 1.4, 0.18, 0.08, 0.38),
        "viscous_friction_nm_s_rad": (15, 15, 10, 2, 2, 2),
    }
    tables["motion"]["steps"] = 55
    tables["servo"] = {"lag_ms": 60, "bandwidth_hz": 5}
    tables["imperfections"] = {"delay_ms": 22}
    return parse_cell(tables)


def without_hidden_servo(cell: Cell, actuator: str | None = None) -> Cell:
    """Return a `position_cell` with the default servo, or with the fitted model `actuator`."""
    tables = cell.model_dump(exclude_unset=True, exclude={"servo", "imperfections"})
    del tables["robot"]["viscous_friction_nm_s_rad"]
    if actuator is not None:
        tables["robot"]["actuator"] = actuator
    return parse_cell(tables)


def record_targets(cell: Cell, frames: int, seed: int) -> dict[str, np.ndarray]:
    """Return one log of a position cell's arm in free space, with the goals as they were sent."""
    workcell = make_workcell(cell)
    random = np.random.default_rng([seed, 8])
    model = scoring_model(workcell)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    episode = sample_episodes(workcell, 1, 0).pick(0)._replace(qpos=workcell.home)
    extended = dataclasses.replace(workcell, steps=frames)
    disturbances = sample_disturbances(extended, 0, 0)
    recorded = simulate(extended, model, TargetExcitation(extended, random), episode, disturbances)
    rows = slice(0, -1, len(recorded.qpos) // frames)
    return {
        "position": random.normal(recorded.qpos[rows], POSITION_NOISE),
        "velocity": random.normal(recorded.qvel[rows], SPEED_NOISE),
        "goal": recorded.command,
    }


def score(cell: Cell, controller: ControllerLike, episodes: int, seed: int) -> EpisodeMetrics:
    """Return the metrics of each of a controller's episodes on the hidden arm."""
    workcell, per_tick, _ = _scenes(cell)
    starts = sample_episodes(workcell, episodes, seed)
    rollouts = (run_episode(cell, controller, starts.pick(index)) for index in range(episodes))
    rows = [episode_metrics(per_tick, recorded) for recorded in rollouts]
    return EpisodeMetrics(*map(np.array, zip(*rows, strict=True)))


def run_episode(cell: Cell, controller: ControllerLike, episode: Episode) -> Rollout:
    """Simulate one episode of a cell without imperfections on the hidden arm."""
    workcell, per_tick, nominal_model = _scenes(cell)
    model = copy.copy(nominal_model)
    actuators = FaultyActuators(workcell, model, controller)
    return simulate(per_tick, model, actuators, episode, sample_disturbances(per_tick, 0, 0))


@functools.cache
def _scenes(cell: Cell) -> tuple[Workcell, Workcell, mujoco.MjModel]:
    """Return the workcell, a copy whose control step is one tick, and that copy's model."""
    workcell = make_workcell(cell)
    # The commands are limited before the faults. A motor of high gain then gives more than the
    # limit, and nothing may clip that.
    robot = workcell.robot._replace(torque_limit=tuple(2 * GAIN.max() * workcell.arm.torque_limit))
    steps = round(workcell.duration / TICK)
    per_tick = dataclasses.replace(workcell, robot=robot, steps=steps, control_step=TICK)
    return workcell, per_tick, scoring_model(per_tick)
