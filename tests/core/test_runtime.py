"""Threads, forks, interrupts, instruction sets and imports."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast import _native
from glmfast.base.threads import default_threads
from tests.core import reference

ROOT = Path(__file__).parents[2]
PACKAGE = Path(gf.__file__).parent
SETUP = """
import numpy as np, glmfast as gf
from tests.core import reference
X, y = reference.simulate(np.random.default_rng(0), gf.Poisson(), 150_000, 6)
"""


def run(code, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (PACKAGE.parent, ROOT)))} | variables
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def bits(fit):
    return np.r_[fit.params, fit.bse, fit.deviance, fit.pearson_chi2, fit.llf, fit.null_deviance].tobytes()


@pytest.fixture(scope="module")
def large():
    return reference.simulate(np.random.default_rng(0), gf.Poisson(), 150_000, 6)


@pytest.mark.parametrize("family", [gf.Poisson(), gf.Poisson("sqrt"), gf.Gaussian()], ids=repr)
def test_the_thread_count_never_changes_a_bit(large, family):
    assert len({bits(gf.fit(*large, family, threads=threads)) for threads in (1, 2, 3, 16)}) == 1


def test_fits_run_from_several_threads_at_once(large):
    X, y = large
    sizes = [150_000, 50, 90_000, 3000] * 4

    def fit(size):
        return bits(gf.fit(X[:size], y[:size], gf.Poisson(), threads=2))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fit, sizes)) == list(map(fit, sizes))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_fits_with_threads():
    code = """
import os, threading
before = gf.fit(X, y, gf.Poisson(), threads=2).params
if (child := os.fork()) == 0:
    same = (gf.fit(X, y, gf.Poisson(), threads=2).params == before).all()
    os._exit(0 if same and threading.active_count() > 1 else 1)
print(os.waitpid(child, 0)[1])
"""
    assert run(SETUP + code).strip() == "0"


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_stops_a_fit_and_leaves_the_pool_usable():
    code = """
import os, signal, threading, traceback
tall = np.broadcast_to(np.float32(1), (400_000_000, 50))  # hours of work in no memory
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    gf.fit(tall, np.broadcast_to(1.0, len(tall)), gf.Gaussian(), threads=2)
except KeyboardInterrupt:
    print("glmfast" in traceback.format_exc(), gf.fit(X, y, gf.Poisson(), threads=2).converged)
"""
    assert run(SETUP + code).strip() == "True True"


def test_omp_num_threads_is_honoured(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert default_threads() == 1


@pytest.mark.parametrize("level", [level for level in _native.LEVELS if level != _native.LEVEL])
def test_instruction_sets_agree(level):
    code = """
import json
figures = []
for name in reference.FAMILIES:
    for link in reference.LINKS:
        family = reference.make_family(name, link)
        fit = gf.fit(*reference.simulate(np.random.default_rng(1), family, 1001, 9, 0.3), family)
        figures += [*fit.bse, fit.deviance, *(10 + fit.tvalues)]
print(json.dumps([gf._native.LEVEL, figures]))
"""
    (_, ours), (used, theirs) = (json.loads(run(SETUP + code, GLMFAST_LEVEL=each)) for each in (_native.LEVEL, level))
    assert used == level
    assert_allclose(theirs, ours, rtol=1e-9)


@pytest.mark.parametrize("level", _native.LEVELS)
def test_each_level_is_built_with_its_own_settings(level):
    tiles = {"baseline": (3, 3), "avx2": (3, 4), "avx512": (4, 4)}
    assert tiles[level] == import_module(f"glmfast._native.rows_{level}").REGISTER_TILE


def test_fitting_arrays_loads_only_numpy():
    code = """
import sys, numpy
before = set(sys.modules)
import glmfast as gf
gf.fit([0, 1, 2, 3], [1, 2, 2, 5], gf.Gamma()).bse
print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"numpy", "glmfast"})
"""
    assert all("cython" in name for name in eval(run(code)))


def test_fitting_arrays_leaves_out_the_slow_standard_modules():
    code = """
import sys, numpy
before = set(sys.modules)
import glmfast as gf
gf.fit([0, 1, 2, 3], [1, 2, 2, 5], gf.Gamma()).bse
print(sorted({"concurrent.futures", "threading"} & set(sys.modules) - before))
"""
    assert eval(run(code)) == []


def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "glmfast", ignore=shutil.ignore_patterns("*.so", "*.pyd", "__pycache__"))
    libraries = {"PYTHONPATH": str(Path(np.__file__).parents[1])}  # without site, which would find an installed copy
    command = [sys.executable, "-S", "-c", "import glmfast"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | libraries, capture_output=True, text=True)
    assert "make build" in done.stderr


def test_a_fit_allocates_nothing_of_size_n():
    rng = np.random.default_rng(0)
    X, y = rng.random((1_000_000, 4), np.float32), rng.integers(0, 5, 1_000_000)
    tracemalloc.start()
    gf.fit(X, y, gf.Poisson(), threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(y)
