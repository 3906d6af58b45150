"""A source that reads and encodes its rows again for each pass."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import require
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.memory import MemorySource
from glmfast.data.source import Result, Source
from glmfast.streams.table import Beside, LazyTable, Merge, Part, changed_data, either, merge_fields, no_fixed_order

Change = Callable[[Chunk], Chunk]
SAMPLE_ROWS = 256
_VALUES, _ORDER = slice(4), slice(4, None)  # of a fingerprint


class Reader(Protocol):
    """Turns parts into chunks. It pickles."""

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that it reads."""

    @property
    def complete(self) -> bool:
        """Whether it drops no row."""

    def chunk(self, part: Part) -> Chunk | None:
        """None if no row is left."""

    def responses(self) -> Reader:
        """A reader of the same rows that may leave the design's columns out."""


def fingerprint(chunk: Chunk, with_order: bool = False) -> np.ndarray:
    """Sums of squares that depend on every value, but on no order or division of the rows.

    `with_order` adds two last sums that do depend on the order.
    """
    p = chunk.design.n_columns
    mix = rows.Rows(chunk.design, plain_basis(p), chunk).predict(1 + np.sin(np.arange(p)) ** 2)
    for part in chunk.design.parts:
        mix += rows.Rows(part, plain_basis(part.n_columns)).predict(1 + np.cos(np.arange(part.n_columns)) ** 2)
    y = chunk.y
    with np.errstate(all="ignore"):
        if chunk.weights is not None or chunk.freq_weights is not None:
            weights = chunk.total_weights
            mix, y = np.where(weights != 0, mix * weights, 0), np.where(weights != 0, y * weights, 0)
        squares = np.einsum("i,i", mix, mix), np.einsum("i,i", y, y)
        figures = [len(y), *squares, sum(squares) + np.einsum("i,i", mix, y)]
        if with_order:
            places = chunk.origin.first + np.arange(1.0, len(y) + 1)
            figures += [np.einsum("i,i,i", places, values, values) for values in (mix, y)]
        return np.array(figures)


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    return np.allclose(found, expected, rtol=1e-11, atol=0, equal_nan=True)


def check_fingerprint(found: np.ndarray, expected: np.ndarray, place: str) -> None:
    if found[0] != expected[0]:
        raise changed_data(f"{place} had {expected[0]:,.0f} rows to fit, and now has {found[0]:,.0f}")
    if not _agree(found, expected):
        raise changed_data(f"{place} has other values")


def some_present_rows(chunk: Chunk) -> Chunk | None:
    """A copy of a few rows, from the first that is present."""
    present = chunk.present
    if present is not None and not present.any():
        return None
    start = 0 if present is None else int(present.argmax())
    few = chunk.cut(start, start + SAMPLE_ROWS)
    return copy.deepcopy(few._replace(origin=few.origin._replace(kept=None)))


def keep_first(first: Any, second: Any) -> Any:
    return first


def apply_changes(changes: Sequence[Change], chunk: Chunk) -> Chunk:
    for change in changes:
        chunk = change(chunk)
    return chunk


def _count(chunk: Chunk) -> np.ndarray:
    return np.array([chunk.design.n_rows])


def _visit(
    reader: Reader,
    changes: Sequence[Change],
    summarise: Callable[[Chunk], np.ndarray],
    task: Callable[[Chunk, Part], Any],
    part: Part,
) -> tuple[np.ndarray, Any] | None:
    if (chunk := reader.chunk(part)) is None:
        return None
    return summarise(chunk), task(apply_changes(changes, chunk), part)


def _on_chunk(task: Callable[[Chunk], Any], chunk: Chunk, part: Part) -> Any:
    return task(chunk)


def _column_name(key: str | Beside) -> str:
    return key.column if isinstance(key, Beside) else key


def _with_columns(names: Sequence[str | Beside], task: Callable[..., Any], chunk: Chunk, part: Part) -> Any:
    from glmfast.formula.tables import Table

    table, kept = Table(part.frame), chunk.origin.kept
    columns = {name: table.column(_column_name(name)) for name in names}
    if kept is not None:
        for name, column in columns.items():
            missing = None if column.missing is None or not column.missing[kept].any() else column.missing[kept]
            columns[name] = column.take(kept)._replace(missing=missing)
    return task(chunk, columns)


