"""The likelihood of a linear mixed model, restricted or not. After two passes it needs only sums by level.

The effects' covariance is taken relative to the dispersion, which is profiled out along with the coefficients.
"""

from __future__ import annotations

from functools import partial
from math import log, pi

import numpy as np

from glmfast._native import solver
from glmfast._native.enums import Total
from glmfast.engine.climb import Limits
from glmfast.engine.estimate import Estimate
from glmfast.families.base import Family
from glmfast.mixed.batch import LevelSums
from glmfast.mixed.batches import Batches
from glmfast.mixed.criterion import Criterion, Curvature, Evaluation, State
from glmfast.mixed.crossing import Crossing
from glmfast.mixed.kernel import algebra
from glmfast.mixed.layout import Layout
from glmfast.mixed.roots import RootParameters, Roots
from glmfast.mixed.system import System

_LEAST_LEFT = 1e-9  # of the squared length of a random effect's columns, once the fixed ones are taken out


def _check_not_fixed(layout: Layout, lengths: np.ndarray, gram: np.ndarray, shared: np.ndarray) -> None:
    """REML sees only what the fixed columns leave. It takes the diagonal of Z'WZ, and X'WX and X'WZ."""
    inverse = solver.Factorisation(gram.copy(), 0).inverse()
    for factor in (factor for factor in layout.factors if factor.n_levels <= len(gram)):
        own = factor.part(shared)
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
        score, gram, shared = batches.fixed_information(self.origin)
        # The residuals of the plain fit stand in for the response, as a last column.
        self.shared = np.ascontiguousarray(np.vstack([shared, sums.score]))
        self.gram = np.block([[gram, score[:, None]], [score, sums.totals[Total.DEVIANCE]]])
        if reml:
            _check_not_fixed(self.layout, algebra.diagonal(self.layout, sums.gram), gram, shared)
        self.df = plain.nobs - reml * len(score)
        self.constant = family.total_loglike(batches.source, 0.0, 1.0) + reml * len(score) * log(2 * pi) / 2

    def __call__(self, position: np.ndarray) -> Evaluation:
        layout, roots = self.layout, self.roots.roots(position)
        system = System(layout, self.crossing, roots.matrices, self.sums.gram)
        shared = algebra.times(layout, roots.matrices, self.shared, True)
        solved = system.solve(shared)
        reduced = self.gram - algebra.products(shared, solved)
        factor = solver.Factorisation(np.ascontiguousarray(reduced[:-1, :-1]), 0)
        change, inverse = factor.solve(reduced[-1, :-1].copy()), factor.inverse()
        dispersion = (reduced[-1, -1] - reduced[-1, :-1] @ change) / self.df
        if not (system.definite and factor.kept.all() and dispersion > 0):
            return Evaluation.impossible(position)
        loadings, modes = solved[:-1], solved[-1] - algebra.combination(change, solved[:-1])
        value = self.constant - (self.df * (1 + log(dispersion)) + system.log_determinant) / 2
        products = algebra.level_products(layout, modes, modes / dispersion)
        moments = [own - lost for own, lost in zip(products, algebra.shrinkage(layout, system.inverse), strict=True)]
        if self.reml:
            value -= np.log(factor.pivots).sum() / 2
            products = algebra.level_products(layout, loadings, np.einsum("ij,jn->in", inverse, loadings))
            moments = [own + more for own, more in zip(moments, products, strict=True)]
        state = State(
            self.family, dispersion, self.plain.coef + change, modes, system, dispersion, inverse * dispersion
        )
        inform = partial(self._information, state, roots, moments, loadings)
        return Evaluation(position, value, self.roots.gradient(roots, moments), state, inform)

    def _information(self, state: State, roots: Roots, moments: list[np.ndarray], loadings: np.ndarray) -> Curvature:
        """The average information (Gilmour, Thompson and Cullis, 1995), less what the dispersion takes up."""
        directions = self.roots.directions(roots, state.modes)[1] * (roots.slopes[:, None] / state.dispersion**0.5)
        average = algebra.products(directions, directions - state.system.solve(directions))
        through_coef = algebra.products(directions, loadings) / state.dispersion**0.5
        through_scale = algebra.products(directions, state.modes[None]) / (state.dispersion * self.df) ** 0.5
        average -= through_coef @ state.covariance @ through_coef.T + np.outer(through_scale, through_scale)
        return Curvature(average / 2 + self.roots.bend(roots, moments))
