"""The Tweedie family."""

from __future__ import annotations

from functools import partial
from math import inf, log
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast._native.enums import FamilyKind
from glmfast.base.interval import POSITIVE
from glmfast.families import parameters
from glmfast.families.compiled import ShapedFamily
from glmfast.families.continuous import AMOUNTS, Gamma, InverseGaussian
from glmfast.families.discrete import COUNTS
from glmfast.families.totals import PerRow, present_rows, search_dispersion
from glmfast.links import Link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.data.chunk import Chunk
    from glmfast.data.source import Source
    from glmfast.families.laws.base import Law

_SPECIAL_POWERS: dict[float | None, FamilyKind] = {
    1: FamilyKind.POISSON,
    2: FamilyKind.GAMMA,
    3: FamilyKind.INVERSE_GAUSSIAN,
}
_Condensed = tuple[np.ndarray, np.ndarray, float]  # points and weights as from `condense`, and the sum of log(y)


def _positive_rows(power: float, y: np.ndarray, weights: PerRow) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The positions of the positive rows, log(y), and log(xi) at a dispersion of 1. A zero is certain at mu = 0."""
    rows = np.flatnonzero(y > 0)
    log_y = np.log(y[rows])
    return rows, log_y, (power - 2) * log_y - np.log(np.take(weights, rows) if np.ndim(weights) else weights)


def _condensed(power: float, chunk: Chunk) -> _Condensed:
    from glmfast.families.tweedie_density import condense

    y, weights, freq_weights = present_rows(chunk)
    rows, log_y, log_xi = _positive_rows(power, y, weights)
    freq_weights = np.ones(len(rows)) if freq_weights is None else freq_weights[rows]
    return *condense(power, log_xi, freq_weights), float((log_y * freq_weights).sum())


def _merge_condensed(first: _Condensed, second: _Condensed) -> _Condensed:
    points, places = np.unique(np.concatenate([first[0], second[0]]), return_inverse=True)
    return points, np.bincount(places, np.concatenate([first[1], second[1]])), first[2] + second[2]


class Tweedie(ShapedFamily):
    """``V(mu) = mu**power``. The default link is the log.

    Parameters
    ----------
    power : float, optional
        Between 1 and 2 the response is positive or exactly zero, as insurance losses are. From 2 up it is positive.
        By default the fit estimates it by profile likelihood, and reports it as ``fit.family.power``.
    link : str or Link, optional
    """

    default_link, parameter_name = "log", "power"
    mean_domain, support = POSITIVE, COUNTS
    first_guess, declare, has_shape_terms = 1.5, staticmethod(parameters.power), False

    def __init__(self, power: float | None = None, link: str | Link | None = None) -> None:
        if power is not None:
            if not 1 <= self._number("power", power) < inf:
                raise ValueError(f"power must be at least 1, not {power}. For power 0, use Gaussian().")
            self._set(power)
        super().__init__(link)

    def _set(self, value: float | None) -> None:
        super()._set(value)
        self.support = COUNTS if value is None or value < 2 else AMOUNTS

    @property
    def kind(self) -> FamilyKind:
        return _SPECIAL_POWERS.get(self._value, FamilyKind.TWEEDIE)

    @property
    def power(self) -> float | None:
        """The exponent of the variance function, or None until a fit has estimated it."""
        return self._value

    @property
    def power_se(self) -> float | None:
        """The standard error of an estimated `power`, from the curvature of its profile likelihood."""
        return self.estimated.se if self.estimated else None

    @property
    def no_likelihood(self) -> str | None:
        if self._value == 1:
            return "At power 1 only multiples of the dispersion have any probability. Use Poisson(), or a higher power."
        return None

    def variance(self, mu: ArrayLike) -> Any:
        return np.asarray(mu, float) ** self.parameter

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.tweedie import TweedieLaw

        if self.kind == FamilyKind.TWEEDIE:
            return TweedieLaw(self.parameter, mu, dispersion)
        return (Gamma() if self.kind == FamilyKind.GAMMA else InverseGaussian()).distribution(mu, dispersion)

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        from glmfast.families.tweedie_density import log_peak

        loglike, (rows, log_y, log_xi) = np.zeros(len(y)), _positive_rows(self.parameter, y, weights)
        loglike[rows] = log_peak(self.parameter, log_xi + log(dispersion)) - log_y
        return loglike

    def _likeliest(self, source: Source, deviance: float, nobs: float) -> tuple[float, float]:
        """The highest log-likelihood and the dispersion that gives it, from one pass over the rows."""
        from glmfast.families.tweedie_density import lattice_peaks, log_peak

        points, weights, log_y = source.responses().reduce(partial(_condensed, self.parameter), _merge_condensed)
        if not len(points) or deviance <= 0:
            return inf if len(points) else 0.0, deviance / nobs

        def loglike(dispersion: float) -> float:
            saturated = float(weights @ log_peak(self.parameter, points + log(dispersion))) - log_y
            return saturated - deviance / (2 * dispersion)

        starts = lattice_peaks(self.parameter, points, weights, deviance, nobs)
        return max((loglike(peak), peak) for peak in (search_dispersion(loglike, *start) for start in starts))

    def best_dispersion(self, source: Source, deviance: float, nobs: float) -> float:
        return self._likeliest(source, deviance, nobs)[1]

    def max_loglike(self, source: Source, deviance: float, nobs: float) -> float:
        return self._likeliest(source, deviance, nobs)[0]
