"""Dense arrays of rows and points, cut into blocks that stay in cache."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.families.base import Family

TINY = 1e-300  # added to a divisor, or to the argument of a logarithm, that may be zero
BLOCK_VALUES = 65_536  # in one temporary array
TERMS_VALUES = BLOCK_VALUES // 4  # in an array passed to `Family.terms`, which returns five of that size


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
    """Return the deviance at each entry of a matrix of valid predictors, which has a column for each row of data."""
    with np.errstate(all="ignore"):
        return family.terms(np.tile(y, len(eta)), np.tile(weights, len(eta)), eta.ravel()).deviance.reshape(eta.shape)
