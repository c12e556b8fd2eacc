"""The record's job for real, on all of a job's devices: python benchmarks/record.py [n]

record.slurm starts it on 64 H200s. The matrix is built where it is factored, and is built again, a
few rows at a time, for the residual.
"""

from __future__ import annotations

import math
import sys
import time

import jax
import jax.numpy as jnp
import meshla
import numpy as np
from common import entries
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from meshla import linalg

jax.config.update("jax_enable_x64", True)
N = int(sys.argv[1]) if len(sys.argv) > 1 else 1_499_136


def solve(b: jax.Array, sharding: NamedSharding) -> jax.Array:
    i, j = (lax.broadcasted_iota(jnp.uint32, (N, N), axis) for axis in (0, 1))
    a = lax.with_sharding_constraint(entries("random", N, b.dtype, i, j), sharding)
    return linalg.solve(a, b, assume_a="pos", sharding=sharding)


def residual(x: jax.Array, b: jax.Array, mesh: Mesh) -> jax.Array:
    """|b - A x| / (|A| |x|) in the infinity norm and in double precision."""
    index = lax.iota(jnp.uint32, N)

    def of_own_rows(rows: jax.Array, b: jax.Array, x: jax.Array) -> jax.Array:
        def row(i: jax.Array) -> tuple[jax.Array, jax.Array]:
            a = entries("random", N, x.dtype, i, lax.iota(jnp.uint32, N)).astype(jnp.float64)
            return (a * x).sum(), jnp.abs(a).sum()

        products, norms = lax.map(row, rows, batch_size=min(len(rows), 64))
        return jnp.stack([jnp.abs(b - products).max(), norms.max()])[None]

    split = P(mesh.axis_names)
    local = jax.shard_map(of_own_rows, mesh=mesh, in_specs=(split, split, P()), out_specs=split)
    error, norm = local(index, b, x).max(0)
    return error / (norm * jnp.abs(x).max())


def main() -> None:
    meshla.init()
    count = jax.device_count()
    if N % count:
        sys.exit(f"n must be a multiple of the number of devices, {count}.")
    cols = max(q for q in range(1, math.isqrt(count) + 1) if count % q == 0)
    mesh = Mesh(np.array(jax.devices()).reshape(-1, cols), ("rows", "columns"))
    grid, whole = NamedSharding(mesh, P("rows", "columns")), NamedSharding(mesh, P())
    values = np.random.default_rng(0).standard_normal(N, np.float32)
    b = jax.make_array_from_callback((N,), whole, lambda _: values)
    say = print if jax.process_index() == 0 else lambda *_: None

    needed = linalg.memory_estimate(
        solve, b, grid=(count // cols, cols), device=jax.default_backend()
    )
    say(f"n = {N} on {count // cols} x {cols} devices, {needed / 1e9:.1f} GB on each")
    program = jax.jit(solve, static_argnums=1, out_shardings=whole).lower(b, grid).compile()
    for name in ("with start-up", "again"):
        start = time.perf_counter()
        x = program(b).block_until_ready()
        seconds = time.perf_counter() - start
        say(f"{name}: {seconds:.1f} s, {N**3 / 3e12 / seconds / count:.3g} TFLOP/s a device")
    error = jax.jit(residual, static_argnums=2, out_shardings=whole)(x, b, mesh)
    say(f"relative residual {float(error):.1e}")


if __name__ == "__main__":
    main()
