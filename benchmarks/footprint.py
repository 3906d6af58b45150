"""Memory, start-up and growth

Memory is the rise in a fresh process's peak resident size, on Linux. Start-up is timed inside a fresh process.
"""

import compileall
from collections.abc import Iterator

import glmfast as gf
from benchmarks import data
from benchmarks.harness import Measurement, in_fresh_process, timed

MEMORY = """
import re, numpy as np, glmfast as gf
from benchmarks import data
X, y = data.dense({n_rows}, 20, gf.Poisson())
y = y.astype(int)
def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
with open("/proc/self/clear_refs", "w") as control:
    control.write("5")  # resets the peak
before = megabytes("VmRSS")
gf.fit(X, y, gf.Poisson()).bse
print(max(megabytes("VmHWM") - before, 0.01))
"""
START = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
FIRST_FIT = "import glmfast as gf; gf.fit([0, 1, 2, 3], [1, 2, 2, 5], gf.Poisson()).bse"


def seconds_per_row(n_rows: int) -> float:
    X, y = data.dense(n_rows, 20, gf.Poisson())
    return timed(lambda: gf.fit(X, y, gf.Poisson()).bse, 1)[0] / n_rows


def run() -> Iterator[Measurement]:
    for n_rows in (5_000_000, 20_000_000):
        used = in_fresh_process(MEMORY.format(n_rows=n_rows))
        yield Measurement(f"Memory beyond the input, {n_rows:,} x 20", used, unit="MB")
    compileall.compile_dir(gf.__path__[0], quiet=1)  # as pip does on installing, and has done for NumPy
    pairs = [[in_fresh_process(START.format(code)) for code in (FIRST_FIT, "import numpy")] for _ in range(15)]
    ours, numpy = map(min, zip(*pairs, strict=True))
    name = "`import numpy`"
    yield Measurement("`import glmfast` and a first fit", ours, {name: numpy}, (name,))
    name = "10 fits of 2,000,000"
    usual, tenfold = (20_000_000 * seconds_per_row(n_rows) for n_rows in (2_000_000, 20_000_000))
    yield Measurement("Poisson, 20,000,000 x 20", tenfold, {name: usual}, (name,))
