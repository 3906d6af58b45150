"""A fit that is called converged is at the maximum, and its figures are those of its coefficients, at any tol."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmfast as gf
from tests.core import reference

GROUPS = np.repeat(np.eye(3), 2, axis=0)[:, 1:]


@pytest.mark.parametrize("y", [[2, 10, 1311557, 1255519, 1, 2], [165869, 526163, 1, 3, 1, 2]])
def test_no_step_leaps_onto_a_plateau(y):
    fit = gf.fit(GROUPS, y, gf.InverseGaussian(link="log"))
    assert_allclose(fit.fittedvalues[::2], np.reshape(y, (3, 2)).mean(axis=1), rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "start"),
    [
        (gf.InverseGaussian("log"), [1, 80, 0]),
        (gf.InverseGaussian("log"), [600, 0, 0]),
        (gf.Gaussian("log"), [1, -500, 0]),
    ],
)
def test_a_start_on_a_plateau_is_recovered_from(family, start):
    fit = gf.fit(GROUPS, [2, 10, 300, 500, 1, 2], family, start=start)
    assert_allclose(fit.fittedvalues[::2], [6, 400, 1.5], rtol=1e-9)


@pytest.mark.parametrize("size", [1e3, 1e5])
def test_a_rare_level_among_huge_responses_reaches_its_mean(size):
    y = np.ceil(np.random.default_rng(1).lognormal(0, 1.5, 200_000) * size)
    rare = np.isin(np.arange(len(y)), [11, 501, 1203, 1777])
    y[rare] = [0, 0, 0, 1]
    assert_allclose(gf.fit(rare, y, gf.QuasiPoisson()).predict([1]), 0.25, rtol=1e-6)


def test_many_models_pass_the_same_check():
    y = np.random.default_rng(0).lognormal(0, 5, (200, 3)).repeat(2, axis=1) * [1, 2, 1, 3, 1, 1.5]
    for family in (gf.InverseGaussian("log"), gf.Gaussian("log")):
        params = gf.fit_many(GROUPS, y.T, family).params
        assert_allclose(np.exp(params[:, :1] + params[:, 1:] @ GROUPS[::2].T), y.reshape(-1, 3, 2).mean(2), rtol=1e-6)


def test_a_stationary_point_that_is_no_maximum_is_left():
    x, y = np.array([-1.0, 0, 0, 0, 1]), np.array([0.01, 5, 6, 7, 0.01])  # symmetric, so a slope of zero has no score
    fit = gf.fit(x, y, gf.Gamma("identity"))
    assert fit.converged and fit.deviance < fit.null_deviance - 1


@pytest.mark.parametrize("offset", [0.0, -1.0])
@pytest.mark.parametrize("least", [3e-10, 1e-14])
def test_a_valid_start_is_found_when_a_column_spans_many_orders(least, offset):
    x, y = np.r_[least, np.linspace(0.1, 1, 30)], np.r_[1.0, np.linspace(1, 3, 30)]
    fit = gf.fit(x, y, gf.Gamma("identity"), intercept=False, offset=offset)
    mu = fit.params[0] * x + offset
    assert fit.converged and (mu > 0).all()
    assert_allclose(x @ (y / mu**2), x @ (1 / mu), rtol=1e-6)


@given(
    st.integers(0, 10**6),
    st.sampled_from([gf.Poisson("identity"), gf.Binomial("log"), gf.Poisson(), gf.Gamma()]),
    st.sampled_from([None, gf.ElasticNet(1e-4, 0), gf.ElasticNet(0.01, 0.5), gf.ElasticNet(0.1, 1)]),
    st.sampled_from([1e-4, 2e-3, 0.5]),
    st.sampled_from([30, 30_000]),
)
def test_figures_are_those_of_the_coefficients_at_any_tol(seed, family, penalty, tol, n_rows):
    X, y = reference.simulate(np.random.default_rng(seed), family, n_rows, 3, 0.999)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = gf.fit(X, y, family, penalty=penalty, tol=tol)
    eta = fit.params[0] + X @ fit.params[1:]
    assert family.predictor_domain.contains(eta).all()
    assert_allclose(fit.fittedvalues, family.link.inverse(eta), rtol=1e-4)
    assert_allclose(fit.deviance, np.sum(fit.residuals("deviance") ** 2), rtol=1e-10)
    assert_allclose(fit.pearson_chi2, reference.row_terms(family, y, eta)[2].sum(), rtol=1e-5)


def test_every_fit_of_a_path_on_many_rows_knows_its_own_deviance():
    rng, n_rows = np.random.default_rng(1), 110_000
    shares = np.exp(3 * rng.normal(size=40))
    group = rng.choice(40, n_rows, p=shares / shares.sum())
    table = pd.DataFrame({"g": pd.Categorical(group), "x": rng.lognormal(size=n_rows)})
    table["y"] = rng.poisson(np.exp(rng.normal(size=40)[group])) * rng.gamma(1, 100, n_rows)
    for fit in gf.fit_path("y ~ g + x", table, gf.Tweedie(1.5), alphas=8):
        assert_allclose(fit.deviance, np.sum(fit.residuals("deviance") ** 2), rtol=1e-10)


@pytest.mark.parametrize("arguments", [{"bounds": {"x1": (None, 5)}}, {"penalty": gf.ElasticNet(1, 0, factors=[0, 1])}])
def test_a_free_coefficient_that_runs_off_is_reported(arguments):
    X, y = np.c_[np.arange(8) < 3, np.arange(8) % 3], [0, 0, 0, 2, 1, 4, 3, 1]
    with pytest.warns(gf.ConvergenceWarning, match="run off"):
        assert not gf.fit(X, y, gf.Poisson(), **arguments).converged
    assert gf.fit(X, y, gf.Poisson(), bounds={"x1": (-5, None)}).params[1] == -5
