"""The values, derivatives and form of a log-likelihood written in Python."""

from __future__ import annotations

import numpy as np

from glmfast.base.roots import rising_roots
from glmfast.families.calculus import checked_call, difference_step, from_line, rounded_inwards, to_line
from glmfast.families.custom.formulas import Form
from glmfast.families.definition import Definition
from glmfast.families.totals import PerRow

Derivatives = tuple[np.ndarray, np.ndarray]

WELL_APART = 100  # difference steps between y and mu, for the score over their gap to have digits
_AT_PEAK = 0.1  # difference steps between y and the peak that rounding can account for
_SAME_RATIO = 1e-4  # how far differencing can make score / (y - mu) vary in an exponential family
# The search for a saturated mean, on the scale of `to_line`:
_FIRST_MOVE, _FURTHEST = 0.1, 100.0  # from y; a likelihood that rises for ever is taken to peak at the latter
_HALF_WIDTH, _ACCURACY = 1e-6, 1e-8  # of its central difference, and of the peak


def call(family: Definition, method: str, *arrays: PerRow) -> np.ndarray:
    """Call one of the user's methods, and check what it returns."""
    return checked_call(f"{family.name}.{method}", getattr(family, method), *arrays)


def unit_loglike(family: Definition, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """Each row's log-likelihood, at a dispersion and a weight of 1."""
    return call(family, "loglike", y, mu, *(() if family.fixed_dispersion else (1.0,)))


def derivatives(family: Definition, y: np.ndarray, mu: np.ndarray, here: np.ndarray, step: np.ndarray) -> Derivatives:
    """The score and hessian, by central differences where the family gives none. `here` is the loglike at mu."""
    if family.defines("score"):
        score = call(family, "score", y, mu)
        if family.defines("hessian"):
            return score, call(family, "hessian", y, mu)
        return score, (call(family, "score", y, mu + step) - call(family, "score", y, mu - step)) / (2 * step)
    rise, fall = unit_loglike(family, y, mu + step) - here, here - unit_loglike(family, y, mu - step)
    hessian = call(family, "hessian", y, mu) if family.defines("hessian") else (rise - fall) / step / step
    return (rise + fall) / (2 * step), hessian


def slopes(family: Definition, y: np.ndarray, mu: np.ndarray, step: np.ndarray) -> Derivatives:
    """The score and hessian, for a caller that has no use for the loglike itself."""
    return derivatives(family, y, mu, unit_loglike(family, y, mu), step)


def find_form(family: Definition, y: np.ndarray, mu: np.ndarray) -> Form:
    """The form of the likelihood, judged on every pair of some responses and some means."""
    domain, inner = family.mean_domain, y[family.mean_domain.contains(y)]
    peaks_at_y = True
    if len(inner):
        step = difference_step(domain, inner, inner - np.median(y))
        score, hessian = slopes(family, inner, inner, step)
        peaks_at_y = bool(np.all(np.abs(score) <= -_AT_PEAK * step * hessian))
    ys, mus = (grid.ravel() for grid in np.meshgrid(y, mu))
    step = difference_step(domain, mus, ys - mus)
    ratios = np.where(np.abs(ys - mus) > WELL_APART * step, slopes(family, ys, mus, step)[0] / (ys - mus), np.nan)
    high, low = (extreme.reduce(ratios.reshape(len(mu), -1), axis=1) for extreme in (np.fmax, np.fmin))
    return Form(peaks_at_y, peaks_at_y and not np.any(high - low > _SAME_RATIO * np.abs(high)))


def best_means(family: Definition, form: Form, y: np.ndarray) -> np.ndarray:
    """The mean that makes each response likeliest."""
    domain = family.mean_domain
    if family.defines("saturated_mean"):
        return rounded_inwards(domain, call(family, "saturated_mean", y))
    if form.peaks_at_y:
        return rounded_inwards(domain, y)
    distinct, places = np.unique(y, return_inverse=True)
    inner = domain.contains(distinct)
    best, responses = rounded_inwards(domain, distinct), distinct[inner]

    def mean_at(t: np.ndarray) -> np.ndarray:
        return rounded_inwards(domain, from_line(domain, t)[0])

    def fall(t: np.ndarray, rows: np.ndarray) -> np.ndarray:
        left, right = (unit_loglike(family, responses[rows], mean_at(t + side * _HALF_WIDTH)) for side in (-1, 1))
        return (left - right) / (2 * _HALF_WIDTH)

    start = to_line(domain, responses)
    limits = start - _FURTHEST, start + _FURTHEST
    best[inner] = mean_at(rising_roots(fall, start, _FIRST_MOVE, tolerance=_ACCURACY, limits=limits))
    return best[places]
