"""What the engine asks of a family."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glmfast._native import elementwise
from glmfast.errors import BoundaryWarning
from glmfast.families.distribution import Distribution
from glmfast.families.ranges import ValidRange, find_compiled_range, find_range
from glmfast.interval import REAL, Interval
from glmfast.links import Link, as_link

# Sums function(y, weights) over the present rows, with their frequencies. `weights` is 1.0 where the fit has none.
RowSum = Callable[[Callable[[np.ndarray, Any], Any]], float]


class Support(NamedTuple):
    """The responses that a family accepts."""

    lower: float = -inf
    upper: float = inf
    closed: bool = True  # whether the finite ends count
    wording: str = "a finite y"
    advice: str = ""

    def contains(self, y: Any) -> Any:
        if self.closed:
            return (y >= self.lower) & (y <= self.upper)
        return (y > self.lower) & (y < self.upper)


class Terms(NamedTuple):
    """Each row's part of the fit, per unit of weight; as in families.pxd."""

    deviance: np.ndarray
    pearson: np.ndarray  # (y - mu)^2 / V(mu)
    score: np.ndarray  # -1/2 d deviance / d eta
    expected: np.ndarray  # the working weight
    observed: np.ndarray  # -d score / d eta


class Estimated(NamedTuple):
    """What a fit found out about a family's own parameter. All of it is plain data, for saving."""

    value: float
    se: float
    note: str = ""  # what the user must be told, if the estimate is at the end of its range
    # How far the user's coefficients move with one standard error of the parameter, where the two are not orthogonal.
    drift: tuple[float, ...] = ()


class Family(Distribution):
    """A distribution for the response, with a link.

    Row i has mean ``mu_i`` and variance ``dispersion * V(mu_i) / weights_i``.

    Parameters
    ----------
    link : str or Link, optional
        Any link that can give the family a valid mean. Each family has a default.

    Attributes
    ----------
    link : Link
    predictor_domain : Interval
        The valid range of the linear predictor: the link's domain, narrowed to what gives a valid mean.
    """

    default_link: ClassVar[str] = "identity"
    mean_domain: Interval = REAL
    support: Support = Support()
    fixed_dispersion: bool = False  # True where it is 1 by definition
    kind: int | None = None  # FamilyKind in families.pxd; None for a family written in Python
    canonical_links: tuple[str, ...] = ()  # under these the observed information is the expected
    constant_links: tuple[str, ...] = ()  # and under these it does not depend on eta
    # True where the deviance itself depends on the dispersion, which is then the kernel's parameter.
    dispersion_in_deviance: ClassVar[bool] = False
    estimated: Estimated | None = None

    link: Link
    valid: ValidRange

    def __init__(self, link: str | Link | None = None) -> None:
        link = as_link(self.default_link if link is None else link)
        valid = (find_range if link.code is None else find_compiled_range)(link, self.mean_domain)
        if valid is None:
            raise ValueError(
                f"The {link.name} link gives {Interval(*link.mean_domain).describe('mu')}, but the {self.name} "
                f"family needs {Interval(*self.mean_domain).describe('mu')}. Choose another link."
            )
        self.__dict__.update(link=link, valid=valid)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("link", "valid"):
            raise AttributeError(f"A family's link is fixed; make a new one with {self.name}(link=...).")
        super().__setattr__(name, value)

    def _number(self, name: str, value: Any) -> float:
        if not isinstance(value, Real):
            hint = f" For a link, write {self.name}(link={value!r})." if isinstance(value, str | Link) else ""
            raise TypeError(f"{name} must be a number, not {value!r}.{hint}")
        return float(value)

    @property
    def free(self) -> str | None:
        """The name of the parameter that is left for the fit to estimate, if any."""
        return None

    @property
    def n_estimated(self) -> int:
        """How many shape parameters the fit estimated, which AIC counts."""
        return int(self.estimated is not None and not self.dispersion_in_deviance)

    @property
    def findings(self) -> list[tuple[type[Warning], str]]:
        """What is amiss with an estimated parameter, with its class of warning."""
        return [(BoundaryWarning, self.estimated.note)] if self.estimated and self.estimated.note else []

    @property
    def predictor_domain(self) -> Interval:
        return self.valid.predictors

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, other than the link."""
        return {}

    @property
    def parameter(self) -> float:
        """The one number that the kernel's formulas take."""
        return 0.0

    @property
    def compiled(self) -> bool:
        """Whether the sweep runs without calling Python."""
        return self.kind is not None and self.link.code is not None

    @property
    def kernel_model(self) -> tuple[Any, ...]:
        """The struct Model of observations.pxd."""
        valid = self.valid
        codes = (*(self.link.code or (0, 0.0)), self.kind or 0, self.parameter)
        return (*codes, *valid.predictors, valid.inside, valid.y_lower, valid.y_upper, valid.unit)

    def row_terms(self, y: np.ndarray, weights: np.ndarray | None, eta: np.ndarray) -> np.ndarray:
        """The five rows of `Terms`, for contiguous float64 arrays and a valid eta."""
        if self.kind is None:
            raise NotImplementedError(f"{self.name} defines no likelihood.")
        link = self.link
        if link.code is None:
            parts = link.inverse(eta), link.inverse_derivative(eta), link.inverse_second_derivative(eta)
            eta = np.array(np.broadcast_arrays(*parts), float)
        return elementwise.row_terms(link.code, (self.kind, self.parameter), y, weights, eta)

    def variance(self, mu: ArrayLike) -> Any:
        """The variance function, ``V(mu)``."""
        raise NotImplementedError(f"{self.name} does not define variance(self, mu).")

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        """Each row's log-likelihood at mu = y. Less deviance / (2 dispersion), it is the log-likelihood at any mu."""
        raise NotImplementedError

    def best_dispersion(self, total: RowSum, deviance: float, nobs: float) -> float:
        """The dispersion that maximises the likelihood."""
        return 1.0 if self.fixed_dispersion else deviance / nobs

    def __repr__(self) -> str:
        link = self.link.name if self.link.code and not self.link.code[1] else self.link
        arguments = {**self.arguments, "link": link}
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Family) or self.kind is None:
            return self is other
        return (type(self), self.link, self.arguments) == (type(other), other.link, other.arguments)

    def __hash__(self) -> int:
        return hash(type(self))


def as_family(family: object) -> Family:
    """Check a ``family`` argument."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        raise TypeError(f"family must be an instance: write {family.__name__}(), with the parentheses.")
    raise TypeError(f"family must be a glmfast family, such as glmfast.Poisson(), not {family!r}.")
