"""The outer optimiser: climb a criterion in a few bounded parameters, such as variances, penalties or a shape.

Each step is Newton's on the criterion's own approximate information, corrected by the BFGS formula for what the last
steps showed of the true curvature. With one parameter that is the secant method.
"""

from collections.abc import Callable
from math import inf, isnan
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from glmfast._native import solver

_MOST_ROUNDS = 200
_MOST_TRIALS = 40  # in one line search
_ROUNDING = 1e-12  # of a criterion's value, relative
_SHORT = 0.2  # for parameters of order one; the secant of a longer step says less than a fresh approximation does
_TRUSTED_ROUNDS = 4  # an approximation that has not arrived by then is corrected by every step
_LEAST_CURVATURE = 0.2  # Powell's damping: the share of the approximation's curvature that a correction must leave
_MOST_OVERSHOOT = 0.9  # Wolfe's condition: a step may end on a downward slope of this share of its first
_FLATTEST = 1e-12  # the least eigenvalue of an information with a unit diagonal
_CLEARLY_DEFINITE = 1e-9  # the least ratio of a pivot to its diagonal entry


class Evaluation(Protocol):
    """A criterion at one point. It may carry whatever else its maker wants back, such as the coefficients."""

    @property
    def value(self) -> float:
        """Minus infinity where there is none, and NaN throughout for a criterion known only by its gradient."""

    @property
    def gradient(self) -> np.ndarray:
        """The exact derivatives of the value."""

    @property
    def information(self) -> np.ndarray | None:
        """Roughly minus the Hessian, or None to go on with the last one, which at first is the identity."""


class Height(NamedTuple):
    """The plainest `Evaluation`."""

    value: float
    gradient: np.ndarray
    information: np.ndarray | None = None


Found = TypeVar("Found", bound=Evaluation)


class Summit(NamedTuple, Generic[Found]):
    """Where a climb ended, which need not be the last point that it tried."""

    position: np.ndarray
    found: Found
    settled: bool
    n_rounds: int


class Limits(NamedTuple):
    """The range of each parameter, ends included, and the most that it may move in one step."""

    lower: np.ndarray | float = -inf
    upper: np.ndarray | float = inf
    longest: np.ndarray | float = 2.0


def is_definite(information: np.ndarray) -> bool:
    """Whether the matrix is positive definite, by a clear margin."""
    return bool(solver.Factorisation(np.ascontiguousarray(information), _CLEARLY_DEFINITE).kept.all())


def positive(information: np.ndarray) -> np.ndarray:
    """The matrix with each eigenvalue replaced by its size, so that a Newton step leads away from a saddle."""
    if is_definite(information):
        return information
    scale = np.sqrt(np.abs(information.diagonal()))
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(information / scale / scale[:, None])
    vectors *= scale[:, None]
    return vectors * np.maximum(np.abs(values), _FLATTEST) @ vectors.T


