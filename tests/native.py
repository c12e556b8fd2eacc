"""Builds the C library's own tests."""

import os
import re

from launch import ROOT, succeed
from scipy.linalg import cython_lapack


def build(name, *options):
    folder = ROOT / "build" / name
    succeed("cmake", "-S", ROOT, "-B", folder, "-DMESHLA_TESTS=ON", *options)
    succeed("cmake", "--build", folder, "--parallel", os.cpu_count())
    return folder


def scipy_lapack():
    """The C tests borrow SciPy's OpenBLAS, so that they need none from the system."""
    loaded = re.findall(r"=> (\S*libscipy_openblas\S*)", succeed("ldd", cython_lapack.__file__))
    return loaded[:1]
