import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import glmfast as gf
from tests.inference.cases import models, quietly, simulate, written_out


def clustered(scores, ids):
    sums = pd.DataFrame(scores).groupby(ids).sum().to_numpy()
    return sums.T @ sums * len(sums) / (len(sums) - 1)


@settings(max_examples=30)
@given(models)
def test_each_sandwich_is_that_of_the_rows_written_out(case):
    want = written_out(case)
    n, room = len(want.rows), 1 - want.leverage

    def check(fit, scatter):
        assert_allclose(fit.cov_params(), want.bread @ scatter @ want.bread, rtol=1e-4)

    for kind, factor in {"HC0": 1, "HC1": n / (n - 4), "HC2": 1 / room, "HC3": room**-2}.items():
        check(case.fit.robust(kind), want.scores.T * factor @ want.scores)
    first, second = np.arange(120) // 3, np.arange(120) % 7  # the first cluster holds only absent rows
    one, two, both = (clustered(want.scores, ids[want.rows]) for ids in (first, second, first * 7 + second))
    check(case.fit.robust("HC0", cluster=first), one)
    check(case.fit.robust("HC1", cluster=first), one * (n - 1) / (n - 4))
    robust = quietly(case.fit.robust, "HC0", cluster=(first, second))
    finite = np.isfinite(robust.bse)
    assert_allclose(robust.bse[finite] ** 2, (want.bread @ (one + two - both) @ want.bread).diagonal()[finite], 1e-5)


@pytest.mark.parametrize(("n_clusters", "ordered"), [(50, False), (10_000, False), (10_000, True), (10**12, False)])
def test_many_clusters_need_no_matrix_of_scores(n_clusters, ordered):
    rng = np.random.default_rng(0)
    X, y, ids = rng.normal(size=(100_000, 30)), rng.normal(size=100_000), rng.integers(n_clusters, size=100_000)
    ids = np.sort(ids) if ordered else ids
    fit = gf.fit(X, y, gf.Gaussian(), intercept=False)
    tracemalloc.start()
    robust = fit.robust(cluster=ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    bread = np.linalg.inv(X.T @ X)
    assert_allclose(robust.bse**2, (bread @ clustered(X * (y - X @ fit.params)[:, None], ids) @ bread).diagonal())
    assert peak < X.nbytes / 2


def test_two_ways_with_a_sparse_intersection():
    rng = np.random.default_rng(0)
    x, y, (first, second) = rng.normal(size=9000), rng.normal(size=9000), rng.integers(2000, size=(2, 9000))
    fit = gf.fit(x, y, gf.Gaussian(), intercept=False)
    one, two, both = (clustered(x * fit.residuals(), ids).item() for ids in (first, second, first * 2000 + second))
    assert_allclose(fit.robust(cluster=np.c_[first, second]).bse, np.sqrt(one + two - both) / (x @ x))


IDS = np.arange(120) % 9


@pytest.mark.parametrize(
    "ids",
    [
        IDS * 10**15 - 7,
        (IDS * 30 - 120).astype(np.int8),
        IDS.astype(np.uint64) + np.uint64(2**63),
        IDS / 7,
        IDS.astype(str),
        IDS.astype("datetime64[D]"),
        [(k % 3, str(k // 3)) for k in IDS],
        [str(k - 1) if k % 2 else int(k) for k in IDS],
        pd.Series(IDS).astype("category"),
        pd.DataFrame({"firm": IDS}),
        pl.Series(IDS.astype(str)),
        IDS[:, None],
    ],
    ids=lambda ids: f"{type(ids).__name__}-{getattr(ids, 'dtype', '')}",
)
def test_ids_may_be_of_any_type(ids):
    fit = simulate(gf.Poisson(), 0).fit
    assert_allclose(fit.robust(cluster=ids).bse, fit.robust(cluster=IDS).bse)


def test_ids_lose_the_rows_that_the_fit_dropped():
    case = simulate(gf.Poisson(), 0)
    table = pd.DataFrame({"y": case.y, "x": case.X[:, 0], "firm": IDS.astype(str), "year": np.arange(120) // 20})
    table.loc[[4, 9], "x"], table.loc[4, "firm"] = np.nan, None
    fit, clean = (gf.glm("y ~ x", rows, gf.Poisson()) for rows in (table, table.dropna()))
    for ids in ("firm", table["firm"], table.dropna()["firm"], IDS):
        assert_allclose(fit.robust(cluster=ids).bse, clean.robust(cluster="firm").bse)
    two_way = fit.robust(cluster=["firm", "year"])
    assert_allclose(two_way.bse, clean.robust(cluster=table.dropna()[["year", "firm"]]).bse)
    assert "firm (9 clusters) and year (6 clusters)" in str(two_way.summary())


def test_the_covariance_reaches_every_test_and_survives_a_pickle():
    fit = simulate(gf.Poisson(), 0).fit
    robust = fit.robust("HC1")
    assert_allclose(robust.drop1()["chi2"], robust.tvalues[1:] ** 2)
    assert_allclose(robust.wald_test("x2").pvalue, robust.pvalues[2])
    assert_allclose(robust.predict_interval([0, 0, 0], offset=0).eta_se, robust.bse[0])
    assert_allclose(robust.robust("HC3").bse, fit.robust().bse)
    assert_allclose(pickle.loads(pickle.dumps(robust)).conf_int(), robust.conf_int())
    for call in (robust.anova, lambda: robust.conf_int(method="profile"), lambda: robust.lr_test(fit)):
        with pytest.raises(ValueError, match="rests on the likelihood"):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "HC4"}, "kind must be one of"),
        ({"kind": "HC3", "cluster": IDS}, "'HC0' or 'HC1'"),
        ({"kind": "CR2"}, "Pass cluster="),
        ({"cluster": IDS[:-1]}, "each of the 120 rows"),
        ({"cluster": []}, "cluster must"),
        ({"cluster": np.where(IDS == 5, np.nan, IDS)}, "no id in row 5"),
        ({"cluster": np.ma.masked_equal(IDS, 5)}, "no id in row 5"),
        ({"cluster": pd.Series(IDS, dtype="Int64").mask(IDS == 5)}, "no id in row 5"),
        ({"cluster": np.ones(120)}, "at least two"),
        ({"cluster": (IDS, IDS, IDS, IDS)}, "two or three"),
        ({"cluster": "firm"}, "this fit is of arrays"),
    ],
)
def test_bad_arguments_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        simulate(gf.Poisson(), 0).fit.robust(**options)
