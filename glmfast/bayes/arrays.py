"""Dense arrays of rows and points, cut into blocks that stay in cache."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from glmfast._native import elementwise, rows
from glmfast.base.threads import reduce_in_order
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design, Numeric
from glmfast.families.base import Family

Item = TypeVar("Item")
Result = TypeVar("Result")

TINY = 1e-300  # added to a divisor, or to the argument of a logarithm, that may be zero
BLOCK_VALUES = 65_536  # in one temporary array
TERMS_VALUES = BLOCK_VALUES // 4  # in an array passed to `Family.terms`, which returns five of that size


def on_threads(task: Callable[[Item], Result], items: Sequence[Item], threads: int | None) -> list[Result]:
    """Return the result for each item, in order."""
    return reduce_in_order(lambda item: [task(item)], items, operator.iadd, threads) if items else []


def as_design(matrix: np.ndarray) -> Design:
    """Wrap a matrix, with no intercept."""
    n_rows, n_columns = matrix.shape
    return Design((Numeric(plain_basis(n_columns).columns, matrix),), n_rows, n_columns, False)


def along(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return ``directions @ points.T`` for many points. BLAS would wake threads of its own, which fight with ours."""
    return rows.Rows(as_design(points), plain_basis(points.shape[1])).predict(np.ascontiguousarray(directions))


def blocks(chunk: Chunk, width: int) -> Iterator[tuple[slice, Chunk]]:
    """Cut a chunk so that `width` values for each row stay in cache."""
    n_rows, size = chunk.design.n_rows, max(BLOCK_VALUES // width, 1)
    for start in range(0, n_rows, size):
        yield slice(start, start + size), chunk if size >= n_rows else chunk.cut(start, start + size)


def dense_rows(chunk: Chunk, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """Return the transposed design matrix, and the offset, of the rows at these positions."""
    X = rows.Rows(chunk.design, plain_basis(chunk.design.n_columns)).take(positions.astype(np.int64))
    return X.T, 0.0 if chunk.offset is None else chunk.offset[positions]


def unit_deviances(family: Family, y: np.ndarray, weights: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Return the deviances for a matrix of predictors with a column for each row of data; infinite where not valid."""
    if family.compiled:
        return elementwise.unit_deviances(family.kernel_model, y, weights, np.ascontiguousarray(eta))
    valid = family.predictor_domain.contains(eta)
    inside = np.where(valid, eta, family.valid.inside).ravel()
    with np.errstate(all="ignore"):
        deviances = family.terms(np.tile(y, len(eta)), np.tile(weights, len(eta)), inside).deviance
    return np.where(valid, deviances.reshape(eta.shape), np.inf)
