"""How one episode's arm and camera fall short. Training and scoring share this."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.schema import Cell


class Flaws(NamedTuple):
    """One draw of a cell's `[imperfections]`, in SI units and in NumPy or JAX arrays."""

    gain: Float[Any, " joints"]
    """What multiplies each commanded torque."""
    friction: Float[Any, " joints"]
    """Coulomb friction, as a share of each torque limit."""
    payload: Float[Any, ""]
    """The bottle's mass, less the nominal one."""
    qvel: Float[Any, "steps joints"]
    """This and the next two are added to what the controller is told."""
    target_pos: Float[Any, "steps 3"]
    target_vel: Float[Any, "steps 3"]


def flaw_shapes(cell: Cell) -> tuple[tuple[int], tuple[int, int]]:
    """The shapes of the two draws that `make_flaws` takes."""
    joints = len(cell.home)
    return (2 * joints + 3,), (cell.motion.steps, joints + 6)


def make_flaws(cell: Cell, uniform: Float[Any, " draw"], normal: Float[Any, "steps n"]) -> Flaws:
    """The flaws for numbers from -1 to 1, and standard normal ones."""
    xp, sizes, joints = uniform.__array_namespace__(), cell.imperfections, len(cell.home)
    share = xp.maximum((uniform + 1) / 2, 0)
    # The square root spreads the offsets evenly over the disc.
    radius, angle = sizes.target_offset_mm * xp.sqrt(share[-2]), np.pi * uniform[-1]
    offset = radius * xp.stack([xp.cos(angle), xp.sin(angle), 0 * angle])
    return Flaws(
        gain=1 + sizes.torque_gain * uniform[:joints],
        friction=sizes.joint_friction * share[joints : 2 * joints],
        payload=sizes.payload_kg * uniform[-3],
        qvel=np.radians(sizes.joint_speed_noise_deg_s) * normal[:, :joints],
        target_pos=(offset + sizes.target_noise_mm * normal[:, -6:-3]) / 1000,
        target_vel=sizes.target_speed_noise_mm_s * normal[:, -3:] / 1000,
    )


def sample_flaws(cell: Cell, seed: int, episode: int) -> Flaws:
    """The flaws of one of `sample_episodes`. The draws are the same whatever their sizes."""
    random, (uniform, normal) = np.random.default_rng([seed, episode, 1]), flaw_shapes(cell)
    return make_flaws(cell, random.uniform(-1, 1, uniform), random.standard_normal(normal))
