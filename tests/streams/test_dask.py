"""Dask arrays, and a cluster of two worker processes on loopback."""

import os
import signal
import threading
import time
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast.streams.scheduler import Scheduler
from tests.streams.tables import assert_paired, assert_same_fit, claims, lazy, read_back, write

FORMULA = "count ~ region * scale(age) + C(power)"


@pytest.fixture(scope="module")
def arrays():
    rng = np.random.default_rng(0)
    X = rng.normal(5, 2, (5000, 4))
    return X, rng.poisson(np.exp(0.1 * X[:, 0] - 0.2 * X[:, 1])), rng.uniform(0.5, 2, 5000)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as workers:
        yield workers


@pytest.fixture
def client(cluster):
    with Client(cluster) as connection:
        connection.wait_for_workers(2)
        yield connection


def during_third_pass(monkeypatch, action):
    reduce, calls = Scheduler.reduce, []

    def interrupted(self, *arguments):
        calls.append(None)
        if len(calls) == 4:
            action()
        return reduce(self, *arguments)

    monkeypatch.setattr(Scheduler, "reduce", interrupted)
    return calls


def kill_a_worker(client):
    """One of this cluster's own that holds partitions. Its nanny starts another."""
    holder = max(client.has_what().items(), key=lambda entry: len(entry[1]))[0]
    os.kill(
        next(nanny.pid for nanny in client.cluster.workers.values() if nanny.worker_address == holder), signal.SIGKILL
    )


@pytest.mark.parametrize("chunks", [(5000, 4), (130, 3), ((0, 3000, 0, 2000), 1)])
def test_arrays_in_any_blocks(arrays, chunks):
    X, y, exposure = arrays
    found = gf.fit(da.from_array(X, chunks), da.from_array(y, 777), gf.Poisson(), exposure=exposure, weights=2)
    expected = gf.fit(X, y, gf.Poisson(), exposure=exposure, weights=2)
    assert_same_fit(found, expected)
    ids = np.arange(5000) % 37
    assert_allclose(found.robust(cluster=da.from_array(ids, 900)).bse, expected.robust(cluster=ids).bse, rtol=1e-9)
    predicted = found.predict(da.from_array(X, chunks), exposure=da.from_array(exposure, 600))
    for values in (predicted, found.fittedvalues):
        assert isinstance(values, da.Array) and values.shape == (5000,)
        assert_allclose(values.compute(), expected.fittedvalues, rtol=1e-9)


def test_unknown_block_sizes_and_two_columns_of_counts():
    table = claims()
    frame = dd.from_pandas(table, npartitions=3)
    found, expected = (gf.fit(t[["age"]].values, t[["count", "power"]].values, gf.Binomial()) for t in (frame, table))
    assert_same_fit(found, expected)


def test_thinned_passes_over_long_blocks(monkeypatch):
    monkeypatch.setattr("glmfast.streams.cluster._PASS_COST", 0)
    monkeypatch.setattr("glmfast.streams.cluster._TASK_COST", 0)
    rng = np.random.default_rng(1)
    x = rng.normal(size=90_000)
    y = rng.logistic(size=90_000) < x
    found = gf.fit(da.from_array(x, 30_000), y, gf.Binomial())
    assert_same_fit(found, gf.fit(x, y, gf.Binomial()))
    assert found.n_iter <= 3


def test_bad_arrays(arrays):
    X, y, _ = arrays
    with pytest.raises(ValueError, match="NaN in row 34 of partition 1"):
        gf.fit(da.from_array(np.where(np.arange(5000)[:, None] == 1034, np.nan, X), 1000), y, gf.Poisson())
    with pytest.raises(ValueError, match="y must have one value for each of the 5,000 rows"):
        gf.fit(da.from_array(X), y[1:], gf.Poisson())
    with pytest.raises(ValueError, match="no rows"):
        gf.fit(da.from_array(X[:0]), y[:0], gf.Poisson())
    with pytest.raises(ValueError, match="3 columns"):
        gf.fit(X, y, gf.Poisson()).predict(da.from_array(X[:, :3]))


def test_a_frame_is_computed_once_and_its_results_not_until_asked():
    table, reads = claims(), []

    def read(start):
        reads.append(start)
        return table[start : start + 1000]

    frame = dd.from_map(read, [0, 1000, 2000], meta=table[:0])
    fit = gf.glm(FORMULA, frame, gf.Poisson())
    fit.summary()
    predicted, residuals = fit.predict(frame), fit.residuals("response")
    assert sorted(reads) == [0, 1000, 2000] and isinstance(predicted, dd.Series) and isinstance(residuals, dd.Series)
    assert_allclose(predicted.compute() + residuals.compute(), table["count"], atol=1e-12)


