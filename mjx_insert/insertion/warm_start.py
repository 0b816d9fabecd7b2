"""Starting a training from another run's controller."""

from pathlib import Path

import numpy as np

from mjx_insert.cell.reading import with_training
from mjx_insert.cell.schema import Cell
from mjx_insert.control.config import PolicyConfig
from mjx_insert.control.controller import Controller
from mjx_insert.control.loading import read_controller, save_controller
from mjx_insert.control.memory import input_size
from mjx_insert.control.policy import Layer
from mjx_insert.errors import InputError, RunError
from mjx_insert.insertion.network import inputs_read
from mjx_insert.storage import runs
from mjx_insert.storage.documents import DamagedError

LEARNING_RATE = 0.005  # the usual rate would undo what the controller has learned


def warm_cell(cell: Cell, start: Controller) -> Cell:
    """The cell, with the training settings that it leaves open chosen to suit `start`."""
    joints, given = len(start.config.torque_limit), cell.training.model_fields_set
    if joints != len(cell.home):
        raise InputError(
            f"The run to start from is for {joints} joints, and this cell's arm has "
            f"{len(cell.home)}. Train without --from."
        )
    widths = tuple(len(bias) for _, bias in start.layers[:-1])
    if "hidden_units" in given and cell.training.hidden_units != widths:
        key = "the key" if cell.training.recipe == "default" else "training.recipe"
        raise InputError(
            f"The run to start from has hidden_units = {list(widths)}, and this cell asks for "
            f"{list(cell.training.hidden_units)}. Remove {key}, or train without --from."
        )
    if start.layers[0][0][inputs_read(cell, start.config) :].any():
        raise InputError(
            'The run to start from reads the errors, and this cell has training.inputs = "raw". '
            "Train without --from."
        )
    rate = None if "learning_rate" in given else LEARNING_RATE
    return with_training(cell, hidden_units=widths, learning_rate=rate)


def keep_start(folder: Path, start: Controller) -> None:
    """Stores the start in the new run, which can then resume without the old one."""
    file = folder / runs.START
    try:
        same = np.array_equal(read_controller(file).layers[0][0], start.layers[0][0])
    except DamagedError:  # which a missing file is too
        begun = any((folder / name).exists() for name in (runs.CHECKPOINTS, runs.CONTROLLER))
        same = file.exists() or not begun
    if not same:
        raise RunError(
            f"{folder} was not started from that run. Resume it without --from, or train into "
            "another --out."
        )
    save_controller(start, file)


def rescaled_layers(start: Controller, config: PolicyConfig) -> tuple[Layer, ...]:
    """Layers that give the torques of `start` under another cell's scaling.

    Inputs from memory that are new begin with no weight, and those that are gone are dropped.
    """
    old, ((kernel, bias), *middle, (last_kernel, last_bias)) = start.config, start.layers
    signals, rows = len(config.center), input_size(config)
    bias = bias + ((config.center - old.center) * old.gain) @ kernel[:signals]
    kernel = np.pad(kernel[:rows], ((0, max(rows - len(kernel), 0)), (0, 0)))
    kernel[:signals] *= (old.gain / config.gain)[:, None]
    scale = old.output_gain * old.torque_limit / (config.output_gain * config.torque_limit)
    return (kernel, bias), *middle, (last_kernel * scale, last_bias * scale)
