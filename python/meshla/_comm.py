"""A communicator of the user's own, lent to meshla."""

from __future__ import annotations

import ctypes
import operator
import sys
from typing import Any, NoReturn

from meshla import _mpi
from meshla._grid import CommGrid
from meshla._native import check, library


class _Loan(ctypes.Structure):
    """mla_loan."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("number", "rank", "size"))


class Comm:
    """Carries meshla's work between processes that each run their own single-device program.

    Make one with `from_mpi` or `from_nccl`. Calls over it run in program order, also under `jit`,
    and every rank must make the same calls.
    """

    _number: int | None
    _rank: int
    _size: int

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("Make a meshla.Comm with Comm.from_mpi(comm) or Comm.from_nccl(handle).")

    @classmethod
    def _borrow(cls, lend: Any, address: int) -> Comm:
        loan, comm = _Loan(), object.__new__(cls)
        check(lend(ctypes.c_void_p(address), ctypes.byref(loan)))
        comm._number, comm._rank, comm._size = loan.number, loan.rank, loan.size
        return comm

    @classmethod
    def from_mpi(cls, comm: Any) -> Comm:
        """Collective. Works on a duplicate of an mpi4py communicator, which stays the caller's.

        Arrays on a GPU pass through host memory.
        """
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi is None or not isinstance(comm, mpi.Comm):
            raise TypeError(
                "from_mpi takes an mpi4py communicator such as MPI.COMM_WORLD, not "
                f"{type(comm).__name__}. For a raw handle, use MPI.Comm.fromhandle first."
            )
        if not mpi.Is_initialized() or mpi.Is_finalized():
            raise RuntimeError("MPI is not running. Call from_mpi between its start and its end.")
        if comm == mpi.COMM_NULL:
            raise ValueError(
                "The communicator is MPI.COMM_NULL: it was freed, or this process is not in it. "
                "Call from_mpi only on its members."
            )
        if comm.Is_inter():
            raise ValueError("from_mpi cannot use an intercommunicator. Pass comm.Merge().")
        _mpi.adopt_mpi4py()
        return cls._borrow(library.meshla_private_lend_mpi, mpi._addressof(comm))

    @classmethod
    def from_nccl(cls, handle: int | ctypes.c_void_p) -> Comm:
        """Uses the ncclComm_t with this value, which must outlive the Comm.

        It must come from the process's shared libnccl.so.2. meshla never destroys or aborts it.
        """
        address = (handle.value or 0) if isinstance(handle, ctypes.c_void_p) else handle
        if isinstance(address, bool) or not hasattr(address, "__index__"):
            raise TypeError(
                f"from_nccl takes the ncclComm_t as an integer, not {type(handle).__name__}. With "
                "CuPy that is the communicator's attribute `comm`."
            )
        # Catches a rank or a count given by mistake; a stale pointer cannot be detected.
        if not 2**16 <= operator.index(address) < 2**64 or operator.index(address) % 8:
            raise ValueError(
                f"{address} is not an ncclComm_t. Pass the pointer that ncclCommInitRank stored."
            )
        return cls._borrow(library.meshla_private_lend_nccl, operator.index(address))

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._size

    def grid(self, rows: int, cols: int) -> CommGrid:
        """The ranks as a grid, to pass as `sharding` with each rank's own blocks as operands.

        Rank r holds block (r // cols, r % cols) of the matrix, and block r // cols of b's rows.
        """
        rows, cols = operator.index(rows), operator.index(cols)
        if self._number is None:
            raise ValueError("This meshla.Comm has been closed. Make a new one.")
        if min(rows, cols) < 1 or rows * cols != self._size:
            raise ValueError(
                f"A {rows} x {cols} grid does not fit {self._size} ranks: rows times columns must "
                "be their number."
            )
        return CommGrid(sizes=(rows, cols), comm=self._number)

    def close(self) -> None:
        """Collective. Waits for pending calls, and frees what meshla made from the communicator."""
        if self._number is not None:
            _mpi.finish_pending_calls()
            check(library.meshla_private_end_loan(ctypes.c_int64(self._number)))
            self._number = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("A meshla.Comm cannot be copied or pickled. Make one in each process.")

    def __repr__(self) -> str:
        closed = "closed " if self._number is None else ""
        return f"<{closed}meshla.Comm: rank {self._rank} of {self._size}>"
