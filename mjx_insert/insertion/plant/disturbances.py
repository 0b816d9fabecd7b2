"""How one episode's arm and camera differ from the nominal ones."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import between
from mjx_insert.cell.neighbours import neighbour_draw_shape
from mjx_insert.cell.workcell import Camera, Workcell


class Disturbances(NamedTuple):
    """One draw of a cell's `[imperfections]`, in SI units and in NumPy or JAX arrays."""

    gain: Float[Any, " joints"]
    """What multiplies each motor's torque."""
    friction: Float[Any, " joints"]
    """Coulomb friction, as a share of each torque limit."""
    payload: Float[Any, ""]
    """The bottle's mass, less the nominal one."""
    armature: Float[Any, " joints"]
    """What multiplies each rotor's inertia. The next does so for each gear's stiffness."""
    stiffness: Float[Any, " joints"]
    delay: Float[Any, ""]
    lag: Float[Any, ""]
    """Of the servo's filter."""
    grasp_offset: Float[Any, "3"]
    """From the flange's axis to the bottle's, in the flange's frame."""
    qvel: Float[Any, "steps joints"]
    """This and the rest are measurement errors, added to the controller's observation."""
    target_pos: Float[Any, "steps 3"]
    target_vel: Float[Any, "steps 3"]
    target_yaw: Float[Any, " steps"]
    misfit: Float[Any, "3 joints"] | None = None
    """By which the arm differs from a fitted actuator model, within that one's uncertainty."""
    neighbours: Float[np.ndarray, "sockets 5"] | None = None
    """The numbers of `make_neighbours`. Training needs none, since it avoids their whole lane."""


class Draws(NamedTuple):
    """The random numbers behind `Disturbances`, or their shapes.

    The last two follow the first two, so that a seed gives what it gave in release 0.1.
    """

    sizes: Any
    """From -1 to 1. The last is a direction."""
    noise: Any
    """Standard normal."""
    drive_sizes: Any
    """From -1 to 1. The last two are a phase and a direction."""
    camera_noise: Any
    """Standard normal."""


def draw_shapes(workcell: Workcell) -> Draws:
    """The shapes of what `make_disturbances` takes."""
    joints, steps = len(workcell.home), workcell.cycle_steps
    return Draws((2 * joints + 3,), (steps, joints + 6), (2 * joints + 5,), (steps, 2))


def make_disturbances(workcell: Workcell, draws: Draws) -> Disturbances:
    """Scales random numbers to the cell's sizes."""
    (first, noise, second, camera_noise), sizes = draws, workcell.imperfections
    xp, joints = first.__array_namespace__(), len(workcell.home)
    delay, lag, grasp, shutter, side = (second[i] for i in range(-5, 0))
    of_pictures = xp.concatenate([noise[:, -6:-3], camera_noise[:, :1]], axis=1)
    if workcell.camera:
        arrived = _pictures(workcell.camera, workcell.control_step, shutter, camera_noise[:, 1])
        of_pictures = of_pictures[arrived]
    offset = _in_disc(sizes.target_offset, first[-2], first[-1])
    uncertainty = workcell.actuator.uncertainty if workcell.actuator else None
    # The draws of the gain, the friction and the rotors, so that the corners cover these too.
    errors = None if uncertainty is None else xp.concatenate([first[: 2 * joints], second[:joints]])
    return Disturbances(
        gain=1 + sizes.torque_gain * first[:joints],
        friction=sizes.joint_friction * xp.maximum((first[joints : 2 * joints] + 1) / 2, 0),
        payload=sizes.payload * first[-3],
        armature=1 + sizes.armature * second[:joints],
        stiffness=1 + sizes.stiffness * second[joints : 2 * joints],
        delay=xp.maximum(between(workcell.delay, delay), 0),
        lag=between(workcell.servo.lag, lag).clip(min=1e-3) if workcell.servo else 0 * lag,
        grasp_offset=_in_disc(sizes.grasp_offset, grasp, side),
        qvel=sizes.joint_speed_noise * noise[:, :joints],
        target_pos=offset + sizes.target_noise * of_pictures[:, :3],
        target_vel=sizes.target_speed_noise * noise[:, -3:],
        target_yaw=sizes.target_yaw_noise * of_pictures[:, 3],
        misfit=None if errors is None else uncertainty * errors.reshape(3, joints),
    )


def uniform_draws(workcell: Workcell, random: np.random.Generator) -> Draws:
    """As they come on a line. They are the same whatever the cell's sizes."""
    sizes, noise, drive_sizes, camera_noise = draw_shapes(workcell)
    first = random.uniform(-1, 1, sizes), random.normal(size=noise)
    return Draws(*first, random.uniform(-1, 1, drive_sizes), random.normal(size=camera_noise))


def episode_draws(workcell: Workcell, seed: int, episode: int) -> Draws:
    """Those of one of `sample_episodes`."""
    return uniform_draws(workcell, np.random.default_rng([seed, episode, 1]))


def sample_disturbances(workcell: Workcell, seed: int, episode: int) -> Disturbances:
    """Those of one of `sample_episodes`."""
    disturbances = make_disturbances(workcell, episode_draws(workcell, seed, episode))
    if not workcell.belt.pitch:
        return disturbances
    random = np.random.default_rng([seed, episode, 3])
    return disturbances._replace(neighbours=random.uniform(-1, 1, neighbour_draw_shape(workcell)))


def joint_friction(workcell: Workcell, disturbances: Disturbances) -> Float[Any, " joints"]:
    """The whole Coulomb friction of each joint in N m, for the physics to apply."""
    return workcell.arm.friction + disturbances.friction * workcell.arm.torque_limit


def bottle_mass_ratio(workcell: Workcell, disturbances: Disturbances) -> Float[Any, ""]:
    """The bottle's mass over the nominal one, for the physics to apply. It stays positive."""
    return (1 + disturbances.payload / workcell.bottle.mass).clip(min=1e-3)


def _in_disc(radius: float, distance: Any, direction: Any) -> Float[Any, "3"]:
    """The square root spreads the points evenly over the disc."""
    xp, angle = direction.__array_namespace__(), np.pi * direction
    reach = radius * xp.sqrt(xp.maximum((distance + 1) / 2, 0))
    return reach * xp.stack([xp.cos(angle), xp.sin(angle), 0 * angle])


def _pictures(camera: Camera, step: float, phase: Any, luck: Float[Any, " steps"]) -> Any:
    """How many pictures have arrived by each control step, after the one that began the episode."""
    xp = luck.__array_namespace__()
    taken = xp.floor(np.arange(len(luck)) * step * camera.rate + (phase + 1) / 2)
    kept = luck > (NormalDist().inv_cdf(camera.dropout) if camera.dropout else -np.inf)
    return xp.cumsum((xp.diff(taken, prepend=taken[:1]) > 0) & kept)
