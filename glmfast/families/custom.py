"""What the engine needs from a family, worked out from a log-likelihood written in Python."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from glmfast.families.base import Family
from glmfast.families.calculus import difference_step, from_line, per_row, rounded_inwards, terms_in_eta, to_line
from glmfast.families.special import rising_roots


class Traits(NamedTuple):
    """What trying out a log-likelihood shows."""

    peaks_at_y: bool
    exponential: bool  # the score is (y - mu) / V(mu)


def call(family: Family, method: str, *arrays: Any) -> np.ndarray:
    return per_row(f"{family.name}.{method}", getattr(family, method), *arrays)


def unit_loglike(family: Family, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """At a dispersion and a weight of 1."""
    return call(family, "loglike", y, mu, *(() if family.fixed_dispersion else (1.0,)))


def weighted_loglike(family: Family, y: np.ndarray, mu: np.ndarray, dispersion: Any) -> np.ndarray:
    """`dispersion` is each row's own. Where the family has none, it is the reciprocal of the row's weight."""
    if family.fixed_dispersion:
        return call(family, "loglike", y, mu) / dispersion
    return call(family, "loglike", y, mu, dispersion)


def derivatives(family: Family, y: np.ndarray, mu: np.ndarray, here: np.ndarray, step: np.ndarray) -> tuple[Any, Any]:
    """The first two in mu, by central differences where the family does not give them. `here` is the loglike."""
    if family.defines("score"):
        score = call(family, "score", y, mu)
        if family.defines("hessian"):
            return score, call(family, "hessian", y, mu)
        return score, (call(family, "score", y, mu + step) - call(family, "score", y, mu - step)) / (2 * step)
    rise, fall = unit_loglike(family, y, mu + step) - here, here - unit_loglike(family, y, mu - step)
    hessian = call(family, "hessian", y, mu) if family.defines("hessian") else (rise - fall) / step / step
    return (rise + fall) / (2 * step), hessian


def slopes(family: Family, y: np.ndarray, mu: np.ndarray, step: np.ndarray) -> tuple[Any, Any]:
    """`derivatives`, for a caller that has no use for the loglike itself."""
    return derivatives(family, y, mu, unit_loglike(family, y, mu), step)


def find_traits(family: Family, y: np.ndarray, mu: np.ndarray) -> Traits:
    """From every pair of some responses and some means."""
    domain, inner = family.mean_domain, y[family.mean_domain.contains(y)]
    peaks_at_y = True
    if len(inner):
        step = difference_step(domain, inner, inner - np.median(y))
        score, hessian = slopes(family, inner, inner, step)
        peaks_at_y = bool(np.all(np.abs(score) <= -0.1 * step * hessian))
    ys, mus = (grid.ravel() for grid in np.meshgrid(y, mu))
    step = difference_step(domain, mus, ys - mus)
    ratios = np.where(np.abs(ys - mus) > 100 * step, slopes(family, ys, mus, step)[0] / (ys - mus), np.nan)
    high, low = (extreme.reduce(ratios.reshape(len(mu), -1), axis=1) for extreme in (np.fmax, np.fmin))
    return Traits(peaks_at_y, peaks_at_y and not np.any(high - low > 1e-4 * np.abs(high)))


def traits(family: Family, y: np.ndarray) -> Traits:
    """`Family.check` finds them before a fit; otherwise the first rows to be seen supply them."""
    if family._traits is None:
        some = np.unique(y[:: 1 + len(y) // 32])
        family._traits = find_traits(family, some, rounded_inwards(family.mean_domain, np.array([some.mean()])))
    return family._traits


def best_means(family: Family, y: np.ndarray) -> np.ndarray:
    """The mean that makes each response likeliest."""
    domain = family.mean_domain
    if family.defines("saturated_mean"):
        return rounded_inwards(domain, call(family, "saturated_mean", y))
    if traits(family, y).peaks_at_y:
        return rounded_inwards(domain, y)
    distinct, places = np.unique(y, return_inverse=True)
    inner = np.flatnonzero(domain.contains(distinct))
    best, responses = rounded_inwards(domain, distinct).copy(), distinct[inner]

    def mean_at(t: np.ndarray) -> np.ndarray:
        return rounded_inwards(domain, from_line(domain, t)[0])

    def fall(t: np.ndarray, rows: np.ndarray) -> np.ndarray:
        left, right = (unit_loglike(family, responses[rows], mean_at(t + side)) for side in (-1e-6, 1e-6))
        return (left - right) / 2e-6

    if len(inner):
        best[inner] = mean_at(rising_roots(fall, to_line(domain, responses), 0.1, tolerance=1e-7))
    return best[places]


def row_terms(family: Family, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """As `Family.row_terms`."""
    mu, best = rounded_inwards(family.mean_domain, family.link.inverse(eta)), best_means(family, y)
    # The likelihood is taken at a dispersion of 1, where small residuals do not mean that it is sharp.
    sharp = family.fixed_dispersion or not family.mean_domain.restricted
    step = difference_step(family.mean_domain, mu, y - mu if sharp else None)
    here, gap = unit_loglike(family, y, mu), best - mu
    deviance = 2 * (unit_loglike(family, y, best) - here)
    score, hessian = derivatives(family, y, mu, here, step)
    # So near an inner peak, differences of the loglike are mostly rounding, and its parabola is more exact.
    if (close := (np.abs(gap) < step) & (best == y) & (hessian < 0)).any():
        score = np.where(close, -hessian * gap, score)
        deviance = np.where(close, score * gap, deviance)
    exponential = traits(family, y).exponential
    if family.defines("information"):
        expected = call(family, "information", mu)
    elif exponential and family.defines("variance"):
        expected = 1 / call(family, "variance", mu)
    else:  # 1 / V(mu) in an exponential family, and in any other a positive weight that the search can use
        expected = np.abs(np.where(np.abs(gap) > step, score / gap, hessian))
    if family.defines("variance") and family.fixed_dispersion:
        pearson = (y - mu) ** 2 / call(family, "variance", mu)
    elif exponential:
        pearson = np.abs(score * (y - mu))
    else:
        pearson = score * score / expected if family.defines("information") else np.abs(deviance)
    return terms_in_eta(family.link, eta, (deviance, pearson, score, expected, -hessian))
