"""The task `assemble` of Xu et al., RSS 2021.

Its sizes, forces, bounds and time are those of the authors' code. The loss is ours, since theirs
is least with a corner of the peg in the pocket.
"""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from mjx_insert.codesign.cages import Cage
from mjx_insert.codesign.task import Design, Motion, Parameter, Task, VariedTrial
from mjx_insert.codesign.tasks.common import uniform
from mjx_insert.codesign.tasks.finger import Finger, palm_cage, palm_part
from mjx_insert.codesign.tasks.paper import GROUND, PAD, PALM, base_joints, finger_scene
from mjx_insert.geometry.distances import smooth_norm

INTERVALS, HEIGHT = 100, 0.04  # m, of the palm
PEG_TURN = math.pi / 6
# The peg should be lined up before the mouth, and then pressed against the pocket's back.
PUSHING, DEPTHS = (52, 77), (32, -8)  # intervals, and mm before its place
_PATCHES = {"tip": 24, "phalanx2": 6}  # the other parts stay far above the mount


def assemble() -> Task:
    """Two fingers slide a peg into the pocket of a mount, with 1 mm to spare on each side."""
    fingers = [
        Finger(name, 2, HEIGHT, PALM / 2, heading, tip_stretches=True, flat_pad=True)
        for name, heading in (("right_", 0.0), ("left_", math.pi))
    ]

    def cages(design: Design) -> dict[str, Cage]:
        half = design["palm_length"] * PALM / 2
        right, left = (finger.cages(design, half) for finger in fingers)
        return {"palm": palm_cage(-half, 2 * half, HEIGHT)} | right | left

    parts = [
        dataclasses.replace(part, patches=_PATCHES.get(part.name.removeprefix(finger.name), 0))
        for finger in fingers
        for part in finger.parts("palm", 100, 1.0)
    ]
    right, left = (finger.parameters(0.5, 3) for finger in fingers)
    return Task(
        name="assemble",
        scene=_scene(fingers),
        parts=(palm_part(-PALM / 2, HEIGHT, 100), *parts),
        parameters={"palm_length": Parameter(0.5, 6)} | right | left,
        cages=cages,
        loss=_loss,
        error=lambda motion: 1000 * smooth_norm(motion.sites["pocket"] - motion.sites["peg"])[-1],
        unit="mm",
        intervals=INTERVALS,
        substeps=2,
        updates=700,
        learning_rate=0.02,
        softest=0.3,
        jitter=0.05,
        draw=lambda key: _trial(key, 0.0003, 0.5, 0.05),
        practice=_practice,
        goal=2.0,
    )


def _scene(fingers: list[Finger]) -> str:
    hand = base_joints("palm", "xy", 10) + "".join(finger.bodies(PAD) for finger in fingers)
    wall = '<geom pos="{}" size="{}" density="200" conaffinity="3"/>'.format
    world = f"""{GROUND.format(1)}
    <body name="palm" pos="0 0 {HEIGHT}">{hand}</body>
    <body pos="0 0 -0.07">{base_joints("mount", "xy", 1, turning=1e-4)}
      {wall("-0.015 0 0", "0.015 0.04 0.03")}{wall("0.015 0 0.015", "0.015 0.015 0.015")}
      {wall("0.015 0.0275 0", "0.015 0.0125 0.03")}{wall("0.015 -0.0275 0", "0.015 0.0125 0.03")}
      <site name="mount"/><site name="pocket" pos="0.015 0 -0.016"/>
      <site name="back" pos="-0.035 0 0"/>
    </body>
    <body pos="0.08 0.02 -0.086">{base_joints("peg", "xy", 1, turning=1e-4)}
      <geom size="0.014 0.014 0.014" euler="0 0 30" density="200" contype="2"
            rgba="0.18 0.66 0.38 1"/>
      <site name="peg"/>
    </body>"""
    hinges = dict.fromkeys([name for finger in fingers for name in finger.hinges()], 0.06)
    return finger_scene(world, {"palm_x": 6, "palm_y": 6} | hinges, timestep=0.0025)


def _loss(motion: Motion) -> Array:
    """Lengths are in mm. The fingertips are drawn behind the peg and behind the mount."""
    sites, turn = {name: 1000 * x for name, x in motion.sites.items()}, motion.joints["mount_turn"]
    x, y, _ = (sites["peg"] - sites["pocket"]).T
    before, beside = x * jnp.cos(turn) + y * jnp.sin(turn), y * jnp.cos(turn) - x * jnp.sin(turn)
    askew = 45 * (turn - motion.joints["peg_turn"] - PEG_TURN)
    time = np.arange(INTERVALS)
    misfit = 2 * smooth_norm(jnp.stack([beside, askew], 1), knee=0.5)
    misfit += smooth_norm((before - np.interp(time, PUSHING, DEPTHS))[:, None], knee=0.5)
    due = np.clip((time - PUSHING[0] + 15) / 10, 0, 1)
    gaps = (
        sites["right_tip"] - sites["peg"] - np.array([15, 0, 0]),
        sites["left_tip"] - sites["back"],
    )
    apart, pushed = (jnp.stack(gaps) ** 2).sum(), (sites["mount"][:, :2] ** 2).sum()
    return 2 * (due * misfit).sum() + 0.005 * apart + 0.045 * pushed


def _practice(key: PRNGKeyArray, progress: ArrayLike) -> VariedTrial:
    """A peg that is turned further favours a push that straightens it.

    The pocket's walls give way, since the gradient of a jam does not lead out of it.
    """
    slack = jnp.interp(progress, np.array([0.2, 0.8]), np.array([0.008, 0.0025]))
    return _trial(key, 0.0005, 5, 0.15)._replace(slack=slack)


def _trial(key: PRNGKeyArray, offset: float, degrees: float, friction: float) -> VariedTrial:
    sizes = offset, offset, math.radians(degrees), friction
    *peg, change = uniform(key, *((-size, size) for size in sizes))
    return VariedTrial(jnp.r_[np.zeros(11), *peg], jnp.zeros((INTERVALS, 14)), friction=1 + change)
