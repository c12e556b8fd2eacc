"""JAXMg's interface: its calls, the order and shardings of its results, and its status vectors."""

import inspect

import jax
import numpy as np
import pytest
import scipy.linalg
from grids import LAYOUTS, MAIN, fetch
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from matrices import random, with_condition
from meshla.compat import jaxmg

slow = pytest.mark.slow

N = 24
DEFINITE = with_condition(N, "complex128")
# JAXMg never reads the upper triangle.
LOWER = np.tril(DEFINITE) + np.triu(np.full((N, N), 7), 1)
SQUARE, TALL = random((N, N), "complex128"), random((2 * N, N), "complex128")
B, LONG_B = random((N, 4), "complex128", 1), random((2 * N, 4), "complex128", 1)
EXPLICIT = LAYOUTS.get("swapped-axes") or MAIN._replace(axis_type=AxisType.Explicit)
ROWS = LAYOUTS.get("rows") or MAIN
RANKS = MAIN.mesh.size


def close(x, expected):
    assert x.shape == np.shape(expected)
    np.testing.assert_allclose(fetch(x), expected, rtol=0, atol=1e-11)


def equal_to(*expected):
    def check(*results):
        for x, wanted in zip(results, expected, strict=True):
            close(x, wanted)

    return check


def check_eigenpairs(w, v):
    close(w, np.linalg.eigvalsh(DEFINITE))
    np.testing.assert_allclose(fetch(v) * fetch(w) @ fetch(v).conj().T, DEFINITE, atol=1e-11)


def check_triplets(u, s, vh):
    close(s, scipy.linalg.svdvals(TALL))
    np.testing.assert_allclose(fetch(u) * fetch(s) @ fetch(vh), TALL, atol=1e-11)


# Operands; a check of the results; how many work arrays precede them; the status's length and the
# code of a failure.
CASES = {
    "potrs": ((LOWER, B), equal_to(np.linalg.solve(DEFINITE, B)), 1, 40, 27),
    "lu_solve": ((SQUARE, B), equal_to(np.linalg.solve(SQUARE, B)), 1, 41, 39),
    "least_squares": ((TALL, LONG_B), equal_to(np.linalg.lstsq(TALL, LONG_B)[0]), 2, 35, 54),
    "potrf": ((LOWER,), equal_to(np.linalg.cholesky(DEFINITE)), 0, 26, 27),
    "getrf": ((SQUARE,), equal_to(*scipy.linalg.lu_factor(SQUARE)), 0, 28, 39),
    "potri": ((LOWER,), equal_to(np.linalg.inv(DEFINITE)), 0, 32, 27),
    "getri": ((SQUARE,), equal_to(np.linalg.inv(SQUARE)), 0, 32, 39),
    "qr": ((TALL,), equal_to(*np.linalg.qr(TALL)), 0, 36, 57),
    "syevd": ((LOWER,), check_eigenpairs, 1, 36, 35),
    "gesvd": ((TALL,), check_triplets, 1, 42, 46),
    "polar": ((TALL,), equal_to(*scipy.linalg.polar(TALL)), 0, 32, 51),
}


def lies(x, layout, spec):
    return x.sharding.is_equivalent_to(NamedSharding(layout.mesh, spec), x.ndim)


