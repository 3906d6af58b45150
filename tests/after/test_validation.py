"""Validation, against scikit-learn's metrics and pandas' sums."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn import metrics

import glmfast as gf
from glmfast.validation import ledger
from tests.after.cases import COUNTS, LINEAR, LOGIT, ROWS

TEST = ROWS[::2].assign(visits=lambda rows: rows.visits[::-1].to_numpy() // 2 + rows.visits)
MU = COUNTS.predict(TEST)


def figures(result):
    return [result.nobs, result.deviance, result.deviance_explained, result.gini, result.normalised_gini, result.ratio]


def test_the_figures_match_scikit_learn():
    result, rate = COUNTS.validate(TEST), (TEST.visits / TEST.years, MU / TEST.years)
    assert_allclose(result.deviance, len(TEST) * metrics.mean_poisson_deviance(TEST.visits, MU))
    assert_allclose(result.deviance_explained, metrics.d2_tweedie_score(*rate, sample_weight=TEST.years, power=1))
    shares = TEST.groupby(rate[1].round(10))[["years", "visits"]].sum().cumsum()
    shares = np.vstack([[0, 0], shares / shares.iloc[-1]])
    assert_allclose(result.gini, 1 - 2 * metrics.auc(*shares.T))
    assert_allclose(LINEAR.validate(TEST).deviance_explained, metrics.r2_score(TEST.cost, LINEAR.predict(TEST)))
    coarse = gf.glm("C(sex) ~ arm", ROWS, gf.Binomial())
    for fit, y in ((LOGIT, TEST.event), (coarse, TEST.sex == "m")):
        assert_allclose(fit.validate(TEST).normalised_gini, 2 * metrics.roc_auc_score(y, fit.predict(TEST)) - 1)
    assert "Gini" in repr(result) and np.isnan(COUNTS.validate(TEST[:1]).deviance_explained)


def test_equal_rates_are_tied_whatever_their_exposures():
    result = gf.glm("visits ~ offset(log(years))", ROWS, gf.Poisson()).validate(TEST)
    assert abs(result.gini) < 1e-12 and len(result.lift()) == 1
    assert_allclose(result.exposure, TEST.years.sum())


@pytest.mark.parametrize(
    ("formula", "family", "given"),
    [
        ("I(visits / years) ~ age", gf.Tweedie(1.5), {"weights": "years"}),
        ("visits + event ~ age", gf.Binomial(), {"freq_weights": "visits"}),
        ("visits ~ age", gf.NegativeBinomial(), {"exposure": "years"}),
        ("cost ~ age", gf.LogNormal(), {"weights": "years", "freq_weights": "visits"}),
        ("cost ~ age", gf.Weibull(2), {"weights": "years", "freq_weights": "visits"}),
    ],
)
def test_on_the_training_rows_the_deviances_are_the_fits(formula, family, given):
    rows = ROWS.assign(visits=ROWS.visits * (1 + ROWS.index % 5))
    fit = gf.glm(formula, rows, family, **given)
    result = fit.validate(rows)
    assert_allclose([result.nobs, result.deviance, result.null_deviance], [fit.nobs, fit.deviance, fit.null_deviance])


def test_actual_and_expected_by_any_column():
    rows = TEST.assign(mu=MU, region=TEST.region.mask(TEST.age < 30))
    result, sums = COUNTS.validate(rows), ["exposure", "actual", "expected"]
    for table, groups in (
        (result.by("region"), rows.region.fillna("~")),
        (result.by("event"), rows.event),
        (result.by(rows.age > 50), rows.age > 50),
        (result.by("dose", [1, 2]), pd.cut(rows.dose, [-1, 1, 2, 99])),
    ):
        assert_allclose(table[sums], rows.groupby(groups, observed=True)[["years", "visits", "mu"]].sum())
    assert list(result.by("region").index) == ["east", "west", "(missing)"]
    for table in (result.by("age"), result.by("dose"), result.calibration(4)):
        assert_allclose(table[sums].sum(), [result.exposure, result.actual, result.expected])
    assert_allclose(result.calibration(4).exposure, result.exposure / 4, atol=3)
    assert result.lift().expected_lift.is_monotonic_increasing and result.by("dose").index[0] == "0"


def test_incomplete_and_unexposed_rows_are_left_out():
    spoilt = [TEST[:2].assign(age=np.nan), TEST[:2].assign(visits=np.nan), TEST[:2].assign(years=0.0, visits=0)]
    result, clean = COUNTS.validate(pd.concat([*spoilt, TEST])), COUNTS.validate(TEST)
    assert_allclose(figures(result), figures(clean))
    assert_frame_equal(result.by("region"), clean.by("region"))
    with pytest.raises(ValueError, match="a response but no exposure"):
        COUNTS.validate(TEST.assign(years=0.0))
    with pytest.raises(ValueError, match="no rows to validate"):
        COUNTS.validate(spoilt[0])


@pytest.mark.parametrize("kind", ["polars", "arrow", "dask"])
def test_streams_give_the_same(kind, tmp_path):
    rows = TEST.assign(age=TEST.age.mask(TEST.age > 75)).reset_index(drop=True)
    for k in range(3):
        rows[k::3].to_parquet(tmp_path / f"{k}.parquet")
    lazy = {"polars": pl.from_pandas(rows).lazy(), "arrow": ds.dataset(tmp_path), "dask": dd.from_pandas(rows, 3)}
    result, expected = COUNTS.validate(lazy[kind]), COUNTS.validate(rows)
    assert_allclose(figures(result), figures(expected))
    for column in ("region", "dose"):
        assert_frame_equal(result.by(column), expected.by(column))


def test_a_long_stream_pools_neighbours_and_keeps_its_gini(monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_KEYS", 4000)
    rng, pooled = np.random.default_rng(0), ledger.Ledger(())
    keys = rng.gamma(2, size=(50, 1000))
    batches = np.stack([keys, np.ones_like(keys), rng.poisson(keys), keys], axis=1)
    for batch in batches:
        pooled = pooled.merge(ledger.Ledger((batch,)))
    assert sum(len(batch[0]) for batch in pooled.batches) <= 4000
    assert_allclose(pooled.gini(), ledger.Ledger(tuple(batches)).gini(), rtol=1e-3)


@pytest.mark.parametrize(
    "spoil", [np.abs, np.round, lambda keys: np.r_[1e12, keys[1:]]], ids=["plain", "ties", "outlier"]
)
def test_many_rows_are_ranked_exactly(spoil):
    rng = np.random.default_rng(0)
    keys = rng.normal(size=150_000)
    events, keys = rng.random(len(keys)) < stats.norm.cdf(keys), spoil(keys)
    found = ledger.Ledger(([keys, np.ones(len(keys)), events * 1.0, keys],))
    assert_allclose(found.gini() / (1 - events.mean()), 2 * metrics.roc_auc_score(events, keys) - 1, atol=1e-12)
    assert np.array_equal(found.ordered()[0], np.unique(keys))


def test_a_fit_of_a_matrix_takes_its_responses():
    names = ["age", "dose"]
    expected = gf.glm("visits ~ age + dose", ROWS, gf.Poisson(), exposure="years").validate(TEST)
    for form in (pd.DataFrame, np.asarray):
        fit = gf.fit(form(ROWS[names]), ROWS.visits, gf.Poisson(), exposure=ROWS.years, names=names)
        result = fit.validate(form(TEST[names]), TEST.visits, exposure=TEST.years)
        assert_allclose(figures(result), figures(expected))
        assert_frame_equal(result.by("age"), expected.by("age"))
    with pytest.raises(TypeError, match=r"validate\(X, y\)"):
        fit.validate(TEST[names])


def test_what_would_be_scored_wrongly_is_refused():
    with pytest.raises(ValueError, match="Pass weights="):
        gf.glm("cost ~ age", ROWS, "gamma", weights=ROWS.years).validate(TEST)
    with pytest.raises(ValueError, match="scaled by the test rows"):
        gf.glm("I(cost / cost.mean()) ~ age", ROWS, "gamma").validate(TEST)
    with pytest.raises(ValueError, match="visits"):
        COUNTS.validate(TEST.drop(columns="visits"))


def test_the_plots_draw_the_tables():
    result = COUNTS.validate(TEST)
    ax, table = result.plot("region"), result.by("region")
    assert_allclose([line.get_ydata() for line in ax.lines], table[["expected_rate", "actual_rate"]].T)
    assert_allclose([bar.get_height() for bar in ax.child_axes[0].patches], table.exposure)
    assert len(result.plot().axes) == 3
    plt.close("all")
