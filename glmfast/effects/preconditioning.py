"""Approximate inverses of the rest's information, once the lead is eliminated: the cheapest that will do."""

from __future__ import annotations

import numpy as np

from glmfast._native import solver
from glmfast.effects.gradients import Operator
from glmfast.effects.parts import Weighted

# Of each diagonal entry. It is added before factoring, since effects are determined only up to constants.
SHIFT = 1e-9
TINY = float(np.finfo(float).tiny)
_LEAST_SHARE = 1e-4  # of a level's weight, for one whose rows the lead fits all alone
MOST_DENSE_LEVELS = 1500
_STEP_OVERHEAD = 5e4  # nanoseconds that a step of conjugate gradients takes, beside its rows
# In such steps: what the exact inverse may cost from the start, and once the diagonal has proved too slow.
_FREE_MATRIX, _CHEAP_MATRIX = 4, 150
_LEAST_PATIENCE, _MOST_PATIENCE = 10, 45  # steps, after which a stronger preconditioner is worth its cost


class Reduced:
    """The rest's information once the lead is eliminated, which is known only through its products."""

    def __init__(self, rows: Weighted, reciprocals: np.ndarray, weights: np.ndarray, added: np.ndarray) -> None:
        """`weights` are the levels' own diagonal entries, to which damping or a ridge has `added` more."""
        self.rows, self.reciprocals, self.weights, self.added = rows, reciprocals, weights, added

    def product(self, effects: np.ndarray) -> np.ndarray:
        return self.rows.product(self.reciprocals, effects) + self.added * effects

    def matrix(self, more: np.ndarray | float = 0.0) -> np.ndarray:
        """With `more` on its diagonal."""
        matrix = self.rows.matrix(self.reciprocals)
        matrix.ravel()[:: len(matrix) + 1] += self.added + more
        return matrix

    @property
    def dense_cost(self) -> float:
        """That of forming and factoring the matrix, in steps of conjugate gradients."""
        size, parts = len(self.weights), self.rows.parts
        cost = 0.7 * parts.n_products + size**2 * (size / 80 + 4 + len(parts.parts))
        return cost / (_STEP_OVERHEAD + 1.5 * parts.codes.size) if size <= MOST_DENSE_LEVELS else np.inf

    @property
    def patience(self) -> int:
        """The steps to take before a stronger preconditioner, which then costs about as much as they did."""
        return int(min(max(self.dense_cost, _LEAST_PATIENCE), _MOST_PATIENCE))


def _dense_inverse(reduced: Reduced) -> Operator:
    factor = solver.Factorisation(reduced.matrix(SHIFT * np.abs(reduced.weights)))
    return lambda residuals: np.array([factor.solve(row) for row in np.ascontiguousarray(residuals)])


class Preconditioner:
    """It remembers, from one set of weights to the next, what the design has turned out to need."""

    def __init__(self) -> None:
        self.shares: np.ndarray | None = None  # of each level's weight that is left on the diagonal
        self.inverse: Operator | None = None
        self.fell_short = False  # whether even the strongest has ever left a system unsolved

    def usual(self, reduced: Reduced) -> Operator:
        """The exact inverse if it is all but free, else any that earlier weights needed, else the diagonal's."""
        if reduced.dense_cost <= _FREE_MATRIX:
            return _dense_inverse(reduced)
        if self.inverse is not None:
            return self.inverse
        weights = np.abs(reduced.weights)
        if self.shares is None:
            shared = reduced.rows.shared_weights(reduced.reciprocals)
            self.shares = np.maximum(1 - shared / np.where(weights > 0, weights, 1), _LEAST_SHARE)
        diagonal = self.shares * weights + reduced.added
        reciprocals = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > TINY)
        return lambda residuals: residuals * reciprocals

    def stronger(self, reduced: Reduced, effort: float) -> Operator:
        """One for weakly connected factors, under these very weights, at `effort` times the usual cost."""
        if reduced.dense_cost <= effort * _CHEAP_MATRIX:
            self.inverse = _dense_inverse(reduced)
        else:
            from glmfast.effects.laplacian import sparse_inverse

            diagonal = reduced.added + SHIFT * np.abs(reduced.weights)
            self.inverse = sparse_inverse(reduced.rows, reduced.reciprocals, diagonal, effort)
        return self.inverse
