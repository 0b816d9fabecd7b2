"""Keeps the processes of a `jax.distributed` job in step. With one process, it costs nothing.

Every process must make the same calls in the same order. Nothing passes through files.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import traceback_in_locations_limit
from jaxtyping import PyTree

from mjx_insert import errors


def is_leader() -> bool:
    """Whether this is process 0, the only one to touch the run folder."""
    return jax.process_index() == 0


def describe_devices() -> str:
    """Such as "2 x cpu in 2 processes"."""
    count, devices = jax.process_count(), f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return f"{devices} in {count} processes" if count > 1 else devices


def sharding(*axes: str) -> jax.NamedSharding:
    """A layout over the devices of all processes: split along "batch", or else a copy on each."""
    return jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("batch",)), jax.P(*axes))


def replicate(tree: PyTree) -> PyTree:
    """Copies host arrays, which must be the same in every process, to every device."""
    return jax.make_array_from_process_local_data(sharding(), tree)


def broadcast(value: Any, source: int = 0) -> Any:
    """One process's `value`, made of dicts, lists, scalars and NumPy arrays, in all of them."""
    if jax.process_count() == 1:
        return value
    from flax.serialization import msgpack_restore, msgpack_serialize  # slow to import

    packed = msgpack_serialize(value) if jax.process_index() == source else b""
    size = int(_sum_over_processes(np.array(len(packed), np.int32)))
    total = _sum_over_processes(np.frombuffer(packed.ljust(size, b"\0"), np.uint8))
    return msgpack_restore(total.tobytes())


def on_leader(function: Callable[[], Any]) -> Any:
    """Calls a function in process 0 alone, and gives every process its result or its failure."""
    with fail_together():
        result = function() if is_leader() else None
    return broadcast(result)


@contextlib.contextmanager
def fail_together() -> Iterator[None]:
    """If the body raises in any process it raises in all, so that none is left waiting.

    The body must not itself wait for other processes.
    """
    try:
        yield
    except Exception as error:
        _first_failure(error)
        raise
    if failure := _first_failure(None):
        raise failure


@contextlib.contextmanager
def watch_peers() -> Iterator[None]:
    """Explains the failure of a computation that spans processes."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # XLA raises both
        if not any(library in str(error).lower() for library in ("gloo", "nccl")):
            raise
        raise errors.TrainingError(
            f"Process {jax.process_index()} lost contact with another process, which has probably "
            "died. Start them all again with --resume, in any number."
        ) from error


def lower_in_lockstep(jitted: Any, arguments: tuple[Any, ...], code: PyTree) -> jax.stages.Lowered:
    """Lowers a jitted function, and refuses processes that would run different programs.

    `code` is the host arrays of any part of the program that is passed as data.
    """
    if jax.process_count() == 1:
        return jitted.lower(*arguments)
    with _without_source_lines():
        with fail_together():
            lowered = jitted.lower(*arguments)
        parts = lowered.as_text().encode(), *(each.tobytes() for each in jax.tree.leaves(code))
        digest = hashlib.sha256(b"".join(parts)).hexdigest()
        first = broadcast(digest)
        with fail_together():
            if digest != first:
                raise errors.InputError(
                    "The training program differs from that of process 0. Give every process the "
                    "same loss terms, packages, C compiler and kind of CPU."
                )
        return lowered


def _without_source_lines() -> contextlib.AbstractContextManager[None]:
    """CPU collectives hang between programs that differ, even only in who called them."""
    return traceback_in_locations_limit(0)


def _first_failure(own: Exception | None) -> Exception | None:
    if jax.process_count() == 1:
        return own
    mine = np.arange(jax.process_count()) == jax.process_index()
    failed = _sum_over_processes((mine & (own is not None)).astype(np.int32))
    if not failed.any():
        return None
    source = int(failed.argmax())
    # These have the same exit code.
    kind = errors.RunError if isinstance(own, OSError | errors.RunError) else type(own)
    name, message = broadcast([kind.__name__, str(own) or repr(own)], source)
    return getattr(errors, name, errors.TrainingError)(f"In process {source}: {message}")


# `multihost_utils` would do, but it needs the same number of devices in every process.
def _sum_over_processes(values: np.ndarray) -> np.ndarray:
    shares = np.zeros((jax.local_device_count(), *values.shape), values.dtype)
    shares[0] = values
    shards = list(map(jax.device_put, shares[:, None], jax.local_devices()))
    shape = jax.device_count(), *values.shape
    rows = jax.make_array_from_single_device_arrays(shape, sharding("batch"), shards)
    with watch_peers(), _without_source_lines():
        return np.asarray(jax.jit(_sum_rows, out_shardings=sharding())(rows))


def _sum_rows(rows: jax.Array) -> jax.Array:
    return jnp.sum(rows, axis=0, dtype=rows.dtype)
