"""Conversions of what earlier releases stored into today's formats.

No other module knows an older version. Each `migrate_` function takes the content of a file in any
version and returns it in today's, without touching the file. `JsonFormat.load` and
`ArchiveFormat.unpack` call them after checking the version, and before any key is validated.
`migrate_cell` is applied to a stored cell's tables instead. A cell file is always format 1, and its
migration fills in the defaults that applied when it was stored.

The two `upgrade_` functions do change the disk: they rewrite and move files in a folder that is
about to resume.

File names, keys and defaults are spelt out here, since they describe the past and must not follow a
later change to the package. The earlier releases are 0.1, and the one at commit 8a7ea2c, which has
no version number of its own.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mjx_insert.storage.files import reading, write_file, writing
from mjx_insert.storage.folders import LOCK, lock_folder, refuse_changes
from mjx_insert.storage.sources import JsonObject, read_toml

if TYPE_CHECKING:
    from pydantic import BaseModel

_logger = logging.getLogger(__name__)

# Cells

_BUILT_IN_ROBOTS = ("ur3", "ur3e", "ur5", "ur5e", "ur10e")
_BUILT_IN_ARMATURE = 0.1  # kg m², until UR's figures became the default after 8a7ea2c
_OPTIONAL_TABLES = ("pick", "servo", "cycle", "conveyor", "camera")
# The keys that every release wrote, in order, with their defaults. `...` marks a required key.
_WRITTEN_KEYS: dict[str, JsonObject] = {
    "robot": {
        "model": ..., "calibration": None, "actuator": None, "flange": None, "home_deg": ...,
        "start_noise_deg": 3.0, "armature_kg_m2": None, "speed_limit_deg_s": None,
        "torque_limit_nm": None,
    },
    "servo": {"lag_ms": [25.0, 35.0], "bandwidth_hz": 12.0},
    "tool": {"mass_kg": ..., "center_of_mass_mm": ..., "length_mm": ...},
    "bottle": {"height_mm": ..., "mass_kg": ...},
    "socket": {
        "position_mm": ..., "spread_mm": [0.0, 0.0, 0.0], "clearance_mm": ..., "depth_mm": ...,
        "chamfer_mm": 2.0, "lead_in": None, "wall_mm": 14.0,
    },
    "motion": {"steps": ..., "step_ms": ...},
    "cycle": {"release_ms": 100.0, "return_ms": ..., "retreat_mm": 60.0, "jaw_clearance_mm": 4.0},
    "conveyor": {"direction": ..., "speed_mm_s": ...},
    "camera": {"rate_hz": ..., "dropout": 0.0},
    "obstacles": {
        "name": None, "shape": ..., "position_mm": ..., "rotation_deg": [0.0, 0.0, 0.0],
        "size_mm": None, "diameter_mm": None, "height_mm": None,
    },
    "imperfections": {
        "torque_gain": 0.0, "joint_friction": 0.0, "payload_kg": 0.0, "delay_steps": 0,
        "joint_speed_noise_deg_s": 0.0, "target_noise_mm": 0.0, "target_speed_noise_mm_s": 0.0,
        "target_offset_mm": 0.0,
    },
    "tolerances": {"error_mm": 0.5, "seated": 1.0, "touch": False, "force_n": None},
    "training": {
        "recipe": "default", "seed": 0, "updates": 1000, "batch": 32, "learning_rate": 0.02,
        "hidden_units": [64, 64], "inputs": "errors", "scheme": "leapfrog",
        "state_noise_deg_s": 0.05, "contact": None, "command_noise": 0.025, "speed_share": 0.92,
    },
    "loss": {
        "goal_position": 1.0, "goal_tilt": 3.5, "goal_velocity": 0.02, "start_state": 0.1,
        "smoothness": 0.1, "socket": 1.0, "belt": 1.0, "self_collision": 1.0, "obstacle": 1.0,
        "contact_force": 0.01, "landing_speed": 0.005, "joint_range": 0.2, "joint_speed": 0.2,
    },
}  # fmt: skip
# The keys that are newer than release 0.1, each with the value to assume if a stored cell lacks the
# key. Release 8a7ea2c left a key out when it had this value. List each new key of a cell here,
# unless it is an imperfection whose default turns it off.
_NEWER_KEYS: dict[str, JsonObject] = {
    "robot": {
        "interface": "torque", "mount": "floor", "stiffness_nm_rad": None,
        "viscous_friction_nm_s_rad": None, "tool_speed_limit_mm_s": None,
    },
    "bottle": {"diameter_mm": None, "size_mm": None, "corner_radius_mm": None},
    "socket": {"yaw_deg": None},
    "conveyor": {
        "acceleration_mm_s2": 0.0, "ripple": 0.0, "pitch_mm": None,
        "stop_chance": 0.0, "ramp_ms": [400.0, 800.0], "stand_s": [2.0, 4.0], "run_s": None,
    },
    "pick": {"empty_chance": 0.02, "change_s": 5.0},
    "tool": {"jaw_thickness_mm": 0.0},
    "imperfections": {
        "armature": 0.0, "stiffness": 0.0, "delay_ms": None, "target_yaw_noise_deg": 0.0,
        "grasp_offset_mm": 0.0,
    },
    "tolerances": {"yaw_deg": 0.5},
    "training": {"extra_rounds": None},
    "loss": {
        "goal_yaw": 2.0, "ride": 0.5, "retreat": 0.3, "home": 1.0, "tool_speed": 0.02,
        "torque": 0.1, "neighbour": 1.0, "tray": 1.0, "grip": 0.5, "power": 0.002,
    },
}  # fmt: skip


def migrate_cell(tables: JsonObject) -> JsonObject:
    """Return the tables of a stored cell with every key, so that none takes today's default.

    A key that the cell lacks gets the default that applied when the cell was stored. Tables that
    are malformed are left for validation to refuse.
    """
    tables = _with_released_defaults(tables)
    match tables["robot"]:
        case {"interface": "position", "tool_speed_limit_mm_s": None, "model": model}:
            if model in _BUILT_IN_ROBOTS:  # today, None means UR's limit, and 0 no limit
                tables["robot"]["tool_speed_limit_mm_s"] = 0.0
    return tables


def was_default(table: str, key: str, value: object) -> bool:
    """Return whether an earlier release had this value as the default of a cell's key."""
    defaults = _released_defaults(table)
    return key in defaults and defaults[key] == (list(value) if isinstance(value, tuple) else value)


