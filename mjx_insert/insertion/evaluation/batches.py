"""Many episodes of one controller in C MuJoCo, on several threads or processes."""

import copy
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import mujoco
import numpy as np

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.scene.socket import FLOOR_GAP
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.compiled import CompiledController, compiled
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.evaluation.simulator import AnyController, quick_simulate
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.insertion.evaluation.workers import POOL, watching_workers

_SPARE = 0.9  # of a gap: the rest covers the collision's tolerance
_FACETS = 0.002  # of its radius: more than the corners of a bottle's prism stand out by
_TRIAL = 8  # episodes, after which the quick model is kept only if most of them were clear

Start = tuple[Episode, Disturbances]
Starts = Callable[[Workcell], Callable[[int], Start]]
"""Gives what draws each episode of a cell, by its index. Another process may call it."""


def run_episodes[Result](
    workcell: Workcell,
    controller: AnyController,
    starts: Starts,
    count: int,
    threads: int,
    measure: Callable[[Workcell, Trace], Result],
) -> list[Result]:
    """The measure of each episode, in order. Several threads get deep copies of the controller."""
    own = type(controller) in (Controller, CompiledController)
    workers = POOL.get() if own and threads > 1 else None
    shares = workers.shares if workers else threads
    ranges = [each.tolist() for each in np.array_split(np.arange(count), min(shares, count))]
    if workers:
        work = functools.partial(_run_share, workcell, controller, starts=starts, measure=measure)
        with watching_workers():
            return list(chain.from_iterable(workers.scoring.map(work, ranges)))
    work = functools.partial(_run_share, workcell, starts=starts, measure=measure)
    if len(ranges) == 1:
        return work(controller, ranges[0])
    with ThreadPoolExecutor(len(ranges)) as others:
        copies = [copy.deepcopy(controller) for _ in ranges]
        return list(chain.from_iterable(others.map(work, copies, ranges)))


def keeps_clear(workcell: Workcell, trace: Trace) -> bool:
    """Whether geometry alone proves that the bottle did not meet the socket. It errs toward no."""
    socket, bottle, held = workcell.socket, workcell.bottle, slice(trace.released + 1)
    offset, axes = (trace.tip - trace.seat)[held], trace.axes[held]
    sideways, lean = np.hypot(*offset.T[:2]), np.hypot(*axes.T[:2])
    lowest = offset[:, 2] - bottle.radius * lean
    # The most by which any part of the bottle below the mouth can be off the upright, centred one.
    stray = sideways + 2 * lean * (socket.depth - lowest + bottle.radius * lean)
    stray += np.hypot(*bottle.core) * abs(trace.yaw_error[held])
    stray += _FACETS * bottle.radius * any(bottle.core)
    inside = (stray < _SPARE * socket.clearance) & (lowest > -_SPARE * FLOOR_GAP) & (lean < 0.1)
    above = lowest > socket.depth + (1 - _SPARE) * FLOOR_GAP
    return bool(((inside | above) & (axes[:, 2] < 0)).all())


def _run_share(
    workcell: Workcell,
    controller: AnyController,
    indices: list[int],
    starts: Starts,
    measure: Callable,
) -> list:
    """Half of MuJoCo's time goes to finding that the bottle is not touching the socket.

    So an episode first runs in the ghost model, and again in full unless it keeps clear. Either
    way the result is the same, bit for bit. A user's controller may vary, so it runs once.
    """
    controller = compiled(controller) if type(controller) is Controller else controller
    model = functools.cache(functools.partial(scoring_model, workcell))
    hopeful = isinstance(controller, CompiledController) and not workcell.tolerances.touch
    draw, results, repeats = starts(workcell), list[object](), 0
    data = functools.cache(lambda ghost: mujoco.MjData(model(ghost)))  # which is slow to make
    simulate = quick_simulate(workcell, controller)
    for index in indices:
        start = draw(index)
        quick = hopeful and 2 * repeats <= max(len(results), _TRIAL)
        trace = simulate(model(quick), *start, data(quick))
        if quick and (trace.touches["socket"].any() or not keeps_clear(workcell, trace)):
            trace, repeats = simulate(model(False), *start, data(False)), repeats + 1
        results.append(measure(workcell, trace))
    return results
