"""Learning an encoder from a table that is in memory, and going back to its rows after the fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from glmfast.data.encoder import Encoded
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.evaluation import Interpreter, Value
from glmfast.formula.recipe import Recipe
from glmfast.formula.replay import replays
from glmfast.formula.survey import survey_of
from glmfast.formula.tables import Rows, Table, no_such_column


def learn(
    recipe: Recipe, rows: Rows, labels: Sequence[str] | None = None
) -> tuple[FormulaEncoder, Interpreter, dict[str, Value]]:
    """The encoder for `rows`, with the values computed on the way, so that none is computed twice."""
    interpreter = Interpreter(rows, recipe.scope, learning=True)
    survey, values = survey_of(recipe, interpreter)
    values |= {atom.text: recipe.evaluate(interpreter, atom) for atom in recipe.parsed.offsets}
    predictors = (*recipe.parsed.atoms, *recipe.parsed.offsets)
    unreplayable = tuple([atom.text for atom in predictors if not replays(recipe, atom, rows, values[atom.text])])
    return FormulaEncoder.from_survey(recipe, survey, unreplayable, labels), interpreter, values


class TrainingTable:
    """The rows that a fit kept, in the table's own variables. It refers to the caller's data, and is never saved."""

    def __init__(self, table: Table, rows: Rows, encoder: FormulaEncoder) -> None:
        self._table, self._rows, self._encoder = table, rows, encoder
        self.n_rows = rows.n_rows
        self.kept = rows.kept  # a mask over the table's rows, or None if all were kept

    def column(self, name: str) -> np.ndarray:
        """Any column of the table over the kept rows. Labels come as objects, and missing values as None or NaN."""
        if name in self._rows.columns:
            return self._rows.columns[name].decoded()
        column = self._table.column(name)
        if column.missing is None:
            return self.cut(column.decoded())
        values = np.full(len(column.values), np.nan if column.kind == "number" else None)
        values[~column.missing] = column.take(~column.missing).decoded()
        return self.cut(values)

    def codes(self, values: Any, name: str = "cluster") -> tuple[np.ndarray, Sequence[Any]]:
        """Integer codes over the kept rows, and the label of each code, from a column's name or from values.

        Values may be as long as the table or as the kept rows. Some codes may be unused. Missing values are refused.
        """
        if isinstance(values, str):
            column, name = self._table.column(values), values
        elif self.kept is not None and len(values) == self.n_rows:
            column = Table({name: values}).column(name)
        else:
            column = self._table.aligned(values, name)
        if column.missing is not None and (missing := self.cut(column.missing, name)).any():
            raise ValueError(
                f"{name} is missing in {np.count_nonzero(missing):,} of the fitted rows; the first is row "
                f"{self._rows.position(int(missing.argmax()))}. Fill those in, or fit without them."
            )
        column = column._replace(values=self.cut(column.values, name), missing=None).coded()
        assert column.labels is not None
        return column.values, column.labels

    def cut(self, values: Any, name: str = "The array") -> np.ndarray:
        """Cut an array as long as the table to the kept rows. One as long as the kept rows is left as it is."""
        values = np.asarray(values)
        if len(values) == self.n_rows:
            return values  # type: ignore[no-any-return]
        if len(values) != self._table.n_rows:
            raise ValueError(f"{name} has {len(values):,} values, but the table has {self._table.n_rows:,} rows.")
        return values[self.kept]  # type: ignore[no-any-return]

    def encode(
        self, start: int = 0, stop: int | None = None, replace: Mapping[str, Any] | None = None, lenient: bool = False
    ) -> Encoded:
        """Encode kept rows `start` to `stop` again, with their offsets and exposure.

        `replace` gives some variables other values: one for all, or one for each of those rows. If the offset or
        exposure is a replaced column, it changes too. With `lenient`, a row outside the domain of a transform has a
        NaN predictor, in place of an error.
        """
        rows = self._rows.take(slice(start, stop))
        frame = Table({"": range(rows.n_rows), **(replace or {})})
        for name in replace or ():
            keys = [f"{key}=" for key, column in self._encoder.recipe.arguments.items() if column == name]
            if name not in self._encoder.variables and not keys:
                raise no_such_column(name, self._encoder.variables, "The model has no variable")
            column = frame.column(name)
            if column.missing is not None:
                raise ValueError(f"The values that replace {name} include missing ones.")
            rows.columns.update(dict.fromkeys([name, *keys], column))
        return self._encoder.encode_rows(rows, lenient=lenient)
