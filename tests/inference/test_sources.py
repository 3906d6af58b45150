"""Rows that are streamed, or held by Dask, give the inference of the same rows in memory."""

import dask.dataframe as dd
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmfast as gf
from tests.inference.cases import quietly
from tests.inference.test_effects import policies

matplotlib.use("agg")
TABLE = policies(900)
FORMULA = "claims ~ area * young + log(age)"


def glm(formula, data):
    return gf.glm(formula, data, gf.Poisson(), exposure="years", freq_weights="copies")


@pytest.fixture(scope="module", params=["parquet", "dask"])
def data(request, tmp_path_factory):
    if request.param == "dask":
        return dd.from_pandas(TABLE, npartitions=3)
    folder = tmp_path_factory.mktemp("policies")
    for k in range(3):
        TABLE.iloc[300 * k : 300 * (k + 1)].to_parquet(folder / f"{k}.parquet", index=False)
    return ds.dataset(folder)


def test_tables_and_covariances_agree(data):
    lazy, eager = glm(FORMULA, data), glm(FORMULA, TABLE)
    for method in ("margins", "relativities", "anova", "drop1"):
        pd.testing.assert_frame_equal(getattr(lazy, method)(), getattr(eager, method)(), rtol=1e-6)
    two_way = {"cluster": ("band", "area")}  # the effects of area have no errors
    for options in ({"kind": "HC3"}, {"cluster": "band"}, two_way, two_way | {"kind": "HC0"}):
        limits = (quietly(fit.robust, **options).conf_int() for fit in (lazy, eager))
        assert_allclose(*limits, rtol=1e-5)
    assert_allclose(*(fit.conf_int(method="profile", names="young") for fit in (lazy, eager)))
    assert_allclose(lazy.lr_test(glm("claims ~ area", data)).pvalue, eager.lr_test(glm("claims ~ area", TABLE)).pvalue)


def test_figures_of_rows_and_plots_agree(data):
    lazy, eager = glm(FORMULA, data), glm(FORMULA, TABLE)
    assert_allclose(np.asarray(lazy.cooks_distance()), eager.cooks_distance(), rtol=1e-6)
    assert stats.spearmanr(np.asarray(lazy.residuals("quantile")), eager.residuals(), nan_policy="omit")[0] > 0.9
    assert_allclose(*(fit.plot().axes[0].collections[0].get_offsets() for fit in (lazy, eager)), rtol=1e-6)
    assert_allclose(*(fit.plot_effect("age", by="area").lines[-1].get_xydata() for fit in (lazy, eager)), rtol=1e-6)
    plt.close("all")


def test_ids_may_be_a_dask_series():
    data = dd.from_pandas(TABLE, npartitions=3)
    lazy, eager = (glm(FORMULA, each).robust(cluster=each["age"] // 10) for each in (data, TABLE))
    assert_allclose(lazy.bse, eager.bse, rtol=1e-6)


def test_draws_keep_each_rows_mean_and_weight_together_in_a_shuffled_frame():
    table = TABLE.assign(w=np.where(np.arange(900) % 4, 1e8, 0))
    data = dd.from_pandas(table, npartitions=3).shuffle("band")
    draws = gf.glm("age ~ area", data, gf.Gaussian(), weights="w").simulate(seed=0, dispersion=1)
    want = gf.glm("age ~ area", table, gf.Gaussian(), weights="w").fittedvalues.where(table["w"] > 0)
    assert_allclose(draws.sort_index(), want, atol=1e-3)
