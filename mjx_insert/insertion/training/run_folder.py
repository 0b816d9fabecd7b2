"""A training's run folder: creating it, resuming it with the same cell, and warm starts."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from mjx_insert.cell.episodes import constant_samples, make_episode
from mjx_insert.cell.file.reading import as_resumed, with_training
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.snapshot import cell_bundles, read_run_cell, store_run_cell
from mjx_insert.cell.workcell import Workcell, reuse_workcell
from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.loading import read_controller, save_controller
from mjx_insert.controller.mlp import Layer
from mjx_insert.controller.policy import initial_memory, input_size, sense, zero_observation
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import InputError, RunError
from mjx_insert.insertion.task.attempt import make_attempt
from mjx_insert.insertion.task.dynamics import InsertionTask
from mjx_insert.insertion.task.network import inputs_read
from mjx_insert.insertion.task.objective import LossTerm
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.physics.engines import EngineChoice
from mjx_insert.physics.rollout import Trajectory
from mjx_insert.storage import runs
from mjx_insert.storage.files import RESTORE, DamagedError
from mjx_insert.storage.folders import changes, lock_output, refuse_changes
from mjx_insert.storage.formats import RunManifest, Signature
from mjx_insert.storage.signatures import sign_loss

DEFAULT_EXTRA_ROUNDS = 3
"""Limit on the extra rounds, if neither `training.updates` nor `training.extra_rounds` is set."""
BATCH_RAMP_FRACTION = 0.4
"""Fraction of the updates over which the batch grows to its full size, in an ideal cell."""
WARM_START_RATE = 0.005
"""Learning rate after a warm start. The usual rate would undo what the controller has learned."""

_RECORDED_PACKAGES = ("mjx-insert", "jax", "mujoco", "flax", "optax", "orbax-checkpoint")
_PROBE_SCALES = (0.1, 1.0)  # of the random trajectories in `term_signatures`, in SI units
# The parts of a `PolicyConfig` that change a network's job, and what gives a cell each one.
_KINDS_OF_CELL = {"pick": "a [pick]", "servo": "the position interface", "cycle": "a [cycle]"}


# Beginning and resuming


@contextlib.contextmanager
def lock_run(
    folder: Path, workcell: Workcell, extra_weights: Mapping[str, float], resume: bool
) -> Iterator[Workcell]:
    """Lock a run folder, begin it if it is new, and yield the workcell to train.

    If the run resumes, the workcell is that of its stored cell. Training settings and loss weights
    that `workcell` does not set then keep their stored values.

    Args:
        folder: The run folder.
        workcell: The cell that the user gives now.
        extra_weights: The weight of each of the user's own loss terms.
        resume: Whether to accept a folder that has been begun.

    Raises:
        RunError: If the folder is in use or taken, or was begun with another cell or other terms.
    """
    with lock_output(folder, _new_manifest(workcell, extra_weights), resume) as manifest:
        if manifest.extra_terms != extra_weights:
            raise RunError(
                f"{folder} was started with the extra loss terms "
                f"{json.dumps(manifest.extra_terms)}, not {json.dumps(extra_weights)}. Resume it "
                "from Python with the same terms."
            )
        if (folder / runs.CELL).exists() or _has_weights(folder):
            workcell = reuse_workcell(workcell, _read_matching_cell(folder, workcell.cell))
        if not all((folder / name).exists() for name in (runs.CELL, runs.SCENE)):
            store_run_cell(workcell, folder)
        yield workcell


@contextlib.contextmanager
def lock_seed_runs(
    seeds: Mapping[Path, int | None],
    workcell: Workcell,
    extra_weights: Mapping[str, float],
    resume: bool,
) -> Iterator[list[Workcell]]:
    """Lock a run folder for each seed, and yield their workcells, which differ only in the seed."""

    def begun_first(folder: Path) -> tuple[bool, bool]:
        # Unlike `Path.exists`, this never raises, so `lock_output` gets to report a bad path.
        return not os.path.exists(folder / runs.CELL), not os.path.exists(folder)  # noqa: PTH110

    workcells = {}
    with contextlib.ExitStack() as stack:
        # Existing folders are locked first. They may refuse the request before anything is created,
        # and new folders must take their stored settings.
        for folder in sorted(seeds, key=begun_first):
            seeded = reuse_workcell(workcell, with_training(workcell.cell, seed=seeds[folder]))
            workcell = stack.enter_context(lock_run(folder, seeded, extra_weights, resume))
            workcells[folder] = workcell
        yield [workcells[folder] for folder in seeds]


def is_trained(folder: Path) -> bool:
    """Return whether a run has an intact controller.

    A damaged controller counts as missing, since resuming rebuilds it from a checkpoint.

    Raises:
        DamagedError: If the controller is damaged, and there is no checkpoint to make it from.
    """
    file = folder / runs.CONTROLLER
    try:
        read_controller(file)
    except DamagedError:  # which a missing file raises too
        if file.exists() and not any((folder / runs.CHECKPOINTS).glob("*")):
            raise DamagedError(f"{file} is damaged, and has no checkpoint. {RESTORE}") from None
        return False
    return True


def term_signatures(task: InsertionTask, terms: Mapping[str, LossTerm]) -> dict[str, Signature]:
    """Return the signatures by which a run that resumes recognises the user's own loss terms.

    Each is made from the term's costs on random trajectories. The terms must have been checked.
    """
    workcell = task.workcell
    unfused = dataclasses.replace(task, choice=EngineChoice("mjx", ""))
    random = np.random.RandomState(0)  # whose stream no release of NumPy changes
    shape = (3, workcell.cycle_steps + 1, len(workcell.home))
    calls = [(random.normal(0, scale, shape),) for scale in _PROBE_SCALES]

    def cost(term: LossTerm, noise: Array) -> Array:
        episode = make_episode(workcell, jax.tree.map(jnp.asarray, constant_samples(workcell, 0.3)))
        trajectory = Trajectory(qpos=workcell.home + noise[0], qvel=noise[1], ctrl=noise[2, 1:])
        return jnp.asarray(term.function(make_attempt(unfused, episode, trajectory)), float)

    return {
        f"the loss term {name}": sign_loss(functools.partial(cost, term), calls)
        for name, term in terms.items()
    }


def _new_manifest(workcell: Workcell, extra_weights: Mapping[str, float]) -> RunManifest:
    """Return a new run's manifest, with its limit on extra rounds and its batch ramp."""
    settings = workcell.training
    given = settings.model_fields_set
    extra_rounds = settings.extra_rounds
    if extra_rounds is None:
        # An explicit number of updates is not exceeded, unless extra rounds are asked for too.
        extra_rounds = 0 if "updates" in given else DEFAULT_EXTRA_ROUNDS
    has_ramp = given.isdisjoint({"updates", "batch", "learning_rate"}) and _is_ideal(workcell)
    return RunManifest(
        signatures={},
        extra_terms=dict(extra_weights),
        versions={name: version(name) for name in _RECORDED_PACKAGES},
        extra_rounds=extra_rounds,
        batch_ramp=round(BATCH_RAMP_FRACTION * settings.updates) if has_ramp else 0,
        cell=None,
        files={},
    )


