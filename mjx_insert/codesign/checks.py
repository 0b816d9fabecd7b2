"""Refuses a task that cannot work, before any long work."""

import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from trimesh import Trimesh

from mjx_insert.codesign.cages import Cage, crosses_itself, least_volume_ratio
from mjx_insert.codesign.meshes import check_mesh
from mjx_insert.codesign.morphology import bare_scene, starting_cages, to_mjx
from mjx_insert.codesign.simulation import make_motion
from mjx_insert.codesign.solids import KINDS
from mjx_insert.codesign.task import (
    Collide,
    Parameter,
    Part,
    Task,
    Touches,
    Trial,
    Variation,
)
from mjx_insert.codesign.variations import as_varied
from mjx_insert.errors import InputError
from mjx_insert.physics.common.dynamics import unsupported_features

LIMITS = {"intervals": 1000, "substeps": 100, "updates": 1_000_000, "contacts": 256, "batch": 256}
MAX_PARTS, MAX_PATCHES, MAX_CAGE_VERTICES = 64, 256, 1000
MAX_STIFFNESS = 2000  # above it, the solver fails in float32
MAX_PLAIN = 64
EXTREME_DESIGNS = 512
_TRIANGLE_PAIRS = 50_000_000  # bounds the time: a fine cage is tried on fewer designs
MEMORY_ADVICE = "Lower the task's batch, intervals, substeps or contacts."


def check_task(task: Task) -> None:
    """Raises `InputError`, with the task's name and the cause."""
    try:
        _check_numbers(task)
        scene = _check_scene(task)
        cages = starting_cages(task)
        for part in task.parts:
            _check_part(part, scene, cages)
        _check_functions(task, scene)
        _check_plain(task)
        _check_collide(task, scene)
        _check_inversion(task, cages)
    except InputError as error:
        raise InputError(f"In the task {task.name!r}, {error}") from None
    except Exception as error:  # a user's functions may raise anything
        raise InputError(
            f"In the task {task.name!r}, one of its functions fails with "
            f"{type(error).__name__}: {str(error).partition('\n')[0]}. Check the names that they "
            "look up, and that they use jax.numpy."
        ) from error


def _check_numbers(task: Task) -> None:
    if not isinstance(task.parts, tuple | list) or {type(part) for part in task.parts} - {Part}:
        raise InputError("parts must be a tuple of Part, as in (Part(...),).")
    if {type(each) for each in task.parameters.values()} - {Parameter}:
        raise InputError("each of the parameters must be a Parameter(low, high, start).")
    for name, most in LIMITS.items():
        if not isinstance(value := getattr(task, name), int) or not 1 <= value <= most:
            raise InputError(f"{name} is {value!r}. Give a whole number from 1 to {most:,}.")
    for name in ("learning_rate", "softest"):
        if not 0 < (value := getattr(task, name)) <= 1:
            raise InputError(f"{name} is {value!r}. Give a number above 0, and up to 1.")
    if not 1 <= task.stiffness <= MAX_STIFFNESS:
        raise InputError(
            f"stiffness is {task.stiffness!r}. Give a number from 1 to {MAX_STIFFNESS:,}."
        )
    for name in ("clip", "goal"):
        if (value := getattr(task, name)) is not None and not 0 < value < np.inf:
            raise InputError(f"{name} is {value!r}. Give a number above 0, or None.")
    if not 0 <= task.jitter <= 2:
        raise InputError(f"jitter is {task.jitter!r}. Give a number from 0 to 2.")
    if not 1 <= len(task.parts) == len({part.name.lower() for part in task.parts}) <= MAX_PARTS:
        raise InputError(f"give 1 to {MAX_PARTS} parts, each with a name of its own.")
    for name, (low, high, start) in task.parameters.items():
        # On a bound, the sine that `decode` takes has no derivative.
        if not (-np.inf < low < np.min(start) and np.max(start) < high < np.inf):
            raise InputError(f"the parameter {name!r} must start strictly between its bounds.")


