import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf

bootstrap = gf.Fit.bootstrap


@pytest.mark.parametrize("kind", ["plain", "frequencies", "absent rows"])
def test_the_error_of_a_mean_matches_its_exact_bootstrap_value(kind):
    rng = np.random.default_rng(0)
    y = rng.exponential(size=80)
    repeats = {"plain": np.ones(80, int), "frequencies": rng.integers(0, 5, 80), "absent rows": np.arange(80) % 2}[kind]
    fit = gf.fit(np.empty((80, 0)), np.where(repeats, y, np.nan), gf.Gaussian(), freq_weights=repeats)
    resamples, rows = bootstrap(fit, 20_000), y.repeat(repeats)
    assert_allclose(resamples.bse, rows.std() / np.sqrt(len(rows)), rtol=0.02)
    assert_allclose(resamples.cov_params(), [resamples.bse**2])
    assert (resamples.fits.nobs == len(rows)).all()


def test_errors_under_overdispersion_match_the_sandwich():
    rng = np.random.default_rng(1)
    x, exposure = rng.normal(size=2000), rng.uniform(1, 3, 2000)
    y = rng.poisson(exposure * np.exp(0.3 * x) * rng.gamma(2, 0.5, 2000))
    fit = gf.fit(x, y, gf.Poisson(), exposure=exposure)
    X, mu = np.c_[np.ones(2000), x], fit.fittedvalues
    half = np.linalg.solve(X.T * mu @ X, X.T * (y - mu))
    resamples = bootstrap(fit, 1999)
    assert_allclose(resamples.bse, np.linalg.norm(half, axis=1), rtol=0.06)
    assert_array_equal(resamples.conf_int(), np.sort(resamples.draws, axis=0)[[49, 1949]].T)


def test_the_seed_alone_decides_the_draws():
    rng = np.random.default_rng(2)
    fit = gf.fit(rng.normal(size=500), rng.poisson(2, 500), gf.Poisson())
    first = bootstrap(fit, 900, seed=7, threads=1).draws
    assert_array_equal(first, bootstrap(fit, 900, seed=7, threads=3).draws)
    assert len(np.unique(np.r_[first[:, 1], bootstrap(fit, 900, seed=8).draws[:, 1]])) == 1800


def test_a_resample_without_the_base_level_determines_nothing_that_rests_on_it():
    rng = np.random.default_rng(3)
    level = np.r_[0, 1 + np.arange(59) % 2]
    X = np.c_[level == 1, level == 2, rng.normal(size=60)]
    with pytest.warns(gf.ConvergenceWarning, match="lack a level"):
        draws = bootstrap(gf.fit(X, rng.normal(size=60), gf.Gaussian()), 300).draws
    lost = np.isnan(draws)
    assert 0.25 < lost[:, 0].mean() < 0.5 and (lost[:, :3] == lost[:, :1]).all() and not lost[:, 3].any()


def test_separated_resamples_count_as_infinite():
    x = np.arange(40) % 2
    y = np.where(x, np.arange(40) > 1, np.arange(40) % 4 == 0)
    with pytest.warns(gf.ConvergenceWarning, match="separated"):
        resamples = bootstrap(gf.fit(x, y, gf.Binomial()), 200)
    assert resamples.conf_int()[1, 1] == resamples.bse[1] == np.inf and np.isfinite(resamples.conf_int()[0]).all()


def test_refusals():
    x, y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 9])
    with pytest.raises(ValueError, match="whole numbers"):
        bootstrap(gf.fit(x, y, gf.Poisson(), freq_weights=np.full(6, 1.5)))
    with pytest.raises(ValueError, match="penalty or bounds"):
        gf.fit(x, y, gf.Poisson(), penalty=gf.Firth()).bootstrap()
    fit = gf.fit(x, y, gf.Poisson())
    with pytest.raises(ValueError, match="at least 2"):
        bootstrap(fit, 1)
    y[0] = 7
    with pytest.raises(ValueError, match="changed since the fit"):
        bootstrap(fit)


def test_what_the_resamples_cannot_show_is_reported():
    rng = np.random.default_rng(0)
    fit = gf.fit(rng.normal(size=40), rng.normal(size=40), gf.Gaussian())
    enough = bootstrap(fit, 39)
    assert_array_equal(enough.conf_int(), np.c_[enough.draws.min(axis=0), enough.draws.max(axis=0)])
    with pytest.warns(UserWarning, match="too few.*at least 39"):
        bootstrap(fit, 38).conf_int()


def test_a_clustered_fit_resamples_whole_clusters():
    rng, ids = np.random.default_rng(0), np.arange(120) % 30 * 2
    y, repeats = rng.normal(size=60)[ids] + rng.normal(size=120), np.where(ids == 4, 0, 0.5 + np.arange(120) // 30)
    fit = gf.fit(np.empty((120, 0)), y, gf.Gaussian(), freq_weights=repeats)
    resamples = fit.robust(cluster=ids).bootstrap(20_000)
    means = (y * repeats).reshape(4, 30).sum(axis=0)[np.arange(30) != 2] / 8
    assert_allclose(resamples.bse, means.std() / np.sqrt(29), rtol=0.02)
    assert (resamples.fits.nobs == 29 * 8).all()
    with pytest.raises(ValueError, match="cluster one way"):
        fit.robust(cluster=(ids, np.arange(120) // 40)).bootstrap()
