"""The finger tasks `reach`, `flip`, `rotate` and `assemble`.

They are from Xu et al., "An End-to-End Differentiable Framework for Contact-Aware Robot Design"
(RSS 2021). Sizes, forces, bounds, times and loss weights are those of the authors' code. Only the
loss of `assemble` differs, since theirs has its minimum with a corner of the peg in the pocket.
"""

import dataclasses
import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from mjx_insert.codesign.cages import Cage
from mjx_insert.codesign.task import Design, Motion, Parameter, Part, Task
from mjx_insert.codesign.tasks.common import AXES, uniform
from mjx_insert.codesign.tasks.finger import PALM_LENGTH, Finger, palm_cage, palm_part
from mjx_insert.codesign.trials import Variation, VariedTrial
from mjx_insert.geometry.distances import smooth_norm

_CM = 0.01
"""One centimetre in metres. The authors' loss weights are for centimetres."""

# The site `tip` is at one of these two places on the fingertip.
_ON_PAD = (0.5, -0.5)
_ON_NOSE = (1.0, 0.0)

_REACH_TARGETS = _CM * np.array([(10, -5, -5), (10, -5, 5), (20, 10, 10), (20, 10, -10)])
"""The points that `reach` visits in turn, in metres."""

_ASSEMBLY_INTERVALS = 100
_ASSEMBLY_HEIGHT = 0.04
"""The height of the palm in `assemble`, in metres."""
_ASSEMBLY_PATCHES = {"tip": 24, "phalanx2": 6}
"""Number of contact patches of these parts in `assemble`. Other parts never reach the mount."""
_PEG_YAW = math.pi / 6
"""The peg's initial yaw relative to the pocket, in radians."""

# The peg should be lined up before the pocket's mouth, and then pressed against its back. So
# between these two control intervals, its planned distance from its final position falls linearly
# between these two values.
_PUSH_START = 52
_PUSH_END = 77
_PUSH_DISTANCES_MM = (32, -8)


