"""Everything that depends on the version of JAX."""

from __future__ import annotations

import importlib
from collections.abc import Hashable, Iterable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir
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


def _lower_alone(context: Any, x: Any) -> list[Any]:
    devices = getattr(context.module_context.axis_context, "num_devices", 1)
    if devices > 1:
        raise ValueError(
            f"This program runs on {devices} devices, but JAX does not show meshla how the matrix "
            "is spread over them (in_shardings hides it, for one), so each device would gather all "
            "of it. Pass sharding=NamedSharding(mesh, spec) to the meshla call; the spec P() has "
            "every device work on its own copy."
        )
    return [x]


_alone = Primitive("meshla_single_device")
_alone.def_impl(lambda x: x)
_alone.def_abstract_eval(lambda x: x)
mlir.register_lowering(_alone, _lower_alone)


def require_single_device(x: jax.Array) -> jax.Array:
    """The identity. Only lowering knows how many devices a program has, so the check is there."""
    return _alone.bind(x)
