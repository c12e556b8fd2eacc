"""The singular values and vectors of a matrix that is not wide, from A = W H and H = V S V^H."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from meshla._native.table import tuning
from meshla._ops import eigh, entries, polar, qr
from meshla._ops.drivers import Source, run
from meshla._ops.eigh import Subset
from meshla._ops.local_matrix import LocalMatrix, nan_if
from meshla._ops.operation import Decomposition
from meshla._ops.primitive import in_double
from meshla._ops.products import adjoint, product, resize
from meshla._ops.scaling import Unit
from meshla._sharding.plan import NOTHING, Dimension

Triplets = tuple[LocalMatrix, jax.Array, LocalMatrix]


def _from_eigenvalues(values: jax.Array) -> jax.Array:
    """They are those of -H, which rise as singular values fall."""
    return jnp.where(values >= 0, 0, -values)


def _suits_gram(a: LocalMatrix) -> bool:
    sizes = tuning(a.plan.device).gram_svd
    return jnp.finfo(a.dtype).bits == 32 and a.cols.size in sizes and a.plan.alone


def _is_small(a: LocalMatrix) -> bool:
    return eigh.suits_vendor(a, tuning(a.plan.device).vendor_svd_below) and not _suits_gram(a)


def _from_gram(a: LocalMatrix, cols: Dimension) -> tuple[jax.Array, LocalMatrix]:
    """All singular values of a square matrix in single precision, and V if `cols` is its size.

    A^H A squares the condition, but the root of double precision's epsilon is still below single
    precision's. Unlike QDWH, this takes a whole batch at once."""

    def compute(data: jax.Array) -> list[jax.Array]:
        wide = a.like(data).astype(jnp.promote_types(a.dtype, jnp.float64))
        negative = -product(wide, wide, True)
        squares, v = eigh.solve_all(negative, Source.LOWER, Subset(0, cols))
        return [jnp.sqrt(_from_eigenvalues(squares)).astype(jnp.float32), v.data.astype(a.dtype)]

    s, v = in_double(compute, a.data)
    return s, LocalMatrix(v, a.cols, cols, a.plan)


def _by_gram(a: LocalMatrix, subset: Subset) -> Triplets:
    s, v = _from_gram(a, a.cols)
    # The columns of A V are orthogonal and fall in size, so R is diagonal up to rounding.
    f = qr.factor(product(a, v))
    u = qr.form_q(f, cols=a.cols).data * jnp.where(jnp.diagonal(f.data).real < 0, -1, 1)
    return _selected(a, u, s, v.data.conj().T, subset)


def _selected(
    a: LocalMatrix, u: jax.Array, s: jax.Array, vh: jax.Array, subset: Subset
) -> Triplets:
    left = LocalMatrix(subset.of(u.T).T, a.rows, subset.cols, a.plan)
    return left, subset.of(s), LocalMatrix(subset.of(vh), subset.cols, a.cols, a.plan)


def _in_jax(a: LocalMatrix, subset: Subset, complete: bool) -> Triplets:
    u, s, vh = jnp.linalg.svd(a.data, full_matrices=complete)
    left, s, right = _selected(a, u, jnp.abs(s), vh, subset)
    return LocalMatrix(u, a.rows, a.rows, a.plan) if complete else left, s, right


def _of_square(a: LocalMatrix, subset: Subset) -> Triplets:
    if a.plan.engine:
        b, f = polar.mixed(a)
        found = run("gesvd", a.plan, a=b)
        s, order = found.values, jnp.argsort(-found.values)
        wh, vh = (eigh.select_rows(x, order, subset) for x in (found.vh, adjoint(found.a)))
        return qr.reflect(adjoint(wh), f, False), subset.of(s[order]), vh
    if _suits_gram(a):
        return _by_gram(a, subset)
    w = polar.iterate(a)
    eigenvalues, v = eigh.decompose(-product(w, a, True), source=Source.AVERAGE, subset=subset)
    # In this order V is gone before U is made, and can use U's memory.
    vh = adjoint(v)
    return product(w, vh, adjoint_b=True), _from_eigenvalues(eigenvalues), vh


