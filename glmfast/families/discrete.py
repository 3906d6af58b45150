"""Families for counts and proportions."""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np

from glmfast.families.base import Family, Support
from glmfast.interval import POSITIVE, UNIT
from glmfast.links import Link

COUNTS = Support(0.0, inf, True, "y >= 0", "For a response of either sign, try Gaussian(link='log').")
PROPORTIONS = Support(
    0.0,
    1.0,
    True,
    "0 <= y <= 1",
    "Give counts as two columns, successes and failures, or as proportions with the trials as weights.",
)


class Binomial(Family):
    """Successes out of trials: ``V(mu) = mu (1 - mu)``. The default link is the logit.

    The response is 0/1, booleans, proportions with the trials as `weights`, or two columns of successes and failures.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, default_link, canonical_links = 1, "logit", ("logit",)
    mean_domain, support, fixed_dispersion = UNIT, PROPORTIONS, True

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        from scipy.special import gammaln, xlogy

        loglike = np.zeros(len(y))
        mixed = np.flatnonzero((y > 0) & (y < 1))  # the other rows are certain at mu = y
        y, trials = y[mixed], np.broadcast_to(weights, y.shape)[mixed]
        successes, failures = trials * y, trials * (1 - y)
        ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        loglike[mixed] = ways + xlogy(successes, y) + xlogy(failures, 1 - y)
        return loglike


def _per_distinct_count(function: Any, y: np.ndarray) -> np.ndarray:
    """function(y), looked up in a table when y holds small whole numbers."""
    largest = y.max(initial=0)
    if largest < len(y) / 4 and ((whole := y.astype(np.intp)) == y).all():
        return function(np.arange(largest + 1))[whole]
    return function(y)


class Poisson(Family):
    """Counts: ``V(mu) = mu``. The default link is the log.

    As in R, a weight multiplies its row's log-likelihood.

    Parameters
    ----------
    link : str or Link, optional
    """

    kind, default_link, canonical_links = 2, "log", ("log",)
    mean_domain, support, fixed_dispersion = POSITIVE, COUNTS, True

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        from scipy.special import gammaln, xlogy

        return weights * _per_distinct_count(lambda k: xlogy(k, k) - k - gammaln(k + 1), y)


class NegativeBinomial(Family):
    """Overdispersed counts: ``V(mu) = mu + mu**2 / theta``. The default link is the log.

    As in R, a weight multiplies its row's log-likelihood.

    Parameters
    ----------
    theta : float
        The shape; a large one approaches the Poisson. It is 1 / alpha in statsmodels.
    link : str or Link, optional
    """

    kind, default_link = 5, "log"
    mean_domain, support, fixed_dispersion = POSITIVE, COUNTS, True

    def __init__(self, theta: float, link: str | Link | None = None) -> None:
        if not 0 < theta < inf:
            raise ValueError(f"theta must be positive and finite, not {theta}. For an infinite one, use Poisson().")
        self._theta = float(theta)
        super().__init__(link)

    @property
    def theta(self) -> float:
        """The shape."""
        return self._theta

    @property
    def parameter(self) -> float:
        return self._theta

    @property
    def arguments(self) -> dict[str, Any]:
        return {"theta": self._theta}

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        from scipy.special import betaln, xlogy

        theta = self._theta

        def at(k: np.ndarray) -> np.ndarray:
            ways = -betaln(theta, k + 1) - np.log(k + theta)
            return ways + xlogy(k, k / (k + theta)) - theta * np.log1p(k / theta)

        return weights * _per_distinct_count(at, y)
