"""A controller to and from `controller.npz`."""

import contextlib
import hashlib
import itertools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mjx_insert.controller import config as configs
from mjx_insert.controller.compiled import compiled
from mjx_insert.controller.controller import Controller
from mjx_insert.controller.guard import Envelope, check
from mjx_insert.controller.inputs import input_size
from mjx_insert.controller.observation import Observation
from mjx_insert.controller.policy import Layer
from mjx_insert.errors import RunError
from mjx_insert.geometry.kinematics import Chain
from mjx_insert.storage import archives, runs
from mjx_insert.storage.archives import CONTROLLER_ARCHIVE
from mjx_insert.storage.files import DamagedError, reading, write_file
from mjx_insert.storage.sources import read_bytes
from mjx_insert.storage.versions import EVALUATION

# The optional parts of a `PolicyConfig`, in its order.
_PARTS = (
    (configs.MemoryConfig, archives.MEMORY_KEYS),
    (configs.GravityConfig, archives.GRAVITY_KEYS),
    (configs.TrackerConfig, archives.TRACKER_KEYS),
    (configs.YawConfig, archives.YAW_KEYS),
    (configs.ServoConfig, archives.SERVO_KEYS),
    (configs.CycleConfig, archives.CYCLE_KEYS),
)
_REMEDY = "Restore it from a copy, or add --resume to the `mjx-insert train` command that wrote it."


def load_controller(run: str | os.PathLike[str], *, generated: bool = True) -> Controller:
    """Loads the controller of a run folder or a preset. It imports neither JAX nor MuJoCo.

    Its calls run as `generated` C, with NumPy's results. If that C cannot be built, it warns, and
    they run in NumPy. It also warns if the run's stored verdict is a failure, belongs to other
    weights, names no weights, or cannot be read.

    Raises:
        RunError: if the run is missing, unfinished, damaged or from a later release.
    """
    folder = runs.find_run(run)
    controller, digest = read_controller_and_digest(folder / runs.CONTROLLER)
    if doubt := _doubt(folder, digest):
        warnings.warn(f"{run} {doubt}", stacklevel=2)
    return compiled(controller, warn=True) if generated else controller


def _doubt(folder: Path, digest: str) -> str | None:
    """Return what the stored verdict says against the controller with this digest, if anything."""
    with contextlib.suppress(DamagedError):  # most runs have no failure in the cache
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
    return read_controller_and_digest(file)[0]


def read_controller_and_digest(file: Path) -> tuple[Controller, str]:
    """Read a controller, and return it with the SHA-256 of the very bytes that it came from."""
    with reading(file, _REMEDY):
        content = read_bytes(file, CONTROLLER_ARCHIVE.max_bytes)
        return from_bytes(content, file), hashlib.sha256(content).hexdigest()


def save_controller(controller: Controller, file: Path) -> None:
    """Writes plain named arrays, which `numpy.load` reads without pickles."""
    config = controller.config
    arrays = {"control_step": controller.control_step}
    for keys, values in (
        (archives.CONFIG_KEYS, config[1 : -len(_PARTS)]),
        (archives.CHAIN_KEYS, config.chain),
        *zip((keys for _, keys in _PARTS), config[-len(_PARTS) :], strict=True),
        (archives.ENVELOPE_KEYS, controller.envelope[:-1]),
        (archives.LATENCY_KEYS, controller.envelope[-1:] if controller.envelope.latency else ()),
        *zip(_layer_keys(""), controller.layers, strict=False),
        *zip(_layer_keys("return_"), controller.return_layers, strict=False),
    ):
        arrays.update(zip(keys, values, strict=True) if values else ())
    write_file(file, CONTROLLER_ARCHIVE.pack(arrays))


def from_bytes(content: bytes, file: Path) -> Controller:
    """The controller in the content of a file. `file` is for messages."""
    arrays = CONTROLLER_ARCHIVE.unpack(content, file)

    def take(keys: tuple[str, ...]) -> tuple[np.ndarray, ...]:
        return tuple(np.asarray_chkfinite(arrays[key], float) for key in keys)

    def take_any(keys: tuple[str, ...]) -> tuple[np.ndarray, ...]:
        return take(keys) if any(key in arrays for key in keys) else ()

    def network(prefix: str) -> tuple[Layer, ...]:
        layers = itertools.takewhile(bool, map(take_any, _layer_keys(prefix)))
        return tuple((kernel, bias) for kernel, bias in layers)

    parts = [kind(*values) if (values := take_any(keys)) else None for kind, keys in _PARTS]
    config = configs.PolicyConfig._make(
        [Chain(*take(archives.CHAIN_KEYS)), *take(archives.CONFIG_KEYS), *parts]
    )
    envelope = Envelope(*take(archives.ENVELOPE_KEYS))
    envelope = envelope._replace(latency=sum(take_any(archives.LATENCY_KEYS), np.zeros(())))
    step = float(*take(("control_step",)))
    controller = Controller(config, network(""), step, envelope, network("return_"))
    _try_out(controller)
    return controller


def _try_out(controller: Controller) -> None:
    """Arrays that do not fit together should fail now, and not with the arm in motion."""
    config, networks = controller.config, [controller.layers]
    networks += [controller.return_layers] * bool(config.cycle)
    if any(len(layers[0][0]) != input_size(config) for layers in networks):
        raise ValueError("the first layer has too few rows")
    joints, point, zero = np.zeros(len(config.torque_limit)), np.zeros(3), np.zeros(())
    for time in (0.0, controller.cycle_time):
        controller(joints, joints, point, point, time)
    check(config, controller.envelope, Observation(joints, joints, point, point, zero, zero))
    controller.reset()


def _layer_keys(prefix: str) -> Iterator[tuple[str, str]]:
    return ((f"{prefix}kernel_{index}", f"{prefix}bias_{index}") for index in itertools.count())
