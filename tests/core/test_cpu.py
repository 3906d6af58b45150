"""An instruction set is used only if the operating system has it on."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from glmfast import _native

pytestmark = pytest.mark.skipif("baseline" not in _native.LEVELS, reason="needs a build with the baseline level")

LEVELS = "from glmfast._native import LEVELS; print(*LEVELS)"


def levels(*command):
    environment = {key: value for key, value in os.environ.items() if key not in ("GLMFAST_LEVEL", "OPENBLAS_CORETYPE")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize(("lacking", "gone"), [("AVX2", "avx2"), ("X86_V3", "avx2"), ("X86_V4", "avx512")])
def test_a_level_that_numpy_cannot_run_is_left_out(lacking, gone):
    code = f"import numpy; numpy.show_config = lambda mode: {{'SIMD Extensions': {{'not found': [{lacking!r}]}}}}; "
    found = levels(sys.executable, "-c", code + LEVELS)
    assert "baseline" in found and not {gone, "avx512"} & set(found)


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_a_processor_with_avx_under_a_system_without():
    assert levels("qemu-x86_64", "-cpu", "Haswell,-xsave", os.path.realpath(sys.executable), "-c", LEVELS) == [
        "baseline"
    ]
