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
