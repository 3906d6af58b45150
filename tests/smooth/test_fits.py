"""The criterion, shapes, awkward covariates and the other ways to give the same rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import glmfast as gf
from glmfast.data.arguments import Arguments
from glmfast.engine.options import Options
from glmfast.engine.problem import checked_problem
from glmfast.formula.training import prepare
from glmfast.smooth.criterion import Penalties
from glmfast.smooth.search import Search
from tests.smooth.tables import TABLE


def fitted(formula, family=None, table=TABLE, **options):
    return gf.glm(formula, table, family or gf.Gaussian(), **options)


def assert_same_curve(first, second, table=TABLE, atol=2e-3):
    one, other = first.predict_interval(table), second.predict_interval(table)
    assert_allclose((one.eta - other.eta) / one.eta_se, 0, atol=atol)
    assert_allclose(one.eta_se, other.eta_se, rtol=atol)


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("normal", gf.Gaussian()),
        ("count", gf.Poisson(link="sqrt")),
        ("event", gf.Binomial(link="cloglog")),
        ("amount", gf.Gamma(link="identity")),
        ("amount", gf.Weibull(2)),
        ("loss", gf.Tweedie(1.4)),
    ],
    ids=repr,
)
def test_the_gradient_is_that_of_the_criterion(response, family):
    training, options = prepare(f"{response} ~ s(w, k=4) + te(x, z, k=4)", TABLE, Arguments()), Options(tol=1e-10)
    penalties = Penalties.of(training.encoder.smooths, np.full(len(training.encoder.names), 300.0))
    search, position = (
        Search(checked_problem(training.source, family, options), penalties, options),
        np.array([1, 2, 0.5]),
    )
    differences = [
        (search.exact(position + step).value - search.exact(position - step).value) for step in np.eye(3) / 1e3
    ]
    assert_allclose(search.exact(position).gradient, np.multiply(differences, 500), rtol=1e-4, atol=1e-5)


def test_a_log_normal_fit_has_the_curve_of_a_gaussian_fit_to_the_logarithm():
    fit, plain = fitted("amount ~ s(x) + s(z)", gf.LogNormal()), fitted("log(amount) ~ s(x) + s(z)")
    assert_allclose(fit.smooths["edf"], plain.smooths["edf"], atol=0.01)
    assert_allclose(fit.linear_predictor, plain.fittedvalues + plain.dispersion / 2, atol=1e-3)


def test_a_family_and_link_written_in_python_give_the_compiled_fit():
    written = gf.Quasi(variance=lambda mu: mu, link="log")
    assert_same_curve(fitted("wide ~ s(x)", written), fitted("wide ~ s(x)", gf.QuasiPoisson()))


def test_frequencies_stand_for_repeated_rows():
    repeats = TABLE["w"] - 1
    formula, family = "amount ~ s(x) + te(z, site, k=4)", gf.Gamma(link="log")
    assert_same_curve(
        fitted(formula, family, freq_weights=repeats), fitted(formula, family, TABLE.loc[TABLE.index.repeat(repeats)])
    )


@pytest.mark.parametrize("change", ["1e9 + x", "x * 1e-100", "-x * 1e100"])
def test_the_units_of_a_covariate_change_nothing(change):
    assert_same_curve(fitted(f"count ~ s({change})", gf.Poisson()), fitted("count ~ s(x)", gf.Poisson()))


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_units_of_the_response_change_nothing(unit):
    scaled, plain = (
        fitted("normal ~ s(x) + s(z)", table=TABLE.assign(normal=TABLE["normal"] * each)) for each in (unit, 1)
    )
    assert_allclose(scaled.smooths, plain.smooths, rtol=1e-4)


def test_the_thread_count_changes_no_bit():
    table = pd.concat([TABLE] * 150, ignore_index=True)
    one, two = (fitted("count ~ g + s(x) + te(z, site)", gf.Poisson(), table, threads=count) for count in (1, 2))
    assert one.params.equals(two.params) and one.bse.equals(two.bse)


def test_two_absorbed_factors_give_nearly_the_fit_with_their_dummies():
    absorbed, dummies = (
        fitted(f"wide ~ z + s(x) {rest}", gf.NegativeBinomial()) for rest in ("| site + g", "+ C(site) + g")
    )
    assert_allclose(
        [absorbed.edf, absorbed.family.theta, absorbed.bse["z"]],
        [dummies.edf, dummies.family.theta, dummies.bse["z"]],
        rtol=1e-3,
    )
    assert_allclose(absorbed.fittedvalues, dummies.fittedvalues, rtol=1e-3)


def test_a_random_effect_beside_absorbed_ones_keeps_all_its_levels():
    absorbed, dummies = (fitted(f"normal ~ s(x) + (1 | site) {rest}") for rest in ("| g", "+ g"))
    assert_allclose(absorbed.effects["site"], dummies.effects["site"], atol=1e-4)
    assert_allclose(absorbed.variances["site"], dummies.variances["site"], rtol=1e-3)


def test_an_unseen_level_of_a_random_effect_can_have_none():
    fit, new = fitted("normal ~ s(x) + (1 | site)"), TABLE[:1]
    effect = fit.effects["site"].loc[new["site"], "Intercept"].to_numpy()
    assert_allclose(fit.predict(new.assign(site=7), unseen="base"), fit.predict(new) - effect)


@pytest.mark.parametrize(("shape", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_curve_keeps_its_shape_and_is_the_best_that_does(shape, sign):
    table = TABLE.assign(y=sign * (TABLE["normal"] + 2 * TABLE["x"]))
    fit, free = fitted(f"y ~ s(x, shape='{shape}')", table=table, start=np.arange(10)), fitted("y ~ s(x)", table=table)
    grid = {"x": np.linspace(-1, 2, 3001)}
    assert (sign * np.diff(fit.predict(grid))).min() > -1e-12 > (sign * np.diff(free.predict(grid))).min()
    X, ridge, rising = (
        np.asarray(fit.design_matrix(table)),
        fit.record.estimate.smoothing.ridge,
        fit.record.encoder.smooths[0].rising,
    )
    best = optimize.minimize(
        lambda b: np.square(table["y"] - X @ b).sum() + ridge @ b**2,
        np.zeros(10),
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda b: rising @ b[1:]},
        tol=1e-12,
    )
    assert_allclose(fit.params, best.x, atol=1e-5)
    assert 1 < fit.edf < free.edf


def test_a_shape_that_the_data_have_anyway_changes_nothing():
    table = TABLE.assign(y=TABLE["normal"] + 20 * TABLE["x"])
    assert_same_curve(fitted("y ~ s(x, shape='increasing')", table=table), fitted("y ~ s(x)", table=table), atol=1e-7)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_straight_line_stays_one(noise):
    x = np.repeat(np.linspace(0, 1, 50), 2)
    table = {"x": x, "y": 1 + 2 * x + noise * np.tile([-1, 1], 50)}
    fit = fitted("y ~ s(x)", table=table)
    assert_allclose(fit.smooths["edf"], 1, atol=1e-4)
    assert_allclose(fit.predict({"x": [-3, 0.5, 9]}), [-5, 2, 19], atol=1e-7)


def test_few_distinct_values_and_heavy_ties_get_the_knots_that_they_allow():
    table = TABLE.assign(tied=TABLE["z"].where(TABLE["z"] > 3, 0))
    fit = fitted("normal ~ s(w) + s(tied)", table=table)
    assert [len(term.columns) for term in fit.record.encoder.smooths] == [3, 9] and fit.converged


def test_a_cyclic_curve_wraps_with_the_period_that_is_given():
    fit, x = fitted("normal ~ s(x, bs='cc', knots=[0, 1])"), np.linspace(0, 1, 11)
    assert_allclose(fit.predict({"x": x - 3}), fit.predict({"x": x}), atol=1e-12)


def test_smooths_that_share_a_straight_line_give_no_warning():
    assert fitted("normal ~ g + s(x) + s(x, k=5, by=g)").smooths.index.tolist() == [
        "s(x)",
        *(f"s(x):g[{g}]" for g in "abc"),
    ]
    with pytest.warns(gf.AliasedWarning):
        assert_same_curve(fitted("normal ~ x + s(x)"), fitted("normal ~ s(x)"))


def test_a_separated_level_leaves_the_curve_of_the_other_rows():
    table, formula = (
        TABLE.assign(count=TABLE["count"] * (TABLE["g"] != "c")),
        "count ~ g + s(x, knots=[0, 0.3, 0.5, 0.7, 1])",
    )
    with pytest.warns(gf.SeparationWarning):
        fit = fitted(formula, gf.Poisson(), table)
    rest = table[table["g"] != "c"]
    assert_same_curve(fit, fitted(formula, gf.Poisson(), rest), rest)
    assert fit.fittedvalues[table["g"] == "c"].max() < 1e-9


def test_a_curve_that_separates_the_rows_is_reported():
    with pytest.warns(gf.ConvergenceWarning, match="smooths separate"):
        fitted("I(abs(x - 0.5) < 0.2) ~ s(x)", gf.Binomial())


def test_small_responses_with_zeros_are_not_taken_for_separated():
    assert fitted("I(loss / 1e9) ~ s(x)", gf.Tweedie(1.4)).converged


def test_every_mean_is_valid_on_the_edge():
    table = TABLE.assign(count=TABLE["count"] * (TABLE["x"] < 0.5))
    with pytest.warns(gf.BoundaryWarning):
        fit = fitted("count ~ s(x)", gf.Poisson(link="identity"), table)
    assert fit.converged and fit.fittedvalues.min() > 0 and fit.fittedvalues[table["x"] > 0.7].max() < 0.1


def test_counts_that_are_not_overdispersed_give_the_poisson_fit():
    with pytest.warns(gf.BoundaryWarning, match="not overdispersed"):
        assert_same_curve(fitted("event ~ s(x)", gf.NegativeBinomial()), fitted("event ~ s(x)", gf.Poisson()))


def test_the_callers_own_function_s_is_no_smooth():
    with warnings.catch_warnings(action="error"):
        assert fitted("normal ~ s(x)", context={"s": np.sqrt}).names == ("Intercept", "s(x)")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("normal ~ s(0 * x)", "is constant"),
        ("normal ~ te(x, event)", "second variable has only 2 distinct values"),
        ("normal ~ s(w, k=6)", "Use k=4"),
        ("normal ~ s(x, k=2)", "3 or more"),
        ("normal ~ s(x, k=30000)", "Ask for fewer"),
        ("normal ~ s(x, z)", "write te"),
        ("normal ~ s(x, 5)", "options go by name"),
        ("normal ~ s(g)", "needs numbers"),
        ("normal ~ s(x, bs='tp')", "'cr'"),
        ("normal ~ s(x, sp=1)", "no argument sp"),
        ("normal ~ s(x, by='g')", "without quotes"),
        ("normal ~ s(x, shape='convex')", "'increasing' or 'decreasing'"),
        ("normal ~ s(x, bs='cc', shape='increasing')", "not cyclic"),
        ("normal ~ te(x, z, k=[4, 4, 4])", "one for each"),
        ("normal ~ exp(s(x))", "whole term"),
        ("normal ~ s(x):s(z)", "write te"),
        ("normal ~ s(x) + s(x, k=5)", "same smooth twice"),
        ("normal ~ s(x) + (z | site)", r"Write \|\|"),
        ("normal ~ x + s(x, shape='increasing')", "another term has its straight line"),
        ("normal ~ s(x, shape='increasing') | site", "beside absorbed effects"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(ValueError, match=message):
        fitted(formula)


@pytest.mark.parametrize(
    "call",
    [
        lambda formula: fitted(formula, penalty=gf.ElasticNet(1, 0)),
        lambda formula: fitted(formula, bounds={"z": (0, None)}),
        lambda formula: gf.fit_path(formula, TABLE, gf.Gaussian()),
        lambda formula: gf.bayes_glm(formula, TABLE, gf.Gaussian()),
    ],
)
def test_no_other_way_of_fitting_leaves_a_smooth_unpenalised(call):
    with pytest.raises(ValueError, match="cannot be fitted this way"):
        call("normal ~ z + s(x)")
