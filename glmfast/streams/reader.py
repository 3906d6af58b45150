"""From the parts of a table to complete rows, and from those to chunks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from sys import float_info
from typing import Any

import numpy as np

from glmfast.data.chunk import Chunk, Origin
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.libraries import read_column
from glmfast.formula.parsing import Atom
from glmfast.formula.recipe import Recipe
from glmfast.formula.tables import Table, TableRows
from glmfast.streams.table import Beside, Part

_PLAIN = frozenset({"double", "float", "int8", "int16", "int32", "int64"})


class _Batch(Table):
    """Takes Arrow's plain numbers straight to NumPy, since there are thousands of batches.

    With `loose`, a column's span says only that it is finite, which is a third of the work.
    """

    def __init__(self, frame: Any, loose: bool) -> None:
        self.frame, self.loose, self.n_rows = frame, loose, len(frame)

    @cached_property
    def table(self) -> Table:
        return Table(self.frame)

    def column(self, name: str) -> Column:
        if type(self.frame).__name__ == "RecordBatch":
            values = self.frame.column(name)
            if str(values.type) in _PLAIN and not values.null_count:
                values = values.to_numpy()
                with np.errstate(all="ignore"):
                    if self.loose and values.flags.aligned and np.isfinite(np.einsum("i->", values)):
                        return Column("number", values, span=(-float_info.max, float_info.max))
                return read_column(values, name)
        return self.table.column(name)


@dataclass(frozen=True)
class RowReader:
    """Reads the columns of a recipe. Once no row is known to be dropped, a pass may read fewer."""

    recipe: Recipe
    constants: dict[str, Any]  # per-row arguments but for Dask collections, which are `Beside` the table
    text: frozenset[str]  # the columns that hold text, even where they are read as codes
    factors: frozenset[str]  # those that hold categories, even where they are read as numbers
    complete: bool = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*self.recipe.columns, *(Beside(key).column for key in self._beside))

    @property
    def _beside(self) -> list[str]:
        return [key for key, name in self.recipe.arguments.items() if name is None and key not in self.constants]

    def rows(self, part: Part, loose: bool = False) -> TableRows:
        """The complete rows of a part."""
        rows = self.recipe.read(
            _Batch(part.frame, loose), self.constants | {key: part.frame[Beside(key).column] for key in self._beside}
        )
        if self.complete and rows.kept is not None:
            raise ValueError(f"The data have changed between passes: {part.label} now has missing values.")
        for name in self.text.intersection(rows.columns):
            rows.columns[name] = rows.columns[name]._replace(kind="text")
        for name in self.factors.intersection(rows.columns):
            rows.columns[name] = rows.columns[name].coded()
        return rows._replace(origin=Origin(part.skipped, rows.kept, part.label, skipped=part.skipped))

    def narrowed(self, atoms: Iterable[Atom]) -> RowReader:
        """A reader of the same rows, for the response, the per-row arguments and at least these atoms."""
        return replace(self, recipe=with_atoms(self.recipe, atoms)) if self.complete else self


def with_atoms(recipe: Recipe, atoms: Iterable[Atom]) -> Recipe:
    """A recipe that evaluates only some atoms, and has no terms."""
    return replace(recipe, parsed=recipe.parsed._replace(atoms=tuple(atoms), terms=(), groups=(), parts=()))


def response_encoder(recipe: Recipe, outcomes: Any) -> FormulaEncoder:
    """An encoder of all but the design."""
    return FormulaEncoder(with_atoms(recipe, ()), (), {}, outcomes)


@dataclass(frozen=True)
class FormulaReader:
    """Reads and encodes."""

    reader: RowReader
    encoder: FormulaEncoder
    n_columns: int

    @property
    def names(self) -> tuple[str, ...]:
        return self.reader.names

    @property
    def complete(self) -> bool:
        return self.reader.complete

    def chunk(self, part: Part) -> Chunk | None:
        rows = self.reader.rows(part, loose=True)
        if not rows.n_rows:
            return None
        chunk = self.encoder.encode_training(rows)
        return chunk._replace(design=chunk.design._replace(n_columns=self.n_columns))

    def responses(self) -> FormulaReader:
        if (reader := self.reader.narrowed(())).names == self.names:
            return self
        return FormulaReader(reader, response_encoder(self.encoder.recipe, self.encoder.outcomes), self.n_columns)
