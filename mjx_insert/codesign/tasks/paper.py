"""The four tasks of Xu et al., "An End-to-End Differentiable Framework for Contact-Aware Robot
Design" (RSS 2021). Sizes, forces, bounds and loss weights are those of the authors' code."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mjx_insert.codesign.cages import Cage
from mjx_insert.codesign.task import Design, Motion, Parameter, Task
from mjx_insert.codesign.tasks.finger import LENGTHS, Finger, palm_cage, palm_part

CM = 0.01  # the weights are for centimetres
PALM = LENGTHS["palm"] / 1000
PAD, NOSE = (0.5, -0.5), (1.0, 0.0)  # where the site `tip` is
TARGETS = CM * np.array([(10, -5, -5), (10, -5, 5), (20, 10, 10), (20, 10, -10)])

_AXES = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}
_SCENE = """<mujoco>
  <option timestep="{timestep}" gravity="0 0 {gravity}"/>
  <default>
    <motor ctrlrange="-0.76 0.76"/>
    <geom type="box" contype="0" rgba="0.2 0.5 0.72 1"/>
    <site size="0.003" group="4"/>
  </default>
  <worldbody>{world}</worldbody>
  <actuator>{motors}</actuator>
</mujoco>"""
_GROUND = """<light pos="0 0 1" directional="true" diffuse="0.3 0.3 0.3" castshadow="false"/>
    <geom type="plane" pos="0 0 -0.1" size="1 1 1" friction="1.5" conaffinity="{}" rgba="1 1 1 1"/>
