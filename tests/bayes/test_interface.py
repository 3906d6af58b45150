"""Arguments, warnings, results and plots."""

import pickle
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import glmfast as gf
from glmfast import ImproperPosteriorWarning
from glmfast.api.inputs import prepare_arrays
from glmfast.bayes.expansion import moments
from glmfast.bayes.saturated import Saturated
from glmfast.data.arguments import Arguments
from glmfast.data.arrays import matrix_design
from glmfast.data.basis import plain_basis
from tests.bayes import exact
from tests.bayes.test_accuracy import simulate

matplotlib.use("Agg")
GAMMA = gf.Gamma("log")


@pytest.fixture
def table():
    rng = np.random.default_rng(31)
    x, group, years = rng.normal(size=90), np.tile(["a", "b", "c"], 30), rng.uniform(1, 3, 90)
    return pd.DataFrame({"y": rng.gamma(5, years * np.exp(x) / 5), "x": x, "group": group, "years": years})


@pytest.fixture
def pyplot():
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


def test_formula_and_arrays_agree(table):
    post = gf.bayes_glm("y ~ x + group", table, GAMMA, exposure="years")
    X = np.c_[table.x, table.group == "b", table.group == "c"]
    for design in (X, sparse.csr_array(X)):
        same = gf.bayes_fit(design, table.y.to_numpy(), GAMMA, offset=np.log(table.years.to_numpy()))
        assert_allclose(same.summary_fixed, post.summary_fixed, atol=1e-4)
        assert_allclose(same.predict(design[:3], offset=np.log(table.years[:3])), post.predict(table[:3]), rtol=2e-3)
    assert list(post.summary_fixed.columns) == ["mean", "sd", "0.025quant", "0.5quant", "0.975quant", "mode"]
    assert list(post.sample(3, seed=0).columns) == [*post.names, "precision"]
    assert isinstance(same.mean, np.ndarray) and list(post.mean.index) == list(post.names)
    assert_allclose(post.credible_interval(), post.summary_fixed[["0.025quant", "0.975quant"]])
    assert_allclose(post.fittedvalues, post.predict(table))


def test_new_rows_with_missing_values_keep_their_places(table):
    post = gf.bayes_glm("y ~ x", table, GAMMA)
    new = pd.DataFrame({"x": [0.0, np.nan, 0.0]}, index=list("pqr"))
    band = post.predict_interval(new, "observation", weights=[1, 1, 50])
    assert list(band.upper.index) == list("pqr") and np.isnan(band.upper["q"])
    assert band.upper["r"] == pytest.approx(post.predict_interval(new[:1], "observation", weights=50).upper["p"])
    assert band.upper["r"] < band.upper["p"]


def test_priors_by_term_by_name_and_by_position(table):
    by_name = gf.bayes_glm(
        "y ~ x + group",
        table,
        GAMMA,
        prior_mean={"x": 1},
        prior_precision={"group": 4, "group[T.c]": 9, "Intercept": 1},
    )
    listed = gf.bayes_glm("y ~ x + group", table, GAMMA, prior_mean=[0, 1, 0, 0], prior_precision=[1, 0.001, 4, 9])
    assert_array_equal(by_name.summary_fixed, listed.summary_fixed)
    assert "Intercept: flat" in str(gf.bayes_glm("y ~ x", table, GAMMA, prior_precision=2).summary())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prior_precision": -1}, "x has -1"),
        ({"prior_precision": np.inf}, "must be finite"),
        ({"prior_precision": [1, 2, 3]}, "all 2 coefficients"),
        ({"prior_mean": {"z": 1}}, "'z', which is not a coefficient"),
        ({"prior_mean": {"Intercept": 1}}, "flat"),
        ({"hyperprior": (1, 0)}, r"two positive numbers, \(shape, rate\)"),
        ({"hyperprior": {"theta": (1, 1)}}, "has only precision"),
        ({"strategy": "nuts"}, "strategy must be one of"),
        ({"family": gf.Exponential(), "hyperprior": (1, 1)}, "Leave hyperprior out"),
        ({"family": gf.QuasiPoisson()}, "needs a likelihood"),
        ({"family": gf.Binomial()}, "0 <= y <= 1"),
    ],
)
def test_bad_arguments(table, options, words):
    with pytest.raises(ValueError, match=words):
        gf.bayes_glm("y ~ x", table, **{"family": GAMMA, **options})


