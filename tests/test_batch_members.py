"""Each way of running a batch, on members that break fast batched codes."""

import functools

import jax
import numpy as np
import pytest
import scipy.linalg
from grids import LAYOUTS, fetch
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from matrices import (
    LIMIT,
    badly_scaled,
    factor_ratio,
    inverse_ratio,
    orthogonality_ratio,
    product_ratio,
    random,
    solve_ratio,
    with_condition,
    with_singular_values,
)
from meshla import linalg
from meshla._native import Device
from meshla._native.table import tuning
from meshla._ops import jax_drivers
from meshla._sharding.planning import planning_for_cpu

pytestmark = pytest.mark.numerics
# JAX's batched routines as a GPU uses them, and as this device does; whole members from a grid; and
# from slabs.
DTYPES = {"vendor": "complex128", "1x1": "float32", "2x3": "complex64", "rows": "float64"}


def ways(*names, slow=()):
    return pytest.mark.parametrize(
        ("way", "dtype"),
        [
            pytest.param(name, DTYPES[name], marks=[pytest.mark.slow] * (name in slow))
            for name in (*names, *slow)
            if ("1x1" if name == "vendor" else name) in LAYOUTS
        ],
    )


@pytest.fixture
def on(way, tile, monkeypatch):
    layout = LAYOUTS["1x1" if way == "vendor" else way]
    if way == "vendor":
        limits = tuning(Device.CUDA)._replace(
            vendor_svd_below=129,
            vendor_batches=(128, 128, 128),
            vendor_factors_below=129,
            vendor_polar_below=(129, 129),
            vendor_qr_below=[129] * 4,
            vendor_qr_from=0,
        )
        monkeypatch.setattr("meshla._ops.small_matrices.tuning", lambda device: limits)
    elif layout.mesh.size > 1:
        tile(7)
    token = planning_for_cpu.set(False if way == "vendor" else None)
    yield {"sharding": NamedSharding(layout.mesh, P(None, *layout.spec))}
    planning_for_cpu.reset(token)


def general_members(shape, dtype):
    """The first two are regular, and the last is not finite."""
    plain = with_singular_values(shape, dtype, 10)
    broken, gaps = plain.copy(), plain * (np.arange(shape[1]) % 9 != 4)
    broken[-1, 3] = np.nan
    graded = plain * np.geomspace(1e-12, 1e12, shape[1])
    return np.stack([plain, graded, plain[:, :5] @ plain[:5], gaps, 0 * plain, broken], dtype=dtype)


def run(function, way, *arrays):
    lowered = jax.jit(function).lower(*arrays)
    assert way != "vendor" or "meshla_linalg" not in lowered.as_text()
    return jax.tree.map(fetch, lowered.compile()(*arrays))


@ways("vendor", "2x3", slow=["1x1"])
def test_cholesky(way, dtype, on):
    n = 41
    good = with_condition(n, dtype, 100)
    a = np.stack([good, badly_scaled(good), good, good, 0 * good, good, good])
    a[2, 17, :] = a[2, :, 17] = 0
    a[3, 40, 40], a[5, 3, 29], a[6, 8, 8] = -1, np.nan, np.inf
    b = a[[0, 1, 0, 0, 0, 0, 0]] @ random((n, 3), dtype)
    unread = np.where(np.tri(n, k=-1, dtype=bool), np.nan, a)

    def everything(a, b):
        f = linalg.cho_factor(a, **on)
        upper = linalg.cholesky(a, lower=False, **on)
        return f.info, f.solve(b), f.whiten(b), f.inv(), f.slogdet()[1], upper

    info, x, w, inverse, logarithm, upper = run(everything, way, unread, b)
    assert info.tolist() == [0, 0, 18, 41, 1, 30, 9]
    for i in range(2):
        assert factor_ratio(a[i], upper[i].conj().T) < LIMIT
        assert solve_ratio(a[i], x[i], b[i]) < LIMIT
        np.testing.assert_array_equal(inverse[i], inverse[i].conj().T)
        np.testing.assert_allclose(logarithm[i], np.linalg.slogdet(a[i])[1], rtol=1e-5)
    assert inverse_ratio(a[0], inverse[0]) < LIMIT
    np.testing.assert_allclose(w[0].conj().T @ w[0], b[0].conj().T @ x[0], atol=1e-3)
    assert all(np.isnan(it[2:]).all() for it in (x, w, inverse, logarithm))
    assert (np.isnan(upper[2:]) == np.tri(n, dtype=bool).T).all()


