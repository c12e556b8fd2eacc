"""Whole jobs beside stock JAX on one GPU: python benchmarks/gpu_jobs.py [part ...]"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.9")
# Every large product goes to cuBLAS. XLA's tuning is slow, and did not speed up its own matmul.
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false")

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
from common import header, likelihood, matrix, observations, row, seconds, stock_likelihood
from meshla import linalg

jax.config.update("jax_enable_x64", True)
Function = Callable[..., Any]
matmul = functools.partial(jnp.matmul, precision="highest")


@functools.partial(jax.jit, static_argnums=(0, 1))
def normal(shape: tuple[int, ...], dtype: str, seed: int = 0) -> jax.Array:
    return jax.random.normal(jax.random.key(seed, impl="rbg"), shape, "float32").astype(dtype)


def wide(x: jax.Array) -> jax.Array:
    return x.astype(jnp.float64)


def distance(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.linalg.norm(wide(x) - y) / jnp.linalg.norm(wide(y))


def residual(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """|b - A x| / (|A| |x|) in the infinity norm."""
    return abs(b - (wide(a) * x).sum(1)).max() / (abs(a).sum(1).max() * abs(x).max())


def compare(job: str, stock: Function, ours: Function, error: Function, *operands: Any) -> None:
    functions, measure = [jax.jit(stock), jax.jit(ours)], jax.jit(error)
    theirs, mine = (seconds(f, *operands, budget=0) for f in functions)
    errors = (f"{measure(f(*operands), *operands):.1e}" for f in functions)
    times = f"{theirs:.3f}", f"{mine:.3f}", f"{theirs / mine:.2f}"
    row(job, operands[0].dtype, *times, *errors)


def lu(n: int = 32768) -> None:
    for dtype in ("float32", "float64"):
        a, b = normal((n, n), dtype), normal((n,), dtype, 1)
        compare(f"LU solve, {n}", jnp.linalg.solve, linalg.solve, residual, a, b)
    a, b = matrix("squared-exponential", n, "float32"), normal((n,), "float32")
    compare(f"LU solve of a kernel matrix, {n}", jnp.linalg.solve, linalg.solve, residual, a, b)


def qr() -> None:
    def error(factors: Any, a: jax.Array) -> jax.Array:
        return distance(a, wide(factors[0]) @ wide(factors[1]))

    for shape, dtype in [
        ((16384,) * 2, "float32"),
        ((16384,) * 2, "float64"),
        ((10**6, 256), "float32"),
    ]:
        compare(
            f"QR, {shape[0]} x {shape[1]}", jnp.linalg.qr, linalg.qr, error, normal(shape, dtype)
        )


def products(n: int = 16384) -> None:
    def error(c: jax.Array, a: jax.Array, b: jax.Array | None = None) -> jax.Array:
        return distance(c, wide(a) @ wide(a.T if b is None else b))

    for dtype in ("float32", "float64"):
        a, b = normal((n, n), dtype), normal((n, n), dtype, 1)
        compare(f"matmul, {n}", matmul, linalg.matmul, error, a, b)
        compare(f"gram, {n}", lambda j: matmul(j, j.T), linalg.gram, error, a)
    a = normal((n, n), "float32")
    a *= jnp.exp2(6 * normal((n, n), "float32", 2))
    compare(f"matmul beyond float16's range, {n}", matmul, linalg.matmul, error, a, a.T)


def inverses(n: int = 16384) -> None:
    def error(x: jax.Array, a: jax.Array, b: jax.Array | None = None) -> jax.Array:
        return distance(wide(a) @ wide(x), jnp.eye(n) if b is None else wide(b))

    for dtype in ("float32", "float64"):
        b = normal((n, n), dtype)
        compare(f"inv, {n}", jnp.linalg.inv, linalg.inv, error, b)
        a = jnp.triu(b) / n**0.5 + 2 * jnp.eye(n, dtype=dtype)
        compare(
            f"solve_triangular, {n} sides",
            jsl.solve_triangular,
            linalg.solve_triangular,
            error,
            a,
            b,
        )


@functools.partial(jax.jit, static_argnums=0)
def conditioned(n: int) -> jax.Array:
    """Dense, with eigenvalues spread geometrically from 1 to 1e-4: a diagonal matrix between
    discrete Hartley transforms, which are orthogonal."""
    spectrum = jax.random.permutation(jax.random.key(0), jnp.geomspace(1, 1e-4, n))
    transform, i = jnp.fft.fft(spectrum) / n, jnp.arange(n, dtype=jnp.int32)
    return transform.real[abs(i[:, None] - i)] - transform.imag[(i[:, None] + i) % n]


def refine(n: int = 32768) -> None:
    compare(
        f"refined positive-definite solve, {n}",
        lambda a, b: jsl.cho_solve(jsl.cho_factor(a, lower=True), b),
        functools.partial(linalg.solve, assume_a="pos", refine=True),
        residual,
        conditioned(n),
        normal((n,), "float64"),
    )


def gaussian_process(n: int = 32768) -> None:
    given = observations(n)
    exact = jax.jit(jax.grad(likelihood))(*map(wide, given))
    compare(
        f"likelihood and gradient, {n}",
        jax.value_and_grad(stock_likelihood),
        jax.value_and_grad(likelihood),
        lambda result, *_: distance(result[1], exact),
        *given,
    )


if __name__ == "__main__":
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}")
    header("job", "type", "stock, s", "meshla, s", "ratio", "stock's error", "meshla's error")
    parts = {part.__name__: part for part in (lu, qr, products, inverses, refine, gaussian_process)}
    for name in sys.argv[1:] or parts:
        parts[name]()
