import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from scipy import stats

import glmfast as gf
from tests.clotting import TABLE
from tests.inference.cases import models, on_the_edge, quietly, refit, simulate, zero_cell

CLOTTING = gf.glm("time ~ lot * log(conc)", TABLE, gf.Gamma())


@settings(max_examples=25)
@given(models)
def test_the_tables_hold_the_deviances_of_separate_fits(case):
    fit, anova, drop1 = case.fit, case.fit.anova(), case.fit.drop1()
    growing = [refit(case, case.X[:, :k]).deviance for k in range(4)]
    assert_allclose(anova["deviance"], -np.diff(growing), atol=1e-6 * fit.dispersion)
    assert_allclose(anova["residual_deviance"], growing[1:])
    reduced = [refit(case, np.delete(case.X, j, axis=1)) for j in range(3)]
    assert_allclose(drop1["deviance"], [each.deviance for each in reduced])
    law = stats.chi2(1) if case.family.fixed_dispersion else stats.f(1, fit.df_resid)
    assert_allclose(drop1["pvalue"], law.sf((drop1["deviance"] - fit.deviance) / fit.dispersion), rtol=1e-9)
    assert_allclose([each.lr_test(fit).pvalue for each in reduced], drop1["pvalue"], rtol=1e-4)


def test_in_a_linear_model_every_test_is_the_classical_f():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.repeat(list("abcd"), 6), "y": rng.normal(size=24)})
    fit, want = gf.glm("y ~ g", table, gf.Gaussian()), stats.f_oneway(*table["y"].to_numpy().reshape(4, 6))
    for test in (fit.wald_test("g"), fit.lr_test(gf.glm("y ~ 1", table, gf.Gaussian()))):
        assert_allclose(test, [want.statistic, 3, 20, want.pvalue])
    for each in (fit.anova(), fit.drop1()):
        assert_allclose(each.loc["g", ["F", "pvalue"]], want)
    assert_allclose(fit.drop1(test="chi2")["chi2"], 3 * want.statistic)


def test_a_term_that_an_aliased_one_can_replace_has_no_degrees_of_freedom():
    case = simulate(gf.Poisson(), 0)
    fit = quietly(refit, case, np.c_[case.X, 2 * case.X[:, 0]])
    assert list(fit.drop1()["df"]) == [0, 1, 1, 0] and list(fit.anova()["df"]) == [1, 1, 1, 0]
    assert_allclose(fit.drop1()["pvalue"], [np.nan, *case.fit.drop1()["pvalue"][1:], np.nan], rtol=1e-5)
    with pytest.raises(ValueError, match="x4, which is aliased"):
        fit.wald_test("x4")


def test_likelihood_ratios_hold_where_wald_tests_do_not():
    X, y, separated = zero_cell()
    assert_allclose(separated.drop1().loc["x2", "deviance"], gf.fit(X[:, 0], y, gf.Poisson()).deviance)
    assert_allclose(separated.wald_test("x1").pvalue, separated.pvalues[1])
    with pytest.raises(ValueError, match="no finite estimate"):
        separated.wald_test("x2")
    edge = on_the_edge()[2]
    g_test = stats.chi2_contingency([[4, 6], [10, 0]], correction=False, lambda_="log-likelihood")
    assert_allclose(edge.anova()["chi2"], g_test.statistic, rtol=1e-7)
    with pytest.raises(ValueError, match="edge of the valid range"):
        edge.wald_test("x1")


