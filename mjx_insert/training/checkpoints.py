"""Orbax checkpoints of any pytree, which restore on any number of devices."""

import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as orbax
from jaxtyping import PyTree

from mjx_insert.runs import damaged

_logger = logging.getLogger(__name__)


def open_checkpoints(folder: Path) -> Any:
    """A manager, for a `with` block. It clears away what a crash left half written."""
    folder.mkdir(exist_ok=True)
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
    manager.save(update, args=orbax.args.StandardSave(_by_name(state)), force=True)


def restore(manager: Any, template: PyTree) -> PyTree:
    """The newest checkpoint that can be read, or `template` itself if none was ever saved."""
    updates, wanted = sorted(manager.all_steps(), reverse=True), _by_name(template)
    for position, update in enumerate(updates):
        try:
            stored = manager.restore(update, args=orbax.args.StandardRestore(wanted))
        except Exception as error:  # Orbax and TensorStore raise many kinds, some of them bare
            if update == updates[-1]:
                raise damaged(Path(manager.directory) / str(update)) from error
            continue
        for newer in updates[:position]:
            _logger.warning("Checkpoint %d is damaged, so training goes back to %d.", newer, update)
            manager.delete(newer)
        return jax.tree.unflatten(jax.tree.structure(template), [stored[name] for name in wanted])
    return template


def _by_name(tree: PyTree) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
