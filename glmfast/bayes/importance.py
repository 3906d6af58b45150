"""Quasi-Monte Carlo importance sampling of the posterior itself, which is the strategy called "cubature"."""

from __future__ import annotations

from functools import partial
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from glmfast.bayes.arrays import TINY, along, on_threads
from glmfast.bayes.expansion import Expansion
from glmfast.bayes.grid import Grid
from glmfast.bayes.integrand import Integrand
from glmfast.bayes.mode import Mode
from glmfast.bayes.proposal import best_proposal, normalised, power_of_two

_LEAST_POINTS, _MOST_POINTS = 512, 2**18
_MOST_VALUES = 2**23  # points times coefficients: 64 MB
_MOST_WORK = 1e8  # points times rows: about a second
_NEGLIGIBLE = 1e-15  # a weight that is lost in rounding the sum
_LONGER_TAILS = 3.0  # times the proposal's usual stretch


class ImportanceSample(NamedTuple):
    """Weighted points that stand for the posterior. Any leading part of them does too, less exactly."""

    points: np.ndarray  # working coefficients, in rows
    weights: np.ndarray  # positive, with a sum of 1
    levels: np.ndarray  # for each point, a node of the grid drawn from the precision's posterior given that point
    grid: Grid
    ess: float  # the effective sample size
    complete: bool  # whether every row was treated exactly
    sd_errors: np.ndarray  # the relative standard error of each coefficient's sd, were the points random


def _sd_error(values: np.ndarray, weights: np.ndarray) -> float:
    squares = np.square(values - np.einsum("i,i", weights, values))
    errors = weights * (squares / (np.einsum("i,i", weights, squares) + TINY) - 1)
    return sqrt(np.einsum("i,i", errors, errors)) / 2


class Sampler:
    """A proposal fitted to one posterior. Points whose deviance is above `ceiling` are left out."""

    def __init__(self, mode: Mode, expansion: Expansion, ceiling: float, seed: int) -> None:
        self.mode, self.integrand, self.seed = mode, Integrand(mode, ceiling), seed + 1  # 0 fits the proposal
        self.proposal, self.efficiency = best_proposal(self.integrand, expansion)

    def size_for(self, ess: float) -> int:
        """Return the number of points that gives this effective sample size, or as many as are affordable."""
        most = min(_MOST_POINTS, _MOST_VALUES / len(self.mode.coef), _MOST_WORK / len(self.integrand.y))
        return power_of_two(max(min(ess / (self.efficiency + TINY), most), _LEAST_POINTS))

    def sample(self, n_points: int, longer_tails: bool = False) -> ImportanceSample | None:
        """Weigh this many points. Return None if none has any weight."""
        mode, proposal = self.mode, self.proposal
        if longer_tails:
            proposal = proposal._replace(stretch=_LONGER_TAILS * proposal.stretch)
        drawn = proposal.weigh(self.integrand, n_points, self.seed)
        weights, ess = normalised(drawn.log_weights)
        if not ess:
            return None
        log_total = drawn.log_weights.max() - log(weights.max() * n_points * mode.grid.step)
        kept = weights > _NEGLIGIBLE
        points, weights = drawn.points[kept], weights[kept]
        masses, levels = self._precisions(drawn.deviances[kept], weights, drawn.origins[kept])
        grid = mode.grid._replace(log_density=np.log(masses + TINY) + log_total)
        params = list(along(points, mode.target.to_user))
        errors = np.array(on_threads(partial(_sd_error, weights=weights), params, mode.target.threads))
        return ImportanceSample(points, weights, levels, grid, ess, self.integrand.complete, errors)

    def _precisions(
        self, deviances: np.ndarray, weights: np.ndarray, uniform: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability of each node of the precision's grid, and a node drawn for each point."""
        joint, place = self.integrand.ladder(deviances)
        given = np.exp(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True))
        rung = np.minimum(place.astype(int), len(joint) - 2)
        above = weights * (place - rung)
        masses = (np.bincount(rung, weights - above, len(joint)) + np.bincount(rung + 1, above, len(joint))) @ given
        if len(masses) == 1:
            return masses, np.zeros(len(weights), int)
        # One search serves all the points, with each rung's distribution function raised by its number.
        rung, steps = np.rint(place).astype(int), given.cumsum(1) + np.arange(len(given))[:, None]
        return masses, np.clip(np.searchsorted(steps.ravel(), rung + uniform) - rung * len(masses), 0, len(masses) - 1)
