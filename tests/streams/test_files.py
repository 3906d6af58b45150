"""What is particular to files and queries: their layouts, the short first pass, and changes between passes."""

import operator
import threading
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmfast as gf
from glmfast.formula.columns import Column
from glmfast.formula.tables import TableRows
from glmfast.streams import arrow, sampling
from tests.streams.tables import assert_same_fit, claims, write

FORMULA = "count ~ region + log(age) + power"


def assert_as_in_memory(formula, data, table, family=gf.Poisson(), **arguments):  # noqa: B008
    found, expected = (gf.glm(formula, each, family, **arguments) for each in (data, table))
    assert_same_fit(found, expected)
    assert found.record.encoder.variables == expected.record.encoder.variables
    assert (found.record.data, found.record.method) == (expected.record.data, expected.record.method)
    return found


@pytest.fixture
def passes(monkeypatch):
    """The columns that each pass over an Arrow dataset reads."""
    read, reduce = [], arrow.ArrowTable.reduce

    def recording(self, names, task, merge):
        read.append(set(names))
        return reduce(self, names, task, merge)

    monkeypatch.setattr(arrow.ArrowTable, "reduce", recording)
    return read


@pytest.fixture(scope="module")
def long_table():
    return claims(150_000)


def test_only_the_columns_used_are_read(tmp_path, passes):
    write(claims(), tmp_path)
    gf.glm(FORMULA, ds.dataset(tmp_path), gf.Poisson(), exposure="years").summary()
    assert set().union(*passes) == {"count", "region", "age", "power", "years"}


@pytest.mark.parametrize("as_dictionary", [False, True])
def test_hive_partitions(tmp_path, as_dictionary):
    table = claims()
    pq.write_to_dataset(pa.Table.from_pandas(table), tmp_path, partition_cols=["region", "power"])
    data = ds.dataset(tmp_path, partitioning=ds.HivePartitioning.discover(infer_dictionary=as_dictionary))
    assert_as_in_memory("count ~ region + age + C(power)", data, table)
    chosen = data.filter((ds.field("region") != "east") & (ds.field("cost") > 1))
    assert_as_in_memory("count ~ region + age", chosen, table.query("region != 'east' and cost > 1"))


def test_files_with_their_own_dictionaries_types_and_columns(tmp_path):
    table = claims()
    first, second, last = table[:1000], table[1000:2000], table[2000:]
    first.astype({"region": pd.CategoricalDtype(["south", "north", "east"])}).to_parquet(tmp_path / "a.parquet")
    second.drop(columns="age").astype({"region": "category"}).to_parquet(tmp_path / "b.parquet")
    last.astype({"region": "category", "power": "int8"}).to_parquet(tmp_path / "c.parquet")
    assert_as_in_memory(FORMULA, ds.dataset(tmp_path), table.assign(age=table.age.mask(table.index.isin(second.index))))


def test_a_file_that_does_not_suit_the_schema_is_named(tmp_path):
    claims().to_parquet(tmp_path / "a.parquet")
    claims().assign(power=1.5).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"'power' is double in \S*b.parquet"):
        gf.glm(FORMULA, ds.dataset(tmp_path), gf.Poisson())


def test_datasets_that_are_not_parquet(tmp_path):
    table = claims()
    table.to_csv(tmp_path / "claims.csv", index=False)
    assert_as_in_memory(FORMULA, ds.dataset(pa.Table.from_pandas(table).to_batches(700)), table, weights=2.0)
    found = gf.glm(FORMULA, ds.dataset(tmp_path, format="csv"), gf.Poisson())
    assert_same_fit(found, gf.glm(FORMULA, table, gf.Poisson()))


@settings(max_examples=15)
@given(st.lists(st.integers(0, 400), max_size=5), st.integers(7, 500), st.booleans(), st.integers(1, 3))
def test_any_division_into_files_and_row_groups(tmp_path_factory, cuts, row_group_size, gaps, threads):
    table, folder = claims(400, gaps=gaps), tmp_path_factory.mktemp("cut")
    whole = pa.Table.from_pandas(table)
    for k, (start, stop) in enumerate(zip([0, *sorted(cuts)], [*sorted(cuts), 400], strict=True)):
        pq.write_table(whole[start:stop], folder / f"{k}.parquet", row_group_size)
    assert_as_in_memory("cost ~ region + scale(age)", ds.dataset(folder), table, gf.Gamma(), threads=threads)


