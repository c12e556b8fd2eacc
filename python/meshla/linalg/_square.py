"""Cholesky, LU and triangular systems."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from meshla import _operands, _sites
from meshla._blocks import cholesky as _cholesky
from meshla._blocks import lu as _lu
from meshla._blocks import products, refine
from meshla._blocks.block import Block
from meshla._factors import CholeskyFactor, LUFactor, on_columns, transposed
from meshla._grid import Sharding
from meshla._operands import Engine, Precision, SlogdetResult, as_matrix, as_operand
from meshla._problem import Source
from meshla._spread import Result, spread

_KINDS = {"general": "gen", "symmetric": "sym", "hermitian": "her", "positive definite": "pos"}


def _factor(a: Block, *, dtype: Any, kind: str, source: Source = Source.FULL) -> list[Block]:
    a = a.astype(dtype)
    if kind == "pos":
        return [_cholesky.factor(a, source=source)]
    return [_lu.factor(products.mirrored(a, source, conjugate=kind == "her"))]


def _solve_refined(a: Block, b: Block, *, dtype: Any, kind: str, source: Source) -> list[Block]:
    a = products.mirrored(a.astype(dtype), source, conjugate=kind != "sym")
    narrow = refine.narrow_factor(a, kind == "pos")
    return [on_columns(transposed(refine.solve, 0, definite=kind == "pos"), b, a, narrow)]


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    *,
    check_finite: bool = True,
    assume_a: str = "gen",
    refine: bool = False,
    sharding: Sharding = None,
    precision: Precision = None,
    engine: Engine = None,
) -> jax.Array:
    """Solves a @ x = b, where b has the shape (n,) or (n, k). x has b's shape and sharding.

    `assume_a` is "pos" for a Hermitian positive-definite matrix, and "gen", "sym" or "her" for LU.
    See `cho_factor` for `lower` and `overwrite_a`. With `refine`, a double-precision system is
    factored in single precision and refined, or factored again in double if that does not converge.
    """
    _operands.check_choice("assume_a", assume_a, (*_KINDS.values(), *_KINDS))
    kind = _KINDS.get(assume_a, assume_a)
    matrix, sides = as_matrix(a, "a"), as_operand(b, "b")
    site, form = _sites.plan_square(matrix, sharding, precision, sides, engine=engine)
    # Before the matrix is given away.
    sides_form = _sites.sides_form(site, sides, form.rows)
    same_batch = _operands.batch_shape(matrix, sides) == sides.shape[:-2]
    dtype = _operands.matrix_dtype(matrix, sides)
    source = Source.FULL if kind == "gen" else _operands.source(lower)
    options: dict[str, Any] = {"dtype": dtype, "kind": kind, "source": source}
    if not refine:
        overwrite = overwrite_a and matrix is not sides
        factor_type = CholeskyFactor if kind == "pos" else LUFactor
        return factor_type._make(_factor, matrix, site, form, overwrite, **options).solve(sides)
    if jnp.finfo(dtype).bits != 64:
        raise TypeError(
            f"refine=True is for float64 and complex128, not {dtype}. Drop it, or convert the "
            "operands; JAX needs jax.config.update('jax_enable_x64', True) for those types."
        )
    result = _sites.like_sides(site, sides, sides_form, same_batch)
    operands = [(matrix, form), (sides, sides_form)]
    return spread(_solve_refined, site, operands, [result], **options)[0]


def cho_factor(
    a: ArrayLike,
    lower: bool | None = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    sharding: Sharding = None,
    precision: Precision = None,
    engine: Engine = None,
) -> CholeskyFactor:
    """Factors a Hermitian positive-definite matrix.

    Unlike SciPy, this reads both triangles of a, unless `lower` names the one that holds the
    matrix. With `overwrite_a`, outside `jit`, the factor takes over a's memory and a is deleted.
    """
    matrix = as_matrix(a, "a")
    site, form = _sites.plan_square(matrix, sharding, precision, engine=engine)
    dtype, source = _operands.matrix_dtype(matrix), _operands.source(lower)
    return CholeskyFactor._make(
        _factor, matrix, site, form, overwrite_a, dtype=dtype, kind="pos", source=source
    )


def lu_factor(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    sharding: Sharding = None,
    precision: Precision = None,
    engine: Engine = None,
) -> LUFactor:
    """Factors a square matrix with partial pivoting. See `cho_factor` for `overwrite_a`."""
    matrix = as_matrix(a, "a")
    site, form = _sites.plan_square(matrix, sharding, precision, engine=engine)
    dtype = _operands.matrix_dtype(matrix)
    return LUFactor._make(_factor, matrix, site, form, overwrite_a, dtype=dtype, kind="gen")


def _check_factor(factor: object, expected: type, prefix: str) -> None:
    if not isinstance(factor, expected):
        raise TypeError(
            f"{prefix}_solve takes the result of meshla.linalg.{prefix}_factor, not a "
            f"{type(factor).__name__}. Factor the matrix with that, or give JAX's factors to "
            f"jax.scipy.linalg.{prefix}_solve."
        )


def cho_solve(
    factor: CholeskyFactor, b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> jax.Array:
    """Solves a @ x = b, given `cho_factor(a)`. The same as `factor.solve(b)`."""
    _check_factor(factor, CholeskyFactor, "cho")
    return factor.solve(b)


def lu_solve(
    factor: LUFactor,
    b: ArrayLike,
    trans: int | str = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> jax.Array:
    """Solves a @ x = b, given `lu_factor(a)`. The same as `factor.solve(b, trans)`."""
    _check_factor(factor, LUFactor, "lu")
    return factor.solve(b, trans)


def slogdet(
    a: ArrayLike,
    *,
    method: str | None = None,
    sharding: Sharding = None,
    precision: Precision = None,
    engine: Engine = None,
) -> SlogdetResult:
    """The sign of det(a) and the logarithm of its magnitude; (0, -inf) if a is singular.

    It uses LU for either of JAX's methods.
    """
    _operands.check_choice("method", method, (None, "lu", "qr"))
    return lu_factor(a, sharding=sharding, precision=precision, engine=engine).slogdet()


def inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    sharding: Sharding = None,
    precision: Precision = None,
    engine: Engine = None,
) -> jax.Array:
    """The inverse, sharded as a is. For a positive-definite a, `cho_factor(a).inv()` is faster."""
    matrix = as_matrix(a, "a")
    result = _sites.like_matrix(
        _sites.plan_square(matrix, sharding, precision, engine=engine)[0], matrix
    )
    factor = lu_factor(matrix, overwrite_a, sharding=sharding, precision=precision, engine=engine)
    return factor._inverse(True, result)


def _explicit_cholesky(a: Block, *, dtype: Any, **options: Any) -> list[Block]:
    return [_cholesky.explicit(a.astype(dtype), **options)]


def cholesky(
    a: ArrayLike,
    *,
    upper: bool = False,
    symmetrize_input: bool = True,
    overwrite_a: bool = False,
    sharding: Sharding = None,
    precision: Precision = None,
    engine: Engine = None,
) -> jax.Array:
    """The lower triangle L with a = L @ L^H, or with `upper` its adjoint, sharded as a is.

    It factors (a + a^H) / 2, or without `symmetrize_input` reads only the result's triangle. This
    moves the matrix between devices and back; for solving, `cho_factor` is cheaper.
    """
    matrix = as_matrix(a, "a")
    site, form = _sites.plan_square(matrix, sharding, precision, engine=engine)
    dtype, result = _operands.matrix_dtype(matrix), _sites.like_matrix(site, matrix)
    source = Source.AVERAGE if symmetrize_input else _operands.source(not upper)
    donate = overwrite_a and isinstance(matrix, jax.Array) and matrix.dtype == dtype
    options: dict[str, Any] = {"dtype": dtype, "source": source, "upper": bool(upper)}
    return spread(_explicit_cholesky, site, [(matrix, form)], [result], donate, **options)[0]


def _explicit_lu(a: Block, *, dtype: Any, permute_l: bool) -> tuple[Block, ...]:
    return _lu.explicit(a.astype(dtype), permute_l)


def lu(
    a: ArrayLike,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    sharding: Sharding = None,
    precision: Precision = None,
    engine: Engine = None,
) -> tuple[jax.Array, ...]:
    """(p, l, u) with a = p @ l @ u for an m x n matrix, or with `permute_l` (p @ l, u).

    This moves the matrix between devices and back, and ignores `overwrite_a`. For solving,
    `lu_factor` is cheaper.
    """
    matrix = as_matrix(a, "a")
    site = _sites.find_site(matrix, sharding, precision, engine=engine)
    site = _sites.for_factoring(site, *_sites.whole_shape(matrix, site.grid))
    operand, results = (
        (matrix, _sites.matrix_form(site, matrix)),
        [Result()] * (3 - bool(permute_l)),
    )
    dtype = _operands.matrix_dtype(matrix)
    return tuple(spread(_explicit_lu, site, [operand], results, dtype=dtype, permute_l=permute_l))


def _solve_triangular(t: Block, b: Block, *, trans: int, part: products.Triangle) -> list[Block]:
    return [on_columns(transposed(products.solve_triangular, trans, part=part), b, t)]


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    *,
    check_finite: bool = True,
    sharding: Sharding = None,
    precision: Precision = None,
) -> jax.Array:
    """Solves a @ x = b, reading one triangle of a, which is neither copied nor moved.

    `trans` is 0 or "N" for a, 1 or "T" for its transpose, and 2 or "C" for its adjoint.
    """
    matrix, sides = as_matrix(a, "a"), as_operand(b, "b")
    site = _sites.find_site(matrix, sharding, precision, sides)
    _sites.square_size(matrix, site.grid)
    _operands.working_dtype(matrix, sides)
    form = _sites.matrix_form(site, matrix)
    sides_form = _sites.sides_form(site, sides, form.rows)
    same_batch = _operands.batch_shape(matrix, sides) == sides.shape[:-2]
    return spread(
        _solve_triangular,
        site,
        [(matrix, form), (sides, sides_form)],
        [_sites.like_sides(site, sides, sides_form, same_batch)],
        trans=_operands.transposition(trans),
        part=products.Triangle(not lower, bool(unit_diagonal)),
    )[0]
