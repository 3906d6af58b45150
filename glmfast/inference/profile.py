"""Profile-likelihood intervals.

A coefficient is not fixed at each trial value but pulled towards it by a stiff spring. So every fit starts from a valid
point, however near the edge of the valid range; wherever it comes to rest is exactly on the profile; and the spring's
tension is the profile's slope there, which Newton's method then uses.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import inf, isnan, nan, sqrt
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Status, Want
from glmfast.base.errors import ConvergenceWarning, listing, warn
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source, add_fields
from glmfast.data.tally import tally
from glmfast.engine import tasks
from glmfast.engine.problem import Outcome, Problem
from glmfast.engine.records import Constraints, Penalty, Ridge, Start, for_deviance, for_estimate
from glmfast.engine.starts.valid import valid_start
from glmfast.fitted.abilities import Ability
from glmfast.fitted.prediction import inestimable
from glmfast.fitted.record import Fitted
from glmfast.inference.deviance import deviance_tolerance
from glmfast.penalties.firth.objective import FirthProblem
from glmfast.penalties.firth.peaks import all_peaks, highest_peak

_STIFFNESS = 1e3  # of the spring, against the profile's own curvature
_ACCURACY = 1e-7  # of a limit, in standard errors
_MOST_STEPS = 60


class Place(NamedTuple):
    """A point on one side of a profile. `value` is the coefficient, with the sign that makes it grow outwards."""

    value: float
    rise: float  # of the deviance, over the dispersion
    slope: float  # d rise / d value
    coef: np.ndarray


class Profiler:
    """Traces profiles outwards from `centre`, a point inside the confidence region."""

    may_level_off = True

    def __init__(
        self,
        fit: Fitted,
        problem: Problem,
        centre: np.ndarray,
        covariance: np.ndarray,
        least: float,
        rise: float = 0,
    ) -> None:
        self.problem, self.centre, self.covariance = problem, centre, covariance
        self.least, self.rise, self.dispersion = least, rise, fit.dispersion
        self.goal = for_deviance(deviance_tolerance(fit))
        self.regular = not (rise or fit.on_boundary)
        self.curvature = np.linalg.inv(covariance) if self.regular else None
        self.edge: Constraints | None = problem.find_edge(centre, centre, None) if fit.on_boundary else None

    def _pull(self, row: np.ndarray, last: Place, goal: float, slope: float, start: np.ndarray) -> Place | None:
        """The point of the profile near `goal`, where its slope is expected to be `slope`."""
        stiffness = _STIFFNESS / self.width**2
        target = goal + slope / (2 * stiffness)
        spring = Ridge(self.dispersion * stiffness * np.outer(row, row), start + (target - row @ start) * self.along)
        for each in self._starts(start, last.coef):
            begin = Start(each, self.curvature if each is start else None, age=0)
            outcome = self._settle(self.problem.solve([begin], self.goal, Penalty(spring, None, self.edge)))
            rise = (outcome.figures.deviance - self.least) / self.dispersion
            # Where other coefficients run off to infinity the loop never ends, but there is no lower deviance to find.
            settled = outcome.status in (Status.CONVERGED, Status.FLAT, Status.SADDLE)
            if settled or (outcome.status != Status.INVALID_START and rise < 1e-4):
                value, self.edge = float(row @ outcome.coef), outcome.constraints
                return Place(value, max(rise, 0.0), 2 * stiffness * (target - value), outcome.coef)
        return None

    def _settle(self, outcome: Outcome) -> Outcome:
        """The least objective, given a run of the loop."""
        return outcome

    def _starts(self, guess: np.ndarray, last: np.ndarray) -> Iterator[np.ndarray]:
        """The last point may be on the edge, or a rounding error past it, so fall back to points further in."""
        yield guess
        if guess is not last:
            yield last
        base = valid_start(self.problem)
        yield from (last + share * (base - last) for share in (1e-3, 1))

    def limit(self, row: np.ndarray, critical: float) -> float:
        """The greatest ``row @ coef`` at which the root of the rise is `critical`; NaN if it cannot be found."""
        variance = float(row @ self.covariance @ row)
        self.along = self.covariance @ row / variance
        self.width = scale = sqrt(variance * self.dispersion)  # the move that adds 1 to the root of the rise
        first = inside = last = Place(float(row @ self.centre), self.rise, 0.0, self.centre)
        goal, beyond, n_held = first.value + critical * scale, inf, 0
        for _ in range(_MOST_STEPS):
            start = last.coef + (goal - last.value) * self.along if self.regular and self.edge is None else last.coef
            slope = 2 * critical / self.width if last.slope > 0 or (last is first and self.regular) else 0.0
            if last.slope > 0 and last.rise > critical**2 / 4:  # the width may have been cut short
                slope = last.slope * critical / sqrt(last.rise)
            place = self._pull(row, last, goal, slope, start)
            if place is None:
                last, goal = inside, (inside.value + goal) / 2
                if goal - inside.value < 1e-4 * self.width:
                    break
                continue
            root, distance = sqrt(place.rise), place.value - first.value
            if root < critical:
                held = self.edge is not None and place.value - inside.value < 1e-3 * (goal - inside.value)
                if (n_held := n_held + 1 if held and root < critical - 1e-3 else 0) == 2:
                    return place.value  # the coefficient can go no further and keep every mean valid
                if self.may_level_off and beyond == inf and distance > 30 * scale and place.slope * distance < 1e-8:
                    return inf  # the profile has levelled off below the cut
                inside = place
            else:
                beyond = min(beyond, place.value)
            goal, settled = self._next(place, distance, scale, critical)
            if settled or beyond - inside.value < _ACCURACY * self.width:
                return min(max(goal, inside.value), beyond)
            if not inside.value < goal < beyond:
                goal = (inside.value + beyond) / 2
                self.width = min(self.width, beyond - inside.value)
            if place is not inside and root > 2 * critical:
                place = inside
            if abs(place.value - last.value) > 0.01 * self.width and last is not first:
                self.along = (place.coef - last.coef) / (place.value - last.value)
            last = place
        return nan

    def _next(self, place: Place, distance: float, scale: float, critical: float) -> tuple[float, bool]:
        """Newton's step on the root of the rise, which is nearly linear, and whether that step is the last needed."""
        root, longest = sqrt(place.rise), 4 * max(distance, scale)
        if place.slope <= 0:
            self.width = longest
            return place.value + longest, False
        if root < 1e-3:  # at the foot of a slope, as on the edge of the valid range
            step = min(critical**2 / place.slope, longest)
            self.width = step / critical
            return place.value + step, False
        width, gap = 2 * root / place.slope, critical - root
        bend = max(abs(distance / (width * root) - 1) / root, 1e-3) if self.regular and self.edge is None else 10.0
        self.width = min(width, longest)
        return place.value + min(gap * width, longest), bend * gap**2 < _ACCURACY


