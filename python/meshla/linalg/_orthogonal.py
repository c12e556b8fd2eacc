"""QR and least squares."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from meshla import _operands, _sites
from meshla._blocks import entries, least_squares, products
from meshla._blocks import qr as _qr
from meshla._blocks.block import Block, spoil
from meshla._factors import QRFactor, on_columns
from meshla._grid import Operand, Sharding
from meshla._operands import Precision, QRResult, as_matrix
from meshla._problem import Dimension
from meshla._spread import Form, Result, Site, spread


def _plan(a: Operand, sharding: Sharding, precision: Precision) -> tuple[Site, Form]:
    site = _sites.find_site(a, sharding, precision)
    site = _sites.for_factoring(site, *_sites.whole_shape(a, site.grid))
    return site, _sites.matrix_form(site, a)


def _factor(a: Block, *, dtype: Any) -> list[Block]:
    return [_qr.factor(a.astype(dtype))]


def qr_factor(
    a: ArrayLike,
    overwrite_a: bool = False,
    *,
    sharding: Sharding = None,
    precision: Precision = None,
) -> QRFactor:
    """Factors an m x n matrix without forming Q. See `cho_factor` for `overwrite_a`."""
    matrix = as_matrix(a, "a")
    site, form = _plan(matrix, sharding, precision)
    dtype = _operands.matrix_dtype(matrix)
    return QRFactor._make(_factor, matrix, site, form, overwrite_a, dtype=dtype)


def _explicit(a: Block, *, dtype: Any, mode: str) -> list[Block]:
    f = _qr.factor(a.astype(dtype))
    inner = f.rows if mode == "complete" else _qr.inner(f)
    r = products.resize(_qr.form_r(f), inner, f.cols)
    return [r] if mode == "r" else [_qr.form_q(f, cols=inner), r]


def qr(
    a: ArrayLike, mode: str = "reduced", *, sharding: Sharding = None, precision: Precision = None
) -> QRResult | jax.Array:
    """(Q, R) with a = Q @ R, with LAPACK's signs.

    For an m x n matrix Q has min(m, n) columns, or m if `mode` is "complete". "r" gives R alone.
    """
    _operands.check_choice("mode", mode, ("reduced", "complete", "r"))
    matrix = as_matrix(a, "a")
    site, form = _plan(matrix, sharding, precision)
    results, dtype = [Result()] * (1 if mode == "r" else 2), _operands.matrix_dtype(matrix)
    factors = spread(_explicit, site, [(matrix, form)], results, dtype=dtype, mode=mode)
    return factors[0] if mode == "r" else QRResult(*factors)


def _fit(a: Block, b: Block, rcond: jax.Array, *, dtype: Any, one: Dimension) -> list[Any]:
    wide = a.rows.size < a.cols.size
    f = _qr.factor(products.adjoint(a.astype(dtype)) if wide else a.astype(dtype))
    rank = least_squares.rank(f, one, rcond)
    failed = rank < f.cols.size
    x = on_columns(lambda *blocks: least_squares.solve(*blocks, adjoint=wide), b, f)
    r = b.astype(x.dtype) * 0 if wide else on_columns(least_squares.residual, b, f)
    squares = spoil(r.like((r.data * r.data.conj()).real), failed)
    return [spoil(x, failed), entries.column_sums(squares), rank]


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    rcond: float | None = None,
    *,
    numpy_resid: bool = False,
    sharding: Sharding = None,
    precision: Precision = None,
) -> tuple[jax.Array, jax.Array, jax.Array, None]:
    """(x, squared residual norms, rank, None), where x is the shortest that minimises |b - a @ x|.

    a must have full rank: no singular value at most `rcond` times the largest, by default
    eps * max(m, n). Otherwise x and the residuals are NaN, and the rank is less than min(m, n) but
    only an estimate. With `numpy_resid` the residuals are empty unless m > n.
    """
    matrix, sides = as_matrix(a, "a"), _operands.as_operand(b, "b")
    site = _sites.find_site(matrix, sharding, precision, sides)
    m, n = _sites.whole_shape(matrix, site.grid)
    site = _sites.for_factoring(site, max(m, n), min(m, n))
    form, dtype = _sites.matrix_form(site, matrix), _operands.matrix_dtype(matrix, sides)
    sides_form = _sites.sides_form(site, sides, form.rows)
    _operands.batch_shape(matrix, sides)
    eps = np.finfo(dtype).eps
    limit = jnp.asarray(eps * max(m, n) if rcond is None else rcond, eps.dtype)
    x, residuals, rank = spread(
        _fit,
        site,
        [(matrix, form), (sides, sides_form), (jnp.where(limit < 0, eps, limit), Form(rank=0))],
        [_sites.like_sides(site, sides, sides_form, False), Result(), Result()],
        dtype=dtype,
        one=_sites.thin_dimension(site, 1),
    )
    return x, residuals[..., :0] if numpy_resid and m <= n else residuals, rank, None
