"""Families whose own parameter is estimated, against direct maximisation of SciPy's densities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import glmfast as gf
from tests.families.cases import DENSITIES, MyLog, curvature, maximise, simulated, total_loglike, tweedie_series

POSITIVE_FAMILIES = [gf.LogNormal(), gf.InverseGamma(), gf.Weibull(1.8)]


def negative_binomial(y, mu, theta, weights):
    return weights * stats.nbinom.logpmf(y, theta, theta / (theta + mu))


def joint_loglike(density, link, X, y, rows):
    """Of the coefficients and then the log of the family's parameter."""

    def loglike(x):
        eta = x[0] + X @ x[1:3]
        return total_loglike(density, y, link.inverse(eta), np.exp(x[3]) if len(x) > 3 else 1.0, **rows)

    return loglike


@pytest.mark.parametrize("family", POSITIVE_FAMILIES, ids=repr)
@pytest.mark.parametrize(("link", "weighted"), [("log", False), ("log", True), ("identity", True), ("inverse", False)])
def test_positive_families_maximise_scipys_density(family, link, weighted):
    X, y, rows = simulated(family, weighted=weighted)
    fit = gf.fit(X, y, type(family)(**family.arguments, link=link), **rows)
    loglike = joint_loglike(DENSITIES[family], fit.family.link, X, y, rows)
    ours = fit.params if family.fixed_dispersion else np.r_[fit.params, np.log(fit.family.parameter)]
    ceiling = maximise(lambda x: loglike(ours + x / 30), np.full(len(ours), 0.3))
    assert fit.converged
    assert_allclose(ceiling / 30, 0, atol=2e-7)
    assert_allclose(fit.llf, loglike(ours), rtol=1e-12)


@pytest.mark.parametrize("family", POSITIVE_FAMILIES, ids=repr)
def test_standard_errors_count_the_dispersion(family):
    X, y, rows = simulated(family, n=30_000, weighted=True)
    fit = gf.fit(X, y, family, **rows)
    ours = fit.params if family.fixed_dispersion else np.r_[fit.params, np.log(fit.family.parameter)]
    errors = np.sqrt(np.diag(np.linalg.inv(curvature(joint_loglike(DENSITIES[family], family.link, X, y, rows), ours))))
    assert_allclose(fit.bse, errors[:3], rtol=0.012)
    if fit.family.estimated:
        assert_allclose(fit.family.estimated.se / fit.family.parameter, errors[3], rtol=0.012)


def test_log_normal_is_least_squares_on_the_log_with_a_shifted_intercept():
    X, y, _ = simulated(gf.LogNormal())
    fit, plain = gf.fit(X, y, gf.LogNormal()), gf.fit(X, np.log(y), gf.Gaussian())
    variance = plain.deviance / len(y)
    assert_allclose(fit.params, plain.params + np.array([variance / 2, 0, 0]), rtol=1e-9)
    assert_allclose(fit.bse**2, plain.bse**2 + [variance**2 / (2 * len(y)), 0, 0], rtol=1e-6)
    assert_allclose([fit.dispersion, fit.aic], [plain.dispersion, plain.aic + 2 * np.log(y).sum()], rtol=1e-9)


@given(st.floats(-6, 3), st.floats(-20, 20), st.integers(8, 300), st.integers(0, 99))
def test_log_normal_at_any_scale(log_dispersion, level, n, seed):
    logs = level + np.exp(log_dispersion / 2) * np.random.default_rng(seed).normal(size=n)
    fit = gf.fit(np.zeros((n, 0)), np.exp(logs), gf.LogNormal())
    assert_allclose([fit.params[0], fit.family.parameter], [logs.mean() + logs.var() / 2, logs.var()], rtol=1e-7)


def test_a_tail_too_heavy_for_a_mean_is_reported():
    y = stats.invgamma.rvs(0.5, size=300, random_state=0)
    with pytest.warns(gf.ConvergenceWarning, match="too heavy"):
        assert not gf.fit(np.zeros((300, 0)), y, gf.InverseGamma()).converged


