"""Precise insertion controllers, learned by backpropagation through MuJoCo MJX.

Names load on first use, so that `load_controller` brings in neither JAX nor MuJoCo.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mjx_insert.cell.loading import load_cell as load_cell
    from mjx_insert.cell.schema import Cell as Cell
    from mjx_insert.codegen.fusion import fuse as fuse
    from mjx_insert.errors import CellError as CellError
    from mjx_insert.errors import EngineError as EngineError
    from mjx_insert.errors import GradientError as GradientError
    from mjx_insert.errors import InputError as InputError
    from mjx_insert.errors import MjxInsertError as MjxInsertError
    from mjx_insert.errors import RunError as RunError
    from mjx_insert.errors import TrainingError as TrainingError
    from mjx_insert.evaluation.scoring import Score as Score
    from mjx_insert.evaluation.scoring import evaluate as evaluate
    from mjx_insert.evaluation.scoring import score_controller as score_controller
    from mjx_insert.evaluation.sweeps import sweep as sweep
    from mjx_insert.exports.folder import export as export
    from mjx_insert.guard import Status as Status
    from mjx_insert.physics.pipeline import step as step
    from mjx_insert.physics.rollout import Noise as Noise
    from mjx_insert.physics.rollout import Trajectory as Trajectory
    from mjx_insert.physics.rollout import rollout as rollout
    from mjx_insert.report.drawing import draw_cell as draw_cell
    from mjx_insert.report.page import write_report as write_report
    from mjx_insert.runtime import Controller as Controller
    from mjx_insert.runtime import load_controller as load_controller
    from mjx_insert.task.attempt import Attempt as Attempt
    from mjx_insert.task.controller import load_flax_controller as load_flax_controller
    from mjx_insert.task.environment import Environment as Environment
    from mjx_insert.task.environment import make_environment as make_environment
    from mjx_insert.task.losses import LossTerm as LossTerm
    from mjx_insert.training.fastest import fastest as fastest
    from mjx_insert.training.insertion import train as train
    from mjx_insert.training.insertion import train_seeds as train_seeds

__version__ = "0.1.0"

_EXPORTS = {
    "cell.loading": ["load_cell"],
    "cell.schema": ["Cell"],
    "codegen.fusion": ["fuse"],
    "errors": [
        "CellError",
        "EngineError",
        "GradientError",
        "InputError",
        "MjxInsertError",
        "RunError",
        "TrainingError",
    ],
    "evaluation.scoring": ["Score", "evaluate", "score_controller"],
    "evaluation.sweeps": ["sweep"],
    "exports.folder": ["export"],
    "guard": ["Status"],
    "physics.pipeline": ["step"],
    "physics.rollout": ["Noise", "Trajectory", "rollout"],
    "report.drawing": ["draw_cell"],
    "report.page": ["write_report"],
    "runtime": ["Controller", "load_controller"],
    "task.attempt": ["Attempt"],
    "task.controller": ["load_flax_controller"],
    "task.environment": ["Environment", "make_environment"],
    "task.losses": ["LossTerm"],
    "training.fastest": ["fastest"],
    "training.insertion": ["train", "train_seeds"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("actuator", "codesign"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
