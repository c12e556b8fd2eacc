"""The one JAX primitive: a traced function of arrays that brings its own rules.

JAX's public custom rules cannot differentiate, transpose and batch at once. The primitive is bound
inside shard_map, which leaves meshes and shardings to JAX.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec as P

from meshla._jax import compat

Axes = Sequence[int | None]
Function = Callable[..., Sequence[jax.Array]]

# A larger batch goes in parts, which bounds the memory of its temporaries.
_MOST_ENTRIES_AT_ONCE = 1 << 26


@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    """A user's stricter settings are meant for their own code."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def zero_tangent(x: jax.Array) -> ad.Zero:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


def batch_axes(x: jax.Array) -> Any:
    """The Explicit mesh axes, if any, that vmap has left on the first dimension."""
    return jax.typeof(x).sharding.spec[0]


class Call:
    """The primitive's parameter."""

    program: Any

    def settings(self) -> contextlib.AbstractContextManager[Any]:
        """Those of JAX's under which the program runs."""
        return contextlib.nullcontext()

    def __call__(self, *leaves: Any) -> list[jax.Array]:
        return _primitive.bind(*leaves, call=self)

    def jvp(self, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The results and their tangents. None is a tangent of zeros."""
        raise NotImplementedError(f"{self} has no derivative.")

    def transpose(self, cotangent: jax.Array, leaves: Sequence[Any]) -> jax.Array:
        """From the first result's cotangent to that of the one operand that is None."""
        raise NotImplementedError(f"{self} has no transpose.")

    def again(self, *leaves: Any) -> list[jax.Array]:
        """For operands whose types may have changed."""
        return self(*leaves)

    def batch(self, leaves: Sequence[Any], axes: Axes) -> tuple[Sequence[Any], Axes]:
        """Each axis is 0 or None."""
        results = _map(self, leaves, axes)
        return results, [0] * len(results)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Mapped(Call):
    """vmap of a call, which keeps its derivative rules."""

    inner: Call
    axes: tuple[int | None, ...]
    program: Any

    def again(self, *leaves: Any) -> list[jax.Array]:
        return jax.vmap(self.inner.again, self.axes)(*leaves)

    def jvp(self, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        return jax.vmap(self.inner.jvp, (self.axes, self.axes))(tuple(primals), tuple(tangents))

    def transpose(self, cotangent: jax.Array, leaves: Sequence[Any]) -> jax.Array:
        found = jax.vmap(self.inner.transpose, (0, self.axes))(cotangent, tuple(leaves))
        shared = any(x is None and axis is None for x, axis in zip(leaves, self.axes, strict=True))
        return found.sum(0) if shared else found

    def __repr__(self) -> str:
        return f"vmap({self.inner})"


def _map(call: Call, leaves: Sequence[Any], axes: Axes) -> list[jax.Array]:
    first = leaves[axes.index(0)]
    if (explicit := batch_axes(first)) is not None:
        mesh = jax.typeof(first).sharding.mesh
        with compat.mapped_axes_released():
            return jax.shard_map(
                jax.vmap(call.again, tuple(axes)),
                mesh=mesh,
                in_specs=tuple(P() if axis is None else P(explicit) for axis in axes),
                out_specs=P(explicit),
                axis_names=frozenset((*mesh.explicit_axes, *mesh.manual_axes)),
                check_vma=False,
            )(*leaves)

    largest = max(math.prod(x.shape) for x in (*call.program.in_avals, *call.program.out_avals))
    at_once = _MOST_ENTRIES_AT_ONCE // max(largest, 1)
    if len(first) <= at_once:
        program = jax.make_jaxpr(jax.vmap(jaxpr_as_fun(call.program), tuple(axes)))(*leaves)
        return _Mapped(call, tuple(axes), program)(*leaves)

    def one(member: dict[int, jax.Array]) -> list[jax.Array]:
        return call.again(*(member.get(i, x) for i, x in enumerate(leaves)))

    members = {i: x for i, x in enumerate(leaves) if axes[i] is not None}
    return lax.map(one, members, batch_size=at_once if at_once > 1 else None)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _WithRule(Call):
    rule: Callable[[Sequence[Any], Axes], tuple[Sequence[Any], Axes]]
    program: Any

    def batch(self, leaves: Sequence[Any], axes: Axes) -> tuple[Sequence[Any], Axes]:
        return self.rule(leaves, axes)

    def __repr__(self) -> str:
        return "custom_vmap"


def with_batching(function: Function, rule: Any, *arrays: jax.Array) -> list[jax.Array]:
    """function(*arrays), which has no derivative. vmap calls rule(arrays, axes) in its place, with
    each axis 0 or None, and gets the results and their axes."""
    return _WithRule(rule, jax.make_jaxpr(function)(*arrays))(*arrays)


def all_mapped(arrays: Sequence[jax.Array], axes: Axes) -> list[jax.Array]:
    """For such a rule: every array with the batch as its first dimension."""
    count = len(arrays[axes.index(0)])
    pairs = zip(arrays, axes, strict=True)
    return [jnp.broadcast_to(x, (count, *x.shape)) if axis is None else x for x, axis in pairs]


class _InDouble(_WithRule):
    def settings(self) -> contextlib.AbstractContextManager[Any]:
        return compat.enable_x64()


def in_double(function: Function, *arrays: jax.Array) -> list[jax.Array]:
    """function(*arrays), which has no derivative, and may use double precision inside although the
    user has turned that off. JAX's transformations would narrow it if they saw it."""

    def mapped(arrays: Sequence[jax.Array], axes: Axes) -> Any:
        results = in_double(jax.vmap(function, tuple(axes)), *arrays)
        return results, [0] * len(results)

    with compat.enable_x64():
        program = jax.make_jaxpr(function)(*arrays)
    return _InDouble(mapped, program)(*arrays)


def any_member(flag: jax.Array) -> jax.Array:
    """The flag, or under vmap whether any member's is set. A branch on it stays a branch, where
    vmap would otherwise take both."""

    def rule(flags: Sequence[jax.Array], _: Axes) -> Any:
        return [any_member(flags[0].any(0))], [None]

    return with_batching(lambda x: [x], rule, flag)[0]


def if_rare(flag: jax.Array, rare: Callable[[], Any], usual: Callable[[], Any]) -> Any:
    """lax.cond, for a first branch that a batch should pay for only if a member needs it."""

    def mixed() -> Any:
        return jax.tree.map(lambda x, y: jnp.where(flag, x, y), rare(), usual())

    return lax.cond(any_member(flag), mixed, usual)


def _evaluate(*leaves: jax.Array, call: Call) -> list[jax.Array]:
    with call.settings():
        return jaxpr_as_fun(call.program)(*leaves)


def _lower(context: Any, *leaves: Any, call: Call) -> Any:
    with call.settings():
        return mlir.lower_fun(_evaluate, multiple_results=True)(context, *leaves, call=call)


@usual_promotion()
def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> Any:
    results, changes = call.jvp(primals, [None if isinstance(t, ad.Zero) else t for t in tangents])
    pairs = zip(results, changes, strict=True)
    return results, [zero_tangent(x) if change is None else change for x, change in pairs]


@usual_promotion()
def _transpose(cotangents: Sequence[Any], *leaves: Any, call: Call) -> list[Any]:
    if isinstance(cotangents[0], ad.Zero):
        return [None] * len(leaves)
    known = [None if ad.is_undefined_primal(x) else x for x in leaves]
    cotangent = call.transpose(cotangents[0], known)
    return [cotangent if x is None else None for x in known]


@usual_promotion()
def _batch(leaves: Sequence[Any], axes: Axes, *, call: Call) -> Any:
    moved = [jnp.moveaxis(x, axis, 0) if axis else x for x, axis in zip(leaves, axes, strict=True)]
    return call.batch(moved, [None if axis is None else 0 for axis in axes])


_primitive = Primitive("meshla")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_effectful_abstract_eval(
    lambda *_, call: (call.program.out_avals, call.program.effects)
)
mlir.register_lowering(_primitive, _lower)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