@pytest.mark.parametrize("family", [gf.LogNormal(), gf.InverseGamma()], ids=repr)
def test_a_perfect_fit_has_no_dispersion(family):
    x = np.arange(5.0)
    fit = gf.fit(x, np.exp(1 + x / 2), family)
    assert_allclose(fit.params, [1, 0.5])
    assert fit.llf == np.inf


@pytest.mark.parametrize(("link", "weighted"), [("log", False), ("log", True), ("sqrt", True), (MyLog(), False)])
def test_theta_maximises_the_likelihood(link, weighted):
    X, y, rows = simulated(gf.NegativeBinomial(1.7), weighted=weighted)
    asked = gf.NegativeBinomial(link=link)
    fit = gf.fit(X, y, asked, **rows)
    loglike, theta = joint_loglike(negative_binomial, asked.link, X, y, rows), fit.family.theta
    ours = np.r_[fit.params, np.log(theta)]
    assert_allclose(maximise(lambda x: loglike(ours + x / 30), np.full(4, 0.3)) / 30, 0, atol=2e-7)
    information = curvature(lambda x: loglike(np.r_[fit.params, np.log(x)]), np.array([theta]), 1e-3)
    assert_allclose(fit.family.theta_se, information[0, 0] ** -0.5, rtol=1e-5)
    assert_allclose(fit.aic, 8 - 2 * loglike(ours), rtol=1e-12)
    assert (asked.theta, fit.family.reopened().theta) == (None, None)
    again = gf.fit(X, y, fit.family, **rows)
    assert_allclose([again.aic + 2, *again.bse], [fit.aic, *fit.bse], rtol=1e-7)


@given(st.floats(-4, 5), st.floats(-1, 12), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning", "ignore::glmfast.SeparationWarning")
def test_no_other_theta_does_better(log_theta, log_mean, seed):
    y = gf.NegativeBinomial(np.exp(log_theta)).sample(np.full(80, np.exp(log_mean)), seed=seed)
    fit = gf.fit(np.zeros((80, 0)), y, gf.NegativeBinomial())
    others = np.r_[np.geomspace(1e-3, 1e6, 19), min(fit.family.theta, 1e6) * np.array([0.999, 1.001])]
    assert fit.converged
    assert fit.llf >= max(negative_binomial(y, y.mean(), theta, 1).sum() for theta in others) - 1e-6


@pytest.mark.parametrize("family", [gf.NegativeBinomial(), gf.InverseGamma()], ids=repr)
def test_many_sorted_rows_agree_with_their_frequencies_in_any_number_of_threads(family):
    X, y, _ = simulated(gf.NegativeBinomial(1.7) if family.free == "theta" else family, n=500)
    order = np.argsort(y).repeat(240)
    one, two = (gf.fit(X[order], y[order], family, threads=threads) for threads in (1, 2))
    brief = gf.fit(X, y, family, freq_weights=np.full(500, 240))
    assert (one.family.estimated, one.params.tolist()) == (two.family.estimated, two.params.tolist())
    assert_allclose([one.family.parameter, *one.params], [brief.family.parameter, *brief.params], rtol=1e-6)
    assert_allclose(one.family.estimated.se, brief.family.estimated.se, rtol=1e-3)


@pytest.mark.parametrize("n", [60, 120_000])
def test_counts_that_are_not_overdispersed_give_the_poisson_fit(n):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=n), rng.binomial(6, 0.5, n)
    with pytest.warns(gf.BoundaryWarning, match="not overdispersed"):
        fit = gf.fit(x, y, gf.NegativeBinomial())
    poisson = gf.fit(x, y, gf.Poisson())
    assert fit.converged and fit.family.theta == np.inf and "not overdispersed" in str(fit.summary())
    assert_allclose([fit.llf, *fit.bse], [poisson.llf, *poisson.bse], rtol=1e-7)


