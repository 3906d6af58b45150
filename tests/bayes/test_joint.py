"""Draws, predictions and information criteria, against quadrature and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import glmfast as gf
from tests.bayes import exact
from tests.bayes.test_accuracy import compare, simulate

MODELS = {
    "gamma": (gf.Gamma("log"), gf.Gamma("log"), 20, [1.0, 0.5], 0.4),
    "gamma near normal": (gf.Gamma("log"), gf.Gamma("log"), 300, [1.0, 0.5], 0.1),
    "gamma inverse": (gf.Gamma(), gf.Gamma(), 25, [1.0, 0.5], 0.2),
    "poisson": (gf.Poisson(), gf.Poisson(), 12, [1.0, 0.8], 1),
    "theta": (gf.NegativeBinomial(), gf.NegativeBinomial(2.0), 50, [1.5, 0.5], 1),
    "log normal": (gf.LogNormal(), gf.LogNormal().at(0.3), 30, [1.0, 0.5], 0.3),
}
CDFS = {
    "Gamma": lambda y, mu, w, tau: stats.gamma.cdf(y, w * tau, scale=mu / (w * tau)),
    "Poisson": lambda y, mu, w, _: stats.poisson.cdf(y * w + 1e-9, mu * w),
    "NegativeBinomial": lambda y, mu, w, theta: stats.nbinom.cdf(y * w + 1e-9, theta * w, theta / (theta + mu)),
    "LogNormal": lambda y, mu, w, tau: stats.norm.cdf(np.log(y / mu), -0.5 / (w * tau), (w * tau) ** -0.5),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    family, truth, n, coef, dispersion = MODELS[request.param]
    X, y = simulate(truth, n, coef, 21, dispersion)
    return family, X, y, *compare(family, X, y, 24 if n > 100 else 40)


def test_criteria(model):
    family, X, y, post, want = model
    density, inverse, design = exact.DENSITIES[family.name], exact.INVERSES[family.link.name], np.c_[np.ones(len(y)), X]
    used = want.masses.sum(0) > 1e-12
    masses = want.masses[:, used].ravel()
    values = np.vstack([density(y, inverse(want.params[used] @ design.T), 1.0, hyper) for hyper in want.hyper])
    mean = masses @ values
    p_waic = (masses @ (values - mean) ** 2).sum()
    predictive = special.logsumexp(values, axis=0, b=masses[:, None]).sum()
    at_mean = density(y, inverse(design @ want.table[:2, 0]), 1.0, want.table[-1, 0]).sum()
    p_dic = 2 * (at_mean - mean.sum())
    got = post.waic, post.p_waic, post.dic, post.p_dic
    assert_allclose(got, [2 * (p_waic - predictive), p_waic, p_dic - 2 * mean.sum(), p_dic], atol=0.05)


def test_mean_and_its_interval(model):
    """At x = 0.7, eta is the intercept of a model whose covariate is moved by that much."""
    family, X, y, post, want = model
    inverse = exact.INVERSES[family.link.name]
    eta = compare(family, X - 0.7, y, 24)[1].table[0]
    band = post.predict_interval([[0.7]])
    assert_allclose([band.eta[0], band.eta_se[0]], eta[:2], atol=0.02 * eta[1])
    assert_allclose(np.sort(family.link([band.lower[0], band.upper[0]])), eta[[2, 4]], atol=0.03 * eta[1])
    mean = want.masses.sum(0) @ inverse(want.params @ [1, 0.7])
    assert band.mean[0] == post.predict([[0.7]])[0] == pytest.approx(mean, abs=0.005 * (band.upper - band.lower)[0])
    assert post.predict([[0.7]], scale="link")[0] == band.eta[0]


@pytest.mark.parametrize("weight", [1.0, 4.0])
def test_predictive_interval(model, weight):
    family, _, _, post, want = model
    used = want.masses.sum(0) > 1e-12
    mu = exact.INVERSES[family.link.name](want.params[used] @ [1, 0.4])

    def cdf(y):
        return (want.masses[:, used] * CDFS[family.name](y, mu, weight, want.hyper[:, None])).sum()

    band = post.predict_interval([[0.4]], "observation", alpha=0.1, weights=weight)
    for limit, level in ((band.lower[0], 0.05), (band.upper[0], 0.95)):
        if family.support.closed:
            assert limit * weight == round(limit * weight)
            assert cdf(limit - 1 / weight) - 0.002 < level < cdf(limit) + 0.002
        else:
            assert cdf(limit) == pytest.approx(level, abs=0.002)


def test_draws_follow_the_joint_posterior(model):
    _, X, _, post, want = model
    draws = post.sample(40_000, seed=1)
    assert_array_equal(post.sample(10, seed=2), post.sample(10, seed=2))
    below = (draws[:, :, None] < want.table[:, 2:]).mean(0)
    assert (np.abs(below - exact.LEVELS) < [0.004, 0.012, 0.004]).all()
    covariance = np.cov(want.params.T, aweights=want.masses.sum(0), ddof=0)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(covariance[0, 1] / want.table[:2, 1].prod(), abs=0.03)
    assert post.family.predictor_domain.contains(draws[:, :1] + draws[:, 1:2] @ X.T).all()
    if post.hyperparameters:  # the slope spreads out where the precision is low
        t, spread = np.log(want.hyper)[:, None], (want.params[:, 1] - want.table[1, 0]) ** 2 / want.table[1, 1] ** 2
        together = (want.masses * (t - (want.masses * t).sum()) * spread).sum()
        drawn = np.cov(np.log(draws[:, 2]), (draws[:, 1] - want.table[1, 0]) ** 2 / want.table[1, 1] ** 2)[0, 1]
        assert drawn == pytest.approx(together, abs=0.025)


@pytest.mark.parametrize("n", [8, 5000])
def test_linear_model_predicts_students_t(n):
    rng = np.random.default_rng(22)
    X, y, new = rng.normal(size=(n, 2)), rng.normal(size=n), np.array([[0.5, -1], [3, 4]])
    design, rows = np.c_[np.ones(n), X], np.c_[np.ones(2), new]
    coef, (squares,), *_ = np.linalg.lstsq(design, y)
    leverage = np.diag(rows @ np.linalg.inv(design.T @ design) @ rows.T)
    post = gf.bayes_fit(X, y, gf.Gaussian(), prior_precision=0)
    for kind, noise in (("mean", 0), ("observation", 1)):
        want = stats.t(n - 1, rows @ coef, np.sqrt((noise + leverage) * (squares + 1e-4) / (n - 1)))
        band = post.predict_interval(new, kind)
        assert (np.abs([band.lower, band.upper] - np.array(want.interval(0.95))) < 0.04 * want.std()).all()
    assert_allclose(post.fittedvalues, design @ coef, atol=0.01 * post.sd[0])


def test_many_coefficients_with_a_rare_base_level():
    """With flat priors each level's rate is gamma. The others share the base level's uncertainty, and must shed it."""
    rng = np.random.default_rng(23)
    levels = np.r_[0, 0, np.arange(1, 70).repeat(60)]
    y = np.r_[1, 2, rng.poisson(8, len(levels) - 2)]
    X = sparse.csr_array(np.eye(70)[levels, 1:])
    post = gf.bayes_fit(X, y, gf.Poisson(), prior_precision=0)
    for level in (0, 5):
        want = stats.gamma(y[levels == level].sum(), scale=1 / (levels == level).sum())
        band = post.predict_interval(np.eye(70)[[level], 1:])
        assert_allclose([band.lower[0], band.upper[0]], want.interval(0.95), atol=0.06 * want.std())
        assert band.mean[0] == pytest.approx(want.mean(), abs=0.02 * want.std())
    assert post.mean[0] == pytest.approx(special.digamma(3) - np.log(2), abs=0.005)
    assert post.p_dic == pytest.approx(70, abs=1)


def test_rows_at_and_past_the_pole():
    X, y = simulate(gf.Gamma(), 30, [1.0, 0.7], 24, 0.2)
    post = gf.bayes_fit(X, y, gf.Gamma())
    pole = -post.mean[0] / post.mean[1]
    band = post.predict_interval([[0.0], [0.97 * pole], [2 * pole], [np.nan]], invalid="nan")
    assert 0 < band.lower[0] < band.mean[0] < band.upper[0] < np.inf
    assert 0 < band.lower[1] < band.mean[1] == band.upper[1] == np.inf
    assert np.isnan([band.mean[2:], band.lower[2:], band.upper[2:]]).all()
    with pytest.raises(gf.DomainError, match="row 1"):
        post.predict([[0.0], [2 * pole]])


def test_tweedie_integrates_over_precision_and_power():
    """Against a grid over both hyperparameters and the intercept, with the compound Poisson series written out."""
    y = gf.Tweedie(1.5).sample(np.full(40, 2.0), dispersion=1.5, seed=25)
    post = gf.bayes_fit(np.empty((40, 0)), y, gf.Tweedie(), hyperprior={"power": (3, 3)})
    edges = [exact.axis(post.marginal("Intercept"), 24), exact.axis(post.marginal("precision"), 24, log=True)]
    powers, counts = np.linspace(1.02, 1.98, 49), np.arange(1, 150)[:, None]
    (eta, eta_width), (t, t_width) = map(exact._middles, edges)
    joint = np.empty((len(powers), 24, 24))
    for k, p in enumerate(powers):
        shape = counts * (2 - p) / (p - 1)
        for i, tau in enumerate(np.exp(t)):
            # Less the terms in mu, the series is the same for every mean; take it at mu = 1.
            terms = stats.poisson.logpmf(counts, tau / (2 - p)) + stats.gamma.logpdf(
                y[y > 0], shape, scale=(p - 1) / tau
            )
            at_one = special.logsumexp(terms, axis=0).sum() - (y == 0).sum() * tau / (2 - p)
            joint[k, i] = at_one + tau * (
                y.sum() * np.expm1((1 - p) * eta) / (1 - p) - 40 * np.expm1((2 - p) * eta) / (2 - p)
            )
    joint += (stats.beta.logpdf(powers - 1, 3, 3) + np.log(0.02))[:, None, None] + np.log(eta_width)
    joint += (stats.gamma.logpdf(np.exp(t), 1, scale=100) + t + np.log(t_width))[:, None]
    masses = np.exp(joint - special.logsumexp(joint))
    power_edges = np.linspace(1.01, 1.99, 50)
    want = [
        exact.figures(edges[0], masses.sum((0, 1))),
        exact.figures(edges[1], masses.sum((0, 2)), np.exp),
        exact.figures(power_edges, masses.sum((1, 2))),
    ]
    assert exact.errors(exact.table_of(post), np.array(want)).max() < 0.02
    assert post.log_marginal_likelihood == pytest.approx(special.logsumexp(joint), abs=0.05)
    assert post.predict_interval(np.empty((1, 0)), "observation").lower[0] == 0


def test_a_wide_predictive_interval_is_students():
    rng = np.random.default_rng(0)
    design, y, new = np.c_[np.ones(12), rng.normal(size=(12, 3))], rng.normal(size=12), np.array([1.0, 2, 2, 2])
    coef, (squares,), *_ = np.linalg.lstsq(design, y)
    scale = np.sqrt((squares + 1e-4) / 10 * (1 + new @ np.linalg.solve(design.T @ design, new)))
    post = gf.bayes_fit(design[:, 1:], y, gf.Gaussian(), prior_precision=0)
    band = post.predict_interval(new[None, 1:], "observation", alpha=0.01)
    assert_allclose((np.r_[band.lower, band.upper] - new @ coef) / scale, stats.t.ppf([0.005, 0.995], 10), rtol=0.02)
    with pytest.warns(UserWarning, match="too narrow"):
        post.credible_interval(1e-6)


def test_a_predicted_proportion_is_a_share_of_whole_trials():
    post = gf.bayes_fit(np.empty((100, 0)), np.arange(100) % 2, gf.Binomial())
    band = post.predict_interval(np.empty((1, 0)), "observation", weights=10.4)
    assert_allclose(np.r_[band.lower, band.upper], stats.betabinom.ppf([0.025, 0.975], 10, 50, 50) / 10)


@pytest.mark.parametrize("totals", [(40, 70, 200), (400, 900, 150)])
@pytest.mark.parametrize(("alpha", "within"), [(0.05, 0.02), (0.002, 0.05)])
def test_mildly_skewed_means_have_the_gamma_quantiles(totals, alpha, within):
    """Under flat priors, each group's Poisson mean is gamma."""
    X, totals = np.eye(3)[:, 1:] + 1000, np.array(totals)
    band = gf.bayes_fit(X, totals, gf.Poisson(), prior_precision=0).predict_interval(X, alpha=alpha)
    wanted = [totals, *stats.gamma.ppf([[alpha / 2], [1 - alpha / 2]], totals)]
    assert_allclose(np.log(np.array(band[:3]) / wanted) * np.sqrt(totals), 0, atol=within)


