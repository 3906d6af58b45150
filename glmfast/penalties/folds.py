"""Cross-validation. A fold is a change of weights, so no rows are copied."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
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

RowCounts = Callable[[Chunk], np.ndarray]  # how many times each row is used; often a mask
_MODELS_AT_ONCE = 16


class Fold(NamedTuple):
    tested: RowCounts
    fitted: RowCounts | None = None  # by default, the rows that are not tested


def _own_part(values: np.ndarray, chunk: Chunk) -> np.ndarray:
    return values[chunk.positions]


def _labelled(labels: np.ndarray, label: int, chunk: Chunk) -> np.ndarray:
    return _own_part(labels, chunk) == label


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
    if labels.dtype == object:
        missing = np.array([label is None or type(label).__name__ == "NAType" or label != label for label in labels])
    else:
        missing = labels != labels
    if missing.any():
        raise ValueError(f"cv has missing labels, in {missing.sum():,} rows. Give every row a fold.")
    distinct, codes = np.unique(labels, return_inverse=True)
    if not 2 <= len(distinct) <= 1000:
        raise ValueError(f"cv must have from 2 to 1,000 distinct labels, one per fold; it has {len(distinct):,}.")
    codes = codes.astype(np.uint16)
    return [Fold(partial(_labelled, codes, fold)) for fold in range(len(distinct))]


def _at_positions(training: Training, positions: Any) -> RowCounts:
    """A row that is listed twice counts twice, as in a bootstrap split."""
    n_rows = training.source.n_rows + training.n_dropped
    try:
        counts = np.bincount(np.arange(n_rows)[np.asarray(positions)], minlength=n_rows)
    except (IndexError, TypeError, ValueError):
        counts = np.zeros(1, int)
    if not counts.any():
        raise ValueError(
            f"Each (train, test) pair in cv needs two lists of row positions, from 0 to {n_rows - 1:,}; "
            f"not {positions!r:.60}."
        )
    return partial(_own_part, _kept(training, counts.astype(np.min_scalar_type(counts.max()))))


def make_folds(cv: Any, seed: int, training: Training) -> list[Fold]:
    source = training.source
    in_memory = source.sample.design.n_rows == source.n_rows and not source.lazy and not source.access_cost
    if isinstance(cv, Integral):
        if isinstance(cv, bool) or not 2 <= int(cv) <= min(source.n_rows, 1000):
            raise ValueError(f"cv must be from 2 to {min(source.n_rows, 1000):,} folds, not {cv}.")
        if in_memory:
            return _from_labels(np.random.default_rng(seed).permutation(source.n_rows) % int(cv))
        return [Fold(partial(_drawn, seed, int(cv), fold)) for fold in range(int(cv))]
    if not in_memory:
        raise ValueError("For rows that are streamed or distributed, cv must be a number of folds.")
    if isinstance(cv, str):
        if training.table is None:
            raise TypeError(f"cv can name a column, as {cv!r}, only with a formula and a table.")
        return _from_labels(np.asarray(training.table.column(cv)))
    if hasattr(cv, "split"):
        raise TypeError("For a scikit-learn splitter, pass its splits: cv=splitter.split(X, y).")
    if not isinstance(cv, Iterable):
        raise TypeError(
            f"cv must be a whole number of folds, a label for each row, or (train, test) pairs; not {cv!r}."
        )
    cv = cv if hasattr(cv, "__len__") else list(cv)
    if isinstance(cv, list | tuple) and len(cv) and isinstance(cv[0], list | tuple):
        return [Fold(_at_positions(training, test), _at_positions(training, train)) for train, test in cv]
    training.labels.check({"cv": cv})
    return _from_labels(_kept(training, np.asarray(cv)))


def _fitted_rows(fold: Fold, chunk: Chunk) -> Chunk:
    if fold.fitted is None:
        return chunk.without(fold.tested(chunk))
    repeats = 1.0 if chunk.freq_weights is None else chunk.freq_weights
    return chunk._replace(freq_weights=np.multiply(fold.fitted(chunk), repeats, dtype=float))


def training_rows(source: Source, fold: Fold) -> Source:
    return source.in_fixed_order().changed(partial(_fitted_rows, fold))


def _test_deviances(basis: Basis, family: Family, params: np.ndarray, tested: RowCounts, chunk: Chunk) -> np.ndarray:
    """The tested rows' weight, then their deviance under each row of `params`: infinite if a mean is not valid."""
    weights = tested(chunk) * chunk.total_weights
    rows = np.flatnonzero(weights > 0)
    y, weights = chunk.y[rows], weights[rows]
    prior, totals = None if chunk.weights is None else chunk.weights[rows], [weights.sum()]
    for first in range(0, len(params), _MODELS_AT_ONCE):
        for eta in tasks.predictor(basis, params[first : first + _MODELS_AT_ONCE], chunk).take(rows, axis=1):
            valid = family.predictor_domain.contains(eta).all()
            totals.append((weights * family.row_terms(y, prior, eta)[0]).sum() if valid else np.inf)
    return np.array(totals)


def tested_deviances(source: Source, family: Family, params: np.ndarray, fold: Fold) -> tuple[float, np.ndarray]:
    """The weight of a fold's tested rows, and their mean deviance under each row of user coefficients."""
    basis = Basis(params.shape[1], np.flatnonzero(params.any(axis=0)).astype(np.int32))
    return mean_deviances(source, partial(_test_deviances, basis, family, basis.from_user(params), fold.tested))


def mean_deviances(source: Source, task: Callable[[Chunk], np.ndarray]) -> tuple[float, np.ndarray]:
    """The same from a task that gives the weight of a chunk's tested rows, and then their deviances."""
    totals = source.in_fixed_order().reduce(task)
    if totals[0] == 0:
        raise ValueError("A fold of cv has no rows of positive weight to test on. Use fewer folds.")
    return totals[0], totals[1:] / totals[0]
