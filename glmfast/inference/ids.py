"""The ``cluster`` argument, as a code for each training row in each way of clustering."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast.data.spelling import tidy
from glmfast.fitted.record import Fitted

_MOST_WAYS = 3


def ways_of(cluster: Any) -> list[tuple[str | None, Any]]:
    """Each way of clustering, as its name if it has one, and its ids or the name of their column."""
    ways: list[tuple[str | None, Any]]
    if hasattr(cluster, "columns") and getattr(cluster, "ndim", 2) == 2:  # a Dask Series has columns too
        ways = [(str(name), cluster[name]) for name in getattr(cluster, "column_names", cluster.columns)]
    elif getattr(cluster, "ndim", 1) == 2:
        ways = [(None, cluster[:, k]) for k in range(min(cluster.shape[1], _MOST_WAYS + 1))]
    else:
        several = isinstance(cluster, list | tuple) and all(hasattr(ids, "__len__") for ids in cluster[:4])
        # Four or more are too many ways, unless they are short enough to be the labels of rows.
        given = cluster if several and (len(cluster) < 4 or np.size(cluster[0]) > len(cluster)) else [cluster]
        ways = [(ids if isinstance(ids, str) else ids.name if hasattr(ids, "to_frame") else None, ids) for ids in given]
    if not 1 <= len(ways) <= _MOST_WAYS:
        raise ValueError("cluster must be one column of ids, or two or three of them to cluster in as many ways.")
    return ways


def _in_one_spelling(codes: np.ndarray, labels: Any) -> np.ndarray:
    """Merge the codes of labels that a formula would take for one level, such as "a" and "a "."""
    if (labels := np.asarray(labels)).dtype.kind not in "OUT":
        return codes
    seen: dict[object, int] = {}
    return np.array([*(seen.setdefault(tidy(label), len(seen)) for label in labels.tolist()), -1])[codes]


def _numbered(ids: np.ndarray) -> np.ndarray:
    """A code from 0 for each id, under twice their number, and -1 for a missing one."""
    if ids.dtype.kind in "iu" and int(ids.max()) - int(low := ids.min()) < 2 * len(ids):
        return np.subtract(ids, low, dtype=np.int64, casting="unsafe")
    try:
        from pandas import factorize  # hashing is several times as quick as sorting
    except ImportError:
        seen: dict[Any, int] = {}
        codes = [-1 if v is None or v != v else seen.setdefault(tidy(v), len(seen)) for v in ids.tolist()]
        return np.array(codes, np.int64)
    return _in_one_spelling(*factorize(ids)).astype(np.int64, copy=False)


def _read_ids(fit: Fitted, ids: Any) -> np.ndarray:
    """Values that are equal within a cluster."""
    if (table := fit.require_training().table) is not None:
        return table.codes(ids)[0]
    if isinstance(ids, str):
        raise ValueError(f"cluster={ids!r} names a column, but this fit is of arrays. Pass the ids themselves.")
    if isinstance(ids, list | tuple):  # NumPy would turn 1 and "1" into one id, and a tuple into two
        return np.fromiter(ids, object, len(ids))
    if hasattr(ids, "factorize"):  # a pandas column has a quick way for each of its types
        codes = _in_one_spelling(*ids.factorize())
        return np.where(codes < 0, np.nan, codes) if codes.min(initial=0) < 0 else codes
    return np.array(ids.tolist(), object) if np.ma.is_masked(ids) else np.asarray(ids)


def cluster_codes(fit: Fitted, ids: Any) -> np.ndarray:
    """The cluster of each training row, or -1 for an absent row."""
    chunk, values = fit.require_training().source.sample, _read_ids(fit, ids)
    if values.shape != (chunk.design.n_rows,):
        raise ValueError(
            f"cluster must have one id for each of the {chunk.design.n_rows:,} rows, but its shape is {values.shape}."
        )
    codes, present = _numbered(values), chunk.present
    if (missing := codes < 0 if present is None else (codes < 0) & present).any():
        raise ValueError(f"cluster has no id in row {missing.argmax()}. Fill in such rows, or fit without them.")
    return codes if present is None else np.where(present, codes, -1)


def cells_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code for each pair of codes."""
    return np.where(first < 0, -1, first * (int(second.max()) + 1) + second)


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The same, with few codes unused."""
    return np.where(first < 0, -1, _numbered(cells_of(first, second)))


def nests_levels(fit: Fitted, cluster: Any) -> bool:
    """Whether each level of every absorbed factor is known to lie within one cluster, in every way."""
    if (source := fit.require_training().source).lazy:
        return False
    for clusters in (cluster_codes(fit, ids) for _, ids in ways_of(cluster)):
        for codes, n_levels, _ in source.sample.design.groups:
            homes, present = np.zeros(n_levels, clusters.dtype), clusters >= 0
            homes[codes[present]] = clusters[present]
            if ((homes[codes] != clusters) & present).any():
                return False
    return True
