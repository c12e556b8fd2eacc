"""Jobs of several processes: the other test files again, with every rank running pytest."""

import re
import sys

import jax
import pytest
from launch import MPIS, mpirun, run, succeed

pytestmark = pytest.mark.one_process
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="MPI carries CPU arrays")
on_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")

PYTEST = [sys.executable, "-m", "pytest", "-qx", "--color=no", "-p", "no:cacheprovider"]
TABLE = "tests/test_table.py"
PROGRAMS = ["tests/test_interface.py::test_independent_solves_in_one_program"]


def all_pass(mpi, ranks, *arguments, **variables):
    output = succeed(*mpirun(mpi, ranks), *PYTEST, *arguments, **variables)
    counts = re.findall(r"(\d+) passed", output)
    assert len(counts) == ranks, output
    print(f"{counts[0]} tests passed on each of {ranks} ranks")


@on_cpu
@pytest.mark.slow
@pytest.mark.parametrize("mpi", MPIS)
def test_table_over_mpi(mpi):
    selection = "2x2 or rows or independent"
    all_pass(mpi, 4, TABLE, *PROGRAMS, "-k", selection, TEST_CPU_DEVICES="1")


@on_cpu
@pytest.mark.parametrize("mpi", MPIS)
def test_several_devices_in_each_process(mpi):
    selection = "lapack_kinds and shuffled or independent"
    all_pass(mpi, 2, TABLE, *PROGRAMS, "-k", selection, TEST_CPU_DEVICES="2")


@on_gpu
@pytest.mark.parametrize("communicator", ["auto", "own"])
def test_table_over_nccl(communicator):
    all_pass("openmpi", 4, TABLE, *PROGRAMS, MESHLA_NCCL=communicator)


@on_gpu
def test_portable_kernel():
    succeed(*PYTEST, TABLE, "-k", "float32 or complex64", MESHLA_PRIVATE_PORTABLE_KERNEL="1")


@on_cpu
def test_a_library_of_another_mpi_is_named():
    mpirun("openmpi", 2)
    program = [sys.executable, "-c", "import meshla; meshla.init()"]
    status, output = run(*mpirun("mpich", 2), *program, MESHLA_MPI_LIBRARY="libmpi.so.40")
    assert status != 0
    assert "belong to different MPIs" in output
