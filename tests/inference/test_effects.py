import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import glmfast as gf
from tests.inference.cases import models, on_the_edge, quietly, zero_cell


def policies(n_rows=400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n_rows),
            "value": rng.lognormal(0, 2, n_rows),
            "area": rng.choice(list("abc"), n_rows),
            "band": rng.integers(1, 4, n_rows),
            "young": rng.random(n_rows) < 0.3,
            "years": rng.uniform(0.2, 2, n_rows),
            "copies": rng.integers(0, 3, n_rows),
        }
    )
    return table.assign(claims=rng.poisson(table["years"] * np.exp(table["age"] / 60 + 0.1 * np.log(table["value"]))))


TABLE = policies()


def delta_method(effect, fit):
    """The value of a function of the coefficients, and its standard error by a complex-step gradient."""
    params = np.asarray(fit.params)
    gradient = np.array([effect(params + 1e-30j * step).imag * 1e30 for step in np.eye(len(params))])
    return effect(params), np.sqrt(gradient @ np.asarray(fit.cov_params()) @ gradient)


@settings(max_examples=20)
@given(models)
def test_margins_of_arrays_match_differences_of_predictions(case):
    X, fit, weights = np.c_[np.ones(120), case.X], case.fit, case.weights * case.repeats

    def effects(params):
        return np.average(case.family.link.inverse_derivative(X @ params + case.offset), weights=weights) * params[1:]

    steps = 1e-5 * np.diag(fit.bse)
    gradients = np.array([effects(fit.params + step) - effects(fit.params - step) for step in steps]).T / (
        2e-5 * fit.bse
    )
    table = fit.margins()
    assert_allclose(table["effect"], effects(fit.params), rtol=1e-8)
    assert_allclose(table["se"] ** 2, (gradients @ fit.cov_params() @ gradients.T).diagonal(), rtol=1e-5)


@pytest.mark.parametrize("robust", [False, True])
def test_margins_follow_transforms_interactions_and_exposure(robust):
    formula = "claims ~ age + I(age^2) + log(value) + years + young + age:young"
    fit = gf.glm(formula, TABLE, gf.Poisson(), exposure="years", freq_weights="copies")
    fit = fit.robust() if robust else fit
    age, value, years, young = (TABLE[name].to_numpy(float) for name in ("age", "value", "years", "young"))

    def mean(b, young=young):
        return years * np.exp(
            b[0] + b[1] * age + b[2] * age**2 + b[3] * np.log(value) + b[4] * years + (b[5] + b[6] * age) * young
        )

    effects = {
        "age": lambda b: mean(b) * (b[1] + 2 * b[2] * age + b[6] * young),
        "value": lambda b: mean(b) * b[3] / value,
        "years": lambda b: mean(b) * (b[4] + 1 / years),
        "young": lambda b: mean(b, 1) - mean(b, 0),
    }
    table = fit.margins()
    assert list(table.index) == list(effects) and list(table["contrast"]) == ["slope"] * 3 + ["True - False"]
    for name, effect in effects.items():
        want = delta_method(lambda b, effect=effect: np.average(effect(b), weights=TABLE["copies"]), fit)
        assert_allclose(table.loc[name, ["effect", "se"]].astype(float), want, rtol=1e-6)


def test_factors_are_compared_with_their_base_and_classes_by_a_unit_step():
    fit = gf.glm("claims ~ C(area, base='b') * C(band) + C(age > 50)", TABLE, gf.Poisson(), exposure=TABLE["years"])

    def mean(**changed):
        return fit.predict(TABLE.assign(**changed), exposure=TABLE["years"]).mean()

    want = [mean(area=level) - mean(area="b") for level in "ac"] + [mean(band=k) - mean(band=1) for k in (2, 3)]
    table = fit.margins()
    assert list(table["contrast"]) == ["a - b", "c - b", "2 - 1", "3 - 1", "+1"]
    assert_allclose(table["effect"], [*want, mean(age=TABLE["age"] + 1) - mean()])
    assert_allclose(fit.margins(["band"])["se"], table.loc["band", "se"])


def test_margins_do_not_depend_on_how_a_curve_is_written_or_the_rows_are_cut():
    table = policies(70_000)
    formulas = "age + I(age^2) + I(age^3)", "poly(age, 3)", "bs(age, df=3)"
    raw, *others = (gf.glm(f"claims ~ {terms}", table, gf.Poisson()).margins()[["effect", "se"]] for terms in formulas)
    for other in others:
        assert_allclose(other, raw, rtol=1e-6)


