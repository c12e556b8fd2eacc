"""Jobs of several processes: the other test files again, with every rank running pytest."""

import sys

import jax
import pytest
from launch import MPIS, PYTEST, SHARES_A_GPU, all_pass, find, library_path, mpirun, run, succeed

pytestmark = pytest.mark.one_process
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="MPI carries CPU arrays")
on_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")

TABLE = "tests/test_table.py"
PROGRAMS = ["tests/test_interface.py::test_independent_solves_in_one_program"]
OTHER_ROUTINES = [
    "tests/test_lu.py::test_lapack_kinds",
    "tests/test_qr.py::test_lapack_kinds",
    "tests/test_eigh.py::test_lapack_spectra",
    "tests/test_svd.py::test_lapack_spectra",
    "tests/test_products.py::test_every_grid",
    "tests/test_derivatives.py::test_gaussian_process",
]


@on_cpu
@pytest.mark.slow
@pytest.mark.parametrize(
    ("mpi", "selection"), [("openmpi", "2x2"), ("mpich", "rows or bad_matrices")]
)
def test_table_over_mpi(mpi, selection):
    all_pass(mpi, 4, TABLE, *PROGRAMS, "-k", f"{selection} or independent", TEST_CPU_DEVICES="1")


@on_cpu
@pytest.mark.slow
@pytest.mark.parametrize(("mpi", "selection"), [("openmpi", "rows"), ("mpich", "2x2-complex128")])
def test_other_routines_over_mpi(mpi, selection):
    all_pass(mpi, 4, *OTHER_ROUTINES, "-k", selection, TEST_CPU_DEVICES="1")


@on_cpu
@pytest.mark.parametrize("mpi", MPIS)
def test_several_devices_in_each_process(mpi):
    selection = "lapack_kinds and shuffled or independent"
    all_pass(mpi, 2, TABLE, *PROGRAMS, "-k", selection, TEST_CPU_DEVICES="2")


@on_cpu
@pytest.mark.parametrize(
    ("mpi", "devices", "selection"),
    [("openmpi", "2", ""), pytest.param("mpich", "1", "raw or agree", marks=pytest.mark.slow)],
)
def test_handlers_over_mpi(mpi, devices, selection):
    variables = {"TEST_CPU_DEVICES": devices, "TEST_MPICC": find(mpi, "mpicc")}
    all_pass(mpi, 2, "tests/test_ffi.py", "-k", selection, **variables)


@on_cpu
@pytest.mark.parametrize(
    ("mpi", "ranks"), [pytest.param("openmpi", 4, marks=pytest.mark.slow), ("mpich", 2)]
)
def test_lent_communicators(mpi, ranks, tmp_path):
    variables = {"TEST_CPU_DEVICES": "1", "TEST_MPICC": find(mpi, "mpicc")}
    variables["LD_LIBRARY_PATH"] = library_path(mpi, tmp_path)
    all_pass(mpi, ranks, "tests/test_comm.py", **variables)


@on_gpu
@SHARES_A_GPU
@pytest.mark.parametrize("communicator", ["auto", "own"])
def test_table_over_nccl(communicator):
    all_pass("openmpi", 4, TABLE, *PROGRAMS, MESHLA_NCCL=communicator)


@on_gpu
@SHARES_A_GPU
def test_other_routines_over_nccl():
    all_pass("openmpi", 4, *OTHER_ROUTINES, "-k", "2x2 or rows")


@on_gpu
def test_portable_kernel():
    tests = TABLE, "tests/test_products.py::test_ranges_that_float16_lacks"
    selection = "-k", "float32 or complex64"
    succeed(*PYTEST, "-x", *tests, *selection, MESHLA_PRIVATE_PORTABLE_KERNEL="1")


@on_cpu
def test_a_library_of_another_mpi_is_named():
    mpirun("openmpi", 2)
    program = [sys.executable, "-c", "import meshla; meshla.init()"]
    status, output = run(*mpirun("mpich", 2), *program, MESHLA_MPI_LIBRARY="libmpi.so.40")
    assert status != 0
    assert "belong to different MPIs" in output
