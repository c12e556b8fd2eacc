"""Prints memory_estimate's figure for one job and the measured peak, in bytes on all devices."""

import functools
import re
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from meshla import linalg

name, n = sys.argv[1], int(sys.argv[2])
on_cpu = jax.default_backend() == "cpu"
grid = (2, 2) if on_cpu else (1, 1)
ROUTINES = {
    "solve": lambda a, **grid: linalg.solve(a, np.ones(len(a), a.dtype), assume_a="pos", **grid),
    "inv": linalg.inv,
    "qr": linalg.qr,
}


def job(points, sharding=None):
    a = linalg.from_function(lambda s, t: 1.0 + (s == t), points, sharding=sharding)
    return ROUTINES[name](a, sharding=sharding)


def peak():
    if not on_cpu:
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


points = np.arange(n, dtype=np.float32)
mesh = Mesh(np.array(jax.devices()[: np.prod(grid)]).reshape(grid), ("x", "y"))
program = jax.jit(functools.partial(job, sharding=NamedSharding(mesh, P("x", "y"))))
compiled = program.lower(points).compile()
before = peak() if on_cpu else 0
jax.block_until_ready(compiled(points))
measured = peak() - before
estimate = linalg.memory_estimate(job, points, grid=grid, device="cpu" if on_cpu else "gpu")
print("estimate", estimate * mesh.size, "measured", measured)
