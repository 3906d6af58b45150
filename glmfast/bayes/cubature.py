"""Integrate the posterior itself on weighted points, where Laplace's approximation cannot be trusted."""

from __future__ import annotations

from math import log
from typing import NamedTuple

import numpy as np

from glmfast.bayes.grid import Grid
from glmfast.bayes.integrand import Integrand
from glmfast.bayes.mode import Mode
from glmfast.bayes.proposal import best_proposal, normalised, power_of_two

_MOST_POINTS, _MOST_VALUES = 2**18, 2**23  # the second counts coefficients over all points
_MOST_WORK = 1e8  # rows times points


class Cubature(NamedTuple):
    """Weighted points that stand for the posterior. Any leading part of them does too, less exactly."""

    points: np.ndarray
    weights: np.ndarray  # positive, with a sum of 1
    levels: np.ndarray  # for each point, a node of the grid drawn from the precision's posterior given that point
    grid: Grid
    worth: float  # in equally weighted points
    complete: bool  # whether every row was treated exactly
    sd_errors: np.ndarray  # the relative standard error of each coefficient's sd, were the points random


def _sd_errors(params: np.ndarray, weights: np.ndarray) -> np.ndarray:
    squares = (params - weights @ params) ** 2
    return np.sqrt(weights**2 @ (squares / (weights @ squares + 1e-300) - 1) ** 2) / 2


def integrate(
    mode: Mode, near_edge: bool, ceiling: float, worth: float, seed: int, far: bool = False
) -> Cubature | None:
    """Aim for points of this `worth`, with longer tails if `far`. Deviances above `ceiling` are left out.

    None if no point has any weight.
    """
    integrand, n_coef = Integrand(mode, ceiling), len(mode.coef)
    proposal, efficiency = best_proposal(integrand, near_edge)
    if far:
        proposal = proposal._replace(stretch=3 * proposal.stretch)
    most = min(_MOST_POINTS, _MOST_VALUES / n_coef, _MOST_WORK / len(integrand.y))
    n_points = power_of_two(max(min(worth / max(efficiency, 1e-6), most), 512))
    _, points, log_weights, deviances, uniform = proposal.weigh(integrand, n_points, seed + 1)
    weights, worth = normalised(log_weights)
    if not worth:
        return None
    kept = np.flatnonzero(weights > 1e-15)
    log_total = log_weights.max() - log(weights.max() * n_points * mode.grid.step)
    points, weights, uniform = points[kept], weights[kept], uniform[kept]
    joint, place = integrand.table(deviances[kept])
    given = np.exp(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True))
    rung = np.minimum(place.astype(int), len(joint) - 2)
    above = weights * (place - rung)
    masses = (np.bincount(rung, weights - above, len(joint)) + np.bincount(rung + 1, above, len(joint))) @ given
    # One search serves all the points, with each rung's distribution function raised by its number.
    rung, steps = np.rint(place).astype(int), given.cumsum(1) + np.arange(len(given))[:, None]
    levels = np.clip(np.searchsorted(steps.ravel(), rung + uniform) - rung * len(masses), 0, len(masses) - 1)
    grid = mode.grid._replace(log_density=np.log(masses + 1e-300) + log_total)
    errors = _sd_errors(points @ mode.target.to_user.T, weights)
    return Cubature(points, weights, levels, grid, worth, integrand.complete, errors)
