"""What users vary

One thing changes at a time, with the method of the dense fits. Where statsmodels alone has the family and link, it is
the fastest peer.
"""

from collections.abc import Iterator

import numpy as np
from glum import GeneralizedLinearRegressor
from scipy.special import expit

import glmfast as gf
from benchmarks import claims, data
from benchmarks.harness import Measurement, timed, timed_peer
from benchmarks.peers import race

N_ROWS = 200_000
PAIRS = [
    *(gf.Binomial(link) for link in ("cloglog", "loglog", "cauchit", "log", "identity")),
    *(gf.Poisson(link) for link in ("sqrt", "identity", gf.links.Power(1 / 3))),
    gf.Gamma("identity"),
    gf.Gaussian("log"),
    gf.InverseGaussian(),
    gf.InverseGaussian("inverse"),
]


def raced(case: str, X: np.ndarray, y: np.ndarray, family: gf.Family) -> Measurement:
    ours, peers, note = race(X, y, family, budget=0.15)
    return Measurement(case, ours, peers, note=note)


def against_glum(case: str, ours, X, y: np.ndarray, **per_row) -> Measurement:
    seconds, fit = timed(lambda: (fit := ours(), fit.bse)[0])
    model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, gradient_tol=1e-6)
    theirs = timed_peer(lambda: model.fit(X, y, **per_row))[0]
    np.testing.assert_allclose((np.r_[model.intercept_, model.coef_] - fit.params) / fit.bse, 0, atol=0.01)
    return Measurement(case, seconds, {"glum": theirs})


def run() -> Iterator[Measurement]:
    rng, poisson = np.random.default_rng(3), gf.Poisson()
    for family in PAIRS:
        yield raced(f"{family.name}, {family.link.name}, 200,000 x 12", *data.dense(N_ROWS, 12, family), family)

    X, signal = data.covariates(rng, N_ROWS, 12)
    y = rng.poisson(np.exp(signal)).astype(float)
    yield raced("Poisson, float32", X.astype(np.float32), y, poisson)
    heavy = np.c_[X[:, 2:], rng.standard_t(2, N_ROWS), rng.lognormal(0, 2, N_ROWS)]
    yield raced("Poisson, heavy-tailed columns", heavy, y, poisson)
    levels = np.sort(rng.integers(8, size=N_ROWS))
    yield raced("Poisson, rows sorted by a factor", np.c_[X[:, 7:], levels[:, None] == np.arange(1, 8)], y, poisson)
    weights, offset = rng.uniform(0.5, 2, N_ROWS), rng.normal(0, 0.3, N_ROWS)
    weighted = lambda: gf.fit(X, y, poisson, weights=weights, offset=offset)  # noqa: E731
    yield against_glum("Poisson, weights and an offset", weighted, X, y, sample_weight=weights, offset=offset)

    X, signal = data.covariates(rng, 1_000_000, 12)
    rare = (rng.random(len(X)) < expit(signal - 9.3)).astype(float)
    yield raced("Binomial, 1 event in 10,000, 1,000,000 x 12", X, rare, gf.Binomial())

    table = claims.claims_table(300_000)[["region", "bonus"]]
    table = table.assign(district=rng.integers(2000, size=len(table))).astype("category")
    y = rng.poisson(np.exp(rng.normal(0, 0.3, 2000)[table.district])).astype(float)
    yield against_glum("Poisson, a 2,000-level factor, 300,000 rows", lambda: gf.fit(table, y, poisson), table, y)
