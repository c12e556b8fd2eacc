"""Heat flow on a periodic square, cut into a block for each rank, and its gradient.

    mpirun -n 4 python examples/halo_exchange.py

All steps, with their halo exchanges, are one compiled loop. Its derivative sends the halos back.
"""

import math

import jax
import jax.numpy as jnp
from meshla import mpi

BLOCK, STEPS, DIFFUSIVITY = 64, 200, 0.2

rank, size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
rows = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
cols = size // rows
row, col = divmod(rank, cols)


def neighbour(down: int, right: int) -> int:
    return (row + down) % rows * cols + (col + right) % cols


def halo(edge: jax.Array, down: int, right: int) -> jax.Array:
    """Passes an edge to one neighbour, and returns the opposite neighbour's."""
    return mpi.sendrecv(edge, edge, source=neighbour(-down, -right), dest=neighbour(down, right))


def laplacian(u: jax.Array) -> jax.Array:
    tall = jnp.vstack([halo(u[-1:], 1, 0), u, halo(u[:1], -1, 0)])
    wide = jnp.hstack([halo(u[:, -1:], 0, 1), u, halo(u[:, :1], 0, -1)])
    return tall[:-2] + tall[2:] + wide[:, :-2] + wide[:, 2:] - 4 * u


def energy(u: jax.Array) -> jax.Array:
    return mpi.allreduce((u**2).sum(), mpi.SUM)


@jax.jit
@jax.value_and_grad
def energy_left(diffusivity: jax.Array, u: jax.Array) -> jax.Array:
    # Every rank has the same diffusivity, and applies it to its own block.
    diffusivity = mpi.pvary(diffusivity)
    before = energy(u)
    u = jax.lax.fori_loop(0, STEPS, lambda _, u: u + diffusivity * laplacian(u), u)
    return energy(u) / before


def main() -> None:
    waves = [2 * math.pi / (count * BLOCK) for count in (rows, cols)]
    i, j = (jnp.arange(BLOCK) + block * BLOCK for block in (row, col))
    left, slope = energy_left(DIFFUSIVITY, jnp.outer(jnp.cos(waves[0] * i), jnp.cos(waves[1] * j)))

    # A wave keeps its shape, and shrinks by the same factor in each step.
    rate = sum(2 * math.cos(wave) - 2 for wave in waves)
    factor = 1 + DIFFUSIVITY * rate
    exact = factor ** (2 * STEPS)
    if rank == 0:
        print(f"{rows} x {cols} ranks")
        print(f"energy left {left:.6f}, exact {exact:.6f}")
        print(f"its derivative {slope:.6f}, exact {2 * STEPS * rate * exact / factor:.6f}")


if __name__ == "__main__":
    main()
