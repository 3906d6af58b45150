"""Wide fits

The method is that of the dense fits.
"""

from collections.abc import Iterator

import glmfast as gf
from benchmarks.dense import measure
from benchmarks.harness import Measurement, overall

CASES = [(gf.Poisson(), 100, "C order"), (gf.Gamma("log"), 200, "Fortran order"), (gf.Binomial(), 400, "C order")]


def run() -> Iterator[Measurement]:
    rows = (measure(family, 200_000, n_columns, layout) for family, n_columns, layout in CASES)
    yield from overall(rows)
