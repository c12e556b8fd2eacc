"""Cholesky's routines on whole arrays: padding, shardings, and the factor's class."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike

from meshla import _calls, _compat, _operands, _tiles
from meshla._calls import Arrays
from meshla._grid import Grid, Operand, check_mesh, constrain, result_spec, sharding_of
from meshla._native import DTYPES
from meshla._problem import Problem, Routine, Source, run


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that is static about a factorization, and later about its factor."""

    grid: Grid
    size: int
    tile: int
    dtype: np.dtype[Any]

    @property
    def padded(self) -> int:
        return _round_up(self.size, self.grid.segments)

    def problem(self, routine: Routine, **options: Any) -> Problem:
        fixed = (*self.grid.shape, self.size, self.padded, self.tile)
        return Problem(routine, DTYPES.index(self.dtype), *fixed, **options)


def make_plan(a: Operand, grid: Grid, dtype: np.dtype[Any]) -> Plan:
    n = _operands.square_size(a, grid)
    check_mesh(a, grid)
    return Plan(grid, n, _tiles.tile_size(a, grid, n, dtype), dtype)


def check_sides(b: Operand, plan: Plan) -> None:
    rows = plan.size // plan.grid.shape[0] if plan.grid.manual else plan.size
    if b.ndim not in (1, 2) or b.shape[0] != rows:
        raise ValueError(
            f"b must have the shape ({rows},) or ({rows}, k) to match a, not {b.shape}. Each "
            "right-hand side is a column."
        )
    check_mesh(b, plan.grid)


def _round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def _pad(x: Any, shape: tuple[int, ...]) -> Any:
    if x.shape == shape:
        return x
    pad = np.pad if isinstance(x, np.ndarray) else jnp.pad
    return pad(x, [(0, new - old) for new, old in zip(shape, x.shape, strict=True)])


def _unpad(x: jax.Array, shape: tuple[int, ...], grid: Grid, spec: P | None) -> jax.Array:
    # An Explicit axis must divide the slice, which only the operand's own axes are known to do.
    if grid.mesh is not None and spec is not None and x.shape != shape:
        x = constrain(x, grid.mesh, spec) if grid.mesh.explicit_axes else x
    x = lax.slice(x, (0,) * x.ndim, shape)
    return x if grid.mesh is None or spec is None else constrain(x, grid.mesh, spec)


def _on_each_device(
    grid: Grid, function: Callable[..., Arrays], specs: tuple[P, ...], out_specs: tuple[P, ...]
) -> Callable[..., Arrays]:
    def spread(*operands: jax.Array) -> Arrays:
        operands = tuple(_compat.guard(x, meshless=grid.mesh is None) for x in operands)
        if grid.mesh is None:
            return function(*operands)
        if grid.manual:
            return tuple(map(functools.partial(_retype, grid), function(*operands), out_specs))
        placed = (constrain(x, grid.mesh, spec) for x, spec in zip(operands, specs, strict=True))
        return jax.shard_map(
            function, mesh=grid.mesh, in_specs=specs, out_specs=out_specs, check_vma=False
        )(*placed)

    return spread


def _retype(grid: Grid, x: jax.Array, spec: P) -> jax.Array:
    """Tells the caller's shard_map along which of the grid's axes a result is the same."""
    split = jax.tree.leaves(tuple(spec))
    same = tuple(axis for axis in grid.axes if axis in _compat.varying_axes(x) - set(split))
    return lax.psum(jnp.where(lax.axis_index(same) == 0, x, 0), same) if same else x


def _factor(a: jax.Array, plan: Plan, problem: Problem, borrow: bool, spec: P | None) -> Arrays:
    grid = plan.grid
    a = a.astype(plan.dtype)
    if plan.size == 0:
        return a, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.finfo(plan.dtype).dtype)
    findings = [((), jnp.int32), ((), jnp.finfo(plan.dtype).dtype)]

    def local(a: jax.Array) -> Arrays:
        return run(grid, problem, borrow, (a,), (), findings)

    factor = _on_each_device(grid, local, (grid.spec,), (grid.spec, P(), P()))
    if grid.manual:
        return factor(a)
    data, *findings = factor(_pad(a, (plan.padded,) * 2))
    if problem.routine != Routine.FACTOR:
        data = _unpad(data, (plan.size,) * 2, grid, spec)
    return data, *findings


_factor_a_copy = jax.jit(_factor, static_argnums=(1, 2, 3, 4))
_factor_in_place = jax.jit(_factor, static_argnums=(1, 2, 3, 4), donate_argnums=0)


def _scatter(a: np.ndarray[Any, Any], plan: Plan, mesh: Mesh) -> jax.Array:
    """Sends each device only its own block of a host matrix, where jit would send it all."""
    shape = (plan.padded,) * 2
    sharding = NamedSharding(mesh, plan.grid.spec)
    block = sharding.shard_shape(shape)
    return jax.make_array_from_callback(
        shape, sharding, lambda index: _pad(a[index].astype(plan.dtype), block)
    )


