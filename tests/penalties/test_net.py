import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from glum import GeneralizedLinearRegressor
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn import linear_model

import glmfast as gf
from tests.core import reference


def assert_optimal(fit, X, y, lasso, ridge=0.0, weights=1.0, offset=0.0, normals=None, atol=1e-7):
    """The KKT conditions, for per-coefficient strengths; `normals` point out of the active constraints."""
    params, weights = np.asarray(fit.params), np.broadcast_to(weights, len(y))
    design = np.c_[np.ones(len(y)), X]
    eta = design @ params + offset
    assert fit.converged and fit.family.predictor_domain.contains(eta).all()
    score = weights * reference.row_terms(fit.family, y, eta)[0] / weights.sum()
    lasso = np.r_[0, np.broadcast_to(lasso, X.shape[1])]
    shrink = ridge @ params[1:] if np.ndim(ridge) == 2 else ridge * params[1:]
    gradient = design.T @ score - np.r_[0, shrink] - lasso * np.sign(params)
    domain, edge = fit.family.predictor_domain, fit.family.valid.distance(eta) < 1e-7
    assert fit.on_boundary == edge.any()
    outward = np.where(eta - domain.lower < domain.upper - eta, -1, 1)[edge, None] * design[edge]
    outward = outward if normals is None else np.r_[outward, normals]
    zero = (params == 0) & (lasso > 0)
    left = np.maximum(np.abs(gradient) - lasso * zero, 0)
    if len(outward):  # some multipliers must make up the rest
        columns = np.c_[outward.T, np.diag(lasso)[:, zero]]
        limits = (
            np.r_[np.zeros(len(outward)), -np.ones(zero.sum())],
            np.r_[np.full(len(outward), np.inf), np.ones(zero.sum())],
        )
        left = optimize.lsq_linear(columns, gradient, limits, method="bvls", tol=1e-14).fun
    assert np.abs(left).max() <= atol * max(1, np.abs(design.T * score).sum(axis=1).max())


@pytest.mark.parametrize("link", ["identity", "log", "logit", "probit", "cauchit", "sqrt", "inverse"])
@pytest.mark.parametrize(
    "name", ["Gaussian", "Binomial", "Poisson", "Gamma", "InverseGaussian", "NegativeBinomial", "Tweedie"]
)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**32), alpha=st.sampled_from([1e-3, 0.02, 0.3]), l1_ratio=st.sampled_from([0, 0.5, 1]))
def test_kkt_conditions_hold(name, link, seed, alpha, l1_ratio):
    rng, family = np.random.default_rng(seed), reference.make_family(name, link)
    X, y = reference.simulate(rng, family, 120, 6, strength=0.9)
    weights, offset, factors = rng.uniform(0.2, 3, 120), rng.normal(0, 0.02, 120), rng.choice([0.5, 1, 3], 6)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gf.BoundaryWarning)
        fit = gf.fit(
            X,
            y,
            family,
            weights=weights,
            offset=offset,
            penalty=gf.ElasticNet(alpha, l1_ratio, factors=factors),
        )
    assert_optimal(fit, X, y, alpha * l1_ratio * factors, alpha * (1 - l1_ratio) * factors, weights, offset)


