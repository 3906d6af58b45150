"""Marginals and log p(y) against quadrature, to 0.02 posterior standard deviations."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.interpolate import Akima1DInterpolator, CubicSpline

import glmfast as gf
from glmfast.bayes import curves
from glmfast.bayes.marginal import from_smooth_points
from tests.bayes import exact


def simulate(family, n, coef, seed, dispersion=1.0, weights=1.0, offset=0.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, len(coef) - 1))
    mu = family.link.inverse(coef[0] + X @ coef[1:] + offset)
    return X, family.sample(mu, dispersion=dispersion, weights=weights, seed=rng)


def compare(family, X, y, count=None, ends=(), density=None, hyperprior=None, **given):
    """Assert that the posterior is the exact one, and return both. `ends` gives known limits of coefficients."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gf.SeparationWarning)
        post = gf.bayes_fit(X, y, family, hyperprior=hyperprior, **given)
    count = count or {1: 400, 2: 48, 3: 28, 4: 20}[len(post.names)]
    axes = [exact.axis(post.marginal(name), count, *dict(ends).get(j, ())) for j, name in enumerate(post.names)]
    hyper = None
    for name in post.hyperparameters:
        default = (0.1 if name == "theta" else 1, 5e-5 if family.name == "Gaussian" else 0.01)
        # Theta's density levels off towards the Poisson, so go on until the prior ends it.
        edges = exact.axis(post.marginal(name), *((36, None, 8.0) if name == "theta" else (20,)), log=True)
        hyper = edges, *(hyperprior or default)
    names = {"freq_weights": "repeats", "prior_mean": "mean", "prior_precision": "precision"}
    options = {names.get(key, key): value for key, value in given.items() if key != "strategy"}
    design = np.c_[np.ones(len(y)), X]
    want = exact.posterior(
        density or exact.DENSITIES[family.name], family.link.name, design, y, axes, hyper=hyper, **options
    )
    errors = exact.errors(exact.table_of(post), want.table)
    assert errors.max() < 0.02
    assert post.log_marginal_likelihood == pytest.approx(want.log_marginal_likelihood, abs=0.05)
    return post, want


MODELS = [
    (gf.Binomial("probit"), 40, [0.3, 0.8], 1),
    (gf.Binomial("cloglog"), 150, [-0.5, 0.8], 1),
    (gf.Binomial("cauchit"), 120, [0.2, 1.0], 1),
    (gf.Binomial(), 14, [0.2, 1.0, -1.0], 1),
    (gf.Poisson(), 12, [1.5, 0.5, -0.3, 0.2], 1),
    (gf.Poisson("sqrt"), 20, [2.0, 0.7], 1),
    (gf.Poisson("identity"), 30, [6.0, 2.0], 1),
    (gf.Gamma("identity"), 25, [5.0, 2.0], 0.2),
    (gf.Gamma("log"), 7, [1.0, 0.5], 0.3),
    (gf.Gaussian("log"), 25, [2.0, 0.5], 0.5),
    (gf.Gaussian("inverse"), 25, [0.2, 0.05], 0.1),
    (gf.InverseGaussian(), 30, [1.0, 0.3], 0.1),
    (gf.Exponential("log"), 15, [0.0, 1.0], 1),
    (gf.Weibull(2.0), 15, [1.0, 0.5], 1),
]


@pytest.mark.parametrize(("family", "n", "coef", "dispersion"), MODELS, ids=lambda value: repr(value)[:45])
def test_families_and_links(family, n, coef, dispersion):
    compare(family, *simulate(family, n, coef, 1, dispersion))


@pytest.mark.parametrize("theta", [1.5, 1e4], ids=["overdispersed", "poisson"])
def test_theta_is_integrated_over(theta):
    post, _ = compare(gf.NegativeBinomial(), *simulate(gf.NegativeBinomial(theta), 40, [1.2, 0.6], 2), count=30)
    assert post.hyperparameters == ("theta",)


def test_a_precision_that_changes_the_deviance():
    rng = np.random.default_rng(3)
    x, weights = rng.normal(size=25), rng.uniform(0.5, 2, 25)
    compare(gf.LogNormal(), x, np.exp(1 + 0.5 * x + rng.normal(size=25) * 0.7 / np.sqrt(weights)), weights=weights)