def test_a_data_frame_has_the_margins_of_its_formula():
    fit = gf.fit(TABLE[["age", "area"]], TABLE["claims"], gf.Poisson())
    pd.testing.assert_frame_equal(fit.margins(), gf.glm("claims ~ age + area", TABLE, gf.Poisson()).margins())


@pytest.mark.parametrize(
    ("terms", "name", "reason"),
    [
        ("age + double", "age", "cannot tell"),
        ("log(age) + log(double)", "age", "cannot tell"),
        ("area + copy", "area", "cannot tell"),
        ("C(age // 10)", "age", "cannot tell"),
        ("sqrt(copies)", "copies", "no slope"),
        ("I(band >= 2)", "band", "no slope"),
    ],
)
def test_an_effect_that_does_not_exist_is_nan(terms, name, reason):
    table = TABLE.assign(double=2 * TABLE["age"], copy=TABLE["area"])
    fit = quietly(gf.glm, f"claims ~ value + {terms}", table, gf.Poisson())
    with pytest.warns(UserWarning, match=reason):
        assert fit.margins(name)["effect"].isna().all()
    assert np.isfinite(fit.margins("value")["se"]).all()


def test_a_level_that_gives_some_rows_no_valid_mean_has_no_effect():
    table = {"g": list("aaabbb"), "x": [0, 1, 2, 8, 9, 10], "y": [9, 6, 3, 9, 6, 3]}
    with pytest.warns(UserWarning, match="no valid mean"):
        assert gf.glm("y ~ g + x", table, gf.Poisson("identity")).margins()["effect"].isna().tolist() == [True, False]


def test_margins_have_no_errors_where_wald_tests_fail():
    assert zero_cell()[2].margins()["se"].isna().tolist() == [False, True]
    assert on_the_edge()[2].margins()["se"].isna().all()
    with pytest.raises(ValueError, match="no variable 'x3'"):
        zero_cell()[2].margins("x3")


def test_margins_notice_a_changed_column_that_the_design_had_copied():
    table = {name: TABLE[name].to_numpy(copy=True) for name in ("claims", "age")}
    fit = gf.glm("claims ~ log(age)", table, gf.Poisson())
    table["age"] += 1
    with pytest.raises(ValueError, match="changed since the fit"):
        fit.margins()


@pytest.mark.parametrize("terms", ["C(area, base='b')", "C(area, contr.sum)", "0 + area"])
@pytest.mark.parametrize("as_offset", [False, True])
def test_relativities_of_one_factor_are_ratios_of_observed_rates(terms, as_offset):
    formula = f"claims ~ {terms}" + " + offset(log(years))" * as_offset
    fit = gf.glm(formula, TABLE, gf.Poisson(), exposure=None if as_offset else "years")
    table, totals = fit.relativities().loc[terms.removeprefix("0 + ")], TABLE.groupby("area")[["claims", "years"]].sum()
    rates = totals["claims"] / totals["years"]
    assert_allclose(table["relativity"] / table.loc["b", "relativity"], rates / rates["b"])
    assert_allclose(table["exposure"], totals["years"])
    assert table["base"].tolist() == [False, "base" in terms, False]
    if "base" in terms:
        half = 1.959963985 * np.sqrt(1 / totals["claims"] + 1 / totals.loc["b", "claims"]) * [1, 0, 1]
        assert_allclose(table["upper"], table["relativity"] * np.exp(half))


def test_relativities_list_every_term_and_outlive_the_rows():
    fit = gf.glm("claims ~ area * young + age", TABLE, gf.Poisson(), exposure="years")
    table = fit.relativities(method="profile")
    assert_allclose(table.loc[~table["base"], ["lower", "upper"]], np.exp(fit.conf_int(method="profile")))
    cell = TABLE.query("area == 'c' and young")["years"].sum()
    assert_allclose(table["exposure"].iloc[[0, -3, -1]], [TABLE["years"].sum(), np.nan, cell])
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(fit)).relativities(), fit.relativities().drop(columns="exposure")
    )
    with pytest.raises(ValueError, match="log or logit"):
        gf.glm("claims ~ age", TABLE, gf.Gaussian()).relativities()


def test_a_unit_step_leaves_a_row_at_the_last_cut_where_it_is():
    fit = gf.glm("claims ~ pd.cut(band, [0, 1, 3])", TABLE, gf.Poisson())
    first = TABLE["band"] == 1
    want = first.mean() * (TABLE["claims"][~first].mean() - TABLE["claims"][first].mean())
    assert_allclose(fit.margins()["effect"], want)


