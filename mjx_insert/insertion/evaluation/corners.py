"""Episodes at the ends of a cell's ranges."""

from collections.abc import Callable

import numpy as np

from mjx_insert.cell.episodes import draw_size, make_episode
from mjx_insert.cell.scene import scoring_model
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.controller.compiled import CompiledController, compiled
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.evaluation.batches import Start, run_episodes
from mjx_insert.insertion.evaluation.compiled import compiled_loop
from mjx_insert.insertion.evaluation.scoring import THREADS
from mjx_insert.insertion.evaluation.simulation import Simulation
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.insertion.plant.disturbances import Draws, make_disturbances, uniform_draws

# Training reaches a little past the cell's ranges, so that their corners are not its edge.
OVERREACH = 1.05
CORNERS = 64


def corner_draws(workcell: Workcell) -> list[tuple[np.ndarray, Draws]]:
    """Each corner of the zone, the belt's speeds and the yaws in turn, with the rest at any end."""
    random, joints, corners = np.random.default_rng(0), len(workcell.home), []
    for index in range(CORNERS):
        start = random.choice([-1.0, 1.0], draw_size(workcell))
        draws = uniform_draws(workcell, random)
        start[joints : joints + 6] = 2 * ((index >> np.arange(6)) & 1) - 1
        start[-1] = random.uniform(-1, 1)  # a phase, like the last of each of the next two
        first, second = (np.append(np.sign(each[:-1]), each[-1]) for each in draws[::2])
        corners.append((OVERREACH * start, draws._replace(sizes=first, drive_sizes=second)))
    return corners


def run_corners(workcell: Workcell, controller: Controller) -> list[Trace]:
    """The episodes of `corner_draws`, in C MuJoCo."""
    return run_episodes(workcell, controller, _starts, CORNERS, THREADS, _whole)


def build_for(cell: Cell, controller: Controller) -> None:
    """Puts the C that scoring this kind of controller needs into the cache."""
    workcell = make_workcell(cell)
    if isinstance(compiled(controller), CompiledController) and not workcell.actuator:
        compiled_loop(Simulation(workcell, scoring_model(workcell), *_starts(workcell)(0)))


def _starts(workcell: Workcell) -> Callable[[int], Start]:
    draws = corner_draws(workcell)
    return lambda i: (make_episode(workcell, draws[i][0]), make_disturbances(workcell, draws[i][1]))


def _whole(_: Workcell, trace: Trace) -> Trace:
    return trace
