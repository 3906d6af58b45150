"""The dispersion behind draws, quantile residuals and intervals for an observation."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmfast as gf
from tests.families.cases import MyFullGamma, simulated, tweedie_series


@pytest.mark.parametrize(
    "family",
    [gf.Gaussian(), gf.Gamma("log"), gf.InverseGaussian("log"), gf.Tweedie(1.4), MyFullGamma()],
    ids=repr,
)
def test_it_is_the_likeliest_dispersion_with_a_correction_for_the_coefficients(family):
    X, y, rows = simulated(family, weighted=True)
    fit = gf.fit(X, y, family, **rows)
    best = optimize.minimize_scalar(lambda t: -fit.loglike(np.exp(t)), (-1, 0), tol=1e-10).x
    assert_allclose(fit.distribution_dispersion, np.exp(best) * fit.nobs / fit.df_resid, rtol=1e-5)


def test_a_few_large_claims_do_not_empty_the_draws(tmp_path):
    rng, group = np.random.default_rng(0), np.arange(20_000) % 2
    cost = (rng.random(len(group)) < 0.08) * rng.lognormal(6.5, 1.4, len(group))
    fit = gf.fit(group, cost, gf.Tweedie(1.5))
    assert_allclose((fit.simulate(3, seed=0) > 0).mean(), (cost > 0).mean(), rtol=0.1)
    assert abs(fit.residuals("quantile").mean()) < 0.03
    fit.save(tmp_path / "fit.json")
    for each in (fit, pickle.loads(pickle.dumps(fit)), gf.load(tmp_path / "fit.json")):
        assert_allclose((cost <= each.predict_interval([0, 1], "observation").upper[group]).mean(), 0.975, atol=0.01)


def test_another_dispersion_may_be_given():
    y = np.random.default_rng(0).lognormal(size=2000)
    fit = gf.fit(np.empty((2000, 0)), y, gf.Gamma())
    law = stats.gamma(1 / 0.3, scale=0.3 * y.mean())
    usual = y < 5  # where the distribution function keeps its digits
    assert_allclose(fit.residuals("quantile", dispersion=0.3)[usual], stats.norm.ppf(law.cdf(y[usual])), atol=1e-7)
    assert_allclose(fit.simulate(20, seed=0, dispersion=0.3).var(), law.var(), rtol=0.05)
    assert_allclose(fit.predict_interval(np.empty((1, 0)), "observation", dispersion=0.3).upper, law.ppf(0.975), 0.01)
    with pytest.raises(ValueError, match="must be positive"):
        fit.simulate(dispersion=0)
    with pytest.raises(ValueError, match="is for kind='quantile'"):
        fit.residuals("pearson", dispersion=1)


def test_the_tweedies_is_at_the_highest_of_its_peaks():
    """Near power 1, responses at multiples of 3 favour a dispersion far from their mean deviance."""
    y, power = 3.0 * np.random.default_rng(0).binomial(4, 0.5, 200), 1.01
    fit, grid = gf.fit(np.empty((200, 0)), y, gf.Tweedie(power)), np.geomspace(0.5, 5, 400)
    values, counts = np.unique(y, return_counts=True)
    heights = [counts @ tweedie_series(values, y.mean(), each, power) for each in grid]
    best = fit.distribution_dispersion * fit.df_resid / fit.nobs
    assert_allclose(best, grid[np.argmax(heights)], rtol=0.01)
    assert_allclose(fit.llf, counts @ tweedie_series(values, y.mean(), best, power), rtol=1e-9)
