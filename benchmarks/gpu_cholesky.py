"""Cholesky's accuracy and reach on one GPU: python benchmarks/gpu_cholesky.py [part ...]"""

from __future__ import annotations

import functools
import sys

from jobs import Function, normal, wide

# isort: split
import jax
import jax.numpy as jnp
from common import KINDS, build, exact_product, header, kernel, matrix, residual, row, timed
from meshla import linalg

FACTORS = jnp.linalg.cholesky, linalg.cholesky


@jax.jit
def backward_error(a: jax.Array, lower: jax.Array) -> jax.Array:
    """|A - L L^H| / |A| in the Frobenius norm, over every eighth row and column, with both scaled
    to give A a unit diagonal."""
    scales = jax.lax.rsqrt(wide(jnp.diagonal(a).real))[::8, None]
    scales = jnp.exp2(jnp.round(jnp.log2(scales)))  # so that scaling does not round
    rows = wide(lower[::8]) * scales
    high, low = exact_product(rows, rows.conj().T)
    return jnp.linalg.norm(a[::8, ::8] * scales * scales.T - high - low) / jnp.linalg.norm(high)


def error(n: int = 16384) -> None:
    header("type", f"matrix, n = {n}", "cuSOLVER", "meshla")
    cases = [("float32", kind) for kind in KINDS]
    for dtype, kind in cases + [(t, "random") for t in ("complex64", "float64", "complex128")]:
        a = matrix(kind, n, dtype)
        row(dtype, kind, *(f"{backward_error(a, f(a)):.1e}" for f in FACTORS))


def noise(n: int = 16384) -> None:
    """Kernel matrices, ever closer to singular. The error is for the most noise."""

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def error(factor: Function, dtype: str, amount: float) -> jax.Array:
        a = kernel(n, amount, dtype)
        return backward_error(a, factor(a))

    header("type", "cuSOLVER's error", "meshla's", "cuSOLVER's least noise", "meshla's", "missed")
    for dtype, most, powers in [("float32", 1e-2, (4, 5)), ("float64", 1e-6, (12, 13, 14))]:
        amounts = [float(f"{digit}e-{power}") for power in powers for digit in (5, 2, 1)]
        theirs, mine = ({x for x in amounts if error(f, dtype, x) < 1} for f in FACTORS)
        errors = (f"{error(f, dtype, most):.1e}" for f in FACTORS)
        row(dtype, *errors, min(theirs), min(mine), sorted(theirs - mine) or "none")


def largest(kind: str = "squared-exponential") -> None:
    """The peak only rises, so the job that needs more comes last."""

    def solve(b: jax.Array) -> jax.Array:
        return linalg.solve(build(kind, len(b), b.dtype), b, assume_a="pos")

    header("type", "n", "s", "TFLOP/s", "matrix, GB", "estimate, GB", "peak, GB", "residual")
    for dtype, n in [("float32", 131072), ("float64", 94208)]:
        b = normal((n,), dtype)
        elapsed, x = timed(jax.jit(solve).lower(b).compile(), [b])
        peak = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
        sizes = n * n * b.itemsize, linalg.memory_estimate(solve, b), peak
        times = f"{elapsed:.2f}", f"{n**3 / 3e12 / elapsed:.0f}"
        row(dtype, n, *times, *(f"{it / 1e9:.1f}" for it in sizes), f"{residual(kind, x, b):.1e}")


if __name__ == "__main__":
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}")
    parts = {part.__name__: part for part in (largest, error, noise)}
    for name in sys.argv[1:] or parts:
        parts[name]()
