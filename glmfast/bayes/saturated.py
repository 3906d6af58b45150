"""c(precision), the part of the log-likelihood ``c(precision) - precision * deviance / 2`` that has no coefficients."""

from __future__ import annotations

from functools import cached_property, lru_cache, partial
from math import asinh, ceil, log

import numpy as np
from numpy.polynomial import chebyshev

from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.families import Gamma, Gaussian, InverseGaussian
from glmfast.families.base import Family
from glmfast.families.totals import present_rows, repeated_sum

# For these alone, a row's saturated log-likelihood is a function of y plus a function of weight * precision.
_SEPARABLE = (Gaussian, Gamma, InverseGaussian)


def _each_precision(family: Family, precisions: np.ndarray, chunk: Chunk) -> np.ndarray:
    y, weights, repeats = present_rows(chunk)
    saturated = partial(family.saturated_loglike, y, weights)
    return np.array([repeated_sum(saturated(1 / precision), repeats, len(y)) for precision in precisions.tolist()])


@lru_cache(maxsize=32)
def _chebyshev_rule(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and the matrix that turns Chebyshev moments into a count at each."""
    nodes = chebyshev.chebpts1(degree + 1)
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, degree).T)


def _few_weights(weights: np.ndarray, repeats: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """A few weights, with counts, that give the same sum as all of them of any function smooth in log(weight)."""
    lowest, highest = log(weights.min()), log(weights.max())
    middle, half = (lowest + highest) / 2, (highest - lowest) / 2 + 1e-3
    degree = ceil(20 / asinh(2.5 / half))  # log Gamma(e^u) has no pole within pi of the real line: e^-20 per row
    counts = np.ones(len(weights)) if repeats is None else repeats
    if len(weights) <= degree:
        return weights, counts
    twice = (np.log(weights) - middle) * (2 / half)
    before, current = counts, counts * twice / 2
    moments = [before.sum(), current.sum()]
    for _ in range(degree - 1):
        before, current = current, twice * current - before
        moments.append(current.sum())
    nodes, to_counts = _chebyshev_rule(degree)
    return np.exp(middle + half * nodes), to_counts @ moments


def _separate(family: Family, chunk: Chunk) -> list[tuple[float, np.ndarray, np.ndarray]]:
    y, weights, repeats = present_rows(chunk)
    if not len(y):
        return []
    count = repeated_sum(1.0, repeats, len(y))
    at_one = np.ravel(family.saturated_loglike(np.ones(1), 1.0, 1.0))[0]
    of_y = repeated_sum(family.saturated_loglike(y, 1.0, 1.0), repeats, len(y)) - count * at_one
    return [
        (of_y, *((np.ones(1), np.array([count])) if isinstance(weights, float) else _few_weights(weights, repeats)))
    ]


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
            return self.source.reduce(partial(_each_precision, self.family, precisions))
        of_y, weights, counts = self._parts
        products = np.outer(precisions, weights).ravel()
        values = self.family.saturated_loglike(np.ones(len(products)), products, 1.0)
        return of_y + np.reshape(values, (len(precisions), -1)) @ counts
