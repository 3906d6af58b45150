"""Evenly spaced nodes over a hyperparameter, on which the trapezoid rule is all but exact."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from glmfast.bayes.marginal import Marginal, from_density
from glmfast.bayes.priors import Hyperprior

_WIDEST_STEP = 0.5  # resolves a gamma prior's cut-off, however wide the peak is
_MOST_NODES, _MOST_MOVES = 400, 40  # these end the search where the density has no peak
_LONGEST_MOVE = 2.0  # of a trial centre, since a parabola says little so far from its nodes
_STEP_RATIOS = 0.6, 1.25  # a trial step within these multiples of the planned one is kept
_ORDER = 6  # nodes to each local polynomial; one spline through all would carry a cliff's ringing to the peak
_REFINEMENT = 24  # interpolated values in each step
_CLIFF = -60.0  # a node further below the peak would make the polynomials beside it swing


class Grid(NamedTuple):
    """Nodes, and the log of an unnormalised density at each. A fixed parameter has one node, of step 1."""

    t: np.ndarray
    log_density: np.ndarray
    step: float = 1.0

    @property
    def weights(self) -> np.ndarray:
        heights = np.exp(self.log_density - self.log_density.max())
        return heights / heights.sum()

    @property
    def log_integral(self) -> float:
        return float(np.logaddexp.reduce(self.log_density) + np.log(self.step))

    def peak(self) -> tuple[float, float]:
        """Return the mode and the standard deviation of a parabola through the highest three nodes."""
        k = min(max(int(self.log_density.argmax()), 1), len(self.t) - 2)
        before, middle, after = self.log_density[k - 1 : k + 2].tolist()
        curvature = 2 * middle - before - after
        if not 0 < curvature < inf:
            return float(self.t[k]) + (_LONGEST_MOVE if after > before else -_LONGEST_MOVE), inf
        move = self.step * (after - before) / (2 * curvature)
        return float(self.t[k]) + min(max(move, -_LONGEST_MOVE), _LONGEST_MOVE), self.step / sqrt(curvature)

    def marginal(self, prior: Hyperprior) -> Marginal:
        """Interpolate the marginal of the parameter, on its own scale."""
        log_density = np.maximum(self.log_density - self.log_density.max(), _CLIFF)
        positions, neighbours, factors = _refinement(len(self.t))
        t = self.t[0] + self.step * positions
        fine = (log_density[neighbours] * factors).sum(axis=0)
        return from_density(prior.value(t), np.exp(fine) / prior.slope(t))


@lru_cache(maxsize=64)
def _refinement(n_nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return positions between the nodes, and for each the nearest nodes with their factors in Lagrange's formula."""
    positions, order = np.linspace(0, n_nodes - 1, _REFINEMENT * (n_nodes - 1) + 1), np.arange(_ORDER)
    neighbours = np.clip(positions.astype(int) + 1 - _ORDER // 2, 0, n_nodes - _ORDER) + order[:, None]
    gaps = positions - neighbours
    factors = [gaps[order != k].prod(axis=0) / (k - order[order != k]).prod() for k in order]
    return positions, neighbours, np.array(factors)


class Plan(NamedTuple):
    """How generously to lay out nodes."""

    spacing: float  # in standard deviations
    batch: int  # nodes on each side of a trial centre, and in each extension
    fall: float  # of the log density, from the peak to each end
    upper_moment: int = 0  # the moment of exp(t) that the upper end must hold too
    may_rise_again: bool = False  # without end, below the peak: the nodes then stop in the valley


# For a density that costs nothing at each node, and for one that costs a pass over the rows or a fit.
CHEAP, COSTLY = Plan(0.7, 12, 14.0), Plan(0.9, 1, 9.0)


def explore(
    log_density: Callable[[np.ndarray], np.ndarray],
    centre: float,
    sd: float,
    plan: Plan,
    cover: tuple[float, float] = (inf, -inf),
) -> Grid:
    """Find the peak from a guess at its centre and width, then go out until the density is negligible.

    The lower end goes further, because the coefficients' variance grows as the precision falls. The nodes reach both
    ends of `cover`, which may hold a second peak.
    """
    offsets = np.arange(-plan.batch, plan.batch + 1)
    step = min(plan.spacing * sd, _WIDEST_STEP)
    for _ in range(_MOST_MOVES):
        t = centre + step * offsets
        grid = Grid(t, log_density(t), step)
        centre, sd = grid.peak()
        step = min(plan.spacing * sd, _WIDEST_STEP)
        if t[0] < centre < t[-1] and _STEP_RATIOS[0] < grid.step / step < _STEP_RATIOS[1]:
            break
    t, values, step = grid
    further = step * offsets[plan.batch + 1 :]
    while len(t) < _MOST_NODES:
        floor = values.max() - plan.fall
        valley = plan.may_rise_again and values[1] < values[0] < values.max()
        if (values[0] + max(centre - t[0], 0) > floor and not valley) or t[0] > cover[0] or len(t) < _ORDER:
            more = t[0] - further[::-1]
            t, values = np.concatenate([more, t]), np.concatenate([log_density(more), values])
        elif values[-1] + plan.upper_moment * max(t[-1] - centre, 0) > floor or t[-1] < cover[1]:
            more = t[-1] + further
            t, values = np.concatenate([t, more]), np.concatenate([values, log_density(more)])
        else:
            break
    return Grid(t, values, step)
