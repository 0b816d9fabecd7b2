"""Refuses an update that would not fit in memory, before the system kills the process for it."""

import contextlib
import sys
from pathlib import Path

import jax
import psutil

from mjx_insert.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_program_fits(compiled: jax.stages.Compiled, advice: str) -> None:
    """`check_fits` for the buffers that XLA has planned. It is exact, but needs the compile."""
    if sizes := compiled.memory_analysis():
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes
        check_fits(sizes.temp_size_in_bytes + held, f"{advice} Then give a new --out.")


def check_fits(needed: float, advice: str) -> None:
    """Raises `InputError` if each device needs more bytes than it has. `advice` names the fix."""
    devices = jax.local_devices()
    if limit := (devices[0].memory_stats() or {}).get("bytes_limit"):
        holder = f"what the {devices[0].device_kind} offers"
    else:  # all CPU devices share the host's memory, with the compiler and with other programs
        needed, limit, holder = needed * len(devices), host_memory() / 2, "half of the host's"
    if needed > limit:
        raise InputError(
            f"One update would take about {needed / 1e9:,.1f} GB of memory, and the limit is "
            f"{limit / 1e9:,.1f} GB, {holder}. {advice}"
        )


def host_memory() -> int:
    """The bytes that this process may use: the machine's, or a container's or `ulimit -v`'s."""
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    for file in map(Path, _CONTAINER_LIMITS):
        with contextlib.suppress(OSError, ValueError):  # there is no such limit
            limits.append(int(file.read_text()))
    return min(limit for limit in limits if limit > 0)
