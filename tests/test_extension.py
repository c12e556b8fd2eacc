"""examples/extension, and what a compiled program holds."""

import os
import re
import sys
from pathlib import Path

import jax
import pytest
from launch import ROOT, build_example, mpirun, succeed

pytestmark = [
    pytest.mark.one_process,
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="test_gpu_jobs.py has the GPU's"),
]
EXAMPLES = ROOT / "examples/extension"


@pytest.fixture(scope="module")
def stencil(tmp_path_factory):
    """CI builds it once, and hands that one file to every JAX."""
    built = os.environ.get("TEST_STENCIL_LIBRARY")
    return Path(built) if built else build_example(tmp_path_factory.mktemp("out"), "libstencil.so")


def test_the_library_needs_nothing_of_meshlas_or_xlas(stencil):
    assert set(re.findall(r"NEEDED.*\[(\w+)", succeed("readelf", "-d", stencil))) <= {"libc"}
    assert not re.search("meshla|xla", succeed("nm", "-Du", stencil), re.IGNORECASE)


def test_example_on_two_devices_of_two_processes(stencil):
    program = sys.executable, EXAMPLES / "heat.py", stencil
    output = succeed(*mpirun("mpich", 2), *program, JAX_NUM_CPU_DEVICES="2")
    assert f"4 ranks agree with one, on JAX {jax.__version__}" in output


def test_a_second_run_takes_its_programs_from_the_cache(stencil, tmp_path):
    program = sys.executable, ROOT / "tests/programs/cached.py", stencil, tmp_path
    for hits in (0, 1):
        output = succeed(*mpirun("openmpi", 2), *program, JAX_NUM_CPU_DEVICES="2")
        assert re.findall(r"hits: mesh (\d+), comm (\d+)", output) == [(str(hits),) * 2] * 2, output


def test_a_later_jax_is_tried():
    """The installed JAX, made to give a version from the future."""
    program = """if True:
        import jax, jaxlib.version, numpy
        for module in (jax, jax.version, jaxlib.version):
            module.__version__, module.__version_info__ = "9.0.0", (9, 0, 0)
        import meshla
        print(meshla.linalg.solve(4 * numpy.eye(1), numpy.ones(1), assume_a="pos"))"""
    assert "[0.25]" in succeed(sys.executable, "-c", program)
    assert '"jax>=0.6.2",' in (ROOT / "pyproject.toml").read_text()
