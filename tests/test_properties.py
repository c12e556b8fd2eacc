"""LAPACK's acceptance ratios on shapes, tile sizes, grids and types that are drawn from a seed."""

import os
from unittest import mock

import numpy as np
import pytest
from grids import LAYOUTS, fetch
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from matrices import (
    DTYPES,
    LIMIT,
    decomposition_ratio,
    factor_ratio,
    inverse_ratio,
    norm,
    orthogonality_ratio,
    product_ratio,
    random,
    solve_ratio,
    wide,
    with_condition,
    with_singular_values,
)
from meshla import linalg

pytestmark = pytest.mark.one_process


def definite_solve(m, n, dtype, **grid):
    a, b = with_condition(m, dtype, 100), random((m, n), dtype)
    return solve_ratio(a, fetch(linalg.solve(a, b, assume_a="pos", **grid)), b)


def general_solve(m, n, dtype, **grid):
    a, b = with_singular_values((m, m), dtype, 100), random((m, n), dtype)
    return solve_ratio(a, fetch(linalg.solve(a, b, **grid)), b)


def cholesky(m, _, dtype, **grid):
    a = with_condition(m, dtype, 100)
    return factor_ratio(a, fetch(linalg.cholesky(a, **grid)))


def inverse(m, _, dtype, **grid):
    a = with_singular_values((m, m), dtype, 100)
    return inverse_ratio(a, fetch(linalg.inv(a, **grid)))


def lu(m, n, dtype, **grid):
    a = random((m, n), dtype)
    return product_ratio(a, *map(fetch, linalg.lu(a, **grid)))


def qr(m, n, dtype, **grid):
    a = random((m, n), dtype)
    q, r = map(fetch, linalg.qr(a, **grid))
    return np.maximum(product_ratio(a, q, r), orthogonality_ratio(q))


def eigh(m, n, dtype, **grid):
    """Of rank n, if that is less than m."""
    half = wide(random((m, n), dtype))
    a = (half * np.resize([1, -1], n) @ half.conj().T).astype(dtype)
    w, v = map(fetch, linalg.eigh(a, **grid))
    return np.maximum(decomposition_ratio(a, v, w, v.conj().T), orthogonality_ratio(v) / 2)


def svd(m, n, dtype, **grid):
    a = random((m, n), dtype)
    u, s, vh = map(fetch, linalg.svd(a, False, **grid))
    return np.max(
        [decomposition_ratio(a, u, s, vh), *(orthogonality_ratio(x) / 2 for x in (u, vh.T))]
    )


def product(m, n, dtype, **grid):
    a, b = random((m, n), dtype), random((n, m + 1), dtype, 1)
    error = norm(fetch(linalg.matmul(a, b, **grid)) - wide(a) @ b)
    return error / (norm(a) * norm(b) * np.finfo(dtype).eps)


ROUTINES = [definite_solve, general_solve, cholesky, inverse, lu, qr, eigh, svd, product]


@pytest.mark.numerics
@seed(int(os.environ.get("TEST_SEED", "0")))
@settings(max_examples=int(os.environ.get("TEST_EXAMPLES", "16")), deadline=None, database=None)
@given(
    routine=st.sampled_from(ROUTINES),
    shape=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    tile=st.integers(1, 40),
    layout=st.sampled_from(list(LAYOUTS)),
    dtype=st.sampled_from(DTYPES),
)
def test_any_problem_is_accepted(routine, shape, tile, layout, dtype):
    with mock.patch.dict(os.environ, MESHLA_TILE_SIZE=str(tile)):
        assert routine(*shape, dtype, sharding=LAYOUTS[layout].sharding) < LIMIT
