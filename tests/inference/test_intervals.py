import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmfast as gf
from tests.clotting import TABLE
from tests.inference.cases import models, on_the_edge, quietly, refit, simulate, zero_cell

CUT = stats.chi2.ppf(0.95, 1)


@settings(max_examples=20)
@given(models, st.sampled_from([0.2, 0.05, 0.001]))
def test_a_fit_with_the_coefficient_fixed_at_its_limit_reaches_the_cut(case, alpha):
    X, fit = np.c_[np.ones(120), case.X], case.fit
    for j, limits in enumerate(fit.conf_int(alpha, "profile")):
        assert limits[0] < fit.params[j] < limits[1]
        for limit in limits:
            fixed = refit(case, np.delete(X, j, axis=1), limit * X[:, j], intercept=False)
            assert_allclose((fixed.deviance - fit.deviance) / fit.dispersion, stats.chi2.isf(alpha, 1), rtol=1e-5)


@settings(max_examples=40)
@given(
    st.sampled_from([gf.Binomial(), gf.Binomial("probit"), gf.Poisson("sqrt"), gf.Poisson("identity")]),
    st.integers(0, 999),
)
def test_limits_hold_on_tiny_samples_that_are_separated_or_on_the_edge(family, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(10), rng.normal(size=10), np.arange(10) < 3]
    y = np.r_[rng.random(9) < special.expit(2 * X[:9, 1]), 1]
    fit = quietly(gf.fit, X[:, 1:], y, family)

    def rise(j, value):
        try:
            fixed = quietly(gf.fit, np.delete(X, j, axis=1), y, family, intercept=False, offset=value * X[:, j])
        except gf.DomainError:
            return np.inf
        return fixed.deviance - fit.deviance

    for j, limits in enumerate(fit.conf_int(method="profile")):
        for limit, side in zip(limits, (-1, 1), strict=True):
            if np.isfinite(limit):
                assert rise(j, limit - 1e-3 * side) < CUT < rise(j, limit + 1e-3 * side)
            else:
                assert fit.separated and rise(j, side * 20 + np.nan_to_num(limits, posinf=0, neginf=0).sum()) < CUT


def test_the_interval_of_an_empty_cell_is_one_sided():
    X, y, fit = zero_cell()
    limits = fit.conf_int(method="profile")
    assert_allclose(limits[:2], gf.fit(X[:12, 0], y[:12], gf.Poisson()).conf_int(method="profile"), rtol=1e-6)
    # With 16 events in the base group and none in this one, the deviance rises by 32 log(1 + ratio).
    assert_allclose(limits[2], [-np.inf, np.log(np.expm1(CUT / 32))], rtol=1e-6)


def test_limits_on_the_edge_keep_every_risk_below_one():
    def deviance(base, ratio):
        return -2 * (4 * base + 6 * np.log1p(-np.exp(base)) + 10 * (base + ratio))

    def rise(ratio):
        bounds = -9, min(-ratio, -1e-9)
        inner = optimize.minimize_scalar(deviance, bounds=bounds, args=(ratio,), options={"xatol": 1e-12})
        return min(inner.fun, deviance(bounds[1], ratio)) - deviance(np.log(0.4), -np.log(0.4)) - CUT

    want = optimize.brentq(rise, 0.01, 0.9), optimize.brentq(rise, 0.92, 5)
    assert_allclose(on_the_edge()[2].conf_int(method="profile")[1], want, rtol=1e-6)


def test_a_limit_stops_at_the_edge_of_the_valid_range():
    fit = quietly(gf.fit, [0, 0, 0, 1, 1, 1], [0, 0, 0, 2, 3, 4], gf.Poisson("identity"))
    lower, upper = fit.conf_int(method="profile")[0]
    assert 0 < lower < 1e-8
    assert_allclose(upper, CUT / 6, rtol=1e-6)


def test_a_likelihood_that_levels_off_has_an_infinite_limit():
    y = np.array([0.1, 0.2, 0.1, 9, 0.3])
    fit = gf.fit(np.empty((5, 0)), y, gf.InverseGaussian("log"))
    assert (np.sum(1 / y) - fit.deviance) / fit.dispersion < CUT
    assert fit.conf_int(method="profile")[0, 1] == np.inf


