"""What only a large matrix on a GPU's tensor cores shows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from meshla import linalg

pytestmark = [
    pytest.mark.one_process,
    pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU"),
]


def test_truncation_does_not_make_a_kernel_matrix_indefinite():
    points = np.random.default_rng(0).random((8192, 3), np.float32)
    k = linalg.from_function(lambda s, t: jnp.exp(-2 * ((s - t) ** 2).sum()), points)
    assert linalg.cho_factor(linalg.add_diagonal(k, 5e-5)).info == 0


@pytest.mark.parametrize("scale", [1, 2.0**-68])
def test_gram_keeps_subnormal_results(scale):
    j = np.full((512, 64), scale, np.float32)
    np.testing.assert_array_equal(linalg.gram(j), np.full((512, 512), 64 * scale**2, np.float32))


def normal(shape, dtype, seed=0):
    return jax.random.normal(jax.random.key(seed), shape, dtype)


def kernel(n, dtype):
    points = jax.random.uniform(jax.random.key(0), (n, 3), dtype)
    return linalg.from_function(lambda s, t: jnp.exp(-2 * ((s - t) ** 2).sum()), points)


def residual(a, x, b):
    a = a.astype(jnp.promote_types(a.dtype, "float64"))
    return jnp.linalg.norm(a @ x - b) / jnp.linalg.norm(x)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_double_products_are_by_residues_unless_highest(dtype):
    """Halves that cancel leave rounding errors in float64, and none in integers."""
    x, y = normal((2, 6144, 2048), dtype), normal((2, 2048, 6144), dtype, 1)
    a, b = jnp.concatenate([x, x], 2), jnp.concatenate([y, -y], 1)
    assert not jax.vmap(linalg.matmul)(a, b).any()
    assert not jax.lax.map(lambda pair: linalg.matmul(*pair), (a, b)).any()
    assert linalg.matmul(a[0], b[0], precision="highest").any()


@pytest.mark.parametrize(
    ("assume_a", "dtype", "noise"),
    [
        ("pos", "float64", 1e-10),
        ("pos", "complex128", None),
        ("gen", "float64", None),
        ("gen", "float64", 1e-6),
        ("gen", "complex128", None),
        ("gen", "float32", 1e-2),
    ],
)
def test_solves_are_as_accurate_as_in_the_types_own_arithmetic(assume_a, dtype, noise):
    n = 16384 if (assume_a, dtype) == ("pos", "float64") else 8192
    a = linalg.add_diagonal(kernel(n, dtype), noise) if noise else normal((n, n), dtype)
    a = linalg.gram(a) if assume_a == "pos" and not noise else a
    b = normal((n, 4096), dtype, 1)
    x = linalg.solve(a, b, assume_a=assume_a)
    own = linalg.solve(a, b, assume_a=assume_a, precision="highest")
    assert 0 < residual(a, x, b) < 1.4 * residual(a, own, b)
    assert (x != own).any()
    assert (x == linalg.solve(a, b, assume_a=assume_a)).all()


def test_every_kernel_matrix_that_cusolver_factors_is_factored():
    k, factored = kernel(16384, "float64"), 0
    for noise in np.geomspace(1e-11, 1e-14, 19):
        a = linalg.add_diagonal(k, noise)
        if jnp.isfinite(jnp.linalg.cholesky(a)[-1, -1]):
            factored += 1
            assert linalg.cho_factor(a).info == 0
    assert factored > 0
