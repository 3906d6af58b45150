"""The quadratic model of a fit's penalised deviance, on which any ridge can be tried without the rows."""

from __future__ import annotations

import numpy as np

from glmfast._native import solver
from glmfast.data.basis import Basis
from glmfast.engine.estimate import Estimate
from glmfast.smooth.criterion import Mode, Penalties

_MANY_LEVELS = 150  # from which it pays to eliminate a random effect
_UNCOUPLED = 1e-9  # a correlation in the information that is under this is rounding


def working_coef(found: Estimate) -> np.ndarray:
    """The coefficients in the basis of the covariance. Near an edge, those that are reported have another."""
    basis = found.covariance.basis
    return found.coef if basis is found.basis else basis.from_user(found.params)


def log_determinant_of(factor: solver.Factorisation) -> float:
    """NaN unless the matrix is positive definite."""
    return float(np.log(factor.pivots).sum()) if factor.kept.all() else np.nan


def _diagonal_block(information: np.ndarray, widest: np.ndarray) -> np.ndarray | None:
    """The mask of the widest penalty's columns, if they are many and no row is in two, as with a factor's levels."""
    if widest.sum() < _MANY_LEVELS:
        return None
    block = information[np.ix_(widest, widest)]
    sizes = np.sqrt(np.abs(block.diagonal()))
    np.fill_diagonal(block, 0)
    return widest if (np.abs(block) < _UNCOUPLED * np.outer(sizes, sizes)).all() else None


def _inverted(matrix: np.ndarray, levels: np.ndarray | None) -> tuple[np.ndarray, float]:
    """The inverse and the log determinant. The block of any `levels` is diagonal, and is eliminated first."""
    if levels is None:
        factor = solver.Factorisation(matrix)
        return factor.inverse(), log_determinant_of(factor)
    rest, pivots = ~levels, matrix.diagonal()[levels]
    across = np.eye(len(matrix), dtype=bool)[rest].astype(float)
    across[:, levels] = -matrix[np.ix_(rest, levels)] / pivots
    reduced, log_determinant = _inverted(across @ matrix[:, rest], None)
    inverse = across.T @ (reduced @ across)
    inverse[levels, levels] += 1 / pivots
    return inverse, log_determinant + float(np.log(pivots).sum())


class Quadratic:
    """The penalised deviance near a fit, as a function of the ridge and the coefficients of centred columns."""

    def __init__(self, found: Estimate, ridge: np.ndarray, penalties: Penalties, slope: np.ndarray | None) -> None:
        """Any `slope` is that of a `Mode`."""
        basis, covariance = found.covariance
        self.centred, unshifted = Basis(basis.n_columns, basis.columns, basis.shift), basis._replace(shift=None)
        self.kept = basis.columns
        self.ridge, self.params = ridge[self.kept], unshifted.to_user(working_coef(found))[self.kept]
        own = unshifted.covariance_to_user(covariance).take(self.kept, 0).take(self.kept, 1)
        self.information = solver.Factorisation(own).inverse()  # with the ridge of the fit
        self.pull = self.information @ self.params
        self.slope = None if slope is None else slope @ self.centred.matrix()
        self.penalties = penalties._replace(diagonals=penalties.diagonals.take(self.kept, 1))
        penalised = self.penalties.diagonals > 0
        self.levels = _diagonal_block(self.information, penalised[penalised.sum(axis=1).argmax()])

    def mode(self, ridge: np.ndarray) -> tuple[Mode, float]:
        """The best coefficients under another ridge on the kept columns, and the change in the penalised deviance."""
        extra, matrix = ridge - self.ridge, self.information.copy()
        matrix.ravel()[:: len(matrix) + 1] += extra
        inverse, log_determinant = _inverted(matrix, self.levels)
        params = inverse @ self.pull
        if self.slope is not None:
            log_determinant += self.slope @ (params - self.params)
        return Mode(params, inverse, log_determinant, self.slope), float(extra * self.params @ params)
