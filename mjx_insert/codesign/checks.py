"""The checks that refuse a task which cannot work, before any long work."""

import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Bool, Float
from trimesh import Trimesh

from mjx_insert.codesign.cages import Cage, intersects_itself, least_volume_ratio
from mjx_insert.codesign.collision import GEOM_KINDS
from mjx_insert.codesign.meshes import check_mesh
from mjx_insert.codesign.morphology import bare_scene, body_names, starting_cages, to_mjx
from mjx_insert.codesign.simulation import make_motion
from mjx_insert.codesign.task import Collide, Motion, Parameter, Part, Task, Touches
from mjx_insert.codesign.trials import Trial, Variation, VariedTrial, as_varied
from mjx_insert.errors import InputError
from mjx_insert.physics.common.dynamics import unsupported_features

MAX_COUNTS = {
    "intervals": 1000,
    "substeps": 100,
    "updates": 1_000_000,
    "contacts": 256,
    "batch": 256,
}
"""The largest value of each whole-number field of a `Task`."""

MAX_PARTS = 64
MAX_PATCHES = 256
MAX_CAGE_VERTICES = 1000
MAX_PLAIN_DESIGNS = 64

MAX_STIFFNESS = 2000
"""The contact stiffness above which the solver fails in float32."""

EXTREME_DESIGNS = 512
"""Number of random designs, with every parameter at a bound, that are tested for cage inversion."""

_MAX_TRIANGLE_PAIRS = 50_000_000
"""The most triangle pairs that the self-intersection test takes. A fine cage gets fewer designs."""

_MASSLESS = 1e-9
"""The mass in kg below which a body counts as having none."""


def check_task(task: Task) -> None:
    """Raise an `InputError` that names the task and the cause, if the task cannot work."""
    try:
        _check_settings(task)
        scene = _check_scene(task)
        cages = starting_cages(task)
        for part in task.parts:
            _check_part(part, scene, cages)
        _check_functions(task, scene)
        _check_plain_designs(task)
        if task.collide:
            _check_collide(task, task.collide, scene)
        _check_inversion(task, cages)
    except InputError as error:
        raise InputError(f"In the task {task.name!r}, {error}") from None
    except Exception as error:  # a user's functions may raise anything
        first_line, _, _ = str(error).partition("\n")
        raise InputError(
            f"In the task {task.name!r}, one of its functions fails with {type(error).__name__}: "
            f"{first_line}. Check the names that they look up, and that they use jax.numpy."
        ) from error


def _check_settings(task: Task) -> None:
    """Check the types of the parts and the parameters, and the range of each number."""
    if not isinstance(task.parts, tuple | list) or any(type(p) is not Part for p in task.parts):
        raise InputError("parts must be a tuple of Part, as in (Part(...),).")
    if any(type(parameter) is not Parameter for parameter in task.parameters.values()):
        raise InputError("each of the parameters must be a Parameter(low, high, start).")
    for name, most in MAX_COUNTS.items():
        value = getattr(task, name)
        if not isinstance(value, int) or not 1 <= value <= most:
            raise InputError(f"{name} is {value!r}. Give a whole number from 1 to {most:,}.")
    for name in ("learning_rate", "softest"):
        value = getattr(task, name)
        if not 0 < value <= 1:
            raise InputError(f"{name} is {value!r}. Give a number above 0, and up to 1.")
    if not 1 <= task.stiffness <= MAX_STIFFNESS:
        raise InputError(
            f"stiffness is {task.stiffness!r}. Give a number from 1 to {MAX_STIFFNESS:,}."
        )
    for name in ("clip", "goal"):
        value = getattr(task, name)
        if value is not None and not 0 < value < np.inf:
            raise InputError(f"{name} is {value!r}. Give a number above 0, or None.")
    if not 0 <= task.jitter <= 2:
        raise InputError(f"jitter is {task.jitter!r}. Give a number from 0 to 2.")
    file_names = {part.name.lower() for part in task.parts}
    if len(file_names) != len(task.parts) or not 1 <= len(task.parts) <= MAX_PARTS:
        raise InputError(f"give 1 to {MAX_PARTS} parts, each with a name of its own.")
    for name, (low, high, start) in task.parameters.items():
        # On a bound, the sine that `decode` takes has no derivative.
        if not (-np.inf < low < np.min(start) and np.max(start) < high < np.inf):
            raise InputError(f"the parameter {name!r} must start strictly between its bounds.")


