"""Dense fits

Columns are correlated, with their own means and scales. Our time includes the standard errors. Each peer runs at the
loosest tolerance that puts its coefficients within 0.01 standard errors of ours; a peer with no such family or link is
left out. `X.T @ X` is one call on one thread.
"""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

import glmfast as gf
from benchmarks import data
from benchmarks.harness import Measurement, overall, timed
from benchmarks.peers import race

CASES = [
    (gf.Binomial(), 1_000_000, 20, "C order"),
    (gf.Poisson(), 1_000_000, 20, "Fortran order"),
    (gf.Gamma("log"), 1_000_000, 10, "C order"),
    (gf.Gamma(), 500_000, 25, "C order"),
    (gf.Gaussian(), 2_000_000, 15, "C order"),
    (gf.Binomial("probit"), 500_000, 12, "Fortran order"),
    (gf.QuasiBinomial(), 1_000_000, 8, "sorted by y"),
    (gf.InverseGaussian("log"), 500_000, 15, "C order"),
    (gf.Exponential("log"), 500_000, 5, "Fortran order"),
    (gf.NegativeBinomial(2.0), 500_000, 20, "sorted by y"),
    (gf.Tweedie(1.5), 500_000, 20, "C order"),
    (gf.QuasiPoisson(), 5_000_000, 10, "C order"),
]


def measure(family: gf.Family, n_rows: int, n_columns: int, layout: str, budget: float = 0.5) -> Measurement:
    X, y = data.dense(n_rows, n_columns, family, seed=n_rows + n_columns)
    if layout == "sorted by y":
        X, y = X[np.argsort(y)], np.sort(y)
    X = np.asfortranarray(X) if layout == "Fortran order" else X
    with threadpool_limits(1):
        floors = {
            "one thread": timed(lambda: gf.fit(X, y, family, threads=1).bse, budget)[0],
            "`X.T @ X`": timed(lambda: X.T @ X, budget / 5)[0],
        }
    ours, peers, note = race(X, y, family, budget)
    case = f"{family.name}, {family.link.name}, {n_rows:,} x {n_columns}, {layout}"
    return Measurement(case, ours, peers | floors, tuple(floors), note=note)


def run() -> Iterator[Measurement]:
    yield from overall(measure(*case) for case in CASES)
