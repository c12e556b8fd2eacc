"""The description of a linear algebra call, as src/linalg/sharded.h reads it."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from typing import NamedTuple

from meshla import _calls
from meshla._calls import Arrays, Result
from meshla._grid import Grid
from meshla._native import Device, check, library

_UNAVAILABLE = 3


class Routine(enum.IntEnum):
    FACTOR = 0
    CHOLESKY_LOWER = 1
    CHOLESKY_UPPER = 2
    SOLVE = 3
    WHITEN = 4


class Source(enum.IntEnum):
    """Which entries define a Hermitian matrix."""

    FULL = 0
    LOWER = 1
    UPPER = 2
    AVERAGE = 3


class Problem(NamedTuple):
    """mla_sharded_problem."""

    routine: Routine
    type: int
    grid_rows: int
    grid_cols: int
    size: int
    padded: int
    tile: int
    source: Source = Source.FULL
    highest_precision: bool = False
    local_sides: int = 0
    replicated_sides: bool = False


def workspace_bytes(device: Device, problem: Problem) -> int:
    result = ctypes.c_int64()
    fields = (ctypes.c_int64 * len(problem))(*problem)
    status = library.meshla_private_workspace_bytes(device, fields, ctypes.byref(result))
    # Every call is traced for both devices. A build without CUDA objects only if that one is run.
    if status != _UNAVAILABLE:
        check(status)
    return result.value


def run(
    grid: Grid,
    problem: Problem,
    borrow: bool,
    written: Arrays,
    read: Arrays = (),
    fresh: Sequence[Result] = (),
) -> Arrays:
    def workspace(device: Device) -> int:
        return workspace_bytes(device, problem)

    return _calls.run("linalg", grid, borrow, written, read, fresh, workspace, problem=problem)
