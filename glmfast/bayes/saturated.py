"""c(precision), the part of the log-likelihood ``c(precision) - precision * deviance / 2`` that has no coefficients."""

from __future__ import annotations

from functools import cached_property, partial
from math import asinh, ceil, log

import numpy as np
from numpy.polynomial import chebyshev

from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.families import Gamma, Gaussian, InverseGaussian
from glmfast.families.base import Family
from glmfast.families.totals import Saturated as RowSaturated
from glmfast.families.totals import present_rows, repeated_sum

# For these alone, a row's saturated log-likelihood is a function of y plus a function of weight * precision.
_SEPARABLE = (Gaussian, Gamma, InverseGaussian)
_LOG_ERROR = -20.0  # of Chebyshev interpolation, in each row
_POLE_FREE = 2.5  # log Gamma(e^u) has no pole within pi of the real line
_LEAST_HALF_WIDTH = 1e-3  # of the range of the log weights, which may all be equal


def _each_precision(saturated: RowSaturated, precisions: np.ndarray, chunk: Chunk) -> np.ndarray:
    y, weights, freq_weights = present_rows(chunk)
    values = (saturated(y, weights, 1 / precision) for precision in precisions.tolist())
    return np.array([repeated_sum(each, freq_weights, len(y)) for each in values])


def _few_weights(weights: np.ndarray, freq_weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Condense the weights to a few, with counts, that give the same sum of any function smooth in log(weight)."""
    lowest, highest = log(weights.min()), log(weights.max())
    middle, half = (lowest + highest) / 2, (highest - lowest) / 2 + _LEAST_HALF_WIDTH
    degree = ceil(-_LOG_ERROR / asinh(_POLE_FREE / half))
    counts = np.ones(len(weights)) if freq_weights is None else freq_weights
    if len(weights) <= degree:
        return weights, counts
    nodes = chebyshev.chebpts1(degree + 1)
    moments = counts @ chebyshev.chebvander((np.log(weights) - middle) / half, degree)
    return np.exp(middle + half * nodes), np.linalg.solve(chebyshev.chebvander(nodes, degree).T, moments)


def _separate(family: Family, chunk: Chunk) -> list[tuple[float, np.ndarray, np.ndarray]]:
    y, weights, freq_weights = present_rows(chunk)
    if not len(y):
        return []
    count = repeated_sum(1.0, freq_weights, len(y))
    at_one = np.ravel(family.saturated_loglike(np.ones(1), 1.0, 1.0))[0]
    of_y = repeated_sum(family.saturated_loglike(y, 1.0, 1.0), freq_weights, len(y)) - count * at_one
    if np.ndim(weights) == 0:
        return [(of_y, np.ones(1), np.array([count]))]
    return [(of_y, *_few_weights(np.asarray(weights), freq_weights))]


class Saturated:
    """The log-likelihood of a perfect fit, at each of several precisions."""

    def __init__(self, source: Source, family: Family) -> None:
        self.source, self.family = source, family
        self.cheap = type(family) in _SEPARABLE  # after one pass, it needs no rows

    @cached_property
    def _parts(self) -> tuple[float, np.ndarray, np.ndarray]:
        of_y, weights, counts = zip(*self.source.reduce(partial(_separate, self.family)), strict=True)
        return sum(of_y), np.concatenate(weights), np.concatenate(counts)

    def __call__(self, precisions: np.ndarray) -> np.ndarray:
        if not self.cheap:
            return self.source.reduce(partial(_each_precision, self.family.saturated_rows(self.source), precisions))
        of_y, weights, counts = self._parts
        products = np.outer(precisions, weights).ravel()
        values = self.family.saturated_loglike(np.ones(len(products)), products, 1.0)
        return of_y + np.reshape(values, (len(precisions), -1)) @ counts
