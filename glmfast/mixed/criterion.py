"""What the two likelihoods of a mixed model have in common: that of a linear model, and that of any other."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Total
from glmfast.base.caching import cached
from glmfast.engine.climb import Limits
from glmfast.engine.estimate import Estimate
from glmfast.families.base import Family
from glmfast.mixed.batch import LevelSums, Point
from glmfast.mixed.batches import Batches
from glmfast.mixed.crossing import Crossing
from glmfast.mixed.kernel import algebra
from glmfast.mixed.layout import Layout
from glmfast.mixed.roots import RootParameters, explained
from glmfast.mixed.system import System

_LEAST_WITHIN = 1e-10  # of the dispersion without effects: the least guess at that within levels


class State(NamedTuple):
    """The model at one value of the parameters."""

    family: Family
    dispersion: float
    coef: np.ndarray
    modes: np.ndarray  # standardised
    system: System
    scale: float = 1.0  # the effects have this times the covariance that their parameters give
    covariance: np.ndarray | None = None  # of the coefficients, where the criterion profiles them out


class Curvature(NamedTuple):
    """Roughly minus a criterion's Hessian."""

    information: np.ndarray
    n_exact: int = 0  # the first parameters, among which it is exact


@dataclass(eq=False)
class Evaluation:
    """A criterion at one point, as `engine.climb` asks for it. The information is worked out only when it is wanted."""

    position: np.ndarray
    value: float
    gradient: np.ndarray
    _state: State | None = None
    _inform: Callable[[], Curvature] | None = None

    @classmethod
    def impossible(cls, position: np.ndarray) -> Evaluation:
        return cls(position, -inf, np.full(len(position), np.nan))

    @property
    def state(self) -> State:
        assert self._state is not None
        return self._state

    @cached
    def curvature(self) -> Curvature:
        assert self._inform is not None
        return self._inform()

    @property
    def information(self) -> np.ndarray:
        return self.curvature.information

    def revisit(self) -> None:
        """Make this again the point that `Criterion.near` starts from, after a search elsewhere."""
        assert self._inform is not None
        self._inform()


def _within_levels(layout: Layout, sums: LevelSums, plain: Estimate) -> float:
    """A guess at the dispersion: what is left once the leading factor has a coefficient for each level."""
    leading, pearson = layout.factors[0], sums.totals[Total.PEARSON]
    between = explained(leading.part(sums.score), leading.part(algebra.diagonal(layout, sums.gram)))[0]
    if (df := plain.nobs - leading.n_levels) < 1 or between > pearson:
        return pearson / plain.nobs / 2
    return max((pearson - between) / df, _LEAST_WITHIN * pearson / plain.nobs)


class Criterion(ABC):
    """A log-likelihood with the effects integrated out. It starts from the `plain` estimate, which has none."""

    start: np.ndarray
    limits: Limits
    of_roots: slice  # the parameters of the effects' covariances, among all
    n_nodes: int  # of quadrature: 1 for Laplace's method, and 0 where the integral is exact
    roots: RootParameters
    accuracy, exact = 1e-12, False  # as `engine.climb` takes them

    def __init__(self, batches: Batches, crossing: Crossing | None, family: Family, plain: Estimate) -> None:
        self.batches, self.layout, self.crossing, self.family, self.plain = (
            batches,
            batches.layout,
            crossing,
            family,
            plain,
        )
        self.origin = Point(family, plain.coef, np.zeros(self.layout.n_effects))
        self.sums = batches.sweep(self.origin)
        self.within = 1.0 if family.fixed_dispersion else _within_levels(self.layout, self.sums, plain)

    @abstractmethod
    def __call__(self, position: np.ndarray) -> Evaluation:
        """The value and its exact gradient."""

    def near(self, position: np.ndarray) -> Evaluation:
        """The same, only a small difference from the last point whose information was asked for."""
        return self(position)

    def variances(self, found: Evaluation) -> list[np.ndarray]:
        """The covariance matrix of each factor's effects."""
        return [each * found.state.scale for each in self.roots.covariances(found.position[self.of_roots])]
