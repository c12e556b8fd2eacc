"""The size of a matrix: its largest entry, and estimates of an operator's norm."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from meshla._blocks import entries
from meshla._blocks.block import Block

_POWER_ITERATIONS = 3


def unit(a: Block) -> jax.Array:
    """A power of two near the largest entry, or NaN if some entry is not finite."""
    info, (p, q) = jnp.finfo(a.dtype), a.team.grid.shape
    parts = jnp.maximum(jnp.abs(a.data.real), jnp.abs(a.data.imag))
    mine = jnp.where(jnp.isnan(parts), jnp.inf, parts).max(initial=0)
    row, col = entries.place(a.team)
    largest = entries.total(jnp.where(jnp.arange(p * q) == row * q + col, mine, 0), a.team).max()
    bits = lax.bitcast_convert_type(jnp.clip(largest, info.tiny, 1 / info.tiny), f"int{info.bits}")
    power = lax.bitcast_convert_type(bits >> info.nmant << info.nmant, info.dtype)
    return jnp.where(largest < jnp.inf, power, jnp.nan)


def scaled(a: Block, unit: jax.Array) -> Block:
    """In those units no square overflows. Zeros stand in for a matrix that is not finite, so that
    iterations on it end."""
    return entries.keep(a * (1 / unit), ~jnp.isnan(unit))


def frobenius(a: Block) -> jax.Array:
    return jnp.sqrt(entries.total((a.data * a.data.conj()).real.sum(), a.team))


def last_digit(a: Block) -> Block:
    """Noise of about the size of a square matrix's rounding errors."""
    return entries.noise(a, 1) * (2 * float(jnp.finfo(a.dtype).eps) / a.rows.size * frobenius(a))


def estimate(apply: Callable[[Block, bool], Block], like: Block) -> jax.Array:
    """A lower bound on the 2-norm of apply(x, adjoint), for an operator the size of a square
    matrix, by the power method."""

    def step(state: tuple[Block, jax.Array], adjoint: bool) -> tuple[Block, jax.Array]:
        y = apply(state[0], adjoint)
        length = frobenius(y)
        return y * (1 / length), length

    probe = entries.noise(Block(like.data, like.rows, like.team.thin(1), like.team))
    first = step((probe, jnp.ones(())), False)
    return lax.fori_loop(0, _POWER_ITERATIONS, lambda _, s: step(step(s, True), False), first)[1]
