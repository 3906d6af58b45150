import pickle

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmfast as gf
from glmfast import plots
from tests.clotting import TABLE
from tests.inference.cases import on_the_edge, quietly, simulate, zero_cell

matplotlib.use("agg")
GAMMA, WALD = (gf.glm("time ~ lot * log(conc)", TABLE, family) for family in (gf.Gamma(), gf.InverseGaussian()))


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def dots(ax):
    return next(np.asarray(each.get_offsets()) for each in ax.collections if type(each).__name__ == "PathCollection")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_four_panels_show_the_fits_own_figures():
    figure, axes = plt.subplots(2, 2)
    assert GAMMA.plot(ax=axes) is figure
    observed, residuals, quantiles, leverage = map(dots, axes.flat)
    assert_allclose(observed.T, [GAMMA.fittedvalues, TABLE["time"]])
    assert_allclose(residuals[:, 1], GAMMA.residuals("pearson") / np.sqrt(GAMMA.dispersion))
    assert_allclose(quantiles.T, [stats.norm.ppf((np.arange(18) + 0.5) / 18), np.sort(GAMMA.residuals("quantile"))])
    assert_allclose(leverage.T, [GAMMA.leverage(), GAMMA.residuals("standardised_pearson")])
    assert {int(text.get_text()) for text in axes[1, 1].texts} == set(GAMMA.cooks_distance().nlargest(3).index)


def test_many_rows_are_binned_and_the_sampled_quantiles_are_true():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200_000)
    fit = gf.fit(x, rng.negative_binomial(5, 5 / (5 + np.exp(x / 2))), gf.Poisson())
    axes = fit.plot().axes
    assert axes[0].collections[0].get_array().sum() == 200_000
    scores, drawn = dots(axes[2]).T
    exact = np.quantile(fit.residuals("quantile"), stats.norm.cdf(scores), method="hazen")
    assert len(scores) < 3000 and np.abs(drawn - exact).max() < 0.05


@pytest.mark.parametrize(
    "make",
    [
        lambda: zero_cell()[2],
        lambda: on_the_edge()[2],
        lambda: simulate(gf.Tweedie(1.5), 0).fit,
        lambda: gf.fit([0, 1, 2, 3], [0.1, 0.3, 0.2, 0.6], gf.Binomial()),
        lambda: gf.fit([0, 1, 2, 3], [1, 3, 2, 6], gf.QuasiPoisson()),
        lambda: gf.fit([0, 1], [1, 3], gf.Gamma()),
        lambda: gf.fit([0, 1, 2, 3], [1, 3, 2, 6], gf.Poisson(), penalty=gf.ElasticNet(0.1, 1)),
        lambda: quietly(gf.fit, [0, 1, 2, 3], [0, 0, 1, 1], gf.Binomial()),
    ],
    ids=["separated", "edge", "weighted", "shares", "quasi", "exact", "lasso", "wholly separated"],
)
def test_awkward_fits_draw_without_a_warning(make):
    fit = make()
    drawn = dots(fit.plot().axes[0])[:, 0]
    assert_allclose(drawn, fit.fittedvalues[-len(drawn) :])  # any absent rows come first
    x, y = fit.plot_effect("x1").lines[-1].get_data()
    assert len(x) >= 300 and np.isfinite(y).any()


def test_curves_are_predictions_and_the_shade_ends_where_they_begin():
    ax = GAMMA.plot_effect("conc", by="lot", others=[pickle.loads(pickle.dumps(WALD))], span=(1, 100))
    for line, (fit, lot) in zip(ax.lines, [(fit, lot) for fit in (GAMMA, WALD) for lot in ("one", "two")], strict=True):
        assert_allclose(line.get_ydata(), fit.predict({"conc": line.get_xdata(), "lot": lot}, invalid="nan"))
    shades = [each for each in ax.collections if each.get_transform() == ax.get_xaxis_transform()]
    edge = GAMMA.valid_interval("conc", at={"lot": "one"}).lower
    assert_allclose(shades[0].get_paths()[0].vertices[:, 0].max(), edge, rtol=0.02)
    assert legend(ax) == [
        "lot = one",
        "lot = two",
        "Gamma, inverse",
        "InverseGaussian, inverse_squared",
        "no valid mean for some curve",
    ]


