"""Exponential families for measurements."""

from __future__ import annotations

import math
from functools import partial
from math import inf
from typing import Any

import numpy as np

from glmfast._native.enums import FamilyKind
from glmfast.base.interval import POSITIVE
from glmfast.families.base import Support
from glmfast.families.compiled import CompiledFamily
from glmfast.families.special import gamma_peak, gamma_peak_slope
from glmfast.families.totals import RowSum

AMOUNTS = Support(0.0, inf, False, "a positive y", "For a response with exact zeros, try Tweedie(power=1.5).")


class _ExactSaddlepoint(CompiledFamily):
    """The dispersion enters the saturated likelihood as it does the normal's, so the mean deviance estimates it."""

    def best_dispersion(self, total: RowSum, deviance: float, nobs: float) -> float:
        return deviance / nobs


class Gaussian(_ExactSaddlepoint):
    """Normal errors: ``V(mu) = 1``. The default link is the identity.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, canonical_links, constant_links = FamilyKind.GAUSSIAN, ("identity",), ("identity",)
    variance_power = 0

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Any:
        from glmfast.families.laws import NormalLaw

        return NormalLaw(mu, np.sqrt(dispersion))

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        return -0.5 * np.log(2 * np.pi * dispersion / weights)


def _shape_score(precision: float, y: np.ndarray, weights: Any) -> Any:
    return weights * gamma_peak_slope(weights * precision)


class Gamma(CompiledFamily):
    """Positive amounts: ``V(mu) = mu**2``. The default link is the inverse.

    Row i has shape ``weights_i / dispersion``.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, default_link, canonical_links = FamilyKind.GAMMA, "inverse", ("inverse", "negative_inverse")
    mean_domain, support = POSITIVE, AMOUNTS
    variance_power = 2

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Any:
        from glmfast.families.laws import GammaLaw

        return GammaLaw(1 / dispersion, mu * dispersion)

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        return gamma_peak(weights / dispersion) - np.log(y)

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


class InverseGaussian(_ExactSaddlepoint):
    """Positive amounts with a long tail: ``V(mu) = mu**3``. The default link is ``1 / mu**2``.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, default_link, canonical_links = FamilyKind.INVERSE_GAUSSIAN, "inverse_squared", ("inverse_squared",)
    mean_domain, support = POSITIVE, AMOUNTS
    variance_power = 3

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Any:
        from glmfast.families.laws import InverseGaussianLaw

        return InverseGaussianLaw(3, mu, dispersion)

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        return -0.5 * np.log(2 * np.pi * dispersion / weights) - 1.5 * np.log(y)
