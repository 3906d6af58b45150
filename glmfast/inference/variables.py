"""The original variables of a model of a table, beside the rows that were encoded from them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.source import Result
from glmfast.fitted.record import DataChanged, Fitted
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.groups import Coded
from glmfast.formula.survey import Variable
from glmfast.formula.tables import TableRows
from glmfast.formula.training import TrainingTable
from glmfast.streams.source import StreamSource

Columns = Mapping[str, Column]
_OFFSETS = "offset", "exposure"


def formula_encoder(fit: Fitted) -> FormulaEncoder:
    """The encoder of a fit that is known to be of a table."""
    assert isinstance(fit.encoder, FormulaEncoder)
    return fit.encoder


def covariates(encoder: Encoder) -> list[str]:
    """The variables that some term reads, as against those of the offset alone."""
    if not isinstance(encoder, FormulaEncoder):
        return list(encoder.terms)
    parts = encoder, *encoder.part_encoders.values()
    return list(dict.fromkeys(name for each in parts for names in each.term_variables.values() for name in names))


def variables_of(encoder: Encoder) -> dict[str, Variable]:
    """Each variable that can be given another value, with the columns of the offset and the exposure."""
    if not isinstance(encoder, FormulaEncoder):
        return {name: Variable(name, "number") for name in encoder.terms}
    named = filter(None, map(encoder.arguments.get, _OFFSETS))
    return {name: Variable(name, "number") for name in named} | encoder.variables


def offset_variables(encoder: Encoder) -> set[str]:
    """The variables that the offset or the exposure reads."""
    if not isinstance(encoder, FormulaEncoder):
        return set()
    recipe = encoder.recipe
    return {*recipe.variables_of(recipe.parsed.offsets), *filter(None, map(recipe.arguments.get, _OFFSETS))}


def _stand_ins(present: np.ndarray) -> np.ndarray:
    return np.where(present, np.arange(len(present)), present.argmax())


def without_absent(chunk: Chunk, columns: Columns) -> Columns:
    """An absent row may hold anything, so give it a present row's values."""
    if (present := chunk.present) is None:
        return columns
    stand_ins = _stand_ins(present)
    return {name: column.take(stand_ins) for name, column in columns.items()}


def fitted_codes(encoder: FormulaEncoder, chunk: Chunk, changed: Collection[str] = ()) -> dict[str, Coded]:
    """Those of the groupings that read no `changed` variable, as `without_absent` would give them."""
    recipe, present = encoder.recipe, chunk.present
    return {
        term.name: Coded(own.codes if present is None else own.codes[_stand_ins(present)], grouping.levels)
        for term, grouping, own in zip(recipe.parsed.groups, encoder.groupings, chunk.design.groups, strict=True)
        if set(changed).isdisjoint(recipe.variables_of(term.factors))
    }


def _check_unchanged(encoder: FormulaEncoder, params: np.ndarray, chunk: Chunk, columns: Columns) -> None:
    """The design holds a copy of a transformed column, so the deviance cannot show that the column has changed."""
    if encoder.unreplayable or not (present := chunk.total_weights > 0).any():
        return
    params = params[: chunk.design.n_columns]  # with several predictors, any of their coefficients will serve
    encoded = encode(encoder, without_absent(chunk, columns), len(present), fitted_codes(encoder, chunk))
    designs = chunk.design, encoded.design
    fitted, again = (rows.Rows(design, plain_basis(len(params))).predict(params)[present] for design in designs)
    if not np.abs(fitted - again).max() <= 1e-8 * np.abs(fitted).max():
        raise DataChanged


def _part_of(column: Column, positions: slice) -> Column:
    return column.take(positions)._replace(missing=None if column.missing is None else column.missing[positions])


def _with_columns(fit: Fitted, whole: Columns, task: Callable[[Chunk, Columns], Result], chunk: Chunk) -> Result:
    encoder = formula_encoder(fit)
    columns = {name: _part_of(column, chunk.positions) for name, column in whole.items()}
    _check_unchanged(encoder, fit.params, chunk, columns)
    return task(chunk, columns)


def reduce_with_columns(
    fit: Fitted,
    names: Collection[str],
    task: Callable[[Chunk, Columns], Result],
    merge: Callable[[Result, Result], Result] = operator.add,
) -> Result:
    """Like `Source.reduce`, with these columns of the table in each chunk's rows as the task's second argument."""
    source, table = fit.checked_rows(), fit.require_training().table
    if isinstance(source, StreamSource):
        return source.reduce_with_columns(tuple(names), task, merge)
    assert isinstance(table, TrainingTable)
    whole = {name: table.kept(name) for name in (*formula_encoder(fit).variables, *names)}
    return source.reduce(partial(_with_columns, fit, whole, task), merge)


def constant(variable: Variable, value: Any, n_rows: int) -> Column:
    """A column with the same value of a variable in every row."""
    if variable.kind == "number":
        return Column("number", np.full(n_rows, float(value)))
    return Column("categories", np.zeros(n_rows, np.int8), None, (value,))


def encode(encoder: FormulaEncoder, columns: Columns, n_rows: int, coded: Mapping[str, Coded] | None = None) -> Encoded:
    """The offset is only the part that these variables decide. A row outside a transform's domain gets NaN."""
    arguments = {key: columns[name] for key in _OFFSETS if (name := encoder.arguments.get(key)) and name in columns}
    return encoder.encode_rows(TableRows(dict(columns), n_rows, arguments), lenient=True, coded=coded)
