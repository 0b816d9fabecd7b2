"""A cell's arm pushes its bottle into the socket, while the camera is wrong by up to the mouth.

The arm is its mass and its stiffness at the seat. It holds the bottle upright, pulls it sideways
toward where the camera saw the seat, and feeds it down at the speed that the control sets.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from mjx_insert.cell.episodes import goal_poses
from mjx_insert.cell.scene import FRICTION
from mjx_insert.cell.socket import BELT_GAP
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codesign.task import Motion, Task, Trial
from mjx_insert.codesign.tasks import lead_ins
from mjx_insert.codesign.tasks.bottle import bottle_mjcf
from mjx_insert.codesign.tasks.common import AXES
from mjx_insert.errors import CellError
from mjx_insert.geometry.kinematics import forward_kinematics
from mjx_insert.robot.arm import mass_matrix
from mjx_insert.robot.inverse_kinematics import tip_jacobian

INTERVALS, DURATION = 30, 0.3  # s, to pass the lead-in
MARGIN = 0.05  # the share of the socket's depth that is travelled before the lead-in, and after
CAUGHT = 0.95  # the share of the mouth on which a bottle may land
TURN, TURN_SHARE = np.radians(3), 0.25  # of a bottle that is not round: at most, and of the mouth
TORQUE_RATE = math.tau * 12  # rad/s: the bandwidth that is assumed for an arm with no servo
SENSOR_RATE, SENSOR_MASS = 200.0, 100  # under the socket: in rad/s, and in masses of the arm

_JOINT = '<joint name="{}" type="{}" axis="{}" stiffness="{}" damping="{}" armature="{}"/>'


class Impedance(NamedTuple):
    """Of the arm at the seat, in SI units: along x, y and z, and about z."""

    mass: Float[np.ndarray, "4"]
    stiffness: Float[np.ndarray, "4"]


def socket(workcell: Workcell) -> Task:
    """The error is the peak of the force that pushes the bottle in.

    The sideways force is left out, since the camera's error and the arm's stiffness fix it.
    """
    if workcell.socket.chamfer >= lead_ins.DEPTH_SHARE * workcell.socket.depth:
        raise CellError(
            f"socket.chamfer_mm = {workcell.cell.socket.chamfer_mm:g} already takes half of "
            "socket.depth_mm, which is all that a lead-in may. Make it narrower."
        )
    arm, depth = _impedance(workcell), workcell.socket.depth
    cages = functools.partial(lead_ins.socket_cages, workcell)
    first = jax.jit(cages)({name: each.start for name, each in lead_ins.PARAMETERS.items()})
    travel = (lead_ins.DEPTH_SHARE + 2 * MARGIN) * depth

    def error(motion: Motion, power: float = np.inf) -> Array:
        """An arm that is held short of its goal would go on pushing."""
        forces = SENSOR_MASS * arm.mass[2] * SENSOR_RATE**2 * motion.joints["sensor"]
        push = jnp.linalg.norm(jnp.append(forces, 0.01), power)
        return push + arm.stiffness[2] * jnp.maximum(motion.joints["z"][-1] + travel, 0)

    return Task(
        name="socket",
        scene=_scene(workcell, arm, travel / DURATION),
        parts=(lead_ins.socket_part(workcell, first["socket"]),),
        parameters=lead_ins.PARAMETERS,
        cages=cages,
        loss=functools.partial(error, power=6),
        error=error,
        unit="N",
        intervals=INTERVALS,
        substeps=5,
        updates=200,
        learning_rate=0.05,
        softest=1.0,
        contacts=8,
        draw=functools.partial(_draw, workcell, arm),
        batch=16,
        stiffness=1000.0,
        plain=lead_ins.chamfers(workcell),
        collide=functools.partial(lead_ins.rim_on_wall, workcell),
    )


def camera_error(workcell: Workcell) -> tuple[float, float]:
    """The largest offset in metres and turn in radians that the lead-in catches, both at once."""
    width, core = CAUGHT * lead_ins.mouth(workcell), math.hypot(*workcell.bottle.core)
    turn = core and min(TURN, TURN_SHARE * width / core)
    return workcell.socket.clearance + width - core * turn, turn


def _impedance(workcell: Workcell) -> Impedance:
    """Means over the cell's goals, and over x and y, since the socket may face any way."""
    poses = goal_poses(workcell)
    chain = workcell.arm.chain
    moving = np.array([tip_jacobian(chain, qpos)[:, :3] for qpos in poses])
    jacobians = np.concatenate([moving, forward_kinematics(chain, poses)[..., 2, 2:3]], -1)

    def at_the_tip(yielding: np.ndarray) -> np.ndarray:
        x, y, z, turn = (jacobians.mT @ yielding @ jacobians).mean(0).diagonal()
        return 1 / np.array([(x + y) / 2, (x + y) / 2, z, turn])

    mass = at_the_tip(np.linalg.inv([mass_matrix(workcell.arm, qpos) for qpos in poses]))
    if not workcell.servo:
        return Impedance(mass, TORQUE_RATE**2 * mass)
    gears = np.where(workcell.gears.stiffness > 0, workcell.gears.stiffness, np.inf)
    return Impedance(mass, at_the_tip(np.diag(1 / workcell.servo_gains[0] + 1 / gears)))


