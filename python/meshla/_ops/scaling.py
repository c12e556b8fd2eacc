"""Scaling by powers of two, which keeps a routine away from both ends of the range."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from meshla._native import Device
from meshla._ops import entries
from meshla._ops.floats import OF_ZERO, exponent_of, ldexp, magnitude_of
from meshla._ops.local_matrix import LocalMatrix, typed_as
from meshla._ops.operation import Operation
from meshla._ops.primitive import Axes, all_mapped, with_batching
from meshla._sharding.plan import NOTHING

# Bits left free below overflow, for long sums and for growth in LU.
_HEADROOM = 32
# A pass over more entries costs more than asking whether it is needed.
_WORTH_SKIPPING = {Device.CPU: 1 << 14, Device.CUDA: 1 << 23}
_STRIP_ENTRIES = 1024


def _largest_magnitude(x: jax.Array, device: Device) -> jax.Array:
    """On a CPU it goes by strips of rows, since XLA would store a whole matrix of magnitudes."""
    height = max(_STRIP_ENTRIES // max(x.shape[1], 1), 1)
    if device != Device.CPU or len(x) <= height:
        return magnitude_of(x).max(initial=0)

    def larger(i: jax.Array, so_far: jax.Array) -> jax.Array:
        return jnp.maximum(so_far, magnitude_of(lax.dynamic_slice_in_dim(x, i * height, height)))

    return lax.fori_loop(1, -(-len(x) // height), larger, magnitude_of(x[:height])).max(initial=0)


def exponent(a: LocalMatrix) -> jax.Array:
    """Of the largest entry, as floats.exponents gives it."""
    mine = exponent_of(_largest_magnitude(a.data, a.plan.device), jnp.finfo(a.dtype))
    found = entries.from_each_rank(mine, a.plan).max()
    return jnp.where(found == OF_ZERO, 0, found)


def _shifted(device: Device, x: jax.Array, shift: jax.Array) -> jax.Array:
    """The shift has the leading dimensions of a batch, which is scaled or skipped as a whole."""

    def compute(x: jax.Array, shift: jax.Array) -> list[jax.Array]:
        shift = lax.expand_dims(shift, range(shift.ndim, x.ndim))
        if x.size < _WORTH_SKIPPING[device]:
            return [ldexp(x, shift)]
        # Unlike a conditional, a loop is sure to work in place.
        data, _ = lax.while_loop(
            lambda state: state[1].any(),
            lambda state: (ldexp(*state), 0 * state[1]),
            (x, typed_as(shift, x)),
        )
        return [data]

    def mapped(arrays: Sequence[jax.Array], axes: Axes) -> Any:
        return [_shifted(device, *all_mapped(arrays, axes))], [0]

    return with_batching(compute, mapped, x, shift)[0]


@Operation
def _scale(a: LocalMatrix, shift: LocalMatrix) -> LocalMatrix:
    return a.like(_shifted(a.plan.device, a.data, shift.data))


_scale.adjoint(lambda g, a, shift: _scale(g, shift))


def scale(a: LocalMatrix, shift: jax.Array) -> LocalMatrix:
    """A times 2^shift, which costs nothing where that is 1."""
    return _scale(a, LocalMatrix(shift, NOTHING, NOTHING, a.plan))


def scale_values(values: jax.Array, shift: jax.Array, like: LocalMatrix) -> jax.Array:
    """The same for an array that all ranks hold."""
    return scale(LocalMatrix(values, NOTHING, NOTHING, like.plan), shift).data


@Operation
def _safe_shift(a: LocalMatrix) -> LocalMatrix:
    found, top = exponent(a), jnp.finfo(a.dtype).maxexp
    shift = jnp.where(found < -top // 2, -found, jnp.minimum(top - _HEADROOM - found, 0))
    return LocalMatrix(shift, NOTHING, NOTHING, a.plan)


def in_safe_range(a: LocalMatrix) -> tuple[LocalMatrix, jax.Array]:
    """A times 2^shift, and the shift. That is 0 unless its largest entry is near an end."""
    shift = _safe_shift(lax.stop_gradient(a)).data
    return scale(a, shift), shift


@dataclasses.dataclass(frozen=True)
class Unit:
    """The power of two at a matrix's largest entry. In that unit no square overflows."""

    exponent: jax.Array
    finite: jax.Array

    @classmethod
    def of(cls, a: LocalMatrix) -> Unit:
        found = exponent(a)
        return cls(found, found < jnp.finfo(a.dtype).maxexp)

    def divide(self, a: LocalMatrix) -> LocalMatrix:
        """Zeros stand in for a matrix that is not finite, so that iterations on it end."""
        return entries.keep(a.like(ldexp(a.data, -self.exponent)), self.finite)

    def multiply(self, values: jax.Array) -> jax.Array:
        return jnp.where(self.finite, ldexp(values, self.exponent), jnp.nan)
