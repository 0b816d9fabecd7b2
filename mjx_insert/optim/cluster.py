"""Starting and ending `jax.distributed` for the processes of one training.

These functions change the whole process, so a program calls them and the library never does.
"""

import functools
import ipaddress
import os
import socket

import jax
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax

from mjx_insert.errors import InputError

_HEARTBEAT_S = 30  # a process that is silent for this long counts as dead


def check_coordinator_port(host: str, port: int) -> None:
    """Raise `InputError` unless the coordinator can listen on its port, or JAX would crash."""
    interface = host if _is_loopback(host) else ""
    family = socket.AF_INET6 if ":" in interface else socket.AF_INET
    try:
        socket.create_server((interface.strip("[]"), port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"Cannot listen on port {port}: {cause}. Give the coordinator another."
        ) from None


def join_cluster(host: str, port: int, processes: int, process_id: int, timeout_s: int) -> None:
    """Start `jax.distributed`, and wait for every process.

    Args:
        host: the host of process 0, which is the coordinator. With a loopback address, nothing
            listens on the network.
        port: the coordinator's port.
        processes: the number of processes.
        process_id: the index of this process.
        timeout_s: the time to wait, after which JAX aborts the process with a stack dump.
    """
    address = f"{host}:{port}"
    local = _is_loopback(host)
    # JAX's preemption service swallows SIGTERM, and a run needs no warning to survive being killed.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator_address=address,
        num_processes=processes,
        process_id=process_id,
        cluster_detection_method="deactivate",  # it would ask cloud metadata servers
        coordinator_bind_address=address if local else f"[::]:{port}",
        initialization_timeout=timeout_s,
        heartbeat_timeout_seconds=_HEARTBEAT_S,
        shutdown_timeout_seconds=_HEARTBEAT_S,
    )
    if local:
        _bind_cpu_collectives(host.strip("[]"))


def leave_cluster() -> None:
    """Shut down `jax.distributed`, so that each process can exit independently."""
    jax.distributed.shutdown()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _bind_cpu_collectives(host: str) -> None:
    """Keep the collectives of a job on one machine off the network.

    JAX has no setting for the address of its Gloo collectives, so this registers a CPU backend
    whose collectives are bound to `host`.
    """
    client = distributed.global_state.client
    assert client is not None
    collectives = _jax.make_gloo_tcp_collectives(client, hostname=host)
    factory = functools.partial(xla_bridge.make_cpu_client, collectives)
    xla_bridge.register_backend_factory("cpu", factory, fail_quietly=False)
