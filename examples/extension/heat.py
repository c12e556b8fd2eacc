"""Heat spreads over a torus whose rows are split over all devices, by the handlers of stencil.c.

make && mpirun -n 4 python heat.py ./libstencil.so
"""

import ctypes
import sys

import jax
import jax.numpy as jnp
import meshla
import numpy as np
from jax.sharding import PartitionSpec as P

STEPS, ROWS_EACH, COLUMNS = 10, 4, 16

meshla.init()
library = ctypes.CDLL(sys.argv[1])
meshla.ffi.register("stencil_exchange_halo", library.stencil_exchange_halo)
meshla.ffi.register("stencil_sum", library.stencil_sum)


def smooth(u):
    return (4 * u + sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))) / 8


def simulate(block):
    def step(_, u):
        exchange = meshla.ffi.call(
            "stencil_exchange_halo", u, axis_name="rows", input_output_aliases={0: 0}
        )
        return smooth(exchange(u, periodic=True))

    u = jax.lax.fori_loop(0, STEPS, step, jnp.pad(block, ((1, 1), (0, 0))))[1:-1]
    heat = u.sum()[None]
    return u, meshla.ffi.call("stencil_sum", heat, axis_name="rows")(heat)


mesh = jax.make_mesh((jax.device_count(),), ("rows",))
start = np.random.default_rng(0).random((ROWS_EACH * mesh.size, COLUMNS), np.float32)
rows = jax.NamedSharding(mesh, P("rows"))
field = jax.make_array_from_callback(start.shape, rows, lambda index: start[index])
program = jax.shard_map(simulate, mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))
field, heat = jax.jit(program)(field)

expected = np.asarray(jax.lax.fori_loop(0, STEPS, lambda _, u: smooth(u), start))
for shard in field.addressable_shards:
    np.testing.assert_allclose(shard.data, expected[shard.index], rtol=1e-5)
np.testing.assert_allclose(heat.addressable_data(0), start.sum(), rtol=1e-5)
if jax.process_index() == 0:
    print(f"{mesh.size} ranks agree with one, on JAX {jax.__version__}")