def _of_tall(a: LocalMatrix, subset: Subset, complete: bool) -> Triplets:
    r, f = polar.squared(a)
    u, s, vh = _of_square(r, Subset(0, r.cols) if subset.cols == a.cols else subset)
    u = resize(u, a.rows, a.rows if complete else subset.cols)
    if complete and f:
        u = entries.add_diagonal(u, (jnp.arange(a.rows.size) >= a.cols.size).astype(u.dtype))
    return qr.reflect(u, f, False) if f else u, s, resize(vh, subset.cols, a.cols)


@Decomposition
def decompose(a: LocalMatrix, *, subset: Subset, complete: bool = False) -> Triplets:
    """(U, s, V^H). A complete U is square."""
    unit = Unit.of(a)
    u, s, vh = (_in_jax if _is_small(a) else _of_tall)(unit.divide(a), subset, complete)
    return nan_if(u, ~unit.finite), unit.multiply(s), nan_if(vh, ~unit.finite)


@Decomposition
def values(a: LocalMatrix, *, subset: Subset) -> jax.Array:
    unit = Unit.of(a)
    if _is_small(a):
        found = jnp.linalg.svd(unit.divide(a).data, compute_uv=False)
        return unit.multiply(jnp.abs(subset.of(found)))
    r = polar.squared(unit.divide(a))[0]
    if a.plan.engine:
        unsorted = run("singular_values", a.plan, a=polar.mixed(r)[0]).values
        return unit.multiply(subset.of(-jnp.sort(-unsorted)))
    if _suits_gram(r):
        return unit.multiply(subset.of(_from_gram(r, NOTHING)[0]))
    negative = -product(polar.iterate(r), r, True)
    found = eigh.values(negative, source=Source.AVERAGE, subset=subset)
    return unit.multiply(_from_eigenvalues(found))


def reciprocal(s: jax.Array, cutoff: jax.Array | float = 0) -> jax.Array:
    """0 for values that are at most the cutoff."""
    dropped = s <= cutoff
    return jnp.where(dropped, 0, 1 / jnp.where(dropped, 1, s))


@decompose.tangent
def _(a: LocalMatrix, da: LocalMatrix, *, subset: Subset, complete: bool = False) -> Any:
    tall = a.rows.size > a.cols.size
    if complete and tall:
        raise NotImplementedError(
            "The extra singular vectors of a matrix that is not square have no derivative. Pass "
            "full_matrices=False, or apply jax.lax.stop_gradient to the matrix."
        )
    u, s, vh = found = decompose(a, subset=subset)
    all_u, all_s, all_vh = found if u.cols == a.cols else decompose(a, subset=Subset(0, a.cols))
    # A = U S V^H gives P = U^H dA V = (U^H dU) S + dS - S (V^H dV). Off the diagonal, U^H dU and
    # V^H dV are then (P + P^H)_ij / 2 (s_j - s_i) plus and minus (P - P^H)_ij / 2 (s_j + s_i).
    da_v = product(da, vh, adjoint_b=True)
    p, q = product(all_u, da_v, True), product(all_vh, product(da, u, True))
    together = eigh.over_gaps((p + q) * 0.5, all_s, subset)
    opposed = eigh.over_gaps((p - q) * 0.5, all_s, subset, 1)
    diagonal = eigh.inner_products(u, da_v)
    du = product(all_u, together + opposed)
    if jnp.iscomplexobj(diagonal):
        du += entries.scale_columns(u, 1j * diagonal.imag * reciprocal(s))
    if tall:
        du += entries.scale_columns(da_v - product(all_u, p), reciprocal(s))
    return found, (du, diagonal.real, product(together - opposed, all_vh, True))


@values.tangent
def _(a: LocalMatrix, da: LocalMatrix, *, subset: Subset) -> Any:
    u, s, vh = decompose(a, subset=subset)
    # ds_j = Re(u_j^H dA v_j)
    return s, eigh.inner_products(u, product(da, vh, adjoint_b=True)).real
