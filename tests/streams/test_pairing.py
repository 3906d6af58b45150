"""Every per-row result and argument stays with its own row, however the rows are labelled or ordered."""

from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.streams.tables import assert_paired, assert_same_fit, claims, read_back

FORMULA = "count ~ region + age"


SHAPES = {
    "read": lambda frame: frame,
    "filtered": lambda frame: frame[frame.power > 2],
    "shuffled": lambda frame: frame.shuffle("broker"),
    "indexed": lambda frame: frame.set_index("power"),
    "merged": lambda frame: frame.merge(frame.groupby("broker").cost.mean(split_out=3).reset_index(), on="broker"),
}


@pytest.mark.parametrize("columns", [None, ["count", "region", "age", "years"]], ids=["whole", "projected"])
@pytest.mark.parametrize("shape", SHAPES)
def test_dask_results_go_with_their_rows_when_labels_repeat(tmp_path, shape, columns):
    assert_paired(SHAPES[shape](read_back(claims(600), tmp_path)), columns)


@pytest.mark.parametrize("columns", [None, ["count", "region", "age", "years"]], ids=["whole", "projected"])
def test_dask_results_leave_a_gap_for_a_dropped_row(tmp_path, columns):
    assert_paired(read_back(claims(600, gaps=True), tmp_path), columns)


@pytest.mark.parametrize("others", [[], ["cost", "years", "power"]])
@pytest.mark.parametrize("kept", ["age", "count"])
def test_dask_results_go_with_any_choice_of_columns(tmp_path, others, kept):
    table = claims(600)
    frame = read_back(table[["count", "age", *others]], tmp_path)
    fit = gf.glm("count ~ age", frame, gf.Poisson())
    for values in (fit.fittedvalues, fit.predict(frame)):
        out = frame.assign(mu=values)[[kept, "mu"]].compute()
        assert_allclose(out, np.c_[table[kept], fit.predict(table)], rtol=1e-9)
        assert_allclose((frame["count"] - values).compute(), table["count"] - fit.predict(table), rtol=1e-9)
        assert values.name is None and len(values.head(3)) == 3


def test_dask_results_notice_that_the_files_have_changed(tmp_path):
    table = claims(600)
    fit = gf.glm(FORMULA, read_back(table, tmp_path), gf.Poisson())
    read_back(table.assign(age=table.age + 1), tmp_path)
    with pytest.raises(ValueError, match="changed between passes"):
        fit.fittedvalues.compute()


def test_a_dask_series_from_elsewhere_pairs_by_position_or_is_refused(tmp_path):
    table = claims(600)
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    frame = read_back(table.drop(columns="years"), tmp_path / "a")
    years = read_back(table[["years"]], tmp_path / "b").years
    found = gf.glm(FORMULA, frame, gf.Poisson(), exposure=years)
    expected = gf.glm(FORMULA, table, gf.Poisson(), exposure=table.years)
    assert_same_fit(found, expected)
    for values in (found.fittedvalues, found.predict(frame, exposure=years)):
        assert_allclose(values.compute(), expected.fittedvalues, rtol=1e-9)
    with pytest.raises(ValueError, match=r"weights has .* in another order"):
        gf.glm(FORMULA, frame, gf.Poisson(), weights=years.map_partitions(lambda part: part[::-1]))
    with pytest.raises(ValueError, match="weights has 3 partitions where the table has 10"):
        gf.glm(FORMULA, frame, gf.Poisson(), weights=years.repartition(npartitions=3))


def test_a_dask_series_with_other_known_divisions():
    table = claims(600)
    found = gf.glm(FORMULA, dd.from_pandas(table, 4), gf.Poisson(), weights=dd.from_pandas(table.years, 3))
    assert_same_fit(found, gf.glm(FORMULA, table, gf.Poisson(), weights="years"))


def test_series_beside_a_dask_array_are_checked_against_each_other():
    table = claims(600)
    X, mixed = da.from_array(table.age.to_numpy(), 200), table.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="another order"):
        gf.fit(X, table["count"], gf.Poisson(), exposure=mixed.years)
    with pytest.raises(ValueError, match="another order"):
        gf.fit(X, table["count"], gf.Poisson()).predict(X, exposure=mixed.years, offset=table.cost)


def test_an_executor_as_the_dask_scheduler():
    table = claims(600)
    with ThreadPoolExecutor(2) as pool, dask.config.set(scheduler=pool):
        found = gf.glm(FORMULA, dd.from_pandas(table, 3), gf.Poisson())
    assert_same_fit(found, gf.glm(FORMULA, table, gf.Poisson()))


@pytest.fixture(scope="module")
def noise():
    rng = np.random.default_rng(1)
    return pl.DataFrame({name: rng.normal(size=300) for name in ["y", *(f"x{j}" for j in range(40))]}).with_row_index()


def test_folds_of_a_query_with_no_fixed_order_do_not_leak(noise):
    """With 40 columns of noise and 240 rows, least squares predicts a fifth worse than the mean."""
    query = noise.lazy().group_by("index").mean().drop("index")
    first, second = (gf.fit_path("y ~ .", query, gf.Gaussian(), l1_ratio=1, cv=5, alphas=[1, 0.003]) for _ in range(2))
    assert first.best_alpha == 1 and np.asarray(first.cv_deviance)[1] > 1.05 * np.asarray(first.cv_deviance)[0]
    assert_allclose(first.cv_deviance, second.cv_deviance, rtol=1e-9)


def test_rows_of_a_query_with_no_fixed_order_have_no_results(noise):
    query = noise.lazy().map_batches(lambda frame: frame.sample(fraction=1, shuffle=True), projection_pushdown=False)
    fit, grouped = gf.glm("y ~ x0", query, gf.Gaussian()), noise.lazy().group_by("index").mean()
    assert_same_fit(fit, expected := gf.glm("y ~ x0", noise, gf.Gaussian()))
    for result in (lambda: fit.fittedvalues, fit.leverage, lambda: fit.predict(query), lambda: fit.predict(grouped)):
        with pytest.raises(ValueError, match=r"another order each time.*\.sort\(\)"):
            result()
    fit = gf.glm("y ~ x0", query.sort("index"), gf.Gaussian())
    for values in (fit.fittedvalues, fit.predict(query.sort("index"))):
        assert_allclose(values, expected.fittedvalues, rtol=1e-9)


@pytest.mark.parametrize("step", ["group_by", "unique", "join"])
def test_rows_of_a_query_that_keeps_its_order_have_results(noise, step):
    query, means = noise.lazy(), noise.lazy().group_by("index").agg(mean=pl.col("x1").mean())
    query = {
        "group_by": query.group_by("index", maintain_order=True).mean(),
        "unique": query.unique("index", maintain_order=True),
        "join": query.join(means, on="index", how="left", maintain_order="left"),
    }[step]
    fit, expected = (gf.glm("y ~ x0", data, gf.Gaussian()) for data in (query, noise))
    for values in (fit.fittedvalues, fit.predict(query)):
        assert_allclose(values, expected.fittedvalues, rtol=1e-9)
