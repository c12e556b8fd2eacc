"""The drivers in JAX's own operations, for a matrix that one device holds whole.

Under vmap those are the vendor's batched routines. Each function here takes and returns what its
driver does on one rank, so a factor from either side serves the other.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
from jax import Array, lax

from meshla._native.table import Source
from meshla._ops import floats
from meshla._ops.calls import Arrays
from meshla._ops.local_matrix import one_unless, typed_as
from meshla._ops.primitive import if_rare
from meshla._sharding.plan import Dimension

# The width of QR's panels. A GPU's batched geqrf is slow, and not unitary on a matrix of low rank.
_PANEL = 32
_POWER_STEPS = 7
# A GPU has a batched SVD only up to this size.
_BATCHED_SVD = 32
# From this size it pays to leave out a quarter of a Hermitian product.
_HALVED_GRAM = 1024

DRIVERS: dict[str, Callable[..., Arrays]] = {}
_dot = functools.partial(jnp.matmul, precision="highest")
_solve = functools.partial(lax.linalg.triangular_solve, left_side=True)


def _driver(function: Callable[..., Arrays]) -> Callable[..., Arrays]:
    DRIVERS[function.__name__.lstrip("_")] = function
    return function


def _adjoint(a: Array, wanted: bool = True) -> Array:
    return a.conj().mT if wanted else a


def _identity(like: Array, cols: int | None = None) -> Array:
    return typed_as(jnp.eye(len(like), cols, dtype=like.dtype), like)


def _nan_if(failed: Array, x: Array) -> Array:
    return x * one_unless(failed, x.dtype)


def _keep_nan(a: Array, factor: Array) -> Array:
    """A GPU's routines can turn a NaN into finite numbers."""
    return _nan_if(~jnp.isfinite(a).all(), factor)


def _lower(a: Array, source: Source, symmetric: bool = False) -> Array:
    """A matrix whose lower triangle is that of the one which `source` defines."""
    other = a.T if symmetric else _adjoint(a)
    return {Source.UPPER: other, Source.AVERAGE: a / 2 + other / 2}.get(source, a)


@_driver
def _mirror(a: Array, source: Source = Source.LOWER, symmetric: bool = False) -> Arrays:
    a, below = _lower(a, source, symmetric), jnp.tri(len(a), k=-1, dtype=bool)
    rest = a.T if symmetric else jnp.where(below.T, _adjoint(a), a.real)
    return (jnp.where(below, a, rest),)


@_driver
def _transpose(a: Array) -> Arrays:
    return (a.T,)


@_driver
def _resize_rows(a: Array, k: Dimension) -> Arrays:
    return (lax.pad(a, jnp.zeros((), a.dtype), [(0, k.size - len(a), 0), (0, 0, 0)]),)


@_driver
def _resize_cols(a: Array, k: Dimension) -> Arrays:
    return (_resize_rows(a.T, k)[0].T,)


@_driver
def _lapmr(b: Array, order: Array, adjoint: bool = False) -> Arrays:
    if adjoint:
        index = jnp.arange(len(order), dtype=order.dtype)
        order = jnp.zeros_like(order).at[order].set(index, unique_indices=True)
    return (b[order],)


@_driver
def _gemm(a: Array, b: Array, adjoint: bool = False, adjoint_b: bool = False) -> Arrays:
    return (_dot(_adjoint(a, adjoint), _adjoint(b, adjoint_b)),)