def _corrected(information: np.ndarray, step: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """The damped BFGS update, for a step along which the gradient fell by `fall`."""
    expected = information @ step
    curvature, seen = step @ expected, step @ fall
    if seen < _LEAST_CURVATURE * curvature:
        fall = expected + (fall - expected) * ((1 - _LEAST_CURVATURE) * curvature / (curvature - seen))
    return information - expected[:, None] * (expected / curvature) + fall[:, None] * (fall / (step @ fall))


def _newton_step(information: np.ndarray, gradient: np.ndarray, position: np.ndarray, limits: Limits) -> np.ndarray:
    """The step on the quadratic model, in which a parameter that meets its limit stays there."""
    least, most = limits.lower - position, limits.upper - position
    factor = solver.Factorisation(np.ascontiguousarray(information))
    step = factor.solve(np.ascontiguousarray(gradient))
    if (factor.kept & (least < np.minimum(step, 0)) & (np.maximum(step, 0) < most)).all():
        return step
    step, free = np.zeros(len(position)), np.where(gradient > 0, most > 0, least < 0) | (gradient == 0)
    while free.any():
        onward, factor = np.zeros(len(position)), solver.Factorisation(information[np.ix_(free, free)])
        onward[free] = factor.solve((gradient - information @ step)[free])
        blocked = (step + onward < least) | (step + onward > most)
        if not blocked.any():
            return step + onward
        ends = np.where(onward > 0, most, least)
        shares = np.divide(ends - step, onward, out=np.full(len(step), inf), where=blocked)
        first = shares.argmin()
        step = np.clip(step + shares[first] * onward, least, most)
        step[first], free[first] = ends[first], False
    return step


def _shortened(step: np.ndarray, gradient: np.ndarray, longest: np.ndarray | float) -> np.ndarray:
    """The step within its longest. A parameter on a plateau must not hold the others back, so each is cut alone."""
    if (excess := (np.abs(step) / longest).max()) <= 1:
        return step
    clipped = np.clip(step, -longest, longest)
    return clipped if gradient @ clipped >= gradient @ step / excess else step / excess


def _line_search(
    criterion: Callable[[np.ndarray], Found], position: np.ndarray, here: Found, step: np.ndarray, limits: Limits,
    tol: np.ndarray | float, noise: float,
) -> tuple[np.ndarray, Found] | None:  # fmt: skip
    """A higher point along the step, or None if there is none further than `tol`.

    Near the peak the values differ by less than their rounding, and the slopes decide.
    """
    for _ in range(_MOST_TRIALS):
        trial = np.where(step <= limits.lower - position, limits.lower, position + step)
        trial = np.where(step >= limits.upper - position, limits.upper, trial)
        there = criterion(trial)
        rise, first, last = there.value - here.value, here.gradient @ step, there.gradient @ step
        if there.value == -inf or not np.isfinite(last):
            share = 0.25
        elif rise > noise or (last > -_MOST_OVERSHOOT * first and not rise < -noise):
            return trial, there
        else:  # to the peak of a parabola
            share = first / (2 * (first - rise)) if rise < -noise else first / (first - last)
        step = step * max(share, 0.1)
        if (np.abs(step) < tol).all():
            break
    return None


def climb(
    criterion: Callable[[np.ndarray], Found],
    start: np.ndarray,
    limits: Limits,
    tol: np.ndarray | float,
    least_gain: float = 0.0,
    most_rounds: int = _MOST_ROUNDS,
    accuracy: float = _ROUNDING,
    exact: bool = False,
) -> Summit[Found]:
    """The peak that is uphill of `start`, within the limits.

    The climb has settled once the next step is under `tol` in every parameter, or its product with the gradient is
    under `least_gain`. For a log-likelihood, that product is the square of the step's length in standard errors.
    `accuracy` is the share of the value to which it agrees with the gradient. If the information is meant to be
    `exact`, secants correct it only once the climb proves slow.
    """
    position = np.minimum(np.maximum(start, limits.lower), limits.upper)
    here, information = criterion(position), np.eye(len(position))
    secants: list[tuple[np.ndarray, np.ndarray]] = []
    for n_rounds in range(most_rounds + 1):
        if here.value == -inf or not np.isfinite(here.gradient).all():
            break
        if here.information is not None:
            information = positive(here.information)
            if n_rounds < _TRUSTED_ROUNDS:
                secants = [each for each in secants if not exact and (np.abs(each[0]) < _SHORT).all()]
        for secant in secants[-1 if here.information is None else -len(position) :]:
            information = _corrected(information, *secant)
        step = _newton_step(information, here.gradient, position, limits)
        gain = here.gradient @ step
        if (np.abs(step) < tol).all() or gain <= least_gain:
            return Summit(position, here, True, n_rounds)
        if n_rounds == most_rounds:
            break
        step, noise = _shortened(step, here.gradient, limits.longest), accuracy * (1 + abs(here.value))
        higher = _line_search(criterion, position, here, step, limits, tol, noise)
        if higher is None:  # which is as it should be if the rise that was hoped for is lost in rounding
            lost = isnan(here.value) or gain < 1e3 * _ROUNDING * (1 + abs(here.value))
            return Summit(position, here, lost, n_rounds)
        secants.append((higher[0] - position, here.gradient - higher[1].gradient))
        position, here = higher
    return Summit(position, here, False, n_rounds)
