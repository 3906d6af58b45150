"""Profile-likelihood intervals for the standard deviations and correlations of the effects, and for coefficients.

The peak of the likelihood less a steep penalty on one quantity's distance from a target is a point on that quantity's
profile, whatever the target. So the same climb serves for any smooth function of the parameters.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import exp, expm1, inf, nan, sqrt
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from glmfast.base.errors import ConvergenceWarning, warn
from glmfast.engine.climb import Height, Limits, climb
from glmfast.engine.options import Options
from glmfast.fitted.abilities import Ability
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import critical_value
from glmfast.mixed.hypotheses import integration_of, original_training
from glmfast.mixed.linear import LinearCriterion
from glmfast.mixed.marginal import MarginalCriterion
from glmfast.mixed.results import random_part
from glmfast.mixed.solving import Solution, solve

Quantity = Callable[[np.ndarray], float]  # of the parameters

_STIFFNESS = 0.2  # how far a quantity may stray from its target for a penalty of 1/2, in standard errors
_DIFFERENCE = 1e-6  # in the parameters, for a quantity's gradient
_ACCURACY = 1e-4  # of the root of twice the fall in the log-likelihood
_MOST_TARGETS = 40
_OFF_ZERO = 0.3  # where a climb starts a diagonal parameter that is at zero, at which its slope is nil


def _slopes(quantity: Quantity, position: np.ndarray) -> np.ndarray:
    steps = _DIFFERENCE * np.eye(len(position))
    return np.array([quantity(position + step) - quantity(position - step) for step in steps]) / (2 * _DIFFERENCE)


class _Point(NamedTuple):
    """A point on a profile."""

    value: float  # of the quantity
    root: float  # of twice the fall in the log-likelihood


class _Surface:
    """A criterion in all its parameters. A linear model's gains a last one, the log of the dispersion."""

    def __init__(self, solution: Solution) -> None:
        self.criterion, found = solution.criterion, solution.optimum.found
        self.top, self.peak, self.limits = found.value, found.position, self.criterion.limits
        self.information = solution.optimum.information
        self.df = self.criterion.df if isinstance(self.criterion, LinearCriterion) else 0
        if self.df:
            self.peak, self.information = np.r_[self.peak, 0], block_diag(self.information, self.df / 2)
            self.limits = Limits(np.r_[self.limits.lower, -inf], np.r_[self.limits.upper, inf])

    def __call__(self, position: np.ndarray) -> Height:
        found = self.criterion(position[: len(self.criterion.start)])
        if found.value == -inf:
            return Height(-inf, position)
        if not self.df:
            return Height(found.value, found.gradient, found.information)
        excess, half = position[-1], self.df / 2  # over the log of the best dispersion for the other parameters
        gradient, information = (
            np.r_[found.gradient, half * expm1(-excess)],
            block_diag(found.information, half * exp(-excess)),
        )
        return Height(found.value - half * (excess + expm1(-excess)), gradient, information)

    def entry(self, k: int, i: int, j: int, position: np.ndarray) -> float:
        """A standard deviation or a correlation of one factor."""
        criterion, own = self.criterion, position[: len(self.criterion.start)]
        root = criterion.layout.factors[k].whitening @ criterion.roots.roots(own[criterion.of_roots]).matrices[k]
        lengths = np.linalg.norm(root, axis=1)
        if i != j:
            return float(root[i] @ root[j] / (lengths[i] * lengths[j]))
        return float(lengths[i]) * (sqrt(criterion(own).state.scale * exp(position[-1])) if self.df else 1)


