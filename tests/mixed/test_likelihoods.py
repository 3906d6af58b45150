"""The likelihoods of mixed models: gradients against differences, and values against independent integration."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmfast as gf
from glmfast.api.inputs import prepare_table
from glmfast.data.arguments import Arguments
from glmfast.engine.options import Options
from glmfast.mixed.solving import Integration, solve
from tests.families.cases import DENSITIES, curvature
from tests.mixed.cases import GAUSSIAN, POISSON, by_quadrature, dense_effects, linear_fit, poisson_laplace, table
from tests.written import OwnLog

pytestmark = pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")

STRUCTURES = ["(1 | g)", "(1 + x | g)", "(x || g)", "(1 | g) + (1 | h)", "(1 | h/g)", "(x | g) + (x | h) + (1 | w)"]
CENTRES = {"inverse": 2.0, "inverse_squared": 2.0, "identity": 3.0, "sqrt": 2.0}
MODELS = [
    *((gf.Binomial("probit"), terms, 1) for terms in STRUCTURES),
    *((GAUSSIAN, terms, None) for terms in STRUCTURES),
    *((family, "(1 | g)", nodes) for family in DENSITIES for nodes in (1, 5)),
    (gf.Gamma(), "(1 + x | g)", 1),
    (gf.Gamma(), "(1 | g)", 64),
    (gf.InverseGaussian(), "(1 | g)", 64),
    (gf.Binomial("cauchit"), "(0 + x | g)", 3),
    (gf.Gaussian("log"), "(1 | g) + (1 | h)", 1),
]


def rows_for(family, seed=0, **options):
    return table(family, seed, centre=CENTRES.get(family.link.name, 0.3), **options)


@pytest.mark.parametrize(("family", "terms", "nodes"), MODELS, ids=str)
def test_the_gradient_matches_differences(family, terms, nodes):
    rows = rows_for(family, slope=0.2, crossed=0.3)
    training = prepare_table(f"y ~ x + {terms}", rows, Arguments(freq_weights="w"))
    free = gf.NegativeBinomial() if isinstance(family, gf.NegativeBinomial) else family
    criterion, optimum, _ = solve(training, free, Options(), Integration(nodes))
    position = optimum.found.position + np.random.default_rng(0).uniform(0.02, 0.1, len(criterion.start))
    steps = 1e-4 * np.eye(len(position))
    differences = [(criterion(position + step).value - criterion(position - step).value) / 2e-4 for step in steps]
    assert optimum.failure is None
    assert_allclose(criterion(position).gradient, differences, rtol=2e-5, atol=5e-5)


@pytest.mark.parametrize(
    ("family", "terms", "nodes"),
    [
        *((family, "(1 | g)", 1) for family in DENSITIES),
        *((family, "(1 | g)", None) for family in (POISSON, gf.Binomial("cloglog"), gf.Gamma("log"))),
        *((POISSON, terms, 1) for terms in ("(1 + x | g)", "(x || g)", "(x + I(x**2) | g)")),
        (gf.Binomial("probit"), "(0 + x | g)", None),
    ],
    ids=str,
)
def test_the_hessian_of_one_factor_matches_differences(family, terms, nodes):
    training = prepare_table(f"y ~ x + C(h) + {terms}", rows_for(family, slope=0.3), Arguments(freq_weights="w"))
    criterion, optimum, _ = solve(training, family, Options(), Integration(nodes), profiled=False)
    position, found = optimum.found.position, criterion(optimum.found.position)
    information, n_exact = found.curvature
    steps = 1e-4 * np.eye(len(position))[:n_exact]
    differences = np.array(
        [criterion(position - step).gradient - criterion(position + step).gradient for step in steps]
    )
    scales = np.sqrt(np.outer(*[information.diagonal()[:n_exact]] * 2))
    assert n_exact == criterion.of_roots.stop
    assert_allclose(information[:n_exact, :n_exact] / scales, differences[:, :n_exact] / 2e-4 / scales, atol=3e-4)


def densities():
    yield from ((family, density) for family, density in DENSITIES.items() if not isinstance(family, gf.Tweedie))
    yield gf.Gamma(), DENSITIES[gf.Gamma("log")]
    yield gf.InverseGaussian(), DENSITIES[gf.InverseGaussian("log")]


@pytest.mark.parametrize(("family", "density"), list(densities()), ids=lambda each: getattr(each, "label", ""))
def test_the_likelihood_is_the_integral(family, density):
    rows = rows_for(family, n_levels=5, spread=0.8)
    fit = gf.glm("y ~ x + (1 | g)", rows, family, **{"reml": False} if family == GAUSSIAN else {})
    deviation = fit.variances["g"].iloc[0, 0] ** 0.5
    exact = by_quadrature(
        lambda y, mu: density(y, mu, fit.dispersion, 1.0), family, rows, fit.params.to_numpy(), deviation
    )
    assert fit.converged
    assert_allclose(fit.llf, exact, atol=2e-4)


@pytest.mark.parametrize(
    ("family", "centre", "spread"), [(gf.Poisson("identity"), 1.0, 0.45), (gf.Binomial("log"), -0.7, 0.31)], ids=str
)
def test_levels_at_the_edge_leave_every_mean_valid_at_the_peak_of_the_integral(family, centre, spread):
    rows, counts = table(family, 3, 10, 6, spread, centre=centre), isinstance(family, gf.Poisson)
    rows["x"] = rows.x.round() if counts else rows.x  # so that rows tie for the edge
    rows.loc[rows.g < 3, "y"] = 0.0 if counts else 1.0
    rows.loc[(rows.g >= 3) & (rows.x > 0), "y"] += 2 * counts
    fit = gf.glm("y ~ x + (1 | g)", rows, family)

    def loglike(at):
        return by_quadrature(stats.poisson._logpmf if counts else stats.bernoulli._logpmf, family, rows, at, at[2])

    peak = np.r_[fit.params, fit.variances["g"].iloc[0, 0] ** 0.5]
    assert fit.converged and np.isfinite(fit.fittedvalues).all()
    assert not counts or fit.linear_predictor.min() < 1e-5
    assert_allclose(fit.llf, loglike(peak), atol=3e-4)
    assert all(loglike(peak + side * step) < loglike(peak) for step in 2e-3 * np.eye(3) for side in (-1, 1))
    assert np.isfinite(fit.simulate(3, seed=0)).all(axis=None)


def test_large_counts_with_a_large_variance_converge():
    rows = table(POISSON, 0, 12, 5, spread=2.5, centre=8.0)
    fit, absorbed = (gf.glm(f"y ~ x {terms}", rows, POISSON) for terms in ("+ (1 | g)", "+ C(g)"))
    assert_allclose(fit.params["x"], absorbed.params["x"], rtol=1e-4)


def test_standard_errors_come_from_the_hessian_in_all_parameters():
    rows = table(gf.NegativeBinomial(3.0), 1, 15, centre=1.5)
    fit, grid = gf.glm("y ~ x + (1 | g)", rows, gf.NegativeBinomial()), np.linspace(-7, 7, 281)

    def loglike(at):
        mu, theta = np.exp(at[0] + at[1] * rows.x.to_numpy()[:, None] + at[2] * grid), at[3]
        levels = np.eye(15)[rows.g].T @ stats.nbinom.logpmf(rows.y.to_numpy()[:, None], theta, theta / (theta + mu))
        return np.log(np.exp(levels) @ stats.norm.pdf(grid) * 0.05).sum()

    peak = np.r_[fit.params, fit.variances["g"].iloc[0, 0] ** 0.5, fit.family.theta]
    errors = np.sqrt(np.linalg.inv(curvature(loglike, peak, 1e-3)).diagonal())
    assert np.abs(optimize.approx_fprime(peak, loglike, 1e-7) * errors).max() < 1e-3
    assert_allclose([*fit.bse, fit.family.theta_se], errors[[0, 1, 3]], rtol=1e-3)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from(STRUCTURES))
def test_laplace_matches_dense_algebra(seed, terms):
    rows = table(POISSON, seed, slope=0.3, crossed=0.4)
    fit = gf.glm(f"y ~ x + {terms}", rows, POISSON, nodes=1)
    fixed = fit.params @ [np.ones(len(rows)), rows.x]
    value, modes, covariance = poisson_laplace(rows.y.to_numpy(), fixed, *dense_effects(fit, rows))
    assert fit.converged
    assert_allclose(fit.llf, value, atol=1e-6)
    assert_allclose(np.concatenate([each.to_numpy().ravel() for each in fit.effects.values()]), modes, atol=1e-5)
    errors = np.concatenate([each.to_numpy().ravel() for each in fit.effect_errors.values()])
    assert_allclose(errors, np.sqrt(covariance.diagonal().clip(0)), atol=1e-5)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from(STRUCTURES), st.booleans())
def test_a_linear_model_is_generalised_least_squares(seed, terms, reml):
    rows = table(GAUSSIAN, seed, slope=0.3, crossed=0.4)
    fit = gf.glm(f"y ~ x + {terms}", rows, GAUSSIAN, weights="w", reml=reml)
    Z, covariance = dense_effects(fit, rows)
    V = Z @ covariance @ Z.T + np.diag(fit.dispersion / rows.w)
    value, params, spread = linear_fit(rows.y, np.c_[np.ones(len(rows)), rows.x], V, reml)
    assert fit.converged
    assert_allclose(fit.llf, value, atol=1e-6)
    assert_allclose(fit.params, params, atol=1e-7)
    assert_allclose(fit.cov_params(), spread, rtol=1e-5, atol=1e-9)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.1, 0.4]), st.sampled_from([0.0, 0.3]))
def test_a_peak_on_the_boundary_is_as_high_as_an_independent_search_finds(seed, spread, slope):
    rows = table(GAUSSIAN, seed, 8, 5, spread, slope)
    fit, X = gf.glm("y ~ x + (x | g)", rows, GAUSSIAN), np.c_[np.ones(40), rows.x]
    same, y = np.equal.outer(*[rows.g.to_numpy()] * 2), rows.y.to_numpy()

    def loss(at):
        A = X @ [[at[0], 0], [at[1], at[2]]]
        return -linear_fit(y, X, same * (A @ A.T) + np.exp(at[3]) * np.eye(40), True)[0]

    assert fit.converged
    assert fit.llf > -min(optimize.minimize(loss, [0.3, side, 0.3, -1]).fun for side in (-0.3, 0.3)) - 1e-5


def test_many_nested_levels_are_split_into_small_blocks():
    rows = table(GAUSSIAN, 0, 6000, 4).assign(h=lambda rows: rows.g * 7919 % 6000)
    rows = rows.assign(part=np.arange(len(rows)) % 2)
    rows["y"] += np.random.default_rng(1).normal(0, 0.4, (6000, 2))[rows.g, rows.part]
    fit, value = gf.glm("y ~ 1 + (1 | h/part)", rows, GAUSSIAN, reml=False), 0.0
    outer, inner = (each.iloc[0, 0] for each in fit.variances.values())
    parts = (rows.y - fit.params.iloc[0]).groupby([rows.h, rows.part])
    variances = inner + fit.dispersion / parts.size()
    precision, total = (1 / variances).groupby("h").sum(), (parts.mean() / variances).groupby("h").sum()
    value -= (parts.var(ddof=0) * parts.size()).sum() / fit.dispersion + (parts.mean() ** 2 / variances).sum()
    value -= len(rows) * np.log(2 * np.pi * fit.dispersion) + np.log(variances * parts.size() / fit.dispersion).sum()
    value -= (np.log1p(outer * precision) - outer * total**2 / (1 + outer * precision)).sum()
    assert_allclose(fit.llf, value / 2, rtol=1e-10)


@pytest.mark.parametrize("nodes", [None, 1])
def test_a_link_written_in_python_gives_the_compiled_fit(nodes):
    rows = table(POISSON)
    written, compiled = (gf.glm("y ~ x + (1 | g)", rows, gf.Poisson(link), nodes=nodes) for link in (OwnLog(), "log"))
    assert_allclose([*written.params, written.llf], [*compiled.params, compiled.llf], rtol=1e-5)
    assert_allclose(written.bse, compiled.bse, rtol=1e-3)
