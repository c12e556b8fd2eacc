"""Finds the ground state of a transverse-field Ising ring by minSR: python examples/minsr.py

minSR takes the natural gradient in the space of samples, which is smaller than that of parameters:

    step = J^T (J J^T + shift)^-1 e

Each device computes its own samples' rows of the Jacobian J, and none ever holds all of J. The ring
is short enough for every configuration to be a sample, weighted by its probability.
"""

from __future__ import annotations

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from meshla import linalg

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)

SITES, HIDDEN, FIELD = 8, 48, 1.0
STEPS, RATE, SHIFT = 60, 0.04, 1e-4

devices = jax.devices() if jax.device_count() >= 4 else jax.devices("cpu")
by_rows = NamedSharding(Mesh(np.array(devices[:4]), ("samples",)), P("samples", None))
weights = 0.03 * np.random.default_rng(0).standard_normal((HIDDEN, SITES))
first_guess, unravel = ravel_pytree((weights, np.zeros(HIDDEN)))


def log_amplitude(parameters: jax.Array, spins: jax.Array) -> jax.Array:
    """A restricted Boltzmann machine."""
    couplings, biases = unravel(parameters)
    return jnp.log(jnp.cosh(couplings @ spins + biases)).sum()


def local_energy(parameters: jax.Array, spins: jax.Array) -> jax.Array:
    flipped = jax.vmap(log_amplitude, (None, 0))(parameters, spins * (1 - 2 * jnp.eye(SITES)))
    ratios = jnp.exp(flipped - log_amplitude(parameters, spins))
    return -(spins * jnp.roll(spins, 1)).sum() - FIELD * ratios.sum()


@jax.jit
def step(parameters: jax.Array, samples: jax.Array) -> tuple[jax.Array, jax.Array]:
    logarithms, jacobian = jax.vmap(jax.value_and_grad(log_amplitude), (None, 0))(
        parameters, samples
    )
    energies = jax.vmap(local_energy, (None, 0))(parameters, samples)
    probabilities = jax.nn.softmax(2 * logarithms)
    energy, roots = probabilities @ energies, jnp.sqrt(probabilities)
    j = roots[:, None] * (jacobian - probabilities @ jacobian)

    metric = linalg.add_diagonal(linalg.gram(j), SHIFT)
    direction = linalg.solve(metric, 2 * roots * (energies - energy), assume_a="pos")
    return parameters - RATE * linalg.matmul(j, direction, adjoint_a=True), energy


def exact_energy() -> float:
    """The ring's modes are free fermions."""
    momenta = np.pi * (2 * np.arange(SITES) + 1) / SITES
    return -np.sqrt(1 + FIELD**2 - 2 * FIELD * np.cos(momenta)).sum()


def main() -> None:
    configurations = np.array(list(itertools.product([1.0, -1.0], repeat=SITES)))
    samples, parameters = jax.device_put(configurations, by_rows), first_guess
    print(f"a {len(samples)} x {len(parameters)} Jacobian on 4 {devices[0].platform} devices")
    for count in range(STEPS + 1):
        parameters, energy = jax.block_until_ready(step(parameters, samples))
        if count % 10 == 0:
            print(f"step {count:3}  energy {energy:.6f}")
    print(f"exact     energy {exact_energy():.6f}")


if __name__ == "__main__":
    main()