def _scene(workcell: Workcell, arm: Impedance, speed: float) -> str:
    # MuJoCo takes a contact's softness from a sliding body's own mass, and not from its armature.
    bottle = workcell.bottle._replace(mass=arm.mass[:3].min())
    assets, geom = bottle_mjcf(bottle._replace(height=bottle.radius), FRICTION)
    damping, own = 2 * np.sqrt(arm.mass * arm.stiffness), np.array([1, 1, 1, 0]) * bottle.mass
    # The feed is a speed loop, which is firm enough to push past the worst bottle.
    damping[2] = max(damping[2], 4 * arm.stiffness[0] * camera_error(workcell)[0] / speed)
    rows = zip(arm.stiffness * [1, 1, 0, 1], damping, arm.mass - own, strict=True)
    kinds = [(name, "slide", axis) for name, axis in AXES.items()] + [("turn", "hinge", AXES["z"])]
    joints = [_JOINT.format(*kind, *row) for kind, row in zip(kinds, rows, strict=True)]
    mass = SENSOR_MASS * arm.mass[2]
    gains = SENSOR_RATE**2 * mass, 2 * SENSOR_RATE * mass
    return f"""<mujoco>
    <option timestep="0.002" gravity="0 0 0"/>{assets}
    <worldbody>
      <body name="bottle" pos="0 0 {(1 + MARGIN) * workcell.socket.depth}">
        {"".join(joints)}{geom}
      </body>
      <body>
        {_JOINT.format("sensor", "slide", AXES["z"], *gains, 0)}
        <inertial pos="0 0 0" mass="{mass}" diaginertia="1 1 1"/>
        <body name="socket" pos="0 0 {-BELT_GAP}"/>
      </body>
    </worldbody>
    <actuator><motor name="feed" joint="z" gear="{-damping[2] * speed}" ctrlrange="0 3"/></actuator>
    </mujoco>"""


def _draw(workcell: Workcell, arm: Impedance, key: PRNGKeyArray) -> Trial:
    offset, turn = camera_error(workcell)
    distance, direction, share = jax.random.uniform(key, (3,))
    x, y = (
        offset
        * distance
        * jnp.array([jnp.cos(2 * np.pi * direction), jnp.sin(2 * np.pi * direction)])
    )
    aim = jnp.array([x, y, 0, turn * (2 * share - 1), 0])
    return Trial(aim, jnp.tile(np.append(arm.stiffness, 0) * aim, (INTERVALS, 1)))