def test_inverse_gamma():
    rng = np.random.default_rng(4)
    x = rng.normal(size=40)
    y = np.exp(0.5 * x) * 7 / rng.gamma(8, size=40)
    compare(
        gf.InverseGamma(), x, y, 30, density=lambda y, mu, w, tau: stats.invgamma.logpdf(y, tau + 1, scale=mu * tau)
    )


def test_a_family_written_in_python():
    class Logistic(gf.Family):
        fixed_dispersion = True

        def loglike(self, y, mu):
            return -2 * np.logaddexp((y - mu) / 2, (mu - y) / 2)

    rng = np.random.default_rng(5)
    x = rng.normal(size=25)
    compare(Logistic(), x, 2 + x + rng.logistic(size=25), density=lambda y, mu, *_: stats.logistic.logpdf(y, mu))


def test_weights_frequencies_and_offsets():
    rng = np.random.default_rng(6)
    weights, offset, repeats = np.exp(rng.uniform(-3, 3, 30)), rng.normal(size=30), rng.integers(0, 4, 30)
    X, y = simulate(gf.Gamma("log"), 30, [1.0, 0.5], 6, 0.2, weights, offset)
    compare(gf.Gamma("log"), X, y, weights=weights, offset=offset, freq_weights=repeats)


def test_proportions():
    trials = np.arange(3.0, 13)
    compare(gf.Binomial(), *simulate(gf.Binomial(), 10, [-1.0, 1.0], 7, weights=trials), weights=trials)


@pytest.mark.parametrize("family", [gf.Gaussian(), gf.Gamma("log")], ids=repr)
@pytest.mark.parametrize("slope", [0.3, -0.6], ids=["agreeing", "conflicting"])
def test_informative_priors(family, slope):
    X, y = simulate(family, 20, [1.0, 0.8], 8, 0.1)
    compare(family, X + 2, y, 64, prior_mean=[0.5, slope], prior_precision=[1.0, 25.0], hyperprior=(2.0, 0.5))


def test_separation():
    x = np.linspace(-1, 1, 12)
    post, _ = compare(gf.Binomial(), x, (x > 0.2) * 1.0, 240)
    assert set(post.methods) == {"cubature"}


def test_a_level_with_no_events():
    compare(gf.Poisson(), np.repeat([0.0, 1], 5), np.array([3.0, 1, 4, 2, 6, 0, 0, 0, 0, 0]), 200)


def test_peak_on_the_edge_of_the_identity_link():
    x, y = np.repeat([0.0, 1, 2, 3], 3), np.array([0.0, 0, 0, 1, 0, 2, 3, 1, 2, 5, 3, 4])
    post, _ = compare(gf.Poisson("identity"), x, y, 160, {0: (0.0,)})
    assert post.summary_fixed.loc["Intercept", "mode"] < 0.03 * post.sd[0]


def test_peak_on_the_edge_of_the_log_link():
    x, y = -np.repeat([0.0, 1, 2, 3], 5), np.array([1.0] * 5 + [1, 1, 0, 1, 0] + [0, 1, 0, 0, 1] + [0, 0, 0, 1, 0])
    compare(gf.Binomial("log"), x, y, 160, {0: (None, 0.0)})


def test_peak_in_a_corner_of_many_edges():
    """With flat priors and the identity link, each level's rate is gamma: exponential, for the eight with no events."""
    levels = np.arange(12).repeat(5)
    y = np.where(levels < 8, 0, levels - 7)
    # Cumulative coding, so that the edges lie along no axis: the last coefficient alone is a level's rate.
    post = gf.bayes_fit(
        np.triu(np.ones((12, 12)))[levels], y, gf.Poisson("identity"), intercept=False, prior_precision=0
    )
    rates = stats.gamma(np.bincount(levels, y) + 1, scale=0.2)
    sd = np.sqrt(rates.var() + np.r_[rates.var()[1:], 0])
    assert (np.abs(post.mean - (rates.mean() - np.r_[rates.mean()[1:], 0])) < 0.02 * sd).all()
    np.testing.assert_allclose(post.sd, sd, rtol=0.02)
    assert np.abs(post.credible_interval(0.2)[:7] - stats.laplace(scale=0.2).interval(0.8)).max() < 0.03 * sd[0]
    counts = np.bincount(levels, y)
    evidence = (special.gammaln(counts + 1) - (counts + 1) * np.log(5)).sum() - special.gammaln(y + 1).sum()
    assert post.log_marginal_likelihood == pytest.approx(evidence, abs=0.02)


