"""The tasks with one episode: co-design against control alone, plain scaling and evolution."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from harness.jobs import Result, Store, stored
from jax.flatten_util import ravel_pytree
from jaxtyping import ArrayLike

from designs.descent import descend, freedoms, make_descent
from designs.evolution import SEARCHES, Best, Tries, improve
from mjx_insert.codesign import load_task, make_rig
from mjx_insert.codesign.morphology import Rig
from mjx_insert.codesign.objective import first_guess, objective
from mjx_insert.codesign.scoring import make_scorer
from mjx_insert.optim.loop import Block

TASKS = ("reach", "rotate")
SEEDS, TUNING_SEED = (0, 1, 2), 100
STEPS = (0.03, 0.1, 0.3, 1.0)  # the first step sizes that evolution is tuned over
JITTERS = (0.0, 0.8)  # that a baseline is tuned over, beside the task's own
LONGER = 10  # CMA-ES goes on to this many times our rollouts


class Bench(NamedTuple):
    """A compiled task. `loss` and `score` take all unknowns as one vector."""

    rig: Rig
    loss: Callable[[ArrayLike], float]
    score: Callable[[ArrayLike], Result]


@stored
def finger(store: Store, name: str) -> Result:
    """Every method, on each seed."""
    rows = [row for seed in SEEDS for row in _descents(store, name, seed)["rows"]]
    for search, seed in itertools.product(SEARCHES, SEEDS):
        rows += _evolution(store, name, search, seed)["rows"]
    tuning = {search: _tuned(store, name, search) for search in SEARCHES}
    tuning |= {method: _jitter(store, name, method) for method in ("control_only", "scaling")}
    return {"task": name, "unit": load_task(name).unit, "tuning": tuning, "rows": rows}


@stored
def _descents(store: Store, name: str, seed: int) -> Result:
    bench, rows = _bench(name), []
    for method, freedom in freedoms(bench.rig).items():
        jitter = _jitter(store, name, method)["jitter"]
        unknowns, seconds = descend(bench.rig, _block(name), freedom, seed, jitter)
        effort = {"rollouts": bench.rig.task.updates, "seconds": seconds}
        rows.append({"method": method} | effort | bench.score(ravel_pytree(unknowns)[0]))
    return {"rows": rows}


@stored
def _jitter(store: Store, name: str, method: str) -> Result:
    """Co-design has the task's own. A baseline has whichever gives it the least loss."""
    rig, loss, _ = _bench(name)
    if method == "codesign":
        return {"jitter": rig.task.jitter}
    run = functools.partial(descend, rig, _block(name), freedoms(rig)[method], TUNING_SEED)
    jitters = sorted({*JITTERS, rig.task.jitter})
    losses = [loss(ravel_pytree(run(jitter)[0])[0]) for jitter in jitters]
    return {"jitter": jitters[np.argmin(losses)], "losses": losses}


@stored
def _evolution(store: Store, name: str, search: str, seed: int) -> Result:
    bench, ours = _bench(name), _descents(store, name, seed)["rows"][0]
    marks: dict[str, Callable[[Best], bool]] = {
        "rollouts": lambda best: best.rollouts >= ours["rollouts"],
        "time": lambda best: best.seconds >= ours["seconds"],
    }
    if search == "cma":
        marks["longer"] = lambda best: best.rollouts >= LONGER * ours["rollouts"]
    reached: dict[str, Best] = {}
    for best in improve(_tries(bench, search, _tuned(store, name, search)["step"], seed)):
        reached = {mark: best for mark, is_due in marks.items() if is_due(best)} | reached
        if len(reached) == len(marks):
            break
    rows = [
        {"method": f"{search}_{mark}", "rollouts": best.rollouts, "seconds": best.seconds}
        | bench.score(best.point)
        for mark, best in reached.items()
    ]
    return {"rows": rows}


@stored
def _tuned(store: Store, name: str, search: str) -> Result:
    bench = _bench(name)
    searches = (improve(_tries(bench, search, step, TUNING_SEED)) for step in STEPS)
    losses = [next(itertools.islice(each, bench.rig.task.updates, None)).loss for each in searches]
    return {"step": STEPS[np.argmin(losses)], "losses": losses}


def _tries(bench: Bench, search: str, step: float, seed: int) -> Tries:
    start = np.asarray(ravel_pytree(first_guess(bench.rig, seed))[0], float)
    return SEARCHES[search](bench.loss, start, step, seed)


@functools.cache
def _block(name: str) -> Block:
    return make_descent(_bench(name).rig)


@functools.cache
def _bench(name: str) -> Bench:
    rig = make_rig(task := load_task(name))
    (start, rebuild), scorer = ravel_pytree(first_guess(rig, 0)), make_scorer(task)
    compiled = jax.jit(lambda point: objective(rig, rebuild(point), jax.random.key(0))[0])

    def loss(point: ArrayLike) -> float:
        return float(np.nan_to_num(compiled(np.asarray(point, np.float32)), nan=np.inf))

    def score(point: ArrayLike) -> Result:
        scored = scorer(rebuild(jax.numpy.asarray(point, np.float32)))
        return {"loss": loss(point), "error": scored.error, "replay_error": scored.replay_error}

    loss(np.asarray(start))  # compiles, off the clock
    return Bench(rig, loss, score)
