"""Beginning or resuming a run folder, with the cell that it is trained on."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path

from mjx_insert.cell.reading import as_resumed, with_training
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.storing import bundles, read_run_cell, store_run_cell
from mjx_insert.cell.workcell import Workcell, reuse_workcell
from mjx_insert.controller.loading import read_controller
from mjx_insert.errors import RunError
from mjx_insert.storage import runs
from mjx_insert.storage.files import RESTORE, DamagedError
from mjx_insert.storage.folders import changes, lock_output, refuse_changes
from mjx_insert.storage.formats import RunManifest

EXTRA_ROUNDS = 3
RAMP_SHARE = 0.4  # of the updates, after which an ideal cell has its whole batch
_PACKAGES = ("mjx-insert", "jax", "mujoco", "flax", "optax", "orbax-checkpoint")


@contextlib.contextmanager
def claim_run(
    folder: Path, workcell: Workcell, extra_weights: Mapping[str, float], resume: bool
) -> Iterator[Workcell]:
    """Locks a run folder, and yields the cell to train.

    On resuming, that is the stored cell. Settings that `cell` leaves open are taken from it.
    """
    cell = workcell.cell
    # A number of updates that was asked for is kept to, unless rounds are asked for too.
    rounds = 0 if "updates" in cell.training.model_fields_set else EXTRA_ROUNDS
    chosen = {"updates", "batch", "learning_rate"} & cell.training.model_fields_set
    has_ramp = not chosen and _is_ideal(workcell)
    new = RunManifest(
        signatures={},
        extra_terms=dict(extra_weights),
        versions={name: version(name) for name in _PACKAGES},
        extra_rounds=rounds if cell.training.extra_rounds is None else cell.training.extra_rounds,
        batch_ramp=round(RAMP_SHARE * cell.training.updates) if has_ramp else 0,
        cell=None,
        files={},
    )
    with lock_output(folder, new, resume) as manifest:
        if (stored_weights := manifest.extra_terms) != extra_weights:
            raise RunError(
                f"{folder} was started with the extra loss terms {json.dumps(stored_weights)}, not "
                f"{json.dumps(extra_weights)}. Resume it from Python with the same terms."
            )
        if any((folder / name).exists() for name in (runs.CELL, runs.CHECKPOINTS, runs.CONTROLLER)):
            workcell = reuse_workcell(workcell, _same_cell(folder, cell))
        if not all((folder / name).exists() for name in (runs.CELL, runs.SCENE)):
            store_run_cell(workcell, folder)
        yield workcell


@contextlib.contextmanager
def claim_seeds(
    seeds: Mapping[Path, int | None],
    workcell: Workcell,
    extra_weights: Mapping[str, float],
    resume: bool,
) -> Iterator[list[Workcell]]:
    """Claims a folder for each seed, and yields their cells, which differ only in the seed."""

    def newness(folder: Path) -> tuple[bool, bool]:
        # Unlike Path's, this test never raises, which leaves the message to `claim`.
        return not os.path.exists(folder / runs.CELL), not os.path.exists(folder)  # noqa: PTH110

    cells = {}
    with contextlib.ExitStack() as stack:
        # Folders that exist go first: they may refuse, and new ones must follow their settings.
        for folder in sorted(seeds, key=newness):
            wanted = reuse_workcell(workcell, with_training(workcell.cell, seed=seeds[folder]))
            claimed = claim_run(folder, wanted, extra_weights, resume)
            cells[folder] = workcell = stack.enter_context(claimed)
        yield [cells[folder] for folder in seeds]


def is_trained(folder: Path) -> bool:
    """Whether a run has its controller. A damaged one is made again, if there is a checkpoint."""
    try:
        return bool(read_controller(file := folder / runs.CONTROLLER))
    except DamagedError:  # which a missing file is too
        if file.exists() and not any((folder / runs.CHECKPOINTS).glob("*")):
            raise DamagedError(f"{file} is damaged, and has no checkpoint. {RESTORE}") from None
        return False


def _is_ideal(workcell: Workcell) -> bool:
    """Whether a few episodes point the same way as many. With noise or contact, they do not."""
    extras = workcell.obstacles, workcell.contact, workcell.servo, workcell.cycle, workcell.actuator
    return not any((*workcell.imperfections, *extras, workcell.belt.uneven))


def _same_cell(folder: Path, cell: Cell) -> Cell:
    stored = read_run_cell(folder, stricter=(folder / runs.CONTROLLER).exists())
    cell = as_resumed(cell, stored)
    before, now, files = stored.model_dump(), cell.model_dump(), bundles(stored)
    for table in ("training", "loss"):
        now[table] = (
            getattr(stored, table).model_copy(update=getattr(cell, table).given()).model_dump()
        )
    changed = changes(before, now)
    for key, bundle in bundles(cell).items():
        if key in files and files[key].contents != bundle.contents:
            changed.append(f"the file of {key}, {bundle.origin}, has changed")
    refuse_changes(folder, changed)
    return stored