class FirthProfiler(Profiler):
    """Firth's objective can have several peaks, both in all the coefficients and with one of them held."""

    problem: FirthProblem
    may_level_off = False  # the penalty grows without limit, so a dip is only another peak

    def __init__(self, fit: Fitted, problem: FirthProblem, centre: np.ndarray, covariance: np.ndarray) -> None:
        top = problem.solve([Start(centre)], for_deviance(deviance_tolerance(fit)))
        super().__init__(fit, problem, centre, covariance, top.figures.deviance)
        self.peaks, self.thorough, self.curvature = all_peaks(top), False, None

    def _settle(self, outcome: Outcome) -> Outcome:
        if outcome.status == Status.INVALID_START:
            return outcome
        self.latest = highest_peak(outcome, self.goal) if self.thorough else outcome
        return self.latest

    def _from_peak(self, peak: Outcome, row: np.ndarray, critical: float) -> float:
        """Follow one ridge, which is quick, and start again looking at every step for others if the end is on none."""
        self.centre, self.rise = peak.coef, max(peak.figures.deviance - self.least, 0.0)
        information = self.problem.plain.sums(peak.coef, Want.EXPECTED).information
        self.covariance, self.regular = np.linalg.inv(information), self.rise < 1e-6
        for self.thorough in (False, True):
            limit = super().limit(row, critical)
            if not isnan(limit) and (self.thorough or all_peaks(last := self.latest)[0] is last):
                break
        return limit

    def limit(self, row: np.ndarray, critical: float) -> float:
        inside = (peak for peak in self.peaks if peak.figures.deviance - self.least < critical**2)
        return float(np.max([self._from_peak(peak, row, critical) for peak in inside]))


