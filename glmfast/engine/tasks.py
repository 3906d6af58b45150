"""Passes over one chunk that several parts of the package share."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.engine.options import DEVIANCE, SCORE_ONLY, VALID
from glmfast.families.base import Family, Terms

MEAN, ETA, TERMS, N_FIGURES = 0, 1, 2, 7  # as in rows.pyx


def sums(basis: Basis, family: Family, coef: np.ndarray, want: int, chunk: Chunk, near: float = 0) -> np.ndarray:
    """One sweep. For a family or link written in Python, its three stages run apart."""
    if chunk.every > 1 and not family.compiled:  # thin it in pieces long enough to be worth a call to Python
        length, whole = rows.BLOCK_ROWS * max(1, 128 // chunk.every), chunk._replace(every=1)
        length = min(length, 1 + chunk.design.n_rows // chunk.every)
        pieces = (whole.cut(start, start + length) for start in range(0, chunk.design.n_rows, length * chunk.every))
        return reduce(rows.merge_sums, (sums(basis, family, coef, want, piece, near) for piece in pieces))
    kernel = rows.Rows(chunk.design, basis, chunk, family.kernel_model, near)
    if family.compiled:
        return kernel.sums(coef, want)
    eta = kernel.predict(coef)
    return kernel.sums_of_terms(eta, _terms(family, chunk, eta), want)


def _terms(family: Family, chunk: Chunk, eta: np.ndarray) -> np.ndarray:
    """The family sees present rows alone, and only when all their predictors are valid."""
    present, y, weights, n_rows = chunk.present, chunk.y, chunk.weights, len(eta)
    if present is not None:
        y, eta, weights = y[present], eta[present], None if weights is None else weights[present]
    lower, upper = family.predictor_domain
    if not len(eta) or not lower < eta.min() <= eta.max() < upper:
        return np.zeros((5, n_rows))
    with np.errstate(all="ignore"):  # a trial step may overflow; the loop then shortens it
        terms = family.row_terms(y, weights, eta)
    if present is None:
        return terms
    spread = np.zeros((5, n_rows))
    spread[:, present] = terms
    return spread


def predictor(basis: Basis, coef: np.ndarray, chunk: Chunk) -> np.ndarray:
    """eta, with the offset. A matrix of coefficients gives one row of predictors each."""
    return rows.Rows(chunk.design, basis, chunk).predict(coef)


def figures(
    basis: Basis, family: Family, coef: np.ndarray, first: int, stop: int, chunk: Chunk
) -> tuple[np.ndarray, float]:
    """A range of the figures of each row, and the chunk's deviance, which is NaN if a present row's eta is invalid.

    They are MEAN, ETA, and from TERMS on those of `Terms`, which are zero for absent rows.
    """
    kernel = rows.Rows(chunk.design, basis, chunk, family.kernel_model)
    if family.compiled:
        return kernel.figures(coef, first, stop)
    eta = kernel.predict(coef)
    terms = _terms(family, chunk, eta)
    sums = kernel.sums_of_terms(eta, terms, SCORE_ONLY)
    values = np.vstack([means(family, eta) if first == MEAN < stop else eta, eta, terms])
    return values[first:stop].copy(), float(sums[DEVIANCE]) if sums[VALID] else np.nan


def row_terms(basis: Basis, family: Family, coef: np.ndarray, chunk: Chunk) -> tuple[np.ndarray, Terms, float]:
    """eta, each row's terms per unit of weight, and the deviance, as in `figures`."""
    values, deviance = figures(basis, family, coef, ETA, N_FIGURES, chunk)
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


def reach(basis: Basis, chunk: Chunk) -> np.ndarray:
    """The largest |x| of each column. Merge with np.maximum."""
    return rows.Rows(chunk.design, basis, chunk).reach()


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