def test_an_aliased_column_has_no_interval():
    case = simulate(gf.Gamma(), 0)
    limits = quietly(refit, case, case.X[:, [0, 0, 1, 2]]).conf_int(method="profile")
    assert np.isnan(limits[2]).all()
    assert_allclose(np.delete(limits, 2, axis=0), case.fit.conf_int(method="profile"), rtol=1e-6)
    with pytest.raises(ValueError, match="no coefficient 'age'"):
        case.fit.conf_int(names=["age"])


def test_every_interval_follows_its_test():
    x, y = np.random.default_rng(0).normal(size=(2, 10))
    fit, line = gf.fit(x, y, gf.Gaussian()), stats.linregress(x, y)
    half = stats.t.ppf(0.975, 8) * np.array([-1, 1])
    assert_allclose(fit.conf_int()[1], line.slope + half * line.stderr)
    assert_allclose(fit.margins().loc["x1", ["lower", "upper"]].tolist(), line.slope + half * line.stderr)
    assert_allclose(np.ravel(fit.predict_interval([0])[1:3]), line.intercept + half * line.intercept_stderr)
    for family in (gf.Gamma("log"), gf.Poisson(), gf.QuasiPoisson()):
        fit = gf.fit(x, np.exp(y), family)
        assert_allclose(np.abs(fit.conf_int(fit.pvalues[1])[1]).min(), 0, atol=1e-12)
        assert_allclose(fit.relativities()[["lower", "upper"]], np.exp(fit.conf_int()))


def test_a_linear_models_prediction_interval_is_exact():
    rng = np.random.default_rng(0)
    x, y, new, weights = rng.normal(size=9), rng.normal(size=9), np.array([0, 1, 30, np.nan]), np.array([1, 4, 0.5, 1])
    line = stats.linregress(x, y)
    variance = np.sum((y - line.intercept - line.slope * x) ** 2) / 7
    half = stats.t.ppf(0.95, 7) * np.sqrt(variance * (1 / weights + 1 / 9 + (new - x.mean()) ** 2 / (9 * x.var())))
    band = gf.fit(x, y, gf.Gaussian()).predict_interval(new, "observation", alpha=0.1, weights=weights)
    assert_allclose([band.lower, band.upper], line.intercept + line.slope * new + [-half, half])


@pytest.mark.parametrize(
    ("family", "dispersion", "weight", "params"),
    [
        (gf.Gamma("log"), 0.5, 1, (1, 0.5)),
        (gf.Gamma(), 0.1, 1, (1, 0.2)),
        (gf.InverseGaussian("log"), 0.2, 1, (0, 0.3)),
        (gf.Poisson(), 1, 1, (3, 0.5)),
        (gf.Binomial(), 1, 200, (0, 1)),
    ],
    ids=repr,
)
def test_prediction_intervals_cover_new_observations_inside_and_beyond_the_data(family, dispersion, weight, params):
    rng, new, covered = np.random.default_rng(0), np.array([0, 2.5]), []

    def draw(x):
        return family.sample(
            family.link.inverse(params[0] + params[1] * x), dispersion=dispersion, weights=weight, seed=rng
        )

    for _ in range(300):
        x = rng.uniform(-1, 1, 25)
        band = gf.fit(x, draw(x), family, weights=weight).predict_interval(new, "observation", weights=weight)
        future = draw(np.tile(new, (50, 1)))
        covered.append(((band.lower <= future) & (future <= band.upper)).mean(axis=0))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.02)


def test_a_prediction_interval_across_the_pole_ends_at_infinity():
    fit = gf.glm("time ~ lot * log(conc)", TABLE, gf.Gamma())
    band = fit.predict_interval({"lot": "one", "conc": [2.97, 2.0, 20]}, "observation", invalid="nan")
    assert band.upper[0] == np.inf and np.isnan(band.upper[1]) and 0 < band.lower[2] < band.mean[2] < band.upper[2]


def test_bad_requests_for_prediction_intervals_are_explained():
    x, y = [0, 1, 2, 3], [1, 3, 2, 6]
    with pytest.raises(ValueError, match="no intervals for an observation"):
        gf.fit(x, y, gf.QuasiPoisson()).predict_interval(x, "observation")
    with pytest.raises(ValueError, match="in row 1 it is 0"):
        gf.fit(x, y, gf.Poisson()).predict_interval(x, "observation", weights=[1, 0, 1, 1])
    with pytest.raises(ValueError, match="no bearing on the mean"):
        gf.fit(x, y, gf.Poisson()).predict_interval(x, weights=2)
