"""The likelihood of a linear mixed model, restricted or not. After two passes it needs only sums by level.

The effects' covariance is taken relative to the dispersion, which is profiled out along with the coefficients.
"""

from __future__ import annotations

from functools import partial
from math import log, pi

import numpy as np

from glmfast._native import solver
from glmfast._native.enums import Total
from glmfast.data.source import add_fields
from glmfast.engine.climb import Limits
from glmfast.engine.estimate import Estimate
from glmfast.families.base import Family
from glmfast.mixed.batches import Batch, Batches, LevelSums
from glmfast.mixed.criterion import Criterion, Evaluation, State, level_products
from glmfast.mixed.crossing import Crossing
from glmfast.mixed.layout import Layout
from glmfast.mixed.roots import RootParameters, Roots
from glmfast.mixed.system import System, diagonal_of, inner

_LEAST_LEFT = 1e-9  # of the squared length of a random effect's columns, once the fixed ones are taken out


def _check_not_fixed(layout: Layout, lengths: np.ndarray, gram: np.ndarray, shared: np.ndarray) -> None:
    """REML sees only what the fixed columns leave. It takes the diagonal of Z'WZ, and X'WX and Z'WX."""
    inverse = solver.Factorisation(gram.copy(), 0).inverse()
    for factor in (factor for factor in layout.factors if factor.n_levels <= len(gram)):
        own = factor.part(shared.T)
        explained = np.einsum("ab,abj->j", inverse, np.einsum("ajn,bjn->abj", own, own))
        if (fixed := explained > (1 - _LEAST_LEFT) * factor.part(lengths).sum(axis=1)).any():
            raise ValueError(
                f"The fixed terms already give each level of {factor.name} its own {factor.columns[fixed.argmax()]}, "
                "which leaves nothing to estimate that variance from. Leave out the fixed or the random term."
            )


class LinearCriterion(Criterion):
    """Its parameters are those of the effects' covariances alone."""

    n_nodes, of_roots = 0, slice(None)

    def __init__(
        self, batches: Batches, crossing: Crossing | None, family: Family, plain: Estimate, reml: bool
    ) -> None:
        super().__init__(batches, crossing, family, plain)
        sums, self.reml = self.sums, reml
        self.roots = RootParameters(self.layout, LevelSums(sums.totals, sums.score / self.within**0.5, sums.gram), 1.0)
        self.start, self.limits = self.roots.start, Limits(self.roots.lower, self.roots.upper)
        score, gram, shared = batches.reduce(partial(Batch.fixed_information, point=self.origin), add_fields)
        # The residuals of the plain fit stand in for the response, as a last column.
        self.shared = np.vstack([shared.T, sums.score])
        self.gram = np.block([[gram, score[:, None]], [score, sums.totals[Total.DEVIANCE]]])
        if reml:
            _check_not_fixed(self.layout, diagonal_of(self.layout, sums.gram), gram, shared)
        self.df = plain.nobs - reml * len(score)
        self.constant = family.total_loglike(batches.source, 0.0, 1.0) + reml * len(score) * log(2 * pi) / 2

    def __call__(self, position: np.ndarray) -> Evaluation:
        layout, roots = self.layout, self.roots.roots(position)
        system = System(layout, self.crossing, roots.matrices, self.sums.gram)
        shared = layout.times([matrix.T for matrix in roots.matrices], self.shared)
        solved = system.solve(shared)
        reduced = self.gram - np.einsum("in,jn->ij", shared, solved)
        factor = solver.Factorisation(np.ascontiguousarray(reduced[:-1, :-1]), 0)
        change, inverse = factor.solve(reduced[-1, :-1].copy()), factor.inverse()
        dispersion = (reduced[-1, -1] - reduced[-1, :-1] @ change) / self.df
        if not (system.definite and factor.kept.all() and dispersion > 0):
            return Evaluation.impossible(position)
        loadings, modes = solved[:-1], solved[-1] - np.einsum("i,in->n", change, solved[:-1])
        value = self.constant - (self.df * (1 + log(dispersion)) + system.log_determinant) / 2
        products = level_products(layout, modes, modes / dispersion)
        moments = [own - lost for own, lost in zip(products, system.shrinkage(), strict=True)]
        if self.reml:
            value -= np.log(factor.pivots).sum() / 2
            products = level_products(layout, loadings, np.einsum("ij,jn->in", inverse, loadings))
            moments = [own + more for own, more in zip(moments, products, strict=True)]
        state = State(
            self.family, dispersion, self.plain.coef + change, modes, system, dispersion, inverse * dispersion
        )
        inform = partial(self._information, state, roots, moments, loadings)
        return Evaluation(position, value, self.roots.gradient(roots, moments), state, inform)

    def _information(self, state: State, roots: Roots, moments: list[np.ndarray], loadings: np.ndarray) -> np.ndarray:
        """The average information (Gilmour, Thompson and Cullis, 1995), less what the dispersion takes up."""
        directions = self.roots.directions(roots, state.modes)[1] / state.dispersion**0.5
        average = np.einsum("in,jn->ij", directions, directions - state.system.solve(directions))
        through_coef = np.einsum("in,jn->ij", directions, loadings) / state.dispersion**0.5
        through_scale = (
            np.array([inner(each, state.modes) for each in directions]) / (state.dispersion * self.df) ** 0.5
        )
        average -= through_coef @ state.covariance @ through_coef.T + np.outer(through_scale, through_scale)
        return average / 2 + self.roots.bend(roots, moments)
