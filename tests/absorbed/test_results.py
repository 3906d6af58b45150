"""What can be done with an absorbed fit, and what it says it cannot do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from tests.absorbed.tables import panel, quietly, with_dummies

TABLE = panel().assign(region=lambda table: table["a"] // 3)
NAMES = ["x", "z"]


def both(factors, family=gf.Gamma("log"), response="size"):  # noqa: B008
    formula = f"{response} ~ x + z | {factors}"
    return [gf.glm(each, TABLE, family) for each in (formula, with_dummies(formula))]


@pytest.mark.parametrize(
    ("factors", "kind", "cluster"),
    [
        *(("a", kind, None) for kind in ("HC0", "HC1", "HC2", "HC3", None)),
        ("a", "CR2", "region"),
        *(("a + b", "HC1", cluster) for cluster in (None, "region", ["a", "b"], ["a", "b", "c"])),
    ],
)
def test_sandwiches_are_those_of_the_dummies(factors, kind, cluster):
    fit, plain = both(factors)
    fit = fit.robust(kind, cluster=cluster)
    with pytest.warns(UserWarning) if isinstance(cluster, list) or kind == "CR2" else np.errstate():
        plain = plain.robust(kind, cluster=cluster)
    assert_allclose([fit.bse, fit.pvalues], [plain.bse[NAMES], plain.pvalues[NAMES]], rtol=1e-5)
    assert fit.wald_test("x = z").statistic == pytest.approx(plain.wald_test("x = z").statistic, rel=1e-5)


def test_three_ways_of_clustering_add_and_subtract_their_intersections():
    fit = gf.glm("count ~ x + z", TABLE, gf.Poisson())
    signs = {"a": 1, "b": 1, "c": 1, "ab": -1, "ac": -1, "bc": -1, "abc": 1}
    parts = (
        sign * fit.robust("HC0", cluster=TABLE.groupby(list(by)).ngroup()).cov_params() for by, sign in signs.items()
    )
    assert_allclose(fit.robust("HC0", cluster=["a", "b", "c"]).cov_params(), sum(parts), rtol=1e-9)


def test_one_factor_has_leverages_and_intervals():
    fit, plain = both("a")
    assert_allclose(fit.leverage(), plain.leverage(), rtol=1e-6)
    assert_allclose(fit.cooks_distance(), plain.cooks_distance(), rtol=1e-5, atol=1e-10)
    assert_allclose(fit.predict_interval(TABLE).upper, plain.predict_interval(TABLE).upper, rtol=1e-6)
    expected = plain.params["Intercept"] + np.r_[0, plain.params.filter(like="C(a)")]
    assert_allclose(fit.effects["a"].loc[range(30)], expected, atol=1e-7)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.leverage(),
        lambda fit: fit.residuals("standardised"),
        lambda fit: fit.predict_interval(TABLE),
        lambda fit: fit.robust("HC3"),
        lambda fit: fit.robust("CR2", cluster="region"),
        lambda fit: fit.anova(),
        lambda fit: fit.drop1(),
        lambda fit: fit.lr_test(fit),
        lambda fit: fit.conf_int(method="profile"),
        lambda fit: fit.bootstrap(5),
        lambda fit: fit.bias_corrected(),
    ],
)
def test_what_needs_the_effects_covariance_or_a_refit_says_so(call):
    with pytest.raises(ValueError, match="absorbed"):
        call(both("a + b")[0])


@pytest.mark.parametrize("options", [{"penalty": gf.ElasticNet(0.1)}, {"bounds": {"x": (0, 1)}}])
def test_other_ways_of_fitting_refuse(options):
    with pytest.raises(ValueError, match="Absorbed and random effects"):
        gf.glm("count ~ x | a", TABLE, gf.Poisson(), **options)


@pytest.mark.parametrize(
    "formula", ["count ~ x |", "count ~ | a", "count ~ x | a | b", "count ~ x | 1", "count ~ x | a + offset(o)"]
)
def test_a_misplaced_bar_is_explained(formula):
    with pytest.raises(ValueError, match=r"'\|'"):
        gf.glm(formula, TABLE, gf.Poisson())


def test_the_summary_counts_what_was_dropped_and_hides_the_levels():
    table = TABLE.assign(count=TABLE["count"].mask(TABLE["a"] == 0, 0))
    table.loc[TABLE.index[TABLE["a"] > 0][:2], "a"] = [100, 101]
    with pytest.warns(gf.SeparationWarning, match=f"{(table['a'] == 0).sum()} separated rows"):
        fit = gf.glm("count ~ x | a + b:c", table, gf.Poisson())
    text = str(fit.summary())
    assert "a (29 levels), b:c (32 levels)" in text and f"2 singletons, {(table['a'] == 0).sum()} separated" in text
    assert "Frequencies" not in text and list(fit.summary().to_frame().index) == ["x"]
    assert fit.effects["b:c"].index[:2].tolist() == ["0:0", "0:1"] and 0 not in fit.effects["a"]
    assert_array_equal(fit.residuals("response").isna(), (table["a"] == 0) | (table["a"] >= 100))


def test_unseen_levels():
    fit, new = both("a")[0], TABLE[:3].assign(a=[1, 77, np.nan])
    with pytest.raises(ValueError, match=r"a has levels that the fit has not seen: 77\.0, first in row 1"):
        fit.predict(new)
    eta = fit.predict(new, scale="link", unseen="base") - new[NAMES] @ fit.params
    assert_allclose(eta, [fit.effects["a"][1], fit.effects["a"].mean(), np.nan])


@pytest.mark.parametrize("formula", ["count ~ x | a", "count ~ 1 | a + name:c", "count ~ x + region | name + a"])
def test_saving_and_pickling(formula, tmp_path):
    table = TABLE.assign(name=TABLE["b"].map("n{}".format))
    fit = quietly(gf.glm, formula, table, gf.NegativeBinomial()).robust(cluster="region")
    fit.save(tmp_path / "fit.json")
    for again in (gf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert str(again.summary()) == str(fit.summary())
        assert_array_equal(again.predict(table), fit.predict(table))
        pd.testing.assert_series_equal(again.effects["a"], fit.effects["a"])


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_factors_beside_a_matrix(convert, tmp_path):
    X, factors = convert(TABLE[NAMES]), [TABLE["a"], TABLE["b"].to_numpy().astype(str)]
    fit, expected = gf.fit(X, TABLE["size"], gf.Gamma("log"), absorb=factors), both("a + b")[0]
    assert list(fit.effects) == ["a", "absorb2"]
    assert_allclose([fit.params, fit.bse], [expected.params, expected.bse], rtol=1e-7)
    fit.save(tmp_path / "fit.json")
    assert_allclose(gf.load(tmp_path / "fit.json").predict(X, absorb=factors), expected.fittedvalues, rtol=1e-6)
    with pytest.raises(ValueError, match="absorb"):
        fit.predict(X, absorb=factors[0])
    with pytest.raises(ValueError, match="600"):
        gf.fit(X, TABLE["size"], gf.Gamma(), absorb=[np.arange(5)])
    with pytest.raises(ValueError, match="no id in row 0"):
        gf.fit(X, TABLE["size"], gf.Gamma(), absorb=TABLE["a"].shift())


def test_compare_counts_the_effects():
    table = gf.compare(*both("a + b"))
    assert_allclose(table["aic"], table["aic"].iloc[0])


@pytest.mark.parametrize(("link", "factors"), [("logit", "person"), ("probit", "person + year")])
def test_the_correction_takes_away_most_of_the_bias(link, factors):
    rng, (person, year) = np.random.default_rng(0), np.indices((6000, 10)).reshape(2, -1)
    effects = rng.normal(0, 0.5, 6000)[person]
    x = rng.normal(size=len(person)) + effects
    noise = rng.logistic(size=len(x)) if link == "logit" else rng.normal(size=len(x))
    table = {"y": noise < effects + 0.5 * x, "x": x, "person": person, "year": year}
    fit = quietly(gf.glm, f"y ~ x | {factors}", table, gf.Binomial(link))
    corrected = fit.bias_corrected()
    assert fit.params["x"] - 0.5 > 4 * fit.bse["x"] and abs(corrected.params["x"] - 0.5) < 2 * fit.bse["x"]
    assert "bias_corrected()" in str(fit.summary()) and "bias_corrected()" not in str(corrected.summary())
    assert corrected.deviance > fit.deviance and corrected.robust(cluster="person").bse["x"] > 0


@pytest.mark.parametrize("library", ["parquet", "dask"])
@pytest.mark.parametrize("family", [gf.Poisson(), gf.NegativeBinomial()], ids=repr)
def test_one_factor_on_rows_that_are_read_in_parts(library, family, tmp_path):
    table = panel(900, (300, 8)).assign(
        level=lambda rows: np.sin(rows["a"]), rare=lambda rows: rows.eval("count == 0 and x > 0")
    )
    table = table.assign(a=table["a"].map("id{}".format), count=table["count"].mask(table["a"] < 9, 0))
    for k in range(3):
        table[300 * k : 300 * k + 300].to_parquet(tmp_path / f"{k}.parquet")
    module = pytest.importorskip({"parquet": "pyarrow.dataset", "dask": "dask.dataframe"}[library])
    lazy = module.dataset(tmp_path) if library == "parquet" else module.read_parquet(tmp_path)
    fit, held = (quietly(gf.glm, "count ~ x + level + rare + C(b) | a", rows, family) for rows in (lazy, table))
    assert (fit.nobs, fit.df_resid, fit.aliased) == (held.nobs, held.df_resid, held.aliased) and len(fit.aliased) == 2
    assert_allclose([fit.params, fit.bse], [held.params, held.bse], rtol=1e-6)
    assert_allclose([fit.aic, fit.null_deviance], [held.aic, held.null_deviance], rtol=1e-9)
    assert_allclose(fit.robust(cluster="a").bse, held.robust(cluster="a").bse, rtol=1e-6)
    pd.testing.assert_series_equal(fit.effects["a"], held.effects["a"], atol=1e-6)
    with pytest.raises(ValueError, match="one absorbed factor"):
        gf.glm("count ~ x | a + b", lazy, family)


@pytest.mark.parametrize("factors", ["a + b", "c + b + a"])
def test_a_prediction_across_unconnected_levels_is_warned_of(factors, tmp_path):
    table = TABLE.assign(b=TABLE["b"] + 8 * (TABLE["a"] >= 15))
    fit = gf.glm(f"size ~ x | {factors}", table, gf.Gamma("log"))
    fit.save(tmp_path / "fit.json")
    new = pd.DataFrame({"x": 0.0, "a": [0, 20, 20, 3], "b": [7, 15, 0, 9], "c": 1})
    for model in fit, gf.load(tmp_path / "fit.json"):
        assert_allclose(model.predict(table), fit.fittedvalues)
        with pytest.warns(gf.AliasedWarning, match=r"for 2 of these rows \(the first is row 2\): no chain"):
            model.predict(new)
