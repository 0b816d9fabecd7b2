"""A parallel gripper, whose pads must centre a cell's bottle, turn it straight and hold it.

The paper has a free-form gripper, but its loss and its schedule are not published. These are ours.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from mjx_insert.cell.workcell import Workcell
from mjx_insert.codesign.task import Motion, Task, Variation, VariedTrial
from mjx_insert.codesign.tasks import pads
from mjx_insert.codesign.tasks.bottle import bottle_mjcf
from mjx_insert.codesign.tasks.common import AXES, uniform
from mjx_insert.geometry.distances import smooth_norm
from mjx_insert.robot.description import Bottle

MASS = 0.1  # kg: any bottle is simulated so, which is the same as forces in proportion to its mass
GRIP, FRICTION = 40.0, 0.5  # N on each jaw, at most
OFFSET = 0.15  # in half widths: how far the bottle may stand from its place
TILT, TURN = np.radians(3), np.radians(8)
SIZES, FRICTIONS = (0.99, 1.01), (0.8, 1.2)  # factors, from one bottle to the next
AXIAL, SIDEWAYS = (20.0, 40.0), (5.0, 15.0)  # N on the base of a bottle that may touch its socket
CARRYING = 10.0  # m/s^2, upward and sideways, of a bottle that touches nothing
HOLD = 0.75  # the height of the pads' middle, as a share of the bottle's
INTERVALS, LOADED = 12, slice(8, 11)  # of 25 ms
CLOSING = 0.14  # s at the full grip

_JOINT = '<joint name="{}" type="{}" axis="{}" damping="{}"/>'
_JAW = """<body name="{0}">
  <joint name="{0}" type="slide" axis="0 {1} 0" damping="{2}" armature="{3}"/></body>"""


def gripper(workcell: Workcell) -> Task:
    """The jaws close on a misplaced bottle, which is then loaded as its cell would load it."""
    core = workcell.bottle.core
    bottle = workcell.bottle._replace(mass=MASS, core=(max(core), min(core)))
    # Room for the worst bottle, in the steepest groove.
    sideways = OFFSET * pads.half_width(bottle) + TILT * pads.pad_height(bottle)
    stroke = 3 * (sideways + TURN * bottle.core[1]) + 1.5 * TURN * bottle.core[0]
    cages = functools.partial(pads.pad_cages, bottle, stroke)
    first = jax.jit(cages)({name: each.start for name, each in pads.PARAMETERS.items()})
    error = functools.partial(_error, bottle)
    return Task(
        name="gripper",
        scene=_scene(bottle, stroke),
        parts=tuple(pads.pad_part(name, cage, FRICTION) for name, cage in first.items()),
        parameters=pads.PARAMETERS,
        cages=cages,
        loss=lambda motion: jnp.log(error(motion) + 15 * pads.half_width(bottle)),
        error=error,
        unit="mm",
        intervals=INTERVALS,
        substeps=25,
        updates=100,
        learning_rate=0.1,
        softest=0.05,
        draw=functools.partial(_draw, bottle, workcell.cell.tolerances.touch),
        batch=8,
        stiffness=1000.0,
        clip=3.0,
        goal=10 * pads.half_width(bottle),  # 1%: the gradient cannot see a jam, so tries differ
        plain=pads.GROOVES,
        collide=functools.partial(pads.pads_on_bottle, bottle),
    )


def _scene(bottle: Bottle, stroke: float) -> str:
    assets, geom = bottle_mjcf(bottle, FRICTION, -HOLD * bottle.height)
    # A little damping stands for whatever the bottle stood on.
    dampings = 20 * bottle.mass * np.array([1, bottle.radius**2])
    joints = [_JOINT.format(name, "slide", axis, dampings[0]) for name, axis in AXES.items()]
    joints += [_JOINT.format(f"turn_{x}", "hinge", axis, dampings[1]) for x, axis in AXES.items()]
    damping = GRIP * CLOSING / stroke
    jaws = [_JAW.format(name, -side, damping, damping / 1000) for name, side in pads.SIDES.items()]
    return f"""<mujoco>
    <option timestep="0.001" gravity="0 0 0"/>{assets}
    <default><motor gear="{GRIP}" ctrlrange="0.9 1"/></default>
    <worldbody><body name="bottle">{"".join(joints)}{geom}</body>{"".join(jaws)}</worldbody>
    <actuator><motor name="left" joint="left"/><motor name="right" joint="right"/></actuator>
    </mujoco>"""


def _draw(bottle: Bottle, touches: bool, key: PRNGKeyArray) -> VariedTrial:
    ranges = [(-1, 1)] * 4 + [SIZES, FRICTIONS, AXIAL, SIDEWAYS, (0, 2 * np.pi)]
    offset, roll, pitch, turn, scale, friction, axial, sideways, angle = uniform(key, *ranges)
    lever = HOLD * bottle.height
    # What friction could never hold would say nothing about the shape.
    axial *= friction
    if not touches:
        lever -= bottle.height / 2
        axial, sideways = MASS * jnp.array([-9.81 - CARRYING, CARRYING])
    x, y = sideways * jnp.cos(angle), sideways * jnp.sin(angle)
    load = jnp.array([x, y, axial, lever * y, -lever * x, 0, 0, 0])
    place = [OFFSET * pads.half_width(bottle) * offset, 0, 0, TILT * roll, TILT * pitch]
    return VariedTrial(
        qpos=jnp.array([*place, TURN * turn, 0, 0]),
        loads=jnp.zeros((INTERVALS, len(load))).at[LOADED].set(load),
        bodies={"bottle": Variation(scale)},
        friction=friction,
    )


def _error(bottle: Bottle, motion: Motion) -> Array:
    """How far the base ends from its place between the jaws, in mm.

    That counts what the load makes it slip along its axis, and how far its turn moves a corner.
    """
    end, lever = {name: rows[-1] for name, rows in motion.joints.items()}, HOLD * bottle.height
    across = end["y"] + lever * end["turn_x"] - (end["right"] - end["left"]) / 2
    slip = end["z"] - motion.joints["z"][LOADED.start - 1]
    offset = jnp.stack([end["x"] - lever * end["turn_y"], across, slip])
    return 1000 * (smooth_norm(offset) + math.hypot(*bottle.core) * abs(end["turn_z"]))
