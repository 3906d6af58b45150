"""Firth's penalty, as a change to the sums that the loop is given."""

from __future__ import annotations

from functools import partial
from math import inf, isfinite, log
from typing import NamedTuple

import numpy as np

from glmfast._native import rows, solver
from glmfast._native.enums import Curvature, Total, Want
from glmfast.base.caching import cached
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.engine import tasks
from glmfast.engine.problem import Problem
from glmfast.engine.sums import Request, Sums
from glmfast.families.base import Family

_STEP = 1e-4  # in eta, for the derivatives of the working weight
_LEAST_WEIGHT = 1e-280  # a smaller one has too few digits to take differences of
_LEAST_PIVOT = 1e-200  # the inverse would overflow
_LEAST_LEVERAGE = 1e-3  # a row with less adds next to nothing to the penalty's curvature
_MOST_PAIRED = 1500  # rows, whose pairs take 18 MB


class Adjustment(NamedTuple):
    """What the penalty adds to the score; a curvature that is no less than the true one; and the rows that can mend it.

    The true curvature has a term for each pair of rows, the square of their entry in the hat matrix. Those of a row add
    up to its leverage, so putting them all on the diagonal can only overstate it.
    """

    score: np.ndarray
    curvature: np.ndarray
    leverage: np.ndarray  # of the rows with the most
    weighted: np.ndarray  # their covariates, times the root of their weight
    sloped: np.ndarray  # and times the slope of the log of that weight

    def merge(self, other: Adjustment) -> Adjustment:
        joined = [np.concatenate(pair) for pair in zip(self[2:], other[2:], strict=True)]
        chosen = _most_leveraged(joined[0], len(self.score))
        return Adjustment(
            self.score + other.score, self.curvature + other.curvature, *(each[chosen] for each in joined)
        )

    def paired(self, inverse: np.ndarray) -> np.ndarray:
        """The curvature, with the pairs among the rows that were kept put back in their places."""
        pairs = np.square(self.weighted @ inverse @ self.weighted.T)
        pairs[np.diag_indices(len(pairs))] -= pairs.sum(axis=1)
        return self.curvature + self.sloped.T @ (pairs @ self.sloped) / 2


def _most_leveraged(leverage: np.ndarray, n_coef: int) -> np.ndarray:
    """Near separation, where the pairs matter, a few rows for each coefficient carry all the information."""
    found, most = np.flatnonzero(leverage > _LEAST_LEVERAGE), min(100 + 6 * n_coef, _MOST_PAIRED)
    return found if len(found) <= most else np.sort(found[np.argpartition(-leverage[found], most)[:most]])


def _adjustment(
    basis: Basis, family: Family, coef: np.ndarray, inverse: np.ndarray, want: int, chunk: Chunk
) -> Adjustment:
    kernel, (eta, terms, _) = rows.Rows(chunk.design, basis), tasks.row_terms(basis, family, coef, chunk)
    weights = chunk.total_weights * terms.expected
    used = np.flatnonzero(weights > _LEAST_WEIGHT)
    slope, bend = np.zeros((2, len(eta)))
    with np.errstate(all="ignore"):
        below, above = (
            family.terms(chunk.y[used], None, eta[used] + side * _STEP).expected / terms.expected[used]
            for side in (-1, 1)
        )
    slope[used], bend[used] = (above - below) / (2 * _STEP), (below + above - 2) / _STEP**2
    leverage = np.zeros(len(eta))
    leverage[used] = weights[used] * kernel.quadratic(inverse)[used]
    if want == Want.OBSERVED:
        working = chunk.total_weights * terms.observed + leverage * (slope**2 - bend) / 2
    else:  # the part that is surely positive
        working = weights + leverage * np.maximum(slope**2 - bend, 0) / 2
    score, curvature = kernel.accumulate(leverage * slope / 2, working)
    chosen = _most_leveraged(leverage, len(coef)).astype(np.int64)
    x = kernel.take(chosen)
    return Adjustment(score, curvature, leverage[chosen], x * np.sqrt(weights[chosen, None]), x * slope[chosen, None])


class FirthProblem(Problem):
    """Its "deviance" is the deviance less the log determinant of the information, plus a constant."""

    @property
    def curvature(self) -> Curvature:
        return Curvature.GENERAL

    @property
    def cheap(self) -> bool:
        """Even the score takes the information, so there is no cheaper sweep to plan for."""
        return True

    @property
    def separable(self) -> bool:
        return False

    def kernel(self) -> None:
        return None

    @property
    def plain(self) -> Problem:
        """The same problem without the penalty."""
        return Problem(self.source, self.family, self.basis, self.tally, self.report)

    @cached
    def _level(self) -> float:
        """Keeps the objective positive, by Hadamard's inequality, since the loop judges rounding by its size."""
        largest = log(self.tally.weight * max(1.0, self.tally.y_max))
        extents = self.plain.with_basis(self.basis._replace(replaced=None, combinations=None)).extents(self.source)
        return float(np.sum(largest + 2 * np.log(np.where(extents > 0, extents, 1.0))))

    def sweep(self, request: Request) -> Sums:
        sums = super().sweep(request._replace(want=Want.EXPECTED))
        factor = solver.Factorisation(sums.information)
        if not (sums.valid and (factor.pivots > _LEAST_PIVOT).all() and factor.kept.all() and isfinite(sums.deviance)):
            sums.values[Total.DEVIANCE] = inf
        else:
            inverse = factor.inverse()
            task = partial(_adjustment, self.basis, self.family, request.coef, inverse, request.want)
            adjustment = self.source.reduce(task, Adjustment.merge)
            sums.values[Total.DEVIANCE] += self._level - np.log(factor.pivots).sum()
            sums.score[:] += adjustment.score
            sums.information[:] = adjustment.paired(inverse)
        return sums.without_information() if request.want == Want.SCORE_ONLY else sums
