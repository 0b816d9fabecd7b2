"""Refusing an update that would not fit in memory, before the system kills the process for it."""

import contextlib
import sys
from pathlib import Path

import jax
import psutil

from mjx_insert.errors import InputError

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_program_fits(compiled: jax.stages.Compiled, advice: str) -> None:
    """Raise `InputError` if the buffers that XLA has planned for a program do not fit in memory.

    The check is exact, but comes only after the compile, when the output folder has been begun.
    """
    sizes = compiled.memory_analysis()
    if sizes:
        needed = (
            sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
        )
        check_fits(needed, f"{advice} Then choose a new output folder.")


def check_fits(needed: float, advice: str) -> None:
    """Raise `InputError`, with the advice, if `needed` bytes on each device exceed the limit.

    The limit is a GPU's own memory, or half of the host's for all CPU devices together.
    """
    devices = jax.local_devices()
    limit = (devices[0].memory_stats() or {}).get("bytes_limit")
    if limit:
        source = f"what the {devices[0].device_kind} offers"
    else:
        # All CPU devices share the host's memory, with the compiler and with other programs.
        needed *= len(devices)
        limit = host_memory() / 2
        source = "half of the host's"
    if needed > limit:
        raise InputError(
            f"One update would take about {needed / 1e9:,.1f} GB of memory, and the limit is "
            f"{limit / 1e9:,.1f} GB, {source}. {advice}"
        )


def host_memory() -> int:
    """Return the memory limit in bytes: the least of RAM, a container's limit and `ulimit -v`."""
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        soft_limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        limits.append(soft_limit)
    for file in map(Path, _CGROUP_LIMITS):
        with contextlib.suppress(OSError, ValueError):  # which mean that there is no such limit
            limits.append(int(file.read_text()))
    return min(limit for limit in limits if limit > 0)
