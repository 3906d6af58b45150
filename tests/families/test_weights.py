"""What a weight means to a family of counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmfast as gf

RNG = np.random.default_rng(0)
X = RNG.normal(size=300)
EXPOSURES = {"uneven": RNG.uniform(0.1, 2, 300), "whole": RNG.integers(1, 9, 300), "halves": RNG.choice([0.5, 1], 300)}


def claims(years):
    return np.random.default_rng(1).negative_binomial(2, 2 / (2 + years * np.exp(0.3 * X)))


@pytest.mark.parametrize("years", EXPOSURES.values(), ids=EXPOSURES)
def test_rates_have_the_likelihood_of_their_counts(years):
    counts, repeats = claims(years), np.arange(300) % 3
    for family, law in {
        gf.Poisson(): lambda mu: stats.poisson(mu * years),
        gf.NegativeBinomial(2): lambda mu: stats.nbinom(2 * years, 2 / (2 + mu)),
    }.items():
        fit = gf.fit(X, counts / years, family, weights=years, freq_weights=repeats)
        want = law(fit.fittedvalues).logpmf(counts)
        assert_allclose(fit.llf, want @ repeats)
        assert_allclose(family.log_density(counts / years, fit.fittedvalues, weights=years), want)


@pytest.mark.parametrize("years", EXPOSURES.values(), ids=EXPOSURES)
def test_theta_is_not_estimated_from_rates(years):
    for rates in (claims(years) / years, np.round(claims(years) / years, 3)):
        with pytest.raises(ValueError, match="exposure="):
            gf.fit(X, rates, gf.NegativeBinomial(), weights=years)


def test_weighted_counts_keep_the_likelihood_of_r():
    counts = claims(1)
    for weights in (EXPOSURES["uneven"], EXPOSURES["whole"], np.where(counts, 1, 2.5)):
        fit = gf.fit(X, counts, gf.Poisson(), weights=weights)
        assert_allclose(fit.llf, weights @ stats.poisson.logpmf(counts, fit.fittedvalues))
        assert gf.fit(X, counts, gf.NegativeBinomial(), weights=weights).converged


def test_binomial_weights_that_cannot_be_trials_point_to_robust_errors():
    events, weights = claims(1) > 0, EXPOSURES["uneven"]
    with pytest.warns(UserWarning, match=r"not whole numbers.*robust\(\)"):
        fit = gf.fit(X, events, gf.Binomial(), weights=weights)
    assert "propensity" in str(fit.summary()) and "propensity" not in str(fit.robust().summary())
    gf.fit(X, events, gf.QuasiBinomial(), weights=weights)
    gf.fit(X, events, gf.Binomial(), weights=EXPOSURES["whole"] * 0.1 * 10)
