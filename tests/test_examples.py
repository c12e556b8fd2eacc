"""The Python examples. `make demo` runs the Gaussian process."""

import re
import sys

import pytest
from launch import succeed

pytestmark = pytest.mark.one_process


def test_minsr_finds_the_ground_state():
    *_, found, exact = re.findall(r"energy (\S+)", succeed(sys.executable, "examples/minsr.py"))
    assert float(exact) == pytest.approx(-10.251662)
    assert 0 <= float(found) - float(exact) < 1e-4
