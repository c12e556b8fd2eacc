"""Counts hits in JAX's persistent cache, for a program on a mesh and one on a meshla.Comm.

Each rank is a JAX job of its own, with no meshla.init. Arguments: libstencil.so, a folder.
"""

import ctypes
import functools
import sys

import jax
import meshla
import numpy as np
from jax.sharding import PartitionSpec as P
from mpi4py import MPI

jax.config.update("jax_compilation_cache_dir", f"{sys.argv[2]}/{MPI.COMM_WORLD.rank}")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

meshla.ffi.register("stencil_sum", ctypes.CDLL(sys.argv[1]).stencil_sum)
comm = meshla.Comm.from_mpi(MPI.COMM_WORLD)
mesh = jax.make_mesh((2,), ("x",))
a, b = np.diag(np.float32([1, 4, 16, 64])), np.full(4, 64, np.float32)


def solve_and_add(a, b, sharding, **ranks):
    x = meshla.linalg.solve(a, b, assume_a="pos", sharding=sharding)
    return meshla.ffi.call("stencil_sum", x, **ranks)(x)


@jax.jit
@functools.partial(jax.shard_map, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
def on_mesh(a, b):
    return solve_and_add(a, b, P("x"), axis_name="x")


@jax.jit
def on_comm(a, b):
    return solve_and_add(a, b, comm.grid(2, 1), comm=comm)


def hits(function, *operands):
    events.clear()
    program = function.lower(*operands).compile()
    count = events.count("/jax/compilation_cache/cache_hits")
    assert np.asarray(program(*operands))[:2].tolist() == [64 + 4, 16 + 1]
    return count


whole = jax.device_put((a, b), jax.NamedSharding(mesh, P("x")))
mine = (np.split(x, 2)[comm.rank] for x in (a, b))
print(f"hits: mesh {hits(on_mesh, *whole)}, comm {hits(on_comm, *mine)}\n", end="")