def signs_of_truncation(folder: Path, tables: JsonObject) -> list[str]:
    """Return any evidence, in words, that the cell file of a run of release 0.1 is truncated.

    Such a run has no copy of its cell in `run.json` to compare with. Its cell file ends with
    `loss.joint_speed` and then any obstacles, whose number `scene.xml` shows too.
    """
    if "joint_speed" not in tables.get("loss", {}):
        return ["its end is missing"]
    # A file with `speed_share` was written with both of these tables. An older one may lack them.
    if "speed_share" in tables.get("training", {}):
        lost = [name for name in ("imperfections", "tolerances") if name not in tables]
        if lost:
            return [f"the table [{name}] is missing" for name in lost]
    scene = folder / "scene.xml"
    drawn = scene.read_bytes().count(b'<geom name="obstacle_') if scene.is_file() else 0
    if tables["robot"].get("mount", "floor") != "floor":
        drawn -= 1
    ends_in_a_line = (folder / "cell.toml").read_bytes().endswith((b"\n", b"\r"))
    if drawn > len(tables.get("obstacles", [])) or not ends_in_a_line:
        return ["its end is missing"]
    return []


def _released_defaults(table: str) -> JsonObject:
    keys = _WRITTEN_KEYS.get(table, {}) | _NEWER_KEYS.get(table, {})
    return {key: default for key, default in keys.items() if default is not ...}


