"""Families whose formulas are in the kernel."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from glmfast._native import elementwise
from glmfast.families.base import Estimated, Family

# FamilyKind in families.pxd
GAUSSIAN, BINOMIAL, POISSON, GAMMA, INVERSE_GAUSSIAN, NEGATIVE_BINOMIAL, TWEEDIE = range(7)
LOG_NORMAL, INVERSE_GAMMA, WEIBULL, WEDDERBURN, GAMMA_WITH_ZEROS = range(7, 12)

_IDENTITY = (0, 0.0)
_FORMULAS = frozenset(
    "loglike log_density saturated_loglike saturated_mean score curvature information variance row_terms".split()  # noqa: SIM905
)


class CompiledFamily(Family):
    """A built-in family."""

    kind: int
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

    def unit_deviance(self, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        """The kernel's deviance for each of these rows, of weight 1."""
        y, mu = np.ascontiguousarray(y), np.ascontiguousarray(mu)
        return elementwise.row_terms(_IDENTITY, (self.kind, self.parameter), y, None, mu)[0]

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        possible = self.support.contains(y) & np.isfinite(y)
        y = np.where(possible, y, mu)
        if dispersion.min() == dispersion.max():  # spares a gamma function for each row
            dispersion = dispersion[0]
        lost = np.where(y == mu, 0.0, self.unit_deviance(y, mu)) / (2 * dispersion)
        return np.where(possible, self.saturated_loglike(y, 1 / dispersion, 1.0) - lost, -np.inf)


class ShapedFamily(CompiledFamily):
    """A built-in family with one parameter in its kernel, which a fit can estimate."""

    parameter_name: ClassVar[str]
    _value: float | None = None

    @property
    def free(self) -> str | None:
        return self.parameter_name if self._value is None else None

    @property
    def parameter(self) -> float:
        if self._value is None:
            raise ValueError(
                f"This needs the {self.parameter_name} of {self.name}(), which glmfast.fit and glmfast.glm estimate. "
                f"Use the family of such a fit, fit.family, or give {self.name}({self.parameter_name}=...)."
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

    def with_estimate(self, estimated: Estimated) -> Self:
        """The family of a fit that estimated the parameter."""
        other = self.at(estimated.value)
        other.estimated = estimated
        return other

    def shape_terms(self, y: np.ndarray, mu: np.ndarray, weights: Any) -> tuple[Any, Any, Any]:
        """Each row's derivatives of the log-likelihood in s = log(parameter): d/ds, -d2/ds2 and d2/(ds dlog(mu))."""
        raise NotImplementedError
