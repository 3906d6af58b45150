"""Maximise the likelihood over a family's own parameter, refitting the coefficients from a warm start at each value."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import exp, inf, isfinite, isnan, log, nan, sqrt

import numpy as np

from glmfast.data.source import Source
from glmfast.engine.approach import approach, shape_sums
from glmfast.engine.driver import estimate
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options
from glmfast.engine.problem import Problem, centred_basis
from glmfast.engine.tally import checked_tally
from glmfast.families.base import Estimated
from glmfast.families.compiled import ShapedFamily

_MANY_ROWS = 100_000  # from here a pass costs more than the Python around it
_MOST_ROUNDS = 80
_POWERS_WITH_ZEROS, _POWERS = (1.01, 1.99), (1.01, 6.0)

Fitted = tuple[ShapedFamily, Estimate]


class _Refits:
    """The fit at one value of the parameter after another."""

    def __init__(self, source: Source, family: ShapedFamily, options: Options) -> None:
        self.source, self.family, self.options, self.tally = source, family, options, checked_tally(source, family)
        self.large, self.n_iter, self.value = self.tally.n_present >= _MANY_ROWS, 0, nan
        self.start: np.ndarray | None = None
        self.last: Estimate

    def at(self, value: float) -> Estimate:
        if value != self.value:
            options = self.options if self.start is None else self.options._replace(start=self.start, warm=True)
            self.value, self.last = value, estimate(self.source, self.family.at(value), options)
            self.n_iter += self.last.figures.n_iter
            # A fit that ended on an edge or far along a separating direction is no place to start.
            self.start = None if self.last.edge or self.last.separation or self.last.failure else self.last.params
        return self.last

    def approach(self, start: float, most: float) -> float | None:
        """On many rows, a log parameter near the best, with coefficients to start from."""
        options = self.options
        plain = all(given is None for given in (options.start, options.ridge, options.constraints))
        if not (plain and self.large) or self.source.lazy:  # on a stream no pass is cheap
            return None
        problem = Problem(
            self.source,
            self.family.at(exp(start)),
            centred_basis(self.source, options.columns),
            self.tally,
            options.report,
        )
        if (near := approach(problem, self.family, start, most)) is None:
            return None
        self.start = near[1]
        return near[0]

    def finish(self, estimated: Estimated, failure: str | None = None) -> Fitted:
        found = self.at(estimated.value)
        found = found._replace(figures=found.figures._replace(n_iter=self.n_iter), failure=found.failure or failure)
        return self.family.with_estimate(estimated), found


def _climb(step_at: Callable[[float], float], t: float, limits: tuple[float, float], tol: float) -> float:
    """Where a function peaks, or the limit that it rises to, or NaN. `step_at` gives a rough Newton step.

    The steps are kept inside a bracket, and once they are short or slow, corrected by the secant through the last two.
    """
    below, above, last, last_step = -inf, inf, nan, nan
    for k in range(_MOST_ROUNDS):
        step = move = step_at(t)
        if isnan(step):
            break
        if step == 0 or t == limits[step > 0]:
            return t
        below, above = (t, above) if step > 0 else (below, t)
        if k > 3 or abs(step) + abs(last_step) < 0.2:
            slope = (last_step - step) / (t - last)
            move = step / max(slope, 0.2) if isfinite(slope) else step
        if abs(move) < max(tol, 1e-11):
            return t
        last, last_step = t, step
        t = min(max(t + move, limits[0]), limits[1])
        if not below < t < above:
            t = (below + above) / 2
        if above - below < 1e-11:
            return last
    return nan


class _Profile:
    """The profile likelihood of the log of a parameter whose derivatives the family knows."""

    def __init__(self, refits: _Refits) -> None:
        self.refits = refits
        self.t, self.information, self.drift = nan, nan, np.zeros(0)

    def step_at(self, t: float) -> float:
        refits = self.refits
        found = refits.at(exp(t))
        score, information, shared = shape_sums(refits.source, refits.family.at(exp(t)), found.basis, found.coef)
        if np.ndim(shared) and found.separation is None:
            self.drift = -found.covariance.matrix @ shared * exp(t)
            information += float(shared @ self.drift)
        self.t, self.information = t, information
        return refits.family.at(exp(t)).shape_step(score, information, refits.tally.y_sum / refits.tally.weight)

    def peak(self, start: float, limits: tuple[float, float]) -> float:
        tol = min(5 * self.refits.options.tol, 5e-7 if self.refits.large else 1e-9)
        return _climb(self.step_at, min(max(start, limits[0]), limits[1]), limits, tol)

    def finish(self, t: float, failure: str | None = None) -> Fitted:
        if isnan(t):
            t, failure = self.t, f"the search for the {self.refits.family.parameter_name} did not settle"
        error = 1 / sqrt(self.information) if self.information > 0 and not failure else nan
        drift = self.refits.last.basis.to_user(self.drift * error).tolist() if len(self.drift) and not failure else ()
        return self.refits.finish(Estimated(exp(t), exp(t) * error, drift=tuple(drift)), failure)


def _theta(source: Source, family: ShapedFamily, options: Options) -> Fitted:
    refits = _Refits(source, family, options)
    profile, totals = _Profile(refits), refits.tally
    limits = log(1e-8), log(1e7 * max(1.0, totals.y_sum / totals.weight))
    t = profile.peak(refits.approach(0.0, limits[1]) or 0.0, limits) if totals.y_max > 0 else inf
    if t >= limits[1]:
        note = (
            "The data are not overdispersed: the likelihood is highest at an infinite theta, so this is the Poisson "
            "fit. Use Poisson(), or QuasiPoisson() for a variance below the mean."
        )
        return refits.finish(Estimated(inf, nan, note))
    return profile.finish(t, "the likelihood keeps rising as theta falls to zero" if t <= limits[0] else None)


def _dispersion(source: Source, family: ShapedFamily, options: Options) -> Fitted:
    refits = _Refits(source, family, options)
    totals = refits.tally
    unit = log(totals.weight / totals.nobs)  # gives the average row a dispersion of 1
    if (start := refits.approach(unit - 1, unit + 3)) is None:
        first = refits.at(0.0).figures
        if first.deviance <= first.noise:  # a perfect fit
            return refits.finish(Estimated(0.0, nan))
        start = log(first.deviance / totals.nobs)
    limits = start - 20, max(start, unit) + 10
    profile = _Profile(refits)
    t = profile.peak(start, limits)
    failure = "the likelihood keeps rising with the dispersion, as the tail of y is too heavy to have a mean"
    return profile.finish(t, failure if t >= limits[1] else None)


def _power(source: Source, family: ShapedFamily, options: Options) -> Fitted:
    from scipy.optimize import minimize_scalar

    refits = _Refits(source, family, options)
    totals, tol = refits.tally, 1e-4 if refits.large else 1e-6
    limits = _POWERS if totals.y_min > 0 else _POWERS_WITH_ZEROS

    @cache
    def loss(power: float) -> float:
        found = refits.at(power)
        if found.figures.deviance <= found.figures.noise or totals.y_max == 0 or found.nobs <= len(found.coef):
            raise ValueError("The model fits every row exactly, which leaves nothing to estimate the power from.")
        return -family.at(power).max_loglike(source, found.figures.deviance, found.nobs)

    # Walk uphill from the usual powers first, as high ones are slow to fit and can have no maximum.
    usual = (power for power in (1.2, 1.5, 1.8, 2.2, 2.7, 3.5, 4.5) if power < limits[1])
    grid, k = [limits[0], limits[0] + 1e-3, *usual, limits[1] - 1e-3, limits[1]], 3
    for side in (1, -1):
        while 0 <= k + side < len(grid) and loss(grid[k + side]) <= loss(grid[k]):
            k += side
    if grid[k] in limits:
        note = (
            f"The likelihood is highest at the end of the range searched for the power, {limits[0]:g} to "
            f"{limits[1]:g}. Fix it with Tweedie(power=...), or try another family."
        )
        return refits.finish(Estimated(grid[k], nan, note))
    power, step = float(minimize_scalar(loss, bracket=grid[k - 1 : k + 2], tol=tol).x), 2e-3
    curvature = (loss(power - step) + loss(power + step) - 2 * loss(power)) / step**2
    return refits.finish(Estimated(power, 1 / sqrt(curvature) if curvature > 0 else nan))


SEARCHES = {"theta": _theta, "dispersion": _dispersion, "power": _power}
