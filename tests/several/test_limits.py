"""Fits that have no finite optimum, and input that has no fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.several.reference import fitted, table

DATA = table()
RNG = np.random.default_rng(5)
NARROW = DATA.assign(count=RNG.binomial(6, 1 / (1 + np.exp(-0.3 * (DATA.x - 3)))))  # with too few zeros and no excess


def unbounded(fit):
    return list(fit.bse.index[fit.bse.isna()])


def assert_same(fit, wanted, names):
    assert fit.converged
    assert_allclose([*fit.params[names], *fit.bse[names]], [*wanted.params[names], *wanted.bse[names]], rtol=1e-5)


@pytest.mark.parametrize("n_copies", [1, 100])
def test_inflation_and_dispersion_that_vanish_leave_the_poisson_fit(n_copies):
    data = pd.concat([NARROW] * n_copies)
    with pytest.warns(gf.BoundaryWarning) as caught:
        fit = gf.glm("count ~ x", data, gf.ZeroInflated(gf.NegativeBinomial()))
    wanted = gf.glm("count ~ x", data, gf.Poisson())
    assert ["no excess zeros" in str(caught[0].message), "theta goes to" in str(caught[1].message)] == [True, True]
    assert unbounded(fit) == ["zero~Intercept", "dispersion~Intercept"]
    assert_same(fit, wanted, ["Intercept", "x"])
    assert fit.llf == pytest.approx(wanted.llf, abs=1e-5)
    assert_allclose(fit.predict_interval(NARROW).eta_se, wanted.predict_interval(NARROW).eta_se, rtol=1e-5)


def test_theta_can_be_infinite_in_one_level_alone():
    data = DATA.assign(count=np.where(DATA.g == "b", NARROW["count"], DATA["count"]))
    with pytest.warns(gf.BoundaryWarning, match="theta goes to infinity"):
        assert unbounded(gf.glm("count ~ g", data, gf.NegativeBinomial(), dispersion="~ g")) == ["dispersion~g[T.b]"]


@pytest.mark.parametrize(
    ("level", "names"), [("c", ["train~g[T.c]"]), ("a", ["train~Intercept", "train~g[T.b]", "train~g[T.c]"])]
)
def test_a_category_that_a_level_never_has_is_separated(level, names):
    data = DATA[(DATA.g != level) | (DATA["mode"] != "train")]
    with pytest.warns(gf.SeparationWarning, match="no finite estimate for train~"):
        fit = fitted("multinomial", data)
    nearly = fitted("multinomial", DATA, freq_weights=np.where(DATA.index.isin(data.index), 1, 1e-8))
    assert unbounded(fit) == names
    assert_same(fit, nearly, ["car~x", "train~x"])
    band = fit.predict_interval(pd.DataFrame({"x": 3.0, "g": [level, "b"]}))
    assert band.lower["train"].isna().tolist() == [True, False]


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_a_level_that_is_always_in_the_top_grade_leaves_the_fit_of_the_others(link):
    data = DATA.assign(grade=np.where(DATA.g == "c", 3, DATA.grade))
    with pytest.warns(gf.SeparationWarning):
        fit = gf.glm("grade ~ x + g", data, gf.Ordinal(link))
    assert unbounded(fit) == ["g[T.c]"]
    assert_same(fit, gf.glm("grade ~ x + g", data[data.g != "c"], gf.Ordinal(link)), ["x", "0|1", "2|3"])


@pytest.mark.parametrize("family", [gf.Multinomial(), gf.Ordinal(), gf.Ordinal("probit")], ids=repr)
def test_complete_separation_predicts_every_row(family):
    y = np.digitize(DATA.x, [2.5, 3.5])
    with pytest.warns(gf.SeparationWarning):
        fit = gf.fit(DATA.x.to_numpy(), y, family)
    assert fit.converged
    assert np.isnan(fit.bse).all()
    assert_allclose(fit.predict(DATA.x.to_numpy()), np.eye(3)[y], atol=1e-6)


def test_a_level_of_zeros_separates_a_hurdle_and_tells_nothing_of_its_counts():
    data = DATA.assign(count=DATA["count"] * (DATA.g != "b"))
    with pytest.warns(gf.SeparationWarning, match=r"zero~g\[T.b\]"), pytest.warns(gf.AliasedWarning):
        fit = gf.glm("count ~ x + g", data, gf.Hurdle(gf.Poisson()), zero="~ g")
    assert fit.aliased == ("g[T.b]",)
    assert_same(fit, gf.glm("count ~ x + g", data[data.g != "b"], gf.Hurdle(gf.Poisson()), zero="~ g"), ["x"])


@pytest.mark.parametrize("name", ["multinomial", "ordinal", "hurdle log-normal", "inflated poisson"])
def test_aliased_columns_are_dropped_from_each_part(name):
    data = DATA.assign(twice=2 * DATA.x + 1)
    with pytest.warns(gf.AliasedWarning, match="twice"):
        fit = fitted(name, data, "x + twice + g")
    wanted = fitted(name, data)
    assert_same(fit, wanted, list(wanted.names))
    assert_allclose(fit.predict(data), wanted.predict(data), rtol=1e-6)
    with pytest.warns(gf.AliasedWarning, match="cannot determine"):
        fit.predict(data.assign(twice=0.0))
    with pytest.warns(UserWarning, match="cannot tell"):
        assert fit.margins("x").effect.isna().all()


def test_an_empty_category_is_left_out_with_a_warning():
    data = DATA.assign(grade=pd.Categorical(DATA.grade, [0, 1, 9, 2, 3]))
    with pytest.warns(gf.AliasedWarning, match="category 9 is empty"):
        assert_allclose(fitted("ordinal", data).params, fitted("ordinal", DATA).params)
    with pytest.warns(gf.AliasedWarning, match="category 'bus' is empty"):
        assert fitted("multinomial", DATA, "1", weights=DATA["mode"] != "bus").names == ("train~Intercept",)


@pytest.mark.parametrize("family", [gf.Gaussian(), gf.Gamma("log")], ids=repr)
def test_a_level_that_is_fitted_exactly_has_no_dispersion(family):
    data = DATA.assign(amount=np.where(DATA.g == "b", 1.7, DATA.amount))
    with pytest.warns(gf.ConvergenceWarning, match="dispersion goes to zero"):
        assert not gf.glm("amount ~ g", data, family, dispersion="~ g").converged


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("some ~ x", gf.Beta(), {}, r"0 < y < 1, but y is 0 in row \d+.*Hurdle\(Beta\(\)\)"),
        ("I(1 - some) ~ x", gf.Hurdle(gf.Beta()), {}, "y is 1 in row"),
        ("mode ~ x", gf.Ordinal(), {}, "needs the order of the categories"),
        ("mode ~ x", gf.Multinomial(levels=["bus", "car"]), {}, "'train', which is not among the levels"),
        ("I(0 * x) ~ z", gf.Multinomial(), {}, "two categories or more"),
        ("x ~ z", gf.Multinomial(), {}, "more than 255 values"),
        ("mode ~ x", gf.Multinomial(), {"offset": "z"}, "takes no offset"),
        ("mode ~ x", gf.Multinomial(), {"dispersion": "~ z"}, "has none"),
        ("mode ~ x | g", gf.Multinomial(), {}, "ordinary term"),
        ("mode ~ x + (1 | g)", gf.Multinomial(), {}, "ordinary term"),
        ("cost ~ x", gf.ZeroInflated(gf.Poisson()), {}, "whole counts, but y is"),
        ("I(0 * count) ~ x", gf.Hurdle(gf.Poisson()), {}, "Every response is zero"),
        ("count ~ x", gf.Poisson(), {"zero": "~ z"}, "ZeroInflated"),
        ("count ~ x", gf.Poisson(), {"dispersion": "~ z"}, "NegativeBinomial"),
        ("count ~ x", gf.NegativeBinomial(2), {"dispersion": "~ z"}, "has none"),
        ("count ~ x", gf.Hurdle(gf.Poisson()), {"zero": "z"}, "such as '~ x'"),
        ("count ~ x", gf.Hurdle(gf.Poisson()), {"zero": "~ offset(z)"}, "no offset"),
        ("count ~ x", gf.Hurdle(gf.Poisson()), {"zero": "~ count"}, "also a term"),
        ("I(2 * x) ~ x", gf.Gaussian(), {"dispersion": "~ z"}, "fits every row exactly"),
        ("grade ~ x", gf.Ordinal(), {"start": [0, 1, 0, 2]}, "thresholds are out of order"),
    ],
)
def test_what_has_no_fit_is_refused_with_the_reason(formula, family, options, message):
    with pytest.raises(ValueError, match=message):
        gf.glm(formula, DATA, family, **options)


def test_a_bad_value_in_a_matrix_is_named_by_its_part():
    Z = np.where(DATA.index == 7, np.nan, DATA.z)
    with pytest.raises(ValueError, match=r"zero~x1.* is NaN in row 7"):
        gf.fit(DATA.x.to_numpy(), DATA["count"], gf.ZeroInflated(gf.Poisson()), zero=Z)


@pytest.mark.parametrize("family", [gf.Multinomial(), gf.Beta(), gf.Hurdle(gf.Poisson())], ids=repr)
def test_the_other_ways_of_fitting_say_why_not(family):
    X, y = DATA[["x"]].to_numpy(), DATA.share.to_numpy() if family == gf.Beta() else DATA.grade.to_numpy()
    for call in (gf.bayes_fit, lambda X, y, family: gf.fit_many(X, np.c_[y, y], family)):
        with pytest.raises(ValueError, match="several linear predictors"):
            call(X, y, family)
    with pytest.raises(TypeError, match="ElasticNet"):
        gf.fit(X, y, family, penalty=gf.Firth())
