"""meshla's engine beside cuSOLVERMp, JAXMg and stock JAX on one GPU:
python benchmarks/gpu_engines.py [--shrink FACTOR] [routine ...]

Needs meshla[cusolvermp], and for its column JAXMg. cuSOLVERMp is timed at several tile sizes, and
JAXMg at the best of those. All keep their input. Each figure is one call, after another of the same
library has warmed it up.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import importlib.util
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

# cuSOLVERMp allocates outside JAX's pool.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.6")
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false")
os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
from common import entries, header, row
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from meshla import linalg

jax.config.update("jax_enable_x64", True)
Function = Callable[..., Any]
jaxmg = importlib.import_module("jaxmg") if importlib.util.find_spec("jaxmg") else None
MESH = Mesh(np.array(jax.devices()[:1]).reshape(1, 1), ("x", "y"))


def stock_lstsq(a: jax.Array, b: jax.Array) -> jax.Array:
    """By QR. jax.numpy.linalg.lstsq takes an SVD, which is far slower."""
    q, r = jnp.linalg.qr(a)
    return jsl.solve_triangular(r, jnp.matmul(q.T, b, precision="highest"))


def stock_polar(a: jax.Array) -> Any:
    with jax.default_matmul_precision("highest"):
        return jsl.polar(a)


class Job(NamedTuple):
    shape: tuple[int, int]
    kind: str
    solves: bool
    ours: Function
    stock: Function
    jaxmg: str
    tiles: tuple[int, ...]


JOBS = {
    "cholesky": Job(
        (32768, 32768),
        "random",
        True,
        functools.partial(linalg.solve, assume_a="pos"),
        lambda a, b: jsl.cho_solve(jsl.cho_factor(a, lower=True), b),
        "potrs",
        (1024, 2048, 4096),
    ),
    "lu": Job(
        (32768, 32768),
        "general",
        True,
        linalg.solve,
        jnp.linalg.solve,
        "lu_solve",
        (512, 1024, 2048),
    ),
    "qr": Job((16384, 16384), "general", False, linalg.qr, jnp.linalg.qr, "qr", (256, 512, 1024)),
    "lstsq": Job(
        (65536, 8192),
        "general",
        True,
        lambda a, b, **options: linalg.lstsq(a, b, **options)[0],
        stock_lstsq,
        "least_squares",
        (256, 512, 1024),
    ),
    "eigh": Job(
        (12288, 12288), "random", False, linalg.eigh, jnp.linalg.eigh, "syevd", (256, 1024)
    ),
    "svd": Job((4096, 4096), "general", False, linalg.svd, jnp.linalg.svd, "gesvd", (256, 1024)),
    "polar": Job((8192, 8192), "general", False, linalg.polar, stock_polar, "polar", (512, 2048)),
}


def timed(function: Function, operands: tuple[jax.Array, ...], runs: int = 2) -> float:
    compiled = jax.jit(lambda *xs: function(*xs)).lower(*operands).compile()
    for _ in range(runs):
        result, start = None, time.perf_counter()
        result = jax.block_until_ready(compiled(*operands))
        seconds = time.perf_counter() - start
    assert all(jnp.isfinite(x).all() for x in jax.tree.leaves(result))
    return seconds


def compare(name: str, dtype: str, shrink: int) -> None:
    job = JOBS[name]
    m, n = (size // shrink for size in job.shape)
    i, j = jnp.arange(m, dtype=jnp.uint32)[:, None], jnp.arange(n, dtype=jnp.uint32)
    a = jax.jit(entries, static_argnums=(0, 1, 2))(job.kind, n, dtype, i, j)
    operands = (a, jnp.ones((m, 1), dtype))[: 1 + job.solves]
    ours, stock, by_tile = timed(job.ours, operands), timed(job.stock, operands), {}
    for tile in job.tiles:
        with mock.patch.dict(os.environ, MESHLA_TILE_SIZE=str(tile)):
            vendor = functools.partial(job.ours, engine="cusolvermp")
            by_tile[tile] = timed(vendor, operands, 1 if by_tile else 2)
    best, peer = min(by_tile, key=by_tile.__getitem__), np.nan
    if jaxmg:
        placed = jax.device_put(operands, NamedSharding(MESH, P("x", "y")))
        options = {"T_A": best, "mesh": MESH, "matrix_specs": P("x", "y"), "donate": False}
        peer = timed(functools.partial(getattr(jaxmg, job.jaxmg), **options), placed)
    times = [f"{x:.3f}" for x in (ours, by_tile[best], peer, stock)]
    ratio = np.nanmin([by_tile[best], peer, stock]) / ours
    row(name, f"{m} x {n}", dtype, *times, best, f"{ratio:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("routines", nargs="*")
    parser.add_argument("--shrink", type=int, default=1)
    arguments = parser.parse_args()
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}")
    engines = "meshla, s", "cuSOLVERMp, s", "JAXMg, s", "stock, s"
    header("routine", "shape", "type", *engines, "best tile", "ratio to the best other")
    for name in arguments.routines or JOBS:
        for dtype in ("float32", "float64"):
            compare(name, dtype, arguments.shrink)
