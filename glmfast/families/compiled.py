"""Families whose formulas are in the kernel."""

from __future__ import annotations

import copy
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from glmfast._native import elementwise
from glmfast._native.enums import FamilyKind, LinkKind
from glmfast.families.base import Family
from glmfast.families.parameters import Estimated, FirstFit, Parameter
from glmfast.families.totals import PerRow, repeated_sum
from glmfast.links import Link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_IDENTITY = (LinkKind.IDENTITY, 0.0)
_FORMULAS = frozenset(
    "loglike log_density saturated_loglike saturated_mean score hessian information variance row_terms".split()  # noqa: SIM905
)


ShapeTerms = tuple[np.ndarray, PerRow]  # each row's score for the log of a parameter, and its information
ShapeSums = tuple[Any, ...]  # what gives those for many rows; each field adds across chunks
LONGEST_SHAPE_STEP = 1.5  # in the log of the parameter; further out, the likelihood is no parabola


@cache
def _has_formulas(kind: int) -> bool:
    """Whether `terms_of` has a branch for this kind. Without one it gives NaN, even at a point that suits any."""
    y, mu, parameter = np.array([0.4]), np.array([0.5]), 1.5
    return not np.isnan(elementwise.row_terms(_IDENTITY, (kind, parameter), y, None, mu)).all()


class CompiledFamily(Family):
    """A built-in family."""

    variance_power: ClassVar[float]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        foreign = (vars(base) for base in cls.__mro__ if not base.__module__.startswith("glmfast.families."))
        if overridden := _FORMULAS & set().union(*foreign):
            raise TypeError(
                f"{cls.__name__} cannot override {', '.join(sorted(overridden))} of a built-in family, whose formulas "
                "are compiled. Subclass glmfast.Family, or use Quasi(variance=...)."
            )

    def __init__(self, link: str | Link | None = None) -> None:
        if self.kind is not None and not _has_formulas(self.kind):
            raise TypeError(
                f"The kernel has no formulas for the kind of {self.name}. Add a branch for it to terms_of in "
                "src/families.pxd, and rebuild."
            )
        super().__init__(link)

    @property
    def kind(self) -> FamilyKind | None:
        raise TypeError(f"{self.name} must set kind, to a FamilyKind of src/codes.pxd.")

    def _number(self, name: str, value: object) -> float:
        if not isinstance(value, Real):
            hint = f" For a link, write {self.name}(link={value!r})." if isinstance(value, str | Link) else ""
            raise TypeError(f"{name} must be a number, not {value!r}.{hint}")
        return float(value)

    def saturated_loglike(self, y: np.ndarray, weights: PerRow, dispersion: float) -> PerRow:
        raise NotImplementedError(f"{self.name} must define saturated_loglike(self, y, weights, dispersion).")

    def variance(self, mu: ArrayLike) -> Any:
        return np.asarray(mu, float) ** self.variance_power

    def loglike(self, y: ArrayLike, mu: ArrayLike, dispersion: ArrayLike = 1.0) -> Any:
        return self.log_density(y, mu, dispersion=dispersion)

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        possible, weights = self.support.contains(y) & np.isfinite(y), 1 / dispersion
        y, code = np.where(possible, y, mu), (self.kind or 0, 1.0 if self.dispersion_in_deviance else self.parameter)
        deviance = elementwise.row_terms(_IDENTITY, code, y, weights, np.array(mu))[0]
        if weights.min() == weights.max():  # spares a gamma function for each row
            weights = weights[0]
        return np.where(possible, self.saturated_loglike(y, weights, 1.0) - weights * deviance / 2, -np.inf)


class ShapedFamily(CompiledFamily):
    """A built-in family with one parameter in its kernel, which a fit can estimate.

    The parameter is open (`free` names it), fixed (`at`) or estimated (`with_estimate`). Each change makes a copy.
    """

    parameter_name: ClassVar[str]
    first_guess: ClassVar[float]  # a value at which the fit is easy
    shared_information: ClassVar[float] = 0.0  # in each row, between the log of the parameter and log(mu)
    profiled_error: ClassVar[bool] = False  # whether the standard error is from the profile, not at fixed means
    _value: float | None = None

    @staticmethod
    def declare(first: FirstFit) -> Parameter | Estimated:
        """How to search for the parameter, or its estimate if the fit at `first_guess` settles that."""
        raise NotImplementedError

    @property
    def free(self) -> str | None:
        return self.parameter_name if self._value is None else None

    @property
    def parameter(self) -> float:
        if self._value is None:
            raise ValueError(
                f"This needs the {self.parameter_name} of {self.name}(), which glmfast.fit and glmfast.glm estimate. "
                f"Use the family of such a fit, fit.family, or fix it with {self.name}().at(value)."
            )
        return self._value

    @property
    def arguments(self) -> dict[str, Any]:
        return {} if self._value is None else {self.parameter_name: self._value}

    def _set(self, value: float | None) -> None:
        self._value = None if value is None else float(value)

    def _copy(self, value: float | None, estimated: Estimated | None = None) -> Self:
        other = copy.copy(self)
        other._set(value)
        other.estimated = estimated
        return other

    def at(self, value: float) -> Self:
        """The same family with its parameter fixed at `value`."""
        return self._copy(value)

    def with_estimate(self, estimated: Estimated) -> Self:
        """The family of a fit that estimated the parameter."""
        return self._copy(estimated.value, estimated)

    def reopened(self) -> Self:
        return self if self.estimated is None else self._copy(None)

    def as_given(self) -> Self:
        return self.at(self.parameter) if self.n_estimated else self.reopened()

    def shape_terms(self, y: np.ndarray, mu: np.ndarray, weights: PerRow) -> ShapeTerms:
        """Each row's part of the derivatives of the log-likelihood in the log of the parameter."""
        raise NotImplementedError

    def shape_sums(self, y: np.ndarray, mu: np.ndarray, weights: PerRow, repeats: np.ndarray | None) -> ShapeSums:
        """What `shape_derivatives` needs of these rows."""
        return tuple(repeated_sum(terms, repeats, len(y)) for terms in self.shape_terms(y, mu, weights))

    def shape_derivatives(self, sums: ShapeSums, nobs: float) -> tuple[float, float]:
        """The score and the information for the log of the parameter, at fixed means."""
        return sums[0], sums[1]

    def shape_step(self, score: float, information: float, mean: float) -> float:
        """A Newton step for the log of the parameter, from `shape_derivatives` and the mean response."""
        if not information > 0:
            return float(np.sign(score))
        return float(np.clip(score / information, -LONGEST_SHAPE_STEP, LONGEST_SHAPE_STEP))
