"""How one episode's arm and camera differ from the nominal ones."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell


class Disturbances(NamedTuple):
    """One draw of a cell's `[imperfections]`, in SI units and in NumPy or JAX arrays."""

    gain: Float[Any, " joints"]
    """What multiplies each commanded torque."""
    friction: Float[Any, " joints"]
    """Coulomb friction, as a share of each torque limit."""
    payload: Float[Any, ""]
    """The bottle's mass, less the nominal one."""
    qvel: Float[Any, "steps joints"]
    """This and the next two are measurement errors, added to the controller's observation."""
    target_pos: Float[Any, "steps 3"]
    target_vel: Float[Any, "steps 3"]


def draw_shapes(workcell: Workcell) -> tuple[tuple[int], tuple[int, int]]:
    """The shapes of the two draws that `make_disturbances` takes."""
    joints = len(workcell.home)
    return (2 * joints + 3,), (workcell.steps, joints + 6)


def make_disturbances(
    workcell: Workcell, uniform: Float[Any, " draw"], normal: Float[Any, "steps n"]
) -> Disturbances:
    """The disturbances for numbers from -1 to 1, and standard normal ones."""
    xp, sizes, joints = uniform.__array_namespace__(), workcell.imperfections, len(workcell.home)
    share = xp.maximum((uniform + 1) / 2, 0)
    # The square root spreads the offsets evenly over the disc.
    radius, angle = sizes.target_offset * xp.sqrt(share[-2]), np.pi * uniform[-1]
    offset = radius * xp.stack([xp.cos(angle), xp.sin(angle), 0 * angle])
    return Disturbances(
        gain=1 + sizes.torque_gain * uniform[:joints],
        friction=sizes.joint_friction * share[joints : 2 * joints],
        payload=sizes.payload * uniform[-3],
        qvel=sizes.joint_speed_noise * normal[:, :joints],
        target_pos=offset + sizes.target_noise * normal[:, -6:-3],
        target_vel=sizes.target_speed_noise * normal[:, -3:],
    )


def sample_disturbances(workcell: Workcell, seed: int, episode: int) -> Disturbances:
    """Those of one of `sample_episodes`. The draws are the same whatever the cell's sizes."""
    random, (uniform, normal) = np.random.default_rng([seed, episode, 1]), draw_shapes(workcell)
    return make_disturbances(workcell, random.uniform(-1, 1, uniform), random.normal(size=normal))


def joint_friction(workcell: Workcell, disturbances: Disturbances) -> Float[Any, " joints"]:
    """The whole Coulomb friction of each joint in N m, for the physics to apply."""
    return workcell.arm.friction + disturbances.friction * workcell.arm.torque_limit


def bottle_mass_ratio(workcell: Workcell, disturbances: Disturbances) -> Float[Any, ""]:
    """The bottle's mass over the nominal one, for the physics to apply. It stays positive."""
    return (1 + disturbances.payload / workcell.bottle.mass).clip(min=1e-3)
