"""Arms of flawed position servos, in C MuJoCo. The learner is told of none of these flaws."""

import copy
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from mjx_insert.actuator.robots import robot_xml

STEP, SUBSTEPS = 0.016, 8  # s between frames, and the servo's own updates in one
FULL_TORQUE_AT = 0.15  # rad of error
BACKLASH = np.radians(0.25)
# Shares of a joint's rated torque. The viscous one is at 1 rad/s.
COULOMB, VISCOUS, HYSTERESIS, CURRENT_NOISE = 0.02, 0.01, 0.005, 0.005
STRIBECK, STRIBECK_SPEED = 0.5, 0.1  # a share more at rest, and the rad/s by which it fades
LOAD_FRICTION = 0.05  # of the motor's torque
HYSTERESIS_SPAN = 0.02  # rad
SPEED_NOISE = 0.01  # rad/s
HEATING, COOLING = 80.0, 20.0  # K at the rated current, and the time constant in s
WEAKENING, THINNING = 0.003, 0.005  # of the torque and of the friction, for each K over 40 C
DRAG = 2.0  # times the friction, in a joint that drags


class Rig(NamedTuple):
    """An arm, and the size of what happens to it."""

    file: Path
    home: tuple[float, ...]
    rated: tuple[float, ...]
    """In N m."""
    counts: int
    """Of the encoder, in a turn."""
    forces: tuple[float, float]
    """The range of payloads and pushes, in N."""


_HERE = Path(__file__).parent
RIGS = {
    "five": Rig(_HERE / "five.xml", (0, 0.3, 0, 0.3, 0), (4,) * 5, 4096, (1, 5)),
    "seven": Rig(
        _HERE.parent / "cells" / "seven" / "arm.xml",
        (0, 0.45, 0, 1.5, 0, 1.2, 0),
        (120, 120, 90, 90, 30, 30, 20),
        65536,
        (8, 40),
    ),
}


class Servos:
    """Several copies of an arm, which step together. Arrays have a row for each."""

    def __init__(
        self,
        rig: Rig,
        start: np.ndarray,
        random: np.random.Generator,
        gain: float = 1.0,
        friction: float | np.ndarray = 1.0,
    ) -> None:
        model, self._rig, self._random = _with_backlash(rig), rig, random
        self._rated, self._gain, self._friction = np.array(rig.rated, float), gain, friction
        self._arms = [(own := copy.copy(model), mujoco.MjData(own)) for _ in start]
        for (own, data), pose in zip(self._arms, start, strict=True):
            data.qpos[::2] = pose
            mujoco.mj_forward(own, data)
        self._stiffness = self._rated / FULL_TORQUE_AT
        self._damping = 1.4 * np.sqrt(
            self._stiffness * np.maximum(model.dof_M0[::2] / 2, model.dof_armature[::2])
        )
        self._ambient = random.uniform(25, 55, (len(start), 1)) + random.normal(0, 2, start.shape)
        self._temperature, self._memory = self._ambient.copy(), np.zeros_like(start)

    @property
    def flange(self) -> np.ndarray:
        """Where each flange truly is."""
        return np.array([data.site("flange").xpos for _, data in self._arms])

    def step(self, goal: np.ndarray, force: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the frame as it is logged now, and then runs to the next under a force in N."""
        for substep in range(SUBSTEPS):
            qpos, qvel = (
                np.array([getattr(x, name) for _, x in self._arms]) for name in ("qpos", "qvel")
            )
            tick = 2 * np.pi / self._rig.counts
            position, speed = np.round((qpos[:, ::2] + qpos[:, 1::2]) / tick) * tick, qvel[:, ::2]
            wanted = self._stiffness * (goal - position) - self._damping * speed
            current = np.clip(wanted / self._rated, -1, 1)
            if not substep:
                frame = self._frame(position, speed, current) | {"goal": goal}
            self._advance(current, speed, force)
        return frame

    def _frame(self, position: np.ndarray, speed: np.ndarray, current: np.ndarray) -> dict:
        noise = self._random.standard_normal((2, *position.shape))
        return {
            "position": position,
            "velocity": speed + SPEED_NOISE * noise[0],
            "effort": self._rated * (current + CURRENT_NOISE * noise[1]),
            "temperature": self._temperature.round(),
        }

    def _advance(self, current: np.ndarray, speed: np.ndarray, force: np.ndarray) -> None:
        step, warm = STEP / SUBSTEPS, self._temperature - 40
        torque = self._gain * self._rated * current * (1 - WEAKENING * warm)
        dry = COULOMB * self._rated * (1 + STRIBECK * np.exp(-((speed / STRIBECK_SPEED) ** 2)))
        limit = (dry + LOAD_FRICTION * abs(torque)) * (1 - THINNING * warm) * self._friction
        self._memory += (np.sign(speed) - self._memory) * -np.expm1(
            -abs(speed) * step / HYSTERESIS_SPAN
        )
        torque -= self._rated * (HYSTERESIS * self._memory + VISCOUS * self._friction * speed)
        self._temperature += (
            (HEATING * current**2 + self._ambient - self._temperature) * step / COOLING
        )
        for row, (model, data) in enumerate(self._arms):
            model.dof_frictionloss[::2], data.ctrl = limit[row], torque[row]
            data.xfrc_applied[-1, :3] = force[row]
            mujoco.mj_step(model, data)


def _with_backlash(rig: Rig) -> mujoco.MjModel:
    """Each joint gets a second, loose one. The last body is a point at the flange."""
    spec = mujoco.MjSpec.from_string(robot_xml(rig.file, []))
    spec.option.timestep = STEP / SUBSTEPS
    for joint in list(spec.joints):
        joint.range, joint.limited = [0, 0], mujoco.mjtLimited.mjLIMITED_FALSE
        joint.frictionloss, joint.solimp_friction[:2] = 1, [0.99, 0.99]
        joint.parent.add_joint(
            axis=joint.axis,
            pos=joint.pos,
            range=[-BACKLASH / 2, BACKLASH / 2],
            armature=0.05 * joint.armature,
            damping=joint.armature,
            solref_limit=[2 * spec.option.timestep, 1],
            solimp_limit=[0.99, 0.99, 0.001, 0.5, 2],
        )
    flange = spec.site("flange")
    flange.parent.add_body(pos=flange.pos)
    return spec.compile()
