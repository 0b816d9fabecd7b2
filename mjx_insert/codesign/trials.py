"""Trials: what differs from one episode of a task to the next, and how it changes the models."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.physics.common._mjx import mjx


class Trial(NamedTuple):
    """The initial state and the external loads of one episode."""

    qpos: Float[Array, " nv"]
    """The initial joint positions, in radians or metres."""
    loads: Float[Array, "intervals nv"]
    """The external force on each joint in each control interval, in N or N m."""


class Variation(NamedTuple):
    """How a body differs from the scene's in one trial. It must have no parts and no children."""

    scale: ArrayLike = 1.0
    """The factor on the body's lengths, about its own origin."""
    mass: ArrayLike = 1.0
    """The factor on the body's mass."""
    shift: Float[ArrayLike, "3"] | tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The displacement of the body and its joints, in metres along its parent's axes."""


class VariedTrial(NamedTuple):
    """A trial that also randomises the objects and the friction."""

    qpos: Float[Array, " nv"]
    """The initial joint positions, in radians or metres."""
    loads: Float[Array, "intervals nv"]
    """The external force on each joint in each control interval, in N or N m."""
    bodies: Mapping[str, Variation] = {}
    """The variation of each body that differs from the scene's, by the body's name."""
    friction: ArrayLike = 1.0
    """The factor on the friction coefficient of every contact."""
    slack: ArrayLike = 0.0
    """The penetration in metres that two of the scene's geoms may have without any force.

    It lets `Task.practice` loosen a tight fit.
    """


def as_varied(trial: Trial | VariedTrial) -> VariedTrial:
    """Return a trial as a `VariedTrial`. A `Trial` varies nothing."""
    return trial if isinstance(trial, VariedTrial) else VariedTrial(trial.qpos, trial.loads)


def body_scales(scene: mujoco.MjModel, trial: VariedTrial) -> Float[Array | np.ndarray, " nbody"]:
    """Return the factor on the lengths of each body of the scene."""
    growth = {name: variation.scale - 1 for name, variation in trial.bodies.items()}
    return 1 + _by_body(scene, growth)[:, 0]


def varied_model(scene: mujoco.MjModel, model: mjx.Model, trial: VariedTrial) -> mjx.Model:
    """Return the MJX model with a trial's variations of the bodies applied.

    The geoms keep their sizes here, since `collision` applies `body_scales` to its own shapes.
    """
    if not trial.bodies:
        return model
    variations = trial.bodies.items()
    scale = body_scales(scene, trial)[:, None]
    mass = 1 + _by_body(scene, {name: variation.mass - 1 for name, variation in variations})
    shift = _by_body(scene, {name: variation.shift for name, variation in variations})
    return model.replace(
        body_pos=model.body_pos + shift,
        body_mass=mass[:, 0] * model.body_mass,
        body_inertia=mass * scale**2 * model.body_inertia,
        body_ipos=scale * model.body_ipos,
        jnt_pos=scale[scene.jnt_bodyid] * model.jnt_pos,
        geom_pos=scale[scene.geom_bodyid] * model.geom_pos,
        site_pos=scale[scene.site_bodyid] * model.site_pos,
    )


def varied_spec(spec: mujoco.MjSpec, trial: VariedTrial) -> mujoco.MjSpec:
    """Return a copy of a spec with a trial's bodies and friction, for C MuJoCo.

    MuJoCo works out the inertias for itself.
    """
    spec = spec.copy()
    for geom in spec.geoms:
        geom.friction[0] *= trial.friction
    for name, variation in trial.bodies.items():
        scale, mass, shift = map(np.asarray, variation)
        body = spec.body(name)
        body.pos = body.pos + shift
        body.ipos = scale * body.ipos
        body.mass *= mass
        body.inertia *= mass * scale**2
        body.fullinertia *= mass * scale**2
        for element in (*body.joints, *body.sites, *body.geoms):
            element.pos *= scale
        for geom in body.geoms:
            geom.size = scale * geom.size
            geom.fromto = scale * geom.fromto
            geom.mass = mass * geom.mass
            geom.density = mass / scale**3 * geom.density
        for mesh in {geom.meshname for geom in body.geoms if geom.meshname}:
            spec.mesh(mesh).scale *= scale
    return spec


def _by_body(
    scene: mujoco.MjModel, values: Mapping[str, ArrayLike | Sequence[float]]
) -> Float[Array | np.ndarray, "nbody n"]:
    """Return a row for each body of the scene: its value by name, or else zero."""
    one_hot = np.eye(scene.nbody)[..., None]
    rows: Array | np.ndarray = np.zeros((scene.nbody, 1))
    for name, value in values.items():
        rows = rows + one_hot[scene.body(name).id] * jnp.asarray(value)
    return rows