def _check_scene(task: Task) -> mujoco.MjModel:
    try:
        scene = bare_scene(task)
    except ValueError as error:
        raise InputError(f"the scene is not valid MJCF: {' '.join(str(error).split())}") from None
    if mujoco.MjSpec.from_string(task.scene).frames:
        raise InputError("the scene has a <frame>. Use a <body> with no joint in its place.")
    if not task.collide and set(scene.geom_type.tolist()) - KINDS.keys():
        raise InputError(f"a geom of the scene is none of these: {', '.join(KINDS.values())}.")
    if features := unsupported_features(to_mjx(scene)):
        raise InputError(f"the scene has {features}. Use plain hinges and slides, and motors.")
    if scene.nexclude or scene.npair:
        raise InputError("the scene has a <contact> table. Use contype and conaffinity instead.")
    carriers = {part.body for part in task.parts}
    for body in map(scene.body, scene.jnt_bodyid):
        welded = np.flatnonzero(scene.body_weldid == body.id)
        carries = any(scene.body(each).name in carriers for each in welded)
        if not carries and scene.body_mass[welded].sum() < 1e-9:
            raise InputError("a body has a joint and no mass. Give it a geom, or a part.")
    if not scene.nu or not scene.actuator_ctrllimited.all():
        raise InputError("the scene needs at least one motor, and a ctrlrange on each.")
    return scene


def _check_part(part: Part, scene: mujoco.MjModel, cages: dict[str, Cage]) -> None:
    name = f"the part {part.name!r}"
    if not re.fullmatch(r"\w[\w -]{0,99}", part.name):
        raise InputError(f"{name} names a file. Use letters, digits, spaces, - and _.")
    if not isinstance(part.mesh, Trimesh):
        raise InputError(f"{name} has no mesh. Read its file with load_mesh.")
    check_mesh(part.mesh, name)
    if not (part.density > 0 and part.friction >= 0 and part.patches in range(MAX_PATCHES + 1)):
        raise InputError(f"{name} needs a density, a friction and 0 to {MAX_PATCHES} patches.")
    bodies = [scene.body(index).name for index in range(1, scene.nbody)]
    for kind, wanted, known in (("body", part.body, bodies), ("cage", part.cage, list(cages))):
        if wanted not in known:
            choices = ", ".join(filter(None, known))
            raise InputError(f"{name} has the unknown {kind} {wanted!r}. Use one of: {choices}.")
    if scene.body(part.body).mass[0] > 1e-9:
        raise InputError(
            f"the body {part.body!r} takes its mass from its parts. Remove its <inertial>, and "
            'give its geoms mass="0".'
        )
    if scene.jnt_pos[scene.jnt_bodyid == scene.body(part.body).id].any():
        raise InputError(
            f"a joint of the body {part.body!r} has a pos, which would not follow the cage. Put "
            "the body itself there."
        )
    if mujoco.mj_name2id(scene, mujoco.mjtObj.mjOBJ_GEOM, part.name) >= 0:
        raise InputError(f"{name} has the name of a geom. Rename one of them.")
    vertices = cages[part.cage].vertices
    if len(vertices) > MAX_CAGE_VERTICES:
        raise InputError(f"the cage of {name} has over {MAX_CAGE_VERTICES:,} vertices. Use fewer.")
    box = np.array([vertices.min(0), vertices.max(0)])
    if (np.array([[1], [-1]]) * (box - part.mesh.bounds)).max() > 1e-5:
        mesh, cage = ((1000 * each).round(1).tolist() for each in (part.mesh.bounds, box))
        raise InputError(
            f"{name} spans {mesh} mm, and sticks out of its cage, {cage}. Check its units, and "
            "move it to its place in the world."
        )


def _check_functions(task: Task, scene: mujoco.MjModel) -> None:
    rows = task.intervals
    columns = (rows, scene.nv), (rows, scene.nsite, 3), (rows, scene.nu)
    for name, function in (("loss", task.loss), ("error", task.error)):
        result = jax.eval_shape(lambda f=function: f(make_motion(scene, *map(jnp.zeros, columns))))
        if getattr(result, "shape", None) != ():
            raise InputError(f"{name} must return one number. Sum it, or take its last row.")
    if task.draw:
        _check_trial(task, scene, "draw", jax.eval_shape(task.draw, jax.random.key(0)))
    if task.practice:
        _check_trial(task, scene, "practice", jax.eval_shape(task.practice, jax.random.key(0), 0.0))


