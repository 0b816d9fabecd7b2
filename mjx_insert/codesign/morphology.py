"""The differentiable map from a design to link frames, masses, inertias and contact points."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Array, Float

from mjx_insert.codesign.cages import Cage, coordinates
from mjx_insert.codesign.meshes import SurfaceSamples, sample_surface
from mjx_insert.codesign.task import Design, Part, Task
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.model import with_reflected_actuators
from mjx_insert.physics.loading import put_model

POINTS_PER_PATCH = 48
"""Number of contact points in each patch of a surface, while optimising."""

_EIGENVALUE_SPLIT = 1e-4 * np.diag([-1.0, 0.0, 1.0])
"""A relative change that separates equal principal moments, whose axes would have no derivative."""


class PartWeights(NamedTuple):
    """The mean value coordinates of a part's vertices in its cage."""

    rows: slice
    """The rows of `Rig.cage_vertices` that belong to the part's cage."""
    weights: Float[np.ndarray, "mesh_vertices cage_vertices"]


class Rig(NamedTuple):
    """A task's meshes, bodies and sites as weights on cage vertices, shared by all designs."""

    task: Task
    scene: mujoco.MjModel
    """The task's scene without the parts."""
    rest: mujoco.MjData
    """The kinematics of that scene at `qpos0`."""
    cage_vertices: Float[np.ndarray, "vertices 3"]
    """World positions of all cages' vertices in the starting design, in m, sorted by cage name."""
    body_weights: Float[np.ndarray, "nbody vertices"]
    """The weight of each of `cage_vertices` in the position of each body."""
    site_weights: Float[np.ndarray, "nsite vertices"]
    """The weight of each of `cage_vertices` in the position of each site."""
    part_weights: list[PartWeights]
    surfaces: dict[int, SurfaceSamples]
    """The contact points of each part that has patches, by the part's index."""


class Morphology(NamedTuple):
    """The mechanism of one design. Vertices and points are in metres, in their bodies' frames."""

    model: mjx.Model
    """The scene with the design's frames, masses and inertias."""
    vertices: list[Float[Array, "vertices 3"]]
    """The vertices of each part."""
    points: list[Float[Array, "patches points 3"]]
    """The contact points of each part that has patches."""


class Inertial(NamedTuple):
    """A body's inertia in SI units, under the names of MuJoCo's `body_*` fields."""

    mass: Float[Array, ""]
    ipos: Float[Array, "3"]
    """The centre of mass, in the body's frame."""
    iquat: Float[Array, "4"]
    """The orientation of the principal axes in the body's frame, as a quaternion (w, x, y, z)."""
    inertia: Float[Array, "3"]
    """The principal moments of inertia, in kg m²."""


def make_rig(task: Task, points: int = POINTS_PER_PATCH) -> Rig:
    """Bind a task's meshes, bodies and sites to its cages. This precomputes what `embody` needs.

    Args:
        task: The task whose designs are to be built.
        points: Number of contact points in each patch of a part.
    """
    scene = bare_scene(task)
    rest = mujoco.MjData(scene)
    mujoco.mj_kinematics(scene, rest)
    cages = starting_cages(task)
    cage_vertices = np.concatenate([cage.vertices for cage in cages.values()])
    rows = _cage_rows(cages)
    body_weights = np.zeros((scene.nbody, len(cage_vertices)))

    def weights_at(body: int, point: np.ndarray) -> np.ndarray:
        """Return a point's weights in the body's nearest cage, or with no cage its parent's."""
        names = [part.cage for part in task.parts if scene.body(part.body).id == body]
        if not names:
            return body_weights[scene.body_parentid[body]]
        nearest = min(names, key=lambda name: _distance_outside(cages[name], point))
        weights = np.zeros(len(cage_vertices))
        weights[rows[nearest]] = coordinates(cages[nearest], point[None])[0]
        return weights

    for body in range(1, scene.nbody):
        body_weights[body] = weights_at(body, rest.xpos[body])
    site_weights = np.zeros((scene.nsite, len(cage_vertices)))
    for site in range(scene.nsite):
        site_weights[site] = weights_at(scene.site_bodyid[site], rest.site_xpos[site])
    part_weights = [
        PartWeights(rows[part.cage], _mesh_weights(cages[part.cage], part.mesh.vertices))
        for part in task.parts
    ]
    surfaces = {
        index: sample_surface(part.mesh, part.patches, points)
        for index, part in enumerate(task.parts)
        if part.patches
    }
    return Rig(task, scene, rest, cage_vertices, body_weights, site_weights, part_weights, surfaces)


def embody(rig: Rig, design: Design) -> Morphology:
    """Return the mechanism that a design describes. This is pure, and differentiable in the design.

    Args:
        rig: The result of `make_rig`.
        design: The value of each of the task's parameters, by name.
    """
    scene = rig.scene
    parts = rig.task.parts
    cages = rig.task.cages(design)
    cage_vertices = jnp.concatenate([cages[name].vertices for name in sorted(cages)])
    cage_shifts = cage_vertices - rig.cage_vertices
    body_shifts = rig.body_weights @ cage_shifts
    rotations = rig.rest.xmat.reshape(-1, 3, 3)

    def relative_to(bodies: np.ndarray, shifts: Array) -> Array:
        """Return displacements in the world as displacements in these bodies' frames."""
        return jnp.einsum("bi,bij->bj", shifts - body_shifts[bodies], rotations[bodies])

    vertices = []
    for part, (rows, weights) in zip(parts, rig.part_weights, strict=True):
        body = scene.body(part.body).id
        at_rest = np.asarray(part.mesh.vertices) - rig.rest.xpos[body]
        deformed = at_rest + weights @ cage_shifts[rows] - body_shifts[body]
        vertices.append(deformed @ rotations[body])

    with jax.ensure_compile_time_eval():  # so that the fused engine can fold what is not designed
        model = to_mjx(scene)
    model = model.replace(
        body_pos=scene.body_pos + relative_to(scene.body_parentid, body_shifts),
        site_pos=scene.site_pos + relative_to(scene.site_bodyid, rig.site_weights @ cage_shifts),
    )
    points = [surface.points(vertices[index]) for index, surface in rig.surfaces.items()]
    return Morphology(_with_inertias(model, scene, parts, vertices), vertices, points)