def by_rank(status, length):
    assert status.dtype == np.int32
    return fetch(status).reshape(-1, length)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=slow) if n in ("gesvd", "polar") else n for n in CASES]
)
def test_results_status_and_donation(name):
    (a, *sides), check, work, length, code = CASES[name]
    matrix, sides = MAIN.put(a), [MAIN.put_rows(b) for b in sides]
    with jax.numpy_dtype_promotion("strict"):
        (*results, status), (*spoiled, failure) = (
            getattr(jaxmg, name)(x, *sides, 4, return_status=True)
            for x in (matrix, MAIN.put(a * np.nan))
        )
    check(*results)
    assert matrix.is_deleted()
    for x in results:
        assert lies(x, MAIN, P() if x.ndim == 1 else P("x") if sides else MAIN.spec)
    assert lies(status, MAIN, P(MAIN.mesh.axis_names))
    rows = MAIN.shape[0]
    expected = [[0, rank, RANKS, rows, RANKS // rows] for rank in range(RANKS)]
    assert by_rank(status, length)[:, [0, 2, 3, 4, 5]].tolist() == expected

    assert by_rank(failure, length)[:, 0].tolist() == [code] * RANKS
    for x in map(fetch, spoiled):
        assert (x == -1).all() if x.dtype == np.int32 else np.isnan(x).all()

    for form in ("_jit_ctx", "_shardmap_ctx"):
        types = jax.eval_shape(
            lambda *x, form=form: getattr(jaxmg, name + form)(*x, 4), MAIN.put(a), *sides
        )
        outputs = [a, *sides][:work] + results + [status]
        assert [(x.shape, x.dtype) for x in types] == [(x.shape, x.dtype) for x in outputs]


@pytest.mark.parametrize(
    ("name", "options", "shapes"),
    [
        ("syevd", {"return_eigenvectors": False}, (N,)),
        pytest.param("polar", {"compute_h": False}, TALL.shape, marks=slow),
        pytest.param("gesvd", {"compute_u": False, "compute_vh": False}, (N,), marks=slow),
        pytest.param("gesvd", {"compute_u": False}, ((N,), (N, N)), marks=slow),
        pytest.param(
            "gesvd", {"compute_vh": False, "full_matrices": True}, ((48, 48), (N,)), marks=slow
        ),
    ],
)
def test_selected_results(name, options, shapes):
    a = MAIN.put(CASES[name][0][0])
    types = jax.eval_shape(lambda a: getattr(jaxmg, name)(a, 4, **options), a)
    assert jax.tree.map(lambda x: x.shape, types) == shapes


def test_signature():
    assert str(inspect.signature(jaxmg.potrs)) == (
        "(a, b, T_A, mesh=None, matrix_specs=None, *, in_specs=None, return_logdet=False, "
        "pad=True, return_status=False, donate=True)"
    )


def test_failing_row_and_log_determinant():
    a, b = np.eye(N, dtype="float32"), np.ones(N, "float32")
    options = {"T_A": 3, "return_logdet": True, "return_status": True, "donate": False}
    with EXPLICIT.as_context():
        matrix = EXPLICIT.put(2 * a)
        x, logdet, _ = jaxmg.potrs(matrix, EXPLICIT.put(b, P()), **options)
        a[5, 5] = -1
        *failed, status = jaxmg.potrs(EXPLICIT.put(a), EXPLICIT.put(b, P()), **options)
    assert not matrix.is_deleted()
    assert lies(x, EXPLICIT, P())
    assert (logdet.shape, logdet.dtype) == ((), np.float32)
    np.testing.assert_allclose([*fetch(x), logdet], [*b / 2, N * np.log(2)], rtol=1e-6)
    assert all(np.isnan(fetch(x)).all() for x in failed)
    assert set(by_rank(status, 40)[:, 27]) == {6}


def test_pivots_of_any_order_and_of_a_singular_matrix():
    orders = np.roll(np.arange(N), 1), np.roll(np.arange(N), -1), np.arange(N)[::-1]
    for order in orders:
        a = np.eye(N, dtype="complex128")[order]
        equal_to(*scipy.linalg.lu_factor(a))(*jaxmg.getrf(MAIN.put(a), 4))
    a[:, 9] = 0
    _, pivots, status = jaxmg.getrf(MAIN.put(a), 4, return_status=True)
    assert set(fetch(pivots)) == {-1}
    assert by_rank(status, 28)[0, [0, 22]].tolist() == [39, 10]


@slow
def test_replicated_matrix_of_a_size_that_the_grid_does_not_divide():
    for a in (DEFINITE, DEFINITE[1:, 1:]):
        matrix = EXPLICIT.put(a, P())
        inverse, status = jaxmg.potri(matrix, 4, return_status=True)
        close(inverse, np.linalg.inv(a))
        assert lies(inverse, EXPLICIT, P())
        assert len(by_rank(status, 32)) == RANKS


@pytest.mark.skipif(jax.__version_info__ < (0, 7), reason="under jit an array keeps its mesh")
@pytest.mark.one_process
def test_older_call_on_another_mesh():
    """As Quantax makes it: each node solves its own copy."""
    devices = ROWS.mesh.devices
    mesh = Mesh(devices.reshape(min(devices.size, 2), -1), ("node", "device"))

    @jax.jit
    def solve(a, b):
        a = jax.device_put(a, NamedSharding(mesh, P("device", None)))
        b = jax.device_put(b[:, None], NamedSharding(mesh, P(None, None)))
        return jaxmg.potrs(a, b, N // 2, mesh, in_specs=P("device", None))[:, 0]

    with ROWS.as_context():
        x = solve(ROWS.put(LOWER), ROWS.put(B[:, 0], P()))
    close(x, np.linalg.solve(DEFINITE, B[:, 0]))


def test_gradient_of_the_older_positional_call():
    def loss(a, b):
        mesh = jax.sharding.get_abstract_mesh()
        x, logdet = jaxmg.potrs(a, b, 4, mesh, (P("x", None),), return_logdet=True)
        return b @ x + logdet

    a, b = DEFINITE.real, B[:, 0].real
    with ROWS.as_context():
        matrix = ROWS.put(a)
        da, db = jax.grad(loss, (0, 1))(matrix, ROWS.put(b, P()))
    assert not matrix.is_deleted()
    x = np.linalg.solve(a, b)
    whole = np.linalg.inv(a) - np.outer(x, x)
    equal_to(np.tril(whole) + np.tril(whole, -1), 2 * x)(da, db)


@pytest.mark.parametrize(
    ("name", "sides_spec", "check_vma"),
    [
        ("potrs", MAIN.spec, True),
        pytest.param("lu_solve", P("x"), True, marks=slow),
        pytest.param("least_squares", MAIN.spec, False, marks=slow),
    ],
)
def test_blocks_inside_shard_map(name, sides_spec, check_vma):
    (a, b), check, work, length, _ = CASES[name]
    solve = jax.shard_map(
        lambda a, b: getattr(jaxmg, f"{name}_shardmap_ctx")(a, b, 4, MAIN.spec),
        mesh=MAIN.mesh,
        in_specs=(MAIN.spec, sides_spec),
        out_specs=(MAIN.spec, *[sides_spec] * work, P(MAIN.mesh.axis_names)),
        check_vma=check_vma,
    )
    *work_arrays, x, status = jax.jit(solve)(MAIN.put(a), MAIN.put(b, sides_spec))
    check(x)
    assert [w.shape for w in work_arrays] == [a.shape, b.shape][:work]
    if work == 2:
        np.testing.assert_array_equal(fetch(work_arrays[1])[:N], fetch(x))
    assert by_rank(status, length)[:, [0, 2]].tolist() == [[0, rank] for rank in range(RANKS)]


@slow
@pytest.mark.parametrize("name", ["potrf", "getrf", "potri", "getri", "qr", "syevd"])
def test_factorizations_inside_shard_map(name):
    (a,), check, work, length, _ = CASES[name]
    results = {"getrf": [ROWS.spec, P()], "qr": [ROWS.spec] * 2, "syevd": [P(), ROWS.spec]}
    *results, status = jax.shard_map(
        jax.jit(lambda a: getattr(jaxmg, f"{name}_shardmap_ctx")(a, T_A=4)[work:]),
        mesh=ROWS.mesh,
        in_specs=ROWS.spec,
        out_specs=(*results.get(name, [ROWS.spec]), P("x")),
    )(ROWS.put(a))
    check(*results)
    assert by_rank(status, length)[:, 0].tolist() == [0] * ROWS.mesh.size


def test_a_donated_matrix_is_not_copied(tile):
    tile(64)
    n = 4096
    a = jax.ShapeDtypeStruct((n, n), "float32", sharding=MAIN.sharding)
    b = jax.ShapeDtypeStruct((n,), "float32", sharding=NamedSharding(MAIN.mesh, P("x")))
    solve = jax.jit(lambda a, b: jaxmg.potrs_jit_ctx(a, b, 256), donate_argnums=0)
    memory, shard = solve.lower(a, b).compile().memory_analysis(), 4 * n * n // RANKS
    assert memory.alias_size_in_bytes >= shard
    assert memory.temp_size_in_bytes < shard


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: jaxmg.potrf(a, 0), ValueError, "T_A must be positive"),
        (lambda a: jaxmg.potrf(a), TypeError, "T_A"),
        (lambda a: jaxmg.potrf_jit_ctx(a, 4, donate=False), TypeError, "donate"),
        (lambda a: jaxmg.potrs(a, B[None], 4), ValueError, "vmap"),
        (lambda a: jaxmg.potrs(a, LONG_B, 4), ValueError, "b must have the shape"),
        (lambda a: jaxmg.getrf(TALL, 4), ValueError, "square"),
        (lambda a: jaxmg.qr(TALL.T, 4), ValueError, "as many rows"),
        (lambda a: jaxmg.qr(a, 4, P("x")), TypeError, "must be a Mesh"),
        (lambda a: jaxmg.qr(a, 4, None, P("x"), in_specs=P("x")), ValueError, "only one"),
        (lambda a: jaxmg.qr(a, 4, in_specs=(P("x"), P())), ValueError, "2 entries"),
        (lambda a: jaxmg.qr(a, 4, in_specs="x"), TypeError, "PartitionSpec"),
    ],
)
def test_wrong_calls_lose_nothing(call, error, message):
    a = MAIN.put(SQUARE)
    with pytest.raises(error, match=message):
        call(a)
    assert not a.is_deleted()


def test_device_supports_vmm():
    with pytest.raises(RuntimeError, match="driver"):
        jaxmg.device_supports_vmm(10_000)
    if jax.default_backend() == "gpu":
        assert jaxmg.device_supports_vmm() is True
