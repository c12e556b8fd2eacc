"""Everything that depends on the version of JAX, or on its less stable interfaces."""

from __future__ import annotations

import importlib
from collections.abc import Hashable, Iterable
from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding

LENDS_NCCL = importlib.import_module("jaxlib.version").__version_info__ >= (0, 11, 2)


def reshard(x: jax.Array, sharding: NamedSharding) -> jax.Array:
    module = jax.sharding if hasattr(jax.sharding, "reshard") else None
    function = (module or importlib.import_module("jax.experimental.shard")).reshard
    return function(x, sharding)


def varying_axes(x: jax.Array) -> frozenset[Hashable]:
    """The axes of the enclosing shard_map along which x is typed as differing."""
    aval: Any = jax.typeof(x)
    return aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma


def vary(x: jax.Array, axes: Iterable[Hashable]) -> jax.Array:
    lax: Any = jax.lax
    missing = tuple(sorted(set(axes) - varying_axes(x), key=str))
    if not missing:
        return x
    return lax.pcast(x, missing, to="varying") if hasattr(lax, "pcast") else lax.pvary(x, missing)


def _lower_guard(context: Any, x: Any, *, meshless: bool) -> list[Any]:
    devices = getattr(context.module_context.axis_context, "num_devices", 1)
    if meshless and devices > 1:
        raise ValueError(
            f"This program runs on {devices} devices, but JAX does not show meshla how the matrix "
            "is spread over them (in_shardings hides it, for one), so each device would gather all "
            "of it. Pass sharding=NamedSharding(mesh, spec) to the meshla call; the spec P() has "
            "every device work on its own copy."
        )
    return [x]


def _refuse_derivative(*_: object, **__: object) -> NoReturn:
    raise NotImplementedError(
        "meshla's solvers have no derivatives yet. Apply jax.lax.stop_gradient to their operands, "
        "or give the solve your own rule with jax.lax.custom_linear_solve."
    )


def _refuse_batch(*_: object, **__: object) -> NoReturn:
    raise NotImplementedError(
        "meshla's solvers do not support vmap yet. Pass right-hand sides as the columns of b, and "
        "use jax.lax.map for several matrices."
    )


_guard = Primitive("meshla_guard")
_guard.def_impl(lambda x, meshless: x)
_guard.def_abstract_eval(lambda x, meshless: x)
mlir.register_lowering(_guard, _lower_guard)
ad.primitive_jvps[_guard] = _refuse_derivative
batching.primitive_batchers[_guard] = _refuse_batch


def guard(x: jax.Array, meshless: bool) -> jax.Array:
    """The identity, unless the call cannot be served: under grad or vmap, or with no mesh in a
    program of several devices. Only lowering knows how many devices a program has."""
    return _guard.bind(x, meshless=meshless)
