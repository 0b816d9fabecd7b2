# The public names. `__init__.py` reads this file too.
from . import actuator as actuator
from . import codesign as codesign
from .cell.loading import load_cell as load_cell
from .cell.schema import Cell as Cell
from .codegen.fusion import fuse as fuse
from .control.controller import Controller as Controller
from .control.guard import Status as Status
from .control.loading import load_controller as load_controller
from .errors import CellError as CellError
from .errors import EngineError as EngineError
from .errors import GradientError as GradientError
from .errors import InputError as InputError
from .errors import MjxInsertError as MjxInsertError
from .errors import RunError as RunError
from .errors import TrainingError as TrainingError
from .evaluation.scoring import Score as Score
from .evaluation.scoring import evaluate as evaluate
from .evaluation.scoring import score_controller as score_controller
from .evaluation.sweeps import sweep as sweep
from .exports.folder import export as export
from .insertion.attempt import Attempt as Attempt
from .insertion.environment import Environment as Environment
from .insertion.environment import make_environment as make_environment
from .insertion.fastest import fastest as fastest
from .insertion.flax_controller import load_flax_controller as load_flax_controller
from .insertion.losses import LossTerm as LossTerm
from .insertion.training import train as train
from .insertion.training import train_seeds as train_seeds
from .physics.pipeline import step as step
from .physics.rollout import Noise as Noise
from .physics.rollout import Trajectory as Trajectory
from .physics.rollout import rollout as rollout
from .report.drawing import draw_cell as draw_cell
from .report.page import write_report as write_report

__version__: str
