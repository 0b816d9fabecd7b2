"""Evolution strategies, which use no gradient. Each yields its candidates for ever."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cma
import numpy as np

Loss = Callable[[np.ndarray], float]
Candidates = Iterator[tuple[np.ndarray, float]]
"""The points that an optimiser tries, each with its loss."""


class Best(NamedTuple):
    """The best candidate so far, with the effort spent so far."""

    point: np.ndarray
    loss: float
    rollouts: int
    seconds: float


def cma_es(loss: Loss, start: np.ndarray, step: float, seed: int) -> Candidates:
    """Run CMA-ES, with the population size that the package `cma` finds from the dimension."""
    strategy = cma.CMAEvolutionStrategy(start, step, {"seed": seed + 1, "verbose": -9})
    while True:
        points = strategy.ask()
        losses = []
        for point in points:
            losses.append(loss(point))
            yield point, losses[-1]
        strategy.tell(points, losses)


def one_plus_one(loss: Loss, start: np.ndarray, step: float, seed: int) -> Candidates:
    """Run (1+1)-ES, whose step grows or shrinks so that one candidate in five succeeds."""
    random = np.random.default_rng(seed)
    parent = start
    parent_loss = loss(start)
    yield parent, parent_loss
    damping = 1 + np.sqrt(len(start)) / 2
    while True:
        child = parent + step * random.standard_normal(len(start))
        child_loss = loss(child)
        yield child, child_loss
        succeeded = child_loss <= parent_loss
        step *= np.exp((succeeded - 0.2) / (0.8 * damping))
        if succeeded:
            parent = child
            parent_loss = child_loss


def best_so_far(candidates: Candidates) -> Iterator[Best]:
    """Yield the best candidate after each rollout."""
    began = time.monotonic()
    first = next(candidates)
    best_point, best_loss = first
    for rollouts, (point, loss) in enumerate(itertools.chain([first], candidates), 1):
        if loss < best_loss:
            best_point = point
            best_loss = loss
        yield Best(best_point, best_loss, rollouts, time.monotonic() - began)


STRATEGIES = {"cma": cma_es, "one_plus_one": one_plus_one}
