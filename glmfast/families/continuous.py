"""Exponential families for measurements."""

from __future__ import annotations

import math
from functools import partial
from math import inf
from typing import Any

import numpy as np

from glmfast.families.base import Family, RowSum, Support
from glmfast.families.discrete import COUNTS
from glmfast.interval import POSITIVE
from glmfast.links import Link

AMOUNTS = Support(0.0, inf, False, "a positive y", "For a response with exact zeros, try Tweedie(power=1.5).")
_STIRLING_FROM = 1e3  # past this shape the gamma function's terms cancel, and two terms of the series are exact


class Gaussian(Family):
    """Normal errors: ``V(mu) = 1``. The default link is the identity.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, canonical_links, constant_links = 0, ("identity",), ("identity",)

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        return -0.5 * np.log(2 * np.pi * dispersion / weights)


def _shape_score(precision: float, y: np.ndarray, weights: Any) -> Any:
    from scipy.special import digamma

    shape = weights * precision
    series = (0.5 + (1 / 12 - 1 / (120 * shape * shape)) / shape) / shape
    return weights * np.where(shape > _STIRLING_FROM, series, np.log(shape) - digamma(shape))


class Gamma(Family):
    """Positive amounts: ``V(mu) = mu**2``. The default link is the inverse.

    Row i has shape ``weights_i / dispersion``.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, default_link, canonical_links = 3, "inverse", ("inverse", "negative_inverse")
    mean_domain, support = POSITIVE, AMOUNTS

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        from scipy.special import gammaln

        shape = np.divide(weights, dispersion)
        series = 0.5 * np.log(shape / (2 * np.pi)) - (1 / 12 - 1 / (360 * shape * shape)) / shape
        return np.where(shape > _STIRLING_FROM, series, shape * np.log(shape) - shape - gammaln(shape)) - np.log(y)

    def best_dispersion(self, total: RowSum, deviance: float, nobs: float) -> float:
        if self.fixed_dispersion:
            return 1.0
        # The log of the score is nearly a straight line of slope -1 in the log precision, so secants close in fast.
        log_precision, slope, last = math.log(nobs / deviance), -1.0, None
        for _ in range(30):
            excess = math.log(total(partial(_shape_score, math.exp(log_precision))) / (deviance / 2))
            if last is not None:
                slope = (excess - last[1]) / (log_precision - last[0])
            last = log_precision, excess
            log_precision -= excess / slope
            if abs(excess) < 1e-7:
                break
        return math.exp(-log_precision)


class Exponential(Gamma):
    """Waiting times: a gamma family whose dispersion is fixed at 1. The default link is the inverse.

    Parameters
    ----------
    link : str or Link, optional
    """

    fixed_dispersion = True


class InverseGaussian(Family):
    """Positive amounts with a long tail: ``V(mu) = mu**3``. The default link is ``1 / mu**2``.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, default_link, canonical_links = 4, "inverse_squared", ("inverse_squared",)
    mean_domain, support = POSITIVE, AMOUNTS

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        return -0.5 * np.log(2 * np.pi * dispersion / weights) - 1.5 * np.log(y)


class Tweedie(Family):
    """``V(mu) = mu**power``. The default link is the log.

    Parameters
    ----------
    power : float
        Between 1 and 2 the response is positive or exactly zero, as insurance losses are. From 2 up it is positive.
    link : str or Link, optional
    """

    default_link, mean_domain = "log", POSITIVE

    def __init__(self, power: float, link: str | Link | None = None) -> None:
        if not 1 <= power < inf:
            raise ValueError(f"power must be at least 1, not {power}. For power 0, use Gaussian().")
        self._power = float(power)
        self.kind = {1: 2, 2: Gamma.kind, 3: InverseGaussian.kind}.get(power, 6)  # type: ignore[call-overload]
        self.support = COUNTS if power < 2 else AMOUNTS
        super().__init__(link)

    @property
    def power(self) -> float:
        """The exponent of the variance function."""
        return self._power

    @property
    def parameter(self) -> float:
        return self._power

    @property
    def arguments(self) -> dict[str, Any]:
        return {"power": self._power}

    @property
    def no_likelihood(self) -> str | None:
        return "The Tweedie density is not implemented."
