"""Where an objective has several peaks, the estimate is as high as an independent search from many starts finds."""

import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmfast as gf

SEEDS = st.integers(0, 10**6)


def quiet_fit(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gf.BoundaryWarning)  # a parameter at the end of its range
        return gf.fit(*arguments, **options)


def highest(function, starts):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return max(-optimize.minimize(lambda x: -np.nan_to_num(function(x), nan=-1e10), x).fun for x in starts)


def skewed_logistic(seed, n_columns):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, rng.choice([1, 1.5, 2.5]), (rng.integers(10, 40), n_columns))
    y = rng.random(len(X)) < special.expit((X - np.median(X, axis=0)) @ rng.normal(0, 2, n_columns))
    return X, y * 1.0


def firth_objective(X, y):
    design = np.c_[np.ones(len(y)), X]

    def objective(params):
        eta = design @ params
        weights = special.expit(eta) * special.expit(-eta)
        return special.log_expit((2 * y - 1) * eta).sum() + np.linalg.slogdet(design.T * weights @ design)[1] / 2

    return objective


def check_firth(seed, n_columns):
    X, y = skewed_logistic(seed, n_columns)
    objective, rng = firth_objective(X, y), np.random.default_rng(seed)
    fit = gf.fit(X, y, gf.Binomial(), penalty=gf.Firth())
    slopes = rng.choice([-1, 1], (24, n_columns)) * 10 ** rng.uniform(-2.5, 1, (24, n_columns))
    assert fit.converged
    assert objective(fit.params) > highest(objective, np.c_[-slopes @ np.median(X, axis=0), slopes]) - 1e-6


@settings(max_examples=25)
@given(SEEDS, st.integers(1, 3))
def test_firth_finds_the_highest_peak(seed, n_columns):
    check_firth(seed, n_columns)


def check_firth_limits(seed):
    X, y = skewed_logistic(seed, 1)
    objective, fit = firth_objective(X, y), gf.fit(X, y, gf.Binomial(), penalty=gf.Firth())
    top, cut = objective(fit.params), stats.chi2.ppf(0.95, 1) / 2

    def fall(slope):
        grid = np.unique(np.r_[np.add.outer(-slope * X[:, 0], [-3, -1, 0, 1, 3]).ravel(), -5:6])
        heights = np.array([objective([each, slope]) for each in grid])
        starts = grid[np.argsort(-heights)[:4], None]
        return top - highest(lambda x: objective([x[0], slope]), starts)

    lower, upper = fit.conf_int(method="profile")[1]
    assert_allclose([fall(lower), fall(upper)], cut, atol=1e-4)
    beyond = (upper - lower) * np.array([0.02, 0.2, 1, 5, 30])
    assert min(map(fall, np.r_[lower - beyond, upper + beyond])) > cut


@settings(max_examples=8)
@given(SEEDS)
def test_firth_profile_limits_are_the_outermost(seed):
    check_firth_limits(seed)


def test_firth_converges_on_many_separated_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(440, 65))
    y = 1.0 * (X @ rng.normal(size=65) > 0)
    fit, design = gf.fit(X, y, gf.Binomial(), penalty=gf.Firth()), np.c_[np.ones(440), X]
    mu = special.expit(design @ fit.params)
    leverage = (np.linalg.qr(design * np.sqrt(mu * (1 - mu))[:, None])[0] ** 2).sum(axis=1)
    assert fit.converged
    assert_allclose(design.T @ (y - mu + leverage * (0.5 - mu)), 0, atol=1e-7)


def check_theta(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, rng.integers(8, 40))
    mu = np.exp(np.minimum(rng.uniform(-1, 2) + rng.uniform(0.5, 2) * x, 9))
    theta = np.where(mu > 10, 10 ** rng.uniform(1, 4), 10 ** rng.uniform(-1, 2))
    y = rng.poisson(rng.gamma(theta, mu / theta))
    if np.count_nonzero(y) < 3:
        return
    fit = quiet_fit(x, y, gf.NegativeBinomial())

    def loglike(at):
        mean, shape = np.exp(at[0] + at[1] * x), np.exp(min(at[2], 13))
        return stats.nbinom.logpmf(y, shape, shape / (shape + mean)).sum()

    poisson = gf.fit(x, y, gf.Poisson())
    assert fit.converged
    assert fit.llf > max(poisson.llf, highest(loglike, [[*poisson.params, t] for t in range(-2, 10, 2)])) - 1e-6


@settings(max_examples=20)
@given(SEEDS)
def test_theta_is_at_the_highest_peak(seed):
    check_theta(seed)


@pytest.mark.parametrize("n_rows", [400, 60_000])
def test_small_and_large_counts_each_give_theta_a_peak(n_rows):
    rng = np.random.default_rng(0)
    large = np.arange(n_rows) % 20 == 0
    theta, mu = np.where(large, 3000, 0.1), np.where(large, 1e5, 0.2)
    y = rng.poisson(rng.gamma(theta, mu / theta))
    means, grid = np.where(large, y[large].mean(), y[~large].mean()), np.geomspace(0.01, 1e5, 60)
    heights = np.array([stats.nbinom.logpmf(y, each, each / (each + means)).sum() for each in grid])
    assert np.count_nonzero(np.diff(np.sign(np.diff(heights))) < 0) == 2
    assert gf.fit(large, y, gf.NegativeBinomial()).llf >= heights.max()


def compound_loglike(y, mu, power, dispersions):
    """The Poisson-gamma series, summed directly, at each dispersion."""
    counts, dispersion = np.arange(1, 90)[:, None, None], np.asarray(dispersions)[:, None]
    rate, scale = mu ** (2 - power) / (dispersion * (2 - power)), dispersion * (power - 1) * mu ** (power - 1)
    shape, size = counts * (2 - power) / (power - 1), np.where(y > 0, y, 1) / scale
    terms = counts * np.log(rate) - special.gammaln(counts + 1) + shape * np.log(size) - special.gammaln(shape)
    positive = special.logsumexp(terms, axis=0) - size - np.log(size * scale)
    return (np.where(y > 0, positive, 0) - rate).sum(axis=1)


def check_power(seed):
    rng = np.random.default_rng(seed)
    group, power = np.arange(2 * rng.integers(10, 25)) % 2, 1 + 10 ** rng.uniform(-1.8, -0.4)
    shape = (2 - power) / (power - 1)
    y = rng.gamma(shape * rng.poisson(rng.uniform(1, 5) * (1 + group)), rng.uniform(0.3, 3) / shape)
    mu = (np.bincount(group, y) / np.bincount(group))[group]
    grid = np.mean((y - mu) ** 2 / mu) * np.geomspace(0.3, 4, 130)

    def best_at(power):
        near = grid / np.mean(mu) ** (power - 1)
        near = near[compound_loglike(y, mu, power, near).argmax()] * np.geomspace(0.98, 1.02, 15)
        return compound_loglike(y, mu, power, near).max()

    fit = quiet_fit(group, y, gf.Tweedie())
    assert fit.converged
    assert fit.llf > max(map(best_at, 1 + np.geomspace(0.01, 0.8, 18))) - 1e-6


@settings(max_examples=6)
@given(SEEDS)
@example(0)
def test_the_tweedie_power_and_dispersion_are_at_the_highest_peak(seed):
    check_power(seed)
