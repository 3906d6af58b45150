"""The scatter of the scores when they are first summed within clusters."""

from __future__ import annotations

import operator
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.threads import reduce_in_order
from glmfast.families.base import Terms
from glmfast.inference.point import Point, deviance_of, weighted
from glmfast.results.estimates import Estimates

_IN_CACHE, _SUMS_AT_ONCE = 1 << 16, 1 << 21  # numbers
_MOST_PASSES = 16


def _ways(cluster: Any) -> list[tuple[str | None, Any]]:
    """Each way of clustering, as its name if it has one, and its ids or the name of their column."""
    ways: list[tuple[str | None, Any]]
    if hasattr(cluster, "columns"):
        ways = [(str(name), cluster[name]) for name in getattr(cluster, "column_names", cluster.columns)]
    elif getattr(cluster, "ndim", 1) == 2:
        ways = [(None, cluster[:, k]) for k in range(min(cluster.shape[1], 3))]
    else:
        several = isinstance(cluster, list | tuple) and all(hasattr(ids, "__len__") for ids in cluster[:4])
        given = cluster if several and len(cluster) < 4 else [cluster]
        ways = [(ids if isinstance(ids, str) else getattr(ids, "name", None), ids) for ids in given]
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


def _fill_scores(point: Point, scores: np.ndarray, chunk: Chunk) -> float:
    """For rows in memory. It returns their deviance."""
    terms = point.terms(chunk)[1]
    scores[chunk.origin.first : chunk.origin.first + chunk.design.n_rows] = _scores(chunk, terms)
    return deviance_of(chunk, terms)


def _group_sums(point: Point, chunk: Chunk, codes: np.ndarray, n_groups: int) -> np.ndarray:
    scores = _scores(chunk, point.terms(chunk)[1])
    return rows.Rows(chunk.design, point.covariance.basis).group_sums(scores, codes, n_groups)


def _lone_scatter(basis: Basis, squares: np.ndarray, chunk: Chunk) -> np.ndarray:
    start = chunk.origin.first
    return rows.Rows(chunk.design, basis).accumulate(None, squares[start : start + chunk.design.n_rows])[1]


def _scatter_in_memory(source: Any, basis: Basis, scores: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, int]:
    """Sums are held for a bounded range of clusters at a time, and not for clusters of one row if those are many."""
    n_coef = len(basis.columns)
    sizes = np.bincount(codes + 1)  # the first is of absent rows
    sizes[0] = 0
    n_clusters, scatter = int(np.count_nonzero(sizes)), np.zeros((n_coef, n_coef))
    count = len(sizes) - 1
    shared = sizes > 1
    if count * n_coef > _IN_CACHE and np.count_nonzero(shared) < 0.6 * count:
        if (lone := sizes == 1).any():
            scatter += source.reduce(partial(_lone_scatter, basis, np.where(lone[codes + 1], scores**2, 0.0)))
        codes, count = np.where(shared, np.cumsum(shared) - 1, -1)[codes + 1], int(np.count_nonzero(shared))
    n_passes = min(2 * ceil(count * n_coef / (2 * _SUMS_AT_ONCE)), _MOST_PASSES) if count * n_coef > _IN_CACHE else 1
    step = ceil(count / n_passes)

    def part(first: int) -> np.ndarray:
        start, stop = 0, len(codes)
        if n_passes > 1:  # rows are often sorted by cluster
            inside = (first <= codes) & (codes < first + step)
            start, stop = int(inside.argmax()), stop - int(inside[::-1].argmax())
        kernel = rows.Rows(source.sample.design.cut(start, stop), basis)
        sums = kernel.group_sums(scores[start:stop], codes[start:stop] - first, step)
        return sums.T @ sums

    if count:
        scatter += reduce_in_order(part, range(0, count, step), operator.add, source.threads)
    return scatter, n_clusters


def _scatters(fit: Estimates, ways: list[Any]) -> list[tuple[np.ndarray, int]]:
    """The scatter and the number of clusters for each way, and for two ways also of their intersection."""
    source: Any = fit._training.source
    point = Point.of(fit)
    if getattr(source, "lazy", False):
        fit._own_rows()
        groupings = [(way,) for way in ways] + [tuple(ways)] * (len(ways) == 2)
        totals = (source.sum_by_group(by, partial(_group_sums, point)) for by in groupings)
        return [(sums.T @ sums, len(sums)) for sums in totals]
    codes = [_codes(fit, way) for way in ways]
    if len(codes) == 2:
        first, second = codes
        codes.append(np.where(first < 0, -1, _numbered(first * (second.max() + 1) + second)))
    scores = np.empty(source.n_rows)
    fit._check_deviance(source.reduce(partial(_fill_scores, point, scores)))
    return [_scatter_in_memory(source, point.covariance.basis, scores, each) for each in codes]


def cluster_scatter(fit: Estimates, cluster: Any) -> tuple[np.ndarray, str]:
    """Each way's scatter times G / (G - 1), less their intersection's (Cameron, Gelbach and Miller, 2011)."""
    names, ways = zip(*_ways(cluster), strict=True)
    parts = _scatters(fit, list(ways))
    if any(count < 2 for _, count in parts):
        raise ValueError("cluster puts every row in one cluster. Clustered errors need at least two, and better many.")
    total = sum(sign * count / (count - 1) * scatter for sign, (scatter, count) in zip((1, 1, -1), parts, strict=False))
    groups = (f"{name or 'id'} ({count:,} clusters)" for name, (_, count) in zip(names, parts, strict=False))
    return np.asarray(total), " and ".join(groups)
