"""The SVD and the polar decomposition, by LAPACK's spectra and ratios."""

import functools
import os

import jax
import numpy as np
import pytest
import scipy.linalg
from grids import LAYOUTS, MAIN, TILE, affordable, among, fetch
from matrices import (
    DTYPES,
    SPECTRAL_LIMIT,
    decomposition_ratio,
    orthogonality_ratio,
    random,
    rectangular_kinds,
    wide,
    with_singular_values,
)
from meshla import linalg
from meshla._native import Device
from meshla._native.table import tuning
from meshla._ops import polar

SHAPES = {"float32": (72, 72), "float64": (120, 48), "complex64": (48, 72), "complex128": (48, 48)}
CASES = [(name, dtype) for name in among("2x2") or ["1x1"] for dtype in DTYPES] + [
    (name, DTYPES[i]) for i, name in enumerate(among("rows", "2x3", "4x2-explicit", "8x1"))
]


@pytest.fixture(autouse=True)
def _small_tiles(tile):
    tile(TILE)


def check(a, found, kind="", limit=SPECTRAL_LIMIT):
    u, s, vh = map(fetch, found)
    k = min(a.shape)
    assert (u.dtype, s.dtype, vh.dtype, s.shape) == (a.dtype, a.real.dtype, a.dtype, (k,))
    assert (s[1:] <= s[:-1]).all(), kind
    assert not np.signbit(s).any(), kind
    assert decomposition_ratio(a, u[:, :k], s, vh[:k]) < limit, kind
    assert orthogonality_ratio(u) / 2 < limit, kind
    assert orthogonality_ratio(vh.T) / 2 < limit, kind
    return u.shape, vh.shape


