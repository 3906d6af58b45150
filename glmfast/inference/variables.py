"""The original variables of a model of a table, beside the rows that were encoded from them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import listing
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoded
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.tables import Rows
from glmfast.results.estimates import DataChanged, Estimates

Columns = Mapping[str, Column]
_OFFSETS = "offset", "exposure"


def covariates(encoder: FormulaEncoder) -> list[str]:
    """The variables that some term reads, as against those of the offset alone."""
    return list(dict.fromkeys(name for names in encoder.term_variables.values() for name in names))


def offset_variables(encoder: Any) -> set[str]:
    """The variables that the offset or the exposure reads."""
    if (recipe := getattr(encoder, "recipe", None)) is None:
        return set()
    return {*recipe.variables_of(recipe.parsed.offsets), *filter(None, map(recipe.arguments.get, _OFFSETS))}


def without_absent(chunk: Chunk, columns: Columns) -> Columns:
    """An absent row may hold anything, so give it a present row's values."""
    if (present := chunk.present) is None:
        return columns
    stand_ins = np.where(present, np.arange(len(present)), present.argmax())
    return {name: column.take(stand_ins) for name, column in columns.items()}


def _check_unchanged(encoder: FormulaEncoder, params: np.ndarray, chunk: Chunk, columns: Columns) -> None:
    """The design holds a copy of a transformed column, so the deviance cannot show that the column has changed."""
    if encoder.unreplayable or not (present := chunk.total_weights > 0).any():
        return
    designs = chunk.design, encode(encoder, without_absent(chunk, columns), len(present)).design
    fitted, again = (rows.Rows(design, plain_basis(len(params))).predict(params)[present] for design in designs)
    if not np.abs(fitted - again).max() <= 1e-8 * np.abs(fitted).max():
        raise DataChanged


def _with_columns(fit: Estimates, task: Callable[[Chunk, Columns], Any], chunk: Chunk) -> Any:
    encoder: Any = fit._encoder
    columns = {name: fit._training.table.rows.columns[name].take(chunk.positions) for name in encoder.variables}
    _check_unchanged(encoder, fit._params, chunk, columns)
    return task(chunk, columns)


def reduce_with_columns(
    fit: Estimates, names: Collection[str], task: Callable[[Chunk, Columns], Any], merge: Any = operator.add
) -> Any:
    """Like `Source.reduce`, with these variables in each chunk's rows as the task's second argument."""
    source: Any = fit._own_rows()
    if fit._training.table is not None:
        return source.reduce(partial(_with_columns, fit, task), merge)
    if not hasattr(source, "reduce_with_columns"):
        raise ValueError(f"This needs the columns {listing(names)}, which the fit's source of rows cannot give again.")
    return source.reduce_with_columns(tuple(names), task, merge)


def at_level(level: Any, n_rows: int) -> Column:
    """A column with the same label in every row."""
    return Column("categories", np.zeros(n_rows, np.int8), None, (level,))


def encode(encoder: FormulaEncoder, columns: Columns, n_rows: int) -> Encoded:
    """The offset is only the part that these variables decide. A row outside a transform's domain gets NaN."""
    named: Any = encoder.recipe.arguments
    sources = {f"{key}=": columns[name] for key in _OFFSETS if (name := named.get(key)) in columns}
    return encoder.encode_rows(Rows({**columns, **sources}, n_rows), lenient=True)
