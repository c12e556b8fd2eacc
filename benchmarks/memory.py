"""Peak memory of whole jobs on four CPU devices: python benchmarks/memory.py [job ...]

Each figure is the growth of a fresh process's peak resident size, plus its arguments, in units of
the whole matrix, and so in shards a device.
"""

from __future__ import annotations

import functools
import itertools
import resource
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.scipy.linalg
import numpy as np
from common import build, header, likelihood, observations, row, stock_likelihood
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from meshla import linalg

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

GRIDS = {"2 x 2": P("x", "y"), "4 x 1": P(("x", "y"), None)}


def solve(n: int, stock: bool, grid: NamedSharding) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    def job(b: jax.Array) -> jax.Array:
        a = jax.lax.with_sharding_constraint(build("random", n, "float32"), grid)
        if stock:
            return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a, lower=True), b)
        return linalg.solve(a, b, assume_a="pos", sharding=grid)

    return job, (np.ones(n, np.float32),)


def gradient(
    n: int, stock: bool, grid: NamedSharding
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    job = functools.partial(stock_likelihood if stock else likelihood, grid=grid)
    return jax.grad(job), observations(n)


def decomposition(
    name: str, n: int, stock: bool, grid: NamedSharding
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The matrix is an argument, and is kept."""
    make = jax.jit(lambda: build("random", n, "float32"), out_shardings=grid)
    ours = functools.partial(getattr(linalg, name), sharding=grid)
    return getattr(jax.numpy.linalg, name) if stock else ours, (make().block_until_ready(),)


JOBS = {
    "build and solve": (solve, 16384),
    "likelihood's gradient": (gradient, 8192),
    "eigh": (functools.partial(decomposition, "eigh"), 8192),
    "svd": (functools.partial(decomposition, "svd"), 4096),
}


def peak(name: str, solver: str, grid: str) -> float:
    sharding = NamedSharding(Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y")), GRIDS[grid])
    make, n = JOBS[name]
    job, operands = make(n, solver == "stock", sharding)
    compiled = jax.jit(job).lower(*operands).compile()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    results = jax.block_until_ready(compiled(*operands))
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(results))
    return (growth + sum(x.nbytes for x in operands)) / (4 * n * n)


def main(names: list[str]) -> None:
    header("job", "n", "grid", "stock JAX, shards", "meshla, shards")
    for name, grid in itertools.product(names or JOBS, GRIDS):
        commands = (
            [sys.executable, __file__, "--peak", name, solver, grid]
            for solver in ("stock", "meshla")
        )
        peaks = (subprocess.check_output(command, text=True).strip() for command in commands)
        row(name, JOBS[name][1], grid, *peaks)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peak"]:
        print(f"{peak(*sys.argv[2:]):.2f}")
    else:
        main(sys.argv[1:])
