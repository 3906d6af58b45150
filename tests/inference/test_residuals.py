import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import glmfast as gf
from tests.inference.cases import FAMILIES, models, on_the_edge, quietly, simulate, written_out, zero_cell

NEEDING_ROWS = {
    "residuals": lambda fit: fit.residuals(),
    "leverage": lambda fit: fit.leverage(),
    "cooks_distance": lambda fit: fit.cooks_distance(),
    "robust": lambda fit: fit.robust(),
    "cluster": lambda fit: fit.robust(cluster=np.arange(120) % 7),
    "anova": lambda fit: fit.anova(),
    "drop1": lambda fit: fit.drop1(),
    "profile": lambda fit: fit.conf_int(method="profile"),
    "margins": lambda fit: fit.margins(),
    "plot": lambda fit: fit.plot(),
    "plot_effect": lambda fit: fit.plot_effect("x1"),
}


@settings(max_examples=30)
@given(models)
def test_each_figure_is_that_of_the_rows_written_out(case):
    fit, want = case.fit, written_out(case)
    for kind in ("response", "working", "pearson"):
        assert_allclose(fit.residuals(kind)[want.rows], getattr(want, kind), rtol=1e-7, atol=1e-9)
    assert_allclose(fit.leverage()[want.rows], want.leverage, rtol=1e-6)
    standardised = want.pearson / np.sqrt(fit.dispersion * (1 - want.leverage))
    assert_allclose(fit.residuals("standardized_pearson")[want.rows], standardised, rtol=1e-6, atol=1e-9)
    cooks = standardised**2 * want.leverage / (1 - want.leverage) / 4
    assert_allclose(fit.cooks_distance()[want.rows], cooks, rtol=1e-5, atol=1e-15)
    deviance = fit.residuals()[want.rows]
    assert_allclose(deviance @ deviance, fit.deviance)
    assert_array_equal(np.sign(deviance), np.sign(want.response))
    assert_allclose(fit.residuals("standardised")[want.rows], deviance * standardised / want.pearson, rtol=1e-6)


def test_an_absent_row_has_no_influence_whatever_it_holds():
    case = simulate(gf.Gamma(), 0)
    X, y = case.X.copy(), case.y.copy()
    X[0, 0], y[1] = 1e6, np.nan
    fit = gf.fit(X, y, case.family, weights=case.weights, freq_weights=case.repeats, offset=case.offset)
    for values in (fit.residuals(), fit.residuals("pearson"), fit.leverage(), fit.cooks_distance()):
        assert_array_equal(values[:3], 0)
    assert np.isnan(fit.residuals("quantile")[:3]).all() and np.isnan(fit.residuals("standardised")[:3]).all()
    assert_allclose(fit.robust().bse, case.fit.robust().bse, rtol=1e-6)
    assert_allclose(fit.margins()["se"], case.fit.margins()["se"], rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_quantile_residuals_are_standard_normal_under_a_right_model(family):
    assert stats.kstest(simulate(family, 1, 3000).fit.residuals("quantile")[3:], "norm").pvalue > 0.01


def test_quantile_residuals_follow_the_seed_and_not_the_threads():
    y = np.random.default_rng(0).poisson(2, 100_000)
    one, two = (gf.fit(np.arange(len(y)) % 5, y, gf.Poisson(), threads=threads) for threads in (1, 2))
    assert_array_equal(one.residuals("quantile", seed=3), two.residuals("quantile", seed=3))
    assert not np.array_equal(one.residuals("quantile", seed=3), one.residuals("quantile", seed=4))
    assert abs(np.corrcoef(one.residuals("quantile")[:-1], one.residuals("quantile")[1:])[0, 1]) < 0.015


def test_a_far_outlier_keeps_a_finite_quantile_residual():
    y = np.r_[np.ones(999), 40]
    fit = gf.fit(np.empty((1000, 0)), y, gf.Poisson())
    tails = [float(mpmath.gammainc(k, 0, y.mean(), regularized=True)) for k in (40, 41)]
    assert stats.norm.isf(tails[0]) < fit.residuals("quantile")[-1] < stats.norm.isf(tails[1])


def test_quantile_residuals_of_single_precision_proportions():
    y, trials = np.array([1, 1, 2, 0, 1]) / 3, np.full(5, 3)
    single, double = (gf.fit(np.arange(5), each, gf.Binomial(), weights=trials) for each in (y.astype("f4"), y))
    assert_allclose(single.residuals("quantile"), double.residuals("quantile"), atol=1e-6)


def test_quantile_residuals_need_a_distribution():
    with pytest.raises(ValueError, match="no quantile residuals"):
        gf.fit([0, 1, 2, 3], [1, 3, 2, 6], gf.QuasiPoisson()).residuals("quantile")
    with pytest.raises(ValueError, match="whole numbers"):
        gf.fit([0, 1, 2, 3], [0.1, 0.3, 0.2, 0.6], gf.Binomial()).residuals("quantile")
    with pytest.raises(ValueError, match="kind must be one of"):
        gf.fit([0, 1, 2, 3], [1, 3, 2, 6], gf.Poisson()).residuals("anscombe")


def test_a_row_with_its_own_coefficient_has_leverage_one():
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.normal(size=50_000), np.arange(50_000) == 7], rng.poisson(3, 50_000) + 1
    fit = gf.fit(X, y, gf.Poisson())
    assert fit.leverage()[7] == 1
    assert np.flatnonzero(np.isnan(fit.cooks_distance())).tolist() == [7]
    with pytest.raises(ValueError, match=r"row 7.*HC1"):
        fit.robust("HC3")


