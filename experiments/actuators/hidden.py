"""A UR5e in C MuJoCo whose actuators have faults that no training is told of."""

import copy
import functools
from typing import Any

import mujoco
import numpy as np

from actuators.recordings import wander
from mjx_insert import Cell
from mjx_insert.cell.arm import load_arm
from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.imperfections import sample_flaws
from mjx_insert.cell.scene import arm_spec, scoring_model
from mjx_insert.evaluation.figures import Figures, measure
from mjx_insert.evaluation.simulator import AnyController, Trace, simulate
from mjx_insert.task.controller import working_mass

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
        cell: Cell,
        model: mujoco.MjModel,
        controller: AnyController,
        gain: float = 1.0,
        friction: float = 1.0,
    ) -> None:
        self._model, self._controller = model, controller
        self._gain, self._friction = gain * GAIN, friction
        self._hold, self._limit = round(cell.control_step / TICK), model.actuator_ctrlrange[:, 1]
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

    def __init__(self, cell: Cell, frames: int, random: np.random.Generator) -> None:
        arm, self._step = load_arm(cell), cell.control_step
        self._mass, time = working_mass(cell, arm), self._step * np.arange(frames + 1)
        self._path = cell.home + 0.4 * wander(random, time, 6, (0.25, 0.9))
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
    spec, random = arm_spec(cell), np.random.default_rng([seed, 7])
    spec.option.timestep, spec.option.disableflags = TICK / 2, mujoco.mjtDisableBit.mjDSBL_CONTACT
    data = mujoco.MjData(model := spec.compile())
    faults, rows = Faults(cell, model, Exciter(cell, frames, random), **unit), []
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


def score(cell: Cell, controller: AnyController, episodes: int, seed: int) -> Figures:
    """The usual figures, on the hidden arm."""
    arm, starts = load_arm(cell), sample_episodes(cell, episodes, seed)
    rows = (
        measure(_ticking(cell), arm, trace(cell, controller, starts.pick(i)))
        for i in range(episodes)
    )
    return Figures(*map(np.array, zip(*rows, strict=True)))


def trace(cell: Cell, controller: AnyController, episode: Episode) -> Trace:
    """One episode of a cell without imperfections, with the faults at work between its steps."""
    fine = _ticking(cell)
    model = copy.copy(_model(fine))
    return simulate(fine, model, Faults(cell, model, controller), episode, sample_flaws(fine, 0, 0))


def _ticking(cell: Cell) -> Cell:
    ticks = {"steps": round(cell.duration / TICK), "step_ms": 1000 * TICK}
    return cell.model_copy(update={"motion": cell.motion.model_copy(update=ticks)})


_model = functools.cache(scoring_model)
