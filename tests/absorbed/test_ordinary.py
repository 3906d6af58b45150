"""A large factor among the ordinary terms gives what the dense information does, and so do very wide designs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from glmfast._native.enums import Want
from glmfast.absorbed.pruning import Pruned, prune
from glmfast.api.inputs import prepare_table
from glmfast.data import design
from glmfast.data.arguments import Arguments
from glmfast.data.tally import tally
from glmfast.effects.problem import Additions, EffectsProblem
from glmfast.engine import wide
from glmfast.engine.compact import Compact
from glmfast.engine.records import Start, for_estimate
from tests.absorbed.tables import dummies, panel, quietly

TABLE = panel(900, (120, 3)).eval("level = sin(a)")


@pytest.fixture
def both_ways(monkeypatch):
    def fit(*args, **options):
        dense = quietly(gf.glm, *args, **options)
        monkeypatch.setattr(design, "LARGE_FACTOR", 50)
        compact = quietly(gf.glm, *args, **options)
        assert isinstance(compact.record.estimate.covariance.matrix, Compact) and compact.converged
        return compact, dense

    return fit


@pytest.mark.parametrize(
    ("formula", "family", "weights"),
    [
        ("size ~ x + C(a) + C(b)", gf.Gamma(), "w"),
        ("size ~ 0 + C(a) + x", gf.Gaussian(), None),
        ("size ~ C(a, base=7)", gf.Gamma("log"), None),
        ("I(count + 1) ~ x + C(a)", gf.Poisson(), None),
        ("size ~ level + x + C(a)", gf.Gamma("log"), None),
        ("size ~ C(a) + x + level + I(2 * x)", gf.Gamma("log"), None),
        ("size ~ x + C(a)", gf.Gamma("log"), 1.0 * (TABLE["a"] % 50 != 1)),
        ("size ~ x + C(a)", gf.Gamma("log"), 1.0 * (TABLE["a"] % 50 != 0)),
    ],
)
def test_a_large_factor_gives_the_dense_fit(both_ways, formula, family, weights, tmp_path):
    fit, dense = both_ways(formula, TABLE, family, weights=weights)
    assert (fit.aliased, fit.df_resid) == (dense.aliased, dense.df_resid)
    assert_allclose([fit.params, fit.bse], [dense.params, dense.bse], rtol=1e-6, atol=1e-8)
    assert_allclose(fit.cov_params(), dense.cov_params(), rtol=1e-5, atol=1e-9)
    assert_allclose(fit.leverage(), dense.leverage(), rtol=1e-6)
    assert_allclose(fit.robust("HC1").bse, dense.robust("HC1").bse, rtol=1e-5)
    assert_allclose(fit.drop1()["deviance"], dense.drop1()["deviance"], rtol=1e-8)
    if not fit.aliased and family.link.name != "inverse":  # under which some rows have no mean at some levels
        assert_allclose(fit.margins("a")["se"], dense.margins("a")["se"], rtol=1e-5)
    fit.save(tmp_path / "fit.json")
    seen = TABLE[TABLE["a"] % 50 > 1]
    assert_allclose(
        gf.load(tmp_path / "fit.json").predict_interval(seen).upper, dense.predict_interval(seen).upper, 1e-6
    )
    if fit.aliased:
        with pytest.warns(gf.AliasedWarning):
            fit.predict(TABLE.assign(level=3.0))


@pytest.mark.parametrize("first", [0, 5])
def test_separated_levels_are_reported_as_in_a_dense_fit(both_ways, first):
    table = TABLE.assign(count=TABLE["count"].mask(TABLE["a"].isin([first, 9]), 0))
    fit, dense = both_ways("count ~ x + C(a)", table, gf.NegativeBinomial(4))
    assert fit.separated and (fit.nobs, fit.df_resid) == (dense.nobs, dense.df_resid)
    assert_allclose(fit.bse, dense.bse, rtol=1e-6)
    assert_allclose(fit.fittedvalues, dense.fittedvalues, rtol=1e-6, atol=1e-8)
    assert_allclose(fit.predict_interval(table).eta_se, dense.predict_interval(table).eta_se, rtol=1e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_ridge_has_the_dense_coefficients_and_posterior_errors(both_ways, standardize):
    penalty = gf.ElasticNet(0.01, 0, standardize=standardize)
    fit, dense = both_ways("count ~ I(x + 100) + C(a)", TABLE, gf.Poisson(), penalty=penalty)
    assert_allclose(fit.params, dense.params, rtol=1e-6, atol=1e-8)
    X = np.c_[np.ones(900), TABLE["x"] + 100, dummies(TABLE, "a")]
    ridge = 0.01 * 900 * np.r_[0, X[:, 1:].var(axis=0) ** standardize]
    assert_allclose(fit.bse**2, np.linalg.inv(X.T * fit.fittedvalues.to_numpy() @ X + np.diag(ridge)).diagonal(), 1e-6)


def test_past_the_limit_only_the_full_matrix_is_refused():
    ids = np.arange(98_000) // 2
    table = {"y": 1 + np.random.default_rng(0).poisson(3, len(ids)), "id": ids}
    fit, totals = gf.glm("y ~ C(id)", table, gf.Poisson()), np.bincount(ids, table["y"])
    assert_allclose(fit.bse[1:], np.sqrt(1 / totals[1:] + 1 / totals[0]), rtol=1e-6)
    assert fit.wald_test("`C(id)[T.5]`").statistic == pytest.approx(fit.tvalues.iloc[5] ** 2)
    for call in (fit.cov_params, fit.robust, fit.drop1, lambda: gf.fit_path("y ~ C(id)", table, gf.Poisson())):
        with pytest.raises(ValueError, match="full matrix"):
            call()


def test_a_ridge_on_two_factors_has_the_dense_determinant_and_inverse():
    source = prepare_table("count ~ x + z | a + b", TABLE, Arguments()).source
    sorted_rows, ridge, goal = (
        prune(Pruned(source, 1), None, False).panel(),
        np.array([[3.0, 1], [1, 2]]),
        for_estimate(final=Want.OBSERVED),
    )
    problem = EffectsProblem(
        source, sorted_rows, gf.Poisson(), tally(source), None, Additions(ridge, np.full(123, 0.5))
    )
    params, effects = sorted_rows.to_user(problem.solve([Start(problem.start())], goal).coef)
    X, coef, penalty = np.c_[TABLE[["x", "z"]], dummies(TABLE, "ab")], np.hstack([params, *effects]), 0.5 * np.eye(125)
    penalty[:2, :2] = ridge
    information = X.T * np.exp(X @ coef) @ X + penalty
    assert_allclose(X.T @ (TABLE["count"] - np.exp(X @ coef)), penalty @ coef, atol=1e-7)
    assert problem.elimination.log_determinant() == pytest.approx(np.linalg.slogdet(information)[1])
    dense_part = np.linalg.inv(problem.elimination.project_columns(1e-12).information)
    assert_allclose(dense_part, np.linalg.inv(information)[:2, :2], rtol=1e-6)


def test_columns_past_the_rank_of_a_few_rows_are_aliased(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 6)) @ rng.normal(size=(6, 300)), rng.gamma(3, size=20)
    X[:, [1, 150, 299]] = np.c_[2 * X[:, 0], rng.normal(size=(20, 2))]
    dense = quietly(gf.fit, X, y, gf.Gamma("log"))
    monkeypatch.setattr(wide, "_LEAST_COLUMNS", 100)
    fit = quietly(gf.fit, X, y, gf.Gamma("log"))
    assert_array_equal(pd.isna(fit.params), pd.isna(dense.params))
    assert_allclose([fit.params, fit.bse], [dense.params, dense.bse], rtol=1e-6)
    assert_allclose(fit.predict(X), dense.fittedvalues, rtol=1e-6)
    with pytest.warns(gf.AliasedWarning):
        fit.predict(X[:1] + np.eye(300)[200])
