"""A whole training, from its checks to its results, alike in one process or on many hosts."""

import contextlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from mjx_insert import __version__
from mjx_insert.errors import InputError
from mjx_insert.optim import distributed
from mjx_insert.optim.fitting import Job, ProgressCallback, fit
from mjx_insert.optim.loop import Block
from mjx_insert.storage.folders import changes
from mjx_insert.storage.sources import JsonObject


class Training(NamedTuple):
    """What `run_training` needs of an objective. Only process 0 may touch its folders.

    What passes between processes is made of dicts, lists, scalars, bytes and NumPy arrays.
    """

    settings: JsonObject
    """Every process must have the same."""
    claim: Callable[[contextlib.ExitStack], Any]
    """In process 0: locks the folders until the stack closes, and says what is left to do."""
    build: Callable[[Any], tuple[list[Job], Block]]
    """In every process, unless nothing is left: the jobs for what `claim` gave, and their block."""
    read: Callable[[], Any]
    """In process 0: the stored results."""
    shared: str = "cell and settings"
    """What every process must be given alike, for the message."""


def run_training(
    prepare: Callable[[], Training], on_progress: ProgressCallback | None = None
) -> Any:
    """Trains to the end, and returns the results in every process. If one fails, all do."""
    with distributed.fail_together():
        training = prepare()
    versions = {"version": {"package": __version__, "jax": jax.__version__}}
    _check_same(training.settings | versions, training.shared)
    with contextlib.ExitStack() as stack:
        if left := distributed.on_leader(lambda: training.claim(stack)):
            with distributed.fail_together():
                jobs, block = training.build(left)
            fit(jobs, block, on_progress)
        return distributed.on_leader(training.read)


def _check_same(settings: JsonObject, shared: str) -> None:
    """Processes that disagree would average unrelated gradients, or wait for each other forever."""
    first = json.loads(distributed.broadcast(json.dumps(settings)))
    with distributed.fail_together():
        if found := changes(settings, first, "{} is {}, but {} in process 0"):
            raise InputError(f"{'; '.join(found)}. Give every process the same {shared}.")