def test_series_as_weights_and_an_unseen_level():
    table = claims()
    frame = dd.from_pandas(table, npartitions=3)
    found, expected = (gf.glm("count ~ region", t, gf.Poisson(), weights=t.years * 2) for t in (frame, table))
    assert_same_fit(found, expected)
    assert_allclose(found.robust(cluster=frame.power % 5).bse, expected.robust(cluster=table.power % 5).bse, rtol=1e-9)
    with pytest.raises(ValueError, match=r"In partition 2: .*'west'"):
        gf.glm("count ~ region", table[:2000], gf.Poisson()).predict(frame).compute()


def test_a_shuffled_frame_from_parquet_with_unknown_categories(tmp_path):
    table = claims(gaps=True).assign(policy=np.random.default_rng(0).permutation(3000))
    write(table, tmp_path)
    frame = dd.read_parquet(tmp_path).astype({"broker": "category"}).set_index("policy")
    found, expected = (
        gf.glm("count ~ region + broker + age", t, gf.Poisson()) for t in (frame, table.set_index("policy"))
    )
    assert_same_fit(found, expected)
    pd.testing.assert_series_equal(found.fittedvalues.compute().sort_index(), expected.fittedvalues.sort_index())


def test_a_frame_on_a_cluster(client, tmp_path):
    table = claims(gaps=True)
    found, expected = (
        gf.glm(FORMULA, t, gf.Poisson(), exposure="years") for t in (lazy("dask", table, tmp_path), table)
    )
    assert_same_fit(found, expected)
    for figure in (lambda fit: fit.llf, lambda fit: fit.robust(cluster="broker").bse, lambda fit: fit.anova().deviance):
        assert_allclose(figure(found), figure(expected), rtol=1e-9)
    assert_allclose(found.residuals("pearson").compute(), expected.residuals("pearson"), rtol=1e-9)
    assert all(client.has_what().values())
    assert not any(client.run(_own_threads).values())


def test_results_go_with_their_rows_after_a_shuffle_on_a_cluster(client, tmp_path):
    assert_paired(read_back(claims(600), tmp_path).shuffle("broker"), ["count", "region", "age", "years"])


def test_a_fit_outlives_its_client_but_its_rows_do_not(cluster, arrays):
    X, y, _ = arrays
    with Client(cluster):
        fit = gf.fit(da.from_array(X, 1000), y, gf.Poisson())
    assert_allclose(fit.predict(X), gf.fit(X, y, gf.Poisson()).fittedvalues, rtol=1e-9)
    with pytest.raises(ValueError, match="client that held them is closed"):
        fit.leverage()


def _own_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("glmfast")]


def test_partitions_are_let_go_with_the_fit(client, arrays):
    X, y, _ = arrays
    fit = gf.fit(da.from_array(X, 1000), y, gf.Poisson())
    assert any(client.has_what().values())
    del fit
    deadline = time.monotonic() + 30
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.has_what().values())


def test_a_worker_killed_in_mid_fit(client, arrays, monkeypatch):
    X, y, _ = arrays
    before = set(client.nthreads())
    calls = during_third_pass(monkeypatch, partial(kill_a_worker, client))
    found = gf.fit(da.from_array(X, 250), da.from_array(y, 250), gf.Poisson())
    assert len(calls) > 4 and before - set(client.nthreads())
    assert_same_fit(found, gf.fit(X, y, gf.Poisson()))


def test_a_lost_partition_that_comes_back_different(client, arrays, monkeypatch):
    X, y, _ = arrays
    noisy = da.from_array(X, 1000).map_blocks(lambda block: block + np.random.default_rng().random(), dtype=float)
    during_third_pass(monkeypatch, partial(kill_a_worker, client))
    with pytest.raises(ValueError, match=r"changed between passes: partition \d has other values"):
        gf.fit(noisy, y, gf.Poisson())


def test_ids_of_an_array_that_differ_only_in_spelling_are_one_cluster():
    rng = np.random.default_rng(0)
    x, y, codes = rng.normal(size=(120, 1)), rng.normal(size=120), np.arange(120) % 6
    ids = np.array(["abcdef"[code] + " " * (row // 50) for row, code in enumerate(codes)])
    found = gf.fit(da.from_array(x, (40, 1)), y, gf.Gaussian()).robust("HC0", cluster=ids)
    assert_allclose(found.bse, gf.fit(x, y, gf.Gaussian()).robust("HC0", cluster=codes).bse, rtol=1e-9)