"""


def reach() -> Task:
    """The fingertip visits four targets, two of which the starting finger is too short for."""
    finger, targets = Finger("", 3, 0.0), TARGETS[np.arange(30) * 20 // 150]
    mark = '<geom type="sphere" size="0.006" pos="{} {} {}" conaffinity="0"/>'
    marks = [mark.format(*target) for target in TARGETS]
    world = f'<body name="palm">{finger.bodies(PAD)}</body>{"".join(marks)}'

    def distance(motion: Motion) -> Array:
        return jnp.linalg.norm(motion.sites["tip"] - targets, axis=1)

    return Task(
        name="reach",
        scene=_scene(world, dict.fromkeys(finger.hinges(), 0.06), gravity=False),
        **_one_finger(finger, high=4),
        loss=lambda motion: 0.1 * (motion.ctrl**2).sum() + 10 * distance(motion).sum() / CM,
        error=lambda motion: 1000 * distance(motion).mean(),
        unit="mm",
        intervals=30,
        substeps=20,
    )


def flip() -> Task:
    """The finger pulls a box over its near edge, by a quarter turn."""
    finger = Finger("", 3, 0.0)
    world = f"""{_GROUND.format(3)}
    <body name="palm">{_base("palm", "xz", 10)}{finger.bodies(PAD)}</body>
    <body pos="0.15 0 -0.1">
      <joint name="box" axis="0 -1 0" damping="0.001"/>
      <geom pos="0.03 0 0.03" size="0.03 0.03 0.03" contype="2"/>
      <site name="far_side" pos="0.06 0 0.04"/>
    </body>"""

    def loss(motion: Motion) -> Array:
        apart = _squared(motion.sites["tip"][:15] - motion.sites["far_side"][:15])
        unturned = ((motion.joints["box"] - math.pi / 2) ** 2).sum()
        return 5 * (motion.ctrl**2).sum() + 50 * unturned + apart

    return Task(
        name="flip",
        scene=_scene(world, {"palm_x": 6, "palm_z": 6} | dict.fromkeys(finger.hinges(), 0.015)),
        **_one_finger(finger, high=3),
        loss=loss,
        error=lambda motion: jnp.degrees(abs(motion.joints["box"][-1] - math.pi / 2)),
        unit="degrees",
        intervals=30,
        substeps=5,
        updates=600,
        learning_rate=0.3,
        jitter=0.3,
    )


def rotate() -> Task:
    """The finger gives the top layer of a cube a quarter turn."""
    finger = Finger("", 3, 0.04)
    base = _base("palm", "xy", 10, turning=0.001)
    world = f"""{_GROUND.format(1)}
    <body name="palm" pos="0 0 0.04">{base}{finger.bodies(NOSE, locked=True)}</body>
    <geom pos="0 0 -0.08" size="0.03 0.03 0.02" rgba="0.3 0.33 0.36 1"/>
    <body pos="0 0 -0.05">
      <joint name="layer" axis="0 0 1" damping="0.001"/>
      <geom size="0.03 0.03 0.01" density="300"/>
      <site pos="0.02 0 0.01" type="box" size="0.01 0.002 0.0002" rgba="1 1 1 1" group="0"/>
    </body>"""

    def loss(motion: Motion) -> Array:
        apart = _squared(motion.sites["tip"] - np.array([0, 0, -0.08]))
        unturned = (motion.joints["layer"][-1] + math.pi / 2) ** 2
        return 5 * (motion.ctrl**2).sum() + 0.1 * apart + 1000 * unturned

    hinges = dict.fromkeys(["palm_turn", *finger.hinges(locked=True)], 0.03)
    return Task(
        name="rotate",
        scene=_scene(world, {"palm_x": 3, "palm_y": 3} | hinges, gravity=False, timestep=0.0025),
        **_one_finger(finger, high=2),
        loss=loss,
        error=lambda motion: jnp.degrees(abs(motion.joints["layer"][-1] + math.pi / 2)),
        unit="degrees",
        intervals=40,
        substeps=10,
        updates=300,
        jitter=0.1,
    )


def assemble() -> Task:
    """Two fingers slide a peg into the pocket of a mount, with 1 mm to spare on each side."""
    fingers = [
        Finger(name, 2, 0.04, PALM / 2, heading, tip_stretches=True)
        for name, heading in (("right_", 0.0), ("left_", math.pi))
    ]
    hand = _base("palm", "xy", 10) + "".join(finger.bodies(PAD) for finger in fingers)
    wall = '<geom pos="{}" size="{}" density="200" conaffinity="3"/>'.format
    world = f"""{_GROUND.format(1)}
    <body name="palm" pos="0 0 0.04">{hand}</body>
    <body pos="0 0 -0.07">{_base("mount", "xy", 1, turning=1e-4)}
      {wall("-0.015 0 0", "0.015 0.04 0.03")}{wall("0.015 0 0.015", "0.015 0.015 0.015")}
      {wall("0.015 0.0275 0", "0.015 0.0125 0.03")}{wall("0.015 -0.0275 0", "0.015 0.0125 0.03")}
      <site name="mount"/><site name="pocket" pos="0.015 0 -0.016"/>
    </body>
    <body pos="0.08 0.02 -0.086">{_base("peg", "xy", 1, turning=1e-4)}
      <geom size="0.014 0.014 0.014" euler="0 0 30" density="200" contype="2"
            rgba="0.18 0.66 0.38 1"/>
      <site name="peg"/>
    </body>"""

    def cages(design: Design) -> dict[str, Cage]:
        half = design["palm_length"] * PALM / 2
        right, left = (finger.cages(design, half) for finger in fingers)
        return {"palm": palm_cage(-half, 2 * half, 0.04)} | right | left

    def loss(motion: Motion) -> Array:
        sites, joints = motion.sites, motion.joints
        askew = ((joints["mount_turn"] - joints["peg_turn"] - math.pi / 6) ** 2).sum()
        apart = _squared(sites["right_tip"] - sites["peg"])
        apart += _squared(sites["left_tip"] - sites["mount"])
        pushed, unseated = _squared(sites["mount"][:, :2]), _squared(sites["pocket"] - sites["peg"])
        return 15 * pushed + 5 * unseated + 50 * askew + apart

    hinges = dict.fromkeys([name for finger in fingers for name in finger.hinges()], 0.06)
    parts = [part for finger in fingers for part in finger.parts("palm", 100, 1.0)]
    right, left = (finger.parameters(0.5, 3) for finger in fingers)
    return Task(
        name="assemble",
        scene=_scene(world, {"palm_x": 6, "palm_y": 6} | hinges, timestep=0.0025),
        parts=(palm_part(-PALM / 2, 0.04, 100), *parts),
        parameters={"palm_length": Parameter(0.5, 6)} | right | left,
        cages=cages,
        loss=loss,
        error=lambda motion: (
            1000 * jnp.linalg.norm((motion.sites["pocket"] - motion.sites["peg"])[-1])
        ),
        unit="mm",
        intervals=100,
        substeps=2,
        updates=700,
        learning_rate=0.05,
        softest=0.03,
        jitter=0.8,
    )


def _one_finger(finger: Finger, high: float) -> dict:
    def cages(design: Design) -> dict[str, Cage]:
        return {"palm": palm_cage(0.0, PALM, finger.height)} | finger.cages(design)

    parts = palm_part(0.0, finger.height, 1000), *finger.parts("palm", 1000, 1.5)
    return {"parts": parts, "parameters": finger.parameters(0.5, high), "cages": cages}


def _scene(
    world: str, limits: dict[str, float], gravity: bool = True, timestep: float = 0.005
) -> str:
    """`limits` are the motors', in N or N m. The authors' controls use up to 76% of them."""
    motors = "".join(f'<motor name="{x}" joint="{x}" gear="{limits[x]}"/>' for x in limits)
    return _SCENE.format(timestep=timestep, gravity=-9.8 * gravity, world=world, motors=motors)


def _base(name: str, axes: str, sliding: float, turning: float | None = None) -> str:
    """Slides, and perhaps a hinge about z, with these dampings."""
    slide = '<joint name="{}_{}" type="slide" axis="{}" damping="{}"/>'
    hinge = f'<joint name="{name}_turn" axis="0 0 1" damping="{turning}"/>' if turning else ""
    return "".join(slide.format(name, axis, _AXES[axis], sliding) for axis in axes) + hinge


def _squared(offsets: Array) -> Array:
    return ((offsets / CM) ** 2).sum()
