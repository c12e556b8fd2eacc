"""Other people's handlers over mesh axes, on whatever devices and processes the run has."""

import ctypes
import functools
import math
import os

import jax
import jax.numpy as jnp
import meshla
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from meshla import ffi

pytestmark = pytest.mark.usefixtures("handlers")
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="touches memory from the host")

SUM, MIN, MAX = range(3)
THREADS, MPI = range(2)
COUNT = jax.device_count()
# The devices are in reverse, so that no rank is its device's or its process's number. With several
# processes, x crosses them.
ROWS = min(COUNT, 2)
MESH = Mesh(np.reshape(jax.devices()[::-1], (ROWS, -1)), ("x", "y"))
AXES = ["x", "y", ("y", "x")] if COUNT > 2 else ["x", "y"][:COUNT]


def on_each_device(function, check_vma=True):
    """What this process's devices return, device by device."""

    def stacked():
        return jax.tree.map(lambda x: x[None], function())

    spread = jax.shard_map(
        stacked, mesh=MESH, in_specs=(), out_specs=P(("x", "y")), check_vma=check_vma
    )
    results = jax.jit(spread)()
    return jax.tree.map(lambda x: np.concatenate([s.data for s in x.addressable_shards]), results)


def assert_pairs_equal(pairs):
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected, strict=True)


def own_values(shape, dtype):
    """Small integers that differ between devices, so that every order of summing is exact."""
    index = jnp.arange(math.prod(shape)).reshape(shape)
    x = (index * 7 + 13 * lax.axis_index(("x", "y")) * (index + 1)) % 31 - 15
    return (x + 1j * (x % 5) if jnp.issubdtype(dtype, jnp.complexfloating) else x).astype(dtype)


def all_reduce(x, axis, operation=SUM, **options):
    return ffi.call("all_reduce", x, axis_name=axis, **options)(x, operation=operation)


@pytest.mark.parametrize("axis", AXES, ids=str)
def test_all_reduce_matches_jax(axis):
    def pairs():
        found = []
        for dtype in ("int32", "int64", "float32", "float64", "complex64", "complex128"):
            x = own_values((3, 5), dtype)
            every = lax.all_gather(x, axis)
            found.append((all_reduce(x, axis), every.sum(0, dtype)))
            if "complex" not in dtype:
                found.append((all_reduce(x, axis, MIN), every.min(0)))
                found.append((all_reduce(x, axis, MAX, input_output_aliases={0: 0}), every.max(0)))
        return found

    assert_pairs_equal(on_each_device(pairs))


@pytest.mark.parametrize("axis", AXES, ids=str)
def test_moves_match_jax(axis):
    def moves(shape, dtype):
        size, rank = lax.axis_size(axis), lax.axis_index(axis)
        x, parts = own_values(shape, dtype), own_values((size, *shape), dtype)
        move = ffi.call("move", (parts, x, parts, x), axis_name=axis, input_output_aliases={0: 1})
        every, all_parts = lax.all_gather(x, axis), lax.all_gather(parts, axis)
        expected = every, every[-1], all_parts[:, rank], every[(rank - 1) % size]
        return list(zip(move(x, parts, root=size - 1, shift=1), expected, strict=True))

    cases = ((3,), "int8"), ((), "float64"), ((2, 20000), "bfloat16"), ((5,), "complex64")
    assert_pairs_equal(on_each_device(lambda: [pair for case in cases for pair in moves(*case)]))


@on_cpu
def test_empty_arrays():
    def empty():
        x = own_values((0, 3), "float32")
        parts = own_values((ROWS, 0, 3), "float32")
        _, *moved = ffi.call("move", (parts, x, parts, x), axis_name="x")(x, parts, root=0, shift=1)
        return all_reduce(x, "x").sum() + sum(map(jnp.sum, moved)) + lax.axis_index(("x", "y")) * 0

    np.testing.assert_array_equal(on_each_device(empty), 0)