@pytest.mark.parametrize("order", ["age", "count", "region"])
def test_a_long_table_needs_a_narrow_pass_and_few_wide_ones(tmp_path, long_table, passes, order):
    table = long_table.sort_values(order)
    write(table, tmp_path, 10_000)
    found = assert_as_in_memory(FORMULA, ds.dataset(tmp_path), table, exposure="years", tol=1e-7)
    assert passes[0] == {"count", "region", "years"} and len(passes) <= 7
    assert (
        found.params
        == gf.glm(FORMULA, ds.dataset(tmp_path), found.family, exposure="years", tol=1e-7, threads=1).params
    ).all()


def test_a_nan_that_no_footer_counts_drops_its_row_with_its_level_and_bad_response(tmp_path, long_table):
    columns = {name: long_table[name].to_numpy(copy=True) for name in ("count", "region", "age", "power")}
    columns["age"][[70_000, 149_000]], columns["region"][70_000], columns["count"][149_000] = np.nan, "nowhere", -1
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert assert_as_in_memory(FORMULA, ds.dataset(tmp_path), columns, tol=1e-7).nobs == 149_998


def test_a_bad_value_late_in_a_long_file_is_named(tmp_path, long_table):
    long_table.assign(age=long_table.age.mask(long_table.index == 140_000, -1)).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(gf.DomainError, match=r"log\(age\).*row 140000 of \S*a.parquet"):
        gf.glm(FORMULA, ds.dataset(tmp_path), gf.Poisson())


@pytest.mark.parametrize(("formula", "family"), [("count ~ age + region", gf.Poisson()), ("cost ~ age", gf.Gamma())])
def test_a_long_query_starts_from_its_sample(long_table, formula, family):
    query = pl.from_pandas(long_table).lazy()
    assert assert_as_in_memory(formula, query, long_table, family, tol=1e-7).n_iter <= 4


