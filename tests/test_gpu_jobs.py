"""Jobs whose ranks share one GPU. They spend their time starting, so they all run at once."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
from launch import ROOT, all_pass, build_example, mpirun, run, succeed

pytestmark = [
    pytest.mark.one_process,
    pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU"),
]

EXAMPLES = ROOT / "examples/extension"
SETTINGS = {"timeout": 75, "MESHLA_TIMEOUT": "40", "NCCL_DEBUG": "WARN"}
# Report every failure, in few lines.
REPORT = "--maxfail=9", "--tb=short"


def python_on(ranks):
    """NCCL lets ranks share one GPU if it takes them for different hosts."""
    apart = 'NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK exec "$@"'
    return *mpirun("openmpi", ranks), "sh", "-c", apart, "-", sys.executable


def handlers_on_xlas_communicators(_):
    all_pass("openmpi", 2, "tests/test_ffi.py", *REPORT, **SETTINGS)


def handlers_on_our_own_communicators(_):
    selection = "-k", "moves or raw_nccl"
    all_pass("openmpi", 2, "tests/test_ffi.py", *selection, *REPORT, MESHLA_NCCL="own", **SETTINGS)


def lent_communicators(_):
    """Four ranks, since only a grid with several rows and columns splits NCCL's."""
    all_pass("openmpi", 4, "tests/test_comm.py", *REPORT, TEST_PROGRAMS_DIFFER="1", **SETTINGS)


def stencil_example(folder):
    library = build_example(folder, "libstencil.so")
    assert "2 ranks agree" in succeed(*python_on(2), EXAMPLES / "heat.py", library, **SETTINGS)


def lsa_example(folder):
    program = EXAMPLES / "lsa_sum.py", build_example(folder, "liblsa_sum.so")
    with ThreadPoolExecutor() as pool:
        alone = pool.submit(succeed, sys.executable, *program, **SETTINGS)
        status, output = run(*python_on(2), *program, **SETTINGS)
    assert " met at the barrier" in alone.result()
    if "NCCL refuses its device API" in output:
        pytest.skip("ran on one rank; this NCCL refuses its device API to ranks that share a GPU")
    assert status == 0, output
    assert "2 ranks met at the barrier" in output
    print(output)


def doctor(_):
    output = succeed(*python_on(2), "-m", "meshla", "doctor", **SETTINGS)
    assert re.search(r"^transport +NCCL, on", output, re.MULTILINE), output
    assert re.search(r"^solve +ok", output, re.MULTILINE), output
    print(output)


def doctor_on_a_shared_gpu(_):
    program = sys.executable, "-m", "meshla", "doctor"
    status, output = run(*mpirun("openmpi", 2), *program, CUDA_VISIBLE_DEVICES="0", **SETTINGS)
    assert status != 0
    assert "2 processes share one GPU" in output


def bench(_):
    options = "--solver", "cholesky", "--size", 1024, "--dtype", "complex64", "--repeat", 1
    output = succeed(*python_on(2), "-m", "meshla", "bench", *options, **SETTINGS)
    assert float(re.search(r"cholesky +complex64 +1024 +\S+ +\S+ +(\S+)", output)[1]) < 1e-6


JOBS = [
    lsa_example,
    lent_communicators,
    handlers_on_xlas_communicators,
    handlers_on_our_own_communicators,
    stencil_example,
    doctor,
    doctor_on_a_shared_gpu,
    bench,
]


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    wanted = [
        item.callspec.params["job"]
        for item in request.session.items
        if item.module is request.module
    ]
    with ThreadPoolExecutor(len(wanted)) as pool:
        yield {job: pool.submit(job, tmp_path_factory.mktemp(job.__name__)) for job in wanted}


@pytest.mark.parametrize("job", JOBS)
def test_job(job, started):
    started[job].result()