@ways("vendor", "2x3", slow=["1x1"])
def test_lu(way, dtype, on):
    n = 41
    a, b = general_members((n, n), dtype), random((6, n, 3), dtype)

    def everything(a, b):
        f = linalg.lu_factor(a, **on)
        explicit = linalg.lu(a[:, :, :30], permute_l=True, **on)
        return f.info, f.solve(b), f.solve(b, "C"), f.inv(), f.slogdet(), explicit

    info, x, y, inverse, (sign, logarithm), (lower, upper) = run(everything, way, a, b)
    assert info[[0, 1, 3, 4]].tolist() == [0, 0, 5, 1]
    assert info[5] != 0
    for i in range(2):
        assert solve_ratio(a[i], x[i], b[i]) < LIMIT
        assert solve_ratio(a[i].conj().T, y[i], b[i]) < LIMIT
        assert inverse_ratio(a[i], inverse[i]) < LIMIT
    expected = np.linalg.slogdet(a[[0, 3, 4]])
    np.testing.assert_allclose((sign[[0, 3, 4]], logarithm[[0, 3, 4]]), expected, rtol=1e-4)
    assert all(np.isnan(it[3:]).all() for it in (x, y, inverse))
    for i in range(4):
        assert product_ratio(a[i, :, :30], lower[i], upper[i]) < LIMIT, i
    np.testing.assert_allclose(upper[0], scipy.linalg.lu(a[0, :, :30])[2], atol=1e-5)
    assert np.isfinite(lower[4]).all()
    assert not upper[4].any()


def check_qr(a, q, r):
    # Column by column, so that the small ones of the graded member count.
    norms = np.linalg.norm(a.astype(complex), axis=0) + np.finfo(a.dtype).tiny
    error = np.linalg.norm(q.astype(complex) @ r - a, axis=0) / norms
    assert error.max() < LIMIT * np.finfo(a.dtype).eps
    assert orthogonality_ratio(q) < LIMIT


@ways("vendor", "2x3", slow=["1x1"])
def test_qr(way, dtype, on):
    a = general_members((83, 70), dtype)

    def everything(a):
        return linalg.qr(a, **on), linalg.qr(a[:, :37], "r", **on)

    (q, r), of_wide = run(everything, way, a)
    for i in range(5):
        check_qr(a[i], q[i], r[i])
    np.testing.assert_allclose(r[0], np.linalg.qr(a[0], "r"), atol=1e-5)
    np.testing.assert_allclose(of_wide[0], np.linalg.qr(a[0, :37], "r"), atol=1e-5)
    assert not np.isfinite(r[5, :, 3]).all()


@ways("vendor")
def test_jaxs_qr_of_one_matrix_is_checked(way, dtype, on, monkeypatch):
    """On a CPU too, the reflectors of the member with gaps are spoilt as underflow would."""
    geqrf = jax_drivers._geqrf

    def spoilt(a):
        stored, tau = geqrf(a)
        return stored, tau * (1 + 1e-9 * (a[0, 4] == 0))

    monkeypatch.setattr(jax_drivers, "_geqrf", spoilt)
    alone = jax.jit(linalg.qr)
    for a in *general_members((51, 40), dtype)[:5], np.ones((51, 40), dtype):
        check_qr(a, *map(np.asarray, alone(a)))


@ways("vendor")
@pytest.mark.parametrize("adjoint", [False, True])
def test_gram(way, dtype, on, adjoint, monkeypatch):
    """With the rows in two halves, and with the columns whole."""
    monkeypatch.setattr(jax_drivers, "_HALVED_GRAM", 20)
    for j in (a := random((3, 23, 9), dtype)), a.real:
        found = run(functools.partial(linalg.gram, adjoint=adjoint, **on), way, j)
        j = j.conj().mT if adjoint else j
        np.testing.assert_allclose(found, j @ j.conj().mT, atol=1e-13)
        np.testing.assert_array_equal(found, found.conj().mT)


