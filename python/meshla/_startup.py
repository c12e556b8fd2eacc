"""Starting a job of several processes."""

from __future__ import annotations

import atexit
import ctypes
import dataclasses
import functools
import json
import os
import socket
import sys
from typing import Any

import jax

from meshla._native import check, library

_RECORD_BYTES = 512


@dataclasses.dataclass(frozen=True)
class _Launcher:
    name: str
    size_variable: str
    libraries: tuple[str, ...]


_LAUNCHERS = (
    _Launcher("Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE", ("libmpi.so.40",)),
    _Launcher("MPICH's mpirun", "PMI_SIZE", ("libmpi.so.12", "libmpich.so.12", "libmpi_abi.so.1")),
)


def _load_mpi(launcher: _Launcher) -> None:
    chosen = os.environ.get("MESHLA_MPI_LIBRARY")
    names = [chosen] if chosen else list(launcher.libraries)
    if not chosen:
        names += [os.path.join(sys.prefix, "lib", name) for name in launcher.libraries]
    # One that is loaded already, by mpi4py say, comes first.
    for mode in (os.RTLD_NOLOAD, 0):
        for name in names:
            try:
                ctypes.CDLL(name, mode | os.RTLD_GLOBAL)
                return
            except OSError as error:
                reason = error
    raise RuntimeError(
        f"This process was started by {launcher.name}, but its MPI library could not be loaded "
        f"({reason}). Put it on LD_LIBRARY_PATH, or set MESHLA_MPI_LIBRARY to its path."
    )


def _start_mpi(launcher: _Launcher) -> tuple[int, int]:
    _load_mpi(launcher)
    rank, size = ctypes.c_int(), ctypes.c_int()
    check(library.meshla_private_mpi_start(ctypes.byref(rank), ctypes.byref(size)))
    expected = int(os.environ[launcher.size_variable])
    if size.value != expected:
        raise RuntimeError(
            f"{launcher.name} started {expected} processes, but the MPI library sees {size.value}, "
            "so they belong to different MPIs. Set MESHLA_MPI_LIBRARY to the launcher's library."
        )
    atexit.register(_stop_mpi)
    return rank.value, size.value


def _stop_mpi() -> None:
    # After an uncaught exception MPI_Finalize would wait for ranks that are still working. Without
    # it, the launcher ends them.
    if not hasattr(sys, "last_value"):
        library.meshla_private_mpi_stop()


def _gather(record: Any, size: int) -> list[Any]:
    everyone = ctypes.create_string_buffer(size * _RECORD_BYTES)
    mine = json.dumps(record).encode().ljust(_RECORD_BYTES)
    check(library.meshla_private_mpi_gather(mine, _RECORD_BYTES, everyone))
    raw = everyone.raw
    return [json.loads(raw[at : at + _RECORD_BYTES]) for at in range(0, len(raw), _RECORD_BYTES)]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _gpu_count() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def _own_gpus(local_rank: int, local_size: int, gpus: int) -> list[int] | None:
    """An equal share of the GPUs that the host's processes all see. None leaves it to JAX."""
    if gpus == 0 or local_size == 1:
        return None
    share = max(gpus // local_size, 1)
    first = local_rank * share % gpus
    return list(range(first, first + share))


def _bypass_proxy(host: str) -> None:
    """gRPC would send the connection to JAX's coordinator through a web proxy, and hang."""
    if any(proxy in os.environ for proxy in ("grpc_proxy", "https_proxy", "http_proxy")):
        name = "no_grpc_proxy"
        exempt = os.environ.get(name, os.environ.get("no_proxy"))
        os.environ[name] = f"{exempt},{host}" if exempt else host


@functools.cache
def _join(launcher: _Launcher) -> None:
    rank, size = _start_mpi(launcher)
    cores = os.sched_getaffinity(0)
    me = {
        "host": socket.gethostname(),
        "port": _free_port() if rank == 0 else None,
        "first_core": min(cores),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", "")[:256],
    }
    everyone = _gather(me, size)

    def sharing(key: str) -> list[int]:
        return [
            i for i, it in enumerate(everyone) if (it["host"], it[key]) == (me["host"], me[key])
        ]

    library.meshla_private_set_cores(max(len(cores) // len(sharing("first_core")), 1))
    if jax.distributed.is_initialized():
        return
    one_host = len(sharing("host")) == size
    host, port = "127.0.0.1" if one_host else everyone[0]["host"], everyone[0]["port"]
    _bypass_proxy(host)
    neighbours = sharing("gpus")
    chosen_by_user = "JAX_LOCAL_DEVICE_IDS" in os.environ
    gpus = _own_gpus(neighbours.index(rank), len(neighbours), _gpu_count())
    jax.distributed.initialize(
        f"{host}:{port}",
        size,
        rank,
        local_device_ids=None if chosen_by_user else gpus,
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"{host}:{port}" if one_host else None,
    )


def init() -> None:
    """Joins the processes that `mpirun` started into one JAX job.

    Call it in every process, before JAX first uses a device. The GPUs of a host are shared out
    among its processes. It does nothing in a lone process, or when called again.
    """
    for launcher in _LAUNCHERS:
        if int(os.environ.get(launcher.size_variable, "1")) > 1:
            _join(launcher)
            return
