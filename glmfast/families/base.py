"""What the engine asks of a family."""

from __future__ import annotations

from functools import partial
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from glmfast._native import elementwise
from glmfast._native.enums import Curvature, FamilyKind, LinkKind
from glmfast.base.errors import BoundaryWarning
from glmfast.base.interval import REAL, Interval
from glmfast.families.calculus import per_row, rounded_inwards
from glmfast.families.distribution import Distribution
from glmfast.families.parameters import Estimated
from glmfast.families.ranges import ValidRange, find_compiled_range, find_range
from glmfast.families.totals import RowSum, row_sum, search_dispersion
from glmfast.links import Link, as_link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.data.source import Source
    from glmfast.families.custom import Traits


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


def as_interval(name: str, pair: Any) -> Interval:
    if np.shape(pair) != (2,) or not pair[0] < pair[1]:
        raise ValueError(f"{name} must be a pair (lower, upper), such as (0, math.inf); not {pair!r}.")
    return Interval(float(pair[0]), float(pair[1]))


def support_between(ends: Interval) -> Support:
    return Support(*ends, True, ends.describe("y").replace("<", "<=").replace(">", ">="))


class Terms(NamedTuple):
    """Each row's part of the fit, per unit of weight; as in families.pxd."""

    deviance: np.ndarray
    pearson: np.ndarray  # (y - mu)^2 / V(mu)
    score: np.ndarray  # -1/2 d deviance / d eta
    expected: np.ndarray  # the working weight
    observed: np.ndarray  # -d score / d eta


class KernelModel(NamedTuple):
    """A family and link as the kernel reads them. It ignores a kind whose formulas are in Python."""

    valid: ValidRange
    link: int = LinkKind.IDENTITY
    exponent: float = 0.0  # of the power link
    family: int = FamilyKind.GAUSSIAN
    parameter: float = 0.0


