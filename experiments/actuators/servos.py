"""Arms of flawed position servos in C MuJoCo. A fit is told of none of their flaws."""

import copy
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from mjx_insert.actuator.robots import robot_xml

STEP = 0.016  # s between frames
SUBSTEPS = 8  # updates of the servo in each frame
SATURATION_ERROR = 0.15  # rad of error at which a servo gives its rated torque
BACKLASH = np.radians(0.25)
# These four are fractions of a joint's rated torque. The viscous friction is that at 1 rad/s.
COULOMB = 0.02
VISCOUS = 0.01
HYSTERESIS = 0.005
CURRENT_NOISE = 0.005
STRIBECK = 0.5  # the fraction by which the friction is higher at rest
STRIBECK_SPEED = 0.1  # rad/s
LOAD_FRICTION = 0.05  # as a fraction of the motor's torque
HYSTERESIS_TRAVEL = 0.02  # rad
SPEED_NOISE = 0.01  # rad/s
HEATING = 80.0  # K at the rated current
THERMAL_TIME = 20.0  # s
# The torque and the friction fall by these fractions for each K over 40 °C.
TORQUE_DERATING = 0.003
FRICTION_DERATING = 0.005
DRAG_FACTOR = 2.0  # times the friction, in a joint that drags

# Each joint of the arm is followed in the model by a loose one, which is its backlash.
_MOTORS = slice(0, None, 2)
_BACKLASHES = slice(1, None, 2)


class Rig(NamedTuple):
    """An arm, its servos, and the forces that act on it."""

    file: Path
    """MJCF file of the arm."""
    home: tuple[float, ...]
    """Pose about which the arm moves, in rad."""
    rated_torque: tuple[float, ...]
    """Largest torque of each servo, in N m."""
    encoder_counts: int
    """Number of counts in one turn."""
    force_range: tuple[float, float]
    """Range of the payloads' weights and of the pushes, in N."""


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


class ServoArms:
    """Several copies of an arm that step together. Every array has a row for each copy."""

    def __init__(
        self,
        rig: Rig,
        start: np.ndarray,
        random: np.random.Generator,
        gain: float = 1.0,
        friction: float | np.ndarray = 1.0,
    ) -> None:
        """Place a copy in each pose of `start`, with factors on its `gain` and its `friction`."""
        model = _with_backlash(rig)
        self._random = random
        self._encoder_step = 2 * np.pi / rig.encoder_counts
        self._rated = np.array(rig.rated_torque, float)
        self._gain = gain
        self._friction = friction
        self._arms = []
        for pose in start:
            own_model = copy.copy(model)
            data = mujoco.MjData(own_model)
            data.qpos[_MOTORS] = pose
            mujoco.mj_forward(own_model, data)
            self._arms.append((own_model, data))
        self._stiffness = self._rated / SATURATION_ERROR
        inertia = np.maximum(model.dof_M0[_MOTORS] / 2, model.dof_armature[_MOTORS])
        self._damping = 1.4 * np.sqrt(self._stiffness * inertia)
        self._ambient = random.uniform(25, 55, (len(start), 1)) + random.normal(0, 2, start.shape)
        self._temperature = self._ambient.copy()
        self._hysteresis = np.zeros_like(start)

    @property
    def flange(self) -> np.ndarray:
        """The true position of each flange, in m."""
        return np.array([data.site("flange").xpos for _, data in self._arms])

    def step(self, goal: np.ndarray, force: np.ndarray) -> dict[str, np.ndarray]:
        """Return the frame as it is logged now, and then run to the next under a force in N."""
        for substep in range(SUBSTEPS):
            qpos = np.array([data.qpos for _, data in self._arms])
            speed = np.array([data.qvel[_MOTORS] for _, data in self._arms])
            angle = qpos[:, _MOTORS] + qpos[:, _BACKLASHES]
            position = np.round(angle / self._encoder_step) * self._encoder_step
            demand = self._stiffness * (goal - position) - self._damping * speed
            current = np.clip(demand / self._rated, -1, 1)
            if substep == 0:
                frame = self._measure(position, speed, current) | {"goal": goal}
            self._advance(current, speed, force)
        return frame

    def _measure(
        self, position: np.ndarray, speed: np.ndarray, current: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the servos' noisy telemetry. `current` is a fraction of the rated one."""
        speed_noise, current_noise = self._random.standard_normal((2, *position.shape))
        return {
            "position": position,
            "velocity": speed + SPEED_NOISE * speed_noise,
            "effort": self._rated * (current + CURRENT_NOISE * current_noise),
            "temperature": self._temperature.round(),
        }

    def _advance(self, current: np.ndarray, speed: np.ndarray, force: np.ndarray) -> None:
        """Simulate one substep of the motors, their friction and their temperature."""
        step = STEP / SUBSTEPS
        overheat = self._temperature - 40
        torque = self._gain * self._rated * current * (1 - TORQUE_DERATING * overheat)
        dry = COULOMB * self._rated * (1 + STRIBECK * np.exp(-((speed / STRIBECK_SPEED) ** 2)))
        loaded = dry + LOAD_FRICTION * abs(torque)
        friction_limit = loaded * (1 - FRICTION_DERATING * overheat) * self._friction
        relaxation = -np.expm1(-abs(speed) * step / HYSTERESIS_TRAVEL)
        self._hysteresis += (np.sign(speed) - self._hysteresis) * relaxation
        torque -= self._rated * (HYSTERESIS * self._hysteresis + VISCOUS * self._friction * speed)
        steady_temperature = HEATING * current**2 + self._ambient
        self._temperature += (steady_temperature - self._temperature) * step / THERMAL_TIME
        for row, (model, data) in enumerate(self._arms):
            model.dof_frictionloss[_MOTORS] = friction_limit[row]
            data.ctrl = torque[row]
            data.xfrc_applied[-1, :3] = force[row]
            mujoco.mj_step(model, data)


def _with_backlash(rig: Rig) -> mujoco.MjModel:
    """Return the arm with a loose joint after each joint, and a last body at the flange."""
    spec = mujoco.MjSpec.from_string(robot_xml(rig.file, []))
    spec.option.timestep = STEP / SUBSTEPS
    for joint in list(spec.joints):
        joint.range = [0, 0]
        joint.limited = mujoco.mjtLimited.mjLIMITED_FALSE
        joint.frictionloss = 1
        joint.solimp_friction[:2] = [0.99, 0.99]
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
