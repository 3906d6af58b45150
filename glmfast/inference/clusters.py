"""The scatter of the scores when they are first summed within clusters."""

from __future__ import annotations

import operator
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.data.chunk import Chunk
from glmfast.data.threads import reduce_in_order
from glmfast.families.base import Terms
from glmfast.inference.point import Point, weighted
from glmfast.results.estimates import Estimates

_IN_CACHE, _SUMS_AT_ONCE = 1 << 16, 1 << 21  # numbers
_MOST_PASSES = 16
_Scatter = tuple[np.ndarray, int]  # with the number of clusters


def _ways(cluster: Any) -> list[tuple[str | None, Any]]:
    """Each way of clustering, as its name if it has one, and its ids or the name of their column."""
    ways: list[tuple[str | None, Any]]
    if hasattr(cluster, "columns") and getattr(cluster, "ndim", 2) == 2:  # a Dask Series has columns too
        ways = [(str(name), cluster[name]) for name in getattr(cluster, "column_names", cluster.columns)]
    elif getattr(cluster, "ndim", 1) == 2:
        ways = [(None, cluster[:, k]) for k in range(min(cluster.shape[1], 3))]
    else:
        several = isinstance(cluster, list | tuple) and all(hasattr(ids, "__len__") for ids in cluster[:4])
        given = cluster if several and len(cluster) < 4 else [cluster]
        ways = [(ids if isinstance(ids, str) else ids.name if hasattr(ids, "to_frame") else None, ids) for ids in given]
    if len(ways) not in (1, 2):
        raise ValueError("cluster must be one column of ids, or a pair of them for two-way clustering.")
    return ways


def _numbered(ids: np.ndarray) -> np.ndarray:
    """A code from 0 for each id, under twice their number, and -1 for a missing one."""
    if ids.dtype.kind in "iu" and int(ids.max()) - int(low := ids.min()) < 2 * len(ids):
        return np.subtract(ids, low, dtype=np.int64, casting="unsafe")
    try:
        from pandas import factorize  # hashing is several times as quick as sorting
    except ImportError:
        seen: dict[Any, int] = {}
        return np.array([-1 if v is None or v != v else seen.setdefault(v, len(seen)) for v in ids.tolist()], np.int64)
    return factorize(ids)[0].astype(np.int64, copy=False)


def _read_ids(fit: Estimates, ids: Any) -> np.ndarray:
    """Values that are equal within a cluster."""
    if (table := fit._training.table) is not None:
        return table.codes(ids)[0]
    if isinstance(ids, str):
        raise ValueError(f"cluster={ids!r} names a column, but this fit is of arrays. Pass the ids themselves.")
    if isinstance(ids, list | tuple):  # NumPy would turn 1 and "1" into one id, and a tuple into two
        return np.fromiter(ids, object, len(ids))
    if hasattr(ids, "factorize"):  # a pandas column has a quick way for each of its types
        codes = ids.factorize()[0]
        return np.where(codes < 0, np.nan, codes) if codes.min(initial=0) < 0 else codes
    return np.array(ids.tolist(), object) if np.ma.is_masked(ids) else np.asarray(ids)


def _codes(fit: Estimates, ids: Any) -> np.ndarray:
    """The cluster of each training row, or -1 for an absent row."""
    chunk, values = fit._training.source.sample, _read_ids(fit, ids)
    if values.shape != (chunk.design.n_rows,):
        raise ValueError(
            f"cluster must have one id for each of the {chunk.design.n_rows:,} rows, but its shape is {values.shape}."
        )
    codes, present = _numbered(values), chunk.present
    if (missing := codes < 0 if present is None else (codes < 0) & present).any():
        raise ValueError(f"cluster has no id in row {missing.argmax()}. Fill in such rows, or fit without them.")
    return codes if present is None else np.where(present, codes, -1)


def _scores(chunk: Chunk, terms: Terms) -> np.ndarray:
    return weighted(weighted(terms.score, chunk.weights), chunk.freq_weights)


def _group_sums(point: Point, chunk: Chunk, codes: np.ndarray, n_groups: int) -> np.ndarray:
    scores = _scores(chunk, point.terms(chunk)[1])
    return rows.Rows(chunk.design, point.covariance.basis).group_sums(scores, codes, n_groups)