@pytest.mark.parametrize("check_vma", [True, False])
def test_independent_calls_in_one_program(check_vma):
    """XLA's CPU runtime would start these in a different order on each device."""

    def pairs():
        def step(i, total):
            terms = [own_values((4,), "int64") * (i + k) for k in range(6)]
            axes = (AXES * 6)[:6]
            return total + sum(
                abs(all_reduce(x, axis) - lax.psum(x, axis)) + 1
                for x, axis in zip(terms, axes, strict=True)
            )

        return lax.fori_loop(0, 5, step, 0 * own_values((4,), "int64"))

    np.testing.assert_array_equal(on_each_device(pairs, check_vma), 30)


def test_a_derivative_rule_of_the_users():
    @jax.custom_jvp
    def total(x):
        return all_reduce(x, "x")

    total.defjvp(lambda primals, tangents: (total(*primals), total(*tangents)))

    def pairs():
        x = own_values((4,), "float32")
        return [(jax.jvp(total, (x,), (2 * x,))[1], lax.all_gather(2 * x, "x").sum(0))]

    assert_pairs_equal(on_each_device(pairs))


def describe(axis, like, **attributes):
    integers = functools.partial(jax.ShapeDtypeStruct, dtype=np.int32)
    results = integers((3,)), like, integers((1 + like.ndim,))
    return ffi.call("describe", results, axis_name=axis)(**attributes)


@on_cpu
@pytest.mark.parametrize("axis", AXES, ids=str)
def test_rank_size_and_transport(axis):
    def place():
        zero = 0 * lax.axis_index(("x", "y"))
        found = describe(axis, np.int64(0), value=1)[0]
        return found + zero, lax.axis_index(axis) + zero, lax.axis_size(axis) + zero

    found, rank, size = on_each_device(place)
    assert_pairs_equal([(found[:, 0], rank), (found[:, 1], size)])
    over_mpi = jax.process_count() > 1 and ("x" in axis or size[0] == 1)
    np.testing.assert_array_equal(found[:, 2], MPI if over_mpi else THREADS)


@on_cpu
@pytest.mark.one_process
@pytest.mark.parametrize(
    ("value", "expected", "type_number"),
    [
        (True, np.True_, 1),
        (-(2**62), np.int64(-(2**62)), 5),
        (0.1, np.float64(0.1), 12),
        (1 - 2j, np.complex128(1 - 2j), 18),
        ("größe", np.frombuffer("größe".encode(), np.uint8), 6),
        (np.float16([[1, 2, 3], [4, 5, 6]]).T, np.float16([[1, 4], [2, 5], [3, 6]]), 10),
        ((), np.zeros(0), 12),
    ],
)
def test_attributes(value, expected, type_number):
    _, found, form = describe((), expected, value=value, name="not ours", device="nor this")
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)
    assert form.tolist() == [type_number, *expected.shape]


@on_cpu
@pytest.mark.one_process
def test_a_missing_attribute():
    assert describe((), np.zeros(0), other=1)[2][0] == 0


def raw_sums(name, axis):
    def pairs():
        x = own_values((5,), "float32")
        every = lax.all_gather(x, axis)
        expected = every.sum(0) if name == "nccl_sum" else every.cumsum(0)[lax.axis_index(axis)]
        return [(ffi.call(name, x, axis_name=axis)(x), expected)]

    return on_each_device(pairs)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("axis", AXES, ids=str)
def test_raw_nccl_communicator(axis):
    assert_pairs_equal(raw_sums("nccl_sum", axis))


@on_cpu
@pytest.mark.several_processes
@pytest.mark.skipif(not os.environ.get("TEST_MPICC"), reason="needs the launcher's mpicc")
def test_raw_mpi_communicator():
    """With several devices in each process, several groups use the same processes at once."""
    for _ in range(3):
        assert_pairs_equal(raw_sums("mpi_scan", "x"))
    if COUNT == 2:
        assert_pairs_equal(raw_sums("mpi_scan", "y"))


def failure(name, axis="x", dtype="float32", **attributes):
    def function():
        x = own_values((ROWS,), dtype)
        results = (jnp.stack([x] * ROWS), x, jnp.stack([x] * ROWS), x) if name == "move" else [x]
        return ffi.call(name, results, axis_name=axis)(x, results[0], **attributes)

    with pytest.raises((RuntimeError, ValueError)) as caught:
        on_each_device(function)
    return str(caught.value)


