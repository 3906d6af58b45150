"""Rows in this process's memory, shared among threads."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from math import ceil

import numpy as np

from glmfast._native import rows
from glmfast.base.threads import check_threads, reduce_in_order
from glmfast.data.chunk import Chunk
from glmfast.data.cost import sweep_cost
from glmfast.data.source import Result, Source

# Nanoseconds of work in a chunk: enough to be worth waking a thread, and little enough to share out evenly.
_LEAST_WORK, _MOST_WORK = 120e3, 1e6
_MOST_ROWS = 65_536  # keeps a task's per-row temporaries in cache
_MOST_WHOLE_WORK = 20e6  # the compiled loop cannot see Ctrl-C during a sweep


def _rows_per_chunk(chunk: Chunk) -> int:
    """It depends on the shape alone, so that the thread count never changes a bit of the result."""
    n_rows, cost = chunk.design.n_rows / chunk.every, sweep_cost(chunk.design)
    work = min(max(n_rows * cost.information / 8, _LEAST_WORK), _MOST_WORK, _MOST_ROWS * cost.information)
    count = int(n_rows * cost.information / max(work, 12 * cost.matrix))
    if count < 2:
        return max(chunk.design.n_rows, 1)
    count += count % 2
    return ceil(n_rows / count / rows.BLOCK_ROWS) * rows.BLOCK_ROWS * chunk.every


class MemorySource(Source):
    """One chunk of any size, cut up for `threads` threads (all CPUs by default)."""

    def __init__(self, chunk: Chunk, threads: int | None = None) -> None:
        design = chunk.design
        self.sample, self.threads, self.n_rows = chunk, check_threads(threads), design.n_rows
        self.chunks, self.whole = [chunk], chunk
        if design.n_rows * (design.n_columns + 10) ** 2 < 1e5:  # too small to be worth costing
            return
        size = _rows_per_chunk(chunk)
        if size < self.n_rows:
            self.chunks = [chunk.cut(start, start + size) for start in range(0, self.n_rows, size)]
        if size < self.n_rows or self.n_rows * sweep_cost(design).information > _MOST_WHOLE_WORK * chunk.every:
            self.whole = None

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
