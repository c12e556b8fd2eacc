"""Peak memory of an in-place solve on four CPU devices: python benchmarks/memory.py [n]

Each figure is the growth of a fresh process's peak resident size, in units of the whole matrix,
and so in shards a device.
"""

from __future__ import annotations

import resource
import subprocess
import sys

import jax
import jax.scipy.linalg
import numpy as np
from common import build, header, row
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from meshla import linalg

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

GRIDS = {"2 x 2": P("x", "y"), "4 x 1": P(("x", "y"), None)}


def peak(solver: str, n: int, grid: str) -> float:
    sharding = NamedSharding(Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y")), GRIDS[grid])

    def job(b: jax.Array) -> jax.Array:
        a = jax.lax.with_sharding_constraint(build("random", n, "float32"), sharding)
        if solver == "meshla":
            return linalg.solve(a, b, assume_a="pos", sharding=sharding)
        return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a, lower=True), b)

    b = np.ones(n, np.float32)
    compiled = jax.jit(job).lower(b).compile()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert np.isfinite(compiled(b)).all()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / (4 * n * n)


def main(n: int) -> None:
    header("n", "grid", "stock JAX, shards", "meshla, shards")
    for grid in GRIDS:
        commands = ([sys.executable, __file__, name, str(n), grid] for name in ("stock", "meshla"))
        row(n, grid, *(subprocess.check_output(command, text=True).strip() for command in commands))


if __name__ == "__main__":
    if len(sys.argv) == 4:
        print(f"{peak(sys.argv[1], int(sys.argv[2]), sys.argv[3]):.2f}")
    else:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 16384)
