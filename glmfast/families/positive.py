"""Families for positive amounts that are not exponential families. Each is parameterised by its mean."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast._native.enums import FamilyKind
from glmfast.base.interval import POSITIVE
from glmfast.families import parameters
from glmfast.families.base import Family
from glmfast.families.compiled import CompiledFamily, ShapedFamily, ShapeTerms
from glmfast.families.continuous import AMOUNTS
from glmfast.families.special import gamma_peak, gamma_peak_curvature, gamma_peak_slope
from glmfast.families.totals import PerRow
from glmfast.links import Link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.data.source import Source
    from glmfast.families.laws.base import Law

_LEAST_SHAPE, _MOST_SHAPE = 0.01, 10_000  # of a Weibull; beyond these its variance overflows or cancels
_STEEP_SHAPE = 10  # above it, the mean response is too poor a start


class _JointDispersion(ShapedFamily):
    """The best mean depends on the dispersion, so a fit finds the two together."""

    default_link, parameter_name, dispersion_in_deviance = "log", "dispersion", True
    mean_domain, support, variance_power = POSITIVE, AMOUNTS, 2
    first_guess, declare = 0.0, staticmethod(parameters.dispersion)

    @property
    def arguments(self) -> dict[str, Any]:
        return {}

    def best_dispersion(self, source: Source, deviance: float, nobs: float) -> float:
        return self.parameter

    def max_loglike(self, source: Source, deviance: float, nobs: float) -> float:
        return super().max_loglike(source, deviance, nobs) if self.parameter else math.inf


class LogNormal(_JointDispersion):
    """``log(y)`` is normal, and `mu` is the mean of y, not its median. The default link is the log.

    In row i, ``log(y)`` has variance ``s = dispersion / weights_i`` and mean ``log(mu) - s / 2``. The variance of y is
    ``expm1(s) * mu**2``, which is near ``s * mu**2`` for a small s.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, shared_information = FamilyKind.LOG_NORMAL, -0.5

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.continuous import LogNormalLaw

        return LogNormalLaw(np.log(mu) - dispersion / 2, np.sqrt(dispersion))

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        return -0.5 * np.log(2 * np.pi * dispersion / weights) - np.log(y)

    def shape_terms(self, y: np.ndarray, mu: np.ndarray, weights: PerRow) -> ShapeTerms:
        spread = self.parameter / weights
        residual = np.log(y / mu) + spread / 2
        return (residual * (residual / spread - 1) - 1) / 2, 0.5 + spread / 4


class InverseGamma(_JointDispersion):
    """``1 / y`` is gamma, which gives y a power-law tail. The default link is the log.

    With ``s = dispersion / weights_i``, row i has shape ``1 + 1 / s`` and scale ``mu / s``. The variance of y is
    ``s * mu**2 / (1 - s)``, which is infinite from s = 1.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, shared_information = FamilyKind.INVERSE_GAMMA, -1.0

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.continuous import GammaLaw, ReciprocalLaw

        return ReciprocalLaw(GammaLaw(1 + 1 / dispersion, dispersion / mu))

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        return gamma_peak(1 + weights / dispersion) - np.log(y)

    def shape_terms(self, y: np.ndarray, mu: np.ndarray, weights: PerRow) -> ShapeTerms:
        precision = weights / self.parameter
        shape = 1 + precision
        ratio = mu / y * (precision / shape)
        score = precision * (ratio - 1 - np.log(ratio) - gamma_peak_slope(shape)) + (ratio - 1)
        return score, precision * precision * gamma_peak_curvature(shape) + 1 / shape


class Weibull(CompiledFamily):
    """Lifetimes, with a known shape and scale ``mu / gamma(1 + 1 / shape)``. The default link is the log.

    The dispersion is fixed at 1. A weight multiplies its row's log-likelihood, as if the row were seen that many times,
    so it does not change the distribution that `cdf`, `quantile` and `sample` use.

    Parameters
    ----------
    shape : float
        The hazard falls with time below 1, and rises above it.
    link : str or Link, optional
    """

    kind, default_link = FamilyKind.WEIBULL, "log"
    mean_domain, support, fixed_dispersion = POSITIVE, AMOUNTS, True

    def __init__(self, shape: float, link: str | Link | None = None) -> None:
        self._shape = self._number("shape", shape)
        if not _LEAST_SHAPE <= self._shape <= _MOST_SHAPE:
            raise ValueError(f"shape must be between {_LEAST_SHAPE} and {_MOST_SHAPE:,}, not {shape}.")
        super().__init__(link)

    @property
    def shape(self) -> float:
        """The shape."""
        return self._shape

    @property
    def parameter(self) -> float:
        return self._shape

    @property
    def arguments(self) -> dict[str, Any]:
        return {"shape": self._shape}

    @property
    def pilot(self) -> Family | None:
        """The deviance grows as (y / mu)**shape, which can overflow; least squares on log(y) cannot."""
        return LogNormal(self.link).at(0.0) if self._shape > _STEEP_SHAPE else None

    def variance(self, mu: ArrayLike) -> Any:
        return np.square(mu, dtype=float) * math.expm1(
            math.lgamma(1 + 2 / self.shape) - 2 * math.lgamma(1 + 1 / self.shape)
        )

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.continuous import WeibullLaw

        return WeibullLaw(self.shape, mu / math.gamma(1 + 1 / self.shape))

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        return weights * (math.log(self.shape) - 1 - np.log(y))
