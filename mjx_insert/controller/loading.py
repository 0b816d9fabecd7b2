"""Loading a run's controller, and the conversion of a controller to and from `controller.npz`."""

import contextlib
import hashlib
import itertools
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mjx_insert.controller.compiled import compiled
from mjx_insert.controller.config import (
    CycleConfig,
    GravityConfig,
    MemoryConfig,
    PickConfig,
    PolicyConfig,
    ServoConfig,
    TrackerConfig,
    YawConfig,
)
from mjx_insert.controller.guard import BeltRanges, Envelope, TrayRanges
from mjx_insert.controller.mlp import Layer
from mjx_insert.controller.policy import input_size, zero_observation
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import RunError
from mjx_insert.geometry.kinematics import Chain
from mjx_insert.storage import archives, runs
from mjx_insert.storage.archives import CONTROLLER_ARCHIVE
from mjx_insert.storage.files import DamagedError, reading, write_file
from mjx_insert.storage.sources import read_bytes
from mjx_insert.storage.versions import EVALUATION

# The optional fields of a `PolicyConfig` in their order, each with its class and stored names.
_OPTIONAL_PARTS = {
    "memory": (MemoryConfig, archives.MEMORY_KEYS),
    "gravity": (GravityConfig, archives.GRAVITY_KEYS),
    "tracker": (TrackerConfig, archives.TRACKER_KEYS),
    "yaw": (YawConfig, archives.YAW_KEYS),
    "servo": (ServoConfig, archives.SERVO_KEYS),
    "cycle": (CycleConfig, archives.CYCLE_KEYS),
    "pick": (PickConfig, archives.PICK_KEYS),
}
# The same for an `Envelope`.
_OPTIONAL_RANGES = {
    "belt": (BeltRanges, archives.BELT_RANGE_KEYS),
    "tray": (TrayRanges, archives.TRAY_RANGE_KEYS),
}
_PLAIN_FIELDS = [name for name in PolicyConfig._fields if name not in ("chain", *_OPTIONAL_PARTS)]
_RETURN_PREFIX = "return_"
_REMEDY = "Restore it from a copy, or resume its training: mjx-insert train CELL --out RUN --resume"


def load_controller(run: str | os.PathLike[str], *, generated: bool = True) -> Controller:
    """Load a trained controller. This imports neither JAX nor MuJoCo.

    It warns if the run's stored verdict is a failure, belongs to other weights, names no weights,
    or cannot be read.

    Args:
        run: A run folder, or the name of a preset.
        generated: Whether calls run as generated C, which gives NumPy's results. If that C cannot
            be built, it warns, and they run in NumPy.

    Returns:
        The controller, at the start of an episode.

    Raises:
        RunError: If the run is missing, unfinished, damaged or from a later release.
    """
    folder = runs.find_run(run)
    controller, digest = read_controller_and_digest(folder / runs.CONTROLLER)
    warning = _verdict_warning(folder, digest)
    if warning:
        warnings.warn(f"{run} {warning}", stacklevel=2)
    return compiled(controller, warn=True) if generated else controller


def _verdict_warning(folder: Path, digest: str) -> str | None:
    """Return the warning that the stored verdict calls for, or None if there is none.

    `digest` is the SHA-256 of the controller's file.
    """
    with contextlib.suppress(DamagedError):  # Most runs have no failure in the cache.
        if runs.read_brief_verdict(runs.failure_folder(folder)).controller_sha256 == digest:
            folder = runs.failure_folder(folder)
    if not EVALUATION.exists(folder):
        return None
    try:
        verdict = runs.read_brief_verdict(folder)
    except RunError as error:
        return f"may have FAILED its cell's tolerances: {error}"
    if verdict.controller_sha256 not in (None, digest):
        return (
            "may have FAILED its cell's tolerances: its verdict belongs to other weights. "
            f"{EVALUATION.remedy}"
        )
    if verdict.failures:
        return f"FAILED its cell's tolerances: {verdict.failures}."
    if verdict.controller_sha256 is None:
        return f"is unproven: its verdict names no weights and no cell. {EVALUATION.remedy}"
    return None


def read_controller(file: Path) -> Controller:
    """Read the controller that `save_controller` wrote."""
    controller, _ = read_controller_and_digest(file)
    return controller


def read_controller_and_digest(file: Path) -> tuple[Controller, str]:
    """Read a controller, and return it with the SHA-256 of the very bytes that it came from."""
    with reading(file, _REMEDY):
        content = read_bytes(file, CONTROLLER_ARCHIVE.max_bytes)
        return from_bytes(content, file), hashlib.sha256(content).hexdigest()