def _without_separated(finiteness: np.ndarray, chunk: Chunk) -> Chunk:
    return chunk.without(inestimable(finiteness, chunk))


def _finite_part(fit: Fitted, source: Source) -> Profiler:
    """Fixing a finite coefficient leaves the separated rows fitted exactly, so its profile is that of the others."""
    estimate = fit.estimate
    basis, covariance = estimate.covariance
    if fit.method.firth:
        return FirthProfiler(fit, FirthProblem(source, fit.family, basis, tally(source)), estimate.coef, covariance)
    if estimate.separation is None:
        problem = Problem(source, fit.family, basis, tally(source))
        return Profiler(fit, problem, estimate.coef, covariance, fit.least_deviance)
    rest = source.changed(partial(_without_separated, estimate.separation.probe))
    problem = Problem(rest, fit.family, basis, tally(rest))
    outcome = problem.solve([Start(valid_start(problem))], for_estimate())
    return Profiler(fit, problem, outcome.coef, covariance, outcome.figures.deviance)


def _unbounded_part(fit: Fitted, source: Source, critical: float) -> Profiler:
    """The fit itself is too far out to start from, so start from a shrunken one that is nearly as good."""
    problem = Problem(source, fit.family, fit.estimate.basis, tally(source))
    gram = source.reduce(partial(tasks.gram, problem.basis), add_fields)[1] / problem.tally.weight
    coef = base = valid_start(problem)
    strength = fit.dispersion / (fit.family.valid.unit or abs(problem.typical_eta)) ** 2
    for _ in range(40):
        outcome = problem.solve([Start(coef)], for_estimate(), Penalty(Ridge(strength * gram, base)))
        coef, rise = outcome.coef, (outcome.figures.deviance - fit.least_deviance) / fit.dispersion
        if rise < critical**2 / 2:
            break
        strength /= 8
    return Profiler(fit, problem, coef, problem.loop.covariance(), fit.least_deviance, max(rise, 1e-300))


def profile_limits(fit: Fitted, critical: float, columns: list[int]) -> np.ndarray:
    """The two limits of each coefficient in `columns`, where the deviance has risen by dispersion * critical^2."""
    fit.require(Ability.PROFILE, "profile intervals")
    fit.require(Ability.DISPERSION, "profile intervals")
    source, separation = fit.checked_rows(), fit.estimate.separation
    limits = np.full((len(fit.names), 2), nan)
    wanted = np.isin(np.arange(len(limits)), columns) & ~fit.dropped
    unbounded = wanted & (False if separation is None else separation.unbounded)
    parts = (wanted & ~unbounded, _finite_part), (unbounded, partial(_unbounded_part, critical=critical))
    for mask, prepare in parts:
        if mask.any():
            profiler = prepare(fit, source)
            for column, row in zip(np.flatnonzero(mask), profiler.problem.basis.matrix()[mask], strict=True):
                limits[column] = -profiler.limit(-row, critical), profiler.limit(row, critical)
    if (lost := wanted & np.isnan(limits).any(axis=1)).any():
        names = listing(np.compress(lost, fit.names))
        warn(f"The profile of {names} could not be followed to its limit, which is NaN.", ConvergenceWarning)
    return limits
