"""A flat prior gives an improper posterior if the likelihood does not vanish as its coefficient runs off."""

from __future__ import annotations

from math import inf, isinf, log
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Want
from glmfast.bayes.mode import Mode
from glmfast.bayes.priors import GammaPrior
from glmfast.engine.problem import Problem

_FEW_ROWS = 200  # with more, an uncertain precision cannot lengthen a tail enough to matter
_NO_VARIANCE = -7.0  # the log of the least share of the variance that each e-fold of distance adds
_LEVEL = 1e-3  # a relative change in the deviance, as the distance doubles, that counts as none
_FAR_UNITLESS, _FAR_RELATIVE = 40.0, 1e12  # moves of eta that take a mean to its limit: plain, and times eta's size
_LOG_PRECISIONS = np.arange(-40, 3, 0.25)  # from the mode's; far out in a tail only a low precision fits
_DISTANCES = 8.0 ** np.arange(1, 10)  # standard deviations at which a long tail must show


class Plateau(NamedTuple):
    """The highest level at which the likelihood flattens out."""

    column: int = 0
    log_height: float = -inf  # of that coefficient's marginal density, over its peak
    ceiling: float = inf  # the deviance below which the posterior is the mass around the peak


def _levels_off(first: float, second: float) -> bool:
    return abs(second - first) <= _LEVEL * abs(first) < inf


def _flat_moves(problem: Problem) -> list[float]:
    """Find the long moves of eta after which a typical row's deviance has stopped growing."""
    family, eta = problem.family, problem.typical_eta
    far = _FAR_UNITLESS if family.valid.unit else _FAR_RELATIVE * (abs(eta) or 1)
    moves = [side * far for side, end in zip((-1, 1), family.predictor_domain, strict=True) if isinf(end)]
    if not moves:
        return []
    reached = np.array([eta + times * move for move in moves for times in (1, 2)])
    with np.errstate(all="ignore"):
        deviances = family.terms(np.full(len(reached), problem.typical_mean), None, reached).deviance.tolist()
    return [move for k, move in enumerate(moves) if _levels_off(*deviances[2 * k : 2 * k + 2])]


def find_plateau(mode: Mode, sd: np.ndarray) -> Plateau:
    """Look far along each coefficient that has a flat prior. `sd` is of the user's coefficients."""
    target, problem, best = mode.target, mode.target.problem, Plateau()
    precision, peak, prior = target.priors.precision, float(mode.local.deviance), target.precision
    if precision.all() or not (moves := _flat_moves(problem)):
        return best
    extents = problem.extents(problem.source)
    for j, move in ((j, move) for j in np.flatnonzero(precision == 0).tolist() for move in moves):
        step = problem.basis.from_user(np.eye(1, len(sd), j)[0]) * move / (extents[j] or 1)
        first, second = (problem.sums(mode.coef + times * step) for times in (1, 2))
        if not (first.valid and second.valid and _levels_off(first.deviance, level := second.deviance)):
            continue
        height = -mode.precision * (level - peak) / 2
        if isinstance(prior, GammaPrior):
            height = -(problem.tally.nobs / 2 + prior.shape) * log((level + 2 * prior.rate) / (peak + 2 * prior.rate))
        if j == 0 and problem.intercept:  # out there the other coefficients have the whole width of their priors
            height += (mode.local.penalty - np.log((precision * sd**2)[precision > 0]).sum()) / 2
        if height > best.log_height:
            best = Plateau(
                j, float(height), max(level - 2 / mode.precision, (level + peak) / 2, peak + 1 / mode.precision)
            )
    return best


def has_long_tail(mode: Mode) -> bool:
    """Whether a flat intercept's density falls too slowly to have a variance, even around the peak.

    That happens where the deviance grows only as a logarithm, as the gamma's does under the identity link.
    """
    target, problem, n_coef = mode.target, mode.target.problem, len(mode.coef)
    fixed = len(mode.grid.t) == 1
    if not problem.intercept or target.priors.precision[0] or not (fixed or problem.tally.nobs <= _FEW_ROWS):
        return False
    t = mode.grid.t if fixed else log(mode.precision) + _LOG_PRECISIONS
    base, precisions, sd = target.log_base(t), np.exp(t), np.linalg.norm(mode.axes[0])

    def log_density(distance: float) -> float:
        sums = problem.sums(mode.coef + np.eye(1, n_coef)[0] * distance * sd, Want.EXPECTED)
        if not (sums.valid and np.isfinite(sums.deviance + sums.information.sum())):
            return -inf
        joint = base - precisions * sums.deviance / 2
        curvature = precisions[joint.argmax()] * sums.information + target.ridge
        return float(np.logaddexp.reduce(joint) - np.linalg.slogdet(curvature[1:, 1:])[1] / 2)

    floor = log_density(0) + _NO_VARIANCE
    return any(all(log_density(side * far) + 3 * log(far) > floor for far in _DISTANCES) for side in (-1, 1))
