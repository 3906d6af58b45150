"""How a fit is asked for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmfast.engine.records import DEFAULT_MAX_ITER, DEFAULT_TOL, Constraints, Ridge

MANY_ROWS = 100_000  # from here a pass costs more than the Python around it


def default_tol(n_rows: int) -> float:
    """The last step is always taken, so `tol` bounds only how old the information is. On many rows a tighter one
    would often cost a fourth sweep, to change the seventh digit of a standard error."""
    return DEFAULT_TOL if n_rows < MANY_ROWS else 10 * DEFAULT_TOL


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
