"""What is built on a fit with random effects: tests, intervals, predictions, draws and tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import glmfast as gf
from tests.mixed.cases import GAUSSIAN, POISSON, dense_effects, linear_fit, one_way, table


def test_a_balanced_layout_has_the_tests_of_the_analysis_of_variance():
    rows = one_way()
    fit, means = gf.glm("y ~ treated + dose + (1 | g)", rows, GAUSSIAN), rows.groupby("g").mean()
    between, within = stats.linregress(means.treated, means.y), gf.glm("y ~ C(g) + dose", rows, GAUSSIAN)
    assert_allclose(fit.df_tests[["treated", "dose"]], [4, 23], rtol=1e-3)
    assert_allclose(fit.pvalues[["treated", "dose"]], [between.pvalue, within.pvalues["dose"]], rtol=1e-3)
    assert_allclose(fit.drop1(test="F").pvalue, fit.pvalues[1:], rtol=1e-9)
    assert_allclose(fit.wald_test("treated").df_resid, 4, rtol=1e-3)
    joint = gf.glm("y ~ C(dose) + (1 | g)", rows, GAUSSIAN).wald_test("C(dose)")
    assert_allclose([joint.df, joint.df_resid], [4, 20], rtol=1e-3)


@pytest.mark.parametrize("spread", [1.0, 0.0])
@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
def test_an_interval_for_a_variance_ends_where_its_profile_has_fallen(spread):
    rows = one_way(spread=spread, seed=2)
    fit, same = gf.glm("y ~ 1 + (1 | g)", rows, GAUSSIAN), np.equal.outer(*[rows.g.to_numpy()] * 2)

    def fall(deviation):
        def loss(t):
            return -linear_fit(rows.y, np.ones((30, 1)), deviation**2 * same + np.exp(t) * np.eye(30), True)[0]

        return 2 * (fit.llf + optimize.minimize_scalar(loss, (-1, 0)).fun)

    _, lower, upper = fit.variance_intervals().loc["g", "sd(Intercept)"]
    assert_allclose(fall(upper), stats.chi2.ppf(0.95, 1), rtol=1e-3)
    assert_allclose(fall(lower), min(fall(0), stats.chi2.ppf(0.95, 1)), rtol=1e-3, atol=1e-6)
    assert (lower == 0) == (spread == 0)


def test_profiles_of_correlations_and_coefficients():
    rows = table(POISSON, 0, 25, slope=0.4, centre=1.0)
    fit = gf.glm("y ~ x + (1 + x | g)", rows, POISSON)
    limits = fit.variance_intervals()
    assert list(limits.loc["g"].index) == ["sd(Intercept)", "sd(x)", "cor(Intercept, x)"]
    assert ((limits.lower < limits.estimate) & (limits.estimate < limits.upper)).all()
    for slope in fit.conf_int(method="profile", names="x").iloc[0]:
        held = gf.glm("y ~ 1 + (1 + x | g)", rows, POISSON, offset=slope * rows.x)
        assert_allclose(2 * (fit.llf - held.llf), stats.chi2.ppf(0.95, 1), rtol=1e-3)
    at_zero = 2 * (fit.llf - gf.glm("y ~ x + (1 | g)", rows, POISSON, nodes=1).llf)
    assert (limits.lower.iloc[1] > 0) == (at_zero > stats.chi2.ppf(0.95, 1))


def test_a_variance_of_zero_is_a_result():
    rows = one_way().assign(y=lambda rows: rows.y - rows.groupby("g").y.transform("mean"))
    with pytest.warns(gf.BoundaryWarning, match="variance of zero"):
        fit = gf.glm("y ~ dose + (1 | g)", rows, GAUSSIAN)
    plain = gf.glm("y ~ dose", rows, GAUSSIAN)
    assert fit.converged and fit.variances["g"].iloc[0, 0] == 0 and not fit.effects["g"].any(axis=None)
    assert_allclose([fit.bse, fit.pvalues], [plain.bse, plain.pvalues], rtol=1e-7)
    assert fit.lr_test(plain).pvalue == 1


def test_likelihood_ratios_allow_for_the_boundary_and_use_one_approximation():
    rows = table(POISSON, 0, 25, slope=0.25, spread=0.25, centre=1.0)
    plain, scalar, slopes = (gf.glm(f"y ~ x{terms}", rows, POISSON) for terms in ("", " + (1 | g)", " + (x | g)"))
    assert_allclose(scalar.lr_test(plain).pvalue, stats.chi2.sf(2 * (scalar.llf - plain.llf), 1) / 2)
    statistic = 2 * (slopes.llf - gf.glm("y ~ x + (1 | g)", rows, POISSON, nodes=1).llf)
    result = scalar.lr_test(slopes)
    assert_allclose(
        [result.statistic, result.df, result.pvalue], [statistic, 2, stats.chi2.sf(statistic, [1, 2]).mean()]
    )
    with pytest.raises(ValueError, match="Neither fit"):
        slopes.lr_test(gf.glm("y ~ x + (1 | g:h)", rows, POISSON))


def test_fixed_parts_are_compared_by_maximum_likelihood():
    rows = table(GAUSSIAN)
    formulas = "y ~ 1 + (1 | g)", "y ~ x + (1 | g)"
    (small, large), by_ml = ([gf.glm(each, rows, GAUSSIAN, reml=reml) for each in formulas] for reml in (True, False))
    statistics = (
        large.lr_test(small).statistic,
        *(each.chi2["x"] for each in (large.drop1(), large.anova(), small.add1("x"))),
    )
    assert_allclose(statistics, 2 * (by_ml[1].llf - by_ml[0].llf), rtol=1e-7)
    assert_allclose(gf.compare(small, large)[["llf", "df"]], [[by_ml[0].llf, 3], [by_ml[1].llf, 4]])
    with pytest.raises(ValueError, match="reml=False"):
        pickle.loads(pickle.dumps(large)).lr_test(small)


def test_predictions_use_a_known_level_and_nothing_for_a_new_one():
    rows = table(gf.Binomial(), 0, 30, 15, spread=1.5, slope=1.0)
    fit, new = gf.glm("y ~ x + (x | g)", rows, gf.Binomial()), pd.DataFrame({"x": 0.5, "g": [3, 999]})
    fixed, spread = fit.params @ [1, 0.5], np.sqrt([1, 0.5] @ fit.variances["g"].to_numpy() @ [1, 0.5])
    assert_allclose(fit.predict(new, scale="link"), [fixed + fit.effects["g"].loc[3] @ [1, 0.5], fixed])
    assert_allclose(fit.predict(rows), fit.fittedvalues)
    assert_allclose(fit.predict(new[["x"]], effects="none"), special.expit(fixed))
    average = integrate.quad(lambda z: special.expit(fixed + spread * z) * stats.norm.pdf(z), -9, 9)[0]
    assert_allclose(fit.predict(new, effects="average"), average, rtol=1e-9)


@pytest.mark.parametrize("terms", ["(x | g)", "(1 | g) + (x || h)"])
@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
def test_intervals_have_the_error_of_prediction_of_the_mixed_model_equations(terms):
    rows = table(GAUSSIAN, 1, slope=0.4, crossed=0.6)
    fit = gf.glm(f"y ~ x + {terms}", rows, GAUSSIAN)
    (Z, G), X = dense_effects(fit, rows), np.c_[np.ones(len(rows)), rows.x]
    shrink = Z @ G @ Z.T @ np.linalg.inv(Z @ G @ Z.T + fit.dispersion * np.eye(len(rows)))
    net = X - shrink @ X
    variance = net @ fit.cov_params().to_numpy() @ net.T + fit.dispersion * shrink
    assert_allclose(fit.predict_interval(rows).eta_se ** 2, variance.diagonal(), rtol=1e-6)
    typical = (X @ fit.cov_params().to_numpy() * X).sum(axis=1)
    assert_allclose(fit.predict_interval(rows, effects="none").eta_se ** 2, typical)
    assert_allclose(fit.predict_interval(rows.assign(g=-1, h=-1)).eta_se ** 2, typical + (Z @ G * Z).sum(axis=1))


def test_draws_have_new_effects_unless_the_known_ones_are_asked_for():
    rows = one_way()
    fit = gf.glm("y ~ 1 + (1 | g)", rows, GAUSSIAN)
    between = fit.variances["g"].iloc[0, 0]
    expected = [[between + fit.dispersion, between, 0]]
    assert_allclose(np.cov(fit.simulate(2000, seed=0))[:1, [0, 1, 29]], expected, atol=0.1 * expected[0][0])
    assert_allclose(fit.simulate(2000, seed=0, effects="known").mean(axis=1), fit.fittedvalues, atol=0.1)


def test_relativities_show_shrunken_levels():
    rows = table(POISSON)
    fit = gf.glm("y ~ x + (1 | g)", rows, POISSON, exposure="w")
    levels = fit.relativities().loc["g"]
    assert_allclose(levels.relativity, np.exp(fit.effects["g"].Intercept))
    assert_allclose(np.log(levels.upper / levels.relativity), stats.norm.ppf(0.975) * fit.effect_errors["g"].Intercept)
    assert_allclose(levels.exposure, rows.groupby("g").w.sum())


def test_the_summary_and_the_plot_show_the_random_part():
    fit = gf.glm("y ~ x + (x | g)", table(POISSON, 0, 25, slope=0.4, centre=1.0), POISSON)
    for text in (str(fit.summary()), fit.summary().to_html()):
        assert "Laplace" in text and "Corr." in text and f"{fit.variances['g'].iloc[0, 0] ** 0.5:.3f}"[:-1] in text
    figure = fit.plot_caterpillar()
    assert [ax.get_title() for ax in figure.axes] == ["Intercept", "x"]
    assert_allclose(figure.axes[0].lines[-1].get_xdata(), np.sort(fit.effects["g"].Intercept))
    pytest.importorskip("matplotlib.pyplot").close(figure)


@pytest.mark.filterwarnings("ignore::glmfast.BoundaryWarning")
def test_intervals_allow_for_levels_that_no_training_row_joins():
    rows = table(GAUSSIAN, 1, slope=0.4, crossed=0.6)
    rows = rows[(rows.g + rows.h) % 3 > 0].reset_index(drop=True)
    fit, new = gf.glm("y ~ x + (x | g) + (x || h)", rows, GAUSSIAN), rows.assign(h=np.roll(rows.h, 7))
    (Z, G), Z_new, X = dense_effects(fit, rows), dense_effects(fit, new)[0], np.c_[np.ones(len(rows)), rows.x]
    gain = G @ Z.T @ np.linalg.inv(Z @ G @ Z.T + fit.dispersion * np.eye(len(rows)))
    net = X - Z_new @ gain @ X
    variance = net @ fit.cov_params().to_numpy() @ net.T + Z_new @ (G - gain @ Z @ G) @ Z_new.T
    assert ((new.g + new.h) % 3 == 0).any()
    assert_allclose(fit.predict_interval(new).eta_se ** 2, variance.diagonal(), rtol=1e-6)
