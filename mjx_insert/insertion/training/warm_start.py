"""Starting a training from another run's controller."""

from pathlib import Path

import numpy as np

from mjx_insert.cell.reading import with_training
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.loading import read_controller, save_controller
from mjx_insert.controller.mlp import Layer
from mjx_insert.controller.policy import input_size
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import InputError, RunError
from mjx_insert.insertion.task.network import inputs_read
from mjx_insert.insertion.task.scaling import make_config
from mjx_insert.storage import runs
from mjx_insert.storage.files import DamagedError

WARM_RATE = 0.005  # the usual rate would undo what the controller has learned
_FEATURES = {
    "servo": "the position interface",
    "cycle": "a [cycle]",
    "yaw": "a socket that arrives turned",
    "tracker": "an uneven belt, a [camera] or a hanging arm",
}


def warm_cell(workcell: Workcell, start: Controller) -> Cell:
    """The cell, with the training settings that it leaves open chosen to suit `start`."""
    cell = workcell.cell
    joints, given = len(start.config.torque_limit), cell.training.model_fields_set
    if joints != len(cell.home):
        raise InputError(
            f"The run to start from is for {joints} joints, and this cell's arm has "
            f"{len(cell.home)}. Train without --from."
        )
    config = make_config(workcell)
    for part, feature in _FEATURES.items():
        if (had := bool(getattr(start.config, part))) != bool(getattr(config, part)):
            raise InputError(
                f"{'The run to start from' if had else 'This cell'} has {feature}, and "
                f"{'this cell' if had else 'the run to start from'} does not, so their networks "
                "read different inputs. Train without --from."
            )
    widths = tuple(len(bias) for _, bias in start.layers[:-1])
    if "hidden_units" in given and cell.training.hidden_units != widths:
        key = "the key" if cell.training.recipe == "default" else "training.recipe"
        raise InputError(
            f"The run to start from has hidden_units = {list(widths)}, and this cell asks for "
            f"{list(cell.training.hidden_units)}. Remove {key}, or train without --from."
        )
    if start.layers[0][0][inputs_read(workcell, start.config) :].any():
        raise InputError(
            'The run to start from reads the errors, and this cell has training.inputs = "raw". '
            "Train without --from."
        )
    rate = None if "learning_rate" in given else WARM_RATE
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


def rescaled_networks(start: Controller, config: PolicyConfig) -> list[tuple[Layer, ...]]:
    """Networks that give the commands of `start` under another cell's scaling.

    Inputs from memory that are new begin with no weight, and those that are gone are dropped.
    """
    old, signals, rows = start.config, len(config.center), input_size(config)
    outputs = np.diag(
        old.output_gain * old.torque_limit / (config.output_gain * config.torque_limit)
    )
    if old.servo:  # whose outputs move the tip, whatever the arm's pose
        outputs = np.eye(len(outputs))

    def rescale(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        (kernel, bias), *middle, (last_kernel, last_bias) = layers
        bias = bias + ((config.center - old.center) * old.gain) @ kernel[:signals]
        kernel = np.pad(kernel[:rows], ((0, max(rows - len(kernel), 0)), (0, 0)))
        kernel[:signals] *= (old.gain / config.gain)[:, None]
        return (kernel, bias), *middle, (last_kernel @ outputs, last_bias @ outputs)

    return [rescale(layers) for layers in (start.layers, start.return_layers) if layers]
