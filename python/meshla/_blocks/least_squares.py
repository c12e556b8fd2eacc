"""Least squares through the QR factor of a tall matrix A, whose pseudo-inverse is R^-1 Q^H."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from meshla._blocks import entries, qr
from meshla._blocks.block import Block
from meshla._blocks.operation import column_operation
from meshla._blocks.products import product, solve_triangular
from meshla._problem import Dimension

_ITERATIONS = 3


@column_operation
def solve(b: Block, f: Block, *, adjoint: bool) -> Block:
    """A^+ b, or the shortest x with A^H x = b."""
    r = qr.form_r(f)
    if adjoint:
        y = solve_triangular(b, r, part=qr.UPPER, adjoint=True)
        return qr.apply_q(y, f, cols=f.cols, adjoint=False)
    return solve_triangular(qr.apply_q(b, f, cols=f.cols, adjoint=True), r, part=qr.UPPER)


@column_operation
def residual(b: Block, f: Block) -> Block:
    """b - A A^+ b"""
    c = qr.reflect(b, f, True)
    return qr.reflect(entries.keep(c, entries.indices(c)[0] >= f.cols.size), f, False)


solve.adjoint(lambda g, b, f, adjoint: solve(g, f, adjoint=not adjoint))
residual.adjoint(lambda g, b, f: residual(g, f))


# These rules never form Q.
@solve.tangent
def _(x: Block, b: Block, f: Block, db: Block, da: Block | None, *, adjoint: bool) -> Block:
    if da is None:
        return solve(db, f, adjoint=adjoint)
    direct = db - product(da, x, adjoint)
    if adjoint:
        return solve(direct, f, adjoint=True) + residual(product(da, solve(x, f, adjoint=False)), f)
    return solve(
        direct + solve(product(da, residual(b, f), True), f, adjoint=True), f, adjoint=False
    )


@residual.tangent
def _(r: Block, b: Block, f: Block, db: Block, da: Block | None) -> Block:
    if da is None:
        return residual(db, f)
    direct = residual(db - product(da, solve(b, f, adjoint=False)), f)
    return direct - solve(product(da, r, True), f, adjoint=True)


def _norm(apply: Any, x: Block) -> jax.Array:
    """A lower bound on an operator's 2-norm, by the power method."""

    def step(state: tuple[Block, jax.Array], adjoint: bool) -> tuple[Block, jax.Array]:
        y = apply(state[0], adjoint)
        length = jnp.sqrt(entries.total((jnp.abs(y.data) ** 2).sum(), y.team))
        return y * (1 / length), length

    first = step((x, jnp.ones(())), False)
    return lax.fori_loop(0, _ITERATIONS, lambda _, s: step(step(s, True), False), first)[1]


def rank(f: Block, one: Dimension, rcond: jax.Array) -> jax.Array:
    """The number of columns, or less if a singular value is at most rcond times the largest."""
    full = f.cols.size
    if full == 0:
        return jnp.zeros((), jnp.int32)
    r = qr.form_r(lax.stop_gradient(f))
    r = r * (1 / entries.total(jnp.abs(r.data).max(), r.team))
    x = Block(r.data, r.rows, one, r.team)
    i, j = entries.indices(x)
    x = x.like(jnp.where((i < full) & (j == 0), jnp.sin(1.0 + i * (i % 4099)), 0).astype(r.dtype))

    least = rcond * _norm(lambda y, adjoint: product(r, y, adjoint), x)
    inverse = _norm(lambda y, adjoint: solve_triangular(y, r, part=qr.UPPER, adjoint=adjoint), x)
    # R's diagonal may hide a small singular value, but never shows one that is not there.
    shown = (jnp.abs(entries.diagonal(r)) > least).sum(dtype=jnp.int32)
    return jnp.minimum(shown, full - (~(1 / inverse > least)).astype(jnp.int32))