def test_inverse_gaussian_near_the_pole():
    x = np.linspace(0, 1, 15)
    family = gf.InverseGaussian()
    compare(family, x, family.sample((0.05 + x) ** -0.5, dispersion=0.5, seed=9), 90, {0: (0.0,)})


@pytest.mark.parametrize("family", [gf.Poisson(), gf.Poisson("identity")], ids=repr)
def test_many_rows_with_a_few_that_are_far_from_quadratic(family):
    """A level of four rows with no events, among so many that most are not treated exactly."""
    x, y, repeats = np.array([1.0, 1, 1, 0]), np.array([0.0, 1, 2, 0]), np.array([4000, 3000, 2000, 4])
    x = 1 - x if family.link.name == "log" else x
    post, want = compare(family, x, y, 500, {} if family.link.name == "log" else {0: (0.0,)}, freq_weights=repeats)
    with pytest.warns((gf.SeparationWarning, UserWarning)) if family.link.name == "log" else warnings.catch_warnings():
        long = gf.bayes_fit(x.repeat(repeats), y.repeat(repeats), family)
    assert exact.errors(exact.table_of(long), want.table).max() < 0.02
    assert long.log_marginal_likelihood == pytest.approx(want.log_marginal_likelihood, abs=0.05)
    assert long.waic == pytest.approx(post.waic, abs=0.2)


@pytest.mark.parametrize("strategy", ["simplified", "laplace", "cubature"])
def test_every_strategy_is_right_for_a_posterior_near_normal(strategy):
    post, _ = compare(gf.Gamma("log"), *simulate(gf.Gamma("log"), 60, [1.0, 1.0], 10, 0.05), 24, strategy=strategy)
    assert set(post.methods) == {strategy}


def test_linear_model_with_flat_priors_is_students_t():
    rng = np.random.default_rng(11)
    X, y = rng.normal(1000, 1, (17, 12)), rng.normal(size=17)
    design = np.c_[np.ones(17), X - 1000]
    coef, (squares,), *_ = np.linalg.lstsq(design, y)
    shape, rate = 1 + 4 / 2, 5e-5 + squares / 2
    slopes = stats.t(2 * shape, coef[1:], np.sqrt(np.diag(np.linalg.inv(design.T @ design))[1:] * rate / shape))
    precision = stats.gamma(shape, scale=1 / rate)
    post = gf.bayes_fit(X, y, gf.Gaussian(), prior_precision=0)
    want = np.vstack([np.column_stack([d.mean(), d.std(), *map(d.ppf, exact.LEVELS)]) for d in (slopes, precision)])
    assert exact.errors(exact.table_of(post)[1:], want).max() < 0.005
    assert post.summary_hyperpar.loc["precision", "mode"] == pytest.approx((shape - 1) / rate, rel=0.005)
    np.testing.assert_allclose(post.summary_fixed["mode"][1:], coef[1:], atol=1e-3)


def test_two_peaks_in_the_precision():
    """One fits the slope; the other, obeying the prior, calls it noise."""
    x = np.linspace(-1, 1, 12)
    y = 310 * x + np.random.default_rng(12).normal(size=12) * 4
    post = gf.bayes_fit(x, y, gf.Gaussian(), prior_precision=0.001)
    # Given the precision, the slope is normal and the evidence has a closed form.
    tau = np.exp(np.linspace(-16, 2, 4001))
    curvature, centred = tau * (x @ x) + 0.001, y - y.mean()
    slope = tau * (x @ y) / curvature
    log_mass = 6.5 * np.log(tau) - 5e-5 * tau
    log_mass += (slope**2 * curvature - tau * (centred @ centred) - np.log(curvature)) / 2
    mass = np.exp(log_mass - log_mass.max()) / np.exp(log_mass - log_mass.max()).sum()
    assert 0.02 < mass[slope > 250].sum() < 0.98
    marginal, places = post.marginal("x1"), np.array([0, 50, 150, 300, 310, 315])
    assert marginal.mean == pytest.approx(mass @ slope, abs=0.02 * marginal.sd)
    want = stats.norm.cdf(places[:, None], slope, curvature**-0.5) @ mass
    np.testing.assert_allclose(marginal.cdf(places), want, atol=0.005)


