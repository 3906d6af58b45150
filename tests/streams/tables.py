"""One table in every lazy form, and the comparison of two fits."""

from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from numpy.testing import assert_allclose

import glmfast as gf

KINDS = ("parquet", "filtered", "polars", "dask")


def claims(n_rows=3000, seed=0, gaps=False):
    """Its last rows alone hold the region "west"."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n_rows),
            "power": rng.integers(1, 9, n_rows),
            "region": rng.choice(["south", "north", "east"], n_rows),
            "years": rng.uniform(0.2, 2, n_rows),
            "weight": rng.integers(0, 4, n_rows).astype(float),
            "broker": rng.choice([f"b{k}" for k in range(40)], n_rows),
            "cost": rng.gamma(2, 1, n_rows),
        }
    )
    table.loc[n_rows - n_rows // 50 :, "region"] = "west"
    table["count"] = rng.poisson(table.years * np.exp(0.5 - 0.01 * table.age + 0.3 * (table.region == "north")))
    table["claimed"] = np.where(table["count"] > 0, "yes", "no")
    for name in ("age", "region") * gaps:
        table.loc[rng.random(n_rows) < 0.03, name] = None
    return table


def pieces(table, count=4):
    """Uneven pieces, one of them empty."""
    ends = [0, *(len(table) * np.linspace(0, 1, count + 1)[1:] ** 2).astype(int)]
    ends.insert(2, ends[1])
    return [table.iloc[start:stop] for start, stop in pairwise(ends)]


def write(table, folder, row_group_size=500):
    schema = pa.Schema.from_pandas(table, preserve_index=False)
    for k, piece in enumerate(pieces(table)):
        pq.write_table(pa.Table.from_pandas(piece, schema), folder / f"part-{k}.parquet", row_group_size)


def lazy(kind, table, folder):
    if kind == "dask":
        return dd.from_map(lambda piece: piece, pieces(table), meta=table.iloc[:0])
    write(table, folder)
    if kind == "polars":
        return pl.scan_parquet(folder / "*.parquet")
    return ds.dataset(folder).filter(ds.scalar(True)) if kind == "filtered" else ds.dataset(folder)


def computed(values):
    return values.compute() if hasattr(values, "compute") else values


def assert_same_fit(found, expected):
    assert found.names == expected.names
    for name in ("converged", "separated", "on_boundary", "aliased", "nobs"):
        assert getattr(found, name) == getattr(expected, name), name
    for name in ("params", "bse", "deviance", "pearson_chi2"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-9, atol=1e-12, err_msg=name)


def read_back(table, folder):
    """Ten files, whose labels each start from 0."""
    for k in range(10):
        table[k * len(table) // 10 : (k + 1) * len(table) // 10].to_parquet(folder / f"{k}.parquet", index=False)
    return dd.read_parquet(folder)


def assert_paired(frame, columns=None):
    fit = gf.glm("count ~ region + age", frame, gf.Poisson(), exposure="years")
    out = frame.assign(mu=fit.fittedvalues, left=fit.residuals("response"))
    out = out.assign(twice=fit.predict(frame, exposure=2 * frame.years))
    out = (out if columns is None else out[[*columns, "mu", "left", "twice"]]).compute()
    mu = fit.predict(out).to_numpy()
    assert np.isfinite(mu).sum() == fit.nobs
    assert_allclose(out[["mu", "left", "twice"]], np.c_[mu, out["count"] - mu, 2 * mu], rtol=1e-9, atol=1e-12)
