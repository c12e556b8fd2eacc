"""Runs the kernel of lsa_sum.cu on all GPUs.

make liblsa_sum.so && python lsa_sum.py ./liblsa_sum.so
"""

import ctypes
import sys

import jax
import jax.numpy as jnp
import meshla
import numpy as np
from jax.sharding import PartitionSpec as P

COUNT = 1000

meshla.init()
meshla.ffi.register("lsa_sum", ctypes.CDLL(sys.argv[1]).lsa_sum, platform="cuda")


def add_up():
    x = jnp.arange(COUNT, dtype=jnp.float32)[None] + jax.lax.axis_index("gpus")
    results = x, jax.ShapeDtypeStruct((1,), jnp.int32)
    return meshla.ffi.call("lsa_sum", results, axis_name="gpus")(x)


mesh = jax.make_mesh((jax.device_count(),), ("gpus",))
sums, sizes = jax.jit(jax.shard_map(add_up, mesh=mesh, in_specs=(), out_specs=P("gpus")))()

size = int(sizes.addressable_data(0)[0])
for shard in sums.addressable_shards:
    # A team's ranks are consecutive.
    first = (shard.index[0].start or 0) // size * size
    expected = sum(np.arange(COUNT) + rank for rank in range(first, first + size))
    np.testing.assert_array_equal(shard.data[0], expected)
if jax.process_index() == 0:
    print(f"{mesh.size} ranks met at the barrier, in teams of {size}")