def test_bad_requests_of_a_posterior(table):
    post = gf.bayes_glm("y ~ x", table, GAMMA)
    for call, words in [
        (lambda: post.marginal("z"), "it has Intercept, x, precision"),
        (lambda: post.marginal("x").quantile(97.5), "between 0 and 1"),
        (lambda: post.sample(2.5), "whole number"),
        (lambda: post.credible_interval(95), "alpha"),
        (lambda: post.predict_interval(table, weights=2), "no bearing"),
        (lambda: post.predict_interval(table, "observation", weights=0), "positive"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_a_plateau_that_matters_is_reported():
    family = gf.InverseGaussian("log")
    X, y = simulate(family, 10, [0.0, 0.5], 32, 1.0)
    with pytest.warns(ImproperPosteriorWarning, match="prior of Intercept is flat"):
        post = gf.bayes_fit(X, y, family)
    assert np.isfinite(post.summary_fixed).all(axis=None)
    assert not gf.bayes_fit(X, y, family, prior_precision=[1, 1]).notes


def test_a_tail_with_no_variance_is_reported():
    """Under a flat prior, an exponential mean is inverse gamma with shape n - 1, which has a variance from n = 4."""
    family, y = gf.Exponential("identity"), np.arange(1.0, 13)
    with pytest.warns(ImproperPosteriorWarning, match="falls too slowly"):
        gf.bayes_fit(np.empty((3, 0)), y[:3], family)
    assert gf.bayes_fit(np.empty((12, 0)), y, family).sd[0] == pytest.approx(
        stats.invgamma(11, scale=78).std(), rel=0.01
    )


def test_a_flat_prior_on_a_log_normal_mean_is_reported():
    y = np.exp(np.random.default_rng(33).normal(size=9))
    with pytest.warns(ImproperPosteriorWarning, match="rises again"):
        gf.bayes_fit(np.empty((9, 0)), y, gf.LogNormal("identity"))


def test_a_posterior_with_no_peak_is_refused():
    x = np.arange(8.0)
    with pytest.raises(ValueError, match="improper: the prior is flat for Intercept"):
        gf.bayes_fit(x, np.zeros(8), gf.Poisson())
    with pytest.raises(ValueError, match=r"improper.*x1"):
        gf.bayes_fit(x, x > 3, gf.Binomial(), prior_precision=0)
    with pytest.raises(ValueError, match=r"improper.*x2, and the columns are linear combinations"):
        gf.bayes_fit(np.c_[x, 2 * x], x**2, gf.Gaussian(), prior_precision=0)
    assert gf.bayes_fit(x, np.zeros(8), gf.Poisson(), prior_precision=[1, 1]).mean[0] < 0


def test_separation_is_reported_under_the_default_prior_alone():
    x = np.arange(8.0)
    with pytest.warns(gf.SeparationWarning, match="only the prior keeps Intercept, x1 finite"):
        gf.bayes_fit(x, x > 3, gf.Binomial())
    assert not gf.bayes_fit(x, x > 3, gf.Binomial(), prior_precision=0.16).notes


@pytest.mark.parametrize("scale", [1.0, 1e6])
def test_twin_columns_share_their_effect(table, scale):
    x = scale * table.x.to_numpy()
    with pytest.warns(gf.AliasedWarning, match="x2"):
        twins = gf.bayes_fit(np.c_[x, x], table.y.to_numpy(), GAMMA)
    single = gf.bayes_fit(x, table.y.to_numpy(), GAMMA, prior_precision=0.0005)
    assert_allclose(twins.sd[1:], 500**0.5, rtol=1e-3)
    assert twins.log_marginal_likelihood == pytest.approx(single.log_marginal_likelihood, abs=0.01)
    assert_allclose(twins.predict(np.c_[x, x][:5]), single.predict(x[:5]), rtol=2e-3)


def test_it_is_immutable_and_pickles_without_its_rows():
    X, y = simulate(GAMMA, 60_000, [1.0, 0.5], 34)
    post = gf.bayes_fit(X, y, GAMMA)
    saved = pickle.dumps(post)
    assert y[:4].tobytes() not in saved and X[:4].tobytes() not in saved
    again = pickle.loads(pickle.dumps(pickle.loads(saved)))
    assert str(again.summary()) == str(post.summary())
    assert_array_equal(again.sample(5, seed=1), post.sample(5, seed=1))
    assert_array_equal(again.predict_interval(X[:3], "observation"), post.predict_interval(X[:3], "observation"))
    with pytest.raises(ValueError, match="leaves out its training rows"):
        again.plot()
    with pytest.raises(AttributeError, match="immutable"):
        post.family = gf.Gamma()
    post.marginal("x1").x[:] = 0
    assert_array_equal(post.summary_fixed, again.summary_fixed)
    aic = gf.fit(X, y, GAMMA).aic
    assert (post.dic, post.p_dic, post.waic) == pytest.approx((aic, 3, aic), abs=0.15)


def test_profiles_that_would_take_hours_are_refused():
    levels = np.arange(600).repeat(2)
    X = sparse.csr_array(np.eye(600)[levels, 1:])
    with pytest.raises(ValueError, match=r"600 of the 600 coefficients.*strategy='laplace'"):
        gf.bayes_fit(X, np.full(1200, 3.0), gf.Poisson())
    with pytest.warns(gf.ConvergenceWarning, match="far from normal"):
        gf.bayes_fit(X[:40, :19], np.full(40, 3.0), gf.Poisson(), strategy="simplified")


def test_changed_data_are_noticed():
    X, y = simulate(GAMMA, 50, [1.0, 0.5], 35)
    post = gf.bayes_fit(X, y, GAMMA)
    y[3] *= 2
    with pytest.raises(ValueError, match="changed"):
        post.summary()


@given(st.integers(1, 600), st.integers(1, 19), st.booleans())
def test_power_sums_match_numpy(n_rows, n_columns, dense):
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 0.5)
    design, directions = matrix_design(X if dense else sparse.csr_array(X), True), rng.normal(size=(11, n_columns + 1))
    first, second, third = rng.normal(size=(3, n_rows))
    X = np.c_[np.ones(n_rows), X]
    want = first @ X, second @ (X @ directions.T) ** 2, third @ (X @ directions.T) ** 3
    got = moments.power_sums(design, plain_basis(n_columns + 1), directions, first, second, third)
    assert_allclose(np.concatenate(got), np.concatenate(want), atol=1e-8)


def test_threads_never_change_the_result():
    X, y = simulate(gf.Poisson(), 100_000, [0.0, 0.5, 0.1], 36)
    X[:, 1] = np.arange(len(y)) % 20_000 == 0
    one, two = (gf.bayes_fit(X, y, gf.Poisson(), threads=threads) for threads in (1, 2))
    assert one.methods == ("simplified", "simplified", "cubature")
    assert_array_equal(one.summary_fixed, two.summary_fixed)


@settings(max_examples=12)
@given(st.integers(0, 2**31), st.sampled_from([GAMMA, gf.Gamma(), gf.Gaussian(), gf.Poisson()]))
def test_frequencies_repeat_rows_and_absent_rows_do_not_count(seed, family):
    X, y = simulate(family, 40, [2.0, 0.3], seed, 1.0 if family.fixed_dispersion else 0.1)
    repeats = np.random.default_rng(seed).integers(0, 4, 40)
    short = gf.bayes_fit(X, np.where(repeats, y, np.nan), family, freq_weights=repeats)
    long = gf.bayes_fit(X.repeat(repeats, 0), y.repeat(repeats), family)
    assert exact.errors(exact.table_of(short), exact.table_of(long)).max() < 1e-3
    assert short.log_marginal_likelihood == pytest.approx(long.log_marginal_likelihood, abs=1e-4)
    assert short.waic == pytest.approx(long.waic, abs=0.02)


@given(st.floats(0, 12), st.floats(-6, 6))
def test_a_few_weights_stand_for_all(spread, log_precision):
    rng = np.random.default_rng(37)
    weights, y, precision = np.exp(spread * rng.uniform(-1, 1, 500)), rng.gamma(2, size=500), np.exp(log_precision)
    per_row = {"weights": weights, "freq_weights": None, "offset": None, "exposure": None}
    source = prepare_arrays(y, y, Arguments(**per_row)).source
    want = stats.gamma.logpdf(y, weights * precision, scale=y / (weights * precision)).sum()
    assert Saturated(source, GAMMA)(np.array([precision]))[0] == pytest.approx(want, abs=1e-4)


@pytest.mark.parametrize("strategy", ["laplace", "cubature"])
def test_density_and_mode_of_a_log_gamma(strategy):
    """Under a flat prior, the log of a Poisson rate is log-gamma."""
    marginal = gf.bayes_fit(np.empty((2, 0)), [1, 3], gf.Poisson(), strategy=strategy).marginal("Intercept")
    want, x = stats.loggamma(4, -np.log(2)), np.linspace(-1, 1.8, 15)
    assert_allclose(marginal.pdf(x), want.pdf(x), atol=0.004)
    assert_allclose(marginal.cdf(x), want.cdf(x), atol=0.001)
    assert marginal.mode == pytest.approx(np.log(2), abs=0.02 * want.std())


def test_summary_keeps_names_as_text(table):
    table = table.rename(columns={"x": "precision", "years": "<b>$"})
    post = gf.bayes_glm("y ~ precision + `<b>$`", table, GAMMA)
    summary = post.summary()
    assert list(summary.to_frame().index) == ["Intercept", "precision", "<b>$", "precision (hyperparameter)"]
    assert f"{post.waic:.2f}" in str(summary) and f"{post.mean['precision']:.4f}" in str(summary)
    assert "<b>" not in summary._repr_html_() and r"\$" in summary.to_latex()


def test_plots_draw_the_posterior(table, pyplot):
    post = gf.bayes_glm("y ~ x", table, GAMMA, prior_precision=10)
    figure = post.plot_marginals()
    assert [ax.get_xlabel() for ax in figure.axes] == ["Intercept", "x", "precision"]
    for ax in figure.axes:
        x, density = ax.lines[0].get_data()
        assert np.trapezoid(density, x) == pytest.approx(1, abs=0.002)
    ax = pyplot.subplots()[1]
    assert post.plot_marginals("x", ax=ax) is ax.figure
    points = post.plot().axes[0].collections[0].get_offsets()
    assert_allclose(points, np.c_[post.fittedvalues, table.y])
    with pytest.raises(ValueError, match="ax must be 2"):
        post.plot(ax=ax)


def test_the_example_recovers_its_parameters(tmp_path, monkeypatch, pyplot):
    monkeypatch.setattr("sys.argv", ["bayes_gamma.py", str(tmp_path)])
    post = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "bayes_gamma.py"))["post"]
    table = pd.concat([post.summary_fixed, post.summary_hyperpar])
    assert ((table["0.025quant"] < [1, 1, 1.2]) & (table["0.975quant"] > [1, 1, 1.2])).all()
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_reordered_weights_of_new_rows_are_refused(table):
    with pytest.raises(ValueError, match="another order"):
        gf.bayes_glm("y ~ x", table, GAMMA).predict_interval(table, "observation", weights=table.years[::-1])
