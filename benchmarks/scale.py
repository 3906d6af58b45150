"""Data larger than memory, and a Dask cluster.

Parquet files of float64 columns are written to a temporary folder with pyarrow's defaults, and read from the page
cache. "Reading once" is `Dataset.to_batches` with the batches thrown away; the tuned scanner reads less far ahead.
Memory is the peak of a fresh process, imports included. The cluster has two worker processes of one thread on loopback,
and holds the arrays before either library is timed. dask-glm uses Newton's method, to a tolerance of 1e-6.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from dask_glm import algorithms, families
from distributed import Client, LocalCluster, wait

import glmfast as gf
from benchmarks.harness import Measurement, in_fresh_process, timed
from glmfast._native.enums import Want
from glmfast.engine.sums import Request, sweep

N_COLUMNS, FILE_ROWS, N_FILES = 10, 5_000_000, 10
NAMES = [f"x{j}" for j in range(N_COLUMNS)]
FORMULA = "y ~ " + " + ".join(NAMES)
PEAK = """
import pyarrow.dataset as ds, glmfast as gf
gf.glm({formula!r}, ds.dataset({folder!r}), gf.Binomial())
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def rows_of(part: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Fresh rows of one logistic model with correlated columns."""
    model, rng = np.random.default_rng(0), np.random.default_rng(part + 1)
    slopes, scales, means = (
        model.normal(0, 0.2, N_COLUMNS),
        model.uniform(0.5, 20, N_COLUMNS),
        model.normal(0, 2, N_COLUMNS),
    )
    X = 0.8 * rng.standard_normal((n_rows, N_COLUMNS)) + 0.6 * rng.standard_normal((n_rows, 1))
    y = (rng.logistic(size=n_rows) < X @ slopes - 0.5).astype(float)
    return (X + means) * scales, y


def write(folder: Path, part: int) -> str:
    X, y = rows_of(part, FILE_ROWS)
    pq.write_table(pa.table({**dict(zip(NAMES, X.T, strict=True)), "y": y}), path := folder / f"part-{part}.parquet")
    return str(path)


def reading_once(dataset: ds.Dataset) -> dict[str, float]:
    options = ds.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True, buffer_size=1 << 20)
    tuned = {"batch_readahead": 2, "fragment_readahead": 1, "fragment_scan_options": options}
    return {
        name: timed(lambda settings=settings: sum(map(len, dataset.to_batches(**settings))), 3)[0]
        for name, settings in (("reading once", {}), ("a tuned scanner", tuned))
    }


def one_pass(fit: gf.Fit) -> float:
    source, estimate = fit.record.training.source, fit.record.estimate
    return timed(lambda: sweep(source, estimate.basis, fit.family, Request(estimate.coef, Want.EXPECTED)), 1)[0]


def parquet() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [write(Path(folder), part) for part in range(N_FILES)]
        os.sync()  # or the writing would go on during the timings
        small, small_fit = timed(lambda: gf.glm(FORMULA, ds.dataset(paths[:1]), gf.Binomial()), 2)
        large, fit = timed(lambda: gf.glm(FORMULA, ds.dataset(paths), gf.Binomial()), 6)
        reading = reading_once(ds.dataset(paths))
        peak = in_fresh_process(PEAK.format(formula=FORMULA, folder=folder)) / 1024
        single = one_pass(gf.glm(FORMULA, ds.dataset(paths[:2]), gf.Binomial(), threads=1))
    np.testing.assert_allclose(small_fit.params, gf.fit(*rows_of(0, FILE_ROWS), gf.Binomial()).params, rtol=1e-9)
    assert fit.nobs == N_FILES * FILE_ROWS and np.all(abs(fit.params - small_fit.params) < 5 * small_fit.bse)
    others = reading | {"10 fits of 5M rows": N_FILES * small}
    yield Measurement("Parquet, 50M x 10, logistic", large, others, baselines=tuple(others))
    yield Measurement("Parquet, 50M x 10, peak memory", peak, unit="MB")
    yield Measurement("Cost of a Parquet pass on one thread, per row", 1e9 * single / (2 * FILE_ROWS), unit="ns")


def persisted(client: Client, n_parts: int, n_rows: int) -> tuple[da.Array, da.Array]:
    parts = client.map(lambda part: rows_of(part, n_rows), range(n_parts), pure=False)
    X, y = (
        da.concatenate([da.from_delayed(client.submit(tuple.__getitem__, part, k), shape, float) for part in parts])
        for k, shape in enumerate([(n_rows, N_COLUMNS), (n_rows,)])
    )
    X, y = client.persist([X, y])
    wait([X, y])
    return X, y


def cluster() -> Iterator[Measurement]:
    n_parts, n_rows, options = 16, 1_250_000, {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers, Client(workers) as client:
        X, y = persisted(client, n_parts, n_rows)
        seconds, fit = timed(lambda: gf.fit(X, y, gf.Binomial()), 4)
        with_ones = client.persist(da.hstack([da.ones((len(X), 1), chunks=(n_rows, 1)), X]).rechunk({1: -1}))
        wait(with_ones)
        peer, params = timed(lambda: algorithms.newton(with_ones, y, tol=1e-6, family=families.Logistic), 4)
        assert np.max(abs(params - fit.params) / fit.bse) < 1e-3
        yield Measurement("Dask, 20M x 10, logistic", seconds, {"dask-glm": peer})

        full = one_pass(fit)
        few, many = (one_pass(gf.fit(*persisted(client, count, 100), gf.Binomial())) for count in (n_parts, 272))
        per_part = (many - few) / (272 - n_parts)
        yield Measurement("Cost of a Dask pass on one thread, per row", 2e9 * (full - few) / len(X), unit="ns")
        yield Measurement("Cost of a Dask pass, per partition", 1e6 * per_part, unit="µs")
        yield Measurement("Cost of a Dask pass, fixed", max(few - n_parts * per_part, 0.0))


def run() -> Iterator[Measurement]:
    yield from parquet()
    yield from cluster()
