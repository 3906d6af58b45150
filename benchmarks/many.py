"""Many small models of one design.

Our time includes standard errors and p-values. statsmodels is timed on the first few models, and its time is scaled up
to all of them.
"""

from collections.abc import Iterator

import numpy as np
import statsmodels.api as sm

import glmfast as gf
from benchmarks.data import covariates, response
from benchmarks.harness import Measurement, timed, timed_peer

PEER_MODELS = 200
FAMILIES = {
    "Poisson": (gf.Poisson(), sm.families.Poisson()),
    "logistic": (gf.Binomial(), sm.families.Binomial()),
    "Gamma, log": (gf.Gamma(link="log"), sm.families.Gamma(sm.families.links.Log())),
}


def loop_over_statsmodels(X: np.ndarray, Y: np.ndarray, family: sm.families.Family) -> np.ndarray:
    design = sm.add_constant(X)
    fits = (sm.GLM(y, design, family).fit() for y in Y.T)
    return np.array([(fit.params, fit.bse, fit.pvalues) for fit in fits])


def responses(name: str, n_models: int, n_rows: int, n_columns: int) -> Measurement:
    family, peer_family = FAMILIES[name]
    rng = np.random.default_rng(0)
    X, signal = covariates(rng, n_rows, n_columns)
    Y = response(rng, family, np.repeat(signal, n_models)).reshape(n_rows, n_models)

    def ours() -> np.ndarray:
        fits = gf.fit_many(X, Y, family)
        return np.stack([fits.params, fits.bse, fits.pvalues], axis=1)

    seconds, found = timed(ours)
    peer_seconds, expected = timed_peer(lambda: loop_over_statsmodels(X, Y[:, :PEER_MODELS], peer_family))
    assert np.max(np.abs(found[:PEER_MODELS, 0] - expected[:, 0]) / expected[:, 1]) < 1e-3
    single, _ = timed(lambda: [gf.fit(X, y, family).bse for y in Y.T[:PEER_MODELS]])
    scale = n_models / PEER_MODELS
    return Measurement(
        f"{n_models:,} models of {n_rows:,} x {n_columns}, {name}",
        seconds,
        {"statsmodels": peer_seconds * scale, "a loop over fit": single * scale},
        baselines=("a loop over fit",),
    )


def run() -> Iterator[Measurement]:
    for name in FAMILIES:
        yield responses(name, 20_000, 100, 4)
    yield responses("logistic", 2_000, 2_000, 10)

    rng = np.random.default_rng(1)
    X, signal = covariates(rng, 1_000, 6)
    y = response(rng, gf.Poisson(), signal)
    fit = gf.fit(X, y, gf.Poisson())
    seconds, errors = timed(lambda: fit.bootstrap(5_000).bse)
    assert np.allclose(errors, fit.bse, rtol=0.2)
    design, draws = sm.add_constant(X), rng.integers(len(y), size=(PEER_MODELS, len(y)))
    peer, _ = timed_peer(lambda: [sm.GLM(y[rows], design[rows], sm.families.Poisson()).fit().params for rows in draws])
    yield Measurement("5,000 resamples of 1,000 x 6, Poisson", seconds, {"statsmodels": peer * 5_000 / PEER_MODELS})
