"""float64 `matmul` beside cuBLAS 13's emulation: python benchmarks/gpu_emulation.py [N]"""

from __future__ import annotations

import ctypes
import sys

from jobs import normal

# isort: split
import jax
import jax.numpy as jnp
from common import header, row, seconds
from gpu_dense import product_error
from meshla import linalg

# From cublas_api.h and library_types.h.
REAL_64, EAGER, DEFAULT_ALGORITHM = 1, 2, -1
COMPUTE_TYPES = {"cuBLAS": 70, "cuBLAS's fixed-point emulation": 79}


def address(x: jax.Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(x.block_until_ready().unsafe_buffer_pointer())


def main(n: int = 16384) -> None:
    a, b, c = (normal((n, n), "float64", seed) for seed in range(3))
    header("library", "s", "TFLOP/s", "error")

    def report(name: str, elapsed: float, product: jax.Array) -> None:
        error = product_error([product], a, b)
        row(name, f"{elapsed:.3g}", f"{2 * n**3 / 1e12 / elapsed:.0f}", f"{error:.2g}")

    report("meshla", seconds(jax.jit(linalg.matmul), a, b), linalg.matmul(a, b))

    # JAX has no way to ask for the emulation, so cuBLAS is called on JAX's buffers.
    cublas, driver = ctypes.CDLL("libcublas.so.13"), ctypes.CDLL("libcuda.so.1")
    handle, one, zero = ctypes.c_void_p(), ctypes.c_double(1), ctypes.c_double(0)
    workspace = jnp.zeros((16, 1 << 30), jnp.uint8)

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cublas, name)(*arguments):
            sys.exit(f"{name} failed with status {status}")

    def gemm(compute_type: int) -> None:
        left, right, result = ((address(x), REAL_64, n) for x in (b, a, c))
        scaled = ctypes.byref(one), *left, *right, ctypes.byref(zero), *result
        call("cublasGemmEx", handle, 0, 0, n, n, n, *scaled, compute_type, DEFAULT_ALGORITHM)
        driver.cuCtxSynchronize()

    call("cublasCreate_v2", ctypes.byref(handle))
    call("cublasSetWorkspace_v2", handle, address(workspace), ctypes.c_size_t(workspace.nbytes))
    call("cublasSetEmulationStrategy", handle, EAGER)
    for name, compute_type in COMPUTE_TYPES.items():
        report(name, seconds(gemm, compute_type), c)


if __name__ == "__main__":
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}")
    main(*map(int, sys.argv[1:]))
