"""Families whose formulas are in the kernel."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from glmfast._native import elementwise
from glmfast._native.enums import LinkKind
from glmfast.families.base import Family
from glmfast.families.parameters import Estimated, FirstFit, Parameter

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_IDENTITY = (LinkKind.IDENTITY, 0.0)
_FORMULAS = frozenset(
    "loglike log_density saturated_loglike saturated_mean score hessian information variance row_terms".split()  # noqa: SIM905
)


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

    def variance(self, mu: ArrayLike) -> Any:
        return np.asarray(mu, float) ** self.variance_power

    def loglike(self, y: ArrayLike, mu: ArrayLike, dispersion: Any = 1.0) -> Any:
        return self.log_density(y, mu, dispersion=dispersion)

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        possible, weights = self.support.contains(y) & np.isfinite(y), 1 / dispersion
        y, code = np.where(possible, y, mu), (self.kind or 0, 1.0 if self.dispersion_in_deviance else self.parameter)
        deviance = elementwise.row_terms(_IDENTITY, code, y, weights, np.array(mu))[0]
        if weights.min() == weights.max():  # spares a gamma function for each row
            weights = weights[0]
        return np.where(possible, self.saturated_loglike(y, weights, 1.0) - weights * deviance / 2, -np.inf)


class ShapedFamily(CompiledFamily):
    """A built-in family with one parameter in its kernel, which a fit can estimate."""

    parameter_name: ClassVar[str]
    first_guess: ClassVar[float]  # a value at which the fit is easy
    has_shape_terms: ClassVar[bool] = True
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

    def _set(self, value: float) -> None:
        self._value = float(value)

    def at(self, value: float) -> Self:
        """The same family with its parameter fixed at `value`."""
        other = copy.copy(self)
        other._set(value)
        other.estimated = None
        return other

    def reopened(self) -> Self:
        if self.estimated is None:
            return self
        other = copy.copy(self)
        for name in ("_value", "estimated", "kind", "support"):  # back to the class's own
            other.__dict__.pop(name, None)
        return other

    def as_given(self) -> Self:
        """For a new fit, which keeps a shape from an earlier one fixed, and finds its own dispersion."""
        return self.at(self.parameter) if self.n_estimated else self.reopened()

    def with_estimate(self, estimated: Estimated) -> Self:
        """The family of a fit that estimated the parameter."""
        other = self.at(estimated.value)
        other.estimated = estimated
        return other

    def shape_terms(self, y: np.ndarray, mu: np.ndarray, weights: Any) -> tuple[Any, Any, Any]:
        """Each row's score for the log of the parameter, its information, and that shared with log(mu), if any."""
        raise NotImplementedError

    def shape_step(self, score: float, information: float, mean: float) -> float:
        """A Newton step for the log of the parameter, from the sums of `shape_terms` and the mean response."""
        return float(np.clip(score / information, -1.5, 1.5) if information > 0 else np.sign(score))
