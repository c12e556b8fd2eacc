"""The plan of a call: all that is known about it before any data moves."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

from jax.sharding import PartitionSpec as P

from meshla._native import Device
from meshla._runtime.grid import Axes, Grid
from meshla._sharding.grids import Operand, check_mesh, result_spec, sharding_of

_MOST_THIN = 64


class Dimension(NamedTuple):
    """A size, and what it is padded to where it counts rows and where it counts columns."""

    size: int = 0
    as_rows: int = 0
    as_cols: int = 0


NOTHING = Dimension()


class InSpec(NamedTuple):
    """How an array becomes a block. With no dimensions it is the same on every device."""

    rows: Dimension | None = None
    cols: Dimension | None = None
    # A few columns come whole to each grid column. As a block they belong to the first.
    thin: bool = False
    rank: int = 2  # without batch dimensions


class OutSpec(NamedTuple):
    """How a block becomes an array. With no `spec` it stays on the grid where JAX allows."""

    spec: P | None = None
    thin: bool = False
    rank: int = 2


def _round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


@dataclasses.dataclass(frozen=True)
class Plan:
    """Where a call runs, how its matrix is padded, and the settings that it was traced with."""

    grid: Grid  # which also names the communicator: a mesh's axes, or a meshla.Comm
    factor_shape: tuple[int, int]  # the grid that factorizations rearrange those devices into
    device: Device  # whose tuning it takes
    forced_tile: int | None
    highest: bool
    borrow: bool  # XLA's NCCL communicators
    engine: int = 0  # meshla's own drivers, or 1 for those that cuSOLVERMp has
    batch: tuple[Axes, ...] = ()  # the mesh axes of the matrix's batch dimensions
    narrow: Any = None  # the operands' type if it is a float too short to compute in
    rows: Dimension = NOTHING  # of the matrix that the call was planned for
    cols: Dimension = NOTHING
    upper_factor: bool = False  # one rank keeps Cholesky's factor in the triangle that it was given

    def replace(self, **changes: Any) -> Plan:
        return Plan(**vars(self) | changes)

    @property
    def alone(self) -> bool:
        """Whether one device has the whole matrix, and a free choice of algorithm."""
        return self.grid.shape == (1, 1) and not self.forced_tile and not self.engine

    def dimension(self, size: int) -> Dimension:
        return Dimension(
            size, _round_up(size, self.grid.shape[0]), _round_up(size, self.factor_shape[1])
        )

    def square(self, size: int) -> Dimension:
        """Padded alike in both directions, as the interleaved order needs."""
        return Dimension(size, *[_round_up(size, self.grid.segments)] * 2)

    def thin(self, count: int) -> Dimension:
        """A few columns, all of which the first grid column holds."""
        q, plain = self.grid.shape[1], self.dimension(count)
        return plain._replace(as_cols=count * q) if q > 1 else plain

    @property
    def matrix(self) -> InSpec:
        return InSpec(self.rows, self.cols)

    def dimensions(self, a: Operand) -> tuple[Dimension, Dimension]:
        m, n = self.grid.whole_shape(a.shape)
        return self.dimension(m), self.dimension(n)

    def rhs(self, b: Operand, rows: Dimension) -> InSpec:
        grid = self.grid
        height = rows.size // grid.shape[0] if grid.manual else rows.size
        if b.ndim == 0 or b.shape[max(b.ndim - 2, 0)] != height:
            raise ValueError(
                f"b must have the shape ({height},) or ({height}, k) to match a, not {b.shape}. "
                "Each right-hand side is a column, and any dimensions before those two are a batch."
            )
        check_mesh(b, grid)
        count = 1 if b.ndim == 1 else b.shape[-1]
        if grid.manual or count <= min(self.forced_tile or math.inf, _MOST_THIN):
            return InSpec(rows, self.thin(count), True, min(b.ndim, 2))
        return InSpec(rows, self.dimension(count))

    def like_matrix(self, a: Operand) -> OutSpec:
        """A matrix that brings no sharding of its own gets the grid's, and stays sharded. So does
        one that is replicated because the grid does not divide it."""
        spec = result_spec(a, self.grid) if sharding_of(a) else None
        uneven = any(n % parts for n, parts in zip(a.shape[-2:], self.grid.shape, strict=True))
        return OutSpec(None if uneven and not any(spec or ()) else spec)

    def like_rhs(self, b: Operand, spec: InSpec, same_shape: bool) -> OutSpec:
        return OutSpec(result_spec(b, self.grid) if same_shape else None, spec.thin, spec.rank)
