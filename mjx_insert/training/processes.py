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
from flax.serialization import msgpack_restore, msgpack_serialize
from jax._src.config import traceback_in_locations_limit
from jaxtyping import PyTree

from mjx_insert import errors


def is_leader() -> bool:
    """Whether this is process 0, the only one to touch the run folder."""
    return jax.process_index() == 0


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
    packed = msgpack_serialize(value) if jax.process_index() == source else b""
    size = int(_sum_over_processes(np.array(len(packed), np.int32)))
    total = _sum_over_processes(np.frombuffer(packed.ljust(size, b"\0"), np.uint8))
    return msgpack_restore(total.tobytes())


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


def in_lockstep(jitted: Any) -> Callable[..., Any]:
    """A jitted function whose first call refuses processes that would run different programs."""
    if jax.process_count() == 1:
        return jitted
    checked = False

    def call(*arguments: Any) -> Any:
        nonlocal checked
        with _without_source_lines():
            if not checked:
                with fail_together():
                    program = jitted.lower(*arguments).as_text()
                digest = hashlib.sha256(program.encode()).hexdigest()
                first = broadcast(digest)
                with fail_together():
                    if digest != first:
                        raise errors.InputError(
                            "The training program differs from that of process 0. Give every "
                            "process the same loss terms, packages, C compiler and kind of CPU."
                        )
                checked = True
            return jitted(*arguments)

    return call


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
    kind = errors.RunError if isinstance(own, OSError) else type(own)  # the same exit code
    name, message = broadcast([kind.__name__, str(own) or repr(own)], source)
    return getattr(errors, name, errors.TrainingError)(f"In process {source}: {message}")


# `multihost_utils` would do, but it needs the same number of devices in every process.
def _sum_over_processes(values: np.ndarray) -> np.ndarray:
    shares = np.zeros((jax.local_device_count(), *values.shape), values.dtype)
    shares[0] = values
    shards = [
        jax.device_put(share[None], device)
        for share, device in zip(shares, jax.local_devices(), strict=True)
    ]
    rows = jax.make_array_from_single_device_arrays(
        (jax.device_count(), *values.shape), sharding("batch"), shards
    )
    with watch_peers(), _without_source_lines():
        return np.asarray(jax.jit(_sum_rows, out_shardings=sharding())(rows))


def _sum_rows(rows: jax.Array) -> jax.Array:
    return jnp.sum(rows, axis=0, dtype=rows.dtype)