def save_controller(controller: Controller, file: Path) -> None:
    """Write a controller as plain named arrays, which `numpy.load` reads without pickles."""
    config = controller.config
    envelope = controller.envelope
    arrays: dict[str, ArrayLike] = {"control_step": controller.control_step}

    def put(keys: tuple[str, ...], values: Iterable[ArrayLike]) -> None:
        arrays.update(zip(keys, values, strict=True))

    put(archives.CONFIG_KEYS, (getattr(config, name) for name in _PLAIN_FIELDS))
    put(archives.CHAIN_KEYS, config.chain)
    for owner, parts in ((config, _OPTIONAL_PARTS), (envelope, _OPTIONAL_RANGES)):
        for name, (_, keys) in parts.items():
            if getattr(owner, name):
                put(keys, getattr(owner, name))
    *ranges, latency, _, _ = envelope
    put(archives.ENVELOPE_KEYS, ranges)
    if latency:
        put(archives.LATENCY_KEYS, [latency])
    for prefix, layers in (("", controller.layers), (_RETURN_PREFIX, controller.return_layers)):
        for index, layer in enumerate(layers):
            put(_layer_keys(prefix, index), layer)
    write_file(file, CONTROLLER_ARCHIVE.pack(arrays))


def from_bytes(content: bytes, file: Path) -> Controller:
    """Parse the bytes of a `controller.npz` into a controller. `file` is only for messages."""
    arrays = CONTROLLER_ARCHIVE.unpack(content, file)
    parts = _take_parts(arrays, _OPTIONAL_PARTS)
    chain = Chain(*_take(arrays, archives.CHAIN_KEYS))
    config = PolicyConfig._make([chain, *_take(arrays, archives.CONFIG_KEYS), *parts])
    ranges = _take(arrays, archives.ENVELOPE_KEYS)
    has_latency = _has_any(arrays, archives.LATENCY_KEYS)
    latency = _take(arrays, archives.LATENCY_KEYS) if has_latency else [np.zeros(())]
    (control_step,) = _take(arrays, ("control_step",))
    controller = Controller(
        config=config,
        layers=_take_layers(arrays, ""),
        control_step=float(control_step),
        envelope=Envelope._make([*ranges, *latency, *_take_parts(arrays, _OPTIONAL_RANGES)]),
        return_layers=_take_layers(arrays, _RETURN_PREFIX),
    )
    _check_shapes(controller)
    return controller


def _has_any(arrays: Mapping[str, np.ndarray], keys: tuple[str, ...]) -> bool:
    return any(key in arrays for key in keys)


def _take(arrays: Mapping[str, np.ndarray], keys: tuple[str, ...]) -> list[np.ndarray]:
    """Return the arrays of these names in float64. Raise if one is missing or is not finite."""
    return [np.asarray_chkfinite(arrays[key], float) for key in keys]


def _take_parts(
    arrays: Mapping[str, np.ndarray], parts: Mapping[str, tuple[type, tuple[str, ...]]]
) -> list[tuple | None]:
    """Return each optional part as an instance of its class, or None if it has no stored array."""
    return [
        part_class(*_take(arrays, keys)) if _has_any(arrays, keys) else None
        for part_class, keys in parts.values()
    ]


def _take_layers(arrays: Mapping[str, np.ndarray], prefix: str) -> tuple[Layer, ...]:
    """Return the layers of the network whose names have this prefix. There may be none."""
    layers = []
    for index in itertools.count():
        keys = _layer_keys(prefix, index)
        if not _has_any(arrays, keys):
            break
        kernel, bias = _take(arrays, keys)
        layers.append((kernel, bias))
    return tuple(layers)


def _layer_keys(prefix: str, index: int) -> tuple[str, str]:
    return f"{prefix}kernel_{index}", f"{prefix}bias_{index}"


def _check_tray(config: PolicyConfig, envelope: Envelope) -> None:
    """Raise for a missing part of a controller with a tray, or a shape that would broadcast."""
    pick = config.pick
    if not (pick and config.servo and config.cycle and envelope.belt and envelope.tray):
        raise ValueError("a part of a controller with a tray is missing")
    slots, *tolerances = envelope.tray
    has_slots = slots.shape[1:] == (3,) and len(slots) > 0
    has_two_plans = len(pick.phases) == len(pick.heights) == len(pick.due) == 2
    if not (has_slots and has_two_plans) or any(each.ndim for each in tolerances):
        raise ValueError("an array of the tray has a wrong shape")


def _check_shapes(controller: Controller) -> None:
    """Run each network and the guard once, so that mismatched shapes fail before the arm moves."""
    config = controller.config
    if config.pick or controller.envelope.tray:
        _check_tray(config, controller.envelope)
    networks = [controller.layers]
    if config.cycle:
        networks.append(controller.return_layers)
    for (first_kernel, _), *_ in networks:
        if len(first_kernel) != input_size(config):
            raise ValueError("the first layer has too few rows")
    zeros = zero_observation(config)
    for time in (0.0, controller.cycle_time):
        controller(
            zeros.qpos, zeros.qvel, zeros.target_pos, zeros.target_vel, time, 0.0, zeros.pick_pos
        )
    _ = controller.status  # The guard runs only when its status is read.
    controller.reset()
