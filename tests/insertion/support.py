"""The controllers, cells and helpers that the tests of insertion share."""

import mujoco
import numpy as np
import onnx
from scipy.spatial.transform import Rotation

from mjx_insert import load_controller
from mjx_insert.cell.episodes import pick_yaw, sample_episodes
from mjx_insert.cell.scene.models import scene_spec, scoring_model
from mjx_insert.controller.policy import Policy
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.task.network import random_layers
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.envelope import unmeasured_controller
from mjx_insert.storage import runs
from tests.support import changed, variant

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


def unhurried(cell, **tables):
    """Return a cell with a tray whose times are so long that its planned paths alone complete."""
    return variant(changed(cell, motion={"steps": 130}, cycle={"return_ms": 1000}), **tables)


def planned_controller(workcell):
    """Return the untrained controller of a cell with a tray, which follows its planned paths."""
    config = make_config(workcell)
    networks = [random_layers(workcell, config, network) for network in range(2)]
    return unmeasured_controller(workcell, Policy(config, *networks))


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


class ToolProbe:
    """A scene whose tool is put anywhere, free of its arm, to ask C MuJoCo what it touches."""

    def __init__(self, workcell, holding=True, socket=False):
        spec = scene_spec(workcell)
        # Only the tool collides, and only with the tray unless `socket` is true.
        kept = ("tray", "gripper", "jaws", "bottle", *(["released"] if socket else []))
        for geom in spec.geoms:
            if not geom.name.startswith(kept) or (geom.name == "bottle" and not holding):
                geom.contype = 0
                geom.conaffinity = 0
        self.workcell = workcell
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, self.data)
        wrist = self.data.body(self.model.body("gripper").parentid[0])
        self._wrist_position = wrist.xpos.copy()
        self._wrist_rotation = Rotation.from_quat(wrist.xquat, scalar_first=True)

    def struck(self, tip, tilt=(0, 0), turn=0.0):
        """Return the names of the geoms that the tool touches, with its tip at this position."""
        upright = Rotation.from_euler("xz", [np.pi, pick_yaw(self.workcell) + turn])
        rotation = Rotation.from_rotvec([*tilt, 0]) * upright
        flange = tip - rotation.apply([0, 0, self.workcell.gripper.length])
        gripper = self.model.body("gripper")
        to_wrist = self._wrist_rotation.inv()
        gripper.pos = to_wrist.apply(flange - self._wrist_position)
        gripper.quat = (to_wrist * rotation).as_quat(scalar_first=True)
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_collision(self.model, self.data)
        names = {self.model.geom(geom).name for geom in self.data.contact.geom.ravel()}
        return names - {"gripper", "jaws", "bottle"}