@_driver
def _herk(a: Array, adjoint: bool = False) -> Arrays:
    a = _adjoint(a, adjoint)
    if len(a) < _HALVED_GRAM:
        return _mirror(_dot(a, _adjoint(a)))
    top, bottom = jnp.split(a, [len(a) // 2])
    corner = _fit(_dot(top, _adjoint(top)), len(a))
    return _mirror(jnp.concatenate([corner, _dot(bottom, _adjoint(a))]))


@_driver
def _trsm(
    b: Array, t: Array, upper: bool = False, unit: bool = False, adjoint: bool = False
) -> Arrays:
    flags = {"lower": not upper, "unit_diagonal": bool(unit)}
    return (_solve(t, b, transpose_a=bool(adjoint), conjugate_a=bool(adjoint), **flags),)


def probe(a: Array) -> Array:
    """A vector that has a part in every direction, so that one product tests a whole matrix."""
    return jnp.sin(jnp.arange(1.0, a.shape[-1] + 1) ** 2).astype(a.dtype)


@_driver
def _trcon(t: Array) -> Arrays:
    def estimate(apply: Callable[[Array, bool], Array]) -> Array:
        x = typed_as(probe(t)[:, None], t)
        for step in range(_POWER_STEPS):
            x = apply(x / jnp.linalg.norm(x), step % 2 == 1)
        return jnp.linalg.norm(x)

    norm = estimate(lambda x, adjoint: _gemm(t, x, adjoint)[0])
    return norm, estimate(lambda x, adjoint: _trsm(x, t, upper=True, adjoint=adjoint)[0])


def _factor(a: Array) -> tuple[Array, Array]:
    """Cholesky's lower factor, and whether it exists."""
    lower = lax.linalg.cholesky(a, symmetrize_input=False)
    pivots = jnp.diagonal(lower).real
    return lower, ((pivots > 0) & jnp.isfinite(pivots)).all()


def _first_bad_row(a: Array, exists: Array) -> Array:
    """LAPACK's info, which JAX drops, by bisection on the leading submatrices."""
    index, identity = jnp.arange(len(a)), _identity(a)

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        good, bad = bounds
        middle = (good + bad) // 2
        inside = index < middle
        passed = _factor(jnp.where(inside[:, None] & inside, a, identity))[1]
        return jnp.where(passed, middle, good), jnp.where(passed, bad, middle)

    bad = len(a) * (~exists).astype(jnp.int32)
    return lax.while_loop(lambda bounds: bounds[1] - bounds[0] > 1, halve, (0 * bad, bad))[1]


@_driver
def _potrf(a: Array, source: Source = Source.FULL, upper: bool = False) -> Arrays:
    # U^T is the lower factor of A^T. XLA transposes for free where it need not conjugate too.
    swapped = {Source.UPPER: Source.LOWER, Source.AVERAGE: source}.get(source, Source.UPPER)
    a = _lower(a.T, swapped) if upper else _lower(a, source)
    lower, exists = _factor(a)
    lower = _nan_if(~exists, lower)
    logarithm = 2 * jnp.log(jnp.diagonal(lower).real).sum()
    return lower.T if upper else lower, _first_bad_row(a, exists), logarithm


@_driver
def _cholesky(a: Array, source: Source = Source.FULL, upper: bool = False) -> Arrays:
    factor, *findings = _potrf(a, source, upper)
    return (jnp.triu if upper else jnp.tril)(factor), *findings


@_driver
def _potrs(
    b: Array, factor: Array, upper: bool = False, half: bool = False, adjoint: bool = False
) -> Arrays:
    for second in [bool(adjoint)] if half else [False, True]:
        (b,) = _trsm(b, factor, upper, adjoint=second != upper)
    return (b,)


@_driver
def _potri(factor: Array, upper: bool = False) -> Arrays:
    return _mirror(*_potrs(_identity(factor), factor, upper))


@_driver
def _lu(a: Array, on_cpu: bool) -> Arrays:
    both, pivots, order = lax.linalg.lu(a)
    both = both if on_cpu else _keep_nan(a, both)
    index = jnp.arange(len(pivots))
    odd = (pivots != index).sum() % 2 == 1
    diagonal = jnp.diagonal(both)
    return both, order, jnp.where(odd & (index == 0), -diagonal, diagonal)


DRIVERS["getrf"] = _lu


@_driver
def _getrs(b: Array, factor: Array, order: Array, adjoint: bool = False) -> Arrays:
    b = b if adjoint else b[order]
    for upper in (adjoint, not adjoint):
        (b,) = _trsm(b, factor, upper, not upper, adjoint)
    return _lapmr(b, order, True) if adjoint else (b,)


@_driver
def _getri(factor: Array, order: Array) -> Arrays:
    # With A^T, so that as in LAPACK it is X A - I that is small.
    x = _solve(factor.T, _identity(factor), lower=True)
    x = _solve(factor.T, x, unit_diagonal=True)
    return (_lapmr(x, order, True)[0].T,)


def _fit(a: Array, cols: int) -> Array:
    return _resize_cols(a, Dimension(cols))[0]


def _vectors(stored: Array, first: Array | int = 0) -> Array:
    """V, from the columns of a QR factor that start at this one."""
    i, j = jnp.arange(len(stored))[:, None], first + jnp.arange(stored.shape[1])
    return jnp.where(i > j, stored, (i == j).astype(stored.dtype))


def _triangle(v: Array, tau: Array) -> Array:
    """T = (I + D striu(V^H V))^-1 D, where D = diag(tau)."""
    return _solve(tau[:, None] * _dot(_adjoint(v), v), jnp.diag(tau), unit_diagonal=True)


def _reflect(b: Array, v: Array, t: Array, adjoint: bool) -> Array:
    return b - _dot(v, _dot(_adjoint(t, adjoint), _dot(_adjoint(v), b)))


def _panels(a: Array, steps: int, width: int) -> Array:
    """V for each panel."""
    v = _fit(_vectors(a[:, :steps]), -(-steps // width) * width)
    return v.reshape(len(a), -1, width).swapaxes(0, 1)


def _geqrf(a: Array) -> tuple[Array, Array]:
    transposed, tau = jnp.linalg.qr(a, mode="raw")
    return transposed.T, tau


def _column_exponents(a: Array) -> Array:
    """With each column's largest entry near 1, no square that matters leaves the range."""
    return floats.exponents(jnp.maximum(abs(a.real), abs(a.imag)).max(0))


def _geqr2(a: Array, first: Array | int) -> tuple[Array, Array]:
    """LAPACK's unblocked QR, of the rows from `first` on."""
    rows, cols = jnp.arange(len(a))[:, None], jnp.arange(a.shape[1])
    info, active = jnp.finfo(a.dtype), jnp.where(rows >= first, a, 0)
    shifts = _column_exponents(active)

    def step(a: Array, j: Array) -> tuple[Array, Array]:
        i = first + j
        x, top = (
            jnp.where(rows > i, lax.dynamic_slice_in_dim(a, j, 1, 1), 0),
            jnp.where(rows == i, a, 0).sum(0),
        )
        sums = (x.conj() * a).sum(0)
        alpha = top[j]
        squares = (alpha * alpha.conj() + sums[j]).real
        skipped = (~x.any() & (alpha.imag == 0)) | (squares < float(info.tiny / info.eps**1.5))
        beta = jnp.where(skipped, alpha.real, -jnp.copysign(jnp.sqrt(squares), alpha.real))
        tau = jnp.where(skipped, 0, (beta - alpha) / beta)
        scale = jnp.where(skipped, 0, 1 / (alpha - beta))
        v = jnp.where(rows == i, 1, x * scale)
        reflected = a - v * jnp.where(cols > j, tau.conj() * (top + scale.conj() * sums), 0)
        return jnp.where((cols == j) & (rows >= i), jnp.where(rows == i, beta, v), reflected), tau

    stored, tau = lax.scan(step, floats.ldexp(active, -shifts), cols)
    return jnp.where(rows < first, a, floats.ldexp(stored, shifts * (rows <= first + cols))), tau


def _blocked_geqrf(a: Array) -> tuple[Array, Array]:
    """Every step has the same shapes, so that one loop body serves."""
    m, n = a.shape
    width = min(_PANEL if n > 2 * _PANEL else _PANEL // 2, m, n)
    if width == n:
        return _geqr2(a, 0)
    firsts = jnp.arange(0, min(m, n), width)

    def step(a: Array, first: Array) -> tuple[Array, Array]:
        stored, tau = _geqr2(lax.dynamic_slice_in_dim(a, first, width, 1), first)
        v = _vectors(stored, first)
        a = jnp.where(jnp.arange(a.shape[1]) < first, a, _reflect(a, v, _triangle(v, tau), True))
        return lax.dynamic_update_slice_in_dim(a, stored, first, 1), tau

    a, tau = lax.scan(step, _fit(a, max(n, len(firsts) * width)), firsts)
    return a[:, :n], tau.ravel()[: min(m, n)]


def _checked_geqrf(a: Array) -> tuple[Array, Array]:
    """cuSOLVER's, unless squares that underflow have left a reflector that is not unitary."""
    shifts, upper = _column_exponents(a), jnp.triu(jnp.ones(a.shape, bool))
    stored, tau = _geqrf(floats.ldexp(a, -shifts))
    v = _vectors(stored[:, : len(tau)])
    defects = (v * v.conj()).real.sum(0) * (tau * tau.conj()).real - 2 * tau.real
    good = (abs(defects) <= 16 * float(jnp.finfo(a.dtype).eps)).all()
    found = floats.ldexp(stored, shifts * upper), tau
    return if_rare(~good, lambda: _blocked_geqrf(a), lambda: found)


@_driver
def _geqrt(a: Array, tile: int, on_cpu: bool, batched: bool) -> Arrays:
    steps = min(a.shape)
    stored, tau = (_geqrf if on_cpu else _blocked_geqrf if batched else _checked_geqrf)(a)
    stored, width = stored if on_cpu else _keep_nan(a, stored), min(tile, steps)
    v = _panels(stored, steps, width)
    t = jax.vmap(_triangle)(v, _fit(tau[None], len(v) * width).reshape(-1, width))
    return stored, t.reshape(-1, width)[:steps]


@_driver
def _gemqrt(b: Array, factor: Array, t: Array, adjoint: bool = False) -> Arrays:
    steps, width = t.shape
    v = _panels(factor, steps, width)
    t = _resize_rows(t, Dimension(len(v) * width))[0].reshape(-1, width, width)
    return lax.scan(
        lambda b, panel: (_reflect(b, *panel, adjoint), None), b, (v, t), reverse=not adjoint
    )[:1]


@_driver
def _ungqr(factor: Array, t: Array, k: Dimension, on_cpu: bool) -> Arrays:
    # On a GPU, JAX's own takes the members one by one.
    if on_cpu:
        steps = jnp.arange(len(t))
        return (lax.linalg.householder_product(_fit(factor, k.size), t[steps, steps % t.shape[1]]),)
    return _gemqrt(_identity(factor, k.size), factor, t)


DRIVERS["form_r"] = _resize_rows


def polar_iterates(n: int, on_cpu: bool) -> bool:
    return not on_cpu and n > _BATCHED_SVD


@_driver
def _polar(a: Array, on_cpu: bool) -> Arrays:
    if polar_iterates(len(a), on_cpu):
        return (jsl.polar(a)[0],)
    u, _, vh = jnp.linalg.svd(a)
    u = _dot(u, vh)
    # A step of Newton and Schulz's iteration removes what a GPU's Jacobi rotations have drifted.
    return (u if on_cpu else u + _dot(u, _identity(u) - _dot(_adjoint(u), u)) / 2,)
