"""What the author of a family states: its ranges, its link and its formulas."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from glmfast.base.interval import REAL, Interval
from glmfast.families.ranges import ValidRange, find_compiled_range, find_range
from glmfast.links import Link, as_link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Support(NamedTuple):
    """The responses that a family accepts."""

    lower: float = -inf
    upper: float = inf
    closed: bool = True  # whether the finite ends count
    wording: str = "a finite y"
    advice: str = ""

    def contains(self, y: np.ndarray | float) -> Any:
        """Whether each response is accepted; NaN is not."""
        if self.closed:
            return (y >= self.lower) & (y <= self.upper)
        return (y > self.lower) & (y < self.upper)


def as_interval(name: str, pair: Any) -> Interval:
    """Check a pair of ends that the user gave."""
    if np.shape(pair) != (2,) or not pair[0] < pair[1]:
        raise ValueError(f"{name} must be a pair (lower, upper), such as (0, math.inf); not {pair!r}.")
    return Interval(float(pair[0]), float(pair[1]))


def support_between(ends: Interval) -> Support:
    """The responses between two ends, which are included."""
    return Support(*ends, True, ends.describe("y").replace("<", "<=").replace(">", ">="))


class Definition:
    """The part of `Family` that a subclass fills in. All else is worked out from it, or compiled."""

    default_link: str | Link = "identity"
    mean_domain: Interval = REAL
    support: Support = Support()
    fixed_dispersion: bool = False  # True where it is 1 by definition
    several: bool = False  # True where each row has several linear predictors; see glmfast/several

    link: Link
    valid: ValidRange

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.loglike.__module__.startswith("glmfast.families."):
            from inspect import signature

            takes_dispersion = "dispersion" in signature(cls.loglike).parameters
            if vars(cls).get("fixed_dispersion") is takes_dispersion:
                raise TypeError(
                    f"{cls.__name__} sets fixed_dispersion, which follows from whether loglike(self, y, mu) also takes "
                    "an argument named dispersion. Leave it out."
                )
            cls.fixed_dispersion = not takes_dispersion

    def __init__(self, link: str | Link | None = None) -> None:
        if type(self.mean_domain) is not Interval:
            self.mean_domain = as_interval("mean_domain", self.mean_domain)
        if type(self.support) is not Support:
            self.support = support_between(as_interval("support", self.support))
        link = as_link(self.default_link if link is None else link)
        valid = (find_range if link.code is None else find_compiled_range)(link, self.mean_domain)
        if valid is None:
            raise ValueError(
                f"The {link.name} link gives {Interval(*link.mean_domain).describe('mu')}, but the {self.name} "
                f"family needs {Interval(*self.mean_domain).describe('mu')}. Choose another link."
            )
        self.link, self.valid = link, valid

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("link", "valid") and "valid" in vars(self):
            raise AttributeError(f"A family's link is fixed; make a new one with {self.name}(link=...).")
        super().__setattr__(name, value)

    @property
    def name(self) -> str:
        """The name that messages and summaries use."""
        return type(self).__name__

    def loglike(self, y: Any, mu: Any, dispersion: Any = 1.0) -> Any:
        """Each row's log-likelihood.

        Define it as ``loglike(self, y, mu)``, and a weight multiplies it. Or give it a third argument named
        `dispersion`, which the fit then estimates; each row gets the dispersion over its weight.
        """
        raise NotImplementedError(f"{self.name} must define loglike(self, y, mu), the log-likelihood of each row.")

    def variance(self, mu: ArrayLike) -> Any:
        """The variance function, ``V(mu)``."""
        raise NotImplementedError(f"{self.name} does not define variance(self, mu).")

    def score(self, y: np.ndarray, mu: np.ndarray) -> Any:
        """The derivative of `loglike` in mu, at a dispersion of 1. If not defined, it is a central difference."""
        raise NotImplementedError(f"{self.name} does not define score(self, y, mu).")

    def hessian(self, y: np.ndarray, mu: np.ndarray) -> Any:
        """The derivative of `score` in mu. If not defined, it is a central difference."""
        raise NotImplementedError(f"{self.name} does not define hessian(self, y, mu).")

    def information(self, mu: np.ndarray) -> Any:
        """The mean of ``-hessian`` over y. Without it, a family that is not exponential uses the observed value."""
        raise NotImplementedError(f"{self.name} does not define information(self, mu).")

    def saturated_mean(self, y: np.ndarray) -> Any:
        """The mu that maximises `loglike`. If not defined and not y itself, it is searched for, which is slow."""
        raise NotImplementedError(f"{self.name} does not define saturated_mean(self, y).")

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Any:
        """A frozen `scipy.stats` distribution with mean `mu`. `dispersion` is each row's own: over its weight."""
        raise NotImplementedError(f"{self.name} does not define distribution(self, mu, dispersion).")

    @classmethod
    def defines(cls, method: str) -> bool:
        """Whether the family has its own version of one of the methods above."""
        return getattr(cls, method) is not getattr(Definition, method)
