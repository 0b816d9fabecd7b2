"""Optimisers that use no gradient. Each yields its tries and their losses, for ever."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cma
import numpy as np

Loss = Callable[[np.ndarray], float]
Tries = Iterator[tuple[np.ndarray, float]]


class Best(NamedTuple):
    """The best try so far."""

    point: np.ndarray
    loss: float
    rollouts: int
    seconds: float


def cma_es(loss: Loss, start: np.ndarray, step: float, seed: int) -> Tries:
    """The `cma` package with its own population size, which it finds from the dimension."""
    search = cma.CMAEvolutionStrategy(start, step, {"seed": seed + 1, "verbose": -9})
    while True:
        points, losses = search.ask(), []
        for point in points:
            losses.append(loss(point))
            yield point, losses[-1]
        search.tell(points, losses)


def one_plus_one(loss: Loss, start: np.ndarray, step: float, seed: int) -> Tries:
    """(1+1)-ES, whose step grows or shrinks so that one try in five succeeds."""
    random, parent, least = np.random.default_rng(seed), start, loss(start)
    yield parent, least
    damping = 1 + np.sqrt(len(start)) / 2
    while True:
        child = parent + step * random.standard_normal(len(start))
        yield child, (value := loss(child))
        step *= np.exp(((value <= least) - 0.2) / (0.8 * damping))
        if value <= least:
            parent, least = child, value


def improve(tries: Tries) -> Iterator[Best]:
    """The best after each rollout."""
    began, (best, least) = time.monotonic(), (first := next(tries))
    for count, (point, value) in enumerate(itertools.chain([first], tries), 1):
        if value < least:
            best, least = point, value
        yield Best(best, least, count, time.monotonic() - began)


SEARCHES = {"cma": cma_es, "one_plus_one": one_plus_one}
