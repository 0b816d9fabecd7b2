"""From design parameters to link frames, masses, inertias and contact points."""

import copy
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.codesign.cages import Cage, coordinates
from mjx_insert.codesign.inertia import Inertial, inertial
from mjx_insert.codesign.surfaces import Surface, sample_surface
from mjx_insert.codesign.task import Design, Task
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.model import with_reflected_actuators
from mjx_insert.physics.loading import put_model

POINTS = 48  # in each patch, while optimising


class Rig(NamedTuple):
    """What a task's designs have in common. Weights are for all cages' vertices, in order."""

    task: Task
    scene: mujoco.MjModel
    """Without the parts."""
    rest: mujoco.MjData
    cage_vertices: Float[np.ndarray, "vertices 3"]
    body_weights: Float[np.ndarray, "nbody vertices"]
    site_weights: Float[np.ndarray, "nsite vertices"]
    part_weights: list[tuple[slice, Float[np.ndarray, "mesh_vertices cage_vertices"]]]
    surfaces: dict[int, Surface]
    """By the index of each part that has patches."""


class Morphology(NamedTuple):
    """One design, in SI units. Vertices and points are in the frames of their bodies."""

    model: mjx.Model
    vertices: list[Float[Array, "vertices 3"]]
    """Of each part."""
    points: list[Float[Array, "patches points 3"]]
    """Of each part that has patches."""


def starting_design(task: Task) -> Design:
    """The design at which the parts have the shapes that they were given."""
    return {name: jnp.asarray(each.start, float) for name, each in task.parameters.items()}


def bare_scene(task: Task) -> mujoco.MjModel:
    """Return the task's scene for MJX, with contact left to us."""
    return bare_spec(task).compile()


def bare_spec(task: Task) -> mujoco.MjSpec:
    """Return the spec of `bare_scene`."""
    spec = mujoco.MjSpec.from_string(task.scene)
    spec.compiler.boundmass = spec.compiler.boundinertia = 1e-12  # until the parts are added
    spec.compiler.fusestatic = False
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    return spec


def to_mjx(scene: mujoco.MjModel) -> mjx.Model:
    """MJX would refuse pairs of shapes that it has no collider for, even with contact off."""
    scene = copy.copy(scene)
    scene.geom_contype[:] = scene.geom_conaffinity[:] = 0
    return with_reflected_actuators(put_model(scene))


def make_rig(task: Task, points: int = POINTS) -> Rig:
    """Binds the meshes, bodies and sites to the cages. It is the slow half of `embody`."""
    scene, cages = bare_scene(task), starting_cages(task)
    mujoco.mj_kinematics(scene, rest := mujoco.MjData(scene))
    ends = np.cumsum([0, *(len(cage.vertices) for cage in cages.values())])
    columns = {name: slice(*ends[index : index + 2]) for index, name in enumerate(cages)}

    def follow(body: int, point: np.ndarray) -> np.ndarray:
        """A point moves with the nearest of its body's cages, or else with the parent."""
        names = [part.cage for part in task.parts if scene.body(part.body).id == body]
        if not names:
            return bodies[scene.body_parentid[body]]
        name, row = min(names, key=lambda name: _gap(cages[name], point)), np.zeros(ends[-1])
        row[columns[name]] = coordinates(cages[name], point[None])[0]
        return row

    bodies = np.zeros((scene.nbody, ends[-1]))
    for body in range(1, scene.nbody):
        bodies[body] = follow(body, rest.xpos[body])
    sites = [follow(*site) for site in zip(scene.site_bodyid, rest.site_xpos, strict=True)]
    parts = [(columns[p.cage], _weights(cages[p.cage], p.mesh.vertices)) for p in task.parts]
    surfaces = {
        index: sample_surface(part.mesh, part.patches, points)
        for index, part in enumerate(task.parts)
        if part.patches
    }
    vertices = np.concatenate([cage.vertices for cage in cages.values()])
    site_weights = np.reshape(sites, (-1, ends[-1]))
    return Rig(task, scene, rest, vertices, bodies, site_weights, parts, surfaces)


def starting_cages(task: Task) -> dict[str, Cage]:
    """The cages of the starting design, in NumPy."""
    with jax.default_matmul_precision("highest"):
        cages = jax.jit(task.cages)(starting_design(task))  # in one compile, and sorted by name
    return {name: Cage(*map(np.asarray, cage)) for name, cage in cages.items()}


def embody(rig: Rig, design: Design) -> Morphology:
    """The mechanism that a design describes. It is pure, and differentiable in the design."""
    task, scene, cages = rig.task, rig.scene, rig.task.cages(design)
    shift = jnp.concatenate([cages[name].vertices for name in sorted(cages)]) - rig.cage_vertices
    moved, turns = rig.body_weights @ shift, rig.rest.xmat.reshape(-1, 3, 3)

    def within(bodies: np.ndarray, displacement: Array) -> Array:
        return jnp.einsum("bi,bij->bj", displacement - moved[bodies], turns[bodies])

    owners, vertices = [scene.body(part.body).id for part in task.parts], []
    for part, body, (columns, weights) in zip(task.parts, owners, rig.part_weights, strict=True):
        at_rest = np.asarray(part.mesh.vertices) - rig.rest.xpos[body]
        vertices.append((at_rest + weights @ shift[columns] - moved[body]) @ turns[body])
    fields = {
        "body_pos": scene.body_pos + within(scene.body_parentid, moved),
        "site_pos": scene.site_pos + within(scene.site_bodyid, rig.site_weights @ shift),
    }
    bodies = np.unique(owners)
    inertials = [_inertial(task, vertices, np.flatnonzero(owners == body)) for body in bodies]
    for name, values in zip(Inertial._fields, zip(*inertials, strict=True), strict=True):
        given = jnp.asarray(getattr(scene, f"body_{name}"))
        fields[f"body_{name}"] = given.at[bodies].set(jnp.stack(values))
    with jax.ensure_compile_time_eval():  # so that the fused engine can fold what is not designed
        model = to_mjx(scene)
    points = [surface.points(vertices[index]) for index, surface in rig.surfaces.items()]
    return Morphology(model.replace(**fields), vertices, points)


def _inertial(task: Task, vertices: list[Array], indices: np.ndarray) -> Inertial:
    parts = [task.parts[index] for index in indices]
    triangles = [vertices[index][np.asarray(task.parts[index].mesh.faces)] for index in indices]
    density = np.concatenate([np.full(len(part.mesh.faces), part.density) for part in parts])
    return inertial(jnp.concatenate(triangles), density)


def _weights(cage: Cage, vertices: np.ndarray) -> np.ndarray:
    its_own_cage = np.array_equal(vertices, cage.vertices)
    return np.eye(len(vertices)) if its_own_cage else coordinates(cage, vertices)


def _gap(cage: Cage, point: np.ndarray) -> float:
    """How far a point is outside a cage's bounding box, or if negative, inside."""
    return np.maximum(cage.vertices.min(0) - point, point - cage.vertices.max(0)).max()
