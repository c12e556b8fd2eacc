"""A device's own LU and QR of a panel, which must be LAPACK's however many rows it has."""

import numpy as np
import pytest
import scipy.linalg
from grids import LAYOUTS, fetch
from matrices import DTYPES, orthogonality_ratio, product_ratio, random, wide
from meshla import linalg

pytestmark = [pytest.mark.numerics, pytest.mark.one_process, pytest.mark.slow]


# A GPU's thread block takes 1024 rows, and a warp reads the offers of 32 blocks at a time.
@pytest.mark.parametrize(
    ("shape", "dtype"), [((1025, 75), dtype) for dtype in DTYPES] + [((33000, 41), "float32")]
)
def test_factors_of_one_panel(shape, dtype, tile):
    tile(128)
    plain, info, put = random(shape, dtype), np.finfo(dtype), LAYOUTS["1x1"].put
    # Whole numbers make many candidates for a pivot equal.
    tied = np.triu(np.sign(plain.real)).astype(dtype)[::-1]
    for a in plain, tied:
        expected = scipy.linalg.lu(a, p_indices=True)
        for x, y in zip(linalg.lu(put(a), p_indices=True), expected, strict=True):
            np.testing.assert_allclose(fetch(x), y, atol=100 * info.eps * abs(expected[2]).max())
    for x, y in zip(linalg.qr(put(plain)), np.linalg.qr(wide(plain)), strict=True):
        # Q's diagonal is 1 - tau, so however small it is, it has the error of a number near 1.
        scales = np.maximum(abs(y).max(), np.eye(*y.shape) / 4)
        np.testing.assert_array_less(abs(fetch(x) - y), 30 * info.eps * scales)

    scales = np.geomspace(info.tiny**0.7, info.max**0.7, shape[1]).astype(info.dtype)
    deficient = plain[:, np.arange(shape[1]) // 2] * (np.arange(shape[1]) % 7 > 0)
    for a, scale in (plain, scales), (deficient, 1):
        order, lower, upper = map(fetch, linalg.lu(put(a * scale), p_indices=True))
        q, r = map(fetch, linalg.qr(put(a * scale)))
        assert product_ratio(a, lower[order], upper / scale) < 1
        assert product_ratio(a, q, r / scale) < 1
        assert orthogonality_ratio(q) < 1

    plain[-1, 35] = np.nan
    assert np.isnan(fetch(linalg.lu(put(plain), p_indices=True)[1])[:, 35]).any()
    assert np.isnan(fetch(linalg.qr(put(plain))[1])[35, 35])
