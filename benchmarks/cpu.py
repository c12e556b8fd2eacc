"""meshla beside ScaLAPACK on two CPU ranks: python benchmarks/cpu.py [n]

Needs Open MPI and ScaLAPACK (Debian: libscalapack-openmpi-dev and libopenblas-dev). Like pdposv,
meshla works in place, and building the matrix is not timed.
"""

from __future__ import annotations

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import meshla
import numpy as np
from common import KINDS, build, header, matrix, residual, row
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--mca", "btl", "self,vader"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "-n", "2"]
SPECS = {"2 x 1": P("x", None), "1 x 2": P(None, "x")}


def time_meshla(kind: str, n: int, grid: str) -> None:
    """Runs in a process of its own, or in two under mpirun."""
    jax.config.update("jax_num_cpu_devices", 1 if "OMPI_COMM_WORLD_RANK" in os.environ else 2)
    meshla.init()
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("x",)), SPECS[grid])
    make = jax.jit(lambda: build(kind, n, "float64"), out_shardings=sharding)
    b, times = np.ones(n), []
    for _ in range(4):
        a = make().block_until_ready()
        start = time.perf_counter()
        factor = meshla.linalg.cho_factor(a, overwrite_a=True)
        x = factor.solve(b).block_until_ready()
        times.append(time.perf_counter() - start)
        del factor
    if jax.process_index() == 0:
        print(statistics.median(times[1:]), float(residual(kind, np.asarray(x), b)))


def figures(*command: object, **variables: str) -> list[float]:
    output = subprocess.check_output(list(map(str, command)), env=os.environ | variables, text=True)
    return [float(word) for word in output.splitlines()[-1].split()]


def best_scalapack(folder: Path, kind: str, n: int) -> tuple[float, str]:
    program, data = folder / "scalapack", folder / "matrix"
    source = Path(__file__).with_name("scalapack.c")
    libraries = ["-lscalapack-openmpi", "-lopenblas", "-lm"]
    subprocess.run(["mpicc.openmpi", "-O2", source, "-o", program, *libraries], check=True)
    np.asarray(matrix(kind, n, "float64")).tofile(data)

    def run(block: int, rows: int, triangle: str) -> tuple[float, int, int, str]:
        command = [*MPIRUN, program, data, n, block, rows, triangle]
        return figures(*command, OPENBLAS_NUM_THREADS="1")[0], block, rows, triangle

    first = min(run(128, *choice) for choice in itertools.product((1, 2), "LU"))
    best, block, rows, triangle = min(first, *(run(b, *first[2:]) for b in (64, 192, 256, 512)))
    return best, f"{rows} x {2 // rows}, block {block}, {triangle}"


def main(n: int) -> None:
    header("matrix", "pdposv at its best, s", "transport", "grid", "meshla, s", "ratio", "residual")
    for kind in KINDS[:2]:
        with tempfile.TemporaryDirectory() as folder:
            theirs, setting = best_scalapack(Path(folder), kind, n)
        for (name, launcher), grid in itertools.product([("threads", []), ("MPI", MPIRUN)], SPECS):
            mine, error = figures(*launcher, sys.executable, __file__, kind, n, grid)
            results = f"{mine:.2f}", f"{theirs / mine:.2f}", f"{error:.1e}"
            row(kind, f"{theirs:.2f} ({setting})", name, grid, *results)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        time_meshla(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 8192)
