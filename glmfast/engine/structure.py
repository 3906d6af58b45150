"""Problems whose information matrix is too large to hold densely, as with a factor of a million levels.

The loop, its line search and its exit check are the same. Only the linear algebra is the problem's own, and any penalty
is part of its sums. Constraints, the lasso and the remedies that change the basis need a dense matrix.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from glmfast._native import solver
from glmfast.engine.problem import Problem
from glmfast.engine.records import Constraints
from glmfast.engine.sums import Request, Sums


class Move(NamedTuple):
    """A step on the quadratic model. It may be inexact or cut short in places, as long as it goes downhill."""

    step: np.ndarray
    largest_change: float  # no row's eta changes by more


class Factor(Protocol):
    """A positive definite information matrix, ready to be solved with."""

    @property
    def diagonal(self) -> np.ndarray:
        """That of the matrix."""

    def solve(self, score: np.ndarray, settled: float) -> Move:
        """The step for this score. If ``score @ step`` is under `settled` it may be the last, and must be accurate."""


class Information(Protocol):
    """An information matrix in a form that suits its structure."""

    def factor(self, damping: float) -> Factor | None:
        """With `damping` times the diagonal added; None if that is not positive definite."""


class StructuredProblem(Problem, ABC):
    """A problem that sweeps its own rows. Set `n_coef` to count all its coefficients."""

    dense = False

    @abstractmethod
    def structured_sweep(self, request: Request) -> tuple[Sums, Information | None]:
        """The sums, without a dense information; and the information, if the request wants it."""

    def sweep(self, request: Request) -> Sums:
        return self.structured_sweep(request)[0]

    def find_edge(self, coef: np.ndarray, trial: np.ndarray, known: Constraints | None) -> None:
        return None

    @cached_property
    def loop(self) -> solver.Solver:
        """After a run, its `factor` is that of the information which the goal asked to end with."""
        return solver.Solver(partial(_sweep_for_loop, self), self.n_coef, self.traits, None, structured=True)


def _sweep_for_loop(problem: StructuredProblem, **request: Any) -> tuple[np.ndarray, Information | None]:
    sums, information = problem.structured_sweep(Request(**request))
    return sums.values, information
