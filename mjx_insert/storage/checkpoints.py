"""Orbax checkpoints of a training state, which restore on any number of devices."""

import logging
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as orbax
from jaxtyping import PyTree

from mjx_insert.storage.documents import DamagedError, reading
from mjx_insert.storage.files import unwritable, writing
from mjx_insert.storage.formats import CHECKPOINT_KEYS

_logger = logging.getLogger(__name__)


def open_checkpoints(folder: Path) -> Any:
    """A manager, for a `with` block. It clears away what a crash left half written."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    # Orbax would otherwise wait for the other processes, which never come to the folder.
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


def save(manager: Any, update: int, state: PyTree) -> None:
    """Stores host arrays, so that no device layout is written with them."""
    arguments = orbax.args.StandardSave(_by_name(state))
    try:
        manager.save(update, args=arguments, force=True)
    except (OSError, ValueError) as error:  # TensorStore reports the system's errors as ValueError
        found = re.search(r"OS error \d+: \w+ ([^\]]+)", str(error))
        cause = found[1] if found else getattr(error, "strerror", None) or str(error)[:200]
        raise unwritable(Path(manager.directory) / str(update), cause) from error


def restore(manager: Any, template: PyTree) -> PyTree:
    """The newest checkpoint that can be read, or `template` itself if none was ever saved."""
    updates, wanted = sorted(manager.all_steps(), reverse=True), _by_name(template)
    for position, update in enumerate(updates):
        try:
            with reading(Path(manager.directory) / str(update)):
                stored = manager.restore(update, args=orbax.args.StandardRestore(wanted))
        except DamagedError:
            if update == updates[-1]:
                raise
            continue
        for newer in updates[:position]:
            _logger.warning("Checkpoint %d is damaged, so training goes back to %d.", newer, update)
            manager.delete(newer)
        return jax.tree.unflatten(jax.tree.structure(template), [stored[name] for name in wanted])
    return template


def _by_name(tree: PyTree) -> dict[str, np.ndarray]:
    def name(step: Any) -> str:
        if isinstance(step, jax.tree_util.GetAttrKey):
            return CHECKPOINT_KEYS[step.name]
        return jax.tree_util.keystr((step,), simple=True)

    leaves = jax.tree.leaves_with_path(tree)
    return {".".join(map(name, path)): np.asarray(leaf) for path, leaf in leaves}
