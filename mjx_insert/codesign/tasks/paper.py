"""The one-finger tasks of Xu et al., "An End-to-End Differentiable Framework for Contact-Aware
Robot Design" (RSS 2021). Sizes, forces, bounds and loss weights are those of the authors' code."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from mjx_insert.codesign.cages import Cage
from mjx_insert.codesign.task import Design, Motion, Task, Variation, VariedTrial
from mjx_insert.codesign.tasks.common import AXES, uniform
from mjx_insert.codesign.tasks.finger import LENGTHS, Finger, palm_cage, palm_part

CM = 0.01  # the weights are for centimetres
PALM = LENGTHS["palm"] / 1000
PAD, NOSE = (0.5, -0.5), (1.0, 0.0)  # where the site `tip` is
TARGETS = CM * np.array([(10, -5, -5), (10, -5, 5), (20, 10, 10), (20, 10, -10)])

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
GROUND = """<light pos="0 0 1" directional="true" diffuse="0.3 0.3 0.3" castshadow="false"/>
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
        scene=finger_scene(world, dict.fromkeys(finger.hinges(), 0.06), gravity=False),
        **_one_finger(finger, high=4),
        loss=lambda motion: 0.1 * (motion.ctrl**2).sum() + 10 * distance(motion).sum() / CM,
        error=lambda motion: 1000 * distance(motion).mean(),
        unit="mm",
        intervals=30,
        substeps=20,
    )


def flip() -> Task:
    """The finger pulls a box over its near edge, by a quarter turn. No two boxes are alike."""
    finger = Finger("", 3, 0.0)
    world = f"""{GROUND.format(3)}
    <body name="palm">{base_joints("palm", "xz", 10)}{finger.bodies(PAD)}</body>
    <body name="box" pos="0.15 0 -0.1">
      <joint name="box" axis="0 -1 0" damping="0.001"/>
      <geom pos="0.03 0 0.03" size="0.03 0.03 0.03" contype="2"/>
      <site name="far_side" pos="0.06 0 0.04"/>
    </body>"""

    def loss(motion: Motion) -> Array:
        apart = _squared(motion.sites["tip"][:15] - motion.sites["far_side"][:15])
        unturned = ((motion.joints["box"] - math.pi / 2) ** 2).sum()
        return 5 * (motion.ctrl**2).sum() + 50 * unturned + apart

    def draw(key: PRNGKeyArray) -> VariedTrial:
        scale, mass, shift, friction = uniform(key, (0.8, 1.2), (0.5, 1.5), (-CM, CM), (0.5, 1.2))
        box = Variation(scale, mass, shift * np.array([1, 0, 0]))
        return VariedTrial(jnp.zeros(7), jnp.zeros((30, 7)), {"box": box}, friction)

    return Task(
        name="flip",
        scene=finger_scene(
            world, {"palm_x": 6, "palm_z": 6} | dict.fromkeys(finger.hinges(), 0.015)
        ),
        **_one_finger(finger, high=3),
        loss=loss,
        error=lambda motion: jnp.degrees(abs(motion.joints["box"][-1] - math.pi / 2)),
        unit="degrees",
        intervals=30,
        substeps=5,
        updates=250,
        learning_rate=0.4,
        jitter=0.5,
        draw=draw,
        batch=8,
        clip=1000.0,
    )


def rotate() -> Task:
    """The finger gives the top layer of a cube a quarter turn."""
    finger = Finger("", 3, 0.04)
    base = base_joints("palm", "xy", 10, turning=0.001)
    world = f"""{GROUND.format(1)}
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
        scene=finger_scene(
            world, {"palm_x": 3, "palm_y": 3} | hinges, gravity=False, timestep=0.0025
        ),
        **_one_finger(finger, high=2),
        loss=loss,
        error=lambda motion: jnp.degrees(abs(motion.joints["layer"][-1] + math.pi / 2)),
        unit="degrees",
        intervals=40,
        substeps=10,
        updates=300,
        jitter=0.1,
    )


def _one_finger(finger: Finger, high: float) -> dict:
    def cages(design: Design) -> dict[str, Cage]:
        return {"palm": palm_cage(0.0, PALM, finger.height)} | finger.cages(design)

    parts = palm_part(0.0, finger.height, 1000), *finger.parts("palm", 1000, 1.5)
    return {"parts": parts, "parameters": finger.parameters(0.5, high), "cages": cages}


def finger_scene(
    world: str, limits: dict[str, float], gravity: bool = True, timestep: float = 0.005
) -> str:
    """`limits` are the motors', in N or N m. The authors' controls use up to 76% of them."""
    motors = "".join(f'<motor name="{x}" joint="{x}" gear="{limits[x]}"/>' for x in limits)
    return _SCENE.format(timestep=timestep, gravity=-9.8 * gravity, world=world, motors=motors)


def base_joints(name: str, axes: str, sliding: float, turning: float | None = None) -> str:
    """Slides, and perhaps a hinge about z, with these dampings."""
    slide = '<joint name="{}_{}" type="slide" axis="{}" damping="{}"/>'
    hinge = f'<joint name="{name}_turn" axis="0 0 1" damping="{turning}"/>' if turning else ""
    return "".join(slide.format(name, axis, AXES[axis], sliding) for axis in axes) + hinge


def _squared(offsets: Array) -> Array:
    return ((offsets / CM) ** 2).sum()