def _check_trial(task: Task, scene: mujoco.MjModel, source: str, trial: object) -> None:
    shapes = [(scene.nv,), (task.intervals, scene.nv)]
    if not isinstance(trial, Trial) or [each.shape for each in trial] != shapes:
        raise InputError(f"{source} must return a Trial with the shapes {shapes}.")
    trial = as_varied(trial)
    if np.ndim(trial.friction) or np.ndim(trial.slack):
        raise InputError(f"{source} must give one number each as the friction and the slack.")
    leaves = {scene.body(index).name for index in set(range(scene.nbody)) - {*scene.body_parentid}}
    choices = sorted(leaves - {"", *(part.body for part in task.parts)})
    for name, variation in trial.bodies.items():
        if name not in choices:
            raise InputError(
                f"{source} varies the body {name!r}. Only a named body with no parts and no "
                f"children can vary: {', '.join(choices) or 'the scene has none'}."
            )
        fields = variation if isinstance(variation, Variation) else ()
        sizes = [len(x) if isinstance(x, tuple | list) else np.size(x) for x in fields]
        if sizes != [1, 1, 3]:
            raise InputError(f"{source} must give {name!r} a Variation(scale, mass, (x, y, z)).")


def _check_collide(task: Task, scene: mujoco.MjModel) -> None:
    names = [scene.body(index).name for index in range(scene.nbody)]

    def check(collide: Collide) -> None:
        vertices = {part.name: jnp.asarray(part.mesh.vertices) for part in task.parts}
        poses, scales = (dict.fromkeys(names, each) for each in (jnp.eye(3, 4), jnp.ones(())))
        touches = collide(vertices, poses, scales)
        count = len(touches.bodies) if isinstance(touches, Touches) else 0
        if not count or list(map(jnp.shape, touches[:3])) != [(count,), (count, 3), (count, 3)]:
            raise InputError(
                "collide must return Touches, with a depth, a normal and a position for each "
                "pair in its bodies."
            )
        for pair in touches.bodies:
            if len(pair) != 2 or set(pair) - set(names):
                known = ", ".join(filter(None, names))
                raise InputError(f"collide names the bodies {pair!r}. Give two of: {known}.")

    if collide := task.collide:
        jax.eval_shape(lambda: check(collide))


def _check_plain(task: Task) -> None:
    if task.plain is not None and not (
        isinstance(task.plain, Mapping) and len(task.plain) <= MAX_PLAIN
    ):
        raise InputError(f'give plain as up to {MAX_PLAIN} designs by name: {{"short": {{...}}}}.')
    for name, design in (task.plain or {}).items():
        if not isinstance(name, str) or not isinstance(design, Mapping):
            raise InputError(f"the plain design {name!r} needs a text as its name, and a dict.")
        for key, value in design.items():
            if key not in task.parameters:
                known = ", ".join(task.parameters)
                raise InputError(f"the plain design {name!r} sets {key!r}. Use only: {known}.")
            low, high, start = task.parameters[key]
            fits = np.shape(value) in ((), np.shape(start))
            if not (fits and low <= np.min(value) and np.max(value) <= high):
                raise InputError(
                    f"the plain design {name!r} must give {key!r} the shape of its start, and "
                    f"values from {low} to {high}."
                )


def _check_inversion(task: Task, cages: dict[str, Cage]) -> None:
    """Tries designs with every parameter on a bound, where a cage is nearest to folding."""
    random = np.random.default_rng(0)
    designs = {
        name: random.choice([low, high], (EXTREME_DESIGNS, *np.shape(start))).astype(float)
        for name, (low, high, start) in task.parameters.items()
    }
    with jax.default_matmul_precision("highest"):
        moved = jax.jit(jax.vmap(task.cages, axis_size=EXTREME_DESIGNS))(designs)
    for name, cage in cages.items():
        meshes = [part.mesh for part in task.parts if part.cage == name]
        if (inverted := _inverted(cage, meshes, np.asarray(moved[name].vertices))).any():
            design = {key: values[inverted.argmax()].tolist() for key, values in designs.items()}
            raise InputError(f"the design {design} inverts the cage {name!r}. Narrow the bounds.")


def _inverted(cage: Cage, meshes: list[Trimesh], moved: np.ndarray) -> np.ndarray:
    # A deep groove folds the space under it. That does no harm to a part that is its cage.
    if meshes and all(np.array_equal(mesh.faces, cage.triangles) for mesh in meshes):
        return crosses_itself(cage, moved[: max(_TRIANGLE_PAIRS // len(cage.triangles) ** 2, 4)])
    center = cage.vertices.mean(0)
    points = np.vstack([center + share * (cage.vertices - center) for share in (0.5, 0.95)])
    return ~(least_volume_ratio(cage, points[:: 1 + len(points) // 400], moved) > 0)
