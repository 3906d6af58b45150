"""Learning an encoder from a table that is in memory, and going back to its rows after the fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmfast.base.errors import listing
from glmfast.data.arguments import Arguments
from glmfast.data.memory import MemorySource
from glmfast.data.spelling import tidy
from glmfast.data.training import Training
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.evaluation import Interpreter, Value
from glmfast.formula.recipe import Recipe, recipe_for
from glmfast.formula.replay import replays
from glmfast.formula.survey import survey_of
from glmfast.formula.tables import Table, TableRows, by_position


def learn(
    recipe: Recipe, rows: TableRows, labels: Sequence[str] | None = None
) -> tuple[FormulaEncoder, Interpreter, dict[str, Value]]:
    """The encoder for `rows`, with the values computed on the way, so that none is computed twice."""
    interpreter = Interpreter(rows, recipe.scope, learning=True)
    survey, values = survey_of(recipe, interpreter)
    predictors = recipe.parsed.predictors
    values |= {atom.text: recipe.evaluate(interpreter, atom) for atom in predictors if atom.text not in values}
    unreplayable = tuple([atom.text for atom in predictors if not replays(recipe, atom, rows, values[atom.text])])
    # No later call evaluates the response, or anything at all if new rows cannot be encoded.
    needed = () if unreplayable else predictors
    return FormulaEncoder.from_survey(recipe, survey, unreplayable, labels, needed), interpreter, values


def prepare(formula: str, data: Any, arguments: Arguments) -> Training:
    """The training data for a formula and a table in memory."""
    table, threads = Table(data), arguments.threads
    recipe = recipe_for(formula, table, arguments)
    rows = recipe.read(table, arguments.per_row, threads)
    if not rows.n_rows:
        raise _no_rows(recipe, table)
    encoder, interpreter, values = learn(recipe, rows)
    return Training(
        MemorySource(encoder.chunk(interpreter, values), threads),
        encoder,
        encoder.response,
        table.index_of(rows.kept),
        table.n_rows - rows.n_rows,
        TrainingTable(table, rows),
        rows.labels,
        threads,
    )


def _no_rows(recipe: Recipe, table: Table) -> ValueError:
    if not table.n_rows:
        return ValueError("The table has no rows.")
    empty = [name for name in recipe.columns if (gaps := table.column(name).missing) is not None and gaps.all()]
    unnamed = [key for key, name in recipe.arguments.items() if name is None]
    cause = f"each lacks one of {listing([*recipe.columns, *unnamed])}"
    if empty:
        cause = f"{listing(empty)} has no value at all"
    return ValueError(f"All {table.n_rows:,} rows have a missing value: {cause}.")


class TrainingTable:
    """The rows that a fit kept, in the table's own variables. It refers to the caller's data, and is never saved."""

    def __init__(self, table: Table, rows: TableRows) -> None:
        self._table, self.rows = table, rows

    def column(self, name: str) -> np.ndarray:
        """Any column of the table over the kept rows. Labels come tidied, and missing values as None or NaN."""
        column = self.rows.columns[name] if name in self.rows.columns else self._table.column(name)
        if column.labels is not None:
            column = column._replace(labels=[tidy(label) for label in column.labels])
        if column.missing is None:
            return self._cut(column.decoded())
        values = np.full(len(column.values), np.nan if column.kind == "number" else None)
        values[~column.missing] = column.take(~column.missing).decoded()
        return self._cut(values)

    def kept(self, name: str) -> Column:
        """Any column of the table over the kept rows, as it was read."""
        if name in self.rows.columns:
            return self.rows.columns[name]
        column = self._table.column(name)
        missing = None if column.missing is None else self._cut(column.missing)
        return column._replace(values=self._cut(column.values), missing=missing)

    def codes(self, values: Any, name: str = "cluster") -> tuple[np.ndarray, Sequence[Any]]:
        """Integer codes over the kept rows, and the label of each code, from a column's name or from values.

        Values may be as long as the table or as the kept rows. Some codes may be unused. Missing values are refused.
        """
        if isinstance(values, str):
            column, name = self._table.column(values), values
        else:
            self.rows.labels.check({name: values})
            covers_kept = self.rows.kept is not None and len(values) == self.rows.n_rows
            column = by_position(values, name, self.rows.n_rows if covers_kept else self._table.n_rows)
        if column.missing is not None and (missing := self._cut(column.missing)).any():
            raise ValueError(
                f"{name} is missing in {np.count_nonzero(missing):,} of the fitted rows; the first is row "
                f"{self.rows.position(int(missing.argmax()))}. Fill those in, or fit without them."
            )
        column = column._replace(values=self._cut(column.values), missing=None).coded()
        assert column.labels is not None
        codes, labels = pd.factorize(np.fromiter(map(tidy, column.labels), object), use_na_sentinel=False)
        if len(labels) == len(codes):
            return column.values, column.labels
        return codes.astype(column.values.dtype)[column.values], labels.tolist()

    def _cut(self, values: np.ndarray) -> np.ndarray:
        return values if len(values) == self.rows.n_rows else values[self.rows.kept]