@pytest.mark.parametrize("l1_ratio", [0, 0.4, 1])
@pytest.mark.parametrize(
    ("family", "theirs"), [(gf.Poisson(), "poisson"), (gf.Binomial(), "binomial"), (gf.Gamma("log"), "gamma")]
)
def test_agrees_with_glum(family, theirs, l1_ratio):
    rng = np.random.default_rng(0)
    X, y = reference.simulate(rng, family, 800, 12)
    weights = rng.uniform(0.5, 2, 800)
    peer = GeneralizedLinearRegressor(family=theirs, alpha=0.03, l1_ratio=l1_ratio, gradient_tol=1e-8)
    peer.fit(X, y, sample_weight=weights)
    fit = gf.fit(X, y, family, weights=weights, penalty=gf.ElasticNet(0.03, l1_ratio))
    assert_allclose(fit.params, np.r_[peer.intercept_, peer.coef_], atol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
def test_agrees_with_scikit_learn(intercept):
    X, y = reference.simulate(np.random.default_rng(1), gf.Poisson(), 500, 8)
    pairs = [
        (gf.Gaussian(), 0.6, linear_model.ElasticNet(0.05, l1_ratio=0.6, tol=1e-14, max_iter=100_000)),
        (gf.Poisson(), 0, linear_model.PoissonRegressor(alpha=0.05, solver="newton-cholesky", tol=1e-12)),
    ]
    for family, l1_ratio, peer in pairs:
        peer.set_params(fit_intercept=intercept).fit(X, y)
        fit = gf.fit(X, y, family, intercept=intercept, penalty=gf.ElasticNet(0.05, l1_ratio))
        assert_allclose(fit.params, np.r_[[peer.intercept_] * intercept, peer.coef_], atol=1e-6)


@pytest.mark.parametrize(
    ("family", "storage"),
    [
        *product(
            [gf.Gaussian(), gf.Binomial(), gf.Gamma("log")], [np.ascontiguousarray, np.asfortranarray, sparse.csr_array]
        ),
        (gf.Poisson("identity"), np.asarray),
    ],
)
def test_screening_misses_no_column(family, storage):
    rng = np.random.default_rng(2)
    X, y = reference.simulate(rng, family, 150, 5, strength=0.95)
    X = np.c_[rng.normal(size=(150, 400)) + 0.3 * X[:, :1], X]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gf.BoundaryWarning)
        path = gf.fit_path(storage(X), y, family, l1_ratio=0.9, alphas=8, min_ratio=0.03)
        alone = gf.fit(storage(X), y, family, penalty=gf.ElasticNet(path.alphas[-1], 0.9))
    for alpha, fit in [*zip(path.alphas, path, strict=True), (path.alphas[-1], alone)]:
        assert_optimal(fit, X, y, 0.9 * alpha, 0.1 * alpha)


def sparse_signal(n_rows, n_columns):
    rng = np.random.default_rng(n_columns)
    X = rng.normal(size=(n_rows, n_columns)) + 0.7 * rng.normal(size=(n_rows, 1))
    signal = X[:, :10] @ rng.normal(size=10)
    return rng, X, signal / signal.std()


@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
@pytest.mark.parametrize(("n_rows", "n_columns", "alpha"), [(400, 120, 0.01), (80, 420, 0.05), (60, 1100, 0.15)])
@pytest.mark.parametrize("repeats", [1, 2])
def test_a_wide_lasso_on_the_edge(n_rows, n_columns, alpha, repeats):
    rng, X, signal = sparse_signal(n_rows, n_columns)
    counts, events = rng.poisson(np.maximum(0, 1 + signal)), rng.random(n_rows) < np.exp(signal - 0.5)
    for family, y in (gf.Poisson("identity"), counts), (gf.Binomial("log"), events):
        rows = np.repeat(X, repeats, axis=0), np.repeat(y, repeats).astype(float)
        fit = gf.fit(*rows, family, penalty=gf.ElasticNet(alpha, 1))
        assert fit.on_boundary
        assert_optimal(fit, X, y.astype(float), alpha)


