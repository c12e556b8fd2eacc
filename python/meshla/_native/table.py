"""The C library's table of drivers, which src/driver/ describes, and its devices' tuning."""

from __future__ import annotations

import ctypes
import enum
import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from meshla._native import DTYPES, Device, check, library

_UNAVAILABLE = 3
_MOST_OPERANDS = 7


class Source(enum.IntEnum):
    """Which entries define a Hermitian matrix."""

    FULL = 0
    LOWER = 1
    UPPER = 2
    AVERAGE = 3


class Operand(NamedTuple):
    name: str
    role: Literal["written", "read", "fresh"]
    form: Literal["matrix", "scalar", "vector", "table"]  # all but a matrix are replicated
    rows: str
    cols: str
    integer: bool


library.meshla_private_driver_table.restype = ctypes.c_char_p
library.meshla_private_driver_version.restype = ctypes.c_int64
_TABLE = json.loads(library.meshla_private_driver_table())
ARGUMENTS: list[str] = _TABLE["arguments"]
DRIVERS = {name: [Operand(**o) for o in operands] for name, operands in _TABLE["drivers"].items()}


def _integers(values: Iterable[int]) -> Any:
    listed = list(values)
    return (ctypes.c_int64 * len(listed))(*listed)


class Problem:
    """An mla_problem, with the tiles and grid that the library chose for this device."""

    def __init__(
        self,
        driver: str,
        device: Device,
        dimensions: Iterable[Sequence[int]],
        factor_grid: tuple[int, int],
        **arguments: int,
    ) -> None:
        named = dict.fromkeys(ARGUMENTS, 0) | arguments
        assert len(named) == len(ARGUMENTS), arguments
        named["version"] = library.meshla_private_driver_version()
        named["driver"] = list(DRIVERS).index(driver)
        self._fields = _integers([*named.values(), *(x for d in dimensions for x in (*d, 0))])
        self._shapes = _integers([0] * 3 * _MOST_OPERANDS)
        library.meshla_private_plan(device, self._fields, _integers(factor_grid), self._shapes)
        self.fields: list[int] = list(self._fields)
        *_, rows, cols = self.fields[: len(ARGUMENTS)]
        self.grid, self.tile = (rows, cols), self.fields[len(ARGUMENTS) + 3]

    def buffer(self, index: int, operand: Operand) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """The shape and type of one rank's part."""
        *shape, kind = self._shapes[3 * index : 3 * index + 3]
        rank = {"scalar": 0, "vector": 1}.get(operand.form, 2)
        return tuple(shape[:rank]), np.dtype(np.int32) if operand.integer else DTYPES[kind]

    def workspace_bytes(self, device: Device) -> int:
        result = ctypes.c_int64()
        status = library.meshla_private_workspace_bytes(device, self._fields, ctypes.byref(result))
        # Every call is traced for both devices. A build without CUDA objects only if that is run.
        if status != _UNAVAILABLE:
            check(status)
        return result.value


class Tuning(NamedTuple):
    """The mla_choices of src/device/tuning.h."""

    factors_upper: bool
    vendor_eigh_below: Sequence[int]
    vendor_svd_below: int
    vendor_batches: Sequence[int]
    vendor_factors_below: int
    vendor_polar_below: Sequence[int]
    vendor_qr_below: Sequence[int]
    vendor_real_gemm_below: int
    vendor_qr_from: int
    gram_svd: range


library.meshla_private_choices.restype = ctypes.POINTER(ctypes.c_int64)


@functools.cache
def tuning(device: Device) -> Tuning:
    v = library.meshla_private_choices(device)
    return Tuning(
        bool(v[0]), v[1:3], v[3], v[4:7], v[7], v[8:10], v[10:14], v[14], v[15], range(*v[16:18])
    )
