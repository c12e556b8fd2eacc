"""Calls a driver of the C library. Its description gives the dimensions and the results."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp

from meshla._jax import compat
from meshla._native import DTYPES, table
from meshla._native.table import Source as Source
from meshla._ops import calls, small_matrices
from meshla._ops.local_matrix import LocalMatrix
from meshla._ops.primitive import Axes, all_mapped, with_batching
from meshla._runtime.grid import Grid
from meshla._sharding.plan import NOTHING, Plan


@dataclasses.dataclass(frozen=True)
class _Rearranged(Grid):
    sizes: tuple[int, int] = (1, 1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.sizes


def _problem(driver: str, plan: Plan, dtype: Any, named: dict[str, Any]) -> table.Problem:
    named = dict(named)
    sizes = [named.pop(name, NOTHING) for name in "mnk"]
    named |= {"type": DTYPES.index(dtype), "engine": plan.engine, "precision": plan.highest}
    named |= {"grid_rows": plan.grid.shape[0], "grid_cols": plan.grid.shape[1]}
    named["forced_tile"] = plan.forced_tile or 0
    return table.Problem(driver, plan.device, sizes, plan.factor_shape, **named)


def tile(driver: str, a: LocalMatrix, dtype: Any = None) -> int:
    """The tile size that a driver takes for this matrix."""
    return _problem(driver, a.plan, dtype or a.dtype, {"m": a.rows, "n": a.cols}).tile


def _type(inputs: Sequence[jax.Array]) -> Any:
    return inputs[0].dtype if inputs else DTYPES[0]


def _in_c(
    driver: str, plan: Plan, named: dict[str, Any], batch: tuple[int, ...], *inputs: jax.Array
) -> Sequence[jax.Array]:
    """Every input has the dimensions `batch` before its own."""
    operands, grid = table.DRIVERS[driver], plan.grid
    count = sum(o.role == "written" for o in operands)
    named = named | {"batch": math.prod(batch) if batch else 0}
    problem = _problem(driver, plan, _type(inputs), named)
    buffers = (problem.buffer(i, o) for i, o in enumerate(operands) if o.role == "fresh")
    fresh = [(batch + shape, dtype) for shape, dtype in buffers]
    if any(x.size == 0 for x in inputs) or not (count or all(fresh[0][0])):
        zeros = (jnp.zeros(*result) for result in fresh)
        return *inputs[:count], *(compat.vary(x, compat.varying_axes(inputs[0])) for x in zeros)
    if problem.grid != grid.shape:
        grid = _Rearranged(grid.mesh, grid.rows, grid.cols, problem.grid)
    inputs = tuple(compat.guard(x, meshless=grid.mesh is None) for x in inputs)
    arguments = inputs[:count], inputs[count:], fresh, problem.workspace_bytes
    return calls.run("linalg", grid, plan.borrow, *arguments, problem=problem.fields)


def _call(
    driver: str, plan: Plan, named: dict[str, Any], *inputs: jax.Array
) -> Sequence[jax.Array]:
    """Under vmap it stays one call: of JAX's batched routines, or of the driver for the batch."""
    dtype = _type(inputs)

    def in_jax(batch: tuple[int, ...], *arrays: jax.Array) -> Sequence[jax.Array]:
        options = named | {"tile": _problem(driver, plan, dtype, named).tile}
        guarded = [compat.guard(x, meshless=plan.grid.mesh is None) for x in arrays]
        own = functools.partial(call, False)
        return small_matrices.run(driver, plan.device, options, batch, own, guarded)

    def call(may_use_jax: bool, batch: tuple[int, ...], *arrays: jax.Array) -> Sequence[jax.Array]:
        def mapped(arrays: Sequence[jax.Array], axes: Axes) -> tuple[Sequence[jax.Array], Axes]:
            whole = all_mapped(arrays, axes)
            results = call(may_use_jax, (len(whole[0]), *batch), *whole)
            return results, [0] * len(results)

        count = math.prod(batch) if batch else 0
        suits = may_use_jax and small_matrices.suits(driver, plan, named, dtype, count)
        function = in_jax if suits else functools.partial(_in_c, driver, plan, named)
        return with_batching(functools.partial(function, batch), mapped, *arrays)

    return call(True, (), *inputs)


def run(driver: str, plan: Plan, /, **named: Any) -> SimpleNamespace:
    """Takes operands and arguments by name, and the dimensions m, n and k where the matrices do not
    show them. Returns the operands that were written or made."""
    operands = table.DRIVERS[driver]
    given = {o: named.pop(o.name) for o in operands if o.role != "fresh"}
    # A factor comes after its right-hand sides, and has the last word.
    for o, x in reversed(given.items()):
        if o.form == "matrix":
            named = {o.cols: x.cols, o.rows: x.rows} | named
    inputs = (x.data if o.form == "matrix" else x for o, x in given.items())
    results = _call(driver, plan, named, *inputs)

    def wrapped(o: table.Operand, x: Any) -> Any:
        if o.form == "matrix" and o not in given:
            return LocalMatrix(x, named[o.rows], named[o.cols], plan)
        return given[o].like(x) if o.form == "matrix" else x

    outputs = zip((o for o in operands if o.role != "read"), results, strict=True)
    return SimpleNamespace(**{o.name: wrapped(o, x) for o, x in outputs})
