"""Joins the processes of one training, from flags or from SLURM's environment."""

import contextlib
import functools
import ipaddress
import os
import re
import socket
import sys
import threading
from dataclasses import dataclass
from typing import Annotated, NamedTuple, NoReturn

import tyro

from mjx_insert.cli import display
from mjx_insert.errors import InputError

_HEARTBEAT_SECONDS = 30  # a process that is silent for this long counts as dead
_FAREWELL_SECONDS = 5


@dataclass(frozen=True)
class Flags:
    """To train on several hosts, run the same command on each."""

    coordinator: Annotated[str | None, tyro.conf.arg(metavar="HOST:PORT")] = None
    """Process 0's host, and a free port on it."""
    processes: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """How many processes train together."""
    process_id: Annotated[int | None, tyro.conf.arg(metavar="I")] = None
    """Which one this is, from 0. Only process 0 writes the run."""
    slurm: bool = False
    """Under srun, take whichever of those three are not given from SLURM."""
    join_timeout: Annotated[int, tyro.conf.arg(metavar="SECONDS")] = 300
    """How long to wait for the other processes to start."""


class Launch(NamedTuple):
    """This process's place among the others."""

    host: str
    port: int
    processes: int
    process_id: int
    timeout: int


def read_launch(flags: Flags) -> Launch | None:
    """Checks the flags. The result is None for a process that trains alone."""
    address, count, index = flags.coordinator, flags.processes, flags.process_id
    if flags.slurm:
        address = _slurm_coordinator() if address is None else address
        count = _slurm_number("SLURM_STEP_NUM_TASKS") if count is None else count
        index = _slurm_number("SLURM_PROCID") if index is None else index
    if not 1 <= flags.join_timeout <= 86_400:
        raise InputError(f"--join-timeout must be 1 to 86400 seconds, not {flags.join_timeout}.")
    if (address, count, index) == (None, None, None):
        return None
    if address is None or count is None or index is None:
        raise InputError("Give all of --coordinator, --processes and --process-id, or --slurm.")
    parts = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", address, re.ASCII)
    if not parts or not 0 < int(parts[2]) < 2**16:
        raise InputError(f"--coordinator must be HOST:PORT, such as node1:7000, not {address!r}.")
    if not 1 <= count <= 2**16:
        raise InputError(f"--processes must be 1 to {2**16}, not {count}.")
    if not 0 <= index < count:
        raise InputError(f"--process-id must be 0 to {count - 1}, not {index}.")
    return Launch(parts[1], int(parts[2]), count, index, flags.join_timeout) if count > 1 else None


def join(launch: Launch) -> None:
    """Starts `jax.distributed`, and waits for every process."""
    import jax

    address, local = f"{launch.host}:{launch.port}", _is_loopback(launch.host)
    if launch.process_id == 0:
        _check_port(launch.host if local else "", launch.port)
    display.note(f"Process {launch.process_id} of {launch.processes} is joining at {address}...")
    # That service swallows SIGTERM, and a run needs no warning to survive being killed.
    jax.config.update("jax_enable_preemption_service", False)
    # JAX's own timeout aborts with a stack dump, so ours comes first.
    alarm = threading.Timer(launch.timeout, _give_up, [launch])
    alarm.start()
    try:
        jax.distributed.initialize(
            coordinator_address=address,
            num_processes=launch.processes,
            process_id=launch.process_id,
            cluster_detection_method="deactivate",  # it would ask cloud metadata servers
            coordinator_bind_address=address if local else f"[::]:{launch.port}",
            initialization_timeout=launch.timeout + 60,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    finally:
        alarm.cancel()
    if local:
        _bind_cpu_collectives(launch.host.strip("[]"))


def leave() -> None:
    """Parts from the other processes, so that each can end in its own time."""
    import jax

    jax.distributed.shutdown()


def exit_after_failure(code: int) -> NoReturn:
    """Exits, without the long wait and the abort that JAX has for a peer that is gone."""
    jax = sys.modules.get("jax")
    if jax is None or not jax.distributed.is_initialized():
        sys.exit(code)
    # Peers that are alive get the time to report the failure before the coordinator goes.
    farewell = threading.Thread(target=leave, daemon=True)
    farewell.start()
    farewell.join(_FAREWELL_SECONDS)
    os._exit(code)


def _give_up(launch: Launch) -> NoReturn:
    display.note(
        f"error: The {launch.processes} processes did not all reach {launch.host}:{launch.port} "
        f"within {launch.timeout} s. Start each with the same --coordinator and --processes and "
        "its own --process-id, or raise --join-timeout."
    )
    os._exit(1)


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def _check_port(host: str, port: int) -> None:
    """JAX crashes on a port that it cannot have."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"Cannot listen on port {port}: {cause}. Give --coordinator another."
        ) from None


def _bind_cpu_collectives(host: str) -> None:
    """Keeps a job on one machine off the network. JAX has no public setting for this."""
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    assert distributed.global_state.client is not None
    gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=host)
    client = functools.partial(xla_bridge.make_cpu_client, gloo)
    xla_bridge.register_backend_factory("cpu", client, fail_quietly=False)


def _slurm_coordinator() -> str:
    """The step's first node, as in gpu07 for gpu[07-09,12], and a port that follows the job."""
    nodes = re.sub(r"\[(\d+)[^\]]*\]", r"\1", _slurm_variable("SLURM_STEP_NODELIST"))
    return f"{nodes.split(',')[0]}:{20_000 + _slurm_number('SLURM_JOB_ID') % 10_000}"


def _slurm_number(name: str) -> int:
    if not (text := _slurm_variable(name)).isdecimal():
        raise InputError(f"--slurm needs a whole number in {name}, not {text!r}.")
    return int(text)


def _slurm_variable(name: str) -> str:
    if not os.environ.get(name):
        raise InputError(f"--slurm needs {name}, which is not set. Start the command with srun.")
    return os.environ[name]