def test_theta_beside_an_aliased_column_and_a_level_of_zeros():
    X, y, _ = simulated(gf.NegativeBinomial(1.7))
    plain = gf.fit(X[10:], y[10:], gf.NegativeBinomial())
    y[:10] = 0
    with pytest.warns(gf.SeparationWarning), pytest.warns(gf.AliasedWarning):
        fit = gf.fit(np.c_[X, X[:, 0], np.arange(len(y)) < 10], y, gf.NegativeBinomial())
    assert_allclose([fit.family.theta, *fit.params[:3]], [plain.family.theta, *plain.params], rtol=1e-6)


def test_theta_on_the_edge_of_the_valid_range():
    x = np.arange(60.0)
    y = gf.NegativeBinomial(1.5).sample(np.maximum(x - 15, 1e-9) / 4, seed=0)
    with pytest.warns(gf.BoundaryWarning, match="edge"):
        fit = gf.fit(x, y, gf.NegativeBinomial(link="identity"))
    best = maximise(lambda v: negative_binomial(y[1:], np.exp(v[0]) * x[1:], np.exp(v[1]), 1).sum(), [-1.0, 0.0])
    assert_allclose([fit.params[1], fit.family.theta], np.exp(best), rtol=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_tweedie_power_maximises_the_series_likelihood(weighted):
    X, y, rows = simulated(gf.Tweedie(1.4), n=80, weighted=weighted)
    fit = gf.fit(X, y, gf.Tweedie(), **rows)

    def loglike(x):
        def density(y, mu, dispersion, weights):
            return tweedie_series(y, mu, dispersion / weights, x[4])

        return joint_loglike(density, fit.family.link, X, y, rows)(x[:4])

    ours = np.r_[fit.params, np.log(fit.dispersion), fit.family.power]
    best = ours + maximise(lambda x: loglike(ours + x / 30), np.zeros(5)) / 30
    assert_allclose([*fit.params, fit.family.power], best[[0, 1, 2, 4]], atol=2e-5)
    assert_allclose(fit.aic, 10 - 2 * loglike(best), rtol=1e-9)
    assert_allclose(fit.family.power_se, np.linalg.inv(curvature(loglike, best))[4, 4] ** 0.5, rtol=1e-3)


@pytest.mark.parametrize("power", [1.15, 1.85, 2, 3])
def test_tweedie_power_is_recovered(power):
    X, y, _ = simulated(gf.Tweedie(power), n=3000)
    family = gf.fit(X, y, gf.Tweedie()).family
    assert abs(family.power - power) < 3 * family.power_se < 0.5


def test_tweedie_power_of_counts_is_at_the_end_of_its_range():
    X, y, _ = simulated(gf.Poisson())
    with pytest.warns(gf.BoundaryWarning, match="end of the range"):
        assert gf.fit(X, y, gf.Tweedie()).family.power == 1.01


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gf.NegativeBinomial("log"), TypeError, "link='log'"),
        (lambda: gf.NegativeBinomial(0), ValueError, "positive"),
        (lambda: gf.Tweedie(0.5), ValueError, "at least 1"),
        (lambda: gf.Weibull(-1), ValueError, "shape must be"),
        (lambda: gf.fit([0, 1], [1, 0], gf.LogNormal()), gf.DomainError, "positive y"),
        (lambda: gf.fit([0, 1], [1, 2], gf.Tweedie()), ValueError, "exactly"),
        (lambda: gf.fit([0, 1, 2], [0, 0, 0], gf.Tweedie()), ValueError, "exactly"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("shape", [0.05, 30, 2000])
def test_weibull_of_any_shape_is_the_exponential_fit_of_a_power(shape):
    x = np.linspace(-3, 3, 200)
    signal, noise = 1 + 2 * x, np.random.default_rng(0).exponential(size=200)
    fit = gf.fit(x, np.exp(signal) * noise ** (1 / shape), gf.Weibull(shape))
    shift = gf.fit(x, noise, gf.Exponential("log")).params / shape
    assert_allclose(fit.params - [1 + special.gammaln(1 + 1 / shape), 2], shift, rtol=1e-6)
