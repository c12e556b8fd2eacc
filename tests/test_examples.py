"""The Python examples. `make demo` runs the Gaussian process."""

import re
import sys

import pytest
from launch import succeed

pytestmark = pytest.mark.one_process


def test_minsr_finds_the_ground_state():
    output = succeed(sys.executable, "examples/minsr.py", JAX_PLATFORMS="cpu")
    *_, found, exact = re.findall(r"energy (\S+)", output)
    assert float(exact) == pytest.approx(-10.251662)
    assert 0 <= float(found) - float(exact) < 1e-4


def test_spin_chain_has_its_known_energy():
    output = succeed(sys.executable, "examples/spin_chain.py", 8, JAX_PLATFORMS="cpu")
    assert float(re.search(r"energy (\S+),", output)[1]) == pytest.approx(-9.773288, abs=1e-6)