def _with_released_defaults(tables: JsonObject) -> JsonObject:
    def complete(name: str, table: object) -> object:
        if isinstance(table, list):
            return [complete(name, each) for each in table]
        return _released_defaults(name) | table if isinstance(table, dict) else table

    absent: JsonObject = {name: {} for name in _WRITTEN_KEYS}
    absent |= dict.fromkeys(_OPTIONAL_TABLES) | {"format": 1, "obstacles": []}
    completed: JsonObject = {name: complete(name, x) for name, x in (absent | tables).items()}
    match completed["robot"]:
        case {"model": model, "armature_kg_m2": None} if model in _BUILT_IN_ROBOTS:
            completed["robot"]["armature_kg_m2"] = _BUILT_IN_ARMATURE
    return completed


# Runs


def migrate_run(run: JsonObject, _folder: Path) -> JsonObject:
    """Convert `run.json`. In format 1, a run lacks the keys of whatever it did not use."""
    if run["format"] == 1:
        unused: JsonObject = {"extra_terms": {}, "extra_rounds": 0, "batch_ramp": 0}
        return unused | {"versions": {}, "cell": None, "files": {}, "signatures": {}} | run
    return run


def migrate_rounds(record: JsonObject, folder: Path) -> JsonObject:
    """Convert `rounds.json`. A round without "begin" came after rounds of full length."""
    if record["format"] == 1:
        for number, each in enumerate(record["rounds"], 1):
            if "begin" not in each:
                cell = migrate_cell(read_toml(folder / "cell.toml", 65_536))
                each["begin"] = number * cell["training"]["updates"]
    return record


def migrate_search(search: JsonObject, _folder: Path) -> JsonObject:
    """Convert `search.json`. Format 1 may lack the keys of a cycle and of the socket supply."""
    if search["format"] == 1:
        unused = {"release_steps": 0, "socket_interval_s": 0.0, "socket_stay_s": 0.0}
        tries = [{"return_steps": 0} | each for each in search["tries"]]
        return unused | search | {"tries": tries}
    return search


def migrate_sweep(sweep: JsonObject, _folder: Path) -> JsonObject:
    """Convert `sweeps/NAME.json`, in which each point also has a "format" key.

    A sweep or an evaluation of format 1 was scored with no neighbouring sockets. It has no hashes
    of the controller and the cell, so no run accepts it as its own result, and nothing else needs
    to mark it as outdated.
    """
    if sweep["format"] == 1:
        return sweep | {"points": [point | {"format": 2} for point in sweep["points"]]}
    return sweep