@pytest.mark.parametrize("n_rows", [40, 600])
def test_weighted_rates_have_the_likelihood_of_their_counts(n_rows):
    rng = np.random.default_rng(3)
    years = rng.uniform(0.5, 4, n_rows)
    counts = rng.poisson(2 * years)
    post = gf.bayes_fit(np.empty((n_rows, 0)), counts / years, gf.Poisson(), weights=years)
    # Under a flat prior on its log, the rate is gamma, and a count's mean likelihood is negative binomial.
    total, exposure = counts.sum(), years.sum()
    constant = (counts * np.log(years) - special.gammaln(counts + 1)).sum()
    evidence = constant + special.gammaln(total) - total * np.log(exposure)
    variances = counts**2 * special.polygamma(1, total) + years**2 * total / exposure**2 - 2 * counts * years / exposure
    predictive = stats.nbinom.logpmf(counts, total, exposure / (exposure + years))
    assert post.log_marginal_likelihood == pytest.approx(evidence, abs=0.01)
    assert post.waic == pytest.approx(2 * (variances - predictive).sum(), abs=0.05)


@pytest.mark.parametrize("total", [1, 7, 3000, 10**9])
def test_a_predicted_count_is_negative_binomial(total):
    post = gf.bayes_fit(np.empty((20, 0)), np.r_[total, np.zeros(19)], gf.Poisson())
    band, law = post.predict_interval(np.empty((1, 0)), "observation"), stats.nbinom(total, 20 / 21)
    assert_allclose(np.r_[band.lower, band.upper], law.ppf([0.025, 0.975]), rtol=0, atol=0.02 * law.std())
