"""The singular values and vectors of a matrix that is not wide, from A = W H and H = V S V^H."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp

from meshla import _tiles
from meshla._blocks import eigh, entries, norms, polar, qr
from meshla._blocks.block import Block, spoil
from meshla._blocks.eigh import Subset
from meshla._blocks.operation import Operation, usual_promotion
from meshla._blocks.products import adjoint, product, resize
from meshla._problem import Routine, Source, run

Triplets = tuple[Block, jax.Array, Block]


def _from_eigenvalues(values: jax.Array) -> jax.Array:
    """They are those of -H, which rise as singular values fall."""
    return jnp.where(values < 0, -values, 0)


@Operation
def _by_cusolvermp(a: Block, *, vectors: bool) -> Block:
    """U, with the values and any V^H as its extras."""
    fresh = [((a.rows.size,), jnp.finfo(a.dtype).dtype), a.result(a.rows, a.cols)][: 1 + vectors]
    routine, tile = Routine.SVD if vectors else Routine.SINGULAR_VALUES, _tiles.general(a.team, 0)
    u, *extras = run(routine, a.team, [a.rows], tile, (a.data,), (), fresh)
    return Block(u, a.rows, a.cols, a.team, tuple(extras))


def _of_square(a: Block, subset: Subset) -> Triplets:
    if a.team.cusolvermp:
        u = _by_cusolvermp(a, vectors=True)
        order, vh = jnp.argsort(-u.extras[0]), a.like(u.extras[1])
        uh, vh = (eigh.select_rows(x, order, subset) for x in (adjoint(a.like(u.data)), vh))
        return adjoint(uh), subset.of(u.extras[0][order]), vh
    w = polar.iterate(a)
    eigenvalues, v = eigh.decompose(-product(w, a, True), Source.AVERAGE, subset)
    # In this order V is gone before U is made, and can use U's memory.
    vh = adjoint(v)
    return product(w, vh, adjoint_b=True), _from_eigenvalues(eigenvalues), vh


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def decompose(a: Block, subset: Subset, complete: bool) -> Triplets:
    """(U, s, V^H). A complete U is square."""
    unit = norms.unit(a)
    r, f = polar.squared(norms.scaled(a, unit))
    u, s, vh = _of_square(r, Subset(0, r.cols) if subset.cols == a.cols else subset)
    u = resize(u, a.rows, a.rows if complete else subset.cols)
    if complete and f:
        u = entries.add_diagonal(u, (jnp.arange(a.rows.size) >= a.cols.size).astype(u.dtype))
    u, vh = qr.reflect(u, f, False) if f else u, resize(vh, subset.cols, a.cols)
    return spoil(u, jnp.isnan(unit)), s * unit, spoil(vh, jnp.isnan(unit))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def values(a: Block, subset: Subset) -> jax.Array:
    unit = norms.unit(a)
    r = polar.squared(norms.scaled(a, unit))[0]
    if a.team.cusolvermp:
        return subset.of(-jnp.sort(-_by_cusolvermp(r, vectors=False).extras[0])) * unit
    negative = -product(polar.iterate(r), r, True)
    return _from_eigenvalues(eigh.values(negative, Source.AVERAGE, subset)) * unit


def reciprocal(s: jax.Array, cutoff: jax.Array | float = 0) -> jax.Array:
    """0 for values that are at most the cutoff."""
    dropped = s <= cutoff
    return jnp.where(dropped, 0, 1 / jnp.where(dropped, 1, s))


@decompose.defjvp
@usual_promotion()
def _(
    subset: Subset, complete: bool, primals: tuple[Block], tangents: tuple[Block]
) -> tuple[Triplets, Triplets]:
    (a,), (da,) = primals, tangents
    tall = a.rows.size > a.cols.size
    if complete and tall:
        raise NotImplementedError(
            "The extra singular vectors of a matrix that is not square have no derivative. Pass "
            "full_matrices=False, or apply jax.lax.stop_gradient to the matrix."
        )
    u, s, vh = found = decompose(a, subset, complete)
    all_u, all_s, all_vh = found if u.cols == a.cols else decompose(a, Subset(0, a.cols), False)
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
    return found, (du, eigh.typed_as(diagonal.real, s), product(together - opposed, all_vh, True))


@values.defjvp
def _(subset: Subset, primals: tuple[Block], tangents: tuple[Block]) -> tuple[jax.Array, jax.Array]:
    return jax.jvp(lambda a: decompose(a, subset, False)[1], primals, tangents)