def factorize(
    a: Operand, plan: Plan, routine: Routine, source: Source, highest: bool, overwrite: bool
) -> Arrays:
    """The factor's storage, info and the log determinant."""
    grid = plan.grid
    spec = None if routine == Routine.FACTOR else result_spec(a, grid)
    # A matrix that brings no sharding of its own gets the grid's, and stays spread.
    if spec is not None and sharding_of(a) is None and plan.padded == plan.size:
        spec = grid.spec
    if isinstance(a, np.ndarray) and isinstance(grid.mesh, Mesh) and plan.size:
        a, overwrite = _scatter(a, plan, grid.mesh), True
    # JAX can reuse an argument's memory only for a result of its shape and type.
    size = plan.padded if routine == Routine.FACTOR else plan.size
    reusable = isinstance(a, jax.Array) and (a.shape[0], a.dtype) == (size, plan.dtype)
    function = _factor_in_place if overwrite and reusable else _factor_a_copy
    problem = plan.problem(routine, source=source, highest_precision=highest)
    return function(a, plan, problem, _calls.borrows_nccl(), spec)


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _substitute(
    data: jax.Array,
    info: jax.Array,
    b: jax.Array,
    plan: Plan,
    routine: Routine,
    borrow: bool,
    spec: P | None,
) -> jax.Array:
    grid, dtype = plan.grid, jnp.result_type(plan.dtype, b)
    if b.size == 0:
        return b.astype(dtype)
    # Without the barrier XLA would push B's replication back into whatever computes B.
    sides = lax.optimization_barrier(b.astype(dtype).reshape(b.shape[0], -1))
    # A real factor takes the real and imaginary parts of B as right-hand sides of their own.
    split = jnp.iscomplexobj(sides) and not jnp.iscomplexobj(data)
    data = data.astype(jnp.finfo(dtype).dtype if split else dtype)

    count = sides.shape[1]
    replicated = grid.manual or count <= min(plan.tile, 64)
    sides_spec = P(grid.rows or None, None if replicated else grid.cols or None)

    def local(b: jax.Array, factor: jax.Array) -> Arrays:
        if split:
            b = jnp.concatenate([b.real, b.imag], axis=1)
        problem = dataclasses.replace(plan, dtype=factor.dtype).problem(
            routine, local_sides=b.shape[1], replicated_sides=replicated
        )
        (x,) = run(grid, problem, borrow, (b,), (factor,))
        return (lax.complex(*jnp.split(x, 2, axis=1)) if split else x,)

    solve = _on_each_device(grid, local, (sides_spec, grid.spec), (sides_spec,))
    if not grid.manual:
        sides = _pad(sides, (plan.padded, count if replicated else _round_up(count, grid.shape[1])))
    (x,) = solve(sides, data)
    x = jnp.where(info == 0, x, jnp.nan)
    return _unpad(x if b.ndim == 2 else x[:, 0], b.shape, grid, spec)


@jax.tree_util.register_pytree_node_class
class CholeskyFactor:
    """The factor of a Hermitian positive-definite matrix A, as `cho_factor` returns it.

    It is a pytree, so it passes through `jit` and control flow. Its storage is in an order that
    suits the grid, and is not a triangle of A's; `cholesky` gives that.
    """

    def __init__(self, _arrays: Arrays, _plan: Plan) -> None:
        self._data, self._info, self._log_determinant = _arrays
        self._plan = dataclasses.replace(_plan, grid=_plan.grid.abstract())

    @property
    def info(self) -> jax.Array:
        """0, or a row (from 1) at which A proved not positive definite or not finite."""
        return self._info

    def solve(self, b: ArrayLike) -> jax.Array:
        """A^-1 b, for b of shape (n,) or (n, k), with b's sharding."""
        return self._apply(Routine.SOLVE, b)

    def whiten(self, b: ArrayLike) -> jax.Array:
        """A W shaped like b with W^H W = b^H A^-1 b, for half the work of `solve`."""
        return self._apply(Routine.WHITEN, b)

    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        """The sign of det(A), which is 1, and its logarithm. Both are NaN after a failure."""
        sign = jnp.where(self._info == 0, 1, jnp.nan).astype(self._plan.dtype)
        return _operands.SlogdetResult(sign, self._log_determinant)

    def _apply(self, routine: Routine, b: ArrayLike) -> jax.Array:
        sides = _operands.as_operand(b, "b")
        plan = self._plan
        if plan.grid.mesh is not None:
            plan = dataclasses.replace(plan, grid=self._current_grid())
        check_sides(sides, plan)
        spec = result_spec(sides, plan.grid)
        return _substitute(
            self._data, self._info, sides, plan, routine, _calls.borrows_nccl(), spec
        )

    def _current_grid(self) -> Grid:
        """The plan's grid, on the mesh where the storage is now."""
        grid, sharding = self._plan.grid, sharding_of(self._data)
        context = jax.sharding.get_abstract_mesh()
        mesh = context if context.manual_axes or sharding is None else sharding.mesh
        if mesh.empty:
            return grid
        current = dataclasses.replace(grid, mesh=mesh)
        if current.abstract() != grid:
            raise ValueError(
                "A factor must be used on the mesh where it was made, and inside shard_map only if "
                "it was made there. Call cho_factor again where you solve."
            )
        return current

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "meshla's factor does not unpack into (c, lower), because it is stored permuted. Use "
            "its solve, whiten and slogdet methods, or meshla.linalg.cholesky for the triangle."
        )

    def __repr__(self) -> str:
        plan = self._plan
        rows, cols = plan.grid.shape
        return f"CholeskyFactor(n={plan.size}, dtype={plan.dtype}, grid={rows}x{cols})"

    def tree_flatten(self) -> tuple[Arrays, Plan]:
        return (self._data, self._info, self._log_determinant), self._plan

    @classmethod
    def tree_unflatten(cls, plan: Plan, arrays: Arrays) -> CholeskyFactor:
        return cls(arrays, plan)