def _check_scene(task: Task) -> mujoco.MjModel:
    """Check that the simulation supports all that the scene has, and return the scene."""
    try:
        scene = bare_scene(task)
    except ValueError as error:
        raise InputError(f"the scene is not valid MJCF: {' '.join(str(error).split())}") from None
    if mujoco.MjSpec.from_string(task.scene).frames:
        raise InputError("the scene has a <frame>. Use a <body> with no joint in its place.")
    if not task.collide and any(kind not in GEOM_KINDS for kind in scene.geom_type.tolist()):
        raise InputError(f"a geom of the scene is none of these: {', '.join(GEOM_KINDS.values())}.")
    if features := unsupported_features(to_mjx(scene)):
        raise InputError(f"the scene has {features}. Use plain hinges and slides, and motors.")
    if scene.nexclude or scene.npair:
        raise InputError("the scene has a <contact> table. Use contype and conaffinity instead.")
    carriers = {part.body for part in task.parts}
    for body in scene.jnt_bodyid:
        welded = np.flatnonzero(scene.body_weldid == body)
        has_part = any(scene.body(index).name in carriers for index in welded)
        if not has_part and scene.body_mass[welded].sum() < _MASSLESS:
            raise InputError("a body has a joint and no mass. Give it a geom, or a part.")
    if not scene.nu or not scene.actuator_ctrllimited.all():
        raise InputError("the scene needs at least one motor, and a ctrlrange on each.")
    return scene


def _check_part(part: Part, scene: mujoco.MjModel, cages: Mapping[str, Cage]) -> None:
    """Check a part's own fields, its body and its cage."""
    subject = f"the part {part.name!r}"
    if not re.fullmatch(r"\w[\w -]{0,99}", part.name):
        raise InputError(f"{subject} names a file. Use letters, digits, spaces, - and _.")
    if not isinstance(part.mesh, Trimesh):
        raise InputError(f"{subject} has no mesh. Read its file with load_mesh.")
    check_mesh(part.mesh, subject)
    if not (part.density > 0 and part.friction >= 0 and part.patches in range(MAX_PATCHES + 1)):
        raise InputError(f"{subject} needs a density, a friction and 0 to {MAX_PATCHES} patches.")
    _world, *bodies = body_names(scene)
    for kind, name, known in (("body", part.body, bodies), ("cage", part.cage, list(cages))):
        if name not in known:
            choices = ", ".join(filter(None, known))
            raise InputError(f"{subject} has the unknown {kind} {name!r}. Use one of: {choices}.")

    body = scene.body(part.body).id
    if scene.body_mass[body] > _MASSLESS:
        raise InputError(
            f"the body {part.body!r} takes its mass from its parts. Remove its <inertial>, and "
            'give its geoms mass="0".'
        )
    if scene.jnt_pos[scene.jnt_bodyid == body].any():
        raise InputError(
            f"a joint of the body {part.body!r} has a pos, which would not follow the cage. Put "
            "the body itself there."
        )
    if mujoco.mj_name2id(scene, mujoco.mjtObj.mjOBJ_GEOM, part.name) >= 0:
        raise InputError(f"{subject} has the name of a geom. Rename one of them.")
    _check_fits_cage(subject, part.mesh, np.asarray(cages[part.cage].vertices))


def _check_fits_cage(subject: str, mesh: Trimesh, cage_vertices: np.ndarray) -> None:
    """Check that a cage is not too fine, and that a mesh lies within its bounding box."""
    if len(cage_vertices) > MAX_CAGE_VERTICES:
        raise InputError(
            f"the cage of {subject} has over {MAX_CAGE_VERTICES:,} vertices. Use fewer."
        )
    cage_bounds = np.array([cage_vertices.min(0), cage_vertices.max(0)])
    below, above = mesh.bounds - cage_bounds
    if max(-below.min(), above.max()) > 1e-5:
        mesh_mm = (1000 * mesh.bounds).round(1).tolist()
        cage_mm = (1000 * cage_bounds).round(1).tolist()
        raise InputError(
            f"{subject} spans {mesh_mm} mm, and sticks out of its cage, {cage_mm}. Check its "
            "units, and move it to its place in the world."
        )


def _check_functions(task: Task, scene: mujoco.MjModel) -> None:
    """Check the shapes that the loss, the error and the samplers of episodes return."""

    def zero_motion() -> Motion:
        qpos = jnp.zeros((task.intervals, scene.nv))
        sites = jnp.zeros((task.intervals, scene.nsite, 3))
        return make_motion(scene, qpos, sites, jnp.zeros((task.intervals, scene.nu)))

    for name, function in (("loss", task.loss), ("error", task.error)):
        result = jax.eval_shape(lambda function=function: function(zero_motion()))
        if getattr(result, "shape", None) != ():
            raise InputError(f"{name} must return one number. Sum it, or take its last row.")
    key = jax.random.key(0)
    if task.draw:
        _check_trial(task, scene, "draw", jax.eval_shape(task.draw, key))
    if task.practice:
        _check_trial(task, scene, "practice", jax.eval_shape(task.practice, key, 0.0))


