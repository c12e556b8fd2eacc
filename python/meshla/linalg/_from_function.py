"""A matrix that is built entry by entry, from two lists of points."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike

from meshla._jax import program_cache
from meshla._runtime.grid import Grid
from meshla._sharding import grids
from meshla._sharding.arguments import as_operand
from meshla._sharding.grids import Sharding
from meshla._sharding.padding import is_eager, unpad

__all__ = ["from_function"]

_Entry = Callable[[Any, Any], ArrayLike]
# A GPU sums into a vector with a thread for each entry, and its warps have this many.
_WARP = 32


def _strip_height(rows: int, point_size: int) -> int:
    """f's intermediates are taken to be as large as a point. Strips that do not divide the rows
    cost a copy of the block."""
    most = max(rows // (16 * max(point_size, 2)), 1)
    return next((height for height in range(most, most // 8, -1) if rows % height == 0), most)


def _extend(points: jax.Array, axis: int, multiple: int) -> jax.Array:
    """With real points, where zeros might make f or its gradient NaN."""
    extra = [(0, -size % multiple * (i == axis)) for i, size in enumerate(points.shape)]
    return jnp.pad(points, extra, mode="edge") if extra[axis][1] else points


def _with_short_vectors(f: _Entry, x: Any, z: Any) -> tuple[Callable[..., Any], list[jax.Array]]:
    """A function g and the short vectors that f closes over, where f(s, t) = g(s, t, vectors)."""
    points = jax.tree.map(lambda y: jnp.zeros_like(y, shape=y.shape[1:]), (x, z))
    traced = jax.make_jaxpr(lambda s, t: jnp.asarray(f(s, t)))(*points)
    short = {
        i: c
        for i, c in enumerate(traced.consts)
        if isinstance(c, jax.core.Tracer) and c.ndim == 1 and 1 < c.size < _WARP
    }

    def g(s: Any, t: Any, vectors: list[jax.Array]) -> Any:
        given = dict(zip(short, vectors, strict=True))
        constants = [given.get(i, c) for i, c in enumerate(traced.consts)]
        return jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves((s, t)))[0]

    return g, list(short.values())


def _tabulate(f: _Entry, grid: Grid, eager: bool, x: Any, z: Any) -> jax.Array:
    """Each grid row works through its strips of rows, and recomputes them for the gradient. There
    is no shard_map, inside which f could not close over arrays with Explicit axes."""
    p, q = (1, 1) if grid.manual else grid.shape
    rows, cols = grid.rows or None, grid.cols or None

    def put(y: jax.Array, *spec: Any) -> jax.Array:
        return y if grid.mesh is None or grid.manual else grids.constrain(y, grid.mesh, P(*spec))

    m, n = (len(jax.tree.leaves(points)[0]) for points in (x, z))
    block, width = -(-m // p), -(-n // q) * q
    height = _strip_height(block, sum(math.prod(y.shape[1:]) for y in jax.tree.leaves(x)))
    count = -(-block // height)

    def in_strips(y: jax.Array) -> jax.Array:
        point = y.shape[1:]
        y = _extend(_extend(y, 0, p).reshape(p, block, *point), 1, height)
        return put(y.reshape(p, count, height, *point).swapaxes(0, 1), None, rows)

    x, z = jax.tree.map(put, (x, z))
    # A GPU is slow to sum a whole strip into a short vector, such as the gradient of a kernel's
    # length scales. So each column gets its own copy of such a vector.
    g, vectors = _with_short_vectors(f, x, z)
    vectors = [jnp.broadcast_to(put(v), (n, len(v))) for v in vectors]
    strips = jax.tree.map(in_strips, x)
    columns = jax.tree.map(lambda y: put(_extend(y, 0, q), cols), (z, vectors))

    @jax.checkpoint
    def tabulate(strip: Any) -> jax.Array:
        values = jax.vmap(jax.vmap(lambda s: jax.vmap(functools.partial(g, s))(*columns)))(strip)
        if values.ndim != 3:
            raise ValueError(f"f(x[i], z[j]) must be a scalar, not of shape {values.shape[3:]}.")
        return put(values, rows, None, cols)

    blocks = put(lax.map(tabulate, strips), None, rows, None, cols).swapaxes(0, 1)
    padded = blocks.reshape(p, count * height, width)[:, :block].reshape(p * block, width)
    return unpad(put(padded, rows, cols), (m, n), grid, P(), None, eager)


def _as_points(points: Any, name: str) -> Any:
    points = jax.tree.map(lambda leaf: as_operand(leaf, name), points)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(points)}
    if len(lengths) != 1 or () in lengths:
        shapes = [leaf.shape for leaf in jax.tree.leaves(points)]
        raise ValueError(
            f"{name} must list its points along a first dimension, which all its arrays share, but "
            f"their shapes are {shapes[:8]}. Convert a list of numbers with jax.numpy.asarray."
        )
    return points


def from_function(f: _Entry, x: Any, z: Any = None, *, sharding: Sharding = None) -> jax.Array:
    """The matrix of f(x[i], z[j]), each device making its own block. z is x by default.

    x and z are arrays or pytrees of them, and a point is the same pytree at one first index. f may
    close over parameters, and be differentiated in them. Neither the matrix nor its gradient ever
    holds f's intermediates for more than a strip of rows.
    """
    left = _as_points(x, "x")
    right = left if z is None else _as_points(z, "z")
    # The points' own sharding tells only the mesh.
    grid = grids.find_grid(jnp.zeros(()), sharding, *jax.tree.leaves((left, right)))
    if isinstance(grid.mesh, Mesh):
        # Explicit axes learn their devices only from an operand.
        everywhere = NamedSharding(grid.mesh, P())
        left = jax.tree.map(
            lambda y: y if grids.sharding_of(y) else jax.device_put(y, everywhere), left
        )
    eager = is_eager()
    build = functools.partial(_tabulate, f, grid, eager)
    return program_cache.call(build, left, right) if eager else jax.jit(build)(left, right)
