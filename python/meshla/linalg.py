"""Linear algebra on sharded matrices, with the names and arguments of JAX's own routines.

Every routine also takes:

- `sharding`: the grid to work on, as a NamedSharding or a PartitionSpec. By default it is the
  matrix's own. Inside `shard_map` it is required.
- `precision`: by default single precision runs on a GPU's tensor cores, with the accuracy of
  float32. "highest" uses plain float32 arithmetic.

A matrix that is not positive definite, or not finite, gives NaN results. So `check_finite`, like
`overwrite_b`, is accepted and ignored, as it is in JAX.
"""

from __future__ import annotations

import jax
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from meshla import _cholesky, _grid, _operands
from meshla._cholesky import CholeskyFactor
from meshla._problem import Routine, Source

__all__ = ["CholeskyFactor", "cho_factor", "cho_solve", "cholesky", "solve"]

_Sharding = NamedSharding | PartitionSpec | None


def _factor(
    a: _grid.Operand,
    others: tuple[_grid.Operand, ...],
    lower: bool | None,
    overwrite_a: bool,
    sharding: _Sharding,
    precision: _operands.Precision,
) -> CholeskyFactor:
    grid = _grid.find_grid(a, sharding, *others)
    plan = _cholesky.make_plan(a, grid, _operands.matrix_dtype(a, *others))
    # Before the matrix is given away.
    for b in others:
        _cholesky.check_sides(b, plan)
    highest = _operands.wants_highest(precision)
    source = _operands.source(lower)
    arrays = _cholesky.factorize(a, plan, Routine.FACTOR, source, highest, overwrite_a)
    return CholeskyFactor(arrays, plan)


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    *,
    check_finite: bool = True,
    assume_a: str = "gen",
    sharding: _Sharding = None,
    precision: _operands.Precision = None,
) -> jax.Array:
    """Solves a @ x = b, where b has the shape (n,) or (n, k). x has b's shape and sharding.

    `assume_a` must be "pos": a is Hermitian positive definite. See `cho_factor` for `lower` and
    `overwrite_a`.
    """
    if assume_a not in ("pos", "positive definite"):
        kind = NotImplementedError if assume_a in ("gen", "sym", "her") else ValueError
        raise kind(
            f"assume_a={assume_a!r} is not available: meshla solves only Hermitian "
            "positive-definite systems so far. Pass assume_a='pos' if yours is one."
        )
    matrix, sides = _operands.as_operand(a, "a"), _operands.as_operand(b, "b")
    overwrite = overwrite_a and matrix is not sides
    return _factor(matrix, (sides,), lower, overwrite, sharding, precision).solve(sides)


def cho_factor(
    a: ArrayLike,
    lower: bool | None = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    sharding: _Sharding = None,
    precision: _operands.Precision = None,
) -> CholeskyFactor:
    """Factors a Hermitian positive-definite matrix.

    Unlike SciPy, this reads both triangles of a, unless `lower` names the one that holds the
    matrix. With `overwrite_a`, outside `jit`, the factor takes over a's memory and a is deleted.
    """
    return _factor(_operands.as_operand(a, "a"), (), lower, overwrite_a, sharding, precision)


def cho_solve(
    factor: CholeskyFactor, b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> jax.Array:
    """Solves a @ x = b, given `cho_factor(a)`. The same as `factor.solve(b)`."""
    if not isinstance(factor, CholeskyFactor):
        raise TypeError(
            f"cho_solve takes the result of meshla.linalg.cho_factor, not a {type(factor).__name__}"
            ". Factor the matrix with that, or give (c, lower) to jax.scipy.linalg.cho_solve."
        )
    return factor.solve(b)


def cholesky(
    a: ArrayLike,
    *,
    upper: bool = False,
    symmetrize_input: bool = True,
    overwrite_a: bool = False,
    sharding: _Sharding = None,
    precision: _operands.Precision = None,
) -> jax.Array:
    """The lower triangle L with a = L @ L^H, or with `upper` its adjoint, sharded as a is.

    It factors (a + a^H) / 2, or without `symmetrize_input` reads only the result's triangle. This
    moves the matrix between devices and back; for solving, `cho_factor` is cheaper.
    """
    matrix = _operands.as_operand(a, "a")
    grid = _grid.find_grid(matrix, sharding)
    plan = _cholesky.make_plan(matrix, grid, _operands.matrix_dtype(matrix))
    routine = Routine.CHOLESKY_UPPER if upper else Routine.CHOLESKY_LOWER
    source = Source.AVERAGE if symmetrize_input else _operands.source(not upper)
    highest = _operands.wants_highest(precision)
    return _cholesky.factorize(matrix, plan, routine, source, highest, overwrite_a)[0]
