"""The plain records that pass between Python and the compiled loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

DEFAULT_TOL = 1e-7
DEFAULT_MAX_ITER = 100

SCORE_ONLY, OBSERVED, EXPECTED = range(3)  # Want in sums.pxd
DEVIANCE, PEARSON, MAGNITUDE, VALID, ETA_MIN, MINUS_ETA_MAX, LEAST_PEARSON, N_TOTALS = range(8)  # the sums' layout
CONVERGED, OUT_OF_STEPS, STALLED, INVALID_START, SINGULAR, SLOW, BLOCKED = range(7)  # Status in state.pxd


def default_tol(n_rows: int) -> float:
    """The last step is always taken, so `tol` bounds only how old the information is. On many rows a tighter one
    would often cost a fourth sweep, to change the seventh digit of a standard error."""
    return DEFAULT_TOL if n_rows < 100_000 else 10 * DEFAULT_TOL


class Ridge(NamedTuple):
    """Adds ``(coef - centre)' ridge (coef - centre)`` to the deviance."""

    ridge: np.ndarray
    centre: np.ndarray | None = None


class Constraints(NamedTuple):
    """``rows @ coef >= limits``, which the start must satisfy. Along the first `n_equal` rows it does not move.

    A margin of zero marks a limit that may be reached. A positive one marks an edge of the valid range, which is
    approached in stages and never nearer than the margin.
    """

    rows: np.ndarray
    limits: np.ndarray
    margins: np.ndarray
    n_equal: int = 0


class Figures(NamedTuple):
    """Where the loop ended."""

    objective: float  # the deviance plus the penalty
    deviance: float
    pearson: float
    eta_min: float
    eta_max: float
    noise: float  # how much rounding can change the deviance
    least_ratio: float  # of a pivot to its diagonal entry, in the final information
    doubtful: bool  # not proved to be a finite optimum
    n_iter: int
    n_sweeps: int


class Options(NamedTuple):
    """How to fit. Coefficients, the ridge and the constraints refer to the design's own columns."""

    start: np.ndarray | None = None
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    report: Callable[[float], None] | None = None  # told the deviance after each sweep of a large source
    columns: np.ndarray | None = None  # int32, ascending: fit these alone
    ridge: Ridge | None = None
    constraints: Constraints | None = None
    warm: bool = False  # `start` is only a suggestion, to be replaced if it is not valid
