"""Exponential families for measurements."""

from __future__ import annotations

import math
from functools import partial
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from glmfast._native.enums import FamilyKind
from glmfast.base.interval import POSITIVE
from glmfast.base.roots import rising_roots
from glmfast.data.source import Source
from glmfast.families.compiled import CompiledFamily
from glmfast.families.definition import Support
from glmfast.families.special import gamma_peak, gamma_peak_slope
from glmfast.families.totals import PerRow, row_sum

if TYPE_CHECKING:
    from glmfast.families.laws.base import Law

AMOUNTS = Support(0.0, inf, False, "a positive y", "For a response with exact zeros, try Tweedie(power=1.5).")
_CLOSE = 1e-7  # in the log precision; the last secant leaves far less


class _ExactSaddlepoint(CompiledFamily):
    """The dispersion enters the saturated likelihood as it does the normal's, so the mean deviance estimates it."""

    def best_dispersion(self, source: Source, deviance: float, nobs: float) -> float:
        return deviance / nobs


class Gaussian(_ExactSaddlepoint):
    """Normal errors: ``V(mu) = 1``. The default link is the identity.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, canonical_links, constant_links = FamilyKind.GAUSSIAN, ("identity",), ("identity",)
    variance_power = 0

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.continuous import NormalLaw

        return NormalLaw(mu, np.sqrt(dispersion))

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        return -0.5 * np.log(2 * np.pi * dispersion / weights)


def _shape_score(precision: float, y: np.ndarray, weights: PerRow) -> np.ndarray:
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

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.continuous import GammaLaw

        return GammaLaw(1 / dispersion, mu * dispersion)

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        return gamma_peak(weights / dispersion) - np.log(y)

    def best_dispersion(self, source: Source, deviance: float, nobs: float) -> float:
        if self.fixed_dispersion:
            return 1.0

        def shortfall(log_precision: np.ndarray, rows: np.ndarray) -> np.ndarray:
            """It is nearly a straight line of slope 1, so secants close in fast."""
            return np.log([deviance / 2 / row_sum(source, partial(_shape_score, math.exp(log_precision[0])))])

        return math.exp(-rising_roots(shortfall, np.log([nobs / deviance]), 1.0, tolerance=_CLOSE, first_slope=1.0)[0])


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

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        from glmfast.families.laws.continuous import InverseGaussianLaw

        return InverseGaussianLaw(3, mu, dispersion)

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        return -0.5 * np.log(2 * np.pi * dispersion / weights) - 1.5 * np.log(y)
