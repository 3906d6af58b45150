"""An evenly spread sample of bounded size, from rows whose number is not known in advance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glmfast.formula.columns import Column, code_type
from glmfast.formula.tables import TableRows
from glmfast.streams.table import SAMPLE_VALUES


def one_in(every: int, rows: TableRows) -> TableRows:
    """A row from each run of `every`, at irregular places so that no period in the data is missed."""
    places = np.arange(0, rows.n_rows, every)
    places += np.random.default_rng(rows.n_rows).integers(every, size=len(places))
    return rows.take(places[places < rows.n_rows])


def _joined(columns: Sequence[Column]) -> Column:
    if any(column.labels is None for column in columns):
        return columns[0]._replace(values=np.concatenate([column.decoded() for column in columns]), labels=None)
    codes: dict[Any, int] = {}
    lookups = [[codes.setdefault(label, len(codes)) for label in column.labels or ()] for column in columns]
    parts = [
        np.array(each, code_type(len(codes)))[column.values] for each, column in zip(lookups, columns, strict=True)
    ]
    return Column(columns[0].kind, np.concatenate(parts), None, list(codes))


class Sample(NamedTuple):
    """About one row in `every`."""

    lots: tuple[TableRows, ...]
    every: int

    def rows(self) -> TableRows:
        """All the lots as one."""
        lots = [lot for lot in self.lots if lot.n_rows] or self.lots[:1]
        columns = {name: _joined([lot.columns[name] for lot in lots]) for name in lots[0].columns}
        arguments = {key: _joined([lot.arguments[key] for lot in lots]) for key in lots[0].arguments}
        return TableRows(columns, sum(lot.n_rows for lot in lots), arguments)

    def _thinned(self, every: int) -> tuple[TableRows, ...]:
        return self.lots if every == self.every else (one_in(every // self.every, self.rows()),)

    def merge(self, other: Sample) -> Sample:
        """Both, halved if they are too many."""
        every = max(self.every, other.every)
        both = Sample(self._thinned(every) + other._thinned(every), every)
        if sum(lot.n_rows * (len(lot.columns) + len(lot.arguments)) for lot in both.lots) > SAMPLE_VALUES:
            return Sample(both._thinned(2 * every), 2 * every)
        return both
