"""`optimize`, which runs a co-design in a folder, and refuses to resume a task that has changed."""

import dataclasses
import json
import logging
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array

from mjx_insert.cell.file.lead_in import lead_in_points
from mjx_insert.cell.file.reading import as_resumed
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.snapshot import file_digests
from mjx_insert.cell.workcell import Workcell, reuse_workcell
from mjx_insert.codesign.cell_tasks import apply_lead_in, apply_pads, check_trainable
from mjx_insert.codesign.checks import check_task
from mjx_insert.codesign.folder import DESIGN, read_result
from mjx_insert.codesign.morphology import bare_scene, bare_spec, body_names
from mjx_insert.codesign.search import make_search, part_files, run_search
from mjx_insert.codesign.simulation import make_motion
from mjx_insert.codesign.task import Collide, Design, Motion, Task
from mjx_insert.codesign.tasks.loading import CELL_TASKS, load_task, task_workcell
from mjx_insert.optim.fitting import ProgressCallback
from mjx_insert.storage import migrations, runs
from mjx_insert.storage.files import reading, write_files
from mjx_insert.storage.folders import lock_matching_output, resumed_manifest, seed_and_updates
from mjx_insert.storage.formats import DesignManifest, DesignResult, Signature
from mjx_insert.storage.signatures import sign_data, sign_function, sign_loss, sign_text
from mjx_insert.storage.sources import JsonObject

_PROBE_SCALES = (0.01, 0.1, 1.0)
"""Standard deviations, in m and rad, of the random motions and poses used in signatures."""

_SIGNED_SCENE_FIELDS = (
    "body_pos",
    "body_quat",
    "body_mass",
    "body_ipos",
    "body_inertia",
    "site_pos",
    "qpos0",
    "jnt_pos",
    "jnt_axis",
    "jnt_range",
    "jnt_stiffness",
    "dof_damping",
    "dof_armature",
    "geom_type",
    "geom_size",
    "geom_pos",
    "geom_quat",
    "geom_friction",
    "mesh_vert",
    "actuator_gear",
    "actuator_ctrlrange",
)

_logger = logging.getLogger(__name__)


def optimize(
    task: Task | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    cell: Cell | str | os.PathLike[str] | None = None,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    on_progress: ProgressCallback | None = None,
) -> JsonObject:
    """Optimise a design with its control, and keep it if it beats the best baseline shape.

    Args:
        task: A `Task`, a Python file that defines one, or a built-in task's name.
        out: The folder to write.
        cell: The cell that "gripper" or "socket" is designed for. It is `tight` unless given.
        seed: The seed of the initial controls and of any random episodes. It is 0 unless given.
        updates: Number of updates for each method, in place of the task's own.
        resume: Whether to continue what is in `out`, with its seed and updates. An empty folder is
            begun afresh.
        on_progress: A function that is called with each row of the metrics, and its `method`.

    Returns:
        The content of `result.json`: `task`, `unit`, `error`, `replay_error`, `plain_error` and
        more.

    Raises:
        InputError: If the task, the cell or the folder cannot be used.
        RunError: If `out` was begun with another task, or before the task or its files changed.
    """
    out = Path(out).expanduser()
    workcell = task_workcell(task, cell)
    if workcell:
        task = CELL_TASKS[str(task)](workcell)
    elif not isinstance(task, Task):
        task = load_task(task)
    if resume:
        requested = workcell.cell if workcell else None
        lead_in = lead_in_points(requested.socket).tolist() if requested else None
        migrations.upgrade_design(out, task, requested, lead_in, cell_is_default=cell is None)
    stored = resumed_manifest(out, DesignManifest, resume)
    if workcell and stored and stored.cell:
        with reading(out / stored.file.name):
            resumed = as_resumed(workcell.cell, Cell.model_validate(stored.cell))
        workcell = reuse_workcell(workcell, resumed)
        task = CELL_TASKS[task.name](workcell)
    seed, updates = seed_and_updates(stored, seed, updates, task.updates)
    task = dataclasses.replace(task, updates=updates)
    if workcell is None:
        check_task(task)
    elif task.name == "socket":
        check_trainable(workcell)

    manifest = DesignManifest(
        signatures=_task_signatures(task, workcell),
        task=task.name,
        seed=seed,
        updates=updates,
        cell=workcell.cell.model_dump(mode="json") if workcell else None,
        result_is_final=stored is not None and stored.result_is_final,
    )
    with lock_matching_output(out, manifest, resume):
        if not manifest.result_is_final:
            _design(task, workcell, out, seed, on_progress).write(out)
        return read_result(out)