@pytest.mark.numerics
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_lapack_spectra(name, dtype):
    m, n = shape = SHAPES[dtype]
    full = name != "2x2"
    for kind, a in affordable(rectangular_kinds(shape, dtype), name, dtype):
        shapes = check(a, linalg.svd(LAYOUTS[name].put(a), full), kind)
        assert shapes == (((m, m), (n, n)) if full else ((m, min(shape)), (min(shape), n)))


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (31, 29)])
def test_sizes_that_the_grid_does_not_divide(shape):
    a, layout = random(shape, "float64"), LAYOUTS.get("2x3", MAIN)
    assert check(a, linalg.svd(a, sharding=layout.sharding)) == (shape[:1] * 2, shape[1:] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_as_accurate_as_lapack(dtype, tile):
    tile(96)
    kinds = rectangular_kinds((312, 312), dtype)
    kinds = {kind: kinds[kind] for kind in ["random", "geometric", "triangle", "kernel"]}
    lapacks = [(a, *scipy.linalg.svd(a)) for a in kinds.values()]
    worst = max(max(decomposition_ratio(*x), orthogonality_ratio(x[1]) / 2) for x in lapacks)
    # cuSOLVERMp's complex128 SVD has about 90 times LAPACK's error.
    allowed = 150 if os.environ.get("TEST_ENGINE") == "cusolvermp" else 2
    for kind, a in kinds.items():
        check(a, linalg.svd(MAIN.put(a)), kind, allowed * worst)


def test_values_alone_and_subsets():
    a = random((48, 60), "float64")
    expected = np.linalg.svd(a, compute_uv=False)
    found = linalg.svd(MAIN.put(a), compute_uv=False)
    np.testing.assert_allclose(fetch(found), expected, atol=1e-13)
    u, s, vh = map(fetch, linalg.svd(MAIN.put(a), subset_by_index=(1, 6)))
    np.testing.assert_allclose(s, expected[1:6], atol=1e-13)
    np.testing.assert_allclose(u.T @ a @ vh.T, np.diag(s), atol=1e-13)


@pytest.mark.numerics
def test_a_small_matrix_on_one_device(monkeypatch):
    """JAX's own call computes these."""
    monkeypatch.delenv("MESHLA_TILE_SIZE")

    @jax.jit
    def forms(a):
        part = linalg.svd(a, subset_by_index=(1, 4))
        return linalg.svd(a), linalg.svd(a.T, False), part, linalg.svd(a, compute_uv=False)

    for kind, a in rectangular_kinds((20, 12), "complex128").items():
        full, thin, part, values = forms(a)
        assert check(a, full, kind) == ((20, 20), (12, 12))
        assert check(a.T, thin, kind) == ((12, 12), (12, 20))
        np.testing.assert_allclose(values, full.S, rtol=0, atol=1e-14 * full.S[0])
        for found, expected in zip(part, (full.U[:, 1:4], full.S[1:4], full.Vh[1:4]), strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-14 * abs(expected).max())
    assert all(np.isnan(x).all() for x in jax.tree.leaves(forms(a * np.inf)))


@pytest.mark.parametrize(("dtype", "shape"), [("float32", (45, 45)), ("complex64", (60, 35))])
def test_single_precision_through_a_double_gram_matrix(dtype, shape, monkeypatch):
    """As a GPU takes a middle size, and for a user who has not turned on double precision."""
    monkeypatch.delenv("MESHLA_TILE_SIZE")
    limits = tuning(Device.CUDA)._replace(gram_svd=range(33, 64))
    monkeypatch.setattr("meshla._ops.svd.tuning", lambda device: limits)
    kinds = rectangular_kinds(shape, dtype)
    kinds |= {"ones": np.ones(shape, dtype), "fading": with_singular_values(shape, dtype, 1e12)}
    a, eps = np.stack([*kinds.values()]), np.finfo(dtype).eps

    @jax.jit
    def forms(a):
        part = linalg.svd(a[-1], subset_by_index=(1, 4))
        return jax.vmap(linalg.svd)(a), linalg.svd(a, compute_uv=False), part

    jax.config.update("jax_enable_x64", False)
    try:
        lowered = forms.lower(a)
        full, *rest = lowered.compile()(a)
    finally:
        jax.config.update("jax_enable_x64", True)
    assert "f64" in lowered.as_text()
    values, (u, s, vh) = jax.tree.map(fetch, rest)
    # A tall matrix is first reduced by QR, whose error `check` covers.
    square = a if shape[0] == shape[1] else fetch(linalg.qr(a, "r"))
    for i, kind in enumerate(kinds):
        check(a[i], [x[i] for x in full], kind, limit=3)
        expected = np.linalg.svdvals(wide(square[i]))
        np.testing.assert_allclose(values[i], expected, rtol=0, atol=eps * expected[0])
    np.testing.assert_allclose(s, values[-1, 1:4], rtol=0, atol=eps * values[-1, 0])
    np.testing.assert_allclose(u.conj().T @ a[-1] @ vh.conj().T, np.diag(s), atol=10 * eps)


def test_hermitian():
    a = random((48, 48), "complex128")
    a += a.conj().T
    check(a, linalg.svd(MAIN.put(a), hermitian=True))
    found = linalg.svd(MAIN.put(a), compute_uv=False, hermitian=True)
    np.testing.assert_allclose(fetch(found), np.linalg.svd(a, compute_uv=False), atol=1e-12)


@pytest.mark.parametrize(("dtype", "side"), [("float32", "right"), ("complex64", "left")])
def test_polar(dtype, side):
    for kind, a in affordable(rectangular_kinds(SHAPES[dtype], dtype), "2x2", dtype):
        matrix = MAIN.put(a)
        found = linalg.polar(matrix, side)
        assert found[0].sharding.is_equivalent_to(matrix.sharding, 2)
        u, p = map(fetch, found)
        left, right = (u, p) if side == "right" else (p, u)
        assert decomposition_ratio(a, left, np.ones(len(p)), right) < SPECTRAL_LIMIT, kind
        assert orthogonality_ratio(u.T) / 2 < SPECTRAL_LIMIT, kind
        np.testing.assert_array_equal(p, p.conj().T)
        values = np.linalg.eigvalsh(wide(p))
        assert values[0] >= -len(p) * np.finfo(dtype).eps * values[-1], kind


@pytest.mark.numerics
@pytest.mark.parametrize("n", [30, 100, 150])
def test_matrices_of_ones(n, monkeypatch):
    """Each of their reflectors is made of the last one's rounding errors, until those underflow."""
    monkeypatch.delenv("MESHLA_TILE_SIZE")
    a = np.ones((n, n), np.float32)
    check(a, linalg.svd(a))
    of_qr = *linalg.qr(np.stack([a, a]))[0], linalg.qr(a + 1j)[0]
    for unitary in linalg.polar(a)[0], linalg.eigh(a)[1], *of_qr:
        assert orthogonality_ratio(fetch(unitary)) < SPECTRAL_LIMIT


@pytest.mark.parametrize("runs", [1, 5])
@pytest.mark.skipif("TEST_ENGINE" in os.environ, reason="another engine has its own iteration")
def test_an_iteration_that_stops_short_runs_again_or_gives_nan(runs, monkeypatch):
    monkeypatch.setattr(polar, "run", functools.partial(polar.run, max_steps=3, max_runs=runs))
    # A size for each case alone, since traces are kept.
    a = with_singular_values((16 + runs,) * 2, "float64", 1e4)
    u = fetch(linalg.polar(a)[0])
    np.testing.assert_allclose(u, scipy.linalg.polar(a)[0] if runs > 1 else np.nan, atol=1e-11)


def test_entries_that_are_not_finite_give_nan():
    for value in [np.nan, np.inf]:
        a = random(SHAPES["float32"], "float32")
        a[70, 3] = value
        for x in [*linalg.svd(MAIN.put(a), False), *linalg.polar(MAIN.put(a))]:
            assert np.isnan(fetch(x)).all()


@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (0, 3)])
def test_empty_matrices(shape):
    a = np.zeros(shape)
    for found, expected in zip(linalg.svd(a), np.linalg.svd(a), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert [x.shape for x in linalg.polar(a)] == [shape, shape[1:] * 2]


def test_wrong_calls():
    with pytest.raises(ValueError, match="side must be one of"):
        linalg.polar(np.eye(3), "top")
    with pytest.raises(ValueError, match="must be a square matrix"):
        linalg.svd(np.ones((3, 2)), hermitian=True)