def reach() -> Task:
    """Return the task in which a fingertip visits four targets.

    The starting finger is too short for two of them.
    """
    finger = Finger("", joints=3, height=0.0)
    intervals = 30
    targets = _REACH_TARGETS[np.arange(intervals) * len(_REACH_TARGETS) // intervals]
    markers = "".join(
        f'<geom type="sphere" size="0.006" pos="{x} {y} {z}" conaffinity="0"/>'
        for x, y, z in _REACH_TARGETS
    )
    world = f'<body name="palm">{finger.mjcf(_ON_PAD)}</body>{markers}'

    def distance(motion: Motion) -> Array:
        return jnp.linalg.norm(motion.sites["tip"] - targets, axis=1)

    return Task(
        name="reach",
        scene=_scene(world, dict.fromkeys(finger.hinges(), 0.06), gravity=0.0),
        parts=_one_finger_parts(finger),
        parameters=finger.parameters(0.5, 4),
        cages=functools.partial(_one_finger_cages, finger),
        loss=lambda motion: 0.1 * (motion.ctrl**2).sum() + 10 * distance(motion).sum() / _CM,
        error=lambda motion: 1000 * distance(motion).mean(),
        unit="mm",
        intervals=intervals,
        substeps=20,
    )


def flip() -> Task:
    """Return the task in which a finger pulls a box over its near edge, by a quarter turn.

    The box's size, mass, place and friction are random.
    """
    finger = Finger("", joints=3, height=0.0)
    intervals = 30
    joints = 7
    world = f"""{_ground(conaffinity=3)}
    <body name="palm">{_planar_joints("palm", "xz", 10)}{finger.mjcf(_ON_PAD)}</body>
    <body name="box" pos="0.15 0 -0.1">
      <joint name="box" axis="0 -1 0" damping="0.001"/>
      <geom pos="0.03 0 0.03" size="0.03 0.03 0.03" contype="2"/>
      <site name="far_side" pos="0.06 0 0.04"/>
    </body>"""

    def loss(motion: Motion) -> Array:
        first_half = slice(intervals // 2)
        offset = motion.sites["tip"][first_half] - motion.sites["far_side"][first_half]
        angle_cost = ((motion.joints["box"] - math.pi / 2) ** 2).sum()
        return 5 * (motion.ctrl**2).sum() + 50 * angle_cost + _squared_cm(offset)

    def draw(key: PRNGKeyArray) -> VariedTrial:
        scale, mass, shift, friction = uniform(key, (0.8, 1.2), (0.5, 1.5), (-_CM, _CM), (0.5, 1.2))
        return VariedTrial(
            qpos=jnp.zeros(joints),
            loads=jnp.zeros((intervals, joints)),
            bodies={"box": Variation(scale, mass, shift * np.array([1, 0, 0]))},
            friction=friction,
        )

    return Task(
        name="flip",
        scene=_scene(world, {"palm_x": 6, "palm_z": 6} | dict.fromkeys(finger.hinges(), 0.015)),
        parts=_one_finger_parts(finger),
        parameters=finger.parameters(0.5, 3),
        cages=functools.partial(_one_finger_cages, finger),
        loss=loss,
        error=lambda motion: jnp.degrees(abs(motion.joints["box"][-1] - math.pi / 2)),
        unit="degrees",
        intervals=intervals,
        substeps=5,
        updates=250,
        learning_rate=0.4,
        jitter=0.5,
        draw=draw,
        batch=8,
        clip=1000.0,
    )


def rotate() -> Task:
    """Return the task in which a finger gives the top layer of a cube a quarter turn."""
    finger = Finger("", joints=3, height=0.04)
    palm_joints = _planar_joints("palm", "xy", 10, hinge_damping=0.001)
    world = f"""{_ground(conaffinity=1)}
    <body name="palm" pos="0 0 0.04">{palm_joints}{finger.mjcf(_ON_NOSE, lock_knuckle=True)}</body>
    <geom pos="0 0 -0.08" size="0.03 0.03 0.02" rgba="0.3 0.33 0.36 1"/>
    <body pos="0 0 -0.05">
      <joint name="layer" axis="0 0 1" damping="0.001"/>
      <geom size="0.03 0.03 0.01" density="300"/>
      <site pos="0.02 0 0.01" type="box" size="0.01 0.002 0.0002" rgba="1 1 1 1" group="0"/>
    </body>"""

    def loss(motion: Motion) -> Array:
        distance_cost = _squared_cm(motion.sites["tip"] - np.array([0, 0, -0.08]))
        angle_cost = (motion.joints["layer"][-1] + math.pi / 2) ** 2
        return 5 * (motion.ctrl**2).sum() + 0.1 * distance_cost + 1000 * angle_cost

    torques = dict.fromkeys(["palm_turn", *finger.hinges(lock_knuckle=True)], 0.03)
    return Task(
        name="rotate",
        scene=_scene(world, {"palm_x": 3, "palm_y": 3} | torques, gravity=0.0, timestep=0.0025),
        parts=_one_finger_parts(finger),
        parameters=finger.parameters(0.5, 2),
        cages=functools.partial(_one_finger_cages, finger),
        loss=loss,
        error=lambda motion: jnp.degrees(abs(motion.joints["layer"][-1] + math.pi / 2)),
        unit="degrees",
        intervals=40,
        substeps=10,
        updates=300,
        jitter=0.1,
    )


def assemble() -> Task:
    """Return the task in which two fingers slide a peg into a pocket with 1 mm of clearance."""
    right = Finger(
        "right_",
        joints=2,
        height=_ASSEMBLY_HEIGHT,
        start=PALM_LENGTH / 2,
        tip_stretches=True,
        flat_pad=True,
    )
    left = dataclasses.replace(right, name="left_", heading=math.pi)

    def cages(design: Design) -> dict[str, Cage]:
        half_palm = design["palm_length"] * PALM_LENGTH / 2
        palm = palm_cage(-half_palm, 2 * half_palm, _ASSEMBLY_HEIGHT)
        return {"palm": palm} | right.cages(design, half_palm) | left.cages(design, half_palm)

    def error(motion: Motion) -> Array:
        return 1000 * smooth_norm(motion.sites["pocket"] - motion.sites["peg"])[-1]

    parts = [palm_part(-PALM_LENGTH / 2, _ASSEMBLY_HEIGHT, density=100)]
    parameters = {"palm_length": Parameter(0.5, 6)}
    for finger in (right, left):
        parameters |= finger.parameters(0.5, 3)
        for part in finger.parts("palm", density=100, friction=1.0):
            patches = _ASSEMBLY_PATCHES.get(part.name.removeprefix(finger.name), 0)
            parts.append(dataclasses.replace(part, patches=patches))
    return Task(
        name="assemble",
        scene=_assembly_scene(right, left),
        parts=tuple(parts),
        parameters=parameters,
        cages=cages,
        loss=_assembly_loss,
        error=error,
        unit="mm",
        intervals=_ASSEMBLY_INTERVALS,
        substeps=2,
        updates=700,
        learning_rate=0.02,
        softest=0.3,
        jitter=0.05,
        draw=functools.partial(_assembly_trial, offset=0.0003, yaw_deg=0.5, friction=0.05),
        practice=_assembly_curriculum,
        goal=2.0,
    )


def _assembly_scene(right: Finger, left: Finger) -> str:
    """Return the MJCF of the hand, of the mount with its pocket, and of the peg."""

    def wall(position: str, size: str) -> str:
        return f'<geom pos="{position}" size="{size}" density="200" conaffinity="3"/>'

    hand = _planar_joints("palm", "xy", 10) + right.mjcf(_ON_PAD) + left.mjcf(_ON_PAD)
    world = f"""{_ground(conaffinity=1)}
    <body name="palm" pos="0 0 {_ASSEMBLY_HEIGHT}">{hand}</body>
    <body pos="0 0 -0.07">{_planar_joints("mount", "xy", 1, hinge_damping=1e-4)}
      {wall("-0.015 0 0", "0.015 0.04 0.03")}{wall("0.015 0 0.015", "0.015 0.015 0.015")}
      {wall("0.015 0.0275 0", "0.015 0.0125 0.03")}{wall("0.015 -0.0275 0", "0.015 0.0125 0.03")}
      <site name="mount"/><site name="pocket" pos="0.015 0 -0.016"/>
      <site name="back" pos="-0.035 0 0"/>
    </body>
    <body pos="0.08 0.02 -0.086">{_planar_joints("peg", "xy", 1, hinge_damping=1e-4)}
      <geom size="0.014 0.014 0.014" euler="0 0 30" density="200" contype="2"
            rgba="0.18 0.66 0.38 1"/>
      <site name="peg"/>
    </body>"""
    torques = dict.fromkeys(right.hinges() + left.hinges(), 0.06)
    return _scene(world, {"palm_x": 6, "palm_y": 6} | torques, timestep=0.0025)


def _assembly_loss(motion: Motion) -> Array:
    """Return the loss of `assemble`, in which lengths are in mm.

    Besides guiding the peg, it draws the fingertips behind the peg and behind the mount.
    """
    sites = {name: 1000 * positions for name, positions in motion.sites.items()}
    mount_yaw = motion.joints["mount_turn"]
    x, y, _ = (sites["peg"] - sites["pocket"]).T
    axial = x * jnp.cos(mount_yaw) + y * jnp.sin(mount_yaw)
    lateral = y * jnp.cos(mount_yaw) - x * jnp.sin(mount_yaw)
    misalignment = 45 * (mount_yaw - motion.joints["peg_turn"] - _PEG_YAW)

    interval = np.arange(_ASSEMBLY_INTERVALS)
    planned = np.interp(interval, (_PUSH_START, _PUSH_END), _PUSH_DISTANCES_MM)
    peg_error = 2 * smooth_norm(jnp.stack([lateral, misalignment], 1), knee=0.5)
    peg_error += smooth_norm((axial - planned)[:, None], knee=0.5)
    # The peg's error begins to count shortly before the push.
    weight = np.clip((interval - _PUSH_START + 15) / 10, 0, 1)

    right_offset = sites["right_tip"] - sites["peg"] - np.array([15, 0, 0])
    left_offset = sites["left_tip"] - sites["back"]
    fingertip_cost = (jnp.stack([right_offset, left_offset]) ** 2).sum()
    mount_cost = (sites["mount"][:, :2] ** 2).sum()
    return 2 * (weight * peg_error).sum() + 0.005 * fingertip_cost + 0.045 * mount_cost


def _assembly_curriculum(key: PRNGKeyArray, progress: ArrayLike) -> VariedTrial:
    """Return a training episode of `assemble`, with wider ranges and a looser pocket.

    A wider range of the peg's yaw favours a push that straightens it. The peg may penetrate the
    walls by `slack`, because the gradient does not lead out of a jam.
    """
    slack = jnp.interp(progress, np.array([0.2, 0.8]), np.array([0.008, 0.0025]))
    return _assembly_trial(key, offset=0.0005, yaw_deg=5, friction=0.15)._replace(slack=slack)


def _assembly_trial(
    key: PRNGKeyArray, offset: float, yaw_deg: float, friction: float
) -> VariedTrial:
    """Return an episode of `assemble`, given the half range of each thing that varies.

    The peg's `offset` is in metres, and `friction` is a fraction of the scene's.
    """
    half_ranges = (offset, offset, math.radians(yaw_deg), friction)
    x, y, yaw, friction_change = uniform(key, *((-half, half) for half in half_ranges))
    hand_and_mount = np.zeros(11)
    qpos = jnp.r_[hand_and_mount, x, y, yaw]
    loads = jnp.zeros((_ASSEMBLY_INTERVALS, len(qpos)))
    return VariedTrial(qpos, loads, friction=1 + friction_change)


def _one_finger_parts(finger: Finger) -> tuple[Part, ...]:
    palm = palm_part(0.0, finger.height, density=1000)
    return (palm, *finger.parts("palm", density=1000, friction=1.5))


def _one_finger_cages(finger: Finger, design: Design) -> dict[str, Cage]:
    return {"palm": palm_cage(0.0, PALM_LENGTH, finger.height)} | finger.cages(design)


def _scene(
    world: str, motor_limits: dict[str, float], gravity: float = -9.8, timestep: float = 0.005
) -> str:
    """Return a whole MJCF, with a motor on each joint of `motor_limits`, in N or N m.

    The authors' controls use up to 76% of those limits.
    """
    motors = "".join(
        f'<motor name="{joint}" joint="{joint}" gear="{limit}"/>'
        for joint, limit in motor_limits.items()
    )
    return f"""<mujoco>
  <option timestep="{timestep}" gravity="0 0 {gravity}"/>
  <default>
    <motor ctrlrange="-0.76 0.76"/>
    <geom type="box" contype="0" rgba="0.2 0.5 0.72 1"/>
    <site size="0.003" group="4"/>
  </default>
  <worldbody>{world}</worldbody>
  <actuator>{motors}</actuator>
</mujoco>"""


def _ground(conaffinity: int) -> str:
    """Return the MJCF of a light, and of a floor 0.1 m below the origin."""
    return f"""<light pos="0 0 1" directional="true" diffuse="0.3 0.3 0.3" castshadow="false"/>
    <geom type="plane" pos="0 0 -0.1" size="1 1 1" friction="1.5" conaffinity="{conaffinity}"
          rgba="1 1 1 1"/>"""


def _planar_joints(
    name: str, axes: str, slide_damping: float, hinge_damping: float | None = None
) -> str:
    """Return the MJCF of slides along `axes`, and of a hinge about z if given its damping."""
    xml = "".join(
        f'<joint name="{name}_{axis}" type="slide" axis="{AXES[axis]}" damping="{slide_damping}"/>'
        for axis in axes
    )
    if hinge_damping is not None:
        xml += f'<joint name="{name}_turn" axis="0 0 1" damping="{hinge_damping}"/>'
    return xml


def _squared_cm(offsets: Array) -> Array:
    """Return the sum of the squares of offsets in metres, in cm²."""
    return ((offsets / _CM) ** 2).sum()
