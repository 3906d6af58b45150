"""Maximise the profile likelihood of a parameter that the family declares.

It scans the parameter's range, climbs from every peak of that scan, and keeps the best. The coefficients are refitted
at each value from a warm start. On many rows the scan runs on a sample of them.
"""

from collections.abc import Callable
from functools import partial
from math import exp, inf, isnan, nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design
from glmfast.data.memory import MemorySource
from glmfast.data.source import Source, add_fields
from glmfast.data.tally import Tally
from glmfast.engine import tasks
from glmfast.engine.climb import Height, Limits, climb
from glmfast.engine.driver import estimate
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import MANY_ROWS, Options
from glmfast.families.base import Family
from glmfast.families.calculus import rounded_inwards
from glmfast.families.checks import checked_tally
from glmfast.families.compiled import ShapedFamily
from glmfast.families.parameters import Estimated, FirstFit, Parameter
from glmfast.families.totals import present_rows

_SAMPLE_ROWS = 10_000
_SCAN_TOL = 1e-4  # the error of a likelihood is about its square
_HELD_TOL = 2e-3  # in t, of a climb at fixed means, whose last step leaves about the square of it
_SAME_PEAK = 0.3  # in t; such a climb that goes further may have left a peak that refits would keep
_NEAREST, _FURTHEST = 1e-6, 1e-3  # in t: two scores this far apart give the profile's curvature


class Slope(NamedTuple):
    """The profile likelihood's derivatives in t."""

    step: float  # roughly Newton's
    information: float
    drift: np.ndarray | None = None  # d params / d t, where the two are not orthogonal
    score: float = 0.0


Predictor = Callable[[Chunk], np.ndarray]  # each row's eta, offset included


def _plain_predictor(found: Estimate) -> Predictor:
    return partial(tasks.predictor, found.basis, found.coef)


class Refit(NamedTuple):
    """How a model is fitted at one value of the parameter, and how that fit predicts the rows."""

    estimate: Callable[[Source, Family, Options], Estimate] = estimate
    predictor: Callable[[Estimate], Predictor] = _plain_predictor  # asked only of the latest estimate


_PLAIN = Refit()


def _shape_sums(family: ShapedFamily, basis: Basis, predictor: Predictor, chunk: Chunk) -> tuple[Any, ...]:
    """The information that t shares with the coefficients (or 0), and then the family's own sums."""
    y, weights, repeats = present_rows(chunk)
    present = slice(None) if chunk.present is None else chunk.present
    eta = predictor(chunk)[present]
    with np.errstate(all="ignore"):
        mu = rounded_inwards(family.mean_domain, family.link.inverse(eta))
        sums = family.shape_sums(y, mu, weights, repeats)
    if not family.shared_information:
        return 0.0, *sums
    spread = np.zeros(chunk.design.n_rows)
    spread[present] = family.link.inverse_derivative(eta) / mu * (1 if repeats is None else repeats)
    return family.shared_information * rows.Rows(chunk.design, basis).accumulate(spread)[0], *sums