def _is_ideal(workcell: Workcell) -> bool:
    """Return whether the cell is so simple that a small batch gives an accurate gradient.

    Noise, contact and the other features tested here make the gradient vary between episodes.
    """
    return not (
        any(workcell.imperfections)
        or workcell.obstacles
        or workcell.contact
        or workcell.servo
        or workcell.cycle
        or workcell.actuator
        or workcell.belt.uneven
    )


def _has_weights(folder: Path) -> bool:
    """Return whether a run has got as far as its checkpoints or its controller."""
    return any((folder / name).exists() for name in (runs.CHECKPOINTS, runs.CONTROLLER))


def _read_matching_cell(folder: Path, cell: Cell) -> Cell:
    """Return a run's stored cell, or raise `RunError` if a key that `cell` sets differs from it."""
    stored = read_run_cell(folder, stricter=(folder / runs.CONTROLLER).exists())
    cell = as_resumed(cell, stored)
    wanted = cell.model_dump()
    wanted["training"] = stored.training.model_copy(update=cell.training.given()).model_dump()
    wanted["loss"] = stored.loss.model_copy(update=cell.loss.given()).model_dump()
    changed = changes(stored.model_dump(), wanted)
    stored_files = cell_bundles(stored)
    for key, bundle in cell_bundles(cell).items():
        if key in stored_files and stored_files[key].contents != bundle.contents:
            changed.append(f"the file of {key}, {bundle.origin}, has changed")
    refuse_changes(folder, changed)
    return stored


# Warm starts


def warm_start_cell(workcell: Workcell, start: Controller) -> Cell:
    """Return the cell with the layer widths of `start`, and by default a lower learning rate.

    Raises:
        InputError: If the networks of `start` have another job or other sizes than this cell's.
    """
    _check_same_kind(workcell, start)
    settings = workcell.training
    widths = tuple(len(bias) for _, bias in start.layers[:-1])
    if "hidden_units" in settings.model_fields_set and settings.hidden_units != widths:
        key = "the key" if settings.recipe == "default" else "training.recipe"
        raise InputError(
            f"The run to start from has hidden_units = {list(widths)}, and this cell asks for "
            f"{list(settings.hidden_units)}. Remove {key}, or train from scratch."
        )
    first_kernel, _ = start.layers[0]
    if first_kernel[inputs_read(workcell, start.config) :].any():
        raise InputError(
            'The run to start from reads the errors, and this cell has training.inputs = "raw". '
            "Train from scratch."
        )
    rate = None if "learning_rate" in settings.model_fields_set else WARM_START_RATE
    return with_training(workcell.cell, hidden_units=widths, learning_rate=rate)


