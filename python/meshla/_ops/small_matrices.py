"""Which calls on one device are faster in JAX's own operations, and the guards around those."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from meshla._jax import compat
from meshla._native import DTYPES, Device
from meshla._native.table import tuning
from meshla._ops.calls import Arrays
from meshla._ops.jax_drivers import DRIVERS, polar_iterates, probe
from meshla._ops.local_matrix import typed_as
from meshla._ops.primitive import any_member
from meshla._sharding.plan import Plan

# The driver itself, which takes the batch's dimensions and then the arrays.
Driver = Callable[..., Sequence[Array]]

# These divide by a diagonal, and JAX's routines on a CPU take subnormal numbers for zeros.
_SOLVES = "trsm", "potrs", "getrs"
_DIVIDES = "potrf", "cholesky", "potri", "getrf", "lu", "getri"
# Those that JAX takes for one small matrix too, and those with the first limit for a batch.
_FACTORS = "potrf", "cholesky", "getrf", "lu", "getrs", "getri", "trcon"
_LAPACK = *_DIVIDES, "geqrt", "ungqr", "herk"


def suits(driver: str, plan: Plan, named: dict[str, Any], dtype: Any, count: int) -> bool:
    """For a batch of `count` members, or with 0 for one matrix."""
    if driver not in DRIVERS or not plan.alone:
        return False
    options = {name for name, value in named.items() if value and name not in "mnk"}
    sizes, limits = [named[name].size for name in "mnk" if name in named], tuning(plan.device)
    if not options <= inspect.signature(DRIVERS[driver]).parameters.keys() or 0 in sizes:
        return False
    if driver == "polar":
        return max(sizes) < limits.vendor_polar_below[count > 0]
    if driver == "geqrt" and not count:
        return limits.vendor_qr_from <= max(sizes) < limits.vendor_qr_below[DTYPES.index(dtype)]
    if driver == "gemm" and dtype.kind == "f" and max(sizes) < limits.vendor_real_gemm_below:
        return True
    *most, per_member = limits.vendor_batches
    if max(sizes) > per_member * count:
        return driver in _FACTORS and max(sizes) < limits.vendor_factors_below
    return max(sizes) <= most[driver not in _LAPACK]


def _needs_subnormals(arrays: Sequence[Array], solves: bool) -> Array:
    """Whether any member would have the driver turn on gradual underflow, as driver/underflow.c
    decides it."""
    info = jnp.finfo(arrays[0].dtype)
    least, sizes = info.tiny / info.eps, abs(jnp.diagonal(arrays[solves], 0, -2, -1))
    found = ((sizes < least) | (sizes > 1 / least)).any()
    return found | (abs(arrays[0]).max((-2, -1)) < least).any() if solves else found


def _times(a: Array, x: Array) -> Array:
    return (a * x[..., None, :]).sum(-1)


def _is_close(x: Array, y: Array, size: Array) -> Array:
    tolerance = 10 * x.shape[-1] ** 0.5 * float(jnp.finfo(x.dtype).eps)
    return jnp.linalg.norm(x - y, axis=-1) <= tolerance * size


def is_orthonormal(u: Array) -> Array:
    x = probe(u)
    return _is_close(_times(u.conj().mT, _times(u, x)), x, jnp.linalg.norm(x))


def _is_polar(u: Array, a: Array) -> Array:
    """JAX's QDWH fails in silence on some matrices that are nearly singular."""
    # U^H A must be Hermitian. Its error is the backward error, and so has a stricter limit.
    x, size = probe(u), jnp.linalg.norm(a, axis=(-2, -1)) / 3
    h_x, adjoint_x = (_times(left.conj().mT, _times(right, x)) for left, right in ((u, a), (a, u)))
    return is_orthonormal(u) & _is_close(h_x, adjoint_x, size)


def _repair(good: Array, u: Array, a: Array, own: Driver) -> Array:
    """Gives the driver itself the members whose result is not good, and only those."""
    shape = -1, *a.shape[-2:]

    def one(state: tuple[Array, Array]) -> tuple[Array, Array]:
        good, u = state
        i = jnp.argmin(good)
        return good.at[i].set(True), u.at[i].set(own((), a.reshape(shape)[i])[0])

    start = good.ravel(), u.reshape(shape)
    return lax.while_loop(lambda state: ~state[0].all(), one, start)[1].reshape(a.shape)


def run(
    driver: str,
    device: Device,
    named: dict[str, Any],
    batch: tuple[int, ...],
    own: Driver,
    arrays: Sequence[Array],
) -> Sequence[Array]:
    """On arrays that start with the dimensions `batch`."""
    function = DRIVERS[driver]
    named = named | {"on_cpu": device == Device.CPU, "batched": bool(batch)}
    wanted = inspect.signature(function).parameters.keys() & named.keys()
    function = functools.partial(function, **{name: named[name] for name in wanted})
    for _ in batch:
        function = jax.vmap(function)

    def typed(branch: Callable[..., Sequence[Array]]) -> Callable[..., Arrays]:
        return lambda *given: tuple(typed_as(x, given[0]) for x in branch(*given))

    if driver == "polar" and polar_iterates(arrays[0].shape[-1], device == Device.CPU):
        # JAX's iteration does not accept values that differ between the devices of a shard_map.
        if compat.varying_axes(arrays[0]):
            return own(batch, *arrays)
        (u,) = function(*arrays)
        return [_repair(_is_polar(u, *arrays), u, arrays[0], own)]
    if device == Device.CPU and driver in _SOLVES + _DIVIDES:
        needed = any_member(_needs_subnormals(arrays, driver in _SOLVES))
        return lax.cond(needed, typed(functools.partial(own, batch)), typed(function), *arrays)
    return function(*arrays)
