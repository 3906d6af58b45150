"""Every table library gives the same fit, and missing values are dropped once."""

import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glmfast as gf
from glmfast.data.arguments import Arguments
from glmfast.formula.training import prepare
from tests.formula.tables import LIBRARIES, model_matrix, sample

TABLE = sample()
FORMULA = "y ~ a * center(x) + b:z + C(k) + flag + I(c == 'q')"


def with_gaps():
    table = TABLE.astype({"flag": object})
    for row, name in enumerate(["y", "x", "a", "flag", "w", "c"]):
        table.loc[3 * row, name] = None
    return table


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize("table", [TABLE, with_gaps()], ids=["complete", "gaps"])
def test_each_library_gives_the_same_fit_and_predicts_on_the_others(convert, table):
    expected = gf.glm(FORMULA, table.dropna().astype({"flag": bool}), gf.Poisson(), exposure="w")
    fit = gf.glm(FORMULA, convert(table), gf.Poisson(), exposure="w")
    pd.testing.assert_series_equal(fit.params, expected.params, rtol=1e-10)
    pd.testing.assert_series_equal(fit.fittedvalues, expected.fittedvalues, rtol=1e-10)
    means = expected.predict(table)
    assert_array_equal(means.isna(), table.drop(columns="y").isna().any(axis=1))
    assert_allclose(fit.predict(table), means, rtol=1e-10)
    assert_allclose(expected.predict(convert(table)), means, rtol=1e-10)


