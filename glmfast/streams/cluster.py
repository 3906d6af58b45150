"""A source on Dask: partitions are encoded once and stay where they are, and only sums come back."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from dask.delayed import delayed

from glmfast.data.chunk import Chunk
from glmfast.data.cost import sweep_cost
from glmfast.data.memory import MemorySource
from glmfast.data.source import Result, Source
from glmfast.data.tally import merge_tallies, tally
from glmfast.streams.collections import DaskTable
from glmfast.streams.scheduler import each
from glmfast.streams.source import (
    Change,
    Reader,
    StreamSource,
    apply_changes,
    check_fingerprint,
    fingerprint,
    keep_first,
    some_present_rows,
)
from glmfast.streams.table import Merge, Part, merge_fields

if TYPE_CHECKING:
    from glmfast.streams.frames import DaskFrame

Note = tuple[int, bytes]  # a partition's position and fingerprint
_PASS_COST, _TASK_COST = 1e7, 1e6  # nanoseconds of scheduling


class Held(NamedTuple):
    """An encoded partition."""

    chunk: Chunk | None
    index: Any  # type: ignore[assignment]  # of the rows kept
    fingerprint: np.ndarray
    rising: bool  # whether the partition's labels, if it has any, rise from each row to the next


def _hold(reader: Reader, part: Part) -> Held:
    chunk, index = reader.chunk(part), getattr(part.frame, "index", None)
    rising = index is None or (index.is_monotonic_increasing and index.is_unique)
    return Held(chunk, None if index is None else _kept_labels(chunk, index), _fingerprint_of(chunk), rising)


def _kept_labels(chunk: Chunk | None, index: Any) -> Any:
    return index[:0] if chunk is None else index if chunk.origin.kept is None else index[chunk.origin.kept]


def _fingerprint_of(chunk: Chunk | None) -> np.ndarray:
    return np.zeros(4) if chunk is None else MemorySource(chunk, 1).reduce(fingerprint)


def _fingerprint_again(reader: Reader, part: Part) -> np.ndarray:
    return _fingerprint_of(reader.chunk(part))


def _check_total(expected: np.ndarray, *found: np.ndarray) -> None:
    check_fingerprint(np.sum(found, axis=0), expected, "the table")


def _map_again(reader: Reader, task: Callable[[Chunk], Any], empty: np.ndarray, part: Part) -> tuple[np.ndarray, Any]:
    chunk = reader.chunk(part)
    return empty if chunk is None else MemorySource(chunk, 1).map_rows(task), _kept_labels(chunk, part.frame.index)


def _describe(k: int, held: Held) -> tuple[list[np.ndarray], bool, Any, Any, Chunk | None]:
    """A partition's fingerprint, `rising` and tally, a few rows that are present, and a few whatever their weights."""
    if held.chunk is None:
        return [held.fingerprint], held.rising, None, None, None
    layout = some_present_rows(held.chunk._replace(weights=None, freq_weights=None))
    totals = tuple(tally(MemorySource(held.chunk, 1)))
    return [held.fingerprint], held.rising, totals, some_present_rows(held.chunk), layout


def _rows_of(changes: Sequence[Change], note: Note, held: Held) -> MemorySource | None:
    """A partition that was lost with its worker is computed again, and must come out the same."""
    k, expected = note
    if held.fingerprint.tobytes() != expected:
        check_fingerprint(held.fingerprint, np.frombuffer(expected), f"partition {k}")
    return None if held.chunk is None else MemorySource(apply_changes(changes, held.chunk), threads=1)


def _reduce_held(changes: Sequence[Change], task: Callable[[Chunk], Any], merge: Merge, note: Note, held: Held) -> Any:
    return (source := _rows_of(changes, note, held)) and source.reduce(task, merge)


def _map_held(changes: Sequence[Change], task: Callable[[Chunk], Any], empty: Any, note: Note, held: Held) -> Any:
    source = _rows_of(changes, note, held)
    return empty if source is None else source.map_rows(task), held.index


def _thin(every: int, chunk: Chunk) -> Chunk:
    return chunk._replace(every=every)


class ClusterSource(StreamSource):
    """A task uses only the thread that Dask gives it. Only a pass that needs more columns reads the table again."""

    table: DaskTable

    def __init__(self, table: DaskTable, reader: Reader) -> None:
        self.parts = table.scheduler.persist(table.each(reader.names, partial(_hold, reader), seal=True))
        merge = partial(merge_fields, (operator.add, operator.and_, merge_tallies, keep_first, keep_first))
        self.expected, self.rising, totals, present, layout = table.scheduler.reduce(_describe, self.parts, merge)
        if layout is None:
            raise ValueError("There are no rows to fit: every partition is empty.")
        total = np.sum(self.expected, axis=0)
        super().__init__(table, reader, int(total[0]), present or layout, None, 1)
        self.known_tally, self.fingerprints[reader.names] = totals, total
        self.access_cost = (_PASS_COST + _TASK_COST * len(self.parts)) / self.n_rows
        self.notes = [(k, figures.tobytes()) for k, figures in enumerate(self.expected)]

    def reduce(
        self, task: Callable[[Chunk], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        job = partial(_reduce_held, self.changes, task, merge)
        return self.table.scheduler.reduce(job, self.parts, merge, self.notes)

    def map_rows(self, task: Callable[[Chunk], np.ndarray]) -> Any:
        example = task(self.sample)[..., :0]
        if example.ndim == 1 and not self.changes and not self.table.pairs_by_label(self.rising):
            return self._map_frame(task, example)
        parts = each(partial(_map_held, self.changes, task, example), self.parts, self.notes)
        return self.table.join(parts, [int(figures[0]) for figures in self.expected], example)

    def _map_frame(self, task: Callable[[Chunk], np.ndarray], example: np.ndarray) -> Any:
        """From the frame itself, once a reading of it has shown that it still has the fit's rows."""
        table, reader = cast("DaskFrame", self.table), self.reader
        found = table.each(reader.names, partial(_fingerprint_again, reader))
        unchanged = delayed(_check_total)(self.fingerprints[reader.names], *found)
        # Pandas cannot pair fewer rows with a fused partition, whose labels repeat. Reading every column prevents one.
        names = reader.names if reader.complete else None
        return table.map_labelled(names, partial(_map_again, reader, task, example), example, unchanged)

    def responses(self) -> Source:
        return self

    def thinned(self, every: int) -> Source | None:
        """A thinned pass is still a round trip, so it pays only when the arithmetic takes far longer."""
        if sweep_cost(self.sample.design).information < 4 * self.access_cost:
            return None
        return self._with_change(partial(_thin, every))
