"""Refits with other terms, equations among coefficients, and what users of other libraries expect."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import make_scorer, mean_poisson_deviance, mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV

import glmfast as gf
from glmfast.sklearn import GLMRegressor
from tests.after.cases import COUNTS, LOGIT, ROWS, R


@pytest.mark.parametrize(
    ("formula", "change", "expected"),
    [
        ("cost ~ arm + age", "- arm + sex", "cost ~ age + sex"),
        ("cost ~ arm + age", ". ~ . - age - arm", "cost ~ 1"),
        ("cost ~ arm * sex", "- sex:arm", "cost ~ arm * sex - sex:arm"),
        ("cost ~ arm + cut(age, [-1, 50, 99])", "-cut(age) + I(age - 1)", "cost ~ arm + I(age - 1)"),
        ("cost ~ age", "- 1", "cost ~ age - 1"),
        ("cost ~ 0 + age", "sex", "cost ~ 0 + age + sex"),
        ("cost ~ age + offset(years)", "- offset(years)", "cost ~ age"),
        ("cost ~ . - site - event - visits - region - years", "- age", "cost ~ arm + sex + dose"),
    ],
)
def test_update_changes_the_formula(formula, change, expected):
    fit = gf.glm(formula, ROWS, "gaussian").update(change)
    assert fit.formula == expected
    assert_allclose(fit.params, gf.glm(expected, ROWS, "gaussian").params)


@pytest.mark.parametrize("lazy", [False, True])
def test_update_keeps_the_rows_and_all_else(lazy):
    rows = ROWS.assign(dose=ROWS.dose.mask(ROWS.age > 70), height=ROWS.age.mask(ROWS.age < 30))
    data, given = pl.from_pandas(rows).lazy() if lazy else rows, {"exposure": "years", "penalty": gf.Firth()}
    fit = gf.glm("visits ~ arm + dose", data, "poisson", **given).robust(cluster="site")
    expected = gf.glm("visits ~ arm + sex", rows[rows.age <= 70], "poisson", **given).robust(cluster="site")
    assert_allclose(fit.update("- dose").update("+ sex").bse, expected.bse, rtol=1e-5)
    with pytest.raises(ValueError, match="missing in"):
        fit.update("+ height")


def test_update_refuses_what_it_cannot_do():
    for change, message in [("- dose", "no term dose"), ("y ~ x", "call glm"), ("~ arm", "call glm"), ("", "call glm")]:
        with pytest.raises(ValueError, match=message):
            COUNTS.update(change)
    with pytest.raises(ValueError, match=r"glmfast\.glm"):
        gf.fit(ROWS.age, ROWS.cost, "gamma").update("+ x")


def test_add1_matches_r_and_follows_a_sandwich():
    assert_allclose(COUNTS.add1(["dose + arm:sex", "region"]), R["add1"], rtol=1e-6)
    robust = COUNTS.robust("HC1")
    assert_allclose(robust.add1("dose").loc["dose", "pvalue"], robust.update("+ dose").pvalues["dose"])
    with pytest.raises(ValueError, match="adds no term"):
        COUNTS.add1("arm")


def test_an_equation_gives_the_fit_with_the_columns_merged(tmp_path):
    equal = gf.Inequality({"dose": 1, "years": -1}, 0, 0)
    fit = gf.glm("cost ~ sex + dose + years", ROWS, gf.Gamma("log"), bounds=equal)
    merged = gf.glm("cost ~ sex + I(dose + years)", ROWS, gf.Gamma("log"))
    fit.save(tmp_path / "fit.json")
    for change in (
        lambda f: f,
        lambda f: f.robust(),
        lambda f: f.robust(cluster="site"),
        lambda f: f.robust("CR2", cluster="site"),
    ):
        assert_allclose(change(fit).pvalues, change(merged).pvalues.iloc[[0, 1, 2, 2]], rtol=1e-5)
    assert_allclose(gf.load(tmp_path / "fit.json").bse, fit.bse)
    assert_allclose(fit.leverage(), merged.leverage(), rtol=1e-6)
    assert_allclose(fit.predict_interval(ROWS), merged.predict_interval(ROWS), rtol=1e-6)
    assert_allclose([fit.aic, fit.df_resid], [merged.aic, merged.df_resid])


def test_a_family_may_be_named():
    assert gf.glm("cost ~ age", ROWS, "Inverse.Gaussian").family == gf.InverseGaussian()
    assert gf.Model([1, 2], "poisson").family == gf.fit(ROWS.age, ROWS.visits, "poisson").family == gf.Poisson()
    assert isinstance(gf.glm("arm ~ age", ROWS, "multinomial").family, gf.Multinomial)
    with pytest.raises(ValueError, match=r"one of .*poisson"):
        gf.glm("cost ~ age", ROWS, "poison")


def test_the_names_of_statsmodels_give_ours():
    for name, ours in {
        "resid_pearson": "residuals",
        "scale": "dispersion",
        "get_prediction": "predict_interval",
    }.items():
        with pytest.raises(AttributeError, match=ours):
            getattr(LOGIT, name)
    with pytest.raises(TypeError, match="robust"):
        gf.glm("cost ~ age", ROWS, "gamma", cov_type="HC0")
    with pytest.raises(TypeError, match="Use weights="):
        gf.fit(ROWS.age, ROWS.cost, "gamma", var_weights=ROWS.years)


def test_a_band_and_a_fit_show_themselves():
    band = LOGIT.predict_interval(ROWS[100:])
    pd.testing.assert_series_equal(band.to_frame().upper, band.upper, check_names=False)
    lines = repr(band).splitlines()
    assert len(lines) == 12 and lines[0].split() == list(band._fields) and lines[1].split()[0] == "100"
    assert LOGIT._repr_html_() == LOGIT.summary()._repr_html_()


def test_a_zero_exposure_predicts_zero():
    new = ROWS[:3].assign(years=[0, 1, 0])
    assert (COUNTS.predict(new) == 0).tolist() == (COUNTS.predict(new, invalid="nan") == 0).tolist() == [1, 0, 1]
    for kind in ("mean", "observation"):
        assert COUNTS.predict_interval(new, kind).to_frame().iloc[0, :3].tolist() == [0, 0, 0]
    assert gf.glm("visits ~ offset(log(years))", ROWS, "poisson").predict(new)[0] == 0
    posterior = gf.bayes_glm("visits ~ arm", ROWS, "poisson", exposure="years")
    assert posterior.predict_interval(new, "observation").to_frame().iloc[0, :3].tolist() == [0, 0, 0]
    assert gf.Model([1, 2], gf.Binomial("cloglog")).predict([[1.0]], exposure=0).tolist() == [0]
    with pytest.raises(gf.DomainError, match="exposure"):
        COUNTS.predict(new, exposure=-1)


def test_the_deviance_of_a_family_matches_scikit_learn():
    y, mu, weights = ROWS.visits, COUNTS.fittedvalues, ROWS.years
    for family, power in ((gf.Poisson(), 1), (gf.Tweedie(1.4), 1.4), (gf.Gaussian(), 0)):
        expected = mean_tweedie_deviance(y, mu, sample_weight=weights, power=power) * weights.sum()
        assert_allclose(family.deviance(y, mu, weights), expected)
    assert gf.Poisson().deviance([0, 1], [0, 1]) == 0 and gf.Poisson().deviance([1], [0]) == np.inf
    with pytest.raises(gf.DomainError, match=r"mu\[1\] = -1"):
        gf.Poisson().deviance([1, 1], [1, -1])


def test_the_regressor_takes_an_exposure_a_power_and_firth():
    X, y, years = ROWS[["age", "dose"]], ROWS.visits, ROWS.years
    model = GLMRegressor("poisson", firth=True).fit(X, y, exposure=years)
    fit = gf.fit(X, y, gf.Poisson(), exposure=years, penalty=gf.Firth())
    assert_allclose(model.predict(X, exposure=years), fit.fittedvalues)
    assert_allclose(model.score(X, y, exposure=years), 1 - fit.deviance / fit.null_deviance)
    scorer = make_scorer(mean_poisson_deviance, greater_is_better=False)
    search = GridSearchCV(GLMRegressor("tweedie"), {"power": [1.2, 1.8]}, scoring=scorer).fit(X, y)
    assert search.best_estimator_.result_.family == gf.Tweedie(search.best_params_["power"])
    with pytest.raises(ValueError, match="power goes with"):
        GLMRegressor("poisson", power=1.5).fit(X, y)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("y ~ x | g", gf.ZeroInflated(gf.Poisson()), {}, "zero='~ g'"),
        ("y ~ x + (1 | g)", "gaussian", {"dispersion": "~ x"}, "With dispersion="),
        ("y ~ 1 | g[x]", "poisson", {}, r"C\(g\):x among the terms"),
        ("y ~ g", "poisson", {"offset": "log(x)"}, r"offset\(log\(x\)\) to the formula, or pass exposure='x'"),
        ("y ~ g", "poisson", {"weights": "sqrt(x)"}, "add it to the table"),
    ],
)
def test_another_packages_formula_is_told_ours(formula, family, options, message):
    table = {"y": [0, 2, 1, 0, 4, 3], "x": [1.0, 2, 3, 4, 5, 6], "g": [1, 1, 1, 2, 2, 2]}
    with pytest.raises(ValueError, match=message):
        gf.glm(formula, table, family, **options)


def test_another_packages_way_to_predict_is_told_ours():
    table = {"y": [0, 2, 1, 4], "x": [1.0, 2, 3, 4]}
    for fit in gf.glm("y ~ x", table, "poisson"), gf.fit(table["x"], table["y"], "poisson"):
        with pytest.raises(TypeError, match=r"no argument type= .* scale='response'"):
            fit.predict(table, type="response")
        with pytest.raises(ValueError, match="'link', 'terms', not 'linear'"):
            fit.predict(table, scale="linear")