def test_polars_needs_no_pyarrow():
    code = """
import sys; sys.modules["pyarrow"] = None
import glmfast as gf, polars as pl
table = pl.DataFrame({"y": [1, 3, 6, 10, 4], "g": ["a", "a", "b", "b", None], "f": [True, False, True, False, None]})
for table in (table, table.cast({"g": pl.Categorical}), table.cast({"g": pl.Enum(["b", "a"])})):
    assert abs(gf.glm("y ~ g + f", table, gf.Poisson()).predict(table).sum() - 20) < 1e-6
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@given(st.sets(st.tuples(st.integers(0, 239), st.sampled_from(["y", "x", "a", "w", "z"])), min_size=1, max_size=30))
def test_rows_are_dropped_with_their_weights_and_offset_under_a_duplicated_index(gaps):
    table = TABLE.astype({"y": float})
    for row, name in gaps:
        table.loc[row, name] = None
    table.index = np.arange(240) % 7
    fit = gf.glm("y ~ center(x) + a", table, gf.Poisson(), weights=table["w"].to_numpy(), offset=table["z"])
    clean = table.dropna()
    X = np.column_stack([clean["x"] - clean["x"].mean(), clean["a"] == "north", clean["a"] == "south"])
    assert_allclose(fit.params, gf.fit(X, clean["y"], gf.Poisson(), weights=clean["w"], offset=clean["z"]).params)
    assert fit.fittedvalues.index.equals(clean.index)
    assert f"{240 - len(clean)} more dropped" in str(fit.summary())


def test_clusters_are_dropped_with_their_rows():
    table = with_gaps().assign(group=np.arange(240) // 6)
    expected = gf.glm("y ~ x + a", table.dropna(subset=["y", "x", "a"]), gf.Poisson()).robust(cluster="group").bse
    fit = gf.glm("y ~ x + a", table, gf.Poisson())
    for cluster in ("group", table["group"].to_numpy()):
        assert_allclose(fit.robust(cluster=cluster).bse, expected)


def test_nan_and_null_both_count():
    columns = {"y": [1.0, 2, 3, 4, 5, 7], "x": [1.0, None, float("nan"), 2, 4, 3]}
    masked = {"y": columns["y"], "x": np.ma.masked_equal([1, 9, 9, 2, 4, 3], 9)}
    for table in (pl.DataFrame(columns), pa.table(columns), columns, masked):
        assert list(gf.glm("y ~ x", table, gf.Gaussian()).fittedvalues.index) == [0, 3, 4, 5]


def test_an_error_names_the_row_of_the_users_table():
    table = with_gaps()
    table.loc[50, "y"] = -1
    with pytest.raises(gf.DomainError, match="row 50"):
        gf.glm("y ~ x + a", table, gf.Poisson())


def test_weights_in_another_order_are_refused():
    with pytest.raises(ValueError, match="another order"):
        gf.glm("y ~ x", TABLE.sort_values("x"), gf.Poisson(), weights=TABLE["w"])


ORDER = ["south", "west", "east", "north"]
DECLARED = TABLE.astype({"a": pd.CategoricalDtype(ORDER)})
ENUM = pl.from_pandas(TABLE).cast({"a": pl.Enum(ORDER)})


@pytest.mark.parametrize(
    "table",
    [
        DECLARED,
        pa.Table.from_pandas(DECLARED),
        ENUM,
        pytest.param(
            ENUM.to_arrow(),
            marks=pytest.mark.skipif(not ENUM["a"].to_arrow().type.ordered, reason="this polars drops the order"),
        ),
    ],
    ids=["pandas", "arrow", "polars", "arrow from polars"],
)
def test_a_declared_order_is_kept_and_unused_levels_are_dropped(table):
    found = model_matrix("y ~ a", table)
    assert list(found) == ["Intercept", "a[T.east]", "a[T.north]"]
    assert_array_equal(found["a[T.east]"], TABLE["a"] == "east")


def test_a_level_of_dropped_rows_alone_is_unused():
    table = TABLE.assign(x=TABLE["x"].where(TABLE["a"] != "east"))
    assert list(model_matrix("y ~ a + x", table)) == ["Intercept", "a[T.south]", "x"]


@pytest.mark.parametrize(
    "k", [TABLE["k"], TABLE["k"].astype(str), TABLE["k"].astype("uint8"), TABLE["k"].astype("Int64")]
)
def test_integer_levels_sort_as_numbers(k):
    assert list(model_matrix("y ~ C(k)", TABLE.assign(k=k)))[1:] == ["C(k)[T.2]", "C(k)[T.10]"]


@pytest.mark.parametrize(
    "levels", [np.array([-128, 5, 127], np.int8), np.array([2**63 + 1, 2**63 + 2, 2**64 - 1], np.uint64)]
)
def test_integer_levels_at_the_ends_of_their_type(levels):
    found = model_matrix("y ~ 0 + C(k)", {"y": np.ones(3), "k": levels})
    assert list(found) == [f"C(k)[{level}]" for level in levels]
    assert_array_equal(found, np.eye(3))


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_many_levels_of_which_one_comes_last(convert):
    labels = np.append(np.char.add("g", (np.arange(6000) % 200).astype(str)), "last")
    table = pd.DataFrame({"y": np.arange(6001.0), "g": labels})
    fit = gf.glm("y ~ 0 + g", convert(table), gf.Gaussian())
    assert_allclose(fit.params, table.groupby("g")["y"].mean())


def test_polars_categories_that_other_columns_share():
    crowd = pl.Series([f"other {k}" for k in range(3000)], dtype=pl.Categorical)
    table = pl.DataFrame({"y": [1.0, 2, 3, 5], "g": ["other 2999", "other 1", None, "fresh"]}).cast({"g": crowd.dtype})
    assert gf.glm("y ~ 0 + g", table, gf.Gaussian()).params.round(9).to_dict() == {
        "g[fresh]": 5,
        "g[other 1]": 2,
        "g[other 2999]": 1,
    }


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_decimals_and_dates(make):
    days = [date(2020, 1, 1), date(2021, 6, 1), None, date(2021, 7, 1)]
    table = make({"y": [1, 2, 3, 4], "x": [Decimal(text) for text in ("1.5", "2.5", "3.5", "4.5")], "day": days})
    found = model_matrix("y ~ x + I(day.dt.year) + I(day > '2021-06-15')", table)
    assert_array_equal(found.iloc[:, 1:], [[1.5, 2020, 0], [2.5, 2021, 0], [4.5, 2021, 1]])
    assert len(model_matrix("y ~ C(day)", table).columns) == 3
    with pytest.raises(TypeError, match="day holds dates"):
        model_matrix("y ~ day", table)


def test_the_training_table_gives_any_column_over_the_kept_rows():
    table = with_gaps()
    rows, kept = (
        prepare("y ~ a + log(x)", table, Arguments(exposure="w")).table,
        table.dropna(subset=["y", "a", "x", "w"]),
    )
    assert_array_equal(rows.column("b"), kept["b"])
    assert_array_equal(pd.isna(rows.column("c")), kept["c"].isna())
    with pytest.raises(ValueError, match=r"c is missing in 1 of the fitted rows; the first is row 15"):
        rows.codes("c")


def test_sorting_the_table_after_the_fit_does_not_mix_up_its_rows():
    table = TABLE.copy()
    fit = gf.glm("y ~ x + a", table, gf.Poisson())
    expected = fit.robust(cluster="c").bse
    table.iloc[:] = table.sort_values("z").reset_index(drop=True)
    if pd.__version__.startswith("2."):  # with no copy on write, the fit's own columns have changed
        with pytest.raises(ValueError, match="changed since the fit"):
            fit.robust(cluster="c")
    else:
        assert_allclose(fit.robust(cluster="c").bse, expected)


def test_a_frame_as_x_is_its_columns_unparsed():
    frame = TABLE[["x", "a"]].rename(columns={"x": "log(x) + 1"})
    fit = gf.fit(frame, TABLE["y"], gf.Poisson(), exposure=TABLE["w"])
    assert fit.names == ("Intercept", "log(x) + 1", "a[T.north]", "a[T.south]")
    assert_allclose(fit.params, gf.glm("y ~ x + a", TABLE, gf.Poisson(), exposure="w").params)
    for new in (frame[["a", "log(x) + 1"]], frame.to_numpy()):
        assert_allclose(fit.predict(new, exposure=TABLE["w"]), fit.fittedvalues)
    renamed = gf.fit(frame, TABLE["y"], gf.Poisson(), intercept=False, names=["u", "v"])
    assert renamed.names == ("u", "v[east]", "v[north]", "v[south]")
    with pytest.raises(ValueError, match=r"'x' of X is missing.*row 3"):
        gf.fit(with_gaps()[["x"]], TABLE["y"], gf.Poisson())


def test_a_number_and_its_text_in_one_column_are_one_level():
    mixed = TABLE["k"].astype(object).mask(TABLE["flag"], TABLE["k"].astype(str))
    fit = gf.glm("y ~ C(k) * x", TABLE.assign(k=mixed), gf.Poisson())
    expected = gf.glm("y ~ C(k) * x", TABLE, gf.Poisson())
    pd.testing.assert_frame_equal(fit.conf_int(), expected.conf_int())


@pytest.mark.parametrize("formula", ["w / y ~ x", "w ~ x + offset(log(y))"])
@pytest.mark.parametrize("argument", ["weights", "freq_weights"])
def test_the_response_and_offset_need_no_value_in_a_row_of_weight_zero(formula, argument):
    tables = TABLE, TABLE[TABLE["y"] > 0]
    fit, expected = (gf.glm(formula, table, gf.Gamma(link="log"), **{argument: "y"}) for table in tables)
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-6)
    assert_allclose([fit.aic, fit.null_deviance], [expected.aic, expected.null_deviance])
    assert_allclose(fit.robust("HC3").bse, expected.robust("HC3").bse, rtol=1e-6)
    assert_allclose(fit.drop1()["deviance"], expected.drop1()["deviance"])


def test_categories_that_are_numbers_serve_as_numbers():
    table = TABLE.astype({"k": "category"})
    rate = (TABLE["k"] * TABLE["y"]).sum() / (TABLE["k"] ** 2).sum()
    for formula, exposure in (("y ~ 1", "k"), ("y ~ offset(log(k))", None)):
        assert_allclose(gf.glm(formula, table, gf.Poisson(), weights="k", exposure=exposure).params, np.log(rate))


def test_the_margins_of_a_variable_that_is_both_a_factor_and_a_number():
    fit = gf.glm("y ~ C(k) + k:x", TABLE, gf.Poisson())
    means = np.array([fit.predict(TABLE.assign(k=level)).mean() for level in (1, 2, 10)])
    assert_allclose(fit.margins("k").iloc[:, 1], means[1:] - means[0])


@pytest.mark.parametrize(
    "levels",
    [np.array([1.5, 2.5], ">f8"), np.char.encode(["a", "\xe9"], "utf-8"), pl.Series([1, 2], dtype=pl.UInt128)],
    ids=["big-endian", "bytes", "wide"],
)
def test_levels_of_unusual_types(levels):
    assert_array_equal(model_matrix("y ~ 0 + C(k)", {"y": [1, 2], "k": levels}), np.eye(2))


def test_an_integer_categorical_stays_a_factor_through_parquet(tmp_path):
    table = pd.DataFrame({"y": [1, 3, 9, 7, 2, 4, 5], "code": pd.Categorical([10, 10, 20, 20, 30, 30, None])})
    table.to_parquet(tmp_path / "table.parquet")
    fit = gf.glm("y ~ code", pq.read_table(tmp_path / "table.parquet"), gf.Poisson())
    assert fit.names == ("Intercept", "code[T.20]", "code[T.30]")
    assert_allclose(fit.fittedvalues, [2, 2, 8, 8, 3, 3])
