"""One spelling for what differs between versions of JAX, or has only a private name."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import threading
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from jax.sharding import NamedSharding

from meshla._jax import effects as _effects

_JAXLIB = importlib.import_module("jaxlib.version").__version_info__
LENDS_NCCL = _JAXLIB >= (0, 11, 2)
# A collective between CPU processes meets only that of the same run of the same program.
PAIRS_BY_RUN = (0, 12, 2) <= _JAXLIB < (0, 13)
_RESERVES_MAPPED_AXES = _JAXLIB < (0, 11)
UNTESTED = _JAXLIB[:2] > (0, 12)


def reshard(x: jax.Array, sharding: NamedSharding) -> jax.Array:
    module = jax.sharding if hasattr(jax.sharding, "reshard") else None
    function = (module or importlib.import_module("jax.experimental.shard")).reshard
    return function(x, sharding)


def enable_x64() -> contextlib.AbstractContextManager[Any]:
    module: Any = jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
    return module.enable_x64(True)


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


@contextlib.contextmanager
def mapped_axes_released() -> Iterator[None]:
    """For a batching rule. JAX around 0.9 keeps vmap's Explicit axes from shard_map even there."""
    core: Any = importlib.import_module("jax._src.core") if _RESERVES_MAPPED_AXES else None
    before = core and core.get_axis_env()
    if not getattr(before, "explicit_mesh_axis_names", None):
        yield
        return
    core.trace_ctx.set_axis_env(
        core.AxisEnv(before.axis_sizes, before.spmd_axis_names, frozenset())
    )
    try:
        yield
    finally:
        core.trace_ctx.set_axis_env(before)


def inside_pmap() -> bool:
    """Known by the name that pmap gives its axis, and so not where the caller has chosen one."""
    try:
        names = importlib.import_module("jax._src.core").get_axis_env().axis_sizes
    except (ImportError, AttributeError):
        return False
    return any(str(name).startswith(("<axis 0x", "_internal_pmap")) for name in names)


def backends_started() -> bool:
    """False also where a later JAX no longer tells: it then raises an error of its own."""
    try:
        return importlib.import_module("jax._src.xla_bridge").backends_are_initialized()
    except (ImportError, AttributeError):
        return False


def coordination_client() -> Any:
    """The key-value store of JAX's distributed runtime, or None where a later JAX has moved it."""
    try:
        return importlib.import_module("jax._src.distributed").global_state.client
    except (ImportError, AttributeError):
        return None


def coordination_rank() -> int | None:
    """This process's number there, if it has joined. Unlike jax.process_index, starts no device."""
    if coordination_client() is None:
        return None
    return importlib.import_module("jax._src.distributed").global_state.process_id


def coordination_value(key: str) -> str | None:
    """None if the key has not been set, or the store is gone."""
    client = coordination_client()
    try:
        return client and client.key_value_try_get(key)
    except RuntimeError:
        return None


def abandon_coordination(keep_running: bool = False) -> None:
    """JAX would wait at exit for every other process to say goodbye."""
    with contextlib.suppress(ImportError, AttributeError):
        state = importlib.import_module("jax._src.distributed").global_state
        for name in ("client", "service", "preemption_sync_manager"):
            if keep_running:  # their destructors wait too
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(getattr(state, name)))
            setattr(state, name, None)


def forget_failed_effects() -> None:
    """JAX would otherwise fail every later ordered call with the same error."""
    with contextlib.suppress(ImportError, AttributeError):
        importlib.import_module("jax._src.dispatch").runtime_tokens.clear()


def effect_tokens() -> list[Any]:
    """What jax.effects_barrier would wait for in this thread, for another thread to wait on."""
    try:
        tokens = importlib.import_module("jax._src.dispatch").runtime_tokens
        return [*tokens.current_tokens.values(), *tokens.output_runtime_tokens.values()]
    except (ImportError, AttributeError):
        return []


_first_use = threading.Lock()


def ordered_effect() -> Any:
    """The same for every thread."""
    with _first_use:
        return _make_ordered_effect()


@functools.cache
def _make_ordered_effect() -> Any:
    """Made on first use, so that a later JAX without these names loses meshla.Comm alone."""
    effects: Any = importlib.import_module("jax._src.effects")

    class Communication(effects.Effect):  # type: ignore[misc]
        def __str__(self) -> str:
            return "meshla.Comm"

    places = "control_flow", "custom_derivatives", "remat"
    for kind in ("ordered", "lowerable", "partial_eval_kept", *(f"{it}_allowed" for it in places)):
        getattr(effects, f"{kind}_effects").add_type(Communication)
    effect = Communication()
    _effects.protect(effect)
    return effect


def _fence(values: Iterable[Any]) -> list[Any]:
    """XLA's GPU compiler fuses slices and updates into an FFI call, and aborts on its token."""
    return [stablehlo.OptimizationBarrierOp([value]).results[0] for value in values]


def lower_with_token(
    context: Any, rule: Any, operands: Any, attributes: Any, types: Any = None
) -> list[Any]:
    """Applies an FFI lowering rule with the ordered effect's token as last operand and result.

    `types` are those of the call's operands and results, where they are not the primitive's.
    """
    given, wanted = types or (context.avals_in, context.avals_out)
    effect, token = ordered_effect(), importlib.import_module("jax._src.core").abstract_token
    tokens = type(context.tokens_in)
    inner = context.replace(
        avals_in=(*given, token), avals_out=(*wanted, token), tokens_in=tokens(), tokens_out=None
    )
    fence = _fence if "cuda" in (context.platforms or context.module_context.platforms) else list
    *results, after = rule(inner, *fence(operands), context.tokens_in.get(effect), **attributes)
    context.set_tokens_out(context.tokens_in.update_tokens(tokens({effect: after})))
    return fence(results)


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


_guard = Primitive("meshla_guard")
_guard.def_impl(lambda x, meshless: x)
_guard.def_abstract_eval(lambda x, meshless: x)
mlir.register_lowering(_guard, _lower_guard)


def guard(x: jax.Array, meshless: bool) -> jax.Array:
    """The identity, unless the call has no mesh in a program of several devices. Only lowering
    knows how many devices a program has."""
    return _guard.bind(x, meshless=meshless)