def store_warm_start(folder: Path, start: Controller) -> None:
    """Store the controller that a run starts from, so that it can resume without the other run.

    Raises:
        RunError: If the run was begun from another controller, or from none.
    """
    file = folder / runs.START
    try:
        stored_kernel, _ = read_controller(file).layers[0]
    except DamagedError:  # which a missing file raises too
        matches = file.exists() or not _has_weights(folder)
    else:
        kernel, _ = start.layers[0]
        matches = np.array_equal(stored_kernel, kernel)
    if not matches:
        raise RunError(
            f"{folder} was not started from that run. Resume it with no run to start from, or "
            "choose another output folder."
        )
    save_controller(start, file)


def read_warm_start(
    folder: Path, workcell: Workcell, config: PolicyConfig
) -> list[Sequence[Layer]] | None:
    """Return the warm start's networks, rescaled for `config`, or None if the run has none."""
    file = folder / runs.START
    if not file.exists():
        return None
    rows = inputs_read(workcell, config)
    networks = rescaled_networks(read_controller(file), config)
    return [[(kernel[:rows], bias), *later] for (kernel, bias), *later in networks]


def rescaled_networks(start: Controller, config: PolicyConfig) -> list[tuple[Layer, ...]]:
    """Return a warm start's networks, rescaled to give the same commands under `config`.

    The list has the insertion's network, and then the return's if there is a cycle. Inputs that
    `config` adds get zero weights. Inputs that it lacks are dropped, so the commands are the same
    where those are zero, as a yaw's are when the bottle is aligned with its socket.
    """
    old = start.config
    # The inputs begin with the signals, which end with the errors of any yaw.
    signals = min(len(old.center), len(config.center))
    old_gain = old.gain[:signals]
    shift = (config.center[:signals] - old.center[:signals]) * old_gain
    # A torque controller's filters and past commands come last, and one may have more of them.
    pairs = zip(_inputs_in_common(old, config), _inputs_in_common(config, old), strict=False)
    old_rows, new_rows = np.transpose(list(pairs))
    if old.servo:  # a servo's outputs are tip accelerations, which need no rescaling
        output_scale = np.eye(config.joints)
    else:
        old_torque = old.output_gain * old.torque_limit
        output_scale = np.diag(old_torque / (config.output_gain * config.torque_limit))

    def rescale(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        (old_kernel, old_bias), *middle, (last_kernel, last_bias) = layers
        bias = old_bias + shift @ old_kernel[:signals]
        kernel = np.zeros((input_size(config), len(bias)))
        kernel[new_rows] = old_kernel[old_rows]
        kernel[:signals] *= (old_gain / config.gain[:signals])[:, None]
        return (kernel, bias), *middle, (last_kernel @ output_scale, last_bias @ output_scale)

    return [rescale(layers) for layers in (start.layers, start.return_layers) if layers]


def _inputs_in_common(config: PolicyConfig, other: PolicyConfig) -> Int[np.ndarray, " inputs"]:
    """Return the indices of a network's inputs, less those of a yaw or tracker that `other` lacks.

    The gains of those parts are set to NaN, which marks their inputs wherever `sense` puts them.
    """

    def marked_from(index: int, gains: np.ndarray) -> np.ndarray:
        return np.where(np.arange(len(gains)) < index, gains, np.nan)

    marked = config._replace(
        gain=marked_from(len(other.gain), config.gain),
        fine_gain=marked_from(len(other.fine_gain), config.fine_gain),
    )
    if config.tracker and not other.tracker:  # it adds the belt's acceleration
        speed_gain = marked_from(1, config.tracker.speed_gain)
        marked = marked._replace(tracker=config.tracker._replace(speed_gain=speed_gain))
    inputs = sense(marked, initial_memory(config), zero_observation(config)).inputs
    return np.flatnonzero(~np.isnan(inputs))


def _check_same_kind(workcell: Workcell, start: Controller) -> None:
    """Raise `InputError` unless a controller's networks do the job that this cell's do."""
    if start.config.joints != len(workcell.home):
        raise InputError(
            f"The run to start from is for {start.config.joints} joints, and this cell's arm has "
            f"{len(workcell.home)}. Train from scratch."
        )
    config = make_config(workcell)
    for part, feature in _KINDS_OF_CELL.items():
        start_has = bool(getattr(start.config, part))
        if start_has == bool(getattr(config, part)):
            continue
        if start_has:
            difference = f"The run to start from has {feature}, and this cell does not"
        else:
            difference = f"This cell has {feature}, and the run to start from does not"
        raise InputError(
            f"{difference}, so their networks read different inputs. Train from scratch."
        )
