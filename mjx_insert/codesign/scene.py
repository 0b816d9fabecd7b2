"""A design as a MuJoCo scene with real meshes, and its controls replayed there."""

import math

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.scene import CONTACT_TIME, SCORING_STEP
from mjx_insert.codesign.morphology import Morphology, Rig
from mjx_insert.codesign.pairs import PART_CONTYPE
from mjx_insert.codesign.task import Part, Trial

_COLORS = ([0.93, 0.6, 0.16, 1], [0.85, 0.42, 0.14, 1])


def design_spec(rig: Rig, morphology: Morphology) -> mujoco.MjSpec:
    """The task's scene with a design's parts. MuJoCo works out their inertias for itself."""
    task, spec = rig.task, mujoco.MjSpec.from_string(rig.task.scene)
    spec.modelname = task.name
    _move(rig, morphology, spec)
    for index, (part, vertices) in enumerate(zip(task.parts, morphology.vertices, strict=True)):
        _add_part(spec, part, np.asarray(vertices, float), _COLORS[index % 2])
    spec.option.timestep /= math.ceil(spec.option.timestep / SCORING_STEP - 1e-9)
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 10  # or what is held would creep out of the grip
    for geom in spec.geoms:
        geom.solref, geom.solimp[:3] = [CONTACT_TIME, 1], [0.95, 0.99, 0.0001]
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.4] * 3, [0.55] * 3
    sky = spec.add_texture(rgb1=[1, 1, 1], rgb2=[1, 1, 1], width=8, height=48)
    sky.type, sky.builtin = mujoco.mjtTexture.mjTEXTURE_SKYBOX, mujoco.mjtBuiltin.mjBUILTIN_FLAT
    return spec


def replay(
    rig: Rig,
    model: mujoco.MjModel,
    ctrl: Float[np.ndarray, "intervals nu"],
    trial: Trial,
) -> tuple[Float[np.ndarray, "steps+1 nv"], Float[np.ndarray, "steps+1 nsite 3"]]:
    """The joints and the sites in C MuJoCo, at each timestep of the task's own scene."""
    data, poses, sites = mujoco.MjData(model), [], []
    data.qpos = trial.qpos
    for step in range(-1, len(ctrl) * rig.task.substeps):
        if step >= 0:
            interval = step // rig.task.substeps
            data.ctrl, data.qfrc_applied = ctrl[interval], trial.loads[interval]
            mujoco.mj_step(model, data, round(rig.scene.opt.timestep / model.opt.timestep))
        mujoco.mj_kinematics(model, data)
        poses.append(data.qpos.copy())
        sites.append(data.site_xpos.copy())
    return np.array(poses), np.array(sites)


def _move(rig: Rig, morphology: Morphology, spec: mujoco.MjSpec) -> None:
    for name, elements in (("body_pos", spec.bodies), ("site_pos", spec.sites)):
        shifts = np.asarray(getattr(morphology.model, name), float) - getattr(rig.scene, name)
        for element, shift in zip(elements, shifts, strict=True):
            element.pos += shift.round(7)


def _add_part(spec: mujoco.MjSpec, part: Part, vertices: np.ndarray, color: list[float]) -> None:
    def add(name: str, **settings: object) -> None:
        geom = spec.body(part.body).add_geom(spec.default, name=name, meshname=name, **settings)
        geom.type, geom.rgba, geom.conaffinity = mujoco.mjtGeom.mjGEOM_MESH, color, 0
        geom.mass, geom.pos, geom.quat = math.nan, [0, 0, 0], [1, 0, 0, 0]  # undoes any defaults
        geom.friction = [part.friction, 0.005, 0.0001]

    mesh = spec.add_mesh(
        name=part.name, uservert=vertices.ravel(), userface=part.mesh.faces.ravel()
    )
    mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_EXACT
    add(part.name, density=part.density, contype=PART_CONTYPE * (part.pieces is None))
    for index, corners in enumerate(() if part.pieces is None else part.pieces):
        spec.add_mesh(name=f"{part.name}_piece_{index}", uservert=vertices[corners].ravel())
        add(f"{part.name}_piece_{index}", density=0, contype=PART_CONTYPE, group=3)
