"""The passes that the linear algebra makes over a sorted panel, shared among threads."""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from glmfast.base.caching import cached
from glmfast.base.threads import reduce_in_order
from glmfast.effects.kernels import MOST_WIDTH, levels, padded_width

Result = TypeVar("Result")

LEAST_PART_ROWS, _MOST_PART_ROWS = 40_000, 1_000_000  # worth waking a thread for; soon over, for Ctrl-C
_ROWS_PER_SUM = 4  # each part has sums of its own for the rest's levels, which must not cost more than its rows
_USUAL_PARTS = 8


class Part(NamedTuple):
    """Some consecutive lead levels, and their rows."""

    levels: slice
    rows: slice
    kernel: levels.Levels


def _part_bounds(starts: np.ndarray, n_rest: int) -> np.ndarray:
    """The lead levels at which parts begin. They depend on the data alone, so threads never change a bit."""
    n_rows = int(starts[-1])
    count = min(n_rows // max(LEAST_PART_ROWS, _ROWS_PER_SUM * n_rest), max(_USUAL_PARTS, n_rows // _MOST_PART_ROWS))
    return np.unique(np.searchsorted(starts, np.linspace(0, n_rows, max(count - count % 2, 1) + 1)))


class Parts:
    """Which levels each sorted row has.

    `starts` has the first row of each lead level, and then the end. `codes` is rows x factors of the rest, whose levels
    are numbered in one sequence, and `sizes` counts each one's levels.
    """

    def __init__(self, starts: np.ndarray, codes: np.ndarray, sizes: tuple[int, ...], threads: int | None) -> None:
        self.starts, self.codes, self.sizes, self.threads = starts, codes, sizes, threads
        self.parts = [
            Part(slice(a, b), slice(starts[a], starts[b]), levels.Levels(starts[a : b + 1], codes, sum(sizes)))
            for a, b in pairwise(_part_bounds(starts, sum(sizes)).tolist())
        ]

    @cached
    def cells(self) -> tuple[np.ndarray, Parts] | None:
        """Where rows mostly repeat a pair of levels, as workers who stay do: each row's pair, and the pairs as rows."""
        if len(self.sizes) != 1 or len(self.codes) < LEAST_PART_ROWS:
            return None
        middle = self.parts[len(self.parts) // 2]
        starts = self.starts[middle.levels.start : middle.levels.stop + 1] - middle.rows.start
        if 2 * len(levels.merge_cells(starts, self.codes[middle.rows], self.sizes[0])[2]) > starts[-1]:
            return None
        of_rows, starts, codes = levels.merge_cells(self.starts, self.codes, self.sizes[0])
        return of_rows, Parts(starts, codes, self.sizes, self.threads)

    @cached
    def n_products(self) -> float:
        """No fewer than `Weighted.matrix` adds up."""
        met = np.minimum(np.diff(self.starts) * float(len(self.sizes)), sum(self.sizes))
        return float(np.einsum("l,l", met, met)) / 2 + self.codes.size * (len(self.sizes) + 5) / 2

    def reduce(self, task: Callable[[Part], Result], merge: Callable[[Result, Result], Any] = operator.add) -> Result:
        return reduce_in_order(task, self.parts, merge, self.threads)

    def each(self, task: Callable[[Part], None]) -> None:
        self.reduce(task, lambda *_: None)

    def lead_codes(self) -> np.ndarray:
        """The lead level of each row."""
        return np.arange(len(self.starts) - 1, dtype=np.int32).repeat(np.diff(self.starts))


class Summed(NamedTuple):
    """All that eliminating a lone factor needs of the rows."""

    sums: np.ndarray  # columns x levels: the weighted sum of each dense column

    @property
    def n_lead(self) -> int:
        return self.sums.shape[1]

    def centre_columns(self, reciprocals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Weighted.centre_columns`."""
        return self.sums * reciprocals, np.zeros((len(self.sums), 0))


class Weighted(NamedTuple):
    """Sorted rows with their working weights. `reciprocals` are always those of the lead's diagonal entries."""

    parts: Parts
    weights: np.ndarray
    columns: np.ndarray  # with spare ones, and a spare row
    n_columns: int

    @property
    def n_lead(self) -> int:
        return len(self.parts.starts) - 1

    def merged(self) -> Weighted:
        """Fewer rows, if there can be, with the same information about the effects. They have no dense columns."""
        if self.parts.cells is None:
            return self
        of_rows, cells = self.parts.cells
        weights = np.zeros(len(cells.codes))
        self.parts.each(lambda part: levels.add_by_code(of_rows[part.rows], self.weights[part.rows], weights))
        return Weighted(cells, weights, self.columns, 0)

    def project(
        self,
        reciprocals: np.ndarray,
        *,
        columns: np.ndarray | None = None,
        effects: np.ndarray | None = None,
        totals: np.ndarray | None = None,
        means: np.ndarray | None = None,
    ) -> np.ndarray:
        """One pass, as `Projection` in src/panel.pxd describes it. Effects with `means` to fill give no sums."""
        width = len(columns) if columns is not None else 1 if effects is None else effects.shape[1]
        summing = means is None or effects is None

        def of_part(part: Part) -> np.ndarray:
            added, out = (None if each is None else each[part.levels] for each in (totals, means))
            return part.kernel.project(
                self.weights, reciprocals[part.levels], width, columns, effects, added, out, summing
            )

        return self.parts.reduce(of_part, operator.iadd)

    def centre_columns(self, reciprocals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each dense column's means by lead level, and the weighted sums of what is left by the rest's levels."""
        means, sums = (np.empty((self.n_columns, size)) for size in (len(reciprocals), sum(self.parts.sizes)))
        for first in range(0, self.n_columns, MOST_WIDTH):
            width, count = padded_width(self.n_columns - first), min(self.n_columns - first, MOST_WIDTH)
            own = np.empty((len(reciprocals), width))
            left = self.project(reciprocals, columns=self.columns[first : first + width], means=own)
            means[first : first + count], sums[first : first + count] = own.T[:count], left.T[:count]
        return means, sums

    def _in_batches(self, effects: np.ndarray, one: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        if len(effects) == 1:
            return one(effects.T).T
        results = []
        for first in range(0, len(effects), MOST_WIDTH):
            batch = effects[first : first + MOST_WIDTH]
            padded = np.zeros((effects.shape[1], padded_width(len(batch))))
            padded[:, : len(batch)] = batch.T
            results.append(one(padded).T[: len(batch)])
        return np.ascontiguousarray(np.concatenate(results))

    def matrix(self, reciprocals: np.ndarray) -> np.ndarray:
        """The rest's information once the lead is eliminated."""
        half = self.parts.reduce(
            lambda part: part.kernel.reduced(self.weights, reciprocals[part.levels]), operator.iadd
        )
        whole = half + half.T
        np.fill_diagonal(whole, half.diagonal())
        return whole

    def product(self, reciprocals: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Each row of effects for the rest, times the rest's information once the lead is eliminated."""
        return self._in_batches(effects, lambda batch: self.project(reciprocals, effects=batch))

    def lead_means(self, reciprocals: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """For each row of effects for the rest, its means by lead level."""

        def one(batch: np.ndarray) -> np.ndarray:
            self.project(reciprocals, effects=batch, means=(means := np.empty((len(reciprocals), batch.shape[1]))))
            return means

        return self._in_batches(effects, one)

    def shared_weights(self, reciprocals: np.ndarray) -> np.ndarray:
        """What eliminating the lead takes from each diagonal entry of the rest."""
        return self.parts.reduce(lambda part: part.kernel.shared_weights(self.weights, reciprocals[part.levels]))
