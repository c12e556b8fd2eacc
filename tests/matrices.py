"""The matrix kinds and acceptance ratios of LAPACK's tests for positive-definite routines."""

import numpy as np

DTYPES = ["float32", "float64", "complex64", "complex128"]
LIMIT = 30


def random(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def wide(x):
    return np.asarray(x, np.result_type(x, np.float64))


def with_condition(n, dtype, condition=2.0, seed=0):
    q = np.linalg.qr(wide(random((n, n), dtype, seed)))[0]
    a = q * np.geomspace(1, 1 / condition, n) @ q.conj().T
    return ((a + a.conj().T) / 2).astype(dtype)


def kernel(n, dtype, noise=0.01):
    points = np.random.default_rng(0).random((n, 3))
    squares = ((points[:, None] - points[None]) ** 2).sum(-1)
    return (np.exp(-2 * squares) + noise * np.eye(n)).astype(dtype)


def badly_scaled(a):
    scales = 2.0 ** np.random.default_rng(1).uniform(-30, 30, len(a))
    return (a * np.outer(scales, scales)).astype(a.dtype)


def definite_kinds(n, dtype):
    info = np.finfo(dtype)
    ulp = float(info.eps)
    small = float(info.tiny) / ulp / 4
    plain = with_condition(n, dtype)
    return {
        "diagonal": np.diag(np.geomspace(1, 0.5, n)).astype(dtype),
        "random": plain,
        "ill-conditioned": with_condition(n, dtype, np.sqrt(0.1 / ulp)),
        "nearly singular": with_condition(n, dtype, 0.1 / ulp),
        # XLA flushes subnormal numbers, so this stays a factor of n above LAPACK's scale.
        "near underflow": plain * info.dtype.type(small * 4 * n),
        "near overflow": plain * info.dtype.type(1 / small),
        "kernel": kernel(n, dtype),
        "badly scaled": badly_scaled(plain),
    }


def singular_kinds(n, dtype):
    """Matrices with one zero row and column, by its index."""
    kinds = {row: with_condition(n, dtype) for row in (0, n // 2, n - 1)}
    for row, a in kinds.items():
        a[row, :] = a[:, row] = 0
    return kinds


def _eps(x):
    return float(np.finfo(x.dtype).eps) / 2


def factor_ratio(a, lower):
    """After scaling A to a unit diagonal, which only makes LAPACK's ratio stricter."""
    scales = 1 / np.sqrt(wide(a).diagonal().real)[:, None]
    scaled, factor = wide(a) * scales * scales.T, wide(lower) * scales
    error = np.linalg.norm(factor @ factor.conj().T - scaled, 1)
    return error / (len(a) * np.linalg.norm(scaled, 1) * _eps(lower))


def solve_ratio(a, x, b):
    solution, sides = wide(x).reshape(len(a), -1), wide(b).reshape(len(a), -1)
    residuals = np.abs(sides - wide(a) @ solution).sum(0)
    return (residuals / np.linalg.norm(wide(a), 1) / np.abs(solution).sum(0)).max() / _eps(x)


def with_singular_values(shape, dtype, condition=2.0, seed=0):
    k = min(shape)
    u, v = (
        np.linalg.qr(wide(random((size, k), dtype, seed + i)))[0] for i, size in enumerate(shape)
    )
    return (u * np.geomspace(1, 1 / condition, k) @ v.conj().T).astype(dtype)


def general_kinds(shape, dtype):
    info = np.finfo(dtype)
    ulp = float(info.eps)
    small = float(info.tiny) / ulp / 4
    plain = with_singular_values(shape, dtype)
    boosted = plain + 2 * np.eye(*shape, dtype=dtype)
    rows, cols = (2.0 ** np.random.default_rng(size).uniform(-20, 20, size) for size in shape)
    return {
        "diagonal": (np.eye(*shape) * np.geomspace(1, 0.5, shape[1])).astype(dtype),
        "upper triangular": np.triu(boosted),
        "lower triangular": np.tril(boosted),
        "random": plain,
        "ill-conditioned": with_singular_values(shape, dtype, np.sqrt(0.1 / ulp)),
        "nearly singular": with_singular_values(shape, dtype, 0.1 / ulp),
        "near underflow": plain * info.dtype.type(small * 4 * max(shape)),
        "near overflow": plain * info.dtype.type(1 / small),
        "badly scaled": (plain * np.outer(rows, cols[::-1])).astype(dtype),
    }


def norm(a):
    return np.linalg.norm(wide(a), 1)


def product_ratio(a, *factors):
    """For LU and QR."""
    product = np.linalg.multi_dot(list(map(wide, factors)))
    return norm(product - a) / (max(a.shape) * norm(a) * _eps(factors[-1]))


def orthogonality_ratio(q):
    return norm(wide(q).conj().T @ q - np.eye(q.shape[1])) / (len(q) * _eps(q))


def inverse_ratio(a, inverse):
    error = norm(np.eye(len(a)) - wide(inverse) @ a)
    return error / (len(a) * norm(a) * norm(inverse) * _eps(inverse))


def least_squares_ratio(a, x, b):
    gradient = (b - wide(a) @ x).conj().T @ (wide(a) / norm(a))
    return norm(gradient) / (max(*a.shape, b.shape[1]) * norm(b) * _eps(x))


SPECTRAL_LIMIT = 50


def _spectra(n, dtype):
    """LAPACK's, and clusters of equal values that are longer than any rank's block."""
    ulp = float(np.finfo(dtype).eps)
    return {
        "arithmetic": np.linspace(1, ulp, n),
        "geometric": np.geomspace(1, ulp, n),
        "clustered": np.where(np.arange(n) == 0, 1, ulp),
        "two clusters": np.where(np.arange(n) < n // 3, 1, 0.5),
        "rank deficient": np.linspace(1, 2, n) * (np.arange(n) < n // 2),
    }


def _extremes(plain):
    info = np.finfo(plain.dtype)
    # The first keeps the entries clear of the subnormal numbers that XLA flushes.
    return {
        "near underflow": plain * (info.tiny / info.eps),
        "near overflow": plain * (info.max / 4),
    }


def _unitary(shape, dtype, seed):
    return np.linalg.qr(wide(random(shape, dtype, seed)))[0]


def glued_wilkinson(n, glue):
    index = np.arange(n)
    beside = np.where(index[1:] % 21 == 0, glue, 1)
    return np.diag(abs(index % 21 - 10.0)) + np.diag(beside, 1) + np.diag(beside, -1)


def hermitian_kinds(n, dtype):
    q, signs = _unitary((n, n), dtype, 0), np.sign(random(n, "float64"))
    plain = random((n, n), dtype)
    kinds = {"zero": np.zeros((n, n)), "identity": np.eye(n), "random": plain + plain.conj().T}
    for name, values in _spectra(n, dtype).items():
        kinds[f"diagonal, {name}"] = np.diag(signs * values)
        kinds[name] = q * (signs * values) @ q.conj().T
    kinds |= {f"glued by {glue}": glued_wilkinson(n, glue) for glue in (1e-14, 1e-7, 1e-3)}
    kinds |= {"ones": np.ones((n, n)), "kernel": kernel(n, dtype, 0)}
    kinds["graded"] = badly_scaled(kinds["random"])
    kinds = {name: ((a + a.conj().T) / 2).astype(dtype) for name, a in kinds.items()}
    return kinds | _extremes(kinds["arithmetic"])


def rectangular_kinds(shape, dtype):
    k = min(shape)
    u, v = (_unitary((size, k), dtype, i) for i, size in enumerate(shape))
    plain = random(shape, dtype)
    kinds = {"zero": np.zeros(shape), "identity": np.eye(*shape), "random": plain}
    for name, values in _spectra(k, dtype).items():
        kinds[name] = u * values @ v.conj().T
    points = [np.linspace(0, 1, size) for size in shape]
    kinds |= {
        "diagonal": np.eye(*shape) * np.linspace(-1, 1, shape[1]).round(1),
        "ones": np.ones(shape),
        "shift": np.eye(*shape, 1),
        "zero rows and columns": plain * np.outer(*(np.arange(size) % 7 > 0 for size in shape)),
        "graded": plain * np.geomspace(1e-14, 1, shape[1]),
        # These two defeat QDWH with neither pivoting nor mixing.
        "triangle": np.triu(plain),
        "kernel": np.exp(-50 * np.subtract.outer(*points) ** 2) * np.sign(plain[0].real),
    }
    kinds = {name: a.astype(dtype) for name, a in kinds.items()}
    return kinds | _extremes(kinds["arithmetic"])


def decomposition_ratio(a, left, values, right):
    """For eigh and the SVD, where LAPACK counts in ulp."""
    scale = max(abs(wide(a)).max(), np.finfo(a.dtype).tiny)
    error = wide(left) * (wide(values) / scale) @ wide(right) - wide(a) / scale
    return norm(error) / (max(a.shape) * max(norm(wide(a) / scale), 1) * 2 * _eps(left))
