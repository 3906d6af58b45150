"""Families defined by a mean and a variance alone."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from glmfast._native.enums import FamilyKind
from glmfast.base.interval import POSITIVE, REAL, UNIT, Interval
from glmfast.families.calculus import checked_call
from glmfast.families.compiled import CompiledFamily
from glmfast.families.continuous import Gamma, Gaussian, InverseGaussian
from glmfast.families.definition import Support, as_interval, support_between
from glmfast.families.discrete import COUNTS, Binomial, Poisson
from glmfast.links import Link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.families.custom.formulas import WrittenFormulas


class _Named(NamedTuple):
    """A compiled variance: that of another family, raised to a power."""

    like: type[CompiledFamily]
    kind: FamilyKind
    power: int = 1
    support: Support | None = None  # if it is not the other family's
    poles: tuple[float, ...] = ()


_NAMED = {
    "constant": _Named(Gaussian, FamilyKind.GAUSSIAN),
    "mu": _Named(Poisson, FamilyKind.POISSON),
    "mu^2": _Named(Gamma, FamilyKind.GAMMA_WITH_ZEROS, support=COUNTS, poles=(0.0,)),
    "mu^3": _Named(InverseGaussian, FamilyKind.INVERSE_GAUSSIAN),
    "mu(1-mu)": _Named(Binomial, FamilyKind.BINOMIAL),
    "mu^2(1-mu)^2": _Named(Binomial, FamilyKind.WEDDERBURN, power=2, poles=(0.0, 1.0)),
}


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
        self._variance = variance
        self._given_domain = mean_domain and tuple(as_interval("mean_domain", mean_domain))
        if callable(variance):
            self._set_function()
        elif (
            isinstance(variance, str)
            and (name := variance.replace(" ", "").replace("**", "^").replace("*", "")) in _NAMED
        ):
            if mean_domain is not None:
                raise ValueError(f"mean_domain is for a variance function; {variance!r} has its own.")
            self._variance = name
            self._set_named(_NAMED[name])
        else:
            raise ValueError(
                f"variance must be a function of mu, or one of {', '.join(map(repr, _NAMED))}; not {variance!r}."
            )
        super().__init__(link)

    def _set_named(self, named: _Named) -> None:
        like = named.like
        self.default_link, self.mean_domain = like.default_link, like.mean_domain
        self.support, self.poles = named.support or like.support, named.poles
        if named.power == 1:
            self.canonical_links, self.constant_links = like.canonical_links, like.constant_links

    def _set_function(self) -> None:
        from glmfast.families.custom.variance import diverges

        domain = Interval(*self._given_domain) if self._given_domain else _natural_domain(self.variance)
        self.mean_domain, self.support = domain, support_between(domain)
        self.default_link = "logit" if domain == UNIT else "log" if domain == POSITIVE else "identity"
        self.poles = tuple(end for end in domain if abs(end) < inf and diverges(self.variance, domain, end))

    @property
    def kind(self) -> FamilyKind | None:
        return _NAMED[self._variance].kind if isinstance(self._variance, str) else None

    @property
    def arguments(self) -> dict[str, Any]:
        return {"variance": self._variance} | ({"mean_domain": self._given_domain} if self._given_domain else {})

    def variance(self, mu: ArrayLike) -> Any:
        if not isinstance(self._variance, str):
            return checked_call("variance", self._variance, np.asarray(mu, float))[()]
        named = _NAMED[self._variance]
        return named.like().variance(mu) ** named.power

    @property
    def _written(self) -> WrittenFormulas:
        from glmfast.families.custom.variance import WrittenVariance

        return WrittenVariance(self)