@on_cpu
def test_failures_reach_python():
    assert "no handler is registered as 'absent' for the platform 'cpu'" in failure("absent")
    assert "return_status: returned the status 4" in failure("return_status", status=4)
    assert "Convert the operand" in failure("all_reduce", dtype="float16", operation=SUM)
    assert "Convert the operand" in failure("all_reduce", dtype="complex64", operation=MAX)
    assert "needs a root from 0" in failure("move", root=ROWS, shift=1)
    assert "do not talk over NCCL" in failure("nccl_sum")
    if jax.process_count() < COUNT:
        assert "an MPI process of its own" in failure("mpi_scan", ("x", "y"))


@on_cpu
@pytest.mark.several_processes
def test_agree_shares_one_ranks_failure():
    message = failure("fail_on_last", message="no room")
    last = jax.process_index() == 0
    assert ("fail_on_last: no room" if last else "rank 1 of the grid ran out of memory") in message


@pytest.mark.one_process
def test_wrong_registrations(handlers):
    ffi.register("move", handlers.test_move)
    with pytest.raises(RuntimeError, match="already names another handler"):
        ffi.register("move", handlers.test_all_reduce)
    with pytest.raises(RuntimeError, match=r"version 2 of meshla/ffi\.h.*Upgrade meshla"):
        ffi.register("future", handlers.test_from_the_future)
    with pytest.raises(RuntimeError, match=r"not a handler.*MESHLA_FFI_HANDLER"):
        ffi.register("function", ctypes.CDLL(None).puts)
    for handler in (jax.ffi.pycapsule(handlers.test_move), ctypes.c_void_p(), "test_move"):
        with pytest.raises(TypeError, match=r"ctypes\.CDLL"):
            ffi.register("other", handler)
    with pytest.raises(ValueError, match="platform must be"):
        ffi.register("other", handlers.test_move, "tpu")
    with pytest.raises(ValueError, match="name must be"):
        ffi.register("", handlers.test_move)


X = np.ones(2, np.float32)


@pytest.mark.one_process
@pytest.mark.parametrize(
    ("results", "options", "attributes", "error", "message"),
    [
        (X, {}, {}, TypeError, "either axis_name"),
        (X, {"comm": 0}, {}, TypeError, "Comm.from_mpi"),
        (X, {"axis_name": "x"}, {}, ValueError, "shard_map.*none here"),
        ((), {"axis_name": ()}, {}, ValueError, "no results"),
        ((2,), {"axis_name": ()}, {}, TypeError, "ShapeDtypeStruct"),
        (X.astype(jnp.float8_e5m2), {"axis_name": ()}, {}, TypeError, "float8_e5m2"),
        (X[:1], {"axis_name": (), "input_output_aliases": {0: 0}}, {}, ValueError, "same shape"),
        (X, {"axis_name": (), "input_output_aliases": {1: 0}}, {}, ValueError, "must exist"),
        (X, {"axis_name": ()}, {"value": {}}, TypeError, "'value' has the type object"),
    ],
)
def test_wrong_calls(results, options, attributes, error, message):
    with pytest.raises(error, match=message):
        ffi.call("all_reduce", results, **options)(X, **attributes)


@pytest.mark.one_process
def test_wrong_calls_in_a_program():
    with pytest.raises(ValueError, match=r"whose axes are \('x', 'y'\)"):
        on_each_device(lambda: all_reduce(X, "z"))
    with pytest.raises(TypeError, match="must be static"):
        on_each_device(lambda: all_reduce(X, "x", lax.axis_index("x")))
    with pytest.raises(ValueError, match="custom_jvp"):
        jax.grad(lambda x: all_reduce(x, ()).sum())(X)


@pytest.mark.one_process
def test_vmap_calls_the_handler_for_each_entry():
    def pairs():
        x = own_values((3, 4), "float32")
        return [(jax.vmap(lambda x: all_reduce(x, "x"), 1)(x), lax.all_gather(x, "x").sum(0).T)]

    assert_pairs_equal(on_each_device(pairs))


@pytest.mark.one_process
def test_the_header_stands_alone():
    for name in ("ffi.h", "meshla.h"):
        with open(os.path.join(meshla.get_include(), "meshla", name)) as header:
            included = {line.split()[1] for line in header if line.startswith("#include")}
        assert included <= {"<meshla/meshla.h>", "<stddef.h>", "<stdint.h>"}
