"""The information of the standardised effects u, where the effects are b = L u: H = L' Z'WZ L + I."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from glmfast._native import solver
from glmfast.mixed.crossing import Crossing
from glmfast.mixed.kernel import kernel
from glmfast.mixed.layout import Layout


def inner(first: np.ndarray, second: np.ndarray) -> float:
    """The product of two vectors. On long ones BLAS wakes its own threads, which take the cores from ours."""
    return float(np.einsum("i,i", first, second))


def _congruent(layout: Layout, matrices: Sequence[np.ndarray], entries: np.ndarray) -> np.ndarray:
    """Each block between its factors' matrices: left @ block @ right'."""
    out = np.empty(len(entries))
    for pair in layout.pairs:
        half = np.einsum("ij,jkn->ikn", matrices[pair.left], pair.part(entries))
        np.einsum("lk,ikn->iln", matrices[pair.right], half, out=pair.part(out))
    return out


def diagonal_of(layout: Layout, entries: np.ndarray) -> np.ndarray:
    """The diagonal of a matrix with the pattern of Z'WZ, as a vector of effects."""
    return np.concatenate([pair.part(entries).diagonal().T.ravel() for pair in layout.pairs[: len(layout.factors)]])


def mirror_blocks(layout: Layout, gram: np.ndarray) -> None:
    """Fill in the upper triangles of the factors' own blocks, which a sweep leaves out."""
    for factor, pair in zip(layout.factors, layout.pairs, strict=False):
        for j in range(1, factor.width):
            pair.part(gram)[:j, j] = pair.part(gram)[j, :j]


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
        own = list(zip(layout.factors, layout.pairs, strict=False))
        mirror_blocks(layout, gram)
        entries = _congruent(layout, [root.T * precision**0.5 for root in roots], gram)
        for factor, pair in own:
            pair.part(entries).reshape(-1, factor.n_levels)[:: factor.width + 1] += (
                1.0 if ridge is None else 1.0 + factor.part(ridge)
            )
        self.diagonal, self._leading = diagonal_of(layout, entries), layout.pairs[0].part(entries)
        self._pivots = kernel.invert(self._leading)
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

    @property
    def definite(self) -> bool:
        return bool(0 < self._pivots.min() <= self._pivots.max() < np.inf)

    @property
    def log_determinant(self) -> float:
        return float(np.log(self._pivots).sum())

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """H^-1 times each vector along the last axis."""
        leading, crossing, out = self.layout.factors[0], self.crossing, np.empty(vectors.shape)
        np.einsum("ijn,...jn->...in", self._leading, leading.part(vectors), out=leading.part(out))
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

    @cached_property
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

    def shrinkage(self) -> list[np.ndarray]:
        """For each factor, the sum over its levels of I less their block of H^-1."""
        own = zip(self.layout.factors, self.layout.pairs, strict=False)
        return [(np.eye(factor.width)[:, :, None] - pair.part(self.inverse)).sum(axis=2) for factor, pair in own]

    def covariance(self, roots: Sequence[np.ndarray]) -> np.ndarray:
        """The entries of the conditional covariance of the effects roots @ u."""
        return _congruent(self.layout, roots, self.inverse)

    def half_covariance(self) -> np.ndarray:
        """The entries with which `Batch.pairs` gives half the conditional variance of each row's eta.

        Each entry off the diagonal stands for two.
        """
        entries = self.covariance(self.roots)
        for factor, pair in zip(self.layout.factors, self.layout.pairs, strict=False):
            pair.part(entries).reshape(-1, factor.n_levels)[:: factor.width + 1] /= 2
        return entries