class Profile:
    """The fit at one value of the parameter after another."""

    def __init__(self, source: Source, family: ShapedFamily, options: Options, refit: Refit = _PLAIN) -> None:
        self.source, self.family, self.options, self.tally = source, family, options, checked_tally(source, family)
        self.refit, self.n_iter, self.value = refit, 0, nan
        self.start: np.ndarray | None = None
        self.last: Estimate

    def fit(self, value: float, tol: float = 0) -> Estimate:
        """With a `tol`, it is a rough fit."""
        if value != self.value:
            options = self.options if self.start is None else self.options._replace(start=self.start, warm=True)
            options = options._replace(tol=max(tol, options.tol))
            self.last = self.refit.estimate(self.source, self.family.at(value), options)
            self.value, self.n_iter = nan if tol else value, self.n_iter + self.last.figures.n_iter
            # A fit that ended on an edge or far along a separating direction is no place to start.
            self.start = None if self.last.edge or self.last.separation or self.last.failure else self.last.params
        return self.last

    def loglike(self, value: float, tol: float = 0) -> float:
        found = self.fit(value, tol)
        loglike = self.family.at(value).max_loglike(self.source, found.figures.deviance, found.nobs)
        return -inf if isnan(loglike) else loglike

    def slope(self, value: float, refit: bool = True) -> Slope:
        """Without a `refit`, it is at the means of the last fit."""
        family, found, drift = self.family.at(value), self.fit(value) if refit else self.last, None
        task = partial(_shape_sums, family, found.basis, self.refit.predictor(found))
        shared, *sums = self.source.reduce(task, add_fields)
        score, information = family.shape_derivatives(tuple(sums), found.nobs)
        if np.ndim(shared) and found.separation is None and found.covariance.basis is found.basis:
            move = -found.covariance.matrix @ shared * value
            information, drift = information + float(shared @ move), found.basis.to_user(move)
        step = family.shape_step(score, information, self.tally.y_sum / self.tally.weight)
        return Slope(step, information, drift, score)


def _sampled_rows(predictor: Predictor, every: int, chunk: Chunk) -> list[np.ndarray]:
    chosen, weights = np.flatnonzero(chunk.total_weights)[::every], (chunk.weights, chunk.freq_weights)
    columns = chunk.y, *weights, predictor(chunk)
    return [np.array([np.ones(len(chosen)) if column is None else column[chosen] for column in columns])]


def _scout(profile: Profile) -> Profile:
    """The profile to scan: on many rows, that of a sample of them, whose predictors can shift only as one."""
    if (every := int(profile.tally.n_present / _SAMPLE_ROWS)) < 2:
        return profile
    task = partial(_sampled_rows, profile.refit.predictor(profile.last), every)
    y, weights, repeats, eta = np.hstack(profile.source.reduce(task))
    if y.min() == y.max():
        return profile
    sample = Chunk(Design((), len(y), 1, True), y, weights, repeats, eta)
    return Profile(MemorySource(sample, 1), profile.family, Options(np.zeros(1), warm=True))


class Peak(NamedTuple):
    """Where a climb ended."""

    t: float
    slope: Slope
    settled: bool
    start: np.ndarray | None  # the coefficients there
    neighbour: tuple[float, float] | None = None  # a position close by, and its score


def _peak(profile: Profile, parameter: Parameter, t: float, tol: float, refit: bool = True) -> Peak:
    lower, upper = parameter.position(parameter.lower.value), parameter.position(parameter.upper.value)
    trail: dict[float, tuple[Slope, np.ndarray | None]] = {}

    def criterion(position: np.ndarray) -> Height:
        """The family's own step stands in for the gradient. The likelihood itself would cost another pass."""
        t = float(position[0])
        slope = profile.slope(parameter.value(t), refit)
        trail[t] = slope, profile.start
        return Height(nan, np.array([min(slope.step, upper - lower)]), np.eye(1))

    summit = climb(criterion, np.array([t]), Limits(lower, upper, inf), tol)
    slope, start = trail[t := float(summit.position[0])]
    near = [(abs(at - t), at, found.score) for at, (found, _) in trail.items() if _NEAREST < abs(at - t) < _FURTHEST]
    return Peak(t, slope, summit.settled, start, min(near)[1:] if near else None)


def _closer(profile: Profile, parameter: Parameter, peak: Peak) -> tuple[float, np.ndarray | None]:
    """From a peak of a sample's profile to a position and coefficients that are near those for all the rows."""
    start, t = profile.start, peak.t
    if not profile.family.shared_information:  # the means then hardly move with t, and a pass is cheaper than a refit
        found = _peak(profile, parameter, t, _HELD_TOL, refit=False)
        if abs(found.slope.step) < _HELD_TOL and abs(found.t - t) < _SAME_PEAK:
            t = found.t + found.slope.step
    elif start is not None and peak.start is not None and profile.source.sample.design.intercept:
        # The sample shows how far the intercept moves, but knows nothing of bounds.
        start = start if profile.options.constraints else np.r_[start[0] + peak.start[0], start[1:]]
    return t, start


