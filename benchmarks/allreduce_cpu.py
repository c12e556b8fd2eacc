"""All-reduce of float32 on the CPU, beside mpi4jax and mpi4py.

mpirun -n 2 --bind-to core python benchmarks/allreduce_cpu.py
"""

from __future__ import annotations

import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import meshla.mpi
import mpi4jax
import numpy as np
from common import header, row
from mpi4py import MPI

COMM = MPI.COMM_WORLD
SIZES = [8, 2**7, 2**10, 2**13, 2**16, 2**18, 2**20, 2**22, 2**24, 2**26]
ROUNDS = 9


def in_a_loop(module: Any, x: jax.Array, calls: int) -> Callable[[], object]:
    """As in an iterative method. The array is donated, so no time goes to getting memory."""
    state = [x + 0]

    @functools.partial(jax.jit, donate_argnums=0)
    def loop(x: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, calls, lambda _, x: module.allreduce(x, MPI.SUM), x)

    return lambda: state.append(loop(state.pop()).block_until_ready())


def from_python(module: Any, x: jax.Array, calls: int) -> Callable[[], object]:
    """Each call is a program of its own, and returns a new array."""
    program = jax.jit(lambda x: module.allreduce(x, MPI.SUM))
    return lambda: [program(x).block_until_ready().size for _ in range(calls)]


def with_mpi4py(x: jax.Array, calls: int, in_place: bool) -> Callable[[], object]:
    source, result = MPI.IN_PLACE if in_place else np.array(x), np.array(x)
    return lambda: [COMM.Allreduce(source, result) for _ in range(calls)]


def microseconds(runs: list[tuple[Callable[[], object], int]]) -> list[float]:
    """For each (run, calls), the median time a call. They take turns, as the machine drifts."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS + 1):
        for (run, calls), samples in zip(runs, times, strict=True):
            COMM.Barrier()
            start = time.perf_counter()
            run()
            samples.append(COMM.allreduce(time.perf_counter() - start, MPI.MAX) / calls)
    return [1e6 * statistics.median(samples[1:]) for samples in times]


def main() -> None:
    if COMM.rank == 0:
        print(f"{COMM.size} ranks, JAX {jax.__version__}, {MPI.get_vendor()}; microseconds a call")
        header(
            "bytes",
            "in a loop",
            "mpi4jax's",
            "from Python",
            "mpi4jax's",
            "mpi4py",
            "mpi4py in place",
        )
    for size in list(map(int, sys.argv[1:])) or SIZES:
        x = jnp.asarray(np.random.default_rng(COMM.rank).random(size // 4, np.float32))
        many = max(4, min(10_000, 2**28 // size))
        few = max(2, min(100, 2**25 // size))
        runs = [(in_a_loop(module, x, many), many) for module in (meshla.mpi, mpi4jax)]
        runs += [(from_python(module, x, few), few) for module in (meshla.mpi, mpi4jax)]
        runs += [(with_mpi4py(x, many, in_place), many) for in_place in (False, True)]
        times = microseconds(runs)
        if COMM.rank == 0:
            row(size, *(f"{it:.3g}" if it < 1000 else f"{it:.0f}" for it in times))


if __name__ == "__main__":
    main()