class _HeldScores:
    """The scores of rows in memory."""

    def __init__(self, fit: Estimates) -> None:
        self.source: Any = fit._training.source
        self.point, self.values = Point.of(fit), np.empty(self.source.n_rows)
        self.basis = self.point.covariance.basis
        self.n_coef = len(self.basis.columns)
        fit._check_deviance(self.source.reduce(self._fill))

    def _fill(self, chunk: Chunk) -> float:
        _, terms, deviance = self.point.terms(chunk)
        self.values[chunk.positions] = _scores(chunk, terms)
        return deviance

    def _sums(self, codes: np.ndarray, count: int) -> np.ndarray:
        """For the clusters 0 to `count`. Each chunk has sums of its own only if they are few."""

        def part(chunk: Chunk) -> np.ndarray:
            at = chunk.positions
            return rows.Rows(chunk.design, self.basis).group_sums(self.values[at], codes[at], count)

        return self.source.reduce(part) if count * self.n_coef <= _IN_CACHE else part(self.source.sample)

    def _lone_scatter(self, lone: np.ndarray, chunk: Chunk) -> np.ndarray:
        at = chunk.positions
        return rows.Rows(chunk.design, self.basis).accumulate(None, lone[at] * self.values[at] ** 2)[1]

    def _range_scatter(self, codes: np.ndarray, count: int, first: int) -> np.ndarray:
        sums = self._sums(codes - first if first else codes, count)
        return sums.T @ sums

    def one_way(self, codes: np.ndarray) -> _Scatter:
        """Sums are held for a bounded range of clusters at a time, and for lone rows only if those are few."""
        sizes = np.bincount(codes + 1)
        sizes[0] = 0  # the absent rows
        scatter, count, shared = np.zeros((self.n_coef, self.n_coef)), len(sizes) - 1, sizes > 1
        if count * self.n_coef > _IN_CACHE and np.count_nonzero(shared) < 0.6 * count:
            if (lone := sizes == 1).any():
                scatter += self.source.reduce(partial(self._lone_scatter, lone[codes + 1]))
            codes, count = np.where(shared, np.cumsum(shared) - 1, -1)[codes + 1], int(np.count_nonzero(shared))
        if count:
            pairs = ceil(count * self.n_coef / (2 * _SUMS_AT_ONCE))  # of passes, so that two threads have work
            step = count if count * self.n_coef <= 2 * _IN_CACHE else ceil(count / min(2 * pairs, _MOST_PASSES))
            task = partial(self._range_scatter, codes, step)
            scatter += reduce_in_order(task, range(0, count, step), operator.add, self.source.threads)
        return scatter, int(np.count_nonzero(sizes))

    def two_way(self, first: np.ndarray, second: np.ndarray) -> list[_Scatter]:
        """For each way, and then for their intersection."""
        shape = int(first.max()) + 1, int(second.max()) + 1
        cells, n_cells = np.where(first < 0, -1, first * shape[1] + second), shape[0] * shape[1]
        if n_cells * self.n_coef > _SUMS_AT_ONCE:
            return [self.one_way(codes) for codes in (first, second, np.where(first < 0, -1, _numbered(cells)))]
        sums = self._sums(cells, n_cells)  # one pass serves all three
        used = np.bincount(cells + 1, minlength=n_cells + 1)[1:].reshape(shape) > 0
        grid = sums.reshape(*shape, self.n_coef)
        ways = (grid.sum(axis=1), used.any(axis=1)), (grid.sum(axis=0), used.any(axis=0)), (sums, used)
        return [(totals.T @ totals, int(filled.sum())) for totals, filled in ways]


def _scatters(fit: Estimates, ways: list[Any]) -> list[_Scatter]:
    """For each way, and for two ways also for their intersection."""
    if fit._training.source.lazy:
        source: Any = fit._own_rows()
        groupings = [(way,) for way in ways] + [tuple(ways)] * (len(ways) == 2)
        totals = (source.sum_by_group(by, partial(_group_sums, Point.of(fit))) for by in groupings)
        return [(sums.T @ sums, len(sums)) for sums in totals]
    codes, scores = [_codes(fit, way) for way in ways], _HeldScores(fit)
    return scores.two_way(*codes) if len(codes) == 2 else [scores.one_way(codes[0])]


def cluster_scatter(fit: Estimates, cluster: Any) -> tuple[np.ndarray, str]:
    """Each way's scatter times G / (G - 1), less their intersection's (Cameron, Gelbach and Miller, 2011)."""
    names, ways = zip(*_ways(cluster), strict=True)
    parts = _scatters(fit, list(ways))
    if any(count < 2 for _, count in parts):
        raise ValueError("cluster puts every row in one cluster. Clustered errors need at least two, and better many.")
    total = sum(sign * count / (count - 1) * scatter for sign, (scatter, count) in zip((1, 1, -1), parts, strict=False))
    groups = (f"{name or 'id'} ({count:,} clusters)" for name, (_, count) in zip(names, parts, strict=False))
    return np.asarray(total), " and ".join(groups)
