"""meshla beside ScaLAPACK on two CPU ranks: python benchmarks/cpu.py [n]

Needs Open MPI and ScaLAPACK (Debian: libscalapack-openmpi-dev and libopenblas-dev). Like pdposv,
meshla works in place, and building the matrix is not timed. Each figure is the best of three runs,
and pdposv is timed anew before each of meshla's, since a shared machine's speed drifts.
"""

from __future__ import annotations

import itertools
import os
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
        print(min(times[1:]), float(residual(kind, np.asarray(x), b)))


def figures(*command: object, **variables: str) -> list[float]:
    output = subprocess.check_output(list(map(str, command)), env=os.environ | variables, text=True)
    return [float(word) for word in output.splitlines()[-1].split()]


def compare(folder: Path, n: int) -> None:
    program, data = folder / "scalapack", folder / "matrix"
    source = Path(__file__).with_name("scalapack.c")
    libraries = ["-lscalapack-openmpi", "-lopenblas", "-lm"]
    subprocess.run(["mpicc.openmpi", "-O2", source, "-o", program, *libraries], check=True)

    def pdposv(setting: tuple[int, int, str]) -> float:
        return figures(*MPIRUN, program, data, n, *setting, OPENBLAS_NUM_THREADS="1")[0]

    best = None
    for kind in KINDS[:2]:
        np.asarray(matrix(kind, n, "float64")).tofile(data)
        best = best or min(itertools.product((64, 128, 256, 384), (1, 2), "LU"), key=pdposv)
        block, rows, triangle = best
        setting = f"{rows} x {2 // rows}, block {block}, {triangle}"
        for (name, launcher), grid in itertools.product([("threads", []), ("MPI", MPIRUN)], SPECS):
            theirs = pdposv(best)
            mine, error = figures(*launcher, sys.executable, __file__, kind, n, grid)
            times = f"{theirs:.2f}", f"{mine:.2f}", f"{theirs / mine:.2f}"
            row(kind, setting, f"{name}, {grid}", *times, f"{error:.1e}")


def main(n: int) -> None:
    header("matrix", "pdposv's best", "meshla", "pdposv, s", "meshla, s", "ratio", "residual")
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), n)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        time_meshla(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 8192)
