"""Eigenvalues and eigenvectors of a Hermitian matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from meshla._native import Device
from meshla._native.table import tuning
from meshla._ops import entries, products
from meshla._ops.drivers import Source, run
from meshla._ops.local_matrix import LocalMatrix, nan_if
from meshla._ops.operation import Decomposition
from meshla._ops.primitive import if_rare
from meshla._ops.products import product
from meshla._ops.scaling import Unit
from meshla._ops.small_matrices import is_orthonormal
from meshla._sharding.plan import NOTHING, Dimension


class Subset(NamedTuple):
    """Which values and vectors, in their order. The vectors are the columns of a matrix."""

    first: int
    cols: Dimension

    def of(self, values: jax.Array) -> jax.Array:
        return values[self.first : self.first + self.cols.size]


def _in_c(a: LocalMatrix, source: Source, subset: Subset) -> tuple[jax.Array, jax.Array]:
    driver = "heevd" if subset.cols in (a.cols, NOTHING) else "heevx"
    found = run(driver, a.plan, a=a, k=subset.cols, first=subset.first, source=source)
    return found.values, getattr(found, "vectors", found.a).data


def select_rows(vh: LocalMatrix, order: jax.Array, subset: Subset) -> LocalMatrix:
    """Of all vectors, which here are rows and are put in this order, those of the subset."""
    moved = products.permute(vh, jnp.roll(order.astype(jnp.int32), -subset.first))
    return products.resize(moved, subset.cols, vh.cols)


def _with_noise(a: LocalMatrix) -> LocalMatrix:
    """In the last digit. Without it NVIDIA's reflectors underflow, and stop being unitary, on a
    graded matrix or one of low rank."""
    size = jnp.sqrt(entries.total((a.data * a.data.conj()).real.sum(), a.plan))
    return a + entries.noise(a, 1) * (2 * float(jnp.finfo(a.dtype).eps) / a.rows.size * size)


def _in_cusolvermp(a: LocalMatrix, source: Source, subset: Subset) -> tuple[jax.Array, jax.Array]:
    """It makes all vectors or none, and may leave close eigenvalues out of order."""
    if not subset.cols.size:
        values, data = _in_c(a, source, subset)
        return jnp.sort(values), data
    values, data = _in_c(_with_noise(a), source, Subset(0, a.cols))
    vh = select_rows(products.transpose(a.like(data)), jnp.argsort(values), subset)
    return jnp.sort(values), products.transpose(vh).data


def suits_vendor(a: LocalMatrix, limit: int) -> bool:
    """Alone, a device does best on a small matrix with LAPACK or cuSOLVER, which JAX calls."""
    return a.plan.alone and a.cols.size > 0 and a.rows.size < limit


def _in_jax(a: LocalMatrix, source: Source, subset: Subset) -> tuple[jax.Array, jax.Array]:
    def solve(a: LocalMatrix) -> tuple[jax.Array, jax.Array]:
        vectors, values = jax.lax.linalg.eigh(
            a.data, lower=source != Source.UPPER, symmetrize_input=source == Source.AVERAGE
        )
        return values, vectors

    values, vectors = found = solve(a)
    if a.plan.device != Device.CPU and subset.cols.size:
        failed = ~is_orthonormal(vectors)
        values, vectors = if_rare(failed, lambda: solve(_with_noise(a)), lambda: found)
    return values, vectors[:, subset.first : subset.first + subset.cols.size]


def solve_all(a: LocalMatrix, source: Source, subset: Subset) -> tuple[jax.Array, LocalMatrix]:
    """All values, and the subset's vectors, with no derivative."""
    if source != Source.AVERAGE:
        a = entries.triangle(a, source == Source.UPPER)
    unit = Unit.of(a)
    # JAX's call makes every vector, so it gives way sooner if few are wanted.
    limit = tuning(a.plan.device).vendor_eigh_below[2 * subset.cols.size > a.rows.size]
    solver = _in_jax if suits_vendor(a, limit) else _in_c
    solver = _in_cusolvermp if a.plan.engine else solver
    values, vectors = solver(unit.divide(a), source, subset)
    return unit.multiply(values), nan_if(
        LocalMatrix(vectors, a.rows, subset.cols, a.plan), ~unit.finite
    )


@Decomposition
def decompose(a: LocalMatrix, *, source: Source, subset: Subset) -> tuple[jax.Array, LocalMatrix]:
    all_values, vectors = solve_all(a, source, subset)
    return subset.of(all_values), vectors


@Decomposition
def values(a: LocalMatrix, *, source: Source, subset: Subset) -> jax.Array:
    return subset.of(solve_all(a, source, Subset(0, NOTHING))[0])


def inner_products(u: LocalMatrix, v: LocalMatrix) -> jax.Array:
    """Of each column of u with the same one of v."""
    return entries.column_sums(u.like(u.data.conj() * v.data))


def over_gaps(p: LocalMatrix, all_values: jax.Array, subset: Subset, sign: int = -1) -> LocalMatrix:
    """Entry (i, j) over value j plus `sign` times value i, and 0 where those are the same one."""
    i, j = entries.indices(p)
    by_row = entries.local_entries(p, all_values)[0]
    by_column = entries.local_entries(p, subset.of(all_values))[1]
    apart = (i != j + subset.first) & (i < p.rows.size) & (j < p.cols.size)
    gaps = jnp.where(apart, by_column + sign * by_row, 1)
    return p * jnp.where(apart, 1 / gaps, 0)


@decompose.tangent
def _(a: LocalMatrix, da: LocalMatrix, *, source: Source, subset: Subset) -> Any:
    all_w, all_v = w, v = decompose(a, source=source, subset=subset)
    if v.cols != a.cols:
        all_w, all_v = decompose(a, source=source, subset=Subset(0, a.cols))
    # A V = V W gives dW = diag(P) and dV = V (P_ij / (w_j - w_i)), where P = V^H dA V.
    da_v = product(products.mirrored(da, source), v)
    dv = product(all_v, over_gaps(product(all_v, da_v, True), all_w, subset))
    return (w, v), (inner_products(v, da_v).real, dv)


@values.tangent
def _(a: LocalMatrix, da: LocalMatrix, *, source: Source, subset: Subset) -> Any:
    w, v = decompose(a, source=source, subset=subset)
    # dw_j = v_j^H dA v_j
    return w, inner_products(v, product(products.mirrored(da, source), v)).real
