"""The controllers, cells and helpers that the tests of insertion share."""

import numpy as np
import onnx

from mjx_insert import load_controller
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.storage import runs
from tests.support import variant

# An arm with soft gears and viscous friction, and one episode's factors on its rotors and gears.
ROTORS = np.array([3.0, 1.2, 1.4, 0.18, 0.08, 0.38])
VISCOUS = np.array([13.9, 8.9, 8.9, 1.3, 1.6, 1.4])
SOFT = np.array([4000.0, 5000, 0, 300, 0, 0])
SCALES = {"armature": [1.2, 0.8, 1.1, 0.9, 1.2, 0.8], "stiffness": [0.75, 1.25, 1, 0.8, 1, 1]}
STEPS = 16


def scored_episode(cell, controller, index=0):
    """Return one episode's rollout in C MuJoCo, its start and its disturbances."""
    workcell = variant(cell)
    episode = sample_episodes(workcell, index + 1, 0).pick(index)
    given = episode, sample_disturbances(workcell, 0, index)
    return simulate(workcell, scoring_model(workcell), controller, *given), *given


def speed_of(times, speed, acceleration, ripple, hertz, phase):
    """Return an uneven belt's speed at these times, by its definition."""
    wave = ripple * np.sin(2 * np.pi * hertz * times + phase)
    return np.maximum(speed * (1 + wave) + acceleration * times, 0)


class Constant:
    """A controller that commands a constant torque, and records its observations."""

    def __init__(self, *torque):
        self.torque = np.array(torque, float)
        self.resets = 0
        self.calls = []

    def reset(self):
        self.resets += 1

    def __call__(self, *state):
        self.calls.append(state)
        return self.torque


class Misled:
    """The trained controller, given a wrong position of the seat."""

    def __init__(self, *offset_mm):
        self.inner = load_controller("conveyor")
        self.offset = np.array(offset_mm) / 1000
        self.reset = self.inner.reset

    def __call__(self, qpos, qvel, target_pos, target_vel, time):
        return self.inner(qpos, qvel, target_pos + self.offset, target_vel, time)


def spoil_weights(run):
    """Add a constant to the network's outputs, so that the bottle misses its seat."""
    with np.load(run / runs.CONTROLLER) as stored:
        arrays = dict(stored)
    last = max(name for name in arrays if name.startswith("bias_"))
    np.savez(run / runs.CONTROLLER, **arrays | {last: arrays[last] + 0.05})


def metadata(folder):
    return {each.key: each.value for each in onnx.load(folder / "controller.onnx").metadata_props}
