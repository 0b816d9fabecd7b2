"""Synchronising the processes of a `jax.distributed` job. With one process, it costs nothing.

Every process must make the same calls in the same order. Nothing passes through files.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import traceback_in_locations_limit
from jaxtyping import PyTree

from mjx_insert import errors

BATCH_AXIS = "batch"
"""Name of the device mesh's one axis, along which a batch is split."""


def is_leader() -> bool:
    """Return whether this is process 0, the only one that touches the output folder."""
    return jax.process_index() == 0


def describe_devices() -> str:
    """Return the devices of all processes in words, such as "2 x cpu in 2 processes"."""
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    if jax.process_count() == 1:
        return devices
    return f"{devices} in {jax.process_count()} processes"


def sharding(*axes: str) -> jax.NamedSharding:
    """Return a sharding over all processes' devices: split along `axes`, or else replicated."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), (BATCH_AXIS,))
    return jax.NamedSharding(mesh, jax.P(*axes))


def replicate[Tree](tree: Tree) -> Tree:
    """Copy a pytree of host arrays, which must be the same in every process, to every device."""
    return jax.make_array_from_process_local_data(sharding(), tree)


def broadcast[Value](value: Value, source: int = 0) -> Value:
    """Return the `value` of process `source` in every process.

    The value must be made of dicts, lists, scalars, bytes and NumPy arrays.
    """
    if jax.process_count() == 1:
        return value
    from flax.serialization import msgpack_restore, msgpack_serialize  # which is slow to import

    packed = msgpack_serialize(value) if jax.process_index() == source else b""
    size = int(_sum_over_processes(np.array(len(packed), np.int32)))
    content = _sum_over_processes(np.frombuffer(packed.ljust(size, b"\0"), np.uint8))
    return msgpack_restore(content.tobytes())


def broadcast_tree[Tree](tree: Tree) -> Tree:
    """Return process 0's pytree on the host. Every process must give one of the same structure."""
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    return jax.tree.unflatten(structure, broadcast(leaves))


def on_leader[Value](function: Callable[[], Value]) -> Value:
    """Call a function in process 0 alone, and give every process its result or its failure."""
    with fail_together():
        results = [function()] if is_leader() else []
    (result,) = broadcast(results)
    return result


@contextlib.contextmanager
def fail_together() -> Iterator[None]:
    """Raise in every process if the body raises in any, so that none is left waiting.

    The body must not itself wait for other processes.
    """
    try:
        yield
    except Exception as error:
        _exchange_failures(error)
        raise
    failure = _exchange_failures(None)
    if failure:
        raise failure


@contextlib.contextmanager
def watch_peers() -> Iterator[None]:
    """Turn the failure of a collective operation in the body into a plain `TrainingError`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # XLA raises both
        if not any(library in str(error).lower() for library in ("gloo", "nccl")):
            raise
        raise errors.TrainingError(
            f"Process {jax.process_index()} lost contact with another process, which has probably "
            "died. Start them all again with the resume option, in any number."
        ) from error


def lower_in_lockstep(
    jitted: jax.stages.Wrapped, arguments: tuple[PyTree, ...], code: PyTree
) -> jax.stages.Lowered:
    """Lower a jitted function, and check that every process has the same program.

    Args:
        jitted: The function to lower.
        arguments: Its arguments.
        code: Host arrays of any part of the program that is passed as data.

    Raises:
        InputError: In every process, if the program of any differs from that of process 0.
    """
    if jax.process_count() == 1:
        return jitted.lower(*arguments)
    with _without_source_lines():
        with fail_together():
            lowered = jitted.lower(*arguments)
        digest = hashlib.sha256(lowered.as_text().encode())
        for array in jax.tree.leaves(code):
            digest.update(array.tobytes())
        leaders_digest = broadcast(digest.hexdigest())
        with fail_together():
            if digest.hexdigest() != leaders_digest:
                raise errors.InputError(
                    "The training program differs from that of process 0. Give every process the "
                    "same loss terms, packages, C compiler and kind of CPU."
                )
        return lowered


def _without_source_lines() -> contextlib.AbstractContextManager[None]:
    """Return a context in which lowered programs record no Python source locations.

    CPU collectives hang between programs that differ, even if only in those records.
    """
    return traceback_in_locations_limit(0)


def _exchange_failures(own: Exception | None) -> Exception | None:
    """Share this process's exception, and return that of the lowest failed rank, or None."""
    if jax.process_count() == 1:
        return own
    own_flag = np.zeros(jax.process_count(), np.int32)
    own_flag[jax.process_index()] = own is not None
    failed = _sum_over_processes(own_flag)
    if not failed.any():
        return None
    source = int(failed.argmax())
    # An `OSError` travels as a `RunError`, which has the same exit code.
    kind = errors.RunError if isinstance(own, OSError | errors.RunError) else type(own)
    name, message = broadcast([kind.__name__, str(own) or repr(own)], source)
    return getattr(errors, name, errors.TrainingError)(f"In process {source}: {message}")


def _sum_over_processes(values: np.ndarray) -> np.ndarray:
    """Return the sum of an array over all processes.

    JAX's `multihost_utils` would do, but it needs the same number of devices in every process.
    """
    local_rows = np.zeros((jax.local_device_count(), *values.shape), values.dtype)
    local_rows[0] = values
    shards = list(map(jax.device_put, local_rows[:, None], jax.local_devices()))
    shape = (jax.device_count(), *values.shape)
    rows = jax.make_array_from_single_device_arrays(shape, sharding(BATCH_AXIS), shards)
    with watch_peers(), _without_source_lines():
        return np.asarray(jax.jit(_sum_rows, out_shardings=sharding())(rows))


def _sum_rows(rows: jax.Array) -> jax.Array:
    return jnp.sum(rows, axis=0, dtype=rows.dtype)
