"""Diagonalises a transverse-field Ising ring, and checks its ground-state energy:
python examples/spin_chain.py [sites]

    H = -sum of Z_i Z_(i+1) - field * sum of X_i

A basis state is an integer with a bit for each spin. Each device builds only its own block of H,
and the eigenvectors stay spread over the devices as well.
"""

from __future__ import annotations

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from meshla import linalg

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)

SITES, FIELD = int(sys.argv[1]) if sys.argv[1:] else 10, 0.9

devices = jax.devices() if jax.device_count() >= 4 else jax.devices("cpu")
grid = NamedSharding(Mesh(np.array(devices[:4]).reshape(2, 2), ("x", "y")), P("x", "y"))
states = np.arange(2**SITES)


def hamiltonian(field: jax.Array | float) -> jax.Array:
    def entry(s: jax.Array, t: jax.Array) -> jax.Array:
        neighbours = (s >> 1) | ((s & 1) << (SITES - 1))
        bonds = SITES - 2 * lax.population_count(s ^ neighbours)
        return jnp.where(s == t, -bonds, -field * (lax.population_count(s ^ t) == 1))

    return linalg.from_function(entry, states, sharding=grid)


def ground_energy(field: jax.Array) -> jax.Array:
    return linalg.eigvalsh(hamiltonian(field), subset_by_index=(0, 1), sharding=grid)[0]


def free_fermion_energy(field: jax.Array) -> jax.Array:
    """The closed form, from the Jordan-Wigner transformation."""
    momenta = jnp.pi * (2 * jnp.arange(SITES) + 1) / SITES
    return -jnp.sqrt(1 + field**2 - 2 * field * jnp.cos(momenta)).sum()


energies, vectors = linalg.eigh(hamiltonian(FIELD), sharding=grid)
print(f"{len(energies)} states; the vectors are in blocks of {grid.shard_shape(vectors.shape)}")
print(f"gap {energies[1] - energies[0]:.6f}")

exact, exact_slope = jax.value_and_grad(free_fermion_energy)(FIELD)
slope = jax.grad(ground_energy)(FIELD)
print(f"ground-state energy {energies[0]:.12f}, exact {exact:.12f}")
print(f"magnetisation along x {-slope / SITES:.12f}, exact {-exact_slope / SITES:.12f}")
np.testing.assert_allclose([energies[0], slope], [exact, exact_slope], rtol=1e-11)
