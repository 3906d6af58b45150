"""The information of the standardised effects u, where the effects are b = L u: H = L' Z'WZ L + I."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glmfast._native import solver
from glmfast.base.caching import cached
from glmfast.mixed.crossing import Crossing
from glmfast.mixed.kernel import algebra, kernel
from glmfast.mixed.layout import Layout


def _are_sound(pivots: np.ndarray) -> bool:
    return bool(pivots.min() > 0 and pivots.max() < np.inf)


class System:
    """H, factored if it is `definite`. Vectors are as the layout has effects, and entries as it has Z'WZ."""

    def __init__(
        self,
        layout: Layout,
        crossing: Crossing | None,
        roots: Sequence[np.ndarray],
        gram: np.ndarray,
        precision: float = 1.0,
        ridge: np.ndarray | None = None,
    ) -> None:
        """`gram` is scaled by `precision`, and any `ridge` is added to the diagonal of H."""
        self.layout, self.crossing, self.roots = layout, crossing, roots
        algebra.mirror_blocks(layout, gram)
        entries = algebra.congruent(layout, roots, gram, True, precision)
        self.diagonal, self._leading = algebra.diagonal(layout, entries, 1, 1, ridge), layout.pairs[0].part(entries)
        self._pivots = algebra.invert(self._leading)
        self.definite = _are_sound(self._pivots)
        if crossing is not None and self.definite:
            self._eliminate(crossing, entries)

    def _eliminate(self, crossing: Crossing, entries: np.ndarray) -> None:
        leading, dense = self.layout.factors[0], np.zeros(crossing.size)
        dense[crossing.dense_entries] = entries[crossing.other_entries]
        self._multipliers = crossing.elimination.eliminate(self._leading, entries.take(crossing.shared_entries), dense)
        each = [(crossing.levels, j * leading.n_levels, row, None) for j, row in enumerate(self._multipliers)]
        self._shared = kernel.Incidence(each, leading.stop)
        self._blocks = [
            solver.Factorisation(dense[held].reshape(own.stop - own.start, -1), 0) for own, held in crossing.blocks
        ]
        self._pivots = np.concatenate([self._pivots, *(block.pivots for block in self._blocks)])
        self.definite = _are_sound(self._pivots)

    @property
    def log_determinant(self) -> float:
        return float(np.log(self._pivots).sum())

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """H^-1 times each vector along the last axis."""
        leading, crossing, out = self.layout.factors[0], self.crossing, algebra.leading_times(self._leading, vectors)
        if crossing is None:
            return out
        for given, found in zip(np.atleast_2d(np.ascontiguousarray(vectors)), np.atleast_2d(out), strict=True):
            rest = given[leading.stop :][crossing.order] - crossing.columns.sums(
                self._shared.times(given[: leading.stop])
            )
            for (own, _), block in zip(crossing.blocks, self._blocks, strict=True):
                rest[own] = block.solve(rest[own])
            found[: leading.stop] -= self._shared.sums(crossing.columns.times(rest))
            found[leading.stop :] = rest[crossing.places]
        return out

    @cached
    def inverse(self) -> np.ndarray:
        """The entries of H^-1 where Z'WZ has them."""
        if (crossing := self.crossing) is None:
            return self._leading.ravel()
        entries = np.empty(self.layout.n_entries)
        leading, dense = (
            self.layout.pairs[0].part(entries),
            np.concatenate([each.inverse().ravel() for each in self._blocks]),
        )
        leading[:] = self._leading
        entries[crossing.shared_entries] = crossing.elimination.complete(self._multipliers, dense, leading)
        entries[crossing.other_entries] = dense[crossing.dense_entries]
        return entries

    def covariance(self, roots: Sequence[np.ndarray]) -> np.ndarray:
        """The entries of the conditional covariance of the effects roots @ u."""
        return algebra.congruent(self.layout, roots, self.inverse)

    def half_covariance(self) -> np.ndarray:
        """The entries with which `Batch.pairs` gives half the conditional variance of each row's eta.

        Each entry off the diagonal stands for two.
        """
        entries = self.covariance(self.roots)
        algebra.diagonal(self.layout, entries, 0.5)
        return entries
