"""Orbax checkpoints of a training state, which restore on any number of devices."""

import logging
import re
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as orbax
from jaxtyping import PyTree

from mjx_insert.storage.files import DamagedError, reading, unwritable, writing

CHECKPOINT_KEYS = {
    # The training loop's state.
    "params": "params",
    "optimizer": "optimizer",
    "update": "update",
    "skipped": "skipped",
    "skipped_in_a_row": "skipped_in_a_row",
    # The decision variables of a co-design.
    "design": "design",
    "control": "control",
    # The fitted parameters of an actuator model.
    "drive": "drive",
    "weights": "weights",
    "gain": "gain",
    "bias": "bias",
    "coulomb": "coulomb",
    "viscous": "viscous",
    "armature": "armature",
    "goal_stiffness": "pull",
    "error_per_effort": "slack",
    "friction": "friction",
    "load_coefficient": "load",
    "breakaway_ratio": "breakaway",
    "stribeck_speed": "stribeck_speed",
    "presliding": "presliding",
    "temperature_coefficient": "warming",
    "reference_temperature": "temperature",
    "timing": "timing",
    "delay": "delay",
    "lag": "lag",
    "servo": "servo",
    "damping": "damping",
    "feedforward": "feedforward",
    "limit": "limit",
    "table": "drive.table",
    "height": "height",
    "stiffness": "stiffness",
    # The states of Optax's optimisers.
    "inner_states": "inner_states",
    "inner_state": "inner_state",
    "count": "count",
    "mu": "mu",
    "nu": "nu",
    "ns_coeffs": "ns_coeffs",
}
"""Stored name of each field on the path to an array. To rename a field, change only its key."""

_logger = logging.getLogger(__name__)


def open_checkpoints(folder: Path) -> orbax.CheckpointManager:
    """Return a folder's checkpoint manager, for a `with` block.

    Opening it deletes any half-written checkpoint.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    # Orbax would otherwise wait for the other processes, which never open the folder.
    alone = orbax.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    options = orbax.CheckpointManagerOptions(
        max_to_keep=2,
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=alone,
    )
    handler = orbax.StandardCheckpointHandler(multiprocessing_options=alone)
    return orbax.CheckpointManager(folder.resolve(), options=options, item_handlers=handler)


def save(manager: orbax.CheckpointManager, update: int, state: PyTree) -> None:
    """Save a checkpoint of a state as host arrays, so that it records no device layout."""
    arguments = orbax.args.StandardSave(_arrays_by_name(state))
    try:
        manager.save(update, args=arguments, force=True)
    except (OSError, ValueError) as error:  # TensorStore reports the system's errors as ValueError
        found = re.search(r"OS error \d+: \w+ ([^\]]+)", str(error))
        cause = found[1] if found else getattr(error, "strerror", None) or str(error)[:200]
        raise unwritable(Path(manager.directory) / str(update), cause) from error


def restore(manager: orbax.CheckpointManager, template: PyTree) -> PyTree:
    """Return the newest checkpoint that can be read, or `template` if none was ever saved.

    Any newer checkpoints, which are damaged, are deleted.

    Raises:
        DamagedError: if there are checkpoints, and none can be read.
    """
    updates = sorted(manager.all_steps(), reverse=True)
    wanted = _arrays_by_name(template)
    for index, update in enumerate(updates):
        try:
            with reading(Path(manager.directory) / str(update)):
                stored = manager.restore(update, args=orbax.args.StandardRestore(wanted))
        except DamagedError:
            if update == updates[-1]:
                raise
            continue
        for newer in updates[:index]:
            _logger.warning("Checkpoint %d is damaged, so training goes back to %d.", newer, update)
            manager.delete(newer)
        return jax.tree.unflatten(jax.tree.structure(template), [stored[name] for name in wanted])
    return template


def _arrays_by_name(tree: PyTree) -> dict[str, np.ndarray]:
    """Return the arrays of a pytree by their dotted paths, in the stored names of its fields."""
    leaves = jax.tree.leaves_with_path(tree)
    return {".".join(map(_stored_name, path)): np.asarray(leaf) for path, leaf in leaves}


def _stored_name(key: object) -> str:
    if isinstance(key, jax.tree_util.GetAttrKey):
        return CHECKPOINT_KEYS[key.name]
    return jax.tree_util.keystr((key,), simple=True)
