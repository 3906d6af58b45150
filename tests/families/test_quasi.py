"""Quasi-likelihood, with compiled variances and with functions."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import glmfast as gf
from tests.families.cases import simulated

VARIANCES = {
    "constant": (lambda mu: 1, gf.Gaussian()),
    "mu": (lambda mu: mu, gf.Poisson()),
    "mu^2": (lambda mu: mu**2, gf.Gamma()),
    "mu^3": (lambda mu: mu**3, gf.InverseGaussian()),
    "mu(1-mu)": (lambda mu: mu * (1 - mu), gf.Binomial()),
}
WEDDERBURN = "mu^2(1-mu)^2"


def wedderburn(mu):
    return (mu * (1 - mu)) ** 2


def proportions(n=90):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n, 2))
    mu = 1 / (1 + np.exp(1 - X @ [1.0, -0.5]))
    return X, rng.beta(6 * mu, 6 * (1 - mu))


def assert_solves_the_equations(fit, X, y, variance):
    design, link = np.c_[np.ones(len(y)), X], fit.family.link

    def score(coef):
        mu = link.inverse(design @ coef)
        return design.T @ ((y - mu) / variance(mu) * link.inverse_derivative(design @ coef))

    coef = optimize.root(score, fit.params * 1.001, tol=1e-13).x
    mu, slope = link.inverse(design @ coef), link.inverse_derivative(design @ coef)
    dispersion = np.sum((y - mu) ** 2 / variance(mu)) / (len(y) - len(coef))
    covariance = dispersion * np.linalg.inv(design.T * (slope**2 / variance(mu)) @ design)
    assert fit.converged
    assert_allclose([*fit.params, *fit.bse], [*coef, *np.sqrt(np.diag(covariance))], rtol=1e-6)


@pytest.mark.parametrize("name", VARIANCES)
@pytest.mark.parametrize("compiled", [True, False])
def test_quasi_fits_are_those_of_the_full_families(name, compiled):
    function, full = VARIANCES[name]
    X, y, rows = simulated(full, weighted=True)
    family = gf.Quasi(name) if compiled else gf.Quasi(function, full.link)
    fit, wanted = gf.fit(X, y, family, **rows), gf.fit(X, y, full, **rows)
    assert_allclose(fit.params, wanted.params, rtol=1e-7)
    assert_allclose([fit.deviance, fit.null_deviance], [wanted.deviance, wanted.null_deviance], rtol=1e-9)
    assert_allclose(fit.bse**2, wanted.bse**2 / wanted.dispersion * wanted.pearson_chi2 / wanted.df_resid, rtol=1e-6)
    assert_allclose(family.variance([0.2, 0.5]), full.variance([0.2, 0.5]))


@pytest.mark.parametrize("variance", [WEDDERBURN, wedderburn])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("ends", [[], [0, 0, 0, 0], [0, 1]])
def test_wedderburn(variance, link, ends):
    X, y = proportions()
    y[: len(ends)] = ends
    fit = gf.fit(X, y, gf.Quasi(variance, link))
    assert_solves_the_equations(fit, X, y, wedderburn)
    if ends:
        assert fit.deviance == fit.null_deviance == pickle.loads(pickle.dumps(fit)).deviance == np.inf
        assert "inf on 87 degrees of freedom, as some responses are 0 or 1" in str(fit.summary())
    else:
        parts = [
            integrate.quad(lambda t, y=y: 2 * (y - t) / wedderburn(t), mu, y)[0]
            for mu, y in zip(fit.fittedvalues, y, strict=True)
        ]
        assert_allclose(fit.deviance, sum(parts), rtol=1e-8)


def test_a_zero_of_weight_zero_leaves_the_deviance_finite():
    X, y = proportions()
    y[0] = 0
    fit = gf.fit(X, y, gf.Quasi(WEDDERBURN), weights=np.arange(90) > 0)
    assert_allclose(fit.deviance, gf.fit(X[1:], y[1:], gf.Quasi(WEDDERBURN)).deviance)


@pytest.mark.parametrize("variance", ["mu^2", lambda mu: mu**2])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_zeros_under_a_squared_variance(variance, scale):
    X, y, _ = simulated(gf.Poisson())
    fit = gf.fit(X, scale * y, gf.Quasi(variance, "log"))
    assert_solves_the_equations(fit, X, scale * y, np.square)
    assert fit.deviance == np.inf


@pytest.mark.parametrize("variance", [WEDDERBURN, wedderburn, "mu^2"])
def test_a_level_of_zeros_is_separated(variance):
    X, y = proportions()
    y[:10] = 0
    family = gf.Quasi(variance, "log" if variance == "mu^2" else "logit")
    with pytest.warns(gf.SeparationWarning):
        fit = gf.fit(np.c_[X, np.arange(90) < 10], y, family)
    assert_allclose(fit.params[:3], gf.fit(X[10:], y[10:], family).params, rtol=1e-6)


@given(st.floats(1.01, 1.95), st.floats(-8, 8))
def test_a_power_function_gives_the_tweedie_fit(power, log_scale):
    X, y, _ = simulated(gf.Poisson(), n=40)
    fit, wanted = (
        gf.fit(X, y * 10**log_scale, family) for family in (gf.Quasi(lambda mu: mu**power), gf.Tweedie(power))
    )
    assert_allclose([*fit.params, *fit.bse, fit.deviance], [*wanted.params, *wanted.bse, wanted.deviance], rtol=1e-6)


def test_variances_on_other_domains():
    X, y = proportions()
    for variance, domain, response in (
        (lambda mu: 1 + mu**2, None, 9 * y - 3),
        (lambda mu: mu * (9 - mu), (0, 9), 9 * y),
    ):
        fit = gf.fit(X, response, gf.Quasi(variance, mean_domain=domain))
        assert_solves_the_equations(fit, X, response, variance)


def test_there_is_no_likelihood_and_the_dispersion_may_be_small():
    X, y = proportions()
    fit = gf.fit(X, y, gf.Quasi("mu * (1 - mu)"))
    assert fit.dispersion < 0.3
    for name in ("llf", "aic", "bic"):
        with pytest.raises(ValueError, match="no distribution"):
            getattr(fit, name)
    assert "AIC" not in str(fit.summary()) and "likelihood" not in str(fit.summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gf.Quasi("mu^4"), "one of 'constant'"),
        (lambda: gf.Quasi("mu", mean_domain=(0, 1)), "has its own"),
        (lambda: gf.Quasi(lambda mu: mu[:1]), "one value per row"),
        (lambda: gf.fit([0, 1, 2], [1, 2, 9], gf.Quasi(lambda mu: mu * (5 - mu))), "must be positive"),
        (lambda: gf.fit([0, 1, 2], [1, -2, 9], gf.Quasi(lambda mu: mu)), "needs y >= 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
