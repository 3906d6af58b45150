"""Comparing, simulating from and summarising fits."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from tests import clotting
from tests.families.cases import MyGamma, MyLog, simulated

TABLE = pd.DataFrame(clotting.TABLE, index=np.arange(18) * 10)
FORMULA = "time ~ lot * log(conc)"


def test_compare_tabulates_each_fit():
    families = gf.Gamma(), gf.InverseGaussian(), gf.InverseGaussian("inverse"), gf.Quasi("mu^2"), gf.Weibull(20)
    fits = [gf.glm(FORMULA, TABLE, family) for family in families]
    table = gf.compare(*fits, names=list("abcde"))
    assert list(table) == ["family", "link", "df", "deviance", "llf", "aic", "delta_aic", "bic"]
    assert table.loc["e", ["family", "link", "df"]].tolist() == ["Weibull (shape = 20)", "log", 4]
    assert_allclose(table["aic"][:4], [63.2, 110.5, 60.7, np.nan], atol=0.05)
    assert_allclose(table["delta_aic"], table["aic"] - fits[2].aic)
    assert_allclose(table.loc["a", ["deviance", "llf", "bic"]].tolist(), [fits[0].deviance, fits[0].llf, fits[0].bic])


def test_compare_knows_the_same_rows_however_they_came(tmp_path):
    X, y, _ = simulated(gf.Poisson(), n=100_000)
    kept = np.arange(len(y)) % 7 > 0
    weighted = gf.fit(X, y, gf.Poisson(), weights=kept)
    wide = gf.fit(np.c_[X, X**2, X**3][kept], y[kept].astype(int), gf.Poisson())
    wide.save(tmp_path / "fit.glm")
    table = gf.compare(weighted, pickle.loads(pickle.dumps(weighted)), gf.load(tmp_path / "fit.glm"))
    assert table["aic"].tolist() == [weighted.aic, weighted.aic, wide.aic]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: {"y": y[::-1]}, "different responses"),
        (lambda y: {"y": 1 - y}, "different responses"),
        (lambda y: {"freq_weights": np.r_[2, 0.5, 0.5, np.ones(117)]}, "different responses"),
        (lambda y: {"weights": np.arange(120) > 0}, r"different rows \(120 and 119"),
        (lambda y: {"weights": np.full(120, 2)}, "different weights"),
    ],
)
def test_compare_refuses_other_data(change, message):
    X, y, _ = simulated(gf.Binomial())
    with pytest.raises(ValueError, match=message):
        gf.compare(gf.fit(X, y, gf.Binomial()), gf.fit(X, **{"y": y, "family": gf.Binomial()} | change(y)))


def test_compare_notices_different_missing_rows_with_equal_responses():
    table = pd.DataFrame({"y": [1, 1, 4, 2, 6], "a": [np.nan, 1, 2, 3, 5], "b": [1, np.nan, 2, 3, 4]})
    with pytest.raises(ValueError, match="different rows"):
        gf.compare(*(gf.glm(f"y ~ {name}", table, gf.Poisson()) for name in "ab"))


def test_weights_may_differ_where_they_scale_a_dispersion():
    fits = [gf.glm(FORMULA, TABLE, gf.Gamma(), weights=weights) for weights in (None, "conc")]
    assert gf.compare(*fits)["llf"].tolist() == [fit.llf for fit in fits]


def test_compare_checks_its_arguments():
    fit = gf.glm(FORMULA, TABLE, gf.Gamma())
    with pytest.raises(TypeError, match="Unpack"):
        gf.compare([fit, fit])
    with pytest.raises(ValueError, match="one label for each"):
        gf.compare(fit, fit, names="ab")
    with pytest.warns(gf.ConvergenceWarning):
        short = gf.glm(FORMULA, TABLE, gf.Gamma(), max_iter=1)
    with pytest.warns(gf.ConvergenceWarning, match="Fit 1"):
        gf.compare(fit, short)


@pytest.mark.parametrize("family", [gf.Gamma("log"), gf.Binomial(), gf.Tweedie(1.4)], ids=repr)
def test_simulated_rows_have_the_fitted_mean_and_variance(family):
    X, y, rows = simulated(family, n=40, weighted=True)
    fit = gf.fit(X, y, family, **rows)
    draws, present = fit.simulate(8000, seed=0), rows["weights"] * rows["freq_weights"] > 0
    mu = fit.fittedvalues[present]
    assert np.isnan(draws[~present]).all()
    assert_allclose(draws[present].mean(axis=1), mu, rtol=0.04)
    assert_allclose(
        draws[present].var(axis=1),
        fit.distribution_dispersion * family.variance(mu) / rows["weights"][present],
        rtol=0.1,
    )


def test_simulated_blocks_are_independent_and_ignore_threads_and_chunks():
    X, y, _ = simulated(gf.Poisson(), n=140_000)
    fit = gf.fit(X, y, gf.Poisson(), threads=1)
    draws, mu = fit.simulate(2, seed=1), fit.fittedvalues[:, None]
    # A column of zeros leaves the means alone, and moves the chunks' boundaries.
    with pytest.warns(gf.AliasedWarning):
        wider = gf.fit(np.c_[X, np.zeros((len(y), 30))], y, gf.Poisson(), threads=3)
    assert_array_equal(wider.simulate(2, seed=1), draws)
    blocks = np.hstack(np.split(((draws - mu) / np.sqrt(mu))[:131_072], 2))
    assert_allclose(blocks.T @ blocks / len(blocks), np.eye(4), atol=0.025)


def test_simulate_is_seeded_and_labelled():
    fit = gf.glm(FORMULA, TABLE, gf.LogNormal())
    one, many = fit.simulate(seed=3), fit.simulate(2, seed=3)
    assert one.index.equals(TABLE.index) and many.index.equals(TABLE.index) and many.shape == (18, 2)
    assert_array_equal(one, many[0])
    assert not np.array_equal(one, fit.simulate(seed=4))
    with pytest.raises(ValueError, match="whole number"):
        fit.simulate(0)
    with pytest.raises(ValueError, match="cannot be simulated"):
        gf.glm(FORMULA, TABLE, gf.QuasiPoisson()).simulate()


@pytest.mark.parametrize(
    "family",
    [
        gf.NegativeBinomial(),
        gf.Tweedie(),
        gf.LogNormal(),
        gf.Quasi("mu^2", "log"),
        gf.Quasi(np.square),
        MyGamma(MyLog()),
    ],
    ids=repr,
)
def test_rows_in_partitions_give_the_fit_in_memory(family):
    dask_array = pytest.importorskip("dask.array")
    X, y, _ = simulated(gf.Tweedie(1.4), n=600)
    y = 5 * y + (family.support.lower != 0 or not family.support.closed)
    arrays = X, y, np.arange(600.0) // 200  # the first partition has no weight
    lazy = [dask_array.from_array(values, chunks=200) for values in arrays]
    streamed, wanted = (gf.fit(X, y, family, weights=weights) for X, y, weights in (lazy, arrays))
    assert_allclose([*streamed.params, *streamed.bse], [*wanted.params, *wanted.bse], rtol=1e-5)
    assert_allclose(*gf.compare(streamed, wanted)[["deviance", "aic"]].to_numpy(), rtol=1e-5)


def test_summary_text():
    text = str(gf.glm(FORMULA, TABLE, gf.Gamma()).summary())
    for line in (
        "Family:            Gamma, inverse link",
        "                       Estimate  Std. Error  t value  Pr(>|t|)",
        "lot[T.two]            -0.007354   0.0016780    -4.38   6.3e-04  ***",
        "Residual deviance: 0.0294 on 14 degrees of freedom",
        "AIC:               63.20",
    ):
        assert line in text.splitlines()


def test_summary_of_an_estimated_shape_and_fractional_frequencies():
    X, y, _ = simulated(gf.NegativeBinomial(1.7))
    fit = gf.fit(X, y, gf.NegativeBinomial(), freq_weights=np.full(120, 1.01))
    text, family = str(fit.summary()), fit.family
    assert f"{family.theta:.4g} (estimated, standard error {family.theta_se:.3g})" in text
    assert "z value" in text and "on 118.2 degrees of freedom" in text


def test_summary_names_the_weights_and_shows_overdispersion(tmp_path):
    def lines(fit):
        fit.save(tmp_path / "fit.json")
        assert str(gf.load(tmp_path / "fit.json").summary()) == str(fit.summary())
        return {" ".join(line.split()) for line in str(fit.summary()).splitlines()}

    fit = gf.glm("time ~ lot", TABLE.assign(w=2), gf.Poisson(), weights="w", exposure="conc", offset=np.zeros(18))
    ratio = (2 * (TABLE["time"] - fit.fittedvalues) ** 2 / fit.fittedvalues).sum() / 16
    assert {"Weights: w", "Exposure: conc", "Offset: given as values", f"Pearson/df: {ratio:.4g}"} <= lines(fit)
    x = [0, 1, 2, 3]
    found = lines(gf.fit(x, [0, 1, 0, 1], gf.Binomial(), freq_weights=[1, 2, 3, 4]))
    assert "Frequencies: given as values" in found and not any("Pearson" in line for line in found)
    found = lines(gf.fit(x, [[1, 3], [2, 2], [1, 5], [4, 1]], gf.Binomial()))
    assert any("Pearson/df" in line for line in found) and not any("Weights" in line for line in found)


def test_an_aliased_column_is_reported_with_every_term_that_it_depends_on():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": rng.integers(6, size=60), "y": rng.normal(size=60), "other": rng.normal(size=60)})
    table = table.assign(a=rng.normal(size=60) * 1e6, b=rng.normal(size=60) / 1e6, north=table["town"] < 3, zero=0.0)
    for formula, names in {
        "y ~ other + a + b + I(a / 1e6 + b * 1e6)": "depend on a, b, whose",
        "y ~ C(town) + other + north + zero": r"depend on Intercept, C\(town\), whose",
        "y ~ other + zero": r"coefficient: zero\.$",
    }.items():
        with pytest.warns(gf.AliasedWarning, match=names) as caught:
            fit = gf.glm(formula, table, gf.Gaussian())
        assert str(caught[0].message) in " ".join(str(pickle.loads(pickle.dumps(fit)).summary()).split())


def test_summary_of_an_exact_fit():
    fit = gf.fit([0.1, 0.7], [0.3, 1.9], gf.Gaussian())
    assert fit.llf == np.inf
    assert "Dispersion" not in str(fit.summary())


def test_names_stay_text_and_notes_are_shown():
    names = ["<script>&$x$", "a_b%", "copy"]
    with pytest.warns(gf.AliasedWarning):
        fit = gf.fit(clotting.X[:, [0, 1, 1]], clotting.TIME, gf.Gamma(), names=names)
    summary = fit.summary()
    page = ElementTree.fromstring(summary._repr_html_())
    assert [row[0].text for row in page.find("table/tbody")] == ["Intercept", *names]
    assert "copy" in "".join(page.find("p").itertext())
    assert r"\textless{}script\textgreater{}\&\$x\$ &" in summary.to_latex() and r"a\_b\% &" in summary.to_latex()
    assert_array_equal(summary.to_frame(), np.c_[fit.params, fit.bse, fit.tvalues, fit.pvalues])
