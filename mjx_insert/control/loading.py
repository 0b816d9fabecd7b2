"""A controller to and from `controller.npz`."""

import itertools
import os
import warnings
from pathlib import Path

import numpy as np

from mjx_insert.control.config import MemoryConfig, PolicyConfig
from mjx_insert.control.controller import Controller
from mjx_insert.control.guard import Envelope, check
from mjx_insert.control.memory import input_size
from mjx_insert.control.observation import Observation
from mjx_insert.errors import RunError
from mjx_insert.geometry.kinematics import Chain
from mjx_insert.storage import formats, runs
from mjx_insert.storage.documents import pack_arrays, reading, unpack_arrays
from mjx_insert.storage.files import write_file
from mjx_insert.storage.sources import read_bytes

MAX_BYTES = 2**29  # above the largest network that a cell file can ask for

_REMEDY = "Restore it from a copy, or add --resume to the `mjx-insert train` command that wrote it."


def load_controller(run: str | os.PathLike[str]) -> Controller:
    """Loads the controller of a run folder or a preset. It imports neither JAX nor MuJoCo.

    It warns if the run's stored evaluation missed the cell's tolerances, or cannot be read.

    Raises:
        RunError: if the run is missing, unfinished, damaged or from a later release.
    """
    folder = runs.find_run(run)
    try:
        scored = formats.EVALUATION.exists(folder)
        if missed := scored and formats.EVALUATION.read(folder)["failures"]:
            warnings.warn(f"{run} FAILED its cell's tolerances: {'; '.join(missed)}.", stacklevel=2)
    except RunError as error:
        warnings.warn(f"{run} may have FAILED its cell's tolerances: {error}", stacklevel=2)
    return read_controller(folder / runs.CONTROLLER)


def read_controller(file: Path) -> Controller:
    """Reads what `save_controller` wrote."""
    with reading(file, _REMEDY):
        return from_bytes(read_bytes(file, MAX_BYTES), file)


def save_controller(controller: Controller, file: Path) -> None:
    """Writes plain named arrays, which `numpy.load` reads without pickles."""
    config = controller.config
    arrays = {"control_step": controller.control_step}
    for keys, values in (
        (formats.CONFIG_KEYS, config[1:-1]),
        (formats.CHAIN_KEYS, config.chain),
        (formats.MEMORY_KEYS, config.memory),
        (formats.ENVELOPE_KEYS, controller.envelope),
        *((_layer_keys(index), layer) for index, layer in enumerate(controller.layers)),
    ):
        arrays.update(zip(keys, values, strict=True) if values else ())
    write_file(file, pack_arrays(formats.CONTROLLER_FORMAT, arrays))


def from_bytes(content: bytes, file: Path) -> Controller:
    """The controller in the content of a file. `file` is for messages."""
    arrays = unpack_arrays(content, file, formats.CONTROLLER_FORMAT, MAX_BYTES)

    def take(keys: tuple[str, ...]) -> tuple[np.ndarray, ...]:
        return tuple(np.asarray_chkfinite(arrays[key], float) for key in keys)

    memory = MemoryConfig(*take(formats.MEMORY_KEYS)) if formats.MEMORY_KEYS[0] in arrays else None
    chain = Chain(*take(formats.CHAIN_KEYS))
    config = PolicyConfig._make([chain, *take(formats.CONFIG_KEYS), memory])
    names = itertools.takewhile(lambda keys: keys[0] in arrays, map(_layer_keys, itertools.count()))
    layers = tuple((kernel, bias) for kernel, bias in map(take, names))
    envelope = Envelope(*take(formats.ENVELOPE_KEYS))
    controller = Controller(config, layers, float(*take(("control_step",))), envelope)
    # Arrays that do not fit together should fail here, and not with the arm in motion.
    joints, point = np.zeros(len(config.torque_limit)), np.zeros(3)
    controller(joints, joints, point, point, 0.0)
    check(config, envelope, Observation(joints, joints, point, point, np.zeros(())))
    if len(layers[0][0]) != input_size(config):
        raise ValueError("the first layer has too few rows")
    controller.reset()
    return controller


def _layer_keys(index: int) -> tuple[str, str]:
    return f"kernel_{index}", f"bias_{index}"
