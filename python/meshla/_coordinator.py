"""Where JAX's coordinator listens, and joining it."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import json
import os
import socket
import warnings
from typing import NamedTuple

import jax

from meshla import _compat
from meshla._sharing import Seat

# JAX aborts the process at its own deadline, so ours must always come first.
_NEVER_SECONDS = 2 * 10**6


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return self.host == "localhost"


def parse(text: str) -> Address:
    host, _, port = str(text).rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    host = host[1:-1] if bracketed else host
    numeric = port.isascii() and port.isdecimal() and len(port) <= 5
    if (
        not host
        or set(host) & set("/[] " if bracketed else "/[] :")
        or not (numeric and 0 < int(port) < 2**16)
    ):
        raise ValueError(
            f"The coordinator's address must be the first process's host and a free port, such as "
            f"'node1:12000' or '[fd00::1]:12000', not {text!r}."
        )
    return Address(host, int(port))


def _bind(host: str, port: int) -> int:
    """Tries the port without listening on it, and gives its number."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))
        return probe.getsockname()[1]


def loopback() -> str:
    try:
        _bind("127.0.0.1", 0)
    except OSError:
        return "::1"
    return "127.0.0.1"


def free_port() -> int:
    return _bind(loopback(), 0)


def _check_free(address: Address) -> None:
    """gRPC would share the port with another job's coordinator, and each get half the callers."""
    try:
        _bind(address.host if address.is_loopback else loopback(), address.port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise RuntimeError(
                f"JAX's coordinator needs port {address.port} on {socket.gethostname()}, and it is "
                "in use. Set MESHLA_COORDINATOR_PORT to a free one in every process, or give "
                "another in the coordinator's address."
            ) from None
        raise RuntimeError(f"JAX's coordinator cannot listen at {address}: {error}.") from None


def _bypass_proxy(host: str) -> None:
    """gRPC would send the connection through a web proxy, and hang."""
    if any(proxy in os.environ for proxy in ("grpc_proxy", "https_proxy", "http_proxy")):
        name = "no_grpc_proxy"
        exempt = os.environ.get(name, os.environ.get("no_proxy"))
        os.environ[name] = f"{exempt},{host}" if exempt else host
    # JAX's warning of that hang no longer applies.
    if "jax_check_proxy_envs" in jax.config.values:
        jax.config.update("jax_check_proxy_envs", False)


def join(address: Address, size: int, process: int, devices: list[int] | None) -> None:
    """Collective, and has no deadline."""
    if process == 0:
        _check_free(address)
    _bypass_proxy(address.host)
    jax.distributed.initialize(
        str(address),
        size,
        process,
        local_device_ids=devices,
        cluster_detection_method="deactivate",
        initialization_timeout=_NEVER_SECONDS,
        coordinator_bind_address=str(address) if address.is_loopback else None,
    )


def neighbours(me: Seat) -> list[Seat]:
    """Collective. The processes of this host, through the coordinator."""
    client = _compat.coordination_client()
    if client is None:
        warnings.warn(
            "With this JAX and no MPI, meshla cannot learn which processes share a host. If they "
            "see the same GPUs, pass local_device_ids to meshla.init.",
            RuntimeWarning,
            stacklevel=1,
        )
        return [me]
    folder = f"meshla/seats/{me.host}/"
    client.key_value_set(f"{folder}{me.process}", json.dumps(me))
    client.wait_at_barrier("meshla/seats", 1000 * _NEVER_SECONDS)
    return [Seat(*json.loads(value)) for _, value in client.key_value_dir_get(folder)]
