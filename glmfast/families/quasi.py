"""Families defined by a mean and a variance alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast._native.enums import FamilyKind
from glmfast.base.interval import POSITIVE, REAL, UNIT, Interval
from glmfast.families.base import Family, as_interval, support_between
from glmfast.families.calculus import difference_step, per_row, rounded_inwards, terms_in_eta
from glmfast.families.compiled import CompiledFamily
from glmfast.families.continuous import Gamma, Gaussian, InverseGaussian
from glmfast.families.discrete import COUNTS, Binomial, Poisson
from glmfast.links import Link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.data.source import Source

# Each compiled variance: the family that it is like, and how it differs.
_NAMED: dict[str, tuple[type[Family], dict[str, Any]]] = {
    "constant": (Gaussian, {}),
    "mu": (Poisson, {}),
    "mu^2": (Gamma, {"kind": FamilyKind.GAMMA_WITH_ZEROS, "support": COUNTS, "poles": (0.0,)}),
    "mu^3": (InverseGaussian, {}),
    "mu(1-mu)": (Binomial, {}),
    "mu^2(1-mu)^2": (Binomial, {"kind": FamilyKind.WEDDERBURN, "canonical_links": (), "poles": (0.0, 1.0)}),
}
_SHARED = "kind", "default_link", "mean_domain", "support", "canonical_links", "constant_links"


class _NoDistribution:
    fixed_dispersion = False

    @property
    def no_likelihood(self) -> str | None:
        return (
            "A quasi family gives a mean and a variance but no distribution, so there is no likelihood. "
            "Compare nested fits with an F test, or fit a full family."
        )


class QuasiPoisson(_NoDistribution, Poisson):
    """The Poisson fit, with the dispersion estimated. The default link is the log.

    Parameters
    ----------
    link : str or Link, optional
    """


class QuasiBinomial(_NoDistribution, Binomial):
    """The binomial fit, with the dispersion estimated. The default link is the logit.

    Parameters
    ----------
    link : str or Link, optional
    """


def _natural_domain(variance: Callable[[np.ndarray], np.ndarray]) -> Interval:
    with np.errstate(all="ignore"):
        at_zero, at_one = variance(np.array([0.0, 1.0]))
    return REAL if 0 < at_zero < inf else UNIT if at_one == 0 else POSITIVE


class Quasi(_NoDistribution, CompiledFamily):
    """A quasi-likelihood from a variance function alone. The dispersion is estimated, and may be below 1.

    Parameters
    ----------
    variance : str or callable
        One of the compiled "constant", "mu", "mu^2", "mu^3", "mu(1-mu)" and Wedderburn's "mu^2(1-mu)^2"; or a smooth
        function from an array of means to their variances.
    link : str or Link, optional
        For a named variance the default is the canonical link, or the logit for Wedderburn's. For a function it is
        the identity, the log or the logit, whichever suits `mean_domain`.
    mean_domain : (lower, upper), optional
        Where a variance function is positive. By default it is all numbers if V(0) is positive, else (0, 1) if V(1) is
        zero, else the positive numbers.

    Notes
    -----
    Under "mu^2" and Wedderburn's variance, a response of 0 makes the deviance infinite. The fit is not affected.

    Examples
    --------
    >>> Quasi("mu^2(1-mu)^2").variance(0.5).item()
    0.0625
    """

    def __init__(
        self,
        variance: str | Callable[[np.ndarray], ArrayLike],
        link: str | Link | None = None,
        *,
        mean_domain: tuple[float, float] | None = None,
    ) -> None:
        self._variance: Any = variance
        self._given_domain = mean_domain and tuple(as_interval("mean_domain", mean_domain))
        if callable(variance):
            self._set_function()
        elif (
            isinstance(variance, str)
            and (name := variance.replace(" ", "").replace("**", "^").replace("*", "")) in _NAMED
        ):
            if mean_domain is not None:
                raise ValueError(f"mean_domain is for a variance function; {variance!r} has its own.")
            like, differences = _NAMED[name]
            self.__dict__.update({key: getattr(like, key) for key in _SHARED}, **differences, _variance=name)
        else:
            raise ValueError(
                f"variance must be a function of mu, or one of {', '.join(map(repr, _NAMED))}; not {variance!r}."
            )
        super().__init__(link)

    def _set_function(self) -> None:
        from glmfast.families.quadrature import diverges

        domain = Interval(*self._given_domain) if self._given_domain else _natural_domain(self.variance)
        self.mean_domain, self.support = domain, support_between(domain)
        self.default_link = "logit" if domain == UNIT else "log" if domain == POSITIVE else "identity"
        self.poles = tuple(end for end in domain if abs(end) < inf and diverges(self.variance, domain, end))

    @property
    def arguments(self) -> dict[str, Any]:
        return {"variance": self._variance} | ({"mean_domain": self._given_domain} if self._given_domain else {})

    def variance(self, mu: ArrayLike) -> Any:
        if self.kind is None:
            return per_row("variance", self._variance, np.asarray(mu, float))[()]
        return _NAMED[self._variance][0]().variance(mu) ** (2 if self.kind == FamilyKind.WEDDERBURN else 1)

    def _vet(self, source: Source, y: np.ndarray, mu: np.ndarray) -> None:
        points = np.r_[mu, y[self.mean_domain.contains(y)]]
        variances = self.variance(points)
        if not (sound := POSITIVE.contains(variances)).all():
            raise ValueError(
                f"variance must be positive for {self.mean_domain.describe('mu')}, but V({points[sound.argmin()]:.6g}) "
                f"is {variances[sound.argmin()]:.6g}. Correct it, or give mean_domain=(lower, upper)."
            )

    def _python_terms(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        from glmfast.families.quadrature import quasi_deviance

        domain, variance = self.mean_domain, partial(per_row, "variance", self._variance)
        mu = rounded_inwards(domain, self.link.inverse(eta))
        expected, step = 1 / variance(mu), difference_step(domain, mu)
        score = np.where(expected > 0, (y - mu) * expected, np.nan)
        growth = (variance(mu + step) - variance(mu - step)) * expected / (2 * step)
        in_mu = quasi_deviance(variance, domain, y, mu), score * (y - mu), score, expected, expected + score * growth
        return terms_in_eta(self.link, eta, in_mu)
