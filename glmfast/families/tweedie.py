"""The Tweedie family."""

from __future__ import annotations

from math import inf, log
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmfast.families.compiled import GAMMA, INVERSE_GAUSSIAN, POISSON, TWEEDIE, ShapedFamily
from glmfast.families.continuous import AMOUNTS, Gamma, InverseGaussian
from glmfast.families.discrete import COUNTS
from glmfast.interval import POSITIVE
from glmfast.links import Link


class Tweedie(ShapedFamily):
    """``V(mu) = mu**power``. The default link is the log.

    Parameters
    ----------
    power : float, optional
        Between 1 and 2 the response is positive or exactly zero, as insurance losses are. From 2 up it is positive.
        By default the fit estimates it by profile likelihood, and reports it as ``fit.family.power``.
    link : str or Link, optional
    """

    kind, default_link, parameter_name = TWEEDIE, "log", "power"
    mean_domain, support = POSITIVE, COUNTS

    def __init__(self, power: float | None = None, link: str | Link | None = None) -> None:
        if power is not None:
            if not 1 <= self._number("power", power) < inf:
                raise ValueError(f"power must be at least 1, not {power}. For power 0, use Gaussian().")
            self._set(power)
        super().__init__(link)

    def _set(self, value: float) -> None:
        super()._set(value)
        self.kind = {1.0: POISSON, 2.0: GAMMA, 3.0: INVERSE_GAUSSIAN}.get(value, TWEEDIE)
        self.support = COUNTS if value < 2 else AMOUNTS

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

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Any:
        from glmfast.families.tweedie_law import TweedieLaw

        if self.kind == TWEEDIE:
            return TweedieLaw(self.parameter, mu, dispersion)
        return (Gamma() if self.kind == GAMMA else InverseGaussian()).distribution(mu, dispersion)

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        from glmfast.families.tweedie_law import log_peak

        loglike, positive = np.zeros(len(y)), np.flatnonzero(y > 0)  # a zero is certain at mu = 0
        log_y, log_weights = np.log(y[positive]), np.log(weights[positive] if np.ndim(weights) else weights)
        loglike[positive] = (
            log_peak(self.parameter, (self.parameter - 2) * log_y - log_weights + log(dispersion)) - log_y
        )
        return loglike