@pytest.mark.parametrize("largest", [1e3, 1e6, 1e10])
@pytest.mark.parametrize("shift", [1, 0.01])
def test_a_shifted_log_has_a_slope_beside_large_values(largest, shift):
    rng = np.random.default_rng(0)
    v = np.where(rng.random(300) < 0.4, 0, largest ** rng.random(300))
    fit = gf.glm(f"y ~ log(v + {shift})", {"v": v, "y": rng.poisson((v + shift) ** 0.1)}, gf.Poisson())
    (_, slope), rates = fit.params, fit.fittedvalues / (v + shift)
    gradient = np.array([slope * rates.mean(), (rates * (1 + slope * np.log(v + shift))).mean()])
    want = slope * rates.mean(), np.sqrt(gradient @ fit.cov_params() @ gradient)
    assert_allclose(fit.margins().loc["v", ["effect", "se"]].tolist(), want, rtol=1e-5)


@pytest.mark.parametrize(
    "term", ["bs(age, df=5)", "cr(age, df=4)", "cr(log(age), df=3, constraints='center')", "poly(age, 3)"]
)
def test_a_curve_is_a_ratio_of_predictions_to_that_at_its_base(term):
    table = policies(900)
    fit = quietly(gf.glm, f"claims ~ area + {term}", table, gf.Poisson(), exposure="years")  # cr() spans the intercept
    rating = fit.relativities()
    curve = rating.loc[rating.index[-1][0]]
    ages = curve.index.to_numpy(float)
    assert 4 <= len(ages) <= 16 and table["age"].min() <= ages[0] and ages[-1] <= table["age"].max()
    band, base = fit.predict_interval({"area": "a", "age": ages, "years": 1}), curve["base"].argmax()
    assert_allclose(curve["relativity"], band.mean / band.mean[base])
    assert_allclose(rating.iloc[0, :3].tolist(), [band.mean[base], band.lower[base], band.upper[base]])
    assert curve.iloc[base, :3].tolist() == [1, 1, 1]
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).relativities(), rating.drop(columns="exposure"))


def test_a_curves_limits_are_those_of_a_model_with_that_ratio_for_a_coefficient():
    table = policies(900)
    fit = gf.glm("claims ~ poly(age, 2)", table, gf.QuasiPoisson())
    curve = fit.relativities(at={"age": [40, 60]}).loc["poly(age, 2)"]
    same = gf.glm("claims ~ I((age - 40) / 20) + I((age - 40) * (age - 60))", table, gf.QuasiPoisson())
    assert_allclose(curve[["lower", "upper"]], [[1, 1], np.exp(same.conf_int().iloc[1])], rtol=1e-6)
    assert fit.relativities(at={"age": 33}).query("base").index.tolist() == [("poly(age, 2)", 33)]
    with pytest.raises(ValueError, match="in no spline"):
        fit.relativities(at={"area": 1})
    with pytest.warns(UserWarning, match="no profile limits"):
        assert fit.relativities(method="profile").query("not base")["lower"].isna().all()


def test_a_table_with_a_curve_for_each_level_multiplies_up_to_the_predictions():
    fit = gf.glm("claims ~ area * bs(age, df=4)", policies(900), gf.Poisson())
    rating, spline = fit.relativities(at={"age": [40, 25]})["relativity"], "bs(age, df=4)"
    parts = [("Intercept", ""), ("area", "c"), (spline, 25), (f"area:{spline}", "age = 25, area = c")]
    assert_allclose(rating[parts].prod(), fit.predict({"area": "c", "age": 25}))


@pytest.mark.parametrize("argument", ["exposure", "weights", "freq_weights", "offset"])
@pytest.mark.parametrize("change", [lambda values: 12 * values, np.flip], ids=["scaled", "reversed"])
def test_a_changed_array_is_noticed(argument, change):
    table = {"y": [1, 3, 6, 10], "g": list("aabb"), "w": np.array([1.0, 2, 3, 5])}
    fit = gf.glm("y ~ g", table, gf.Poisson(), **{argument: "w"})
    table["w"][:] = change(table["w"]).copy()
    with pytest.raises(ValueError, match="changed since the fit"):
        fit.relativities()


def test_changes_that_leave_the_deviance_alone_are_noticed():
    table = {"y": [1, 3], "x": np.array([1.0, 2]), "w": np.array([1.0, 2])}
    exact, logged = (gf.glm("y ~ log(x)", table, gf.Poisson(), weights=weights) for weights in ("w", None))
    table["w"] *= 2
    table["x"] += 1
    for call in (exact.relativities, logged.margins, lambda: logged.plot_effect("x")):
        with pytest.raises(ValueError, match="changed since the fit"):
            call()
