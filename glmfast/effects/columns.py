"""Take the effects out of the dense columns, and drop the columns that they absorb.

What is left is nearly orthogonal to the effects, which keeps conjugate gradients quick and the sums from cancelling.
As in engine/rank.py, a column that nearly vanishes is worked on again until it is either sound or rounding.
"""

from __future__ import annotations

import numpy as np

from glmfast._native import solver
from glmfast._native.enums import Want
from glmfast.data.source import Source
from glmfast.data.tally import check_design
from glmfast.effects.information import Elimination, Information
from glmfast.effects.panel import Panel
from glmfast.engine.rank import ALIASED, EASY_RATIO, ROUNDING
from glmfast.engine.sums import Request
from glmfast.families.continuous import Gaussian

_LOOSE, _TIGHT = 1e-4, 1e-12  # the squared error of a projection: at first, and once some column is in doubt
_VANISHING = 1e-8  # of a column's squared length, in one round; what is left may then be that round's error
_MOST_ROUNDS = 16


def prior_information(panel: Panel, source: Source) -> Information:
    """Under the prior weights."""
    sums, information = panel.sweep(Gaussian(), Request(np.zeros(panel.n_columns + panel.n_effects), Want.OBSERVED))
    if information is None or not (sums.valid and np.isfinite(information.gram).all()):
        check_design(source)
        raise ValueError("A column of X is so large that its square is out of range. Rescale it.")
    return information


def centre(panel: Panel, source: Source) -> None:
    """Take their means from the columns after the first, which is an intercept. `source` holds the panel's rows."""
    sums, matrix = prior_information(panel, source).gram[0], np.eye(panel.n_columns)
    matrix[0, 1:] = -sums[1:] / sums[0]
    panel.combine(matrix, np.arange(panel.n_columns))


def _with_ridge(panel: Panel, source: Source, ridge: np.ndarray) -> Information:
    information = prior_information(panel, source)
    return information._replace(gram=information.gram + panel.transform.T * ridge @ panel.transform)


def orthogonalise(panel: Panel, source: Source, penalised: np.ndarray | bool = False) -> None:
    """Revise the panel's columns, under the prior weights. `source` holds its rows.

    Columns in the mask `penalised` are determined whatever the rows say, so they count with a ridge and are all kept.
    """
    information = prior_information(panel, source)
    lengths, tolerance = np.sqrt(information.gram.diagonal()), _LOOSE
    ridge = penalised * np.where(lengths > 0, lengths**2, 1.0)
    for _ in range(_MOST_ROUNDS if panel.n_columns else 0):
        before = information.gram.diagonal()
        effects, foreseen = Elimination(information).project_columns(tolerance)
        panel.subtract(effects)
        if tolerance == _LOOSE and solver.Factorisation(foreseen, EASY_RATIO, _VANISHING * before).kept.all():
            break  # so little has cancelled that there is no need to look again
        information, tolerance = _with_ridge(panel, source, ridge), _TIGHT
        left, matrix = information.gram.diagonal(), np.eye(panel.n_columns)
        kept = np.sqrt(left) > np.maximum(ALIASED * lengths[panel.kept], ROUNDING * lengths @ np.abs(panel.transform))
        doubtful = (left < _VANISHING * before)[kept].any()
        if not kept.all():
            panel.combine(matrix[:, kept], np.flatnonzero(kept))
            information = _with_ridge(panel, source, ridge)
        if doubtful:
            continue
        factor, matrix = solver.Factorisation(information.gram, EASY_RATIO), np.eye(panel.n_columns)
        if factor.kept.all():
            break
        for column in np.flatnonzero(~factor.kept).tolist():
            matrix[:, column] = factor.residual(column)
        panel.combine(matrix, np.arange(panel.n_columns))
        information = _with_ridge(panel, source, ridge)
