"""What the engine asks of a family."""

from __future__ import annotations

import copy
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from glmfast._native import elementwise
from glmfast._native.enums import Curvature, FamilyKind, LinkKind
from glmfast.base.errors import BoundaryWarning
from glmfast.base.interval import Interval
from glmfast.families.calculus import checked_call, rounded_inwards
from glmfast.families.distribution import Distribution
from glmfast.families.parameters import Estimated
from glmfast.families.ranges import ValidRange
from glmfast.families.scoring import present_rows
from glmfast.families.totals import PerRow, Saturated, row_sum, search_dispersion

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.data.source import Source
    from glmfast.families.custom.formulas import Form, WrittenFormulas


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

    canonical_links: tuple[str, ...] = ()  # under these the observed information is the expected
    constant_links: tuple[str, ...] = ()  # and under these it does not depend on eta
    # True where the deviance itself depends on the dispersion, which is then the kernel's parameter.
    dispersion_in_deviance: ClassVar[bool] = False
    aliasing_note: ClassVar[str] = ""  # ends the warning about dropped columns
    estimated: Estimated | None = None
    poles: tuple[float, ...] = ()  # responses whose deviance is infinite; row terms hold a finite stand-in
    # Only the copy that `vetted` makes of a likelihood written in Python has these.
    _form: Form | None = None
    _original: Family | None = None

    @property
    def kind(self) -> FamilyKind | None:
        """The kernel's formulas for the family, or None if they are written in Python."""
        return None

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

    def as_given(self) -> Self:
        """The family for a new fit, which keeps a shape from an earlier one fixed, and finds its own dispersion."""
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
        link, exponent = self.link.code or (LinkKind.IDENTITY, 0.0)
        return KernelModel(self.valid, link, exponent, self.kind or FamilyKind.GAUSSIAN, self.parameter)

    @property
    def link_model(self) -> KernelModel:
        """The part of `kernel_model` that gives means, which needs no shape parameter."""
        return KernelModel(self.valid, *self.link.code or ())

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
            return self._written.row_terms(y, eta)
        link = self.link
        if link.code is None:
            at = np.empty((3, len(eta)))
            at[0] = rounded_inwards(self.valid.means, checked_call(f"{link.name}.inverse", link.inverse, eta))
            at[1], at[2] = link.inverse_derivative(eta), link.inverse_second_derivative(eta)
            eta = at
        return elementwise.row_terms(link.code, (self.kind, self.parameter), y, weights, eta)

    def terms(self, y: np.ndarray, weights: np.ndarray | None, eta: np.ndarray) -> Terms:
        """Each row's part of the fit, as `row_terms` gives it, but by name."""
        return Terms._make(self.row_terms(y, weights, eta))

    def deviance(
        self, y: ArrayLike, mu: ArrayLike, weights: ArrayLike | None = None, *, freq_weights: ArrayLike | None = None
    ) -> float:
        """The weighted sum of the rows' deviances at these means. Rows of weight zero are left out.

        A mean on the edge of its range, such as the zero of a row with no exposure, adds nothing if the response
        equals it, and otherwise makes the deviance infinite.

        Examples
        --------
        >>> from glmfast import Poisson
        >>> round(Poisson().deviance([0, 2], [1, 2]), 6)
        2.0
        """
        if self.free:
            raise ValueError(f"The deviance depends on {self.free}. Give it a value, or use the family of a fit.")
        y, mu, weights, counts = present_rows(self, y, mu, weights, freq_weights)
        inside = self.mean_domain.contains(mu)
        if (y != mu)[~inside].any() or self.infinite_deviance(y).any():
            return inf
        if not inside.all():
            y, mu, weights, counts = y[inside], mu[inside], weights[inside], counts[inside]
        terms = self.terms(y, weights, np.asarray(self.link(mu), float))
        return float(np.einsum("i,i,i", weights, counts, terms.deviance))

    def infinite_deviance(self, y: np.ndarray) -> np.ndarray:
        """Which of these responses have an infinite deviance at every mean."""
        return np.isin(y, self.poles)

    # Formulas written in Python

    @property
    def _written(self) -> WrittenFormulas:
        """What stands in for the kernel's formulas where `kind` is None."""
        from glmfast.families.custom.likelihood import WrittenLikelihood

        return WrittenLikelihood(self, self._form)

    def vetted(self, source: Source) -> Self:
        """The family to fit to these rows. This one is left as it is.

        Whatever is written in Python is tried out near the data, and an error says where its parts disagree. What that
        shows of a likelihood goes into a copy, which is equal to this family.
        """
        if self.compiled:
            return self
        from glmfast.families.custom.vetting import vet

        if (form := vet(self, self._written if self.kind is None else None, source)) is None:
            return self
        other = copy.copy(self)
        other._form, other._original = form, self._original or self
        return other

    @property
    def observed_information(self) -> bool:
        """Whether standard errors use the observed information, for want of the expected. Ask the vetted family."""
        return self._form is not None and not self._form.exponential and not self.defines("information")

    # The likelihood of a fit

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return self._written.loglike(y, mu, dispersion)

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        """Each row's log-likelihood at its best mu. Less deviance / (2 dispersion), it is that at any mu."""
        return self._written.saturated_loglike(y, dispersion / weights)

    def saturated_rows(self, source: Source) -> Saturated:
        """The `saturated_loglike` that suits these rows. It differs where weighted counts turn out to be rates."""
        return self.saturated_loglike

    def total_loglike(self, source: Source, deviance: float, dispersion: float) -> float:
        """The log-likelihood of means that give this deviance."""
        saturated = row_sum(source, partial(self.saturated_rows(source), dispersion=dispersion))
        return saturated - deviance / (2 * dispersion)

    def best_dispersion(self, source: Source, deviance: float, nobs: float) -> float:
        """The dispersion that maximises the likelihood of means that give this deviance, which must be positive."""
        if self.fixed_dispersion:
            return 1.0
        return search_dispersion(partial(self.total_loglike, source, deviance), deviance / nobs)

    def max_loglike(self, source: Source, deviance: float, nobs: float) -> float:
        """The log-likelihood of means that give this deviance, at the best dispersion."""
        if deviance <= 0 and not self.fixed_dispersion:
            return inf
        return self.total_loglike(source, deviance, self.best_dispersion(source, deviance, nobs))

    def __repr__(self) -> str:
        link = self.link.name if self.link.code and not self.link.code[1] else self.link
        arguments = {**self.arguments, "link": link}
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Family):
            return False
        if self.kind is None:
            return (self._original or self) is (other._original or other)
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
