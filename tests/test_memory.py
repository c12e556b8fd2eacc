"""memory_estimate, against what XLA allocates and against the peaks of real runs."""

import functools
import re
import sys

import jax
import pytest
from grids import MAIN
from jax import ShapeDtypeStruct as Shape
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from launch import ROOT, succeed
from meshla import _native, linalg

pytestmark = pytest.mark.one_process
DEVICE = jax.default_backend()
N = 16384
A, B, TALL = Shape((N, N), "float32"), Shape((N,), "float32"), Shape((4 * N, N // 4), "float32")


@pytest.mark.parametrize(
    ("routine", "operands", "options"),
    [
        (linalg.solve, (A, B), {"assume_a": "pos"}),
        (linalg.solve, (A, A), {}),
        (linalg.inv, (Shape((N, N), "complex128"),), {}),
        (linalg.qr, (TALL,), {}),
        (linalg.gram, (A,), {}),
        (linalg.eigh, (A,), {}),
    ],
)
def test_estimate_covers_what_xla_allocates(routine, operands, options):
    estimate = linalg.memory_estimate(routine, *operands, grid=MAIN.shape, device=DEVICE, **options)
    shardings = {1: NamedSharding(MAIN.mesh, P()), 2: MAIN.sharding}
    placed = (Shape(x.shape, x.dtype, sharding=shardings[x.ndim]) for x in operands)
    program = jax.jit(functools.partial(routine, sharding=MAIN.sharding, **options))
    used = program.lower(*placed).compile().memory_analysis()
    allocated = used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes
    assert 0.98 < estimate / allocated < 1.25


@pytest.mark.slow
def test_estimate_is_the_measured_peak():
    program = sys.executable, ROOT / "tests/programs/peak.py", "solve", 8192
    output = succeed(*program, JAX_NUM_CPU_DEVICES="4")
    estimate, measured = map(int, re.search(r"estimate (\d+) measured (\d+)", output).groups())
    blas_buffers = 4 * 2**24
    assert estimate / 1.05 < measured < estimate + blas_buffers


def test_overwriting_saves_the_copy():
    kept, overwritten = (
        linalg.memory_estimate(linalg.cho_factor, A, overwrite_a=flag, grid=(4, 2), device="cpu")
        for flag in (False, True)
    )
    assert kept - overwritten == 4 * N * N // 8


def test_masks_are_not_taken_for_stored_arrays():
    """Scaling compares each entry several times, and a flag is far smaller than a float64."""
    a = Shape((N, N), "float64")
    estimate = linalg.memory_estimate(linalg.lu_factor, a, overwrite_a=True, device="cpu")
    assert 1 < estimate / (8 * N * N) < 1.15


@pytest.mark.parametrize("grid", [(1, 1), (4, 2)])
def test_own_functions_get_the_grid_with_or_without_a_keyword(grid):
    functions = lambda a: linalg.inv(a), lambda a, sharding: linalg.inv(a, sharding=sharding)
    shard = 4 * N * N / (grid[0] * grid[1])
    for function in functions:
        # The matrix, its inverse, and panels.
        assert 2 < linalg.memory_estimate(function, A, grid=grid, device="cpu") / shard < 2.8


def test_a_million_and_a_half_unknowns_fit_64_h200s():
    n = 1_499_136
    system = Shape((n, n), "float32"), Shape((n,), "float32")
    estimate = functools.partial(
        linalg.memory_estimate, linalg.solve, *system, assume_a="pos", overwrite_a=True, grid=(8, 8)
    )
    shard = 4 * n * n // 64
    assert 1.02 < estimate(device="cpu") / shard < 1.04
    if _native.library.meshla_private_check_backend(_native.Device.CUDA):
        with pytest.raises(RuntimeError, match="without its CUDA back end"):
            estimate()
    else:
        # A GPU holds a panel both ways round, the same packed, and half of one side for its solve.
        # An H200 has 150.7e9 bytes.
        panels = 4.5 * n / 8 * 1536 * 4
        assert shard + panels < estimate() < shard + 1.02 * panels


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        ("solve", {}, TypeError, "takes a function"),
        (linalg.inv, {"grid": 4}, ValueError, "two positive integers"),
        (linalg.inv, {"grid": (0, 2)}, ValueError, "two positive integers"),
        (linalg.inv, {"device": "tpu"}, ValueError, "'gpu', 'cpu'"),
        (linalg.inv, {"device": "cpu"}, ValueError, "square matrix"),
    ],
)
def test_wrong_arguments(function, options, error, message):
    with pytest.raises(error, match=message):
        linalg.memory_estimate(function, TALL, **options)
