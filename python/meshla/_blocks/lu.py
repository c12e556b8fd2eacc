"""The LU factor, whose extras are (info, sign, log |det|, row order), and what is done with it."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from meshla import _tiles
from meshla._blocks import entries, products
from meshla._blocks.block import Block
from meshla._blocks.operation import Operation, column_operation
from meshla._blocks.products import Triangle, product, resize
from meshla._problem import NOTHING, Routine, run

_L, _U = Triangle(upper=False, unit=True), Triangle(upper=True)


def _tile(a: Block) -> int:
    return _tiles.lu(a.team, a.rows.size, a.cols.size)


def _factor(routine: Routine, a: Block) -> tuple[jax.Array, ...]:
    vectors = [((a.rows.size,), jnp.int32), ((min(a.rows.size, a.cols.size),), a.dtype)]
    return run(routine, a.team, (a.rows, a.cols), _tile(a), (a.data,), (), vectors)


@Operation
def factor(a: Block) -> Block:
    data, order, pivots = _factor(Routine.LU_FACTOR, a)
    sizes = jnp.abs(pivots)
    rows = jnp.where((sizes == 0) | ~jnp.isfinite(sizes), jnp.arange(len(sizes)), len(sizes))
    info = ((rows.min(initial=len(sizes)) + 1) % (len(sizes) + 1)).astype(jnp.int32)
    singular = (sizes == 0).any()
    sign = jnp.sign(jnp.prod(jnp.sign(pivots)))
    logarithm = jnp.where(singular, -jnp.inf, jnp.log(sizes).sum())
    return Block(
        data, a.rows, a.cols, a.team, (info, jnp.where(singular, 0, sign), logarithm, order)
    )


factor.tangent(lambda f, a, da: da)


@column_operation
def solve(b: Block, f: Block, *, adjoint: bool = False) -> Block:
    dimensions, read = (f.rows, NOTHING, b.cols), (f.data, f.extras[-1])
    (data,) = run(Routine.LU_SOLVE, f.team, dimensions, _tile(f), (b.data,), read, adjoint=adjoint)
    return b.like(data)


products.define_solver_rules(solve)


@Operation
def invert(f: Block) -> Block:
    (data,) = run(Routine.LU_INVERT, f.team, [f.rows], _tile(f), (f.data,), f.extras[-1:])
    return f.like(data)


_log_determinant_change = products.define_inverse_rules(invert, hermitian=False)


def slogdet(f: Block) -> tuple[jax.Array, jax.Array]:
    _, sign, logarithm, _ = f.extras
    change = _log_determinant_change(f).data
    turn = jnp.exp(1j * change.imag) if jnp.iscomplexobj(change) else 1
    return sign * turn, logarithm + change.real


@Operation
def _packed(a: Block) -> Block:
    """L and U in one matrix, as getrf leaves them. Its one extra is the row order."""
    data, order, _ = _factor(Routine.LU_EXPLICIT, a)
    if a.cols.size == 0:
        order = jnp.arange(a.rows.size, dtype=jnp.int32)
    return Block(data, a.rows, a.cols, a.team, (order,))


def _unpack(both: Block) -> tuple[Block, Block]:
    k = min(both.rows, both.cols)
    plain = both.like(both.data)
    lower = entries.triangle(resize(plain, both.rows, k), False, 0)
    upper = entries.triangle(resize(plain, k, both.cols), True)
    return entries.add_diagonal(lower, jnp.ones((), both.dtype)), upper


@_packed.tangent
def _(both: Block, a: Block, da: Block) -> Block:
    lower, upper = _unpack(both)
    k, da = lower.cols, products.permute(da, both.extras[0])
    # With F = L1^-1 dA11 U1^-1, the square parts have dL = L tril(F, -1) and dU = triu(F) U.
    if a.rows.size >= a.cols.size:
        x = products.divide_by_triangle(da, upper, _U)
        f = products.solve_triangular(resize(x, k, k), resize(lower, k, k), part=_L)
        f = entries.triangle(f, True)
        d_lower, d_upper = x - product(lower, f), resize(product(f, upper), a.rows, k)
    else:
        y = products.solve_triangular(da, lower, part=_L)
        f = products.divide_by_triangle(resize(y, k, k), resize(upper, k, k), _U)
        f = entries.triangle(f, False, 0)
        d_lower, d_upper = resize(product(lower, f), k, a.cols), y - product(f, upper)
    return entries.triangle(d_lower, False, 0) + entries.triangle(d_upper, True)


def explicit(a: Block, permute_l: bool) -> tuple[Block, ...]:
    """(P, L, U) with A = P L U, or (P L, U)."""
    both = _packed(a)
    (order,), (lower, upper) = both.extras, _unpack(both)
    if permute_l:
        return products.permute(lower, order, inverse=True), upper
    p = Block(a.data, a.rows, a.rows, a.team)
    i, j = entries.indices(p)
    ones = jnp.append(order, -1)[jnp.minimum(j, len(order))] == i
    return p.like(ones.astype(jnp.finfo(a.dtype).dtype)), lower, upper
