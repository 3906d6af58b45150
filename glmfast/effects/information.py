"""The information of dense columns and effects by level, which is never formed.

The lead's block is diagonal, so it is eliminated exactly. What is left is solved by conjugate gradients.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmfast._native import rows, solver
from glmfast.base.caching import cached
from glmfast.data.arrays import dense_design
from glmfast.data.basis import plain_basis
from glmfast.effects.gradients import Operator, Progress, conjugate_gradients
from glmfast.effects.parts import Summed, Weighted
from glmfast.effects.preconditioning import TINY, Preconditioner, Reduced

_ESCALATION = (1, 300), (300, 5000)  # the effort to put into each, and the steps to take with it
_NULL_WEIGHT = (
    1e-13  # of each diagonal entry; it keeps rounding from driving effects far along a direction of no change
)
_LOST = 1e-17  # of a column's squared length: a smaller error is rounding
_LEAST_PIVOT = 1e-14  # of a dense column's diagonal entry


class Information(NamedTuple):
    """Under some working weights."""

    gram: np.ndarray  # the dense columns' own block
    weights: np.ndarray  # the sum of the working weights in each level
    rows: Weighted | Summed
    preconditioner: Preconditioner


class Projected(NamedTuple):
    """The weighted least-squares fit of the dense columns on the effects."""

    effects: np.ndarray  # columns x effects
    information: np.ndarray  # of what is left of the columns; its inverse is their block of the whole inverse


class Elimination:
    """An information with the lead eliminated, and with `added` on the diagonal of the effects."""

    def __init__(self, information: Information, added: np.ndarray | float = 0.0) -> None:
        self.information, self.rows = information, information.rows
        self.n_columns, self.n_lead = len(information.gram), self.rows.n_lead
        self.added = np.broadcast_to(added, information.weights.shape)
        lead = information.weights[: self.n_lead] + self.added[: self.n_lead]
        # A level whose weights have all underflowed stays where it is.
        self.reciprocals = np.divide(1, lead, out=np.zeros_like(lead), where=lead > TINY)
        self.means, self.cross = self.rows.centre_columns(self.reciprocals)
        between = rows.Rows(dense_design(self.means), plain_basis(self.n_columns)).accumulate(None, lead)[1]
        self.within = information.gram - between

    @cached
    def within_factor(self) -> solver.Factorisation:
        return solver.Factorisation(self.within, 0.0, _LEAST_PIVOT * self.information.gram.diagonal())

    @cached
    def reduced(self) -> Reduced | None:
        """The block of the rest, if there is one."""
        if not isinstance(self.rows, Weighted) or not self.rows.parts.sizes:
            return None
        weights = self.information.weights[self.n_lead :]
        return Reduced(
            self.rows.merged(), self.reciprocals, weights, self.added[self.n_lead :] + _NULL_WEIGHT * np.abs(weights)
        )

    def _iterate(
        self,
        reduced: Reduced,
        multiply: Operator,
        extend: Callable[[Operator], Operator],
        targets: np.ndarray,
        allowed: Operator,
    ) -> Progress:
        """`extend` turns a preconditioner for the rest into one for the whole system."""
        preconditioner, found = self.information.preconditioner, Progress.from_zero(targets)
        found = conjugate_gradients(
            multiply, extend(preconditioner.usual(reduced)), found, allowed, reduced.patience, True
        )
        for effort, most_steps in _ESCALATION:
            if not found.done:
                stronger = extend(preconditioner.stronger(reduced, effort))
                found = conjugate_gradients(multiply, stronger, found, allowed, most_steps)
        preconditioner.fell_short |= not found.done
        return found

    def solve(self, score: np.ndarray, tolerance: Callable[[float], float]) -> np.ndarray:
        """The inverse times a score. `tolerance` gives, from their product, the share of it that may be missed."""
        p, reduced = self.n_columns, self.reduced
        dense, lead, rest = score[:p], score[p : p + self.n_lead], score[p + self.n_lead :]
        dense, alone = dense - np.einsum("jl,l", self.means, lead), lead * self.reciprocals
        if reduced is None:
            step = self.within_factor.solve(dense)
            return np.concatenate([step, alone - np.einsum("j,jl", step, self.means)])

        def multiply(vectors: np.ndarray) -> np.ndarray:
            own, others = vectors[0, :p], vectors[:, p:]
            top = self.within @ own + np.einsum("jl,l", self.cross, others[0])
            return np.concatenate([top, reduced.product(others)[0] + np.einsum("j,jl", own, self.cross)])[None]

        def extend(inverse: Operator) -> Operator:
            return lambda each: np.concatenate([self.within_factor.solve(each[0, :p]), inverse(each[:, p:])[0]])[None]

        def allowed(energies: np.ndarray) -> np.ndarray:
            return (energies + gained) * tolerance(energies[0] + gained)

        gained = np.einsum("l,l", lead, alone)
        target = np.concatenate([dense, rest + reduced.rows.project(self.reciprocals, totals=lead)[:, 0]])
        solution = self._iterate(reduced, multiply, extend, target[None], allowed).solutions[0]
        step, others = solution[:p], solution[p:]
        alone -= np.einsum("j,jl", step, self.means) + reduced.rows.lead_means(self.reciprocals, others[None])[0]
        return np.concatenate([step, alone, others])

    def project_columns(self, tolerance: float) -> Projected:
        """Each column's squared error is under this share of what is left of it."""
        if not self.n_columns:
            return Projected(np.zeros((0, len(self.added))), self.within)
        if (reduced := self.reduced) is None:
            return Projected(self.means, self.within)

        def allowed(energies: np.ndarray) -> np.ndarray:
            return np.maximum(tolerance * (self.within.diagonal() - energies), _LOST * self.information.gram.diagonal())

        rest, residuals, *_ = self._iterate(reduced, reduced.product, lambda inverse: inverse, self.cross, allowed)
        explained = np.einsum("jl,kl", rest, self.cross + residuals)  # its error is the square of the solutions'
        effects = np.hstack([self.means - reduced.rows.lead_means(self.reciprocals, rest), rest])
        return Projected(effects, self.within - (explained + explained.T) / 2)

    def log_determinant(self) -> float:
        """Of the whole information, which a ridge on the effects must have made regular. It forms the rest's block."""
        matrix = self.within
        if (reduced := self.reduced) is not None:
            matrix = np.block([[matrix, self.cross], [self.cross.T, reduced.matrix()]])
        return float(np.log(solver.Factorisation(matrix).pivots).sum() - np.log(self.reciprocals).sum())
