"""Fits of middle size

Eight cases of six families, from 10,000 x 15 to 100,000 x 12, with the method of the dense fits.
"""

from collections.abc import Iterator

import glmfast as gf
from benchmarks.dense import measure
from benchmarks.harness import Measurement, overall

CASES = [
    (gf.Poisson(), 12_000, 10, "C order"),
    (gf.Binomial(), 10_000, 15, "Fortran order"),
    (gf.Gamma("log"), 20_000, 8, "C order"),
    (gf.Binomial(), 30_000, 12, "C order"),
    (gf.Gaussian(), 40_000, 10, "C order"),
    (gf.NegativeBinomial(2.0), 50_000, 9, "sorted by y"),
    (gf.Tweedie(1.5), 70_000, 14, "C order"),
    (gf.Poisson(), 100_000, 12, "Fortran order"),
]


def run() -> Iterator[Measurement]:
    yield from overall(measure(*case, budget=0.15) for case in CASES)
