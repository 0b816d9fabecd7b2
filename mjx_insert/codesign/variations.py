"""Applies the objects of a `VariedTrial`, to the model of training and to MuJoCo's own spec."""

from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.codesign.task import Trial, VariedTrial
from mjx_insert.physics.common._mjx import mjx


def as_varied(trial: Trial) -> VariedTrial:
    """A plain trial varies nothing."""
    return trial if isinstance(trial, VariedTrial) else VariedTrial(*trial)


def body_scales(scene: mujoco.MjModel, trial: VariedTrial) -> Float[Any, " nbody"]:
    """What multiplies the lengths of each body."""
    return 1 + _by_body(scene, {name: each.scale - 1 for name, each in trial.bodies.items()})[:, 0]


def varied_model(scene: mujoco.MjModel, model: mjx.Model, trial: VariedTrial) -> mjx.Model:
    """The model with the trial's bodies. Their contacts' shapes follow `body_scales`."""
    if not (bodies := trial.bodies):
        return model
    scale = body_scales(scene, trial)[:, None]
    mass = 1 + _by_body(scene, {name: each.mass - 1 for name, each in bodies.items()})
    return model.replace(
        body_pos=model.body_pos + _by_body(scene, {name: x.shift for name, x in bodies.items()}),
        body_mass=mass[:, 0] * model.body_mass,
        body_inertia=mass * scale**2 * model.body_inertia,
        body_ipos=scale * model.body_ipos,
        jnt_pos=scale[scene.jnt_bodyid] * model.jnt_pos,
        geom_pos=scale[scene.geom_bodyid] * model.geom_pos,
        site_pos=scale[scene.site_bodyid] * model.site_pos,
    )


def varied_spec(spec: mujoco.MjSpec, trial: VariedTrial) -> mujoco.MjSpec:
    """A copy with the trial's bodies and friction. MuJoCo works out the inertias for itself."""
    spec = spec.copy()
    for geom in spec.geoms:
        geom.friction[0] *= trial.friction
    for name, variation in trial.bodies.items():
        body, (scale, mass, shift) = spec.body(name), map(np.asarray, variation)
        body.pos, body.ipos = body.pos + shift, scale * body.ipos
        body.mass *= mass
        body.inertia *= mass * scale**2
        body.fullinertia *= mass * scale**2
        for element in (*body.joints, *body.sites, *body.geoms):
            element.pos *= scale
        for geom in body.geoms:
            geom.size, geom.fromto = scale * geom.size, scale * geom.fromto
            geom.mass, geom.density = mass * geom.mass, mass / scale**3 * geom.density
        for mesh in {geom.meshname for geom in body.geoms} - {""}:
            spec.mesh(mesh).scale *= scale
    return spec


def _by_body(scene: mujoco.MjModel, values: dict[str, Any]) -> Float[Any, "nbody n"]:
    """Zero for the other bodies."""
    rows = np.eye(scene.nbody)[..., None]
    return sum(
        (rows[scene.body(name).id] * jnp.asarray(x) for name, x in values.items()), 0 * rows[0]
    )
