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
