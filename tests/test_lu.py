"""LU, inverses and triangular solves, by LAPACK's matrix kinds and ratios."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from grids import LAYOUTS, MAIN, TILE, affordable, among, fetch, table
from matrices import (
    DTYPES,
    LIMIT,
    general_kinds,
    inverse_ratio,
    product_ratio,
    random,
    solve_ratio,
    wide,
    with_condition,
    with_singular_values,
)
from meshla import linalg

OPERATORS = {"N": lambda a: a, "T": np.transpose, "C": lambda a: a.conj().T}


@pytest.fixture(autouse=True)
def _small_tiles(tile):
    tile(TILE)


@pytest.mark.numerics
@pytest.mark.parametrize(("name", "dtype"), table(["1x1", "2x2"]))
def test_lapack_kinds(name, dtype):
    layout, n = LAYOUTS[name], 120
    for kind, a in affordable(general_kinds((n, n), dtype), name, dtype):
        factor = linalg.lu_factor(layout.put(a))
        assert factor.info == 0, kind
        assert inverse_ratio(a, fetch(factor.inv())) < LIMIT, kind
        for shape, trans in [((n,), "N"), ((n, 39), "C")]:
            b = (OPERATORS[trans](wide(a)) @ random(shape, dtype)).astype(dtype)
            x = fetch(linalg.lu_solve(factor, layout.put_rows(b), trans))
            assert solve_ratio(OPERATORS[trans](a), x, b) < LIMIT, (kind, trans)


@pytest.mark.numerics
@pytest.mark.parametrize("shape", [(48, 48), (150, 31), (37, 60), (1, 5)])
@pytest.mark.parametrize("name", among("1x1", "2x2", "2x3", "8x1"))
def test_explicit_factors_are_lapacks(name, shape):
    layout, a = LAYOUTS[name], random(shape, "complex128")
    found = [fetch(x) for x in linalg.lu(a, sharding=layout.sharding)]
    for x, expected in zip(found, scipy.linalg.lu(a), strict=True):
        np.testing.assert_allclose(x, expected, atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_explicit_factors_of_each_kind(dtype):
    for kind, a in general_kinds((72, 48), dtype).items():
        permuted, upper = map(fetch, linalg.lu(MAIN.put(a), permute_l=True))
        assert product_ratio(a, permuted, upper) < LIMIT, kind


@pytest.mark.numerics
@pytest.mark.parametrize("dtype", DTYPES)
def test_tiles_wider_than_a_kernel_block(dtype, tile):
    tile(600)
    n = 1404
    a, b = with_singular_values((n, n), dtype, 1e3), random((n, 700), dtype)
    factor = linalg.lu_factor(MAIN.put(a))
    peer = scipy.linalg.lu_factor(a)
    for code, trans in [(0, "N"), (2, "C")]:
        ours, theirs = fetch(factor.solve(b, trans)), scipy.linalg.lu_solve(peer, b, code)
        matrix = OPERATORS[trans](a)
        assert solve_ratio(matrix, ours, b) < 3 * solve_ratio(matrix, theirs, b)
    assert inverse_ratio(a, fetch(factor.inv())) < LIMIT / 100
    definite = with_condition(n, dtype, 1e3)
    assert inverse_ratio(definite, fetch(linalg.cho_factor(MAIN.put(definite)).inv())) < LIMIT / 100


@pytest.mark.numerics
@pytest.mark.parametrize("n", [1, 3, 37])
@pytest.mark.parametrize("name", among("1x1", "2x3", "4x2-explicit", "8x1"))
def test_sizes_that_the_grid_does_not_divide(name, n, tile):
    tile(TILE // 3)
    a, b = random((n, n), "complex128"), random((n, 5), "complex128")
    factor = linalg.lu_factor(a, sharding=LAYOUTS[name].sharding)
    assert solve_ratio(a.T, fetch(factor.solve(b, trans=1)), b) < LIMIT
    assert inverse_ratio(a, fetch(factor.inv())) < LIMIT
    np.testing.assert_allclose(factor.slogdet(), np.linalg.slogdet(a), rtol=1e-12)


def test_sign_of_the_determinant():
    for seed in range(6):
        a = random((48, 48), "float64", seed)
        np.testing.assert_allclose(linalg.slogdet(MAIN.put(a)), np.linalg.slogdet(a), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_singular_and_broken_matrices(dtype):
    n = 120
    good, b = with_singular_values((n, n), dtype), MAIN.put_rows(random(n, dtype))
    for column in [0, n // 2, n - 1]:
        a = good.copy()
        a[:, column] = 0
        factor = linalg.lu_factor(MAIN.put(a))
        assert {int(shard.data) for shard in factor.info.addressable_shards} == {column + 1}
        assert tuple(factor.slogdet()) == (0, -np.inf)
        assert np.isnan(fetch(factor.solve(b))).all()
        assert np.isnan(fetch(factor.inv())).all()
    for i, j, value in [
        (0, 0, np.nan),
        (3, 99, np.nan),
        (119, 3, np.inf),
        (slice(None), 7, np.nan),
    ]:
        a = good.copy()
        a[i, j] = value
        factor = linalg.lu_factor(MAIN.put(a))
        assert factor.info != 0
        assert np.isnan(fetch(factor.solve(b))).all()
    assert solve_ratio(good, fetch(linalg.solve(MAIN.put(good), b)), fetch(b)) < LIMIT


@pytest.mark.parametrize("assume_a", ["sym", "hermitian"])
def test_a_named_triangle_is_mirrored(assume_a):
    half, b = np.tril(random((48, 48), "complex128"), -1), random(48, "complex128")
    a = half + np.eye(48) + (half.T if assume_a == "sym" else half.conj().T)
    given = MAIN.put(np.where(np.tri(48, dtype=bool), a, np.nan))
    assert solve_ratio(a, fetch(linalg.solve(given, b, lower=True, assume_a=assume_a)), b) < LIMIT


@pytest.mark.parametrize("name", among("1x1", "2x2", "2x3"))
def test_triangular_options(name):
    layout, n = LAYOUTS[name], 61
    full = random((n, n), "complex128") / n + 2j * np.eye(n)
    options = itertools.product([True, False], OPERATORS, [(n,), (n, 39)])
    for i, (lower, trans, shape) in enumerate(options):
        unit, b = i % 3 == 0, random(shape, "complex128")
        inside = np.tri(n, k=-unit, dtype=bool) if lower else np.tri(n, k=-unit, dtype=bool).T
        a = np.where(inside, full, np.nan)
        x = linalg.solve_triangular(a, b, trans, lower, unit, sharding=layout.sharding)
        triangle = np.where(inside, full, 0) + unit * np.eye(n)
        assert solve_ratio(OPERATORS[trans](triangle), fetch(x), b) < LIMIT, (lower, trans, unit)


@pytest.mark.parametrize(("assume_a", "dtype"), [("pos", "float64"), ("gen", "complex128")])
def test_refinement_reaches_double_precision_or_falls_back(assume_a, dtype):
    n = 120
    b = random((n, 3), dtype) * [1, 1e-60, 1e60]
    # The last three are beyond single precision.
    for condition, scale in [(1e3, 1), (1e12, 1), (10, 1e100), (10, 1e-100)]:
        if assume_a == "pos":
            a = scale * with_condition(n, dtype, condition)
        else:
            a = scale * with_singular_values((n, n), dtype, condition)
        x = linalg.solve(MAIN.put(a), b, assume_a=assume_a, refine=True)
        assert solve_ratio(a, fetch(x), b) < 4, (condition, scale)
    singular = MAIN.put(np.zeros((n, n), dtype))
    assert np.isnan(fetch(linalg.solve(singular, b, assume_a=assume_a, refine=True))).all()
