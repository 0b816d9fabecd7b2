"""The flags by which the processes of one training find each other, with or without SLURM."""

import os
import re
import sys
import threading
from dataclasses import dataclass
from typing import Annotated, NamedTuple, NoReturn

from tyro.conf import arg

from mjx_insert.cli import display
from mjx_insert.cli.options import ExitCode
from mjx_insert.errors import InputError

_ADDRESS = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5})", re.ASCII)
_MAX_PORT = 65_535
_MAX_PROCESSES = 65_536
_MAX_JOIN_TIMEOUT_S = 86_400
_JAX_TIMEOUT_MARGIN_S = 60
_LEAVE_TIMEOUT_S = 5


@dataclass(frozen=True)
class Flags:
    """To train on several hosts, run the same command on each."""

    coordinator: Annotated[str | None, arg(metavar="HOST:PORT")] = None
    """Process 0's host, and a free port on it."""
    processes: Annotated[int | None, arg(metavar="N")] = None
    """How many processes train together."""
    process_id: Annotated[int | None, arg(metavar="I")] = None
    """The index of this process, from 0. Only process 0 writes the run folder."""
    slurm: bool = False
    """Under srun, take from SLURM any of --coordinator, --processes and --process-id not given."""
    join_timeout: Annotated[int, arg(metavar="SECONDS")] = 300
    """How long to wait for the other processes to start."""


class Launch(NamedTuple):
    """The coordinator's address, and this process's rank among those of one training."""

    host: str
    """Host of process 0, which is the coordinator."""
    port: int
    """Port of the coordinator."""
    processes: int
    """Number of processes."""
    process_id: int
    """Index of this process."""
    timeout_s: int
    """Time to wait for the other processes, in seconds."""


def read_launch(flags: Flags) -> Launch | None:
    """Return the launch that the flags describe, or None for a process that trains alone.

    Raises:
        InputError: if a flag, or a variable of SLURM's that stands in for one, is bad or missing.
    """
    address = flags.coordinator
    processes = flags.processes
    process_id = flags.process_id
    if flags.slurm and address is None:
        address = _slurm_coordinator()
    if flags.slurm and processes is None:
        processes = _slurm_number("SLURM_STEP_NUM_TASKS")
    if flags.slurm and process_id is None:
        process_id = _slurm_number("SLURM_PROCID")

    if not 1 <= flags.join_timeout <= _MAX_JOIN_TIMEOUT_S:
        raise InputError(
            f"--join-timeout must be 1 to {_MAX_JOIN_TIMEOUT_S} seconds, not {flags.join_timeout}."
        )
    if address is None and processes is None and process_id is None:
        return None
    if address is None or processes is None or process_id is None:
        raise InputError("Give all of --coordinator, --processes and --process-id, or --slurm.")
    parts = _ADDRESS.fullmatch(address)
    if not parts or not 1 <= int(parts["port"]) <= _MAX_PORT:
        raise InputError(f"--coordinator must be HOST:PORT, such as node1:7000, not {address!r}.")
    if not 1 <= processes <= _MAX_PROCESSES:
        raise InputError(f"--processes must be 1 to {_MAX_PROCESSES}, not {processes}.")
    if not 0 <= process_id < processes:
        raise InputError(f"--process-id must be 0 to {processes - 1}, not {process_id}.")
    if processes == 1:
        return None
    return Launch(parts["host"], int(parts["port"]), processes, process_id, flags.join_timeout)


def join(launch: Launch) -> None:
    """Wait for every process of a launch, or end this one with a message if some never come."""
    from mjx_insert.optim.cluster import check_coordinator_port, join_cluster

    if launch.process_id == 0:
        check_coordinator_port(launch.host, launch.port)
    display.note(
        f"Process {launch.process_id} of {launch.processes} is joining at "
        f"{launch.host}:{launch.port}..."
    )
    # JAX's own timeout aborts with a stack dump, so ours comes first.
    timer = threading.Timer(launch.timeout_s, _exit_after_timeout, [launch])
    jax_timeout_s = launch.timeout_s + _JAX_TIMEOUT_MARGIN_S
    timer.start()
    try:
        join_cluster(launch.host, launch.port, launch.processes, launch.process_id, jax_timeout_s)
    finally:
        timer.cancel()


def exit_after_failure(code: int) -> NoReturn:
    """Exit, without the long wait and the abort that JAX has for a peer that is gone."""
    jax = sys.modules.get("jax")
    if jax is None or not jax.distributed.is_initialized():
        sys.exit(code)
    from mjx_insert.optim.cluster import leave_cluster

    # Peers that are alive get the time to report the failure before the coordinator goes.
    leaving = threading.Thread(target=leave_cluster, daemon=True)
    leaving.start()
    leaving.join(_LEAVE_TIMEOUT_S)
    os._exit(code)


def _exit_after_timeout(launch: Launch) -> NoReturn:
    display.note(
        f"error: The {launch.processes} processes did not all reach {launch.host}:{launch.port} "
        f"within {launch.timeout_s} s. Start each with the same --coordinator and --processes and "
        "its own --process-id, or raise --join-timeout."
    )
    os._exit(ExitCode.FAILED)


def _slurm_coordinator() -> str:
    """Return the address of the SLURM step's first node, with a port derived from the job's ID."""
    # JAX's own parser is private, and misreads lists such as r[1,3]n[2] and gpu[07-09]-ib.
    first_of_each_range = re.sub(r"\[(\d+)[^\]]*\]", r"\1", _slurm_variable("SLURM_STEP_NODELIST"))
    first_node = first_of_each_range.split(",")[0]
    port = 20_000 + _slurm_number("SLURM_JOB_ID") % 10_000
    return f"{first_node}:{port}"


def _slurm_number(name: str) -> int:
    text = _slurm_variable(name)
    if not text.isdecimal():
        raise InputError(f"--slurm needs a whole number in {name}, not {text!r}.")
    return int(text)


def _slurm_variable(name: str) -> str:
    if not os.environ.get(name):
        raise InputError(f"--slurm needs {name}, which is not set. Start the command with srun.")
    return os.environ[name]