def migrate_controller(arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
    """Convert `controller.npz`. Format 1's guard assumed a steady belt and a round bottle.

    Format 3 only added optional arrays, for a tray and for a belt that stops.
    """
    if version == 1:
        return arrays | {"envelope_surge": np.zeros(2), "envelope_yaw": np.zeros(())}
    return arrays


def migrate_minimize(manifest: JsonObject, _folder: Path) -> JsonObject:
    """Convert `minimize.json`. The "probes" of format 1 are the first value of each signature."""
    if manifest["format"] == 1:
        probes = {f"the {name}": {"values": [x]} for name, x in manifest.get("probes", {}).items()}
        layout = {"the layout of the optimizer's state": {"values": [manifest["fingerprint"]]}}
        return manifest | {"signatures": manifest.get("signatures", probes) | layout}
    return manifest


# Actuator models


def migrate_actuator_model(arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
    """Convert `actuator.npz`.

    A drive of format 1 has no `friction` arrays, no timing and no servo loop. So it is today's
    drive with Coulomb friction alone, which gives the torques that it was fitted to give.
    """
    if version == 1:
        about = json.loads(arrays["about"].item())
        about |= {"compensated": False, "set_points": False, "contact_n": 0.0}
        return arrays | {"about": np.array(json.dumps(about).encode())}
    return arrays


def migrate_fit(fit: JsonObject, _folder: Path) -> JsonObject:
    """Convert `fit.json`, whose formats 1 and 2 have a "fingerprint" of the logs and the robot.

    In format 2, the fingerprint becomes a signature. Format 1 hashed the logs after a different
    preprocessing, so its fingerprint cannot be recomputed, and resuming compares only the logs'
    names.

    Only a fit with "makers_rotors" used UR's rotor inertias. Any other keeps the earlier default.
    """
    if fit["format"] > 2:
        return fit
    signatures = fit.get("signatures", {})
    if fit["format"] == 2:
        signatures["a log or the robot"] = {"values": [fit["fingerprint"]]}
    unused = {"contact_n": None, "force_delay_ms": None, "size": None, "adapted": False}
    armature = None if fit.get("makers_rotors") else _BUILT_IN_ARMATURE
    return unused | fit | {"default_armature": armature, "signatures": signatures}


def upgrade_fit(folder: Path) -> None:
    """Prepare an unfinished fit of format 1 or 2 to resume, and leave any other folder alone."""
    if (folder / "actuator.npz").exists():
        return
    version = _stored_version(folder / "fit.json")
    if version == 1:
        _restart_from_best_model(folder)
    elif version == 2:
        _set_aside_coulomb_baselines(folder)


def _restart_from_best_model(folder: Path) -> None:
    """Turn a fit of format 1 into the adaptation of its best model.

    Its checkpoints hold drive parameters that today's fit does not have, so they cannot be
    restored. Its best model therefore becomes `start.npz`, which the fit goes on to adapt, and its
    other files move into `format_1/`.
    """
    file = folder / "fit.json"
    with lock_folder(folder), reading(file), writing(folder):
        fit = migrate_fit(json.loads(file.read_bytes()), folder)
        if (folder / "best.npz").exists():
            write_file(folder / "start.npz", (folder / "best.npz").read_bytes())
        if (folder / "start.npz").exists():
            fit |= {"size": None, "adapted": True}
        _set_aside(folder, kept=(file.name, "start.npz"))
        del fit["fingerprint"]
        write_file(file, json.dumps(fit | {"format": 3}, indent=2) + "\n")
    _logger.warning(
        "This fit began with an earlier recipe, so it goes on from its best model, if it has one. "
        "The earlier work is in %s.",
        folder / "format_1",
    )


def _set_aside_coulomb_baselines(folder: Path) -> None:
    """Move each baseline's folder into `format_1/` if its checkpoints have no friction law.

    Release 8a7ea2c wrote such checkpoints when it adapted a model of format 1. Today's baselines
    have a friction law, so they are fitted again. The network's checkpoints can still be restored,
    and stay.
    """
    with lock_folder(folder), writing(folder):
        stale = {
            index.relative_to(folder).parts[0]
            for name in ("linear", "friction", "friction_500", "friction_goal")
            for index in folder.glob(f"{name}/checkpoints/*/default/_METADATA")
            if _lacks_friction_law(index.read_bytes())
        }
        _set_aside(folder, kept=tuple(x.name for x in folder.iterdir() if x.name not in stale))
    if stale:
        _logger.warning(
            "This adaptation began with an earlier recipe, so it fits its baselines again. "
            "The earlier ones are in %s.",
            folder / "format_1",
        )


def _lacks_friction_law(index: bytes) -> bool:
    """Return whether Orbax's index of a checkpoint lists a drive with Coulomb friction alone."""
    return b"params.drive.viscous" in index and b"params.drive.friction" not in index


# Co-designs

_REDEFINED_TASKS = ("flip", "assemble", "gripper", "socket")  # since format 1
_LARGEST_SMALL_ANGLE = 6.3  # degrees, up to which a cell file's angle is taken for radians


def migrate_design(design: JsonObject, _folder: Path) -> JsonObject:
    """Complete the cell in `codesign.json`. Formats 1 and 2 need `upgrade_design` first."""
    return design | {"cell": design["cell"] and migrate_cell(design["cell"])}


def migrate_solution(solution: JsonObject, _folder: Path) -> JsonObject:
    """Convert `solution.json`. Release 0.1 made one try, and kept no episode's error."""
    if solution["format"] == 1:
        return {"replay_errors": [], "try": 0} | solution
    return solution


def migrate_design_result(result: JsonObject, _folder: Path) -> JsonObject:
    """Convert `result.json`. Format 1 had no plain shapes, and always kept the co-design."""
    if result["format"] > 1:
        return result
    if "replay_error" not in result:
        # A socket was judged by the arm's force alone, and its "error" is that in C MuJoCo.
        result |= {"duration_s": None, "design": {}}
        for prefix in ("", "control_only_"):
            result[f"{prefix}force_n"] = result[f"{prefix}error"]
            result[f"{prefix}replay_error"] = result[f"{prefix}error"]
            result[f"{prefix}error"] = result[f"{prefix}predicted_error"]
    return result | {
        "kept": "codesign",
        "plain": "The starting design",
        "plain_error": result["control_only_replay_error"],
        "plain_predicted_error": result["control_only_error"],
        "designed_error": result["error"],
        "designed_replay_error": result["replay_error"],
    }


def upgrade_design(
    folder: Path, task: Any, cell: BaseModel | None, lead_in: object, cell_is_default: bool
) -> None:
    """Rewrite a `codesign.json` of format 1 or 2 in today's, and leave any other folder alone.

    Those formats keep only a hash of the task or of its cell, which must be made again from the
    request. If a built-in task has been redefined since, the old checkpoints cannot be used. A
    finished folder then keeps its result, and the work in an unfinished one moves into `format_1/`.

    Args:
        folder: the folder that is to resume.
        task: the `codesign.Task` that it is to resume with.
        cell: the task's cell, if it has one.
        lead_in: the corners of that cell's lead-in in mm, as nested lists.
        cell_is_default: whether the user named no cell.

    Raises:
        RunError: if the folder was begun with another task or cell.
    """
    file = folder / "codesign.json"
    if _stored_version(file) not in (1, 2):
        return
    with reading(file):
        stored = json.loads(file.read_bytes())
        name = stored["task"]
        fingerprint = stored.pop("fingerprint")
        updates = stored["updates"] or task.updates
    cages = getattr(task.cages, "func", task.cages)
    is_built_in = cages.__module__.startswith("mjx_insert.codesign.tasks")
    is_redefined = stored["format"] == 1 and is_built_in and name in _REDEFINED_TASKS
    tables = None
    if cell is None:
        # The hash covers the identifiers in a task's code. Those of a built-in task may change
        # between releases, so its hash is not compared.
        is_same = is_built_in or fingerprint == _task_fingerprint(task, updates)
    elif is_redefined and name == "gripper":  # which had no cell
        tables = cell.model_dump(mode="json")
        is_same = cell_is_default
    else:
        tables = _cell_with_fingerprint(cell, lead_in, fingerprint)
        is_same = tables is not None
    if name != task.name or not is_same:
        refuse_changes(folder, ["the task has changed"])
    is_final = is_redefined and (folder / "result.json").is_file()
    upgraded = {"format": 3, "updates": updates, "cell": tables, "result_is_final": is_final}
    with lock_folder(folder), writing(folder):
        if is_redefined and not is_final:
            _set_aside(folder, kept=(file.name,))
            _logger.warning(
                "This task has changed, so it begins again. The earlier work is in %s.",
                folder / "format_1",
            )
        write_file(file, json.dumps({"signatures": {}} | stored | upgraded, indent=2) + "\n")


def _task_fingerprint(task: Any, updates: int) -> str:
    """Return the hash by which formats 1 and 2 identified a task that has no cell."""

    def literals(values: list[object]) -> list[object]:
        return [value for value in values if isinstance(value, str | int | float)]

    numbers = [task.name, task.scene, task.unit, task.intervals, task.substeps, updates]
    numbers += [task.learning_rate, task.softest, task.jitter, task.contacts, task.batch]
    parts = [
        (x.name, x.body, x.cage, x.patches, x.density, x.friction, x.mesh.bounds.round(5).tolist())
        for x in task.parts
    ]
    bounds = {key: [np.asarray(x).tolist() for x in row] for key, row in task.parameters.items()}
    functions = [
        (each.__code__.co_names, literals(each.__code__.co_consts))
        for each in (task.cages, task.loss, task.error, task.draw, task.practice, task.collide)
        if hasattr(each, "__code__")
    ]
    definition: list[object] = [literals(numbers), parts, bounds, functions]
    for name, default in (("stiffness", 100.0), ("clip", None), ("goal", None)):
        if getattr(task, name) != default:
            definition.append((name, getattr(task, name)))
    for name, design in (task.plain or {}).items():
        definition.append((name, {key: np.asarray(x).tolist() for key, x in design.items()}))
    return _digest(definition)


def _cell_with_fingerprint(cell: BaseModel, lead_in: object, fingerprint: str) -> JsonObject | None:
    """Return a cell's tables, completed so that they give a stored hash, or None if nothing does.

    The keys that the user left out are tried with the released defaults and with today's.
    """
    from pydantic_core import to_json  # which `load_controller` must not wait for

    for exclude_unset, unconfirm in itertools.product((True, False), (False, True)):
        tables = _with_released_defaults(cell.model_dump(mode="json", exclude_unset=exclude_unset))
        # No release accepted a tool speed limit of 0. It is what `migrate_cell` gives to a stored
        # cell with no limit.
        if tables["robot"]["tool_speed_limit_mm_s"] == 0:
            tables["robot"]["tool_speed_limit_mm_s"] = None
        if unconfirm:
            _restore_small_angles(tables)
        hashed: JsonObject = {"format": 1}
        for name in _WRITTEN_KEYS:
            if name == "obstacles":
                hashed[name] = [_hashed_keys(name, each) for each in tables[name]]
            elif tables[name] is not None:
                hashed[name] = _hashed_keys(name, tables[name])
            elif name == "conveyor":
                hashed[name] = None
        if _digest([to_json(hashed).decode(), lead_in]) == fingerprint:
            return migrate_cell(tables)
    return None


def _restore_small_angles(tables: JsonObject) -> None:
    """Undo, in place, the 180° that a user has had to add to a very small angle.

    Today's reader refuses an angle that is so small that it may be in radians, and asks for 180° to
    be added. That gives the same poses. The releases accepted such angles, and hashed them as
    written.
    """

    def are_small(angles: list[float]) -> bool:
        return 0 < max(map(abs, angles)) <= _LARGEST_SMALL_ANGLE

    socket = tables["socket"]
    if socket["yaw_deg"]:
        ends = [round(end - 180, 6) for end in socket["yaw_deg"]]
        if are_small(ends):
            socket["yaw_deg"] = ends
    for obstacle in tables["obstacles"]:
        roll, pitch, yaw = obstacle["rotation_deg"]
        angles = [round(roll - 180, 6), pitch, yaw]
        if are_small(angles) and any(angle % 1 for angle in angles):
            obstacle["rotation_deg"] = angles


def _hashed_keys(name: str, table: JsonObject) -> JsonObject:
    """Return the keys of a cell's table that formats 1 and 2 hashed, in their order."""
    written = {key: table[key] for key in _WRITTEN_KEYS[name]}
    newer = {key: table[key] for key, x in _NEWER_KEYS.get(name, {}).items() if table[key] != x}
    return newer | written if name == "bottle" else written | newer


def _digest(definition: list[object]) -> str:
    return hashlib.sha256(repr(definition).encode()).hexdigest()


def _stored_version(file: Path) -> object:
    """Return the version in a JSON file, or None if unreadable, which later loading reports."""
    try:
        return json.loads(file.read_bytes())["format"]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _set_aside(folder: Path, kept: tuple[str, ...]) -> None:
    """Move all but the `kept` files of a folder into its `format_1/`."""
    aside = folder / "format_1"
    for file in list(folder.iterdir()):
        if file.name not in (LOCK, aside.name, *kept):
            aside.mkdir(exist_ok=True)
            file.rename(aside / file.name)
