"""The tile size. It affects speed and the order of elimination, and nothing else."""

from __future__ import annotations

import os
from typing import Any

import jax
import numpy as np

from meshla._grid import Grid, Operand, is_concrete


def _platform(a: Operand, grid: Grid) -> str:
    """A guess where only a tracer is at hand. A wrong one costs speed alone."""
    if isinstance(grid.mesh, jax.sharding.Mesh):
        return grid.mesh.devices.flat[0].platform
    if isinstance(a, jax.Array) and is_concrete(a):
        return next(iter(a.devices())).platform
    return jax.default_backend()


def _setting() -> int | None:
    text = os.environ.get("MESHLA_TILE_SIZE")
    if not text:
        return None
    if not text.isdecimal() or not 0 < int(text) < 2**30:
        raise ValueError(f"MESHLA_TILE_SIZE must be a positive integer such as 512, not {text!r}.")
    return int(text)


def _on_one_gpu(n: int, dtype: np.dtype[Any]) -> int:
    """A small matrix is one tile: each step's latency costs more than the fast update gains."""
    if dtype == np.float64:
        return n if n <= 12288 else 4096
    return n if n <= 6144 else 2048


def tile_size(a: Operand, grid: Grid, n: int, dtype: np.dtype[Any]) -> int:
    if (forced := _setting()) is not None:
        return forced
    if _platform(a, grid) == "cpu":
        smallest, tile = 48, 384
    elif grid.segments == 1:
        return max(_on_one_gpu(n, dtype), 1)
    else:
        smallest, tile = 256, 2048
    # Ranks are evenly loaded once each segment has eight tiles.
    while tile > smallest and 8 * tile * grid.segments > n:
        tile //= 2
    return tile
