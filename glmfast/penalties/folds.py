"""Cross-validation. A fold is a change of weights, so no rows are copied."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.data.training import Training
from glmfast.engine import tasks
from glmfast.families.base import Family

RowMask = Callable[[Chunk], np.ndarray]
_MODELS_AT_ONCE = 16


class Fold(NamedTuple):
    left_out: RowMask  # of the fit
    tested: RowMask


def _labelled(labels: np.ndarray, label: int, chunk: Chunk) -> np.ndarray:
    return labels[chunk.origin.first : chunk.origin.first + chunk.design.n_rows] == label


def _drawn(seed: int, n_folds: int, fold: int, chunk: Chunk) -> np.ndarray:
    """For rows that are not in memory: the same draw each time that a chunk is read."""
    origin = chunk.origin
    rng = np.random.default_rng([seed, zlib.crc32(origin.label.encode()), origin.first, origin.skipped])
    return rng.integers(n_folds, size=chunk.design.n_rows) == fold


def _kept(training: Training, values: np.ndarray) -> np.ndarray:
    """From one value for each of the user's rows to one for each row of the fit."""
    n_rows, kept = training.source.n_rows + training.n_dropped, training.source.sample.origin.kept
    if values.shape != (n_rows,):
        raise ValueError(f"cv must label each of the {n_rows:,} rows, but its shape is {values.shape}.")
    return values if kept is None else values[kept]


def _from_labels(labels: np.ndarray) -> list[Fold]:
    if (labels != labels).any() or (labels.dtype == object and any(label is None for label in labels)):
        raise ValueError("cv has missing labels. Give every row a fold.")
    distinct, codes = np.unique(labels, return_inverse=True)
    if not 2 <= len(distinct) <= 1000:
        raise ValueError(f"cv must have from 2 to 1,000 distinct labels, one per fold; it has {len(distinct):,}.")
    masks = [partial(_labelled, codes.astype(np.uint16), fold) for fold in range(len(distinct))]
    return [Fold(mask, mask) for mask in masks]


def _from_pair(training: Training, train: Any, test: Any) -> Fold:
    fitted, tested = np.zeros((2, training.source.n_rows + training.n_dropped), bool)
    fitted[train], tested[test] = True, True
    return Fold(partial(_labelled, _kept(training, fitted), False), partial(_labelled, _kept(training, tested), True))


def make_folds(cv: Any, seed: int, training: Training) -> list[Fold]:
    source = training.source
    in_memory = source.sample.design.n_rows == source.n_rows and not source.lazy and not source.access_cost
    if isinstance(cv, Integral):
        if isinstance(cv, bool) or not 2 <= int(cv) <= min(source.n_rows, 1000):
            raise ValueError(f"cv must be from 2 to {min(source.n_rows, 1000):,} folds, not {cv}.")
        if in_memory:
            return _from_labels(np.random.default_rng(seed).permutation(source.n_rows) % int(cv))
        masks = [partial(_drawn, seed, int(cv), fold) for fold in range(int(cv))]
        return [Fold(mask, mask) for mask in masks]
    if not in_memory:
        raise ValueError("For rows that are streamed or distributed, cv must be a number of folds.")
    if isinstance(cv, str):
        if training.table is None:
            raise TypeError(f"cv can name a column, as {cv!r}, only with a formula and a table.")
        return _from_labels(np.asarray(training.table.column(cv)))
    if hasattr(cv, "split"):
        raise TypeError("For a scikit-learn splitter, pass its splits: cv=splitter.split(X, y).")
    cv = cv if hasattr(cv, "__len__") else list(cv)
    if isinstance(cv, list | tuple) and len(cv) and isinstance(cv[0], list | tuple):
        return [_from_pair(training, train, test) for train, test in cv]
    return _from_labels(_kept(training, np.asarray(cv)))


def _without(left_out: RowMask, chunk: Chunk) -> Chunk:
    return chunk.without(left_out(chunk))


def training_rows(source: Source, fold: Fold) -> Source:
    return source.changed(partial(_without, fold.left_out))


def _test_deviances(basis: Basis, family: Family, params: np.ndarray, tested: RowMask, chunk: Chunk) -> np.ndarray:
    """The tested rows' weight, then their deviance under each row of `params`: infinite if a mean is not valid."""
    rows = np.flatnonzero(tested(chunk) & (chunk.total_weights > 0))
    y, weights = chunk.y[rows], chunk.total_weights[rows]
    prior, totals = None if chunk.weights is None else chunk.weights[rows], [weights.sum()]
    for first in range(0, len(params), _MODELS_AT_ONCE):
        for eta in tasks.predictor(basis, params[first : first + _MODELS_AT_ONCE], chunk).take(rows, axis=1):
            valid = family.predictor_domain.contains(eta).all()
            totals.append((weights * family.row_terms(y, prior, eta)[0]).sum() if valid else np.inf)
    return np.array(totals)


def tested_deviances(source: Source, family: Family, params: np.ndarray, fold: Fold) -> tuple[float, np.ndarray]:
    """The weight of a fold's tested rows, and their mean deviance under each row of user coefficients."""
    basis = Basis(params.shape[1], np.flatnonzero(params.any(axis=0)).astype(np.int32))
    totals = source.reduce(partial(_test_deviances, basis, family, basis.from_user(params), fold.tested))
    if totals[0] == 0:
        raise ValueError("A fold of cv has no rows of positive weight to test on. Use fewer folds.")
    return totals[0], totals[1:] / totals[0]
