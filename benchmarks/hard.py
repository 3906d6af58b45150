"""Hard fits

Each has 1,000,000 rows and 20 columns, and is compared with an ordinary fit of the same size.
"""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.special import expit

import glmfast as gf
from benchmarks import data
from benchmarks.harness import Measurement, timed

ORDINARY = "ordinary fit"


def run() -> Iterator[Measurement]:
    rng = np.random.default_rng(1)
    X, signal = data.covariates(rng, 1_000_000, 20)
    uniform, counts = rng.random(len(X)), rng.poisson(np.exp(signal))
    y, rare = uniform < expit(signal), rng.random(len(X)) < 0.001
    with_level, dependent = np.c_[X[:, 1:], rare], np.c_[X[:, 1:], X[:, 1] - 2 * X[:, 3]]
    year, amounts = rng.uniform(1990, 2020, len(X)), gf.Gamma("identity")
    cases = [
        ("Boundary: log-binomial", X, uniform < np.exp(0.6 * signal - 0.9), gf.Binomial("log"), "on_boundary"),
        (
            "Boundary: identity Poisson",
            X,
            rng.poisson(np.maximum(0, 1 + signal)),
            gf.Poisson("identity"),
            "on_boundary",
        ),
        ("Near the edge: identity gamma", X, data.response(rng, amounts, signal), amounts, "converged"),
        ("Complete separation", X, signal > 0, gf.Binomial(), "separated"),
        ("Quasi-complete separation", with_level, y | rare, gf.Binomial(), "separated"),
        ("A level of zero counts", with_level, counts * ~rare, gf.Poisson(), "separated"),
        ("An aliased column", dependent, y, gf.Binomial(), "aliased"),
        ("A cubic in calendar year", np.c_[X[:, 3:], year, year**2, year**3], counts, gf.Poisson(), "converged"),
    ]
    ordinary = timed(lambda: gf.fit(X, y, gf.Binomial()).bse)[0]
    warnings.simplefilter("ignore")
    for case, matrix, response, family, flag in cases:
        seconds, fit = timed(lambda arguments=(matrix, response, family): gf.fit(*arguments))
        assert fit.converged and getattr(fit, flag), case
        yield Measurement(case, seconds, {ORDINARY: ordinary}, (ORDINARY,))
