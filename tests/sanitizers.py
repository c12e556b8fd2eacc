"""The C library's own tests under sanitizers: make test-sanitizers."""

import pytest
from launch import succeed
from native import build, scipy_lapack


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_core_under_sanitizers(sanitizer):
    folder = build(sanitizer.split(",")[0], f"-DMESHLA_SANITIZE={sanitizer}", "-DMESHLA_CUDA=OFF")
    # Older sanitizer runtimes crash when the kernel randomises addresses widely.
    output = succeed("setarch", "-R", folder / "tests/c/test_core", "cpu", *scipy_lapack())
    assert " 0 failed" in output
