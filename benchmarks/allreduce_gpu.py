"""The time that an all-reduce adds over the bare NCCL call, beside torch.distributed's.

    mpirun -n 2 python benchmarks/allreduce_gpu.py

Every row uses the same NCCL communicator. Ranks that share a GPU need an NCCL_HOSTID each; they
then take turns on it, so only the host's time means anything.
"""

from __future__ import annotations

import ctypes
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import meshla.torch
import numpy as np
import torch
from common import header, row
from meshla import Comm, mpi
from mpi4py import MPI
from torch import distributed
from torch.distributed import _functional_collectives as functional

WORLD = MPI.COMM_WORLD
LENGTH, FEW, MANY = 256, 4, 36
ROUNDS = 101 if WORLD.size <= torch.cuda.device_count() else 5
NCCL_FLOAT32, NCCL_SUM = 7, 0

# A function that queues some calls, and one that waits for them.
Run = tuple[Callable[[], Any], Callable[[Any], object]]
Contender = Callable[[int], Run]


def on_torch(call: Callable[[torch.Tensor], Any], compiled: bool = False) -> Contender:
    x = torch.rand(LENGTH, device="cuda")

    def prepare(calls: int) -> Run:
        def chain() -> torch.Tensor:
            y = x
            for _ in range(calls):
                y = call(y)
            return y

        run = torch.compile(chain, fullgraph=True, dynamic=False) if compiled else chain
        return run, lambda _: torch.cuda.synchronize()

    return prepare


def on_jax(comm: Comm) -> Contender:
    x = jax.device_put(
        np.random.default_rng(0).random(LENGTH, np.float32),
        jax.devices()[torch.cuda.current_device()],
    )

    def prepare(calls: int) -> Run:
        @jax.jit
        def chain(x: jax.Array) -> jax.Array:
            for _ in range(calls):
                x = mpi.allreduce(x, mpi.SUM, comm=comm)
            return x

        return lambda: chain(x), jax.block_until_ready

    return prepare


def bare(handle: int) -> Callable[[torch.Tensor], Any]:
    function, result = (
        ctypes.CDLL("libnccl.so.2").ncclAllReduce,
        torch.rand(2, LENGTH, device="cuda"),
    )
    pointers = map(ctypes.c_void_p, (result[0].data_ptr(), result[1].data_ptr(), handle, 0))
    source, target, comm, stream = pointers
    count = ctypes.c_size_t(LENGTH)
    return lambda _: function(source, target, count, NCCL_FLOAT32, NCCL_SUM, comm, stream) or result


def microseconds(runs: list[Run]) -> np.ndarray[Any, Any]:
    """Each run's median time on the host, and until the GPU is done. They take turns."""
    times = np.zeros((ROUNDS, len(runs), 2))
    for samples in times:
        for i, ((run, wait), sample) in enumerate(zip(runs, samples, strict=True)):
            for _ in range(0 if i % 2 else 2):  # the last contender has emptied the caches
                wait(run())
            WORLD.Barrier()
            start = time.perf_counter()
            result = run()
            sample[0] = time.perf_counter() - start
            wait(result)
            sample[1] = time.perf_counter() - start
    return 1e6 * np.median(times, axis=0)


def main(folder: str) -> None:
    device = torch.device("cuda", WORLD.rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    store = distributed.FileStore(WORLD.bcast(f"{folder}/store"), WORLD.size)
    distributed.init_process_group(
        "nccl", store=store, rank=WORLD.rank, world_size=WORLD.size, device_id=device
    )
    group = distributed.group.WORLD
    handle = group._get_backend(device)._comm_ptr()
    comm = Comm.from_nccl(handle)

    def ours(x: torch.Tensor) -> torch.Tensor:
        return meshla.torch.all_reduce(x, comm=comm)

    def theirs(x: torch.Tensor) -> torch.Tensor:
        return functional.wait_tensor(functional.all_reduce(x, "sum", group))

    contenders = {
        "ncclAllReduce, through ctypes": on_torch(bare(handle)),
        "meshla.mpi, in jit": on_jax(comm),
        "meshla.torch": on_torch(ours),
        "torch.distributed.all_reduce": on_torch(lambda x: distributed.all_reduce(x) or x),
        "its functional all_reduce": on_torch(theirs),
        "meshla.torch, compiled": on_torch(ours, compiled=True),
        "the functional all_reduce, compiled": on_torch(theirs, compiled=True),
    }
    runs = [contender(calls) for contender in contenders.values() for calls in (FEW, MANY)]
    for run, wait in runs:
        wait(run())
    times = microseconds(runs)
    if WORLD.rank == 0:
        print(
            f"{WORLD.size} ranks, {torch.cuda.get_device_name()}, NCCL {torch.cuda.nccl.version()}"
        )
        header(f"{4 * LENGTH} bytes, microseconds for one more call", "on the host", "until done")
        for name, few, many in zip(contenders, times[::2], times[1::2], strict=True):
            row(name, *(f"{it:.1f}" for it in (many - few) / (MANY - FEW)))
    comm.close()
    distributed.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