def _check_trial(task: Task, scene: mujoco.MjModel, source: str, trial: object) -> None:
    """Check the shapes of a trial, which the task's function named `source` has returned."""
    shapes = [(scene.nv,), (task.intervals, scene.nv)]
    if (
        not isinstance(trial, Trial | VariedTrial)
        or [trial.qpos.shape, trial.loads.shape] != shapes
    ):
        raise InputError(f"{source} must return a Trial with the shapes {shapes}.")
    varied = as_varied(trial)
    if np.ndim(varied.friction) or np.ndim(varied.slack):
        raise InputError(f"{source} must give one number each as the friction and the slack.")
    carriers = {part.body for part in task.parts}
    choices = sorted(
        name
        for body, name in enumerate(body_names(scene))
        if name and name not in carriers and body not in scene.body_parentid
    )
    for name, variation in varied.bodies.items():
        if name not in choices:
            raise InputError(
                f"{source} varies the body {name!r}. Only a named body with no parts and no "
                f"children can vary: {', '.join(choices) or 'the scene has none'}."
            )
        fields = variation if isinstance(variation, Variation) else ()
        sizes = [len(x) if isinstance(x, tuple | list) else np.size(x) for x in fields]
        if sizes != [1, 1, 3]:
            raise InputError(f"{source} must give {name!r} a Variation(scale, mass, (x, y, z)).")


def _check_collide(task: Task, collide: Collide, scene: mujoco.MjModel) -> None:
    """Check the shapes and the names of bodies that a task's `collide` returns."""
    names = body_names(scene)

    def check() -> None:
        vertices = {part.name: jnp.asarray(part.mesh.vertices) for part in task.parts}
        poses = dict.fromkeys(names, jnp.eye(3, 4))
        scales = dict.fromkeys(names, jnp.ones(()))
        touches = collide(vertices, poses, scales)
        if not _has_row_for_each_pair(touches):
            raise InputError(
                "collide must return Touches, with a depth, a normal and a position for each "
                "pair in its bodies."
            )
        for pair in touches.bodies:
            if len(pair) != 2 or set(pair) - set(names):
                known = ", ".join(filter(None, names))
                raise InputError(f"collide names the bodies {pair!r}. Give two of: {known}.")

    jax.eval_shape(check)


def _has_row_for_each_pair(touches: object) -> bool:
    if not isinstance(touches, Touches):
        return False
    count = len(touches.bodies)
    shapes = [jnp.shape(field) for field in (touches.depth, touches.normal, touches.position)]
    return count > 0 and shapes == [(count,), (count, 3), (count, 3)]


def _check_plain_designs(task: Task) -> None:
    """Check that each plain design sets known parameters to values within their bounds."""
    if task.plain is None:
        return
    if not isinstance(task.plain, Mapping) or len(task.plain) > MAX_PLAIN_DESIGNS:
        raise InputError(
            f'give plain as up to {MAX_PLAIN_DESIGNS} designs by name: {{"short": {{...}}}}.'
        )
    for name, design in task.plain.items():
        if not isinstance(name, str) or not isinstance(design, Mapping):
            raise InputError(f"the plain design {name!r} needs a text as its name, and a dict.")
        for key, value in design.items():
            if key not in task.parameters:
                known = ", ".join(task.parameters)
                raise InputError(f"the plain design {name!r} sets {key!r}. Use only: {known}.")
            low, high, start = task.parameters[key]
            has_shape = np.shape(value) in ((), np.shape(start))
            if not (has_shape and low <= np.min(value) and np.max(value) <= high):
                raise InputError(
                    f"the plain design {name!r} must give {key!r} the shape of its start, and "
                    f"values from {low} to {high}."
                )


def _check_inversion(task: Task, cages: Mapping[str, Cage]) -> None:
    """Check that no cage inverts in random designs with every parameter at a bound."""
    random = np.random.default_rng(0)
    designs = {
        name: random.choice([low, high], (EXTREME_DESIGNS, *np.shape(start))).astype(float)
        for name, (low, high, start) in task.parameters.items()
    }
    with jax.default_matmul_precision("highest"):
        moved = jax.jit(jax.vmap(task.cages, axis_size=EXTREME_DESIGNS))(designs)
    for name, cage in cages.items():
        meshes = [part.mesh for part in task.parts if part.cage == name]
        is_inverted = _is_inverted(cage, meshes, np.asarray(moved[name].vertices))
        if is_inverted.any():
            design = {key: values[is_inverted.argmax()].tolist() for key, values in designs.items()}
            raise InputError(f"the design {design} inverts the cage {name!r}. Narrow the bounds.")


def _is_inverted(
    cage: Cage, meshes: list[Trimesh], moved: Float[np.ndarray, "cages vertices 3"]
) -> Bool[np.ndarray, " tested"]:
    """Return whether each moved cage would turn some of its meshes inside out."""
    # A deep groove makes the deformation fold inside the cage. That does no harm to a mesh that is
    # its own cage, so only its surface is tested.
    if meshes and all(np.array_equal(mesh.faces, cage.triangles) for mesh in meshes):
        count = max(_MAX_TRIANGLE_PAIRS // len(cage.triangles) ** 2, 4)
        return intersects_itself(cage, moved[:count])
    center = cage.vertices.mean(0)
    points = np.vstack([center + scale * (cage.vertices - center) for scale in (0.5, 0.95)])
    at_most_400 = points[:: 1 + len(points) // 400]
    return ~(least_volume_ratio(cage, at_most_400, moved) > 0)