class _Profile:
    """That of one quantity, which lies between `ends`."""

    def __init__(self, surface: _Surface, quantity: Quantity, ends: tuple[float, float]) -> None:
        self.surface, self.quantity, self.ends, self.start = surface, quantity, ends, surface.peak.copy()
        criterion = surface.criterion
        diagonal = np.arange(len(criterion.start))[criterion.of_roots][criterion.roots.diagonal]
        self.start[diagonal] = np.maximum(self.start[diagonal], _OFF_ZERO)
        slopes = _slopes(quantity, self.start)
        self.error = min(sqrt(slopes @ np.linalg.solve(surface.information, slopes)), (ends[1] - ends[0]) / 4)

    def _point(self, target: float) -> _Point | None:
        width = _STIFFNESS * self.error

        def penalised(position: np.ndarray) -> Height:
            if (found := self.surface(position)).information is None:
                return found
            gap, slopes = (self.quantity(position) - target) / width, _slopes(self.quantity, position) / width
            information = found.information + np.outer(slopes, slopes)
            return Height(found.value - gap**2 / 2, found.gradient - gap * slopes, information)

        accuracy = self.surface.criterion.accuracy
        summit = climb(penalised, self.start, self.surface.limits, 1e-9, _ACCURACY**2, accuracy=accuracy)
        if summit.found.value == -inf:
            return None
        value = self.quantity(summit.position)
        height = summit.found.value + ((value - target) / width) ** 2 / 2
        return _Point(value, sqrt(2 * max(self.surface.top - height, 0)))

    def limit(self, side: int, critical: float) -> float:
        """Where the root reaches `critical`: by secants in the target, which a bracket keeps safe."""
        end, centre = self.ends[side > 0], self.quantity(self.surface.peak)
        inside, outside, last = 0.0, inf, (0.0, 0.0)  # distances of the target from the centre; and one with its root
        distance = critical * self.error
        for _ in range(_MOST_TARGETS):
            point = self._point(centre + side * distance)
            if point is None or point.root > critical + _ACCURACY:
                outside = distance
            elif point.root > critical - _ACCURACY:
                return point.value
            elif abs(point.value - end) < 1e-3 * self.error:
                return end
            else:
                inside = distance
            guess = inf
            if point is not None and (point.root - last[1]) * (distance - last[0]) > 0:
                guess = distance + (critical - point.root) * (distance - last[0]) / (point.root - last[1])
            last = last if point is None else (distance, point.root)
            distance = (
                min(guess, 3 * distance)
                if outside == inf
                else guess
                if inside < guess < outside
                else (inside + outside) / 2
            )
        return end if outside == inf else nan


def _limits(
    solution: Solution, quantity: Quantity, ends: tuple[float, float], critical: float, name: str
) -> list[float]:
    profile = _Profile(_Surface(solution), quantity, ends)
    limits = [profile.limit(side, critical) for side in (-1, 1)]
    if np.isnan(limits).any():
        warn(f"The profile of {name} could not be followed to a limit, so that is NaN.", ConvergenceWarning)
    return limits


def _solved_again(fit: Fitted, what: str, reml: bool) -> Solution:
    """The fit's own criterion at its peak, with a parameter for each coefficient unless it is by `reml`."""
    fit.require(Ability.PROFILE, what)
    how = integration_of(fit)._replace(reml=reml)
    return solve(original_training(fit), fit.family.reopened(), Options(), how, profiled=reml)


def variance_intervals(fit: Fitted, alpha: float) -> Any:
    """As `Fit.variance_intervals`."""
    what, critical = "intervals for variances", critical_value(alpha, inf)
    solution = _solved_again(fit, what, random_part(fit, what).reml)
    criterion, lines = solution.criterion, {}
    estimates = criterion.variances(solution.optimum.found)
    for k, factor in sorted(enumerate(criterion.layout.factors), key=lambda each: each[1].terms):
        deviations = np.sqrt(estimates[k].diagonal())
        for i, j in sorted(zip(*np.nonzero(factor.free), strict=True), key=lambda place: place[0] != place[1]):
            name = f"sd({factor.columns[i]})" if i == j else f"cor({factor.columns[j]}, {factor.columns[i]})"
            if i != j and not deviations[i] * deviations[j]:
                lines[factor.name, name] = [nan, -1.0, 1.0]
                continue
            estimate = deviations[i] if i == j else estimates[k][i, j] / (deviations[i] * deviations[j])
            ends = (0.0, inf) if i == j else (-1.0, 1.0)
            lines[factor.name, name] = [
                estimate,
                *_limits(solution, partial(_Surface(solution).entry, k, i, j), ends, critical, name),
            ]
    index = pd.MultiIndex.from_tuples(list(lines), names=["factor", "parameter"])
    return pd.DataFrame(list(lines.values()), index, ["estimate", "lower", "upper"])


def profile_limits(fit: Fitted, critical: float, columns: list[int]) -> np.ndarray:
    """The limits of these coefficients, under maximum likelihood. The others', and any not estimable, are NaN."""
    solution, limits = _solved_again(fit, "profile intervals", False), np.full((len(fit.names), 2), nan)
    criterion = solution.criterion
    assert isinstance(criterion, MarginalCriterion)
    lost = fit.dropped if fit.estimate.separation is None else fit.dropped | fit.estimate.separation.unbounded

    def coefficient(column: int, position: np.ndarray) -> float:
        return float(criterion.plain.basis.to_user(criterion.coef(position))[column])

    for column in (column for column in columns if not lost[column]):
        limits[column] = _limits(solution, partial(coefficient, column), (-inf, inf), critical, fit.names[column])
    return limits
