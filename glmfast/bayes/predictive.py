"""The posterior predictive distribution of new responses: a mixture of the family's own over weighted points."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from math import asinh
from typing import NamedTuple

import numpy as np

from glmfast.base.roots import rising_roots
from glmfast.bayes.arrays import TINY
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.families.calculus import rounded_inwards

_LARGEST = 1e150  # mean or response, whose square is still finite
_SPREAD_LEVELS, _SPREAD_SDS = np.array([0.0, 0.001, 0.999]), 6.0  # the least response, and a range of about 6 sd
_TOLERANCE = 1e-3  # in a quantile's normal score
_EXACT_COUNTS = 1e12  # larger counts are sought on a log scale, and found to 12 digits


class Nodes(NamedTuple):
    """Points at which to evaluate some rows, for one family."""

    family: Family
    eta: np.ndarray  # rows x points
    weights: np.ndarray
    precisions: np.ndarray


class Predictive:
    """The distribution of a new response in each of some rows, given that the row has a valid mean."""

    def __init__(self, nodes: Iterable[Nodes], weights: np.ndarray) -> None:
        self.nodes, self.weights = list(nodes), weights[:, None]
        central = max(self.nodes, key=lambda each: each.weights.sum())
        family, dispersion = central.family, 1 / np.median(central.precisions)
        with np.errstate(over="ignore"):
            found = [np.minimum(means(each.family, each.eta), _LARGEST) for each in self.nodes]
        # Far out in a wide posterior a mean can round to the end of its range, which the family would refuse.
        self.means = [rounded_inwards(family.mean_domain, mu) for mu in found]
        self.total = np.sum([~np.isnan(mu) @ each.weights for mu, each in zip(self.means, self.nodes, strict=True)], 0)
        # The family's distribution at a typical point says where to search, and in what units.
        ordered = np.sort(np.hstack(self.means))
        self.centre = ordered[np.arange(len(ordered)), (~np.isnan(ordered)).sum(1) // 2]
        self.typical = partial(family.quantile, mu=self.centre, dispersion=dispersion, weights=weights)
        least, low, high = map(self.typical, _SPREAD_LEVELS)
        self.has_zeros = family.support.closed
        self.positive, self.sd = least >= 0, np.where(high > low, (high - low) / _SPREAD_SDS, np.abs(self.centre))
        self.spacing = family.law_at(self.centre, 1 / weights).spacing

    def cdf(self, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the probability of at most `y` in each of the rows at these positions."""
        total = np.zeros(len(y))
        for each, mu in zip(self.nodes, self.means, strict=True):
            values = each.family.cdf(y[:, None], mu[rows], dispersion=1 / each.precisions, weights=self.weights[rows])
            total += np.nan_to_num(values) @ each.weights
        return np.minimum(total / self.total[rows], 1)

    def quantile(self, level: float) -> np.ndarray:
        """Return each row's least y with ``cdf(y) >= level``."""
        return self._continuous(level) if self.spacing is None else self._counted(level, self.spacing)

    def _continuous(self, level: float) -> np.ndarray:
        """Search in standard deviations of y, or of log y for a positive y, where the normal score is near a line."""
        from scipy.special import ndtri

        positive, every = self.positive, np.arange(len(self.centre))
        with np.errstate(all="ignore"):
            origin = np.where(positive, np.log(self.centre), self.centre)
            unit = np.where(positive, np.minimum(self.sd / self.centre, 1), self.sd)
        lowest, highest = (np.where(positive, np.log([[TINY], [_LARGEST]]), [[-np.inf], [np.inf]]) - origin) / unit

        def response(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            y = origin[rows] + unit[rows] * x
            return np.exp(y, out=y, where=positive[rows])

        def excess(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return ndtri(self.cdf(response(x, rows), rows)) - ndtri(level)

        at_zero = positive & (self.has_zeros and self.cdf(np.zeros(len(every)), every) >= level)  # as for a Tweedie
        with np.errstate(all="ignore"):
            typical = self.typical(level)
            guess = (np.where(positive, np.log(typical), typical) - origin) / unit
        start = np.where(at_zero, lowest, np.where((lowest < guess) & (guess < highest), guess, ndtri(level)))
        roots = rising_roots(
            excess,
            start,
            1.0,
            tolerance=_TOLERANCE,
            value_tolerance=_TOLERANCE,
            limits=(lowest, highest),
            first_slope=1,
        )
        return np.where(at_zero, 0.0, response(roots, every))

    def _counted(self, level: float, spacing: np.ndarray) -> np.ndarray:
        """Bisect for the step at which the distribution function reaches `level`. Responses are `spacing` apart."""
        from scipy.special import ndtri

        def count(x: np.ndarray) -> np.ndarray:
            return _EXACT_COUNTS * np.sinh(x / _EXACT_COUNTS)

        def side(x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reached = self.cdf(np.rint(count(x)) * spacing[rows], rows) >= level
            return np.where(reached, 1.0, -1.0), np.full(len(x), np.nan)  # a step has no slope

        guess = np.rint(np.maximum(self.centre + ndtri(level) * self.sd, 0) / spacing)
        start, highest = (
            _EXACT_COUNTS * np.arcsinh(guess / _EXACT_COUNTS),
            _EXACT_COUNTS * asinh(_LARGEST / _EXACT_COUNTS),
        )
        # The step lies half a count below its own count, and the middle of a bracket under 1 wide rounds up to that.
        steps = rising_roots(side, start, 0.99, tolerance=1.0, limits=(0, highest))
        return np.ceil(count(steps)) * spacing
