"""Passes over one chunk that several parts of the package share."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import RowFigure
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.engine.sums import Request, Sums, python_terms
from glmfast.families.base import Family, Terms


def predictor(basis: Basis, coef: np.ndarray, chunk: Chunk) -> np.ndarray:
    """eta, with the offset. A matrix of coefficients gives one row of predictors each."""
    return rows.Rows(chunk.design, basis, chunk).predict(coef)


def figures(
    basis: Basis, family: Family, coef: np.ndarray, first: int, stop: int, chunk: Chunk
) -> tuple[np.ndarray, float]:
    """A range of the figures of each row, and the chunk's deviance, which is NaN if a present row's eta is invalid.

    They are numbered by `RowFigure`. Those of `Terms` are zero for absent rows.
    """
    kernel = rows.Rows(chunk.design, basis, chunk, family.kernel_model)
    if family.compiled:
        return kernel.figures(coef, first, stop)
    eta = kernel.predict(coef)
    terms = python_terms(family, chunk, eta)
    sums = Sums(kernel.sums_of_terms(Request(coef), eta, terms), len(coef))
    values = np.vstack([means(family, eta) if first == RowFigure.MEAN < stop else eta, eta, terms])
    return values[first:stop].copy(), sums.deviance if sums.valid else np.nan


def row_terms(basis: Basis, family: Family, coef: np.ndarray, chunk: Chunk) -> tuple[np.ndarray, Terms, float]:
    """eta, each row's terms per unit of weight, and the deviance, as in `figures`."""
    values, deviance = figures(basis, family, coef, RowFigure.ETA, RowFigure.N_ROW_FIGURES, chunk)
    return values[0], Terms(values[1], values[2], values[3], values[4], values[5]), deviance


def means(family: Family, eta: np.ndarray) -> np.ndarray:
    """The inverse link, with NaN where eta is not valid."""
    lower, upper = family.predictor_domain
    if not eta.size or lower < eta.min() <= eta.max() < upper:
        return np.asarray(family.link.inverse(eta), float)
    mu, valid = np.full(eta.shape, np.nan), family.predictor_domain.contains(eta)
    mu[valid] = family.link.inverse(eta[valid])
    return mu


def gram(basis: Basis, chunk: Chunk) -> tuple[Any, Any]:
    """X'w and X' diag(w) X, for the prior weights w."""
    weights = chunk.total_weights
    return rows.Rows(chunk.design, basis).accumulate(weights, weights)


def chunk_extents(basis: Basis, chunk: Chunk) -> np.ndarray:
    return rows.Rows(chunk.design, basis, chunk).extents()


def extents(source: Source, basis: Basis) -> np.ndarray:
    """The largest |x| of each column."""
    larger: Any = np.maximum
    return source.reduce(partial(chunk_extents, basis), larger)


def lowest_distinct(values: np.ndarray, limit: int, below: float = np.inf) -> np.ndarray:
    """The positions of up to `limit` of the lowest values under `below`, one for each distinct value.

    Equal values nearly always come from equal rows, of which a set of constraints needs only one.
    """
    found = np.flatnonzero(values < below)
    for count in (4 * limit, 64 * limit):
        if len(found) > count:
            lowest = found[np.argpartition(values[found], count)[:count]]
            if len(np.unique(values[lowest])) >= limit:
                found = lowest
                break
    return found[np.unique(values[found], return_index=True)[1][:limit]]


def merge_lowest(limit: int, first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """A merge for tasks that return values, and then arrays with an entry for each value."""
    joined = [np.concatenate(pair) for pair in zip(first, second, strict=True)]
    best = lowest_distinct(joined[0], limit)
    return tuple(array[best] for array in joined)