def test_a_reduced_model_with_no_valid_mean_has_no_deviance():
    fit = gf.fit([1.0, 2, 3, 4], [2.0, 1, 0.8, 0.4], gf.Gamma(), intercept=False)
    assert fit.drop1()[["deviance", "pvalue"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("hypothesis", "value"),
    [
        ("lot[T.two] = 2 * log(conc), lot[T.two]:log(conc) = 0.01", 0),
        (["`lot[T.two]` - 2*log(conc) = 0", "100 * lot[T.two]:log(conc) = 1"], 0),
        ([{"lot[T.two]": 1, "log(conc)": -2}, "lot:log(conc)"], [0, 0.01]),
        ([[0, 1, -2, 0], [0, 0, 0, 1], [0, 1, -2, 1]], [0, 0.01, 0.01]),
        (pd.DataFrame({"lot[T.two]:log(conc)": [0, 1], "log(conc)": [-2, 0], "lot[T.two]": [1, 0]}), [0, 0.01]),
    ],
)
def test_each_spelling_of_the_constraints_gives_the_same_test(hypothesis, value):
    R = np.array([[0, 1, -2, 0], [0, 0, 0, 1]])
    gap = R @ CLOTTING.params - [0, 0.01]
    chi2 = gap @ np.linalg.solve(R @ CLOTTING.cov_params().to_numpy() @ R.T, gap)
    assert_allclose(CLOTTING.wald_test(hypothesis, value), [chi2 / 2, 2, 14, stats.f(2, 14).sf(chi2 / 2)], rtol=1e-8)


def test_a_joint_test_of_ill_conditioned_columns_keeps_its_digits():
    rng = np.random.default_rng(0)
    year, y = rng.uniform(2000, 2020, 200), rng.poisson(5, 200)
    raw, centred = (gf.fit(x[:, None] ** [1, 2, 3], y, gf.Poisson()) for x in (year, year - 2010))
    names = ["x1", "x2", "x3"]
    assert_allclose(raw.wald_test(names).statistic, centred.wald_test(names).statistic, rtol=1e-5)
    assert_allclose(raw.anova()["deviance"], centred.anova()["deviance"], rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("lots",), "The terms are lot, log"),
        (("Intercept * log(conc) = 1",), "linear equation"),
        (({"conc": 1},), "no coefficient 'conc'"),
        (([1, 0, 0],), "4 finite numbers"),
        (([0, 0, 0, 0],), "constrains no coefficient"),
        (("Intercept = 1, Intercept = 2",), "contradict"),
        (("Intercept = 1", 2), "leave value out"),
        (("lot", [1, 2]), "one for each of the 1 constraints"),
    ],
)
def test_a_bad_hypothesis_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        CLOTTING.wald_test(*arguments)


def test_two_clusters_cannot_test_three_constraints():
    with pytest.raises(ValueError, match="too few clusters"):
        simulate(gf.Poisson(), 0).fit.robust(cluster=np.arange(120) % 2).wald_test(["x1", "x2", "x3"])


def test_nesting_is_judged_by_the_span_and_not_by_the_names():
    def glm(formula, family=CLOTTING.family, table=TABLE):
        return gf.glm(formula, table, family)

    assert glm("time ~ log(conc) + offset(0.001 * (lot == 'two'))").lr_test(CLOTTING).df == 2
    assert glm("time ~ conc").lr_test(glm("time ~ C(conc)")).df == 7
    for formula in ("time ~ conc", "time ~ lot + offset(conc / 1000)", "time ~ log(conc) * lot"):
        with pytest.raises(ValueError, match="special case"):
            CLOTTING.lr_test(glm(formula))
    with pytest.raises(ValueError, match="share a family"):
        CLOTTING.lr_test(glm("time ~ lot", gf.Gamma("log")))
    with pytest.raises(ValueError, match="different responses"):
        CLOTTING.lr_test(glm("time ~ lot", table=TABLE | {"time": TABLE["time"] + 1}))


def test_fits_with_estimated_shapes_are_compared_by_likelihood():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + 0.3 * X[:, 1])))
    small, large = (gf.fit(X[:, :k], y, gf.NegativeBinomial()) for k in (1, 2))
    llf = [stats.nbinom.logpmf(y, (t := f.family.theta), t / (t + f.fittedvalues)).sum() for f in (small, large)]
    assert_allclose(large.lr_test(small).statistic, 2 * (llf[1] - llf[0]))


def test_an_unfinished_fit_has_no_likelihood_ratios():
    fit = quietly(refit, case := simulate(gf.Poisson(), 0), case.X, max_iter=1)
    with pytest.raises(ValueError, match="did not converge"):
        fit.drop1()
