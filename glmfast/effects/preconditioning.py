"""Approximate inverses of the rest's information, once the lead is eliminated: the cheapest that will do."""

from __future__ import annotations

import numpy as np

from glmfast._native import solver
from glmfast.effects.gradients import Operator
from glmfast.effects.parts import Weighted

# Of each diagonal entry. It is added before factoring, since effects are determined only up to constants.
SHIFT = 1e-9
_LEAST_SHARE = 1e-4  # of a level's weight, for one whose rows the lead fits all alone
# Rows times levels, which is the cost of forming the matrix: from the start, and once the diagonal has proved too slow.
_FREE_MATRIX, _CHEAP_MATRIX = 2e6, 1e8
MOST_DENSE_LEVELS = 1500


class Reduced:
    """The rest's information once the lead is eliminated, which is known only through its products."""

    def __init__(self, rows: Weighted, reciprocals: np.ndarray, weights: np.ndarray, added: np.ndarray) -> None:
        """`weights` are the levels' own diagonal entries, to which damping or a ridge has `added` more."""
        self.rows, self.reciprocals, self.weights, self.added = rows, reciprocals, weights, added

    def product(self, effects: np.ndarray) -> np.ndarray:
        return self.rows.product(self.reciprocals, effects) + self.added * effects

    def matrix(self) -> np.ndarray:
        return self.product(np.eye(len(self.weights)))

    def is_small(self, budget: float = _CHEAP_MATRIX) -> bool:
        """Whether `matrix` is worth its cost."""
        return len(self.weights) <= MOST_DENSE_LEVELS and len(self.weights) * len(self.rows.weights) <= budget


def _dense_inverse(reduced: Reduced) -> Operator:
    factor = solver.Factorisation(reduced.matrix() + np.diag(SHIFT * np.abs(reduced.weights)))
    return lambda residuals: np.array([factor.solve(row) for row in np.ascontiguousarray(residuals)])


class Preconditioner:
    """It remembers, from one set of weights to the next, what the design has turned out to need."""

    def __init__(self) -> None:
        self.shares: np.ndarray | None = None  # of each level's weight that is left on the diagonal
        self.inverse: Operator | None = None

    def usual(self, reduced: Reduced) -> Operator:
        """The exact inverse if it is all but free, else any that earlier weights needed, else the diagonal's."""
        if reduced.is_small(_FREE_MATRIX):
            return _dense_inverse(reduced)
        if self.inverse is not None:
            return self.inverse
        weights = np.abs(reduced.weights)
        if self.shares is None:
            shared = reduced.rows.shared_weights(reduced.reciprocals)
            self.shares = np.maximum(1 - shared / np.where(weights > 0, weights, 1), _LEAST_SHARE)
        diagonal = self.shares * weights + reduced.added
        reciprocals = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > np.finfo(float).tiny)
        return lambda residuals: residuals * reciprocals

    def stronger(self, reduced: Reduced) -> Operator:
        """One for weakly connected factors, under these very weights."""
        if reduced.is_small():
            self.inverse = _dense_inverse(reduced)
        else:
            from glmfast.effects.laplacian import sparse_inverse

            diagonal = reduced.added + SHIFT * np.abs(reduced.weights)
            self.inverse = sparse_inverse(reduced.rows, reduced.reciprocals, diagonal)
        return self.inverse
