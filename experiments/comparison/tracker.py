"""Computed-torque control along a planned path, behind the interface of our controllers."""

from typing import NamedTuple

import mujoco
import numpy as np

from comparison.planner import Limits, plan
from mjx_insert.cell.episodes import Episode, working_mass
from mjx_insert.cell.scene.models import training_model
from mjx_insert.cell.workcell import Workcell


class Gains(NamedTuple):
    """Of the feedback, on every joint."""

    bandwidth: float
    """In rad/s."""
    damping: float
    """As a share of the critical one."""
    observer: float
    """The weight of the newest step in the estimate of friction, load and gain error."""


class Tracker:
    """Plans at the first call, then tracks. With a `recording`, it replays that episode's path.

    It has what our controller has on an imperfect line: the exact nominal dynamics, an average of
    the camera's reports, the commands still on their way, and the torque that the motion shows.
    """

    def __init__(
        self, workcell: Workcell, limits: Limits, gains: Gains, recording: Episode | None = None
    ) -> None:
        self.workcell, self.limits, self.gains, self.arm = workcell, limits, gains, workcell.arm
        self.model = training_model(workcell, workcell.control_step)
        self.data, self.inertia = mujoco.MjData(self.model), working_mass(workcell).diagonal()
        self.recording = recording
        if recording is not None:
            self.path = plan(workcell, self.inertia, limits, recording)

    def reset(self) -> None:
        self.index, self.disturbance = 0, np.zeros(self.model.nv)
        self.commands = np.zeros((self.workcell.imperfections.delay_steps + 1, self.model.nv))
        self.seat, self.belt = np.zeros((2, 3))

    def __call__(
        self, qpos: np.ndarray, qvel: np.ndarray, seat: np.ndarray, belt: np.ndarray, time: float
    ) -> np.ndarray:
        step, (bandwidth, damping, observer) = self.workcell.control_step, self.gains
        if self.index:
            shown = self._torque(*self.before, (qvel - self.before[1]) / step) - self.commands[0]
            self.disturbance += observer * (shown - self.disturbance)
        self.before: tuple[np.ndarray, np.ndarray] = qpos, qvel
        shift, drift = self._watch(Episode(qpos, seat, belt), time)
        for command in self.commands[1:]:
            qpos, qvel = self._predict(qpos, qvel, command + self.disturbance)

        rows = np.minimum([self.index, self.index + 1], len(self.path.qpos) - 1)
        follow, (speed, next_speed) = self.path.follow[rows[0]], self.path.qvel[rows]
        acceleration = (
            (next_speed - speed) / step
            + bandwidth**2 * (self.path.qpos[rows[0]] + follow @ shift - qpos)
            + 2 * damping * bandwidth * (speed + follow @ drift - qvel)
        )
        torque = self._torque(qpos, qvel, acceleration) - self.disturbance
        torque = np.clip(torque, -self.arm.torque_limit, self.arm.torque_limit)
        self.commands, self.index = np.r_[self.commands[1:], torque[None]], self.index + 1
        return torque

    def _watch(self, report: Episode, time: float) -> tuple[np.ndarray, np.ndarray]:
        """How far the seat is from the plan's when the next command acts, and how fast it parts."""
        if self.recording is not None:
            return np.zeros(3), np.zeros(3)
        if not self.index:
            self.first = report
            self.path = plan(self.workcell, self.inertia, self.limits, report)
        step, count = self.workcell.control_step, self.index + 1
        self.belt = self.belt + (report.target_vel - self.belt) / count
        self.seat = self.seat + step * self.belt
        self.seat = self.seat + (report.target_pos - self.seat) / count
        ahead = step * self.workcell.imperfections.delay_steps
        shift = self.seat + ahead * self.belt - self.first.target_at(time + ahead)
        return shift, self.belt - self.first.target_vel

    def _torque(self, qpos: np.ndarray, qvel: np.ndarray, qacc: np.ndarray) -> np.ndarray:
        """Inverse dynamics, in the middle of the step."""
        half, data = self.workcell.control_step / 2, self.data
        data.qpos, data.qvel, data.qacc = qpos + half * qvel, qvel + half * qacc, qacc
        mujoco.mj_inverse(self.model, data)
        return data.qfrc_inverse.copy()

    def _predict(
        self, qpos: np.ndarray, qvel: np.ndarray, torque: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        step, data = self.workcell.control_step, self.data
        data.qpos, data.qvel, data.qfrc_applied = qpos + step / 2 * qvel, qvel, torque
        mujoco.mj_forward(self.model, data)
        return qpos + step * (qvel + step / 2 * data.qacc), qvel + step * data.qacc