class StreamSource(Source):
    """`sample` holds one row in `every`, if that is given, or else a few that show the layout."""

    lazy = True

    def __init__(
        self, table: LazyTable, reader: Reader, n_rows: int, sample: Chunk, every: float | None, threads: int | None
    ) -> None:
        self.table, self.reader, self.n_rows, self.threads = table, reader, n_rows, threads
        self.sample, self.every = sample, every
        self.access_cost = 1e3  # decoding a row costs more than all but the widest X'WX
        self.changes: tuple[Change, ...] = ()
        self.fingerprints: dict[tuple[str, ...], np.ndarray] = {}  # by the columns read; shared with copies
        self.sorted_fingerprints: dict[tuple[str, ...], np.ndarray] = {}  # the same, for `in_fixed_order`
        self.reordered = table.unordered  # whether the rows are known to move from pass to pass
        self.needs_order = False  # whether that is an error

    def _pass(self, table: LazyTable, more: Sequence[str], task: Callable[[Chunk, Part], Any], merge: Merge) -> Any:
        names = self.reader.names
        summarise = _count if table.watchful else partial(fingerprint, with_order=not table.ordered)
        visit = partial(_visit, self.reader, self.changes, summarise, task)
        found = table.reduce(tuple(dict.fromkeys((*names, *more))), visit, partial(merge_fields, (operator.add, merge)))
        figures, result = found or (np.zeros(1), None)
        check_fingerprint(figures[:1], np.array([self.n_rows]), "the table")
        expected = self.fingerprints.setdefault(names, figures)
        check_fingerprint(figures[_VALUES], expected[_VALUES], "the table")
        if not _agree(figures[_ORDER], expected[_ORDER]):
            self.reordered = True
            if self.needs_order:
                raise no_fixed_order()
        return result

    def reduce(
        self, task: Callable[[Chunk], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        return self._pass(self.table, (), partial(_on_chunk, task), merge)

    def reduce_with_columns(self, names: Sequence[Any], task: Callable[..., Any], merge: Merge = operator.add) -> Any:
        """Like `reduce`, with ``task(chunk, columns)`` given these columns of the table over the chunk's rows.

        A Dask collection may stand for a name as the ids of clusters; its key is then a `Beside`.
        """
        from glmfast.formula.tables import Table

        keys = [name if isinstance(name, str) else Beside("cluster", k) for k, name in enumerate(names)]
        given = {key: values for key, values in zip(keys, names, strict=True) if isinstance(key, Beside)}
        if isinstance(self.table.empty, dict) and len(given) < len(keys):
            raise TypeError("A fit to arrays has no named columns. Pass the values as an array.")
        for key in keys:
            if isinstance(key, str):
                Table(self.table.empty).column(key)  # for its error
        table = self.table.beside(given) if given else self.table
        return self._pass(table, list(map(_column_name, keys)), partial(_with_columns, keys, task), merge)

    def sum_by_group(self, by: Sequence[Any], task: Callable[[Chunk, np.ndarray, int], np.ndarray]) -> np.ndarray:
        """Add up the rows of ``task(chunk, codes, n_groups)`` for each combination of ids that has a present row."""
        from glmfast.streams.groups import GroupSums, sums_of

        return self.reduce_with_columns(by, partial(sums_of, task), GroupSums.merge).settled().sums[0]

    def map_rows(self, task: Callable[[Chunk], np.ndarray]) -> Any:
        """One figure per row comes as a Series, indexed by the row's place in the whole table."""
        pandas = require("pandas", "formula")
        if self.reordered:
            raise no_fixed_order()
        values = np.concatenate(self._checking_order().reduce(lambda chunk: [task(chunk)]), axis=-1)
        if values.ndim > 1:
            return values
        return pandas.Series(values, self._places(), copy=False)

    def _places(self) -> np.ndarray | None:
        if self.reader.complete:
            return None

        def kept(part: Part) -> np.ndarray:
            chunk = self.reader.chunk(part)
            mask = None if chunk is None else chunk.origin.kept
            return np.full(len(part.frame), chunk is not None) if mask is None else mask

        return np.flatnonzero(self.table.map_rows(self.reader.names, kept))

    def _checking_order(self) -> Self:
        source = copy.copy(self)
        source.needs_order = True
        return source

    def in_fixed_order(self) -> Source:
        """Sorted by their values if they might move, since passes that agree so far prove nothing."""
        if self.table.ordered:
            return self
        source = self._checking_order()
        source.table, source.fingerprints = self.table.sorted(self.reader.names), self.sorted_fingerprints
        source.reordered = False
        return source

    def responses(self) -> Source:
        if self.changes:
            return self
        source = copy.copy(self)
        source.reader = self.reader.responses()
        return source

    def _with_change(self, change: Change) -> Self:
        source = copy.copy(self)
        source.changes, source.sample, source.known_tally = (*self.changes, change), change(self.sample), None
        return source

    def changed(self, change: Change) -> Self:
        source = self._with_change(change)
        if not source.sample.total_weights.any():  # columns are centred on the sample's present rows
            source.sample = source.reduce(some_present_rows, partial(either, keep_first)) or source.sample
            source.every = None
        return source

    def thinned(self, every: int) -> Source | None:
        """The sample, thinned further if need be, and weighted to stand for as many rows as were asked for."""
        if self.every is None:
            return None
        further = max(int(every / self.every), 1)
        repeats = np.full(self.sample.design.n_rows, self.every * further / every)
        repeats *= 1.0 if self.sample.freq_weights is None else self.sample.freq_weights
        return MemorySource(self.sample._replace(freq_weights=repeats, every=further), self.threads)