def test_a_factor_is_drawn_per_unit_of_exposure_beside_its_own_observed_rates():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.choice(list("abc"), 600), "years": rng.uniform(0.1, 1, 600)})
    table["x"] = rng.normal(size=600) + (table["area"] == "b")
    table["y"] = rng.poisson(5 * table["years"] * np.exp(table["x"] / 2))
    fit = gf.glm("y ~ area + x", table, gf.Poisson(), exposure="years")
    ax = fit.plot_effect("area", at={"x": 0.5})
    want = fit.predict({"area": list("abc"), "x": 0.5, "years": 1})
    totals = table.groupby("area").sum()
    assert_allclose([line.get_ydata() for line in ax.lines], [totals["y"] / totals["years"], want])
    assert (ax.get_title(), ax.get_ylabel(), len(ax.lines)) == ("At x = 0.5", "y per unit of exposure", 2)


def test_rare_claims_leave_the_axis_to_the_curve_and_no_tick_labels_overlap():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"density": rng.lognormal(5, 2, 20_000), "years": rng.uniform(0.003, 1, 20_000)})
    table["y"] = rng.poisson(0.05 * table["years"] ** 0.3 * table["density"] ** 0.1)
    fit = gf.glm("y ~ log(density)", table, gf.Poisson(), exposure="years")
    ax = fit.plot_effect("density")
    assert ax.get_yscale() == "linear" and np.ptp(ax.lines[-1].get_ydata()) > 0.3 * np.ptp(ax.get_ylim())
    assert_allclose(sum(bar.get_height() for bar in ax.child_axes[0].patches), table["years"].sum())
    for each in (ax, *fit.plot().axes):
        each.figure.canvas.draw()
        boxes = [text.get_window_extent() for text in each.get_xticklabels(which="both") if text.get_text()]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_names_are_drawn_as_text():
    name = r"$\bad$"
    table = pd.DataFrame({name: TABLE["conc"], "_lot": np.repeat([r"$\a_$", "b"], 9), "y": TABLE["time"]})
    fit = gf.glm(f"y ~ `{name}` + _lot", table.set_axis([rf"$\q{k}$" for k in range(18)]), gf.Gamma("log"))
    axes = plt.subplots(2, 3)[1].ravel()
    fit.plot(ax=axes[:4])
    assert legend(fit.plot_effect(name, by="_lot", ax=axes[4])) == [r"_lot = $\a_$", "_lot = b"]
    fit.plot_effect("_lot", ax=axes[5]).figure.canvas.draw()


def test_panels_take_plain_arrays_and_skip_missing_rows():
    ax = plots.observed_expected([1, 2, np.nan, 4], [1.5, 2, 3, 5], weights=[1, 1, 1, 0])
    assert dots(ax).tolist() == [[1.5, 1], [2, 2]]
    with pytest.raises(ValueError, match="one length"):
        plots.residuals_expected([1, 2], [1, 2, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "cone"}, "Did you mean 'conc'"),
        ({"name": "conc", "by": "conc"}, "different variables"),
        ({"name": "conc", "at": {"batch": 1}}, "no variable 'batch'"),
        ({"name": "conc", "at": {"lot": "three"}}, "has not seen"),
        ({"name": "conc", "at": {"lot": ["one", "two"]}}, "pass by='lot'"),
        ({"name": "lot", "at": {"conc": None}}, "one value"),
        ({"name": "conc", "span": (5, 1)}, "in order"),
        ({"name": "lot", "span": (1, 5)}, "no span"),
    ],
)
def test_bad_arguments_are_explained_before_a_figure_opens(options, message):
    with pytest.raises(ValueError, match=message):
        GAMMA.plot_effect(**options)
    assert not plt.get_fignums()