def test_aliased_and_sparse_columns_change_nothing():
    case = simulate(gf.Poisson(), 2)
    plain = gf.fit(case.X, case.y, case.family)
    for X in (np.c_[case.X, case.X @ [1, 2, 3]], sparse.csr_array(case.X)):
        other = quietly(gf.fit, X, case.y, case.family)
        assert_allclose(other.cooks_distance(), plain.cooks_distance(), rtol=1e-6)
        assert_allclose(other.robust().bse[:4], plain.robust().bse, rtol=1e-6)


def test_separated_rows_leave_the_others_their_own_figures():
    X, y, fit = zero_cell()
    rest = gf.fit(X[:12, 0], y[:12], gf.Poisson())
    assert_allclose(fit.leverage(), np.r_[rest.leverage(), np.zeros(6)], atol=1e-8)
    assert_allclose(fit.residuals("working")[12:], -1)
    assert_allclose(fit.robust().bse, [*rest.robust().bse, np.nan], rtol=1e-6)


def test_a_fit_on_the_edge_has_residuals_but_no_sandwich():
    _, y, fit = on_the_edge()
    assert_allclose(fit.residuals("response"), y - np.repeat([0.4, 1], 10), atol=1e-7)
    with pytest.raises(ValueError, match="edge of the valid range"):
        fit.robust()


def test_wedderburns_deviance_residual_is_infinite_at_zero():
    fit = gf.fit([0, 1, 2, 3, 4], [0.1, 0, 0.3, 0.5, 0.4], gf.Quasi("mu^2(1-mu)^2", link="logit"))
    assert fit.residuals()[1] == -np.inf and np.isfinite(np.delete(fit.residuals(), 1)).all()
    assert np.isfinite(fit.conf_int(method="profile")).all() and 0 < fit.drop1()["pvalue"].item() < 1


@pytest.mark.parametrize("call", NEEDING_ROWS.values(), ids=NEEDING_ROWS)
def test_lost_or_changed_rows_are_refused(call):
    case = simulate(gf.Poisson(), 0)
    with pytest.raises(ValueError, match="saved or pickled"):
        call(pickle.loads(pickle.dumps(case.fit)))
    case.X[50, 0] += 1
    with pytest.raises(ValueError, match="changed since the fit"):
        call(case.fit)


@pytest.mark.parametrize("name", ["leverage", "cooks_distance", "robust", "cluster", "anova", "drop1", "profile"])
def test_a_lasso_refuses_what_does_not_hold_for_it(name):
    case = simulate(gf.Poisson(), 0)
    fit = gf.fit(case.X, case.y, case.family, penalty=gf.ElasticNet(0.01, 1))
    with pytest.raises(ValueError, match="shrunk and selected"):
        NEEDING_ROWS[name](fit)
    assert_allclose(fit.residuals() @ fit.residuals(), fit.deviance)
    assert fit.margins()["se"].isna().all() and fit.relativities()["upper"].isna().all()


@pytest.mark.parametrize("options", [{"penalty": gf.Firth()}, {"bounds": {"x1": (-9, 9)}}], ids=["Firth", "bounds"])
def test_refits_that_would_lose_a_penalty_or_bounds_are_refused(options):
    case = simulate(gf.Poisson(), 0)
    fit = gf.fit(case.X, case.y, case.family, **options)
    for call in (fit.anova, fit.drop1, lambda: case.fit.lr_test(fit)):
        with pytest.raises(ValueError, match="would not carry over"):
            call()
    assert_allclose(fit.wald_test("x1").pvalue, fit.pvalues[1])