def _design(
    task: Task,
    workcell: Workcell | None,
    out: Path,
    seed: int,
    on_progress: ProgressCallback | None,
) -> DesignResult:
    """Search for a design, write the parts that are kept, and update the task's cell, if any."""
    _logger.info("Compiling %s, which takes about a minute.", task.name)
    is_socket = workcell is not None and task.name == "socket"
    methods = out / DESIGN if is_socket else out
    kept, result = run_search(make_search(task, seed, methods, on_progress))
    write_files({methods / runs.SCENE: kept.scene} | part_files(task, kept, out))
    if workcell is None:
        return result
    if is_socket:
        for_cell = apply_lead_in(workcell, kept, out, seed, task.updates, on_progress)
    else:
        for_cell = apply_pads(workcell, kept, out)
    return DesignResult.model_validate(result.model_dump() | for_cell)


def _task_signatures(task: Task, workcell: Workcell | None) -> dict[str, Signature]:
    """Return a signature of each function of a checked task, and of each file that it has read.

    The names are stored, and are the subjects of the message that refuses a changed task.
    """
    scene = bare_scene(task)
    arrays = [getattr(scene, name) for name in _SIGNED_SCENE_FIELDS]
    text = bare_spec(task).to_xml()  # with the content of each file that it includes
    motions = [(_probe_motion(task, scene, scale),) for scale in _PROBE_SCALES]
    designs = [(_probe_design(task, fraction),) for fraction in (0.3, 0.8)]
    keys = [jax.random.key(seed) for seed in range(3)]

    def cage_vertices(design: Design) -> dict[str, Array | np.ndarray]:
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
    if workcell is None:
        signatures["the task"] = sign_text(repr(_settings(task)))
    else:  # the cell, which is stored whole, decides the task's settings
        files = json.dumps(file_digests(workcell.cell), sort_keys=True)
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


def _probe_motion(task: Task, scene: mujoco.MjModel, scale: float) -> Motion:
    """Return a fixed random motion, whose numbers have this standard deviation."""
    random = np.random.RandomState(0)  # whose stream no release of NumPy changes
    qpos = random.normal(scene.qpos0, scale, (task.intervals, scene.nv))
    sites = random.normal(0, scale, (task.intervals, scene.nsite, 3))
    ctrl = random.normal(0, scale, (task.intervals, scene.nu))
    return make_motion(scene, jnp.asarray(qpos), jnp.asarray(sites), jnp.asarray(ctrl))


def _probe_design(task: Task, fraction: float) -> Design:
    """Return a design whose numbers lie at about this fraction of their ranges, and all differ."""
    random = np.random.RandomState(0)
    design = {}
    for name, (low, high, start) in sorted(task.parameters.items()):
        fractions = jnp.asarray(fraction + random.uniform(-0.2, 0.2, np.shape(start)))
        design[name] = low + (high - low) * fractions
    return design


def _sign_collide(task: Task, collide: Collide, scene: mujoco.MjModel) -> Signature:
    """Return the signature of a task's `collide`, on bodies at fixed random places."""
    random = np.random.RandomState(0)
    names = body_names(scene)
    vertices = {part.name: np.asarray(part.mesh.vertices) for part in task.parts}
    scales = dict.fromkeys(names, np.ones(()))
    calls = []
    for scale in _PROBE_SCALES:
        poses = {name: np.c_[np.eye(3), random.normal(0, scale, 3)] for name in names}
        calls.append((vertices, poses, scales))

    def contact_arrays(*arguments: dict[str, Array]) -> tuple[Array, Array, Array]:
        touches = collide(*arguments)
        return touches.depth, touches.normal, touches.position

    return sign_function(contact_arrays, calls)
