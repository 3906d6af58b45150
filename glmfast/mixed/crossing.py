"""The pattern of the information of crossed or nested factors, once the leading factor is eliminated.

The other factors' effects fall into connected parts, each a dense block. Under nesting those are tiny.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from glmfast.base.errors import listing
from glmfast.mixed.kernel import algebra, kernel
from glmfast.mixed.layout import Layout

MOST_CROSSED = 5_000  # effects in one block, which takes 200 MB, and which a fit factors dozens of times
_LEAST_BLOCK = 64  # smaller parts share a block, to be worth a call from Python


def _parts(layout: Layout) -> np.ndarray:
    """The connected part of each effect after those of the leading factor."""
    factors = layout.factors
    if layout.n_effects - factors[0].stop <= 8 * _LEAST_BLOCK:
        return np.zeros(layout.n_effects - factors[0].stop, np.intp)
    from scipy.sparse import coo_array, csgraph

    firsts = np.cumsum([0, *(factor.n_levels for factor in factors)])
    with_leading = layout.meetings[: len(factors) - 1]  # every row has a leading level, so these connect all
    left = np.concatenate([meeting.left for meeting in with_leading])
    right = np.concatenate([meeting.right + first for meeting, first in zip(with_leading, firsts[1:], strict=False)])
    graph = coo_array((np.ones(len(left), bool), (left, right)), (firsts[-1],) * 2)
    parts = np.split(csgraph.connected_components(graph, directed=False)[1], firsts[1:-1])
    return np.concatenate([np.tile(own, factor.width) for own, factor in zip(parts[1:], factors[1:], strict=True)])


def _block_starts(layout: Layout, parts: np.ndarray) -> np.ndarray:
    sizes = np.bincount(parts)
    if sizes.max() > MOST_CROSSED:
        leading, *others = (factor.name for factor in layout.factors)
        raise ValueError(
            f"The random effects of {listing(others)} are too many to be crossed with those of {leading}: "
            f"{sizes.max():,} of them are linked by shared rows, and the limit is {MOST_CROSSED:,}. Merge rare levels, "
            "drop a slope, or absorb the factors as fixed effects, as in y ~ x | a + b."
        )
    starts = np.r_[0, sizes.cumsum()]
    return np.union1d(starts[np.unique(starts // _LEAST_BLOCK, return_index=True)[1]], starts[-1])


class Crossing:
    """Where the entries of the information go for elimination. Positions are in the layout's vector of entries."""

    def __init__(self, layout: Layout) -> None:
        self.layout, leading, parts = layout, layout.factors[0], _parts(layout)
        self.order = np.argsort(parts, kind="stable")  # of the other effects, in the dense blocks
        self.places = np.argsort(self.order)
        starts = _block_starts(layout, parts)
        sizes = np.diff(starts)
        firsts = np.r_[0, np.cumsum(sizes**2)]
        self.size = int(firsts[-1])
        self.blocks = [
            (slice(*own), slice(*held)) for own, held in zip(pairwise(starts), pairwise(firsts), strict=True)
        ]
        start, size, first = (np.repeat(each, sizes) for each in (starts[:-1], sizes, firsts[:-1]))
        dense_rows = first + (np.arange(len(parts)) - start) * size - start

        shared, others, dense = [], [], []
        same = [(np.arange(factor.n_levels),) * 2 for factor in layout.factors]
        for pair, (left, right) in zip(layout.pairs, same + [each[1:] for each in layout.meetings], strict=True):
            if pair.right == 0:
                continue
            entries = pair.first + np.arange(np.prod(pair.shape)).reshape(pair.shape)
            columns = self._places_of(pair.right, right)
            if pair.left == 0:
                shared.append((np.tile(left, len(columns)), columns.ravel(), entries.reshape(leading.width, -1)))
            else:
                own = self._places_of(pair.left, left)[:, None]
                others.append(entries.ravel())
                dense.append((dense_rows[np.maximum(own, columns)] + np.minimum(own, columns)).ravel())
        self.other_entries, self.dense_entries = np.concatenate(others), np.concatenate(dense)
        levels, columns, entries = (np.concatenate(each, axis=-1) for each in zip(*shared, strict=True))
        order = np.argsort(levels * len(parts) + columns, kind="stable")
        self.levels, self.shared_entries = levels[order].astype(np.int32), entries.take(order, axis=1)
        columns, level_starts = columns[order].astype(np.int32), np.bincount(levels + 1, minlength=leading.n_levels + 1)
        self.columns = kernel.Incidence([(columns, 0, None, None)], len(parts))
        self.elimination = algebra.Elimination(leading.width, level_starts.cumsum(), columns, dense_rows, self.size)

    def _places_of(self, position: int, levels: np.ndarray) -> np.ndarray:
        """Where the effects of some levels of a factor stand in the dense blocks, as columns x levels."""
        factor, n_leading = self.layout.factors[position], self.layout.factors[0].stop
        return self.places[factor.first - n_leading : factor.stop - n_leading].reshape(factor.width, -1)[:, levels]
