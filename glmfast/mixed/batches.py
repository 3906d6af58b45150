"""All the rows of a mixed model, shared out into batches, and the batches' results put together."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from math import ceil

import numpy as np

from glmfast._native.enums import Total, Want
from glmfast.base.threads import reduce_in_order
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Result, Source, add_fields
from glmfast.effects.taking import chunk_at
from glmfast.engine.sums import Request
from glmfast.mixed.batch import Batch, LevelSums, Point, merged_totals
from glmfast.mixed.layout import Layout

_LEAST_ROWS = 20_000  # in a batch, to be worth waking a thread
_MOST_ROWS = 1_500_000  # which bounds a task's temporaries, and the wait for Ctrl-C
_SORTED_ROWS = 50_000  # in a batch that has levels of its own, whose derivatives then stay in cache
_ROWS_PER_SUM = 2  # each batch has sums of its own for every level, which must cost less than its rows do


def _largest(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.maximum, first, second))


def _on_chunk(layout: Layout, basis: Basis, task: Callable[[Batch], Result], chunk: Chunk) -> Result:
    return task(Batch(layout, basis, chunk))


def _even_count(count: int) -> int:
    """Of batches. It depends on the data alone, so the threads never change a result."""
    return count // 2 * 2 or 1


def _batches_in_place(layout: Layout, basis: Basis, chunk: Chunk) -> list[Batch]:
    n_rows = chunk.design.n_rows
    most = max(2, n_rows // _MOST_ROWS, n_rows // (_ROWS_PER_SUM * (layout.n_effects + layout.n_entries)))
    size = ceil(n_rows / _even_count(min(n_rows // _LEAST_ROWS, most)))
    return [Batch(layout, basis, chunk.cut(start, start + size)) for start in range(0, n_rows, size)]


def rows_by_level(codes: np.ndarray, present: np.ndarray | None) -> np.ndarray:
    """A stable argsort of the present rows, by way of a plain sort, which is several times as quick."""
    shift = len(codes).bit_length()
    keys = np.left_shift(codes, shift, dtype=np.int64)
    keys |= np.arange(len(codes))
    keys = keys if present is None else keys[present]
    keys.sort()
    return np.bitwise_and(keys, (1 << shift) - 1, out=keys)


def _sorted_batches(layout: Layout, basis: Basis, chunk: Chunk, threads: int | None) -> list[Batch]:
    """Copies of the present rows, level by level."""
    factor = layout.factors[0]
    order = rows_by_level(codes := factor.codes(chunk), chunk.present)
    count = _even_count(min(len(order) // _LEAST_ROWS, max(2, len(order) // _SORTED_ROWS)))
    firsts = sorted({int(codes[order[k * len(order) // count]]) for k in range(count)})

    def batch(ends: tuple[int, int]) -> list[Batch]:
        start, stop = (bisect_left(order, end, key=codes.__getitem__) for end in ends)
        own = chunk_at(chunk, order[start:stop])
        for groups in own.design.groups:
            np.subtract(groups.codes, ends[0], out=groups.codes)
        return [Batch(layout, basis, own, slice(*ends))]

    return reduce_in_order(batch, list(pairwise([0, *firsts[1:], factor.n_levels])), operator.iadd, threads)


class Batches:
    """All the rows. Those in memory stay in their batches, and the others are put in new ones for each pass."""

    def __init__(
        self, source: Source, layout: Layout, basis: Basis, threads: int | None, report: Callable[[float], None] | None,
        sort: bool = False,
    ) -> None:  # fmt: skip
        """With `sort`, rows in memory that have a lone factor are copied into batches with levels of their own."""
        self.source, self.layout, self.basis, self.threads, self.report = source, layout, basis, threads, report
        self.sorted = sort and not source.lazy and len(layout.factors) == 1
        self.held: list[Batch] = []
        if self.sorted:
            self.held = _sorted_batches(layout, basis, source.sample, threads)
        elif not source.lazy:
            self.held = _batches_in_place(layout, basis, source.sample)
        self.extents = self.reduce(Batch.extents, _largest)

    def reduce(
        self, task: Callable[[Batch], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        """As `Source.reduce`, for what is not by level."""
        if self.held:
            return reduce_in_order(task, self.held, merge, self.threads)
        return self.source.reduce(partial(_on_chunk, self.layout, self.basis, task), merge)

    def each(self, task: Callable[[Batch], Result]) -> list[Result]:
        """The result for each batch in memory."""
        return self.reduce(lambda batch: [task(batch)], operator.iadd)

    def joined(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Sorted batches' own effects or entries, along the last axis, as those of all levels."""
        if len(parts) == 1:
            return parts[0]
        before, each = parts[0].shape[:-1], zip(parts, self.held, strict=True)
        blocks = [part.reshape(*before, -1, batch.layout.factors[0].n_levels) for part, batch in each]
        return np.concatenate(blocks, axis=-1).reshape(*before, -1)

    def level_sums(self, task: Callable[[Batch], np.ndarray]) -> np.ndarray:
        """For a task that gives a sum for each effect."""
        return self.joined(self.each(task)) if self.sorted else self.reduce(task)

    def sweep(self, point: Point, request: Request | None = None) -> LevelSums:
        """The sums at a point, by default with the observed information."""
        task = partial(Batch.sweep, point=point, request=request or Request(point.effects, Want.OBSERVED))
        if self.sorted and len(self.held) > 1:
            totals, scores, grams = zip(*self.each(task), strict=True)
            sums = LevelSums(reduce(merged_totals, totals), self.joined(scores), self.joined(grams))
        else:
            sums = self.reduce(task, LevelSums.merge)
        if self.report is not None:
            self.report(sums.totals[Total.DEVIANCE])
        return sums

    def fixed_information(self, point: Point) -> tuple[np.ndarray, ...]:
        """X' score, X'WX and X'WZ."""
        task = partial(Batch.fixed_information, point=point)
        if not self.sorted:
            return self.reduce(task, add_fields)
        scores, grams, shared = zip(*self.each(task), strict=True)
        return np.sum(scores, 0), np.sum(grams, 0), self.joined(shared)
