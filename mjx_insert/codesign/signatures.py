"""The signatures by which a co-design that resumes recognises its task."""

import json

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array

from mjx_insert.cell.schema import Cell
from mjx_insert.cell.storing import file_digests
from mjx_insert.codesign.morphology import bare_scene, bare_spec
from mjx_insert.codesign.simulation import make_motion
from mjx_insert.codesign.task import Collide, Design, Motion, Task
from mjx_insert.storage.formats import Signature
from mjx_insert.storage.signatures import sign_data, sign_function, sign_loss, sign_text

_SIZES = (0.01, 0.1, 1.0)  # of the made-up motions and poses, in m and rad
_SCENE_ARRAYS = (
    *("body_pos", "body_quat", "body_mass", "body_ipos", "body_inertia", "site_pos", "qpos0"),
    *("jnt_pos", "jnt_axis", "jnt_range", "jnt_stiffness", "dof_damping", "dof_armature"),
    *("geom_type", "geom_size", "geom_pos", "geom_quat", "geom_friction", "mesh_vert"),
    *("actuator_gear", "actuator_ctrlrange"),
)


def task_signatures(task: Task, cell: Cell | None) -> dict[str, Signature]:
    """Return a signature of each function of a checked task, and of each file that it has read."""
    scene = bare_scene(task)
    arrays = [getattr(scene, name) for name in _SCENE_ARRAYS]
    text = bare_spec(task).to_xml()  # with the content of each file that it includes
    motions = [(_motion(task, scene, size),) for size in _SIZES]
    designs = [(_design(task, fraction),) for fraction in (0.3, 0.8)]
    keys = [jax.random.key(seed) for seed in range(len(_SIZES))]

    def cage_vertices(design: Design) -> dict[str, Array]:
        return {name: cage.vertices for name, cage in task.cages(design).items()}

    signatures = {
        "the task's scene": sign_data([*arrays, scene.opt.gravity, scene.opt.timestep], text),
        "the task's loss": sign_loss(lambda motion: 1.0 * task.loss(motion), motions),
        "the task's error": sign_function(task.error, motions),
        "the shape of the task's cages": sign_function(cage_vertices, designs),
    }
    for part in task.parts:
        pieces = np.zeros(0) if part.pieces is None else part.pieces
        mesh = [part.mesh.vertices, part.mesh.faces, pieces]
        signatures[f"the mesh of the part {part.name}"] = sign_data(mesh)
    if task.draw:
        signatures["the task's draw"] = sign_function(task.draw, [(key,) for key in keys])
    if task.practice:
        calls = list(zip(keys, (0.0, 0.4, 1.0), strict=True))
        signatures["the task's practice"] = sign_function(task.practice, calls)
    if task.collide:
        signatures["the task's collide"] = _sign_collide(task, task.collide, scene)
    if cell is None:
        signatures["the task"] = sign_text(repr(_settings(task)))
    else:  # the cell, which is stored whole, decides the task's settings
        files = json.dumps(file_digests(cell), sort_keys=True)
        signatures["a file that the cell names"] = sign_text(files)
    return signatures


def _settings(task: Task) -> list[object]:
    """Return the numbers and the texts that define a task, apart from its number of updates."""
    settings: list[object] = [task.scene, task.unit, task.intervals, task.substeps, task.batch]
    settings += [task.learning_rate, task.softest, task.jitter, task.contacts, task.stiffness]
    settings += [task.clip, task.goal, bool(task.draw), bool(task.practice), bool(task.collide)]
    for part in task.parts:
        settings += [part.name, part.body, part.cage, part.patches, part.density, part.friction]
    for name, parameter in task.parameters.items():
        settings.append((name, [np.asarray(value).tolist() for value in parameter]))
    for name, design in (task.plain or {}).items():
        settings.append((name, {key: np.asarray(value).tolist() for key, value in design.items()}))
    return settings


def _motion(task: Task, scene: mujoco.MjModel, size: float) -> Motion:
    random = np.random.RandomState(0)  # whose stream no release of NumPy changes
    qpos = random.normal(scene.qpos0, size, (task.intervals, scene.nv))
    sites = random.normal(0, size, (task.intervals, scene.nsite, 3))
    ctrl = random.normal(0, size, (task.intervals, scene.nu))
    return make_motion(scene, jnp.asarray(qpos), jnp.asarray(sites), jnp.asarray(ctrl))


def _design(task: Task, fraction: float) -> Design:
    """Return a design whose numbers lie at about this fraction of their ranges, and all differ."""
    random = np.random.RandomState(0)
    return {
        name: low
        + (high - low) * jnp.asarray(fraction + random.uniform(-0.2, 0.2, np.shape(start)))
        for name, (low, high, start) in sorted(task.parameters.items())
    }


def _sign_collide(task: Task, collide: Collide, scene: mujoco.MjModel) -> Signature:
    random = np.random.RandomState(0)
    names = [scene.body(index).name for index in range(scene.nbody)]
    vertices = {part.name: np.asarray(part.mesh.vertices) for part in task.parts}
    scales = dict.fromkeys(names, np.ones(()))
    calls = [
        (vertices, {name: np.c_[np.eye(3), random.normal(0, size, 3)] for name in names}, scales)
        for size in _SIZES
    ]
    return sign_function(lambda *arguments: collide(*arguments)[:3], calls)
