"""The records that pass between Python and the compiled loop. Coefficients here are a problem's working ones."""

from __future__ import annotations

from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np

from glmfast._native import solver
from glmfast._native.enums import Curvature, Want
from glmfast.base.interval import Interval

DEFAULT_TOL = 1e-7
DEFAULT_MAX_ITER = 100
# A separated row moves by more than this in every step, so at any `tol` convergence proves that the optimum is finite.
_MOST_ROW_TOL = 1e-3
_MOST_SKIP_TOL = 1e-5  # a bound, which the movement of a typical row is a hundred times under
_ROUGH_SKIP_TOL = 10.0  # a longer step could end on a plateau


class Ridge(NamedTuple):
    """Adds ``(coef - centre)' matrix (coef - centre)`` to the deviance."""

    matrix: np.ndarray
    centre: np.ndarray | None = None

    def plus(self, other: Ridge | None) -> Ridge:
        """The two penalties as one, but for a constant."""
        if other is None:
            return self
        pull = sum(each.matrix @ each.centre for each in (self, other) if each.centre is not None)
        matrix = self.matrix + other.matrix
        return Ridge(matrix, solver.Factorisation(matrix).solve(pull + np.zeros(len(matrix))))


class Constraints(NamedTuple):
    """``rows @ coef >= limits``, which the start must satisfy. Along the first `n_equal` rows it does not move.

    A margin of zero marks a limit that may be reached. A positive one marks an edge of the valid range, which is
    approached in stages and never nearer than the margin.
    """

    rows: np.ndarray
    limits: np.ndarray
    margins: np.ndarray
    n_equal: int = 0

    def admit(self, coef: np.ndarray) -> bool:
        """Whether these coefficients satisfy them, but for rounding."""
        slack, noise = self.rows @ coef - self.limits, 1e-12 * np.abs(self.rows) @ np.abs(coef)
        return not ((slack < -noise).any() or (slack > noise)[: self.n_equal].any())


class Penalty(NamedTuple):
    """All that is added to the deviance, or holds the coefficients in."""

    ridge: Ridge | None = None
    lasso: np.ndarray | None = None  # adds 2 * lasso @ |coef|
    constraints: Constraints | None = None


NO_PENALTY = Penalty()


class Start(NamedTuple):
    """Where a run of the loop begins."""

    coef: np.ndarray | None  # None to go on from the end of a resumable run
    information: np.ndarray | None = None  # an estimate, to save forming it
    age: float = inf  # how far a row has moved since that was exact; infinite if it never was


class Traits(NamedTuple):
    """What the loop must know of a problem."""

    predictors: Interval  # the valid range
    finite: Interval  # the predictors whose means do not overflow
    unit: float  # these two as in ValidRange
    share: float
    near: float  # a concave row this near the edge that holds the fit is left to its constraint
    curvature: Curvature
    information_cost: float  # of a sweep with X'WX over one without; 1 where that is not worth saving
    free_blocks: int  # steps that may be halved at the edge before the rows in the way are looked for


class Goal(NamedTuple):
    """When the loop is done. A row's *movement* is the change in its eta, over its scale (src/observations.pxd)."""

    tol: float  # the objective has settled when a step moves the means by this share of the residuals
    row_tol: float  # and the rows have, when none has more movement than this
    skip_tol: float  # a last step that is bounded by this needs no sweep of its own
    max_iter: int
    final: Want  # the information to end with
    patience: int = 0  # slow steps before the loop hands back SLOW, and whether damping makes it stop; 0 for neither
    stride: float = 4.0  # the movement by which one step may carry a row past its response


@lru_cache(maxsize=64)
def adjusted(goal: Goal, **changes: float) -> Goal:
    """The goal with these fields changed. Nearly every fit asks for one of the same few."""
    return goal._replace(**changes)  # type: ignore[arg-type]


@lru_cache(maxsize=64)
def for_estimate(tol: float = DEFAULT_TOL, max_iter: int = DEFAULT_MAX_ITER, final: Want = Want.EXPECTED) -> Goal:
    """For what is reported. Figures keep nine digits at the default `tol`, and five at any."""
    return Goal(
        tol, min(10 * tol, _MOST_ROW_TOL), min(1e-9 * (tol / DEFAULT_TOL) ** 4, _MOST_SKIP_TOL), max_iter, final
    )


def for_deviance(tol: float, max_iter: int = DEFAULT_MAX_ITER) -> Goal:
    """For the least deviance alone, whose error is the square of the coefficients'."""
    return Goal(tol, _MOST_ROW_TOL, _MOST_ROW_TOL, max_iter, Want.SCORE_ONLY)


def for_start(tol: float, max_iter: int) -> Goal:
    """For coefficients that are only a start, and need not even be valid."""
    return Goal(tol, inf, _ROUGH_SKIP_TOL, max_iter, Want.SCORE_ONLY)


class Figures(NamedTuple):
    """Where the loop ended."""

    objective: float  # the deviance plus the penalty
    deviance: float
    pearson: float
    eta_min: float
    eta_max: float
    noise: float  # how much rounding can change the deviance
    least_ratio: float  # of a pivot to its diagonal entry, in the final information
    movement: float  # of the last step
    n_iter: int
    n_sweeps: int