def mesh_inertia(
    triangles: Float[Array, "faces 3 3"], density: Float[Array | np.ndarray, " faces"]
) -> Inertial:
    """Return the inertia of closed meshes, by summing the signed tetrahedra from the origin.

    Args:
        triangles: The corners of each triangle, in metres.
        density: The density of the solid that each triangle bounds, in kg/m³.
    """
    first, second, third = jnp.unstack(triangles, axis=1)
    masses = density * (first * jnp.cross(second, third)).sum(-1) / 6
    mass = masses.sum()
    corner_sum = first + second + third
    center = masses @ corner_sum / (4 * mass)
    terms = jnp.concatenate([triangles, corner_sum[:, None]], 1)
    covariance = jnp.einsum("f,fci,fcj->ij", masses / 20, terms, terms)
    covariance -= mass * jnp.outer(center, center)
    tensor = jnp.trace(covariance) * (np.eye(3) + _EIGENVALUE_SPLIT) - covariance
    moments, axes = jnp.linalg.eigh(tensor)
    right_handed = axes.at[:, 2].set(jnp.cross(axes[:, 0], axes[:, 1]))
    scalar_last = Rotation.from_matrix(right_handed).as_quat()
    return Inertial(mass, center, jnp.roll(scalar_last, 1), moments)


def starting_cages(task: Task) -> dict[str, Cage]:
    """Return the cages of the starting design as NumPy arrays, sorted by name."""
    design = {name: jnp.asarray(each.start, float) for name, each in task.parameters.items()}
    with jax.default_matmul_precision("highest"):
        cages = jax.jit(task.cages)(design)  # `jit` compiles only once, and sorts the names
    return {
        name: Cage(np.asarray(vertices), np.asarray(triangles))
        for name, (vertices, triangles) in cages.items()
    }


def bare_spec(task: Task) -> mujoco.MjSpec:
    """Return the spec of a task's scene without its parts, and with MuJoCo's contacts disabled."""
    spec = mujoco.MjSpec.from_string(task.scene)
    # A body has no mass until its parts are added.
    spec.compiler.boundmass = 1e-12
    spec.compiler.boundinertia = 1e-12
    spec.compiler.fusestatic = False
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    return spec


def bare_scene(task: Task) -> mujoco.MjModel:
    """Return a task's scene without its parts, and with MuJoCo's contacts disabled."""
    return bare_spec(task).compile()


def body_names(scene: mujoco.MjModel) -> list[str]:
    """Return the name of each body, in order. A body without a name has the empty one."""
    return [scene.body(index).name for index in range(scene.nbody)]


def to_mjx(scene: mujoco.MjModel) -> mjx.Model:
    """Return a scene as an MJX model in which no geoms collide.

    MJX would refuse pairs of shapes that it has no collider for, even with contact disabled.
    """
    scene = copy.copy(scene)
    scene.geom_contype[:] = 0
    scene.geom_conaffinity[:] = 0
    return with_reflected_actuators(put_model(scene))


def _with_inertias(
    model: mjx.Model, scene: mujoco.MjModel, parts: Sequence[Part], vertices: Sequence[Array]
) -> mjx.Model:
    """Return the model in which each body that has parts takes its inertia from their meshes."""
    body_of_part = np.array([scene.body(part.body).id for part in parts])
    bodies = np.unique(body_of_part)
    inertials = []
    for body in bodies:
        carried = np.flatnonzero(body_of_part == body).tolist()
        triangles = [vertices[index][np.asarray(parts[index].mesh.faces)] for index in carried]
        density = [np.full(len(parts[index].mesh.faces), parts[index].density) for index in carried]
        inertials.append(mesh_inertia(jnp.concatenate(triangles), np.concatenate(density)))
    stacked = jax.tree.map(lambda *fields: jnp.stack(fields), *inertials)
    return model.replace(
        body_mass=jnp.asarray(scene.body_mass).at[bodies].set(stacked.mass),
        body_ipos=jnp.asarray(scene.body_ipos).at[bodies].set(stacked.ipos),
        body_iquat=jnp.asarray(scene.body_iquat).at[bodies].set(stacked.iquat),
        body_inertia=jnp.asarray(scene.body_inertia).at[bodies].set(stacked.inertia),
    )


def _cage_rows(cages: Mapping[str, Cage]) -> dict[str, slice]:
    """Return the rows that each cage takes in the concatenation of all cages' vertices."""
    rows = {}
    start = 0
    for name, cage in cages.items():
        rows[name] = slice(start, start + len(cage.vertices))
        start += len(cage.vertices)
    return rows


def _mesh_weights(cage: Cage, vertices: np.ndarray) -> np.ndarray:
    """Return the mean value coordinates of a mesh, which may be its own cage."""
    if np.array_equal(vertices, cage.vertices):
        return np.eye(len(vertices))
    return coordinates(cage, vertices)


def _distance_outside(cage: Cage, point: np.ndarray) -> float:
    """Return how far a point is outside a cage's bounding box along its worst axis, in metres.

    The distance is negative inside the box.
    """
    return np.maximum(cage.vertices.min(0) - point, point - cage.vertices.max(0)).max()
