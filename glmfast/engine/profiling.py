"""Maximise the likelihood over a family's own parameter, refitting the coefficients from a warm start at each value."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import copysign, exp, inf, isfinite, log, nan, sqrt
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source, add_fields
from glmfast.engine.driver import estimate
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options
from glmfast.engine.tally import checked_tally
from glmfast.families.base import Estimated
from glmfast.families.calculus import rounded_inwards
from glmfast.families.compiled import ShapedFamily
from glmfast.families.totals import present_rows, repeated_sum

_MANY_ROWS = 100_000  # from here a pass costs more than the Python round it
_MOST_ROUNDS = 80
_POWERS_WITH_ZEROS, _POWERS = (1.01, 1.99), (1.01, 6.0)

Fitted = tuple[ShapedFamily, Estimate]


class _Refits:
    """The fit at one value of the parameter after another."""

    def __init__(self, source: Source, family: ShapedFamily, options: Options) -> None:
        self.source, self.family, self.options, self.n_iter = source, family, options, 0
        self.last: Estimate

    def at(self, value: float, tol: float = 0.0) -> Estimate:
        options = self.options._replace(tol=max(tol, self.options.tol))
        # A fit that ended on an edge or far along a separating direction is no place to start.
        if self.n_iter and not (self.last.edge or self.last.separation or self.last.failure):
            options = options._replace(start=self.last.params, warm=True)
        self.last = estimate(self.source, self.family.at(value), options)
        self.n_iter += self.last.figures.n_iter
        return self.last

    def finish(self, estimated: Estimated, failure: str | None = None) -> Fitted:
        found = self.at(estimated.value)
        found = found._replace(figures=found.figures._replace(n_iter=self.n_iter), failure=found.failure or failure)
        return self.family.with_estimate(estimated), found


def _shape_sums(family: ShapedFamily, found: Estimate, share: int, chunk: Chunk) -> tuple[Any, ...]:
    """The score and information for log(parameter), and that shared with the coefficients, on 1 / share of the rows."""
    chunk = chunk if share == 1 else chunk.cut(0, 1 + chunk.design.n_rows // share)
    y, weights, repeats = present_rows(chunk)
    if not len(y):
        return 0.0, 0.0, 0.0
    kernel, present = (
        rows.Rows(chunk.design, found.basis, chunk),
        slice(None) if chunk.present is None else chunk.present,
    )
    eta = kernel.predict(found.coef)[present]
    with np.errstate(all="ignore"):
        mu = rounded_inwards(family.mean_domain, family.link.inverse(eta))
        score, information, shared = family.shape_terms(y, mu, weights)
    if shared is not None:
        spread = np.zeros(chunk.design.n_rows)
        spread[present] = shared * family.link.inverse_derivative(eta) / mu * (1 if repeats is None else repeats)
        shared = kernel.accumulate(spread)[0]
    return (
        repeated_sum(score, repeats, len(y)),
        repeated_sum(information, repeats, len(y)),
        0.0 if shared is None else shared,
    )


def _climb(slopes: Callable[[float], tuple[float, float]], t: float, limits: tuple[float, float], tol: float) -> float:
    """Where a function peaks, or the limit that it rises to, or NaN. `slopes` gives its score and rough information.

    It is Newton's method inside a bracket, with the information corrected by the secant through the last two scores.
    """
    below, above, last = -inf, inf, None
    for _ in range(_MOST_ROUNDS):
        score, information = slopes(t)
        if not isfinite(score):
            break
        if score == 0 or t == limits[score > 0]:
            return t
        below, above = (t, above) if score > 0 else (below, t)
        curvature, moved = information, 0.0
        if last is not None:
            moved = t - last[0]
            secant = (last[1] - score) / moved
            curvature = secant * (information / last[2]) ** 0.5 if min(information, last[2]) > 0 else secant
        step = copysign(min(abs(score / curvature), 2.0) if curvature > 0 else 1.0, score)
        if abs(step) > 0.7 and step * moved > 0:  # the likelihood may only level off
            step = copysign(max(abs(step), 1.5 * abs(moved)), step)
        if not below <= t + step <= above:
            step = (below + above) / 2 - t
        elif step * step <= tol * abs(moved) and abs(step) < 1e-3:  # the error that is left after this step
            return t + step
        if abs(step) < 1e-10:
            return t + step
        last, t = (t, score, information), min(max(t + step, limits[0]), limits[1])
    return nan


class _Profile:
    """The profile likelihood of the log of a parameter whose derivatives the family knows."""

    def __init__(self, refits: _Refits) -> None:
        self.refits, self.large = refits, refits.source.n_rows >= _MANY_ROWS
        self.t, self.information, self.drift = nan, nan, np.zeros(0)

    def slopes(self, t: float, share: int = 1) -> tuple[float, float]:
        """On a share of the rows, the coefficients stay as they are."""
        refits = self.refits
        found, family = refits.at(exp(t)) if share == 1 else refits.last, refits.family.at(exp(t))
        score, information, shared = refits.source.reduce(partial(_shape_sums, family, found, share), add_fields)
        if share == 1 and np.ndim(shared) and found.separation is None:
            self.drift = found.covariance.matrix @ shared * exp(t)
            information -= float(shared @ self.drift)
        self.t, self.information = t, information
        return score, information

    def peak(self, start: float, limits: tuple[float, float]) -> float:
        if self.large and self.refits.source.sample.design.n_rows == self.refits.source.n_rows:  # cheap in memory
            pilot = _climb(partial(self.slopes, share=12), start, limits, 1e-3)
            start = start if np.isnan(pilot) else min(max(pilot, start - 6), start + 6)
        return _climb(self.slopes, start, limits, self.refits.options.tol * (10 if self.large else 1e-3))

    def finish(self, t: float, failure: str | None = None) -> Fitted:
        if np.isnan(t):
            t, failure = self.t, f"the search for the {self.refits.family.parameter_name} did not settle"
        error = 1 / sqrt(self.information) if self.information > 0 and not failure else nan
        drift = self.refits.last.basis.to_user(self.drift * error).tolist() if len(self.drift) and not failure else ()
        return self.refits.finish(Estimated(exp(t), exp(t) * error, drift=tuple(drift)), failure)


def _theta(source: Source, family: ShapedFamily, options: Options) -> Fitted:
    refits = _Refits(source, family, options)
    profile, totals = _Profile(refits), checked_tally(source, family)
    if profile.large:
        refits.at(1.0, tol=0.1)
    limits = log(1e-8), log(1e8 * max(1.0, totals.y_sum / totals.weight))
    t = profile.peak(0.0, limits) if totals.y_max > 0 else inf
    if t >= limits[1]:
        note = (
            "The data are not overdispersed: the likelihood is highest at an infinite theta, so this is the Poisson "
            "fit. Use Poisson(), or QuasiPoisson() for a variance below the mean."
        )
        return refits.finish(Estimated(inf, nan, note))
    return profile.finish(t, "the likelihood keeps rising as theta falls to zero" if t <= limits[0] else None)


def _dispersion(source: Source, family: ShapedFamily, options: Options) -> Fitted:
    refits, totals = _Refits(source, family, options), checked_tally(source, family)
    first = refits.at(0.0).figures
    if first.deviance <= 1e-24 * totals.weight:  # a perfect fit
        return refits.finish(Estimated(0.0, nan))
    start = log(first.deviance / totals.nobs)
    limits = start - 20, max(start, log(totals.weight / totals.nobs)) + 10
    profile = _Profile(refits)
    t = profile.peak(start, limits)
    failure = "the likelihood keeps rising with the dispersion, as the tail of y is too heavy to have a mean"
    return profile.finish(t, failure if t >= limits[1] else None)


def _power(source: Source, family: ShapedFamily, options: Options) -> Fitted:
    from scipy.optimize import minimize_scalar

    refits = _Refits(source, family, options)
    totals = checked_tally(source, family)
    limits = _POWERS if totals.y_min > 0 else _POWERS_WITH_ZEROS

    @cache
    def loss(power: float) -> float:
        found = refits.at(power, tol=1e-5)
        value = -family.at(power).max_loglike(source, found.figures.deviance, found.nobs)
        if value == -inf or totals.y_max == 0 or found.nobs <= len(found.coef):
            raise ValueError("The model fits every row exactly, which leaves nothing to estimate the power from.")
        return value

    # Walk uphill from the usual powers first, as high ones are slow to fit and can have no maximum.
    grid = [limits[0], *(power for power in (1.2, 1.5, 1.8, 2.2, 2.7, 3.5, 4.5) if power < limits[1]), limits[1]]
    k = 2
    for side in (1, -1):
        while 0 <= k + side < len(grid) and loss(grid[k + side]) < loss(grid[k]):
            k += side
    lower, upper = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]
    if lower < grid[k] < upper and loss(grid[k]) < min(loss(lower), loss(upper)):
        power = float(minimize_scalar(loss, bracket=(lower, grid[k], upper), tol=1e-6).x)
    else:
        power = float(minimize_scalar(loss, bounds=(lower, upper), options={"xatol": 1e-5}).x)
    if not loss(power) < loss(grid[k]) and grid[k] in limits:
        note = (
            f"The likelihood is highest at the end of the range searched for the power, {limits[0]:g} to "
            f"{limits[1]:g}. Fix it with Tweedie(power=...), or try another family."
        )
        return refits.finish(Estimated(grid[k], nan, note))
    step = 2e-3
    curvature = (loss(power - step) + loss(power + step) - 2 * loss(power)) / step**2
    return refits.finish(Estimated(power, 1 / sqrt(curvature) if curvature > 0 else nan))


SEARCHES = {"theta": _theta, "dispersion": _dispersion, "power": _power}