def _candidates(profile: Profile, parameter: Parameter) -> list[tuple[float, np.ndarray | None]]:
    """A position near each peak of the scan, with coefficients to start from."""
    scout, heights, starts = _scout(profile), [-inf], []
    for value in parameter.scan if len(parameter.scan) > 1 else ():
        heights.append(scout.loglike(value, _SCAN_TOL))
        starts.append(scout.start)
    heights.append(-inf)
    peaks = [k for k in range(len(starts)) if heights[k] < heights[k + 1] >= heights[k + 2]]
    found = [(parameter.position(parameter.scan[k]), starts[k] if starts else scout.start) for k in peaks or [0]]
    if scout is profile:
        return found
    return [_closer(profile, parameter, _peak(scout, parameter, t, 1e-2)) for t, _ in found]


def _with_profile_curvature(profile: Profile, parameter: Parameter, peak: Peak) -> Peak:
    """The score at fixed means is the profile's too, but only a second score shows how the means move."""
    t = peak.t - _FURTHEST / 10
    t, score = peak.neighbour or (t, profile.slope(parameter.value(t)).score)
    return peak._replace(slope=peak.slope._replace(information=(score - peak.slope.score) / (peak.t - t)))


def reported(parameter: Parameter, peak: Peak, name: str) -> tuple[Estimated, str | None]:
    """The estimate, and why it is not one if it is not."""
    value, failure = parameter.value(peak.t), None if peak.settled else f"the search for the {name} did not settle"
    for end in (parameter.lower, parameter.upper):
        if peak.t == parameter.position(end.value) and peak.settled:
            if end.result:
                return end.result, None
            failure = end.failure
    error = 1 / sqrt(peak.slope.information) if peak.slope.information > 0 and not failure else nan
    drift = () if peak.slope.drift is None or failure else tuple((peak.slope.drift * error).tolist())
    return Estimated(value, exp(peak.t) * error, drift=drift), failure


def _highest(profile: Profile, parameter: Parameter) -> tuple[Estimated, str | None]:
    enough = min(5 * profile.options.tol, 5e-7 if profile.tally.n_present >= MANY_ROWS else 1e-9)
    peaks, tol = [], max(enough, parameter.accuracy)
    for t, start in _candidates(profile, parameter):
        profile.start = start
        peaks.append(_peak(profile, parameter, t, tol))

    def height(peak: Peak) -> float:
        profile.start = peak.start
        return profile.loglike(parameter.value(peak.t))

    best = max(peaks, key=height) if len(peaks) > 1 else peaks[0]
    profile.start = best.start
    if profile.family.profiled_error:
        best = _with_profile_curvature(profile, parameter, best)
    return reported(parameter, best, profile.family.parameter_name)


def declaration(family: ShapedFamily, totals: Tally, found: Estimate) -> Parameter | Estimated:
    """How the family would have its parameter searched for, given a first fit; or its estimate, if that settles it."""
    exact = found.figures.deviance <= found.figures.noise or found.nobs <= len(found.coef)
    means = totals.weight / totals.nobs, totals.y_sum / totals.weight
    return family.declare(FirstFit(totals.nobs, *means, totals.y_min, totals.y_max, found.figures.deviance, exact))


def estimate_jointly(
    source: Source, family: ShapedFamily, options: Options, refit: Refit = _PLAIN
) -> tuple[ShapedFamily, Estimate]:
    """The family with its open parameter estimated, and the estimate under it."""
    profile = Profile(source, family, options, refit)
    declared = declaration(family, profile.tally, profile.fit(family.first_guess, _SCAN_TOL))
    estimated, failure = (declared, None) if isinstance(declared, Estimated) else _highest(profile, declared)
    found = profile.fit(estimated.value)
    found = found._replace(figures=found.figures._replace(n_iter=profile.n_iter), failure=found.failure or failure)
    return family.with_estimate(estimated), found
