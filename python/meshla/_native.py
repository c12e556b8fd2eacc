"""The C library: loading it, lending it SciPy's LAPACK, and registering its handlers with XLA."""

from __future__ import annotations

import ctypes
import enum
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

_PATH = Path(__file__).with_name("libmeshla.so")
if not _PATH.exists():
    raise ImportError(
        f"{_PATH} is missing, so this copy of meshla has not been built. Run 'pip install .' in "
        "its source folder, and import it from outside that folder's python/ directory."
    )
library = ctypes.CDLL(str(_PATH))
library.meshla_version.restype = library.meshla_last_error.restype = ctypes.c_char_p

# In the order of meshla_type.
DTYPES = tuple(map(np.dtype, ["float32", "float64", "complex64", "complex128"]))

_UNAVAILABLE = 3


class Device(enum.IntEnum):
    CPU = 0
    CUDA = 1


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


def version() -> str:
    return library.meshla_version().decode()


def check(status: int) -> None:
    if status:
        raise RuntimeError(f"meshla: {library.meshla_last_error().decode()}")


def workspace_bytes(device: Device, problem: Problem) -> int:
    result = ctypes.c_int64()
    fields = (ctypes.c_int64 * len(problem))(*problem)
    status = library.meshla_private_workspace_bytes(device, fields, ctypes.byref(result))
    # Every call is traced for both devices. A build without CUDA objects only if that one is run.
    if status != _UNAVAILABLE:
        check(status)
    return result.value


def _lend_lapack() -> None:
    from scipy.linalg import cython_blas, cython_lapack

    capsules = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    blas = ctypes.CDLL(cython_blas.__file__)

    def look_up(encoded: bytes) -> int | None:
        name = encoded.decode()
        if name in capsules:
            return address_of(capsules[name], name_of(capsules[name]))
        for symbol in (f"scipy_openblas_{name}", f"scipy_openblas_{name}64_", f"openblas_{name}"):
            if hasattr(blas, symbol):
                return ctypes.cast(getattr(blas, symbol), ctypes.c_void_p).value
        return None

    lookup = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(look_up)
    check(library.meshla_private_use_lapack(lookup))


def _register() -> None:
    """Runs at import, since an exported program may be called with no tracing at all."""
    _lend_lapack()
    for name in ("introduce", "draw_id", "linalg"):
        handler = jax.ffi.pycapsule(getattr(library, f"meshla_private_xla_{name}"))
        stages = {"prepare": handler, "execute": handler} if name == "linalg" else handler
        jax.ffi.register_ffi_target(f"meshla_{name}", handler, platform="cpu")
        jax.ffi.register_ffi_target(f"meshla_{name}", stages, platform="CUDA")


_register()
