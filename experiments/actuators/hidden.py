"""A UR5e in C MuJoCo whose actuators have faults that no training is told of."""

import copy
import dataclasses
import functools
from typing import Any

import mujoco
import numpy as np

from actuators.recordings import ease, wander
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
# Stribeck friction falls from the first to the second share of the torque limit, by this speed.
STATIC, SLIDING, STRIBECK_SPEED = 0.05, 0.03, 0.1
LAG = 0.01  # s: the time constant with which the torque follows the command
ROTOR = 3.0  # times the nominal inertia
TICK = 0.001  # s between updates of the lag and the friction
POSITION_NOISE, SPEED_NOISE = 2e-5, 2e-3  # in its logs, in rad and rad/s


class Faults:
    """Stands between a controller and a model, which it changes. Call it every `TICK`.

    Another unit of the arm has this many times its `gain` and `friction`.
    """

    def __init__(
        self,
        workcell: Workcell,
        model: mujoco.MjModel,
        controller: ControllerLike,
        gain: float = 1.0,
        friction: float = 1.0,
    ) -> None:
        self._model, self._controller = model, controller
        self._gain, self._friction = gain * GAIN, friction
        self._hold, self._limit = round(workcell.control_step / TICK), workcell.arm.torque_limit
        model.dof_armature[: model.nu] *= ROTOR
        model.dof_frictionloss[: model.nu], model.dof_solimp[: model.nu, :2] = 1, 0.99
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL
        mujoco.mj_setConst(model, mujoco.MjData(model))
        self.reset()

    def reset(self) -> None:
        """Begins an episode."""
        self._controller.reset()
        self._ticks, self._torque, self.command = 0, np.zeros(6), np.zeros(6)

    def __call__(self, qpos: Any, qvel: Any, *rest: Any) -> np.ndarray:
        """The torque that acts for the next tick."""
        if not self._ticks % self._hold:
            self.command = np.clip(self._controller(qpos, qvel, *rest), -self._limit, self._limit)
        self._ticks += 1
        wanted = self._gain * self.command
        self._torque = self._torque - np.expm1(-TICK / LAG) * (wanted - self._torque)
        share = SLIDING + (STATIC - SLIDING) * np.exp(-((qvel / STRIBECK_SPEED) ** 2))
        self._model.dof_frictionloss[:6] = self._friction * share * self._limit
        return self._torque


class Exciter:
    """Follows random quick moves about home, with random jolts on top of its torque."""

    def __init__(self, workcell: Workcell, frames: int, random: np.random.Generator) -> None:
        arm, self._step = workcell.arm, workcell.control_step
        self._mass, time = working_mass(workcell), self._step * np.arange(frames + 1)
        self._path = workcell.home + 0.4 * wander(random, time, 6, (0.25, 0.9))
        self._speed = np.gradient(self._path, self._step, axis=0)
        sizes = 0.15 * abs(wander(random, time, 1, (0.3, 1.0))) ** 2
        self._jolts = sizes * arm.torque_limit * random.standard_normal(self._path.shape)

    def reset(self) -> None:
        """It has no memory."""

    def __call__(self, qpos: Any, qvel: Any, _seat: Any, _belt: Any, time: Any) -> np.ndarray:
        """A command."""
        row = round(time / self._step)
        wanted = 400 * (self._path[row] - qpos) + 30 * (self._speed[row] - qvel)
        return self._mass @ wanted + self._jolts[row]


def record(cell: Cell, frames: int, seed: int, **unit: float) -> dict[str, np.ndarray]:
    """One log of the hidden arm in free space. `unit` is as for `Faults`."""
    workcell, random = make_workcell(cell), np.random.default_rng([seed, 7])
    spec = arm_spec(workcell.robot, workcell.gripper, workcell.bottle)
    spec.option.timestep, spec.option.disableflags = TICK / 2, mujoco.mjtDisableBit.mjDSBL_CONTACT
    data = mujoco.MjData(model := spec.compile())
    faults, rows = Faults(workcell, model, Exciter(workcell, frames, random), **unit), []
    data.qpos = cell.home
    for tick in range(frames * (hold := round(cell.control_step / TICK))):
        data.ctrl = faults(data.qpos, data.qvel, None, None, data.time)
        if not tick % hold:
            rows.append([data.qpos.copy(), data.qvel.copy(), faults.command])
        mujoco.mj_step(model, data, 2)
    qpos, qvel, command = np.swapaxes(rows, 0, 1)
    return {
        "position": random.normal(qpos, POSITION_NOISE),
        "velocity": random.normal(qvel, SPEED_NOISE),
        "command": command,
    }