@ways(slow=["vendor", "rows"])
def test_a_member_of_a_batch_of_factors_is_a_factor(way, dtype, on):
    a, b = np.stack([with_condition(41, dtype, 5, seed) for seed in range(5)]), random(41, dtype)
    alone = NamedSharding(on["sharding"].mesh, P(*tuple(on["sharding"].spec)[1:]))

    @jax.jit
    def solutions(a):
        routines = linalg.cho_factor, linalg.lu_factor, linalg.qr_factor
        factors = [jax.vmap(functools.partial(it, sharding=alone))(a) for it in routines]
        cholesky, lu, qr = jax.tree.map(lambda x: x[3], factors)
        y = linalg.solve_triangular(qr.r(), qr.apply_q(b, adjoint=True), sharding=alone)
        return cholesky.solve(b), lu.solve(b), y

    for x in solutions(a):
        assert solve_ratio(a[3], fetch(x), b) < LIMIT


@ways(slow=["vendor"])
def test_least_squares_and_polar(way, dtype, on):
    a, b = general_members((30, 12), dtype)[[0, 2, 3, 4]], random((4, 30, 2), dtype)
    (x, _, rank, _), (u, h) = (
        jax.tree.map(fetch, it) for it in (linalg.lstsq(a, b, **on), linalg.polar(a, **on))
    )
    assert rank.tolist() == [12, 5, 11, 0]
    for i in range(4):
        expected = np.linalg.lstsq(a[i], b[i], 1e-5)[0]
        np.testing.assert_allclose(x[i], expected, atol=1e-4 * abs(expected).max())
        assert orthogonality_ratio(u[i]) < LIMIT
        np.testing.assert_allclose(u[i] @ h[i], a[i], atol=LIMIT * np.finfo(dtype).eps)


@ways("vendor")
def test_jaxs_polar_iteration_is_checked(way, dtype, on):
    """It loses most digits on the kernel matrix, and leaves columns short for the others."""
    x = np.linspace(0, 1, 40)
    a = general_members((40, 40), dtype)[[0, 2, 3, 4, 0]]
    a[-1] = np.exp(-30 * (x[:, None] - x) ** 2) * (x[:, None] <= x)
    alone = jax.jit(linalg.polar)
    together = zip(*map(fetch, linalg.polar(a, **on)), strict=True)
    for member, (u, h) in [*zip(a, together, strict=True), *((x, alone(x)) for x in a)]:
        assert orthogonality_ratio(np.asarray(u)) < LIMIT
        np.testing.assert_allclose(u @ h, member, atol=LIMIT * np.finfo(dtype).eps)


@ways("vendor")
def test_polar_of_tiny_members_never_takes_them_one_by_one(way, dtype, on):
    a = general_members((12, 12), dtype)[:5]
    for member, u, h in zip(a, *run(functools.partial(linalg.polar, **on), way, a), strict=True):
        assert orthogonality_ratio(u) < LIMIT
        np.testing.assert_allclose(
            u @ h, member, atol=LIMIT * np.finfo(dtype).eps * abs(member).max()
        )


@ways("vendor")
def test_members_that_differ_between_the_devices_of_a_shard_map(way, dtype, on):
    """JAX types such values, and some of its own loops refuse them."""
    a, layout = np.stack([with_condition(35, dtype, 5, seed) for seed in range(2)]), LAYOUTS["1x1"]

    def mapped(routine):
        def local(a):
            return routine(a, sharding=P()), routine(a[0], sharding=P())[None]

        return jax.jit(jax.shard_map(local, mesh=layout.mesh, in_specs=P("x"), out_specs=P("x")))

    def rebuilt(a, **on):
        u, h = linalg.polar(a, **on)
        return u @ h

    def others(a, **on):
        solved = linalg.lstsq(a, a, rcond=0, **on)[0]
        return linalg.cholesky(a, **on) + linalg.inv(a, **on) + solved

    together, alone = map(fetch, mapped(rebuilt)(layout.put(a, P("x"))))
    np.testing.assert_allclose([*together, *alone], a[[0, 1, 0]], atol=1e-13)
    assert jax.eval_shape(mapped(others), layout.put(a, P("x")))[0].shape == a.shape


@ways("1x1")
def test_a_member_near_underflow_keeps_its_digits(way, dtype, on):
    plain = with_condition(6, dtype)
    a = np.stack([plain, plain * np.finfo(dtype).tiny])
    for member, lower in zip(a, fetch(linalg.cholesky(a, **on)), strict=True):
        assert factor_ratio(member, lower) < LIMIT
