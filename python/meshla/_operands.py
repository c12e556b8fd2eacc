"""Checks of what the caller passed. Each error names the fix."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from meshla._grid import Grid, Operand
from meshla._native import DTYPES
from meshla._problem import Source

Precision = str | lax.Precision | None


class SlogdetResult(NamedTuple):
    sign: jax.Array
    logabsdet: jax.Array


def as_operand(x: Any, name: str) -> Operand:
    """A NumPy array stays one, so that it can go to the devices block by block."""
    if isinstance(x, jax.Array):
        return x
    if isinstance(x, np.ndarray | np.generic | int | float | complex):
        return np.asarray(x)
    if hasattr(x, "__jax_array__"):
        return jnp.asarray(x)
    raise TypeError(
        f"{name} must be a JAX or NumPy array, not {type(x).__name__}. Convert it with "
        "jax.numpy.asarray, or a sparse matrix with its toarray method."
    )


def working_dtype(*operands: Operand) -> np.dtype[Any]:
    """The type that jax.numpy.linalg would compute in."""
    dtype = np.dtype(jnp.result_type(*operands))
    if jnp.issubdtype(dtype, jnp.integer) or dtype == np.bool_:
        dtype = np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
    if dtype not in DTYPES:
        raise TypeError(
            f"meshla computes in float32, float64, complex64 or complex128, not {dtype}. Convert "
            "the operands, for example with .astype(jax.numpy.float32)."
        )
    return dtype


def matrix_dtype(a: Operand, *others: Operand) -> np.dtype[Any]:
    """The same, except that a real matrix is not made complex: that would double its memory."""
    dtype = working_dtype(a, *others)
    return dtype if jnp.iscomplexobj(a) else np.finfo(dtype).dtype


def square_size(a: Operand, grid: Grid) -> int:
    if a.ndim != 2:
        advice = " For a batch, use jax.lax.map over its matrices." if a.ndim > 2 else ""
        raise ValueError(f"a must be a square matrix, but its shape is {a.shape}.{advice}")
    p, q = grid.shape if grid.manual else (1, 1)
    shape = (a.shape[0] * p, a.shape[1] * q)
    if shape[0] != shape[1]:
        origin = f" (blocks of {a.shape} with sharding={grid.spec})" if grid.manual else ""
        raise ValueError(f"a must be a square matrix, but its shape is {shape}{origin}.")
    return shape[0]


def source(lower: bool | None) -> Source:
    return Source.FULL if lower is None else Source.LOWER if lower else Source.UPPER


def wants_highest(precision: Precision) -> bool:
    if precision in (None, "default", lax.Precision.DEFAULT):
        return False
    if precision in ("highest", lax.Precision.HIGHEST):
        return True
    raise ValueError(f"precision must be None, 'default' or 'highest', not {precision!r}.")