@pytest.mark.parametrize(("n", "dispersion", "seed"), [(6, 0.1, 1), (6, 0.1, 3), (7, 0.1, 4)])
def test_a_tail_that_falls_as_a_power(n, dispersion, seed):
    X, y = simulate(gf.InverseGaussian(), n, [0.01, 0.003], seed, dispersion)
    x, post = X[:, 0], gf.bayes_fit(X, y, gf.InverseGaussian())
    # The valid coefficients are those with a positive eta at both ends of x. The precision integrates in closed form.
    left, right = (each.ravel() for each in np.meshgrid(*2 * [np.exp(np.arange(-14, 12, 0.1))]))
    slope = (right - left) / np.ptp(x)
    params = np.column_stack([left - slope * x.min(), slope])
    deviance = ((y * np.sqrt(params[:, :1] + np.outer(slope, x)) - 1) ** 2 / y).sum(axis=1)
    masses = left * right * np.exp(-0.0005 * slope**2) * (deviance / 2 + 0.01) ** -(n / 2 + 1)
    mean = np.average(params, 0, masses)
    sd = np.sqrt(np.average((params - mean) ** 2, 0, masses))
    assert np.abs([(post.mean - mean) / sd, post.sd / sd - 1]).max() < 0.02


def test_an_sd_that_rests_on_a_few_points_is_reported():
    with pytest.warns(gf.ConvergenceWarning, match="may be off"):
        gf.bayes_fit(*simulate(gf.InverseGaussian(), 6, [0.01, 0.003], 4, 0.1), gf.InverseGaussian())


def test_a_tail_with_no_variance_is_reported():
    """The intercept's density falls as its power -(n / 2 + 1)."""
    with pytest.warns(gf.ImproperPosteriorWarning, match="no variance"):
        gf.bayes_fit(*simulate(gf.InverseGaussian(), 4, [1.0, 0.3], 0, 0.4), gf.InverseGaussian())


def test_a_line_through_two_points_has_no_variance():
    """Under flat priors it is Student's t on 2 degrees of freedom."""
    with pytest.warns(gf.ImproperPosteriorWarning, match="no variance"):
        gf.bayes_fit([0, 1], [1.0, 3.0], gf.Gaussian(), prior_precision=0)


def test_a_labelled_hyperprior_goes_by_name():
    y = np.array([1.0, 2, 4, 5])
    post = gf.bayes_fit(np.empty((4, 0)), y, gf.Gaussian(), hyperprior=pd.Series({"rate": 1, "shape": 20}))
    assert post.marginal("precision").mean == pytest.approx((20 + 3 / 2) / (1 + 10 / 2), rel=1e-3)


@pytest.mark.parametrize("counts", [1 + np.arange(10) ** 2, 3 + np.arange(10) ** 2, np.full(10, 2), np.full(10, 5)])
def test_ten_skewed_coefficients_are_log_gammas(counts):
    """Under flat priors each log rate is log-gamma. A polynomial in the normal score holds only the milder of these."""
    post = gf.bayes_fit(np.eye(10), counts, gf.Poisson(), intercept=False, prior_precision=0, strategy="cubature")
    laws = stats.loggamma(counts)
    want = np.column_stack([laws.mean(), laws.std(), *map(laws.ppf, exact.LEVELS)])
    assert exact.errors(exact.table_of(post), want).max() < 0.02
    assert post.log_marginal_likelihood == pytest.approx(-np.log(counts).sum(), abs=0.05)


def test_a_polynomial_is_refused_for_two_peaks():
    levels, weights = (np.arange(20_000) + 0.5) / 20_000, np.full(20_000, 1 / 20_000)
    law = stats.loggamma(3)
    smooth = from_smooth_points(law.ppf(levels), weights, 0.02)
    assert np.abs(smooth.density - law.pdf(smooth.x)).max() < 0.004
    assert from_smooth_points(stats.norm.ppf(levels) + 5 * (np.arange(20_000) % 4 == 0), weights, 0.02) is None


@pytest.mark.parametrize("n_nodes", [5, 6, 30])
def test_cubics_are_scipys(n_nodes):
    rng = np.random.default_rng(n_nodes)
    x, y, at = rng.uniform(0.1, 2, n_nodes).cumsum(), rng.normal(size=n_nodes), np.linspace(-1, 1.2 * n_nodes, 200)
    for slopes, kind in (curves.spline_slopes, CubicSpline), (curves.akima_slopes, Akima1DInterpolator):
        wanted = kind(x, y)(at, extrapolate=True)
        np.testing.assert_allclose(curves.hermite(x, y, slopes(x, y), at), wanted, rtol=1e-7, atol=1e-9)
