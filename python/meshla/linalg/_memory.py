"""What a call will need on each device, found by tracing it with no devices and no data."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from meshla._native import Device, check, library
from meshla._sharding import arguments as _arguments
from meshla._sharding import planning

__all__ = ["memory_estimate"]

# With a result as large as their operand, these leave the memory as it is.
_RELABELLINGS = frozenset(
    {"broadcast_in_dim", "convert_element_type", "pad", "reshape", "slice", "squeeze"}
    | {"meshla_guard", "pcast", "pvary", "reshard", "sharding_constraint", "stop_gradient"}
)


@dataclasses.dataclass(eq=False)
class _Buffer:
    size: int
    first: int  # the steps in which it is in use
    last: float
    sources: frozenset[_Buffer]


@dataclasses.dataclass(eq=False)
class _Value:
    """One buffer's contents, or else something that XLA computes from buffers when it is used."""

    buffers: frozenset[_Buffer] = frozenset()
    stored: bool = False


class _Scope(NamedTuple):
    grid: tuple[int, int]  # 1 x 1 inside shard_map, where shapes are already those of blocks

    def size(self, aval: Any) -> int:
        shape = list(getattr(aval, "shape", [0]))
        if len(shape) >= 2:
            shape[-2:] = (-(-n // parts) for n, parts in zip(shape[-2:], self.grid, strict=True))
        return math.prod(shape) and math.prod(shape) * aval.dtype.itemsize


def _programs(equation: Any) -> Iterator[Any]:
    parameters = equation.params
    if equation.primitive.name == "meshla":
        given = [parameters["call"].program]
    elif equation.primitive.name == "custom_linear_solve":
        given = [parameters["jaxprs"].solve]
    else:
        names = "jaxpr", "call_jaxpr", "fun_jaxpr", "body_jaxpr"
        given = [*parameters.get("branches", ()), *filter(None, map(parameters.get, names))]
    return (getattr(program, "jaxpr", program) for program in given)


def _devices(program: Any) -> Iterator[int]:
    """Of the calls into C that a program, or a loop in it, makes itself."""
    for equation in program.eqns:
        if equation.primitive.name == "while":
            yield from _devices(next(_programs(equation)))
        device = dict(equation.params.get("attributes", ())).get("device")
        if device is not None:
            yield int(np.ravel(getattr(device, "val", device))[0])


class _Schedule:
    """Runs a program as XLA would, but only notes which buffers are in use at each step."""

    def __init__(self, device: Device, donating: bool) -> None:
        self.device, self.donating = device, donating
        self.buffers: list[_Buffer] = []
        # XLA may set these up at the start: results, and copies that only one branch needs.
        self.early: set[_Buffer] = set()
        self.step = 0

    def use(self, values: Sequence[_Value]) -> frozenset[_Buffer]:
        self.step += 1
        buffers = frozenset[_Buffer]().union(*(value.buffers for value in values))
        for buffer in buffers:
            buffer.last = max(buffer.last, self.step)
        return buffers

    def allocate(self, size: int, sources: frozenset[_Buffer] = frozenset()) -> _Value:
        self.buffers.append(_Buffer(size, self.step, self.step, sources))
        return _Value(frozenset(self.buffers[-1:]), stored=True)

    def store(self, value: _Value, size: int) -> _Value:
        if not value.stored:
            value.buffers, value.stored = self.allocate(size, self.use([value])).buffers, True
        return value

    def call(self, equation: Any, operands: list[_Value], scope: _Scope) -> list[_Value]:
        aliases = dict(equation.params["input_output_aliases"])
        operands = [
            self.store(_Value(value.buffers) if i in aliases else value, scope.size(variable.aval))
            for i, (value, variable) in enumerate(zip(operands, equation.invars, strict=True))
        ]
        self.use(operands)
        written = {result: operands[operand] for operand, result in aliases.items()}
        return [
            written.get(i) or self.allocate(scope.size(variable.aval))
            for i, variable in enumerate(equation.outvars)
        ]

    def enter(self, equation: Any, operands: list[_Value], scope: _Scope) -> list[_Value]:
        name, programs = equation.primitive.name, list(_programs(equation))
        given = zip(operands, equation.params.get("donated_invars", ()), strict=False)
        for buffer in (b for value, donated in given if donated for b in value.buffers):
            buffer.last = 0 if self.donating and buffer.first == 0 else buffer.last
        if name == "custom_linear_solve":
            counts = equation.params["const_lengths"]
            start = counts.matvec + counts.vecmat
            operands = operands[start : start + counts.solve] + operands[sum(counts) :]
        inner = _Scope((1, 1)) if name == "shard_map" else scope
        # A scan's results that are not carried have one more dimension than its body's.
        pairs = zip(equation.outvars, programs[0].outvars, strict=True) if name == "scan" else ()
        self.use(operands if name == "scan" else [])
        stacked = [self.allocate(scope.size(x.aval)) for x, y in pairs if x.aval.ndim > y.aval.ndim]
        # A loop counts as one trip, and a choice as the larger of its branches.
        results: list[_Value] = []
        taken = [p for p in programs if len(programs) == 1 or set(_devices(p)) <= {self.device}]
        before = len(self.buffers)
        for program in taken:
            results = self.run(program, operands[len(operands) - len(program.invars) :], inner)
        if len(taken) > 1:
            outside = set(self.buffers[:before])
            self.early.update(b for b in self.buffers[before:] if b.sources & outside)
        if stacked:
            self.use(operands + stacked)
        return results[: len(results) - len(stacked)] + stacked

    def apply(self, equation: Any, operands: list[_Value], scope: _Scope) -> list[_Value]:
        name = equation.primitive.name
        sizes = [scope.size(variable.aval) for variable in equation.outvars]
        if name == "ffi_call":
            return self.call(equation, operands, scope)
        if name == "optimization_barrier":
            return operands
        if not name.startswith(("scatter", "reduce")) and any(_programs(equation)):
            return self.enter(equation, operands, scope)
        if name.startswith("reduce") and self.device == Device.CPU:
            self.store(operands[0], scope.size(equation.invars[0].aval))
        if name in _RELABELLINGS and sizes == [scope.size(equation.invars[0].aval)]:
            return operands[:1]
        buffers = frozenset[_Buffer]().union(*(value.buffers for value in operands))
        largest = max((buffer.size for buffer in buffers), default=0)
        # What has far fewer entries than its source is computed at once, which frees the source.
        given = [getattr(variable.aval, "shape", ()) for variable in equation.invars]
        return [
            self.store(_Value(buffers), size)
            if 4 * size < largest and variable.aval.shape not in given
            else _Value(buffers)
            for size, variable in zip(sizes, equation.outvars, strict=True)
        ]

    def run(self, program: Any, operands: Sequence[_Value], scope: _Scope) -> list[_Value]:
        known = dict(zip(map(id, program.invars), operands, strict=True))

        def read(variables: Sequence[Any]) -> list[_Value]:
            return [known.get(id(variable)) or _Value() for variable in variables]

        for equation in program.eqns:
            results = self.apply(equation, read(equation.invars), scope)
            known.update(zip(map(id, equation.outvars), results, strict=True))
        return read(program.outvars)

    def peak(self) -> int:
        # A buffer takes the place of a source that is no longer needed.
        origin = {buffer: buffer for buffer in self.buffers}
        for buffer in self.buffers:
            fitting = (s for s in buffer.sources if (s.last, s.size) == (buffer.first, buffer.size))
            if source := min(fitting, key=lambda s: s.first, default=None):
                source.last -= 1
                origin[buffer] = origin[source]
        for buffer in self.early:
            origin[buffer].first = 0
        changes = [0] * (self.step + 2)
        for buffer in self.buffers:
            changes[buffer.first] += buffer.size
            changes[int(min(buffer.last, self.step)) + 1] -= buffer.size
        return max(itertools.accumulate(changes))


def _trace(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    grid: tuple[int, int],
) -> Any:
    mesh = AbstractMesh(grid, ("rows", "columns"), axis_types=(AxisType.Auto,) * 2)
    if "sharding" in inspect.signature(function).parameters:
        keywords = {"sharding": NamedSharding(mesh, P(*mesh.axis_names)), **keywords}
    leaves, tree = jax.tree.flatten((arguments, keywords))
    places = [i for i, leaf in enumerate(leaves) if hasattr(leaf, "dtype") and np.ndim(leaf)]

    def flat(*arrays: jax.Array) -> Any:
        given = dict(zip(places, arrays, strict=True))
        positional, named = jax.tree.unflatten(
            tree, [given.get(i, leaf) for i, leaf in enumerate(leaves)]
        )
        return function(*positional, **named)

    on_mesh = NamedSharding(mesh, P())
    shapes = [
        jax.ShapeDtypeStruct(leaves[i].shape, leaves[i].dtype, sharding=on_mesh) for i in places
    ]
    return jax.make_jaxpr(flat)(*shapes).jaxpr


def memory_estimate(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    grid: tuple[int, int] = (1, 1),
    device: str = "gpu",
    **keywords: Any,
) -> int:
    """The most bytes that each device holds while `function(*arguments, **keywords)` runs.

    `function` is a routine of this module, or your own function of several as `jit` would run it.
    Give `jax.ShapeDtypeStruct`s in place of arrays. Nothing is allocated or compiled, so the `grid`
    of devices, each a "gpu" or a "cpu", need not exist here. Arguments, results and workspace
    count; the CUDA context and the buffers of cuBLAS, cuSOLVER and NCCL do not.
    """
    if not callable(function):
        raise TypeError(
            f"memory_estimate takes a function such as meshla.linalg.solve, not {function!r}."
        )
    _arguments.check_choice("device", device, ("gpu", "cpu"))
    try:
        rows, cols = map(operator.index, grid)
    except (TypeError, ValueError):
        rows = cols = 0
    if min(rows, cols) < 1:
        raise ValueError(f"grid must be two positive integers such as (8, 8), not {grid!r}.")
    kind = Device.CPU if device == "cpu" else Device.CUDA
    check(library.meshla_private_check_backend(kind))

    token = planning.planning_for_cpu.set(kind == Device.CPU)
    try:
        program = _trace(function, arguments, keywords, (rows, cols))
    finally:
        planning.planning_for_cpu.reset(token)
    schedule, scope = _Schedule(kind, bool(keywords.get("overwrite_a"))), _Scope((rows, cols))
    operands = [schedule.allocate(scope.size(variable.aval)) for variable in program.invars]
    for buffer in schedule.buffers:
        buffer.last = math.inf
    results = zip(schedule.run(program, operands, scope), program.outvars, strict=True)
    stored = [schedule.store(value, scope.size(variable.aval)) for value, variable in results]
    schedule.early.update(schedule.use(stored))
    return schedule.peak()