@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
@pytest.mark.parametrize("seed", range(8))
def test_empty_and_equal_indicators_do_not_end_a_lasso_early(seed):
    """Their information is singular however much of itself is added to it."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(30, 100)) > 1).astype(float)
    X[:, 1], X[:, 2], signal = X[:, 0], 0, X[:, 3:9] @ rng.normal(0, 0.7, 6)
    events, amounts = rng.random(30) < np.exp(signal - 0.5), rng.gamma(3, np.maximum(0.2, 1 + signal) / 3)
    for family, y in (gf.Binomial("log"), events), (gf.Binomial("identity"), events), (gf.Gamma("identity"), amounts):
        assert_optimal(gf.fit(X, y, family, penalty=gf.ElasticNet(0.03, 1)), X, y.astype(float), 0.03)


@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
@pytest.mark.parametrize("seed", range(3))
def test_screening_on_an_edge_that_some_columns_do_not_touch(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 450)) * (rng.random((150, 450)) < 0.1)
    y = rng.poisson(np.maximum(0, 1.5 + X[:, :10] @ rng.normal(size=10))).astype(float)
    fit = gf.fit(X, y, gf.Poisson("identity"), penalty=gf.ElasticNet(0.03, 1))
    assert fit.on_boundary
    assert_optimal(fit, X, y, 0.03)


@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
@pytest.mark.parametrize("seed", range(4))
def test_a_lasso_moves_a_level_whose_likelihood_is_a_straight_slope(seed):
    """The observed information of that level is zero, though its score is not."""
    rng, level = np.random.default_rng(seed), np.repeat(np.arange(5), [80, 60, 40, 20, 2])
    X = np.c_[rng.normal(size=len(level)), np.eye(5)[level]]
    events, counts = (rng.random(len(level)) < 0.3) | (level == 4), rng.poisson(2.0 * (level < 4))
    for family, y in (gf.Binomial("log"), events), (gf.Poisson("identity"), counts):
        assert_optimal(gf.fit(X, y, family, penalty=gf.ElasticNet(0.004, 1)), X, y.astype(float), 0.004)


def test_a_lasso_whose_likelihood_curves_upwards_off_the_support():
    rng, X, signal = sparse_signal(200, 450)
    y = rng.gamma(2, np.maximum(0.1, 1 + signal) / 2)
    assert_optimal(gf.fit(X, y, gf.Gamma("identity"), penalty=gf.ElasticNet(0.05, 1)), X, y, 0.05)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_many_rows(l1_ratio):
    X, y = reference.simulate(np.random.default_rng(3), gf.Poisson(), 150_000, 10)
    fit = gf.fit(X, y, gf.Poisson(), penalty=gf.ElasticNet(0.02, l1_ratio))
    assert_optimal(fit, X, y, 0.02 * l1_ratio, 0.02 * (1 - l1_ratio))
    assert_allclose(fit.fittedvalues, fit.predict(X))


def test_a_ridge_matrix_and_standardising():
    X, y = reference.simulate(np.random.default_rng(4), gf.Poisson(), 300, 5)
    differences = np.diff(np.eye(5), axis=0)
    smooth = differences.T @ differences
    fit = gf.fit(X, y, gf.Poisson(), penalty=gf.ElasticNet(0.1, 0.2, ridge=smooth))
    assert_optimal(fit, X, y, 0.02, 0.08 * smooth)
    X, scales = X + 1e9 * np.eye(5)[0], X.std(axis=0)
    fit = gf.fit(X, y, gf.Poisson(), penalty=gf.ElasticNet(0.02, 0.5, standardize=True))
    scaled = gf.fit((X - X.mean(axis=0)) / scales, y, gf.Poisson(), penalty=gf.ElasticNet(0.02, 0.5))
    assert_allclose(fit.params[1:] * scales, scaled.params[1:], atol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_factors_keep_all_levels_unless_a_base_is_picked(l1_ratio):
    rng = np.random.default_rng(5)
    table = pd.DataFrame(
        {"a": rng.choice(list("pqrs"), 900), "b": rng.choice(list("uvw"), 900), "x": rng.normal(size=900)}
    )
    table["y"] = rng.poisson(np.exp(0.5 * (table.a == "q") - 0.4 * (table.b == "u") + 0.2 * table.x))
    fit = gf.glm("y ~ a + b + x", table, gf.Poisson(), penalty=gf.ElasticNet(0.002, l1_ratio, factors={"x": 0}))
    X = np.c_[pd.get_dummies(table[["a", "b"]]).to_numpy(float), table.x]
    factors = np.r_[np.ones(7), 0]
    assert_optimal(fit, X, table.y.to_numpy(), 0.002 * l1_ratio * factors, 0.002 * (1 - l1_ratio) * factors)
    assert len(gf.glm("y ~ C(a, base='p')", table, gf.Poisson(), penalty=gf.ElasticNet(0.002)).params) == 4


def test_a_lasso_with_bounds():
    X, y = reference.simulate(np.random.default_rng(6), gf.Poisson(), 400, 8)
    fit = gf.fit(X, y, gf.Poisson(), penalty=gf.ElasticNet(0.005), bounds=(0, 0.03))
    slopes, axes = fit.params[1:], np.eye(9)[1:]
    assert slopes.min() == 0 and slopes.max() == 0.03
    assert_optimal(fit, X, y, 0.005, normals=np.r_[-axes[slopes == 0], axes[slopes == 0.03]])


def test_no_ordinary_inference_is_shown(tmp_path):
    X, y = reference.simulate(np.random.default_rng(7), gf.Gamma("log"), 100, 3)
    fit = gf.fit(X, y, gf.Gamma("log"), penalty=gf.ElasticNet(0.01))
    text = str(fit.summary())
    assert "elastic net" in text and "Std. Error" not in text and "AIC:" not in text
    assert np.isnan([fit.bse, fit.pvalues]).all()
    for call in (lambda: fit.aic, fit.anova, fit.robust, lambda: fit.predict_interval(X)):
        with pytest.raises(ValueError, match="do not hold"):
            call()
    fit.save(tmp_path / "net.json")
    assert str(gf.load(tmp_path / "net.json").summary()) == text
    assert_allclose(gf.fit(X, y, fit.family, penalty=gf.ElasticNet(0)).bse, gf.fit(X, y, fit.family).bse)


def test_a_free_coefficient_that_runs_off_is_reported():
    with pytest.warns(gf.ConvergenceWarning):
        gf.fit([[0, 1], [0, 2], [1, 1], [1, 3]], [2, 3, 0, 0], gf.Poisson(), penalty=gf.ElasticNet(0.1, factors=[0, 1]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"alpha": [1, 2]}, "fit_path"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"factors": [1]}, "needs 2 values"),
        ({"factors": [1, -1]}, "not negative, but x2 has -1"),
        ({"factors": {"x1": "a"}}, "one number for 'x1'"),
        ({"l1_ratio": 0, "ridge": pd.DataFrame(np.eye(2), columns=["x1", "z"])}, "must be x1, x2"),
        ({"factors": {"x3": 1}}, "'x3'"),
        ({"ridge": np.eye(2)}, "no effect"),
        ({"l1_ratio": 0, "ridge": np.eye(3)}, "2 x 2"),
        ({"l1_ratio": 0, "ridge": [[1, 2], [2, 1]]}, "semidefinite"),
    ],
)
def test_bad_penalties_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        gf.fit(np.eye(3, 2), [1, 2, 3], gf.Poisson(), penalty=gf.ElasticNet(**{"alpha": 1} | arguments))


@pytest.mark.parametrize("n_columns", [3, 500])
def test_a_nan_is_named(n_columns):
    X = np.random.default_rng(8).normal(size=(20, n_columns))
    X[4, 2] = np.nan
    with pytest.raises(ValueError, match=r"x3\) is NaN in row 4"):
        gf.fit(X, np.arange(20), gf.Poisson(), penalty=gf.ElasticNet(0.1))


def test_a_labelled_ridge_goes_by_name():
    ridge = pd.DataFrame(np.diag([1.0, 3.0]), ["x2", "x1"], ["x2", "x1"])
    fit = gf.fit(np.eye(2), [8, 8], gf.Gaussian(), intercept=False, penalty=gf.ElasticNet(0.5, 0, ridge=ridge))
    assert_allclose(fit.params, [8 / (1 + 3), 8 / (1 + 1)])


@pytest.mark.parametrize("factors", [{"f[p]": 0, "f": 1}, {"f": 1, "f[p]": 0}], ids=["before", "after"])
def test_a_coefficients_factor_overrides_its_terms(factors):
    table = pd.DataFrame({"f": ["p", "q"], "y": [8.0, 8.0]})
    fit = gf.glm("y ~ 0 + f", table, gf.Gaussian(), penalty=gf.ElasticNet(0.5, 0, factors=factors))
    assert_allclose(fit.params, [8, 4])
