"""Ends with a call pending on rank 0. The argument says what becomes of it."""

import sys
import time

case = sys.argv[1]
if case != "late":
    from mpi4py import MPI  # noqa: F401  (so that mpi4py starts and ends MPI)

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import meshla  # noqa: E402
from meshla import mpi  # noqa: E402

if case == "late":
    meshla.init()


@jax.jit
def receive(x):
    # Large enough that JAX does not run it before the call returns.
    return mpi.recv(x, 1) @ x


x = jnp.ones((500, 500))
if mpi.COMM_WORLD.rank == 0:
    receive(x)
    print("the program has ended", flush=True)
    if case == "crash":
        raise ZeroDivisionError
elif case == "late":
    time.sleep(4.5)  # longer than it takes to find that a job is stuck
    mpi.send(x, 0)
    mpi.flush()
    print("the message was taken", flush=True)
elif case == "crash":
    mpi.recv(x, 0).block_until_ready()
