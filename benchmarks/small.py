"""Small fits

Eight cases, from 30 x 2 to 3,000 x 10, with the method of the dense fits. The closest are those of 100 to 200 rows,
nearly all of whose time is Python's.
"""

from collections.abc import Iterator

import glmfast as gf
from benchmarks import data
from benchmarks.harness import Measurement, overall
from benchmarks.peers import race

CASES = [
    (gf.Gamma(), 30, 2),
    (gf.Poisson(), 37, 3),
    (gf.Binomial(), 100, 4),
    (gf.Gaussian(), 200, 5),
    (gf.Gamma("log"), 500, 6),
    (gf.Binomial("probit"), 1000, 5),
    (gf.NegativeBinomial(2.0), 1500, 8),
    (gf.Poisson(), 3000, 10),
]


def measure(family: gf.Family, n_rows: int, n_columns: int) -> Measurement:
    ours, peers, note = race(*data.dense(n_rows, n_columns, family), family, budget=0.1)
    return Measurement(f"{family.name}, {family.link.name}, {n_rows:,} x {n_columns}", ours, peers, note=note)


def run() -> Iterator[Measurement]:
    yield from overall(measure(*case) for case in CASES)