def test_the_sample_stays_bounded_and_even(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2000)
    total = None
    for start in range(0, 500_000, 5000):
        rows = TableRows({"x": Column("number", np.arange(start, start + 5000))}, 5000)
        sample = sampling.Sample((sampling.one_in(16, rows),), 16)
        total = sample if total is None else total.merge(sample)
    x = total.rows().columns["x"].values
    assert 900 < len(x) <= 2000
    assert_allclose([*np.bincount(x // 100_000) / len(x), (x % 2).mean() / 2.5], 0.2, atol=0.02)


def test_a_file_rewritten_during_or_after_the_fit(tmp_path):
    table, calls = claims(), []
    write(table, tmp_path)
    fit = gf.glm(FORMULA, ds.dataset(tmp_path), gf.Poisson())

    def meddling(x):
        if len(calls) == 30:
            table[:100].to_parquet(tmp_path / "part-0.parquet", index=False)
        calls.append(None)
        return x

    with pytest.raises(ValueError, match=r"changed between passes: \S*part-0.parquet"):
        gf.glm("count ~ meddling(age)", ds.dataset(tmp_path), gf.Poisson(), threads=1)
    with pytest.raises(ValueError, match="changed between passes"):
        fit.summary()


@pytest.mark.parametrize("change", ["values", "rows"])
def test_a_query_that_gives_other_rows_each_time(change):
    rng, query = np.random.default_rng(0), pl.from_pandas(claims()).lazy()
    draw = pl.col("age").map_batches(lambda age: pl.Series(rng.random(len(age))), pl.Float64)
    query = query.with_columns(age=draw) if change == "values" else query.filter(draw < 0.5)
    with pytest.raises(ValueError, match="changed between passes"):
        gf.glm("count ~ age", query, gf.Poisson())


def test_arguments_that_a_stream_cannot_take(tmp_path):
    write(claims(), tmp_path)
    data = ds.dataset(tmp_path)
    with pytest.raises(TypeError, match="weights must be the name of a column"):
        gf.glm(FORMULA, data, gf.Poisson(), weights=np.ones(3000))
    with pytest.raises(TypeError, match="with a formula"):
        gf.fit(data, np.ones(3000), gf.Poisson())
    with pytest.raises(ValueError, match="no rows to fit"):
        gf.glm(FORMULA, data.filter(ds.field("age") < 0), gf.Poisson())


def test_an_id_column_is_refused_before_it_fills_the_memory(tmp_path):
    write(claims(50_000).assign(policy=lambda table: "p" + table.index.astype(str)), tmp_path)
    with pytest.raises(ValueError, match=r"policy needs .* coefficients"):
        gf.glm("count ~ policy", ds.dataset(tmp_path), gf.Poisson())


def test_a_missing_cluster_is_named(tmp_path):
    table = claims()
    write(table.assign(broker=table.broker.mask(table.index == 2)), tmp_path)
    with pytest.raises(ValueError, match=r"broker is missing in row 2 of \S*part-0"):
        gf.glm(FORMULA, ds.dataset(tmp_path), gf.Poisson()).robust(cluster="broker")


@pytest.mark.parametrize("filtered", [False, True])
def test_a_categorical_of_integers_is_still_a_factor(tmp_path, long_table, filtered):
    table = long_table.astype({"power": "category"})
    write(table, tmp_path, 50_000)
    data = ds.dataset(tmp_path).filter(ds.scalar(True)) if filtered else ds.dataset(tmp_path)
    found = assert_as_in_memory("count ~ power + age", data, table, tol=1e-10)
    assert len(found.names) == 9
    assert_allclose(found.predict(data), found.fittedvalues, rtol=1e-12)


def test_a_categorical_of_integers_as_a_partition_key(tmp_path):
    table = claims().astype({"power": "category"})
    table.to_parquet(tmp_path, partition_cols=["power"])
    assert_as_in_memory("count ~ power + age", ds.dataset(tmp_path, partitioning="hive"), table)


@pytest.mark.parametrize("filtered", [False, True])
def test_an_ordered_partition_key_keeps_its_order(tmp_path, filtered):
    table, order = claims(), ["west", "north", "south", "east"]
    table.to_parquet(tmp_path, partition_cols=["region"])
    kind = pa.schema([("region", pa.dictionary(pa.int32(), pa.string(), ordered=True))])
    data = ds.dataset(
        tmp_path, partitioning=ds.partitioning(kind, flavor="hive", dictionaries={"region": pa.array(order)})
    )
    data = data.filter(ds.scalar(True)) if filtered else data
    assert_as_in_memory(FORMULA, data, table.astype({"region": pd.CategoricalDtype(order)}))


@pytest.mark.parametrize("filtered", [False, True])
def test_a_dataset_that_asks_for_checksums_gets_them(tmp_path, filtered):
    table, file = claims(), tmp_path / "a.parquet"
    table.to_parquet(file, write_page_checksum=True, compression=None, use_dictionary=False)

    def dataset():
        data = ds.dataset(file, format=ds.ParquetFileFormat(page_checksum_verification=True))
        return data.filter(ds.field("cost") > 0) if filtered else data

    assert_as_in_memory(FORMULA, dataset(), table)
    file.write_bytes(file.read_bytes().replace(table.age[500].tobytes(), np.float64(40).tobytes()))
    with pytest.raises(OSError, match="CRC"):
        gf.glm(FORMULA, dataset(), gf.Poisson())


def test_a_dataset_of_buffers_has_no_filesystem():
    table, parquet = claims(), ds.ParquetFileFormat()
    fragments = [
        parquet.make_fragment(pa.py_buffer(part.to_parquet(index=False))) for part in (table[:900], table[900:])
    ]
    assert_as_in_memory(FORMULA, ds.FileSystemDataset(fragments, fragments[0].physical_schema, parquet), table)


@pytest.mark.parametrize("layout", ["ipc", "parquet"])
def test_text_held_as_views(tmp_path, layout):
    pytest.importorskip("pyarrow", minversion="21", reason="older versions cannot write views")
    table = claims(gaps=True)
    views = pa.Table.from_pandas(table)
    views = views.cast(pa.schema([f.with_type(pa.string_view()) if f.name == "region" else f for f in views.schema]))
    ds.write_dataset(views, tmp_path, format=layout)
    found = assert_as_in_memory(FORMULA, data := ds.dataset(tmp_path, format=layout), table)
    assert_allclose(found.predict(data), found.predict(table), rtol=1e-12)


def test_few_batches_are_in_hand_however_many_threads_there_are(tmp_path):
    table, threads = claims(), set()
    for k in range(30):
        table[100 * k : 100 * k + 100].to_parquet(tmp_path / f"{k}.parquet")

    def note(part):
        threads.add(threading.get_ident())
        time.sleep(0.01)
        return len(part.frame)

    assert arrow.open_dataset(ds.dataset(tmp_path), 64).reduce(["age"], note, operator.add) == 3000
    assert len(threads) <= 8
