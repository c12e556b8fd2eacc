"""meshla beside stock JAX on one GPU: python benchmarks/gpu.py [part ...]"""

from __future__ import annotations

import functools
import os
import statistics
import sys
import time
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.95")

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from common import KINDS, build, header, matrix, residual, row, seconds
from meshla import linalg

jax.config.update("jax_enable_x64", True)


@jax.jit
def stock(a: jax.Array, b: jax.Array) -> jax.Array:
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a, lower=True), b)


ours = jax.jit(functools.partial(linalg.solve, assume_a="pos"))


def sides(n: int, dtype: Any) -> jax.Array:
    return jax.random.normal(jax.random.key(0), (n,), dtype)


def speed() -> None:
    """Whole solves, and the ratio that some should reach."""
    timing = "stock, s", "meshla, s", "ratio", "goal"
    header("job", "type", "n", "matrix", *timing, "TFLOP/s", "residuals")
    cholesky, lu = (stock, ours), (jax.jit(jnp.linalg.solve), jax.jit(linalg.solve))
    for dtype, n, kind, goal in [
        ("float32", 16384, "random", 2),
        ("float32", 32768, "random", 3.2),
        ("float32", 32768, "squared-exponential", ""),
        ("float32", 65536, "random", 4),
        ("float32", 65536, "squared-exponential", ""),
        ("complex64", 32768, "random", 3),
        ("float64", 32768, "random", ""),
        ("complex128", 32768, "random", ""),
        ("float32", 65536, "general", 3),
    ]:
        job, functions, share = ("LU", lu, 2) if kind == "general" else ("Cholesky", cholesky, 1)
        a, b = matrix(kind, n, dtype), sides(n, dtype)
        (theirs, x), (mine, y) = (timed(f, a, b) for f in functions)
        errors = ", ".join(f"{residual(kind, z, b):.1e}" for z in (x, y))
        rate = share * n**3 / 3 * (4 if "complex" in dtype else 1) / mine / 1e12
        times = f"{theirs:.4f}", f"{mine:.4f}", f"{theirs / mine:.2f}"
        row(job, dtype, n, kind, *times, goal, f"{rate:.0f}", errors)
        del a


def timed(function: Any, *arguments: jax.Array) -> tuple[float, jax.Array]:
    """The median time of a second and a half of calls, and the result of one that warms up."""
    result = function(*arguments).block_until_ready()
    times: list[float] = []
    while sum(times) < 1.5:
        start = time.perf_counter()
        function(*arguments).block_until_ready()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def noise(sizes: tuple[int, ...] = (8192, 16384, 32768)) -> None:
    """Kernel matrices with a unit diagonal, ever closer to singular."""
    header(
        "kernel", "n", "least noise that cuSOLVER factors", "meshla", "factored by cuSOLVER alone"
    )
    noises = [float(f"{digit}e-{power}") for power in range(4, 8) for digit in (7, 5, 3, 2, 1)]

    @functools.partial(jax.jit, static_argnums=0)
    def factors(cholesky: Any, a: jax.Array, amount: jax.Array) -> jax.Array:
        noisy = jnp.where(jnp.eye(len(a), dtype=bool), 1, a / 0.99 * (1 - amount))
        return jnp.isfinite(jnp.diagonal(cholesky(noisy))).all()

    for kind, n in [*((KINDS[1], n) for n in sizes), (KINDS[2], sizes[0])]:
        a = matrix(kind, n, "float32")
        theirs, mine = (
            {amount for amount in noises if factors(f, a, jnp.float32(amount))}
            for f in (jnp.linalg.cholesky, linalg.cholesky)
        )
        row(kind, n, min(theirs), min(mine), sorted(theirs - mine) or "none")


def sizes() -> None:
    dtypes = ("float32", "float64", "complex64", "complex128")
    header("n (stock / meshla, ms)", *dtypes)
    for n in (256, 512, 1024, 2048, 3001, 4096, 6000, 8192, 12000, 16384):
        cells = []
        for dtype in dtypes:
            a, b = matrix("random", n, dtype), sides(n, dtype)
            theirs, mine = (1e3 * seconds(f, a, b, budget=0.05) for f in (stock, ours))
            missed = mine > max(1.1 * theirs, theirs + 0.2)
            cells.append(f"{theirs:.2f} / {mine:.2f}" + " (missed)" * missed)
        row(n, *cells)


@jax.jit
def backward_error(a: jax.Array, lower: jax.Array) -> jax.Array:
    """|A - L L^H| / |A| in the Frobenius norm, both scaled to give A a unit diagonal."""
    wide = jnp.promote_types(a.dtype, jnp.float64)
    scales = jax.lax.rsqrt(jnp.diagonal(a).real.astype(jnp.float64))[:, None]
    scaled, factor = a.astype(wide) * scales * scales.T, lower.astype(wide) * scales
    return jnp.linalg.norm(scaled - factor @ factor.conj().T) / jnp.linalg.norm(scaled)


def error() -> None:
    header("type", "n", "matrix", "cuSOLVER", "meshla", "ratio")
    cases = [("float32", 16384, kind) for kind in KINDS] + [("complex64", 16384, "random")]
    for dtype, n, kind in [*cases, *(("float32", 32768, kind) for kind in KINDS[:3])]:
        a = matrix(kind, n, dtype)
        theirs = float(backward_error(a, jnp.linalg.cholesky(a)))
        mine = float(backward_error(a, linalg.cholesky(a)))
        row(dtype, n, kind, f"{theirs:.1e}", f"{mine:.1e}", f"{mine / theirs:.2f}")


def largest(n: int = 131072) -> None:
    header("n", "matrix", "build and solve, s", "TFLOP/s", "matrix, GiB", "peak, GiB", "residual")
    b = sides(n, "float32")
    for kind in KINDS[:2]:
        solve = jax.jit(lambda b, kind=kind: ours(build(kind, n, "float32"), b)).lower(b).compile()
        start = time.perf_counter()
        x = solve(b).block_until_ready()
        elapsed = time.perf_counter() - start
        peak = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
        figures = f"{elapsed:.2f}", f"{n**3 / 3e12 / elapsed:.0f}", n * n * 4 // 2**30
        row(n, kind, *figures, f"{peak / 2**30:.1f}", f"{residual(kind, x, b):.1e}")


if __name__ == "__main__":
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}")
    parts = {part.__name__: part for part in (largest, speed, sizes, error, noise)}
    for name in sys.argv[1:] or parts:
        parts[name]()
