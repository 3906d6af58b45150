"""Rows in this process's memory, shared among threads."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from math import ceil

import numpy as np

from glmfast._native import rows
from glmfast.base.caching import cached
from glmfast.base.threads import check_threads, reduce_in_order
from glmfast.data.chunk import Chunk
from glmfast.data.cost import Cost, sweep_cost
from glmfast.data.source import Brief, Result, Source

# Nanoseconds of work in a chunk: enough to be worth waking a thread, and little enough to share out evenly.
_LEAST_WORK, _MOST_WORK = 120e3, 1e6
_MOST_ROWS = 65_536  # keeps a task's per-row temporaries in cache
_MOST_BRIEF_WORK = 20e6  # the compiled loop cannot see Ctrl-C during a sweep
_LEAST_SHARED_WORK, _PART_WORK, _MOST_PARTS = 12e3, 25e3, 16


def _repaying_work(total: float, cost: Cost) -> float:
    """The work that repays clearing and merging an X'WX: many times as much, if that leaves enough to share out."""
    return max(12 * cost.matrix, min(80 * cost.matrix, total / 8, _MOST_BRIEF_WORK), 1)


def _rows_per_chunk(chunk: Chunk, cost: Cost) -> int:
    """It depends on the shape alone, so that the thread count never changes a bit of the result."""
    n_rows = chunk.design.n_rows / chunk.every
    work = min(max(n_rows * cost.information / 8, _LEAST_WORK), _MOST_WORK, _MOST_ROWS * cost.information)
    count = int(n_rows * cost.information / max(work, _repaying_work(n_rows * cost.information, cost)))
    if count < 2:
        return max(chunk.design.n_rows, 1)
    count += count % 2
    return ceil(n_rows / count / rows.BLOCK_ROWS) * rows.BLOCK_ROWS * chunk.every


def _as_brief(chunk: Chunk, cost: Cost, threads: int | None) -> Brief | None:
    """The parts, too, depend on the shape alone."""
    work = chunk.design.n_rows / chunk.every * cost.information
    wanted = max(work / _PART_WORK, 2 * (work > _LEAST_SHARED_WORK))
    count = int(min(wanted, work / _repaying_work(work, cost), _MOST_PARTS))
    return Brief(chunk, max(count - count % 2, 1), threads) if work <= _MOST_BRIEF_WORK else None


class MemorySource(Source):
    """One chunk of any size, cut up for `threads` threads (all CPUs by default)."""

    def __init__(self, chunk: Chunk, threads: int | None = None) -> None:
        design = chunk.design
        self.sample, self.threads, self.n_rows = chunk, check_threads(threads), design.n_rows
        if design.n_rows * (design.n_columns + 10) ** 2 < 1e5:  # too small to be worth costing
            self.chunks, self.whole, self.brief = [chunk], chunk, Brief(chunk)
            return
        cost = sweep_cost(design)
        self.brief, self._size = _as_brief(chunk, cost, threads), _rows_per_chunk(chunk, cost)
        self.whole = chunk if self.brief and self._size >= self.n_rows else None

    @cached
    def chunks(self) -> list[Chunk]:
        starts = range(0, self.n_rows, self._size)
        return [self.sample.cut(start, start + self._size) for start in starts] if len(starts) > 1 else [self.sample]

    def reduce(
        self, task: Callable[[Chunk], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        return reduce_in_order(task, self.chunks, merge, self.threads)

    def map_rows(self, task: Callable[[Chunk], np.ndarray]) -> np.ndarray:
        if len(self.chunks) == 1:
            return task(self.chunks[0])
        outputs: dict[int, np.ndarray] = {}

        def fill(chunk: Chunk) -> int:
            part, start = task(chunk), chunk.origin.first - self.chunks[0].origin.first
            if not outputs:
                outputs.setdefault(0, np.empty((*part.shape[:-1], self.n_rows), part.dtype))
            outputs[0][..., start : start + chunk.design.n_rows] = part
            return 0

        self.reduce(fill)
        return outputs[0]

    def changed(self, change: Callable[[Chunk], Chunk]) -> MemorySource:
        return self._holding(self.reduce(lambda chunk: [change(chunk)]))

    def thinned(self, every: int) -> MemorySource:
        if self.sample.design.n_rows == self.n_rows:
            return MemorySource(self.sample._replace(every=every), self.threads)
        return self._holding([chunk._replace(every=every) for chunk in self.chunks])

    def _holding(self, chunks: list[Chunk]) -> MemorySource:
        source = copy.copy(self)
        source.chunks, source.whole = chunks, None if self.whole is None else chunks[0]
        source.brief = self.brief._replace(chunk=chunks[0]) if self.brief and self.whole else None
        # Columns are centred on the sample's present rows, so it should have some.
        source.sample = max(chunks, key=lambda chunk: np.count_nonzero(chunk.cut(0, 4096).total_weights))
        return source


def changed_whole(source: Source, change: Callable[[Chunk], Chunk]) -> Source:
    """As `Source.changed`, but rows in memory stay one chunk, for the passes that take them all at once."""
    return (
        MemorySource(change(source.sample), source.threads)
        if isinstance(source, MemorySource)
        else source.changed(change)
    )