class Wanderer:
    """Joint targets that begin at home, and move at random about it."""

    def __init__(self, workcell: Workcell, random: np.random.Generator) -> None:
        self._step, time = workcell.control_step, workcell.control_step * np.arange(workcell.steps)
        moves = 0.3 * wander(random, time, 6, (0.45, 1.0))
        self._path = workcell.home + moves * ease(time)[:, None]

    def reset(self) -> None:
        """It has no memory."""

    def __call__(self, _qpos: Any, _qvel: Any, _seat: Any, _belt: Any, time: Any) -> np.ndarray:
        """A command."""
        return self._path[round(time / self._step)]


def position_cell(cell: Cell) -> Cell:
    """The cell on an arm that takes joint targets, with a servo that no training is told of."""
    tables = cell.model_dump(exclude_unset=True)
    tables["robot"] |= {
        "interface": "position",
        "armature_kg_m2": (3.0, 1.2, 1.4, 0.18, 0.08, 0.38),
    }
    tables["robot"] |= {"viscous_friction_nm_s_rad": (15, 15, 10, 2, 2, 2)}
    tables["motion"] |= {"steps": 55}
    tables |= {"servo": {"lag_ms": 60, "bandwidth_hz": 5}, "imperfections": {"delay_ms": 22}}
    return parse_cell(tables)


def record_targets(cell: Cell, frames: int, seed: int) -> dict[str, np.ndarray]:
    """One log of a position cell's arm in free space. Its goals are the commands as sent."""
    workcell, random = make_workcell(cell), np.random.default_rng([seed, 8])
    model, episode = scoring_model(workcell), sample_episodes(workcell, 1, 0).pick(0)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    long = dataclasses.replace(workcell, steps=frames)
    given = episode._replace(qpos=workcell.home), sample_disturbances(long, 0, 0)
    trace = simulate(long, model, Wanderer(long, random), *given)
    rows = slice(0, -1, len(trace.qpos) // frames)
    return {
        "position": random.normal(trace.qpos[rows], POSITION_NOISE),
        "velocity": random.normal(trace.qvel[rows], SPEED_NOISE),
        "goal": trace.command,
    }


def score(cell: Cell, controller: ControllerLike, episodes: int, seed: int) -> EpisodeMetrics:
    """The usual figures, on the hidden arm."""
    workcell, fine, _ = _scenes(cell)
    starts = sample_episodes(workcell, episodes, seed)
    rows = (episode_metrics(fine, trace(cell, controller, starts.pick(i))) for i in range(episodes))
    return EpisodeMetrics(*map(np.array, zip(*rows, strict=True)))


def trace(cell: Cell, controller: ControllerLike, episode: Episode) -> Rollout:
    """One episode of a cell without imperfections, with the faults at work between its steps."""
    workcell, fine, nominal = _scenes(cell)
    faults = Faults(workcell, model := copy.copy(nominal), controller)
    return simulate(fine, model, faults, episode, sample_disturbances(fine, 0, 0))


@functools.cache
def _scenes(cell: Cell) -> tuple[Workcell, Workcell, mujoco.MjModel]:
    """The cell, the same with a step of one tick, and the model of that."""
    workcell = make_workcell(cell)
    # `Faults` limits the commands. A motor of high gain then gives more, and nothing may clip that.
    robot = workcell.robot._replace(torque_limit=tuple(2 * GAIN.max() * workcell.arm.torque_limit))
    steps = round(workcell.duration / TICK)
    fine = dataclasses.replace(workcell, robot=robot, steps=steps, control_step=TICK)
    return workcell, fine, scoring_model(fine)