class Family(Distribution):
    """A distribution for the response, with a link.

    Row i has mean ``mu_i`` and variance ``dispersion * V(mu_i) / weights_i``.

    To write a family, subclass this with `loglike`, and set `mean_domain` and `default_link`. `score`, `hessian`,
    `variance`, `information`, `saturated_mean`, `distribution` and `support` are optional. The methods get whole
    arrays, from several threads at once.

    Parameters
    ----------
    link : str or Link, optional
        Any link that can give the family a valid mean. Each family has a default.

    Attributes
    ----------
    link : Link
    mean_domain : (lower, upper)
        The open interval of valid means.
    support : (lower, upper)
        The responses that the family accepts, ends included.
    predictor_domain : Interval
        The valid range of the linear predictor: the link's domain, narrowed to what gives a valid mean.
    """

    default_link: str | Link = "identity"
    mean_domain: Interval = REAL
    support: Support = Support()
    fixed_dispersion: bool = False  # True where it is 1 by definition
    kind: FamilyKind | None = None  # None for a family written in Python
    canonical_links: tuple[str, ...] = ()  # under these the observed information is the expected
    constant_links: tuple[str, ...] = ()  # and under these it does not depend on eta
    # True where the deviance itself depends on the dispersion, which is then the kernel's parameter.
    dispersion_in_deviance: ClassVar[bool] = False
    estimated: Estimated | None = None
    poles: tuple[float, ...] = ()  # responses whose deviance is infinite; row terms hold a finite stand-in
    _traits: Traits | None = None

    link: Link
    valid: ValidRange
    link_model: KernelModel  # the part of `kernel_model` that gives means, which needs no shape parameter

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
        self.__dict__.update(link=link, valid=valid, link_model=KernelModel(valid, *link.code or ()))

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
    def label(self) -> str:
        """The name with the arguments, for tables."""
        shown = (
            f"{key} = {value:.5g}" if isinstance(value, float) else f"{key} = {getattr(value, '__name__', value)}"
            for key, value in self.arguments.items()
        )
        return f"{self.name} ({', '.join(shown)})" if self.arguments else self.name

    @property
    def pilot(self) -> Family | None:
        """An easier family to fit first, where the mean response is too poor a start."""
        return None

    def reopened(self) -> Self:
        """The family that was asked for: what a fit estimated is left open again."""
        return self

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
        """The valid range of the linear predictor."""
        return self.valid.predictors

    @property
    def allows_firth(self) -> bool:
        """Whether Firth's penalty applies: to counts and proportions of known dispersion, under a link with no edge."""
        return self.fixed_dispersion and self.support.closed and not self.predictor_domain.restricted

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
    def kernel_model(self) -> KernelModel:
        """All that a sweep needs."""
        link = self.link_model
        return KernelModel(link.valid, link.link, link.exponent, self.kind or FamilyKind.GAUSSIAN, self.parameter)

    @property
    def curvature(self) -> Curvature:
        """How the observed information behaves under this link."""
        link = self.link.name if self.link.code else None
        if link in self.constant_links:
            return Curvature.CONSTANT
        return Curvature.CANONICAL if link in self.canonical_links else Curvature.GENERAL

    def row_terms(self, y: np.ndarray, weights: np.ndarray | None, eta: np.ndarray) -> np.ndarray:
        """The five rows of `Terms`, for contiguous float64 arrays and a valid eta."""
        if self.kind is None:
            return self._python_terms(y, eta)
        link = self.link
        if link.code is None:
            at = np.empty((3, len(eta)))
            at[0] = rounded_inwards(self.valid.means, per_row(f"{link.name}.inverse", link.inverse, eta))
            at[1], at[2] = link.inverse_derivative(eta), link.inverse_second_derivative(eta)
            eta = at
        return elementwise.row_terms(link.code, (self.kind, self.parameter), y, weights, eta)

    def terms(self, y: np.ndarray, weights: np.ndarray | None, eta: np.ndarray) -> Terms:
        """The same, by name."""
        return Terms._make(self.row_terms(y, weights, eta))

    def infinite_deviance(self, y: np.ndarray) -> np.ndarray:
        """Which of these responses have an infinite deviance at every mean."""
        return np.isin(y, self.poles)

    # What a family written in Python may define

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

    @classmethod
    def defines(cls, method: str) -> bool:
        """Whether the family has its own version of one of the methods above."""
        return getattr(cls, method) is not getattr(Family, method)

    def check(self, source: Source) -> None:
        """Try out a link or a family written in Python on these rows, and raise if its parts disagree."""
        if self.compiled:
            return
        from glmfast.families import vetting

        y, mu = vetting.points_near(source, self)
        with np.errstate(all="ignore"):
            if self.link.code is None:
                vetting.vet_link(self, mu)
            if self.kind is None:
                self._vet(source, y, mu)

    def _vet(self, source: Source, y: np.ndarray, mu: np.ndarray) -> None:
        from glmfast.families.vetting import vet_likelihood

        vet_likelihood(self, source, y, mu)

    def _python_terms(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        from glmfast.families import custom

        return custom.row_terms(self, y, eta)

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        from glmfast.families import custom

        return custom.weighted_loglike(self, y, mu, dispersion)

    @property
    def observed_information(self) -> bool:
        """Whether standard errors use the observed information, for want of the expected."""
        return self._traits is not None and not self._traits.exponential and not self.defines("information")

    # The likelihood of a fit

    def saturated_loglike(self, y: np.ndarray, weights: Any, dispersion: float) -> Any:
        """Each row's log-likelihood at its best mu. Less deviance / (2 dispersion), it is that at any mu."""
        from glmfast.families import custom

        with np.errstate(all="ignore"):
            return custom.weighted_loglike(self, y, custom.best_means(self, y), dispersion / weights) if len(y) else y

    def best_dispersion(self, total: RowSum, deviance: float, nobs: float) -> float:
        """The dispersion that maximises the likelihood."""
        if self.fixed_dispersion:
            return 1.0
        return search_dispersion(lambda value: total(partial(self.saturated_loglike, dispersion=value)), deviance, nobs)

    def total_loglike(self, source: Source, deviance: float, dispersion: float) -> float:
        """The log-likelihood of means that give this deviance."""
        return row_sum(source, partial(self.saturated_loglike, dispersion=dispersion)) - deviance / (2 * dispersion)

    def max_loglike(self, source: Source, deviance: float, nobs: float) -> float:
        """The same, at the best dispersion."""
        if deviance <= 0 and not self.fixed_dispersion:
            return inf
        return self.total_loglike(source, deviance, self.best_dispersion(partial(row_sum, source), deviance, nobs))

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
        if "link" not in family.__dict__:
            raise TypeError(f"{family.name}.__init__ must call super().__init__(link).")
        return family
    if isinstance(family, type) and issubclass(family, Family):
        raise TypeError(f"family must be an instance: write {family.__name__}(), with the parentheses.")
    raise TypeError(f"family must be a glmfast family, such as glmfast.Poisson(), not {family!r}.")
