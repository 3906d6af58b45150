"""Custom families, estimated shapes and likelihoods, on 1,000,000 rows and 20 columns.

The family and link written in Python give no derivatives of the likelihood, so those are central differences. Rows
that compare two of our own calls give the plain fit as the baseline: the same family with its parameter fixed, or for
`llf` the fit that it belongs to.
"""

import time
from collections.abc import Iterator
from functools import partial
from math import inf

import numpy as np
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import gammaln

import glmfast as gf
from benchmarks.data import covariates
from benchmarks.harness import Measurement, timed, timed_peer

N_ROWS, N_COLUMNS = 1_000_000, 20
PLAIN = "plain fit"


class PythonLog(gf.Link):
    mean_domain = (0, inf)

    def __call__(self, mu):
        return np.log(mu)

    def inverse(self, eta):
        return np.exp(eta)

    def inverse_derivative(self, eta):
        return np.exp(eta)


class PythonGamma(gf.Family):
    mean_domain = (0, inf)

    def loglike(self, y, mu, dispersion):
        shape = 1 / dispersion
        return shape * (np.log(shape * y / mu) - y / mu) - np.log(y) - gammaln(shape)


def draw(family: gf.Family, signal: np.ndarray) -> np.ndarray:
    return family.sample(family.link.inverse(signal), dispersion=1.0 if family.fixed_dispersion else 0.5, seed=1)


def against_plain(case: str, ours: float, plain: float) -> Measurement:
    return Measurement(case, ours, {PLAIN: plain}, (PLAIN,))


def written_in_python(X: np.ndarray, signal: np.ndarray) -> Iterator[Measurement]:
    y = draw(gf.Gamma("log"), signal)
    plain, wanted = timed(partial(gf.fit, X, y, gf.Gamma("log")))
    design, peer_family = sm.add_constant(X), sm.families.Gamma(sm.families.links.Log())
    peer, errors = timed_peer(lambda: sm.GLM(y, design, peer_family).fit().bse)
    assert_allclose(errors, wanted.bse, rtol=1e-4)
    cases = {
        "Gamma and log link in Python": PythonGamma(PythonLog()),
        "Built-in gamma, log link in Python": gf.Gamma(PythonLog()),
        "Quasi with a variance function": gf.Quasi(np.square, "log"),
    }
    for case, family in cases.items():
        ours, fit = timed(partial(gf.fit, X, y, family))
        assert_allclose([*fit.params, *fit.bse], [*wanted.params, *wanted.bse], rtol=1e-5)
        yield Measurement(case, ours, {"statsmodels": peer, PLAIN: plain}, (PLAIN,))


def estimated(X: np.ndarray, signal: np.ndarray) -> Iterator[Measurement]:
    cases = [
        (gf.NegativeBinomial(), 2.5),
        (gf.NegativeBinomial(), 0.2),
        (gf.LogNormal(), 0.5),
        (gf.InverseGamma(), 0.5),
        (gf.Tweedie(), 1.6),
    ]
    for family, value in cases:
        y = draw(family.at(value), signal)
        ours, fit = timed(partial(gf.fit, X, y, family), 1.0)
        plain, fixed = timed(partial(gf.fit, X, y, family.at(fit.family.parameter)), 1.0)
        assert abs(fit.family.parameter - value) < 5 * fit.family.estimated.se
        assert_allclose(fit.params, fixed.params, rtol=1e-6)
        yield against_plain(f"{family.name}(), estimating a {family.free} of {value}", ours, plain)


def likelihoods(X: np.ndarray, signal: np.ndarray) -> Iterator[Measurement]:
    weights = np.random.default_rng(2).uniform(0.5, 2, N_ROWS)
    families = [gf.Gaussian(), gf.Binomial(), gf.Poisson(), gf.NegativeBinomial(2.5), gf.Gamma("log")]
    for family in [*families, gf.InverseGaussian("log"), gf.Tweedie(1.6), gf.InverseGamma(), gf.Weibull(2)]:
        y = draw(family, signal)
        plain, best = timed(partial(gf.fit, X, y, family, weights=weights), 0.3)[0], inf
        for _ in range(3):  # a fit keeps its llf, so each timing needs a new one
            fit = gf.fit(X, y, family, weights=weights)
            start = time.perf_counter()
            assert np.isfinite(fit.llf)
            best = min(best, time.perf_counter() - start)
        yield against_plain(f"llf of a weighted {family.name} fit", best, plain)


def run() -> Iterator[Measurement]:
    X, signal = covariates(np.random.default_rng(0), N_ROWS, N_COLUMNS)
    for group in (written_in_python, estimated, likelihoods):
        yield from group(X, signal)
