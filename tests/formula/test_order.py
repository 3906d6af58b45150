"""Rows pair up by position, and a pandas object with the same labels in another order is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast.sklearn import GLMRegressor
from tests.formula.tables import sample

P = gf.Poisson()
TABLE = sample()[["y", "x", "z", "w", "k"]].assign(group=lambda table: np.arange(len(table)) % 7)


def array_fit(d):
    return gf.fit(d.x.to_numpy(), d.y, P, exposure=d.w)


def gappy(d):
    return d.assign(x=d.x.mask(d.z > 1))


# In each, `d` is the table, and `t` is the same rows in the same or another order.
CALLS = {
    "Series as X": lambda d, t: gf.fit(d.x, t.y, P).params,
    "frame as X": lambda d, t: gf.fit(d[["x"]], t.y, P).params,
    "dict as X": lambda d, t: gf.fit({"x": d.x, "z": t.z}, d.y.to_numpy(), P).params,
    "two columns as y": lambda d, t: gf.fit(d.x, t[["y", "k"]], gf.Binomial()).params,
    "y against weights": lambda d, t: gf.fit(d.x.to_numpy(), d.y, P, weights=t.w).params,
    "beside polars": lambda d, t: gf.glm("y ~ x", pl.DataFrame(d.to_dict("list")), P, weights=d.w, offset=t.z).params,
    "caller's Series": lambda d, t: gf.glm("y ~ v", d, P, context={"v": t.z}).params,
    "caller's frame": lambda d, t: gf.glm("y ~ I(x * t['z'])", d, P, context={"t": t}).params,
    "with rows dropped": lambda d, t: gf.glm("y ~ I(x * t['z'])", gappy(d), P, context={"t": t[t.z <= 1]}).params,
    "predict from arrays": lambda d, t: array_fit(d).predict(d.x, exposure=t.w),
    "offset against exposure": lambda d, t: array_fit(d).predict(d.x.to_numpy(), offset=d.z, exposure=t.w),
    "predict from a table": lambda d, t: gf.glm("y ~ x", d, P).predict(d, offset=t.z),
    "clusters of kept rows": lambda d, t: gf.glm("y ~ x", gappy(d), P).robust(cluster=t.group[t.z <= 1]).bse,
    "fit_many": lambda d, t: gf.fit_many(d.x.to_numpy(), d[["y", "k"]], P, weights=t.w).params,
    "estimator": lambda d, t: GLMRegressor("poisson").fit(d[["x"]], t.y).coef_,
    "score": lambda d, t: GLMRegressor("poisson").fit(d[["x"]], d.y).score(d[["x"]], d.y, t.w),
}


@pytest.mark.parametrize("index", [TABLE.index, TABLE.index[::-1], TABLE.index // 2], ids=["plain", "back", "repeated"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_another_order_is_refused(call, index):
    table = TABLE.set_axis(index)
    assert_allclose(call(table, table), call(TABLE, TABLE))
    assert_allclose(call(table, table.set_axis(index + 10_000)), call(TABLE, TABLE))
    with pytest.raises(ValueError, match="another order"):
        call(table, table.sample(frac=1, random_state=0))


@pytest.mark.parametrize("term", ["f(x)", "I(f(x) * z)", "x.sort_values()"])
def test_a_function_may_not_reorder_its_rows(term):
    with pytest.raises(ValueError, match="another order"):
        gf.glm(f"y ~ {term}", TABLE, P, context={"f": lambda x: np.log(x.sort_values())})


@pytest.mark.parametrize("key", [np.arange(len(TABLE))[::-1], TABLE["k"]], ids=["unique", "repeated"])
def test_a_function_may_look_values_up_by_key(key):
    rates, table = pd.Series(np.sin(np.arange(len(TABLE)))), TABLE.assign(key=key)
    fit = gf.glm("y ~ rate(key)", table, P, context={"rate": lambda key: rates[key.astype(int)]})
    assert_allclose(fit.params, gf.fit(np.sin(table["key"]), table["y"], P).params)
