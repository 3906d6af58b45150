"""The restricted likelihood of the penalties' weights, by Laplace's approximation, with its derivatives.

With information H, a diagonal ridge S and a penalised deviance D at the best coefficients, it is

    loglike(D, dispersion) + (n_free log dispersion + log|S| - log|H + S|) / 2

at the best dispersion, where |S| leaves out the `n_free` coefficients that have no penalty. See Wood (2011), "Fast
stable restricted maximum likelihood and marginal likelihood estimation of semiparametric generalized linear models".
"""

from __future__ import annotations

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np

from glmfast.data.source import Source
from glmfast.data.splines import SmoothTerm
from glmfast.engine.climb import Height, Limits
from glmfast.families.base import Family
from glmfast.smooth.kernel import kernel

_STIFFEST = 1e-5  # the least position: about the degrees of freedom that are left to a curve that is a straight line
_LOOSEST = 1e7  # at the greatest position, the information in every column is this many times its penalty
_NO_INFORMATION = 1e-10  # of a term's best determined column
_LONGEST_STEP = 3.0
_DISPERSION_TOL = 1e-4  # relative; the criterion's error is its square
_MOST_DISPERSION_ROUNDS = 20


class Penalties(NamedTuple):
    """The penalties of a model, and the positions by which their weights are searched for.

    A weight is ``1 / (unit * expm1(position))``. So a position is minus its logarithm where the curve bends, and an
    infinite weight is not a plateau but the ordinary point zero.
    """

    diagonals: np.ndarray  # penalties x the design's columns, each over its unit
    start: np.ndarray  # the positions that leave about half of each term's degrees of freedom
    limits: Limits

    @classmethod
    def of(cls, terms: Sequence[SmoothTerm], information: np.ndarray) -> Penalties:
        """Scaled by the information in each of the design's columns, which need only be rough."""
        diagonals = np.zeros((sum(len(term.penalties) for term in terms), len(information)))
        informed, first = np.zeros(len(information), bool), 0
        for term in terms:
            own = information[term.columns]
            informed[term.columns] = own > _NO_INFORMATION * own.max()
            diagonals[first : (first := first + len(term.penalties)), term.columns] = term.penalties
        felt = informed & (diagonals > 0)
        ratios = np.divide(diagonals, information, out=np.ones(diagonals.shape), where=felt)
        felt[~felt.any(axis=1)] = True  # with ratios of 1
        least, most = ratios.min(axis=1, where=felt, initial=np.inf), ratios.max(axis=1, where=felt, initial=0)
        starts = np.exp(np.log(ratios).sum(axis=1) / felt.sum(axis=1)) / least
        limits = Limits(_STIFFEST, np.log1p(_LOOSEST * most / least), _LONGEST_STEP)
        return cls(diagonals / least[:, None], np.log1p(starts), limits)

    def vanish(self, position: np.ndarray) -> bool:
        """Whether some weight is as low as it may go."""
        return bool((position[: len(self.diagonals)] >= self.limits.upper).any())

    def weighted(self, position: np.ndarray) -> np.ndarray:
        """Each penalty's part of the ridge."""
        return self.diagonals / np.expm1(position[: len(self.diagonals), None])


class Likelihood(NamedTuple):
    """The part of the criterion that has the penalised deviance in it."""

    value: float
    dispersion: float
    curvature: float = 0.0  # of the value in deviance / dispersion, which comes from estimating the dispersion


def normal_likelihood(deviance: float, df: float) -> Likelihood:
    """That of a Gaussian model with `df` residual degrees of freedom, but for a constant."""
    return Likelihood(-df / 2 * log(deviance), deviance / df, 1 / (2 * df))


def _restricted_dispersion(source: Source, family: Family, deviance: float, nobs: float, n_free: int) -> float:
    """It is the plain maximum likelihood one, for a deviance that is `n_free` dispersions greater."""
    dispersion = deviance / max(nobs - n_free, 1)
    for _ in range(_MOST_DISPERSION_ROUNDS):
        padded = deviance + n_free * dispersion
        effective_rows = padded / family.best_dispersion(source, padded, nobs)
        last, dispersion = dispersion, deviance / max(effective_rows - n_free, 1)
        if abs(dispersion - last) * n_free < _DISPERSION_TOL * deviance:
            break
    return dispersion


def restricted_likelihood(
    source: Source, family: Family, deviance: float, nobs: float, n_free: int, whole: bool
) -> Likelihood:
    """For a family's own likelihood, or with none, the extended quasi-likelihood.

    Unless it must be `whole`, it may leave out terms that only the family's shape changes.
    """
    if family.fixed_dispersion or family.dispersion_in_deviance:
        dispersion, curvature = 1.0 if family.fixed_dispersion else family.parameter, 0.0
        if not whole:
            return Likelihood(-deviance / (2 * dispersion), dispersion)
    elif family.no_likelihood:
        return normal_likelihood(deviance, max(nobs - n_free, 1))
    else:
        dispersion = _restricted_dispersion(source, family, deviance, nobs, n_free)
        curvature = dispersion / (2 * deviance)
    value = family.max_loglike(source, deviance + n_free * dispersion, nobs) + n_free / 2 * log(dispersion)
    return Likelihood(value, dispersion, curvature)


class Mode(NamedTuple):
    """The best coefficients under some ridge."""

    params: np.ndarray
    covariance: np.ndarray  # the inverse of H + S
    log_determinant: float  # of H + S
    determinant_slope: np.ndarray | None = None  # its gradient in the coefficients, through the rows' weights


def height(parts: np.ndarray, position: np.ndarray, mode: Mode, likelihood: Likelihood) -> Height:
    """The criterion and its derivatives in the positions. `parts` are the penalties as weighted there.

    The gradient is exact. The information leaves out how H moves with the coefficients.
    """
    # First in the logarithms of the weights,
    log_ridge, gradient, hessian, sizes, moves = kernel.penalty_terms(parts, *mode[:2], likelihood.dispersion)
    if likelihood.curvature:
        hessian += likelihood.curvature * sizes * sizes[:, None]
    # and then by the chain rule.
    rates = -1 / np.expm1(-position)
    hessian.ravel()[:: len(rates) + 1] += gradient * (2 - 1 / rates)
    if mode.determinant_slope is not None:
        gradient += moves @ mode.determinant_slope / 2
    value = likelihood.value + (log_ridge - mode.log_determinant) / 2
    return Height(float(value), -rates * gradient, hessian * -rates * rates[:, None])
