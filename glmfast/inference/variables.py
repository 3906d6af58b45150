"""The original variables of a model of a table, beside the rows that were encoded from them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoded
from glmfast.errors import listing
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.tables import Rows
from glmfast.results.estimates import Estimates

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


def _with_columns(columns: Columns, task: Callable[[Chunk, Columns], Any], chunk: Chunk) -> Any:
    return task(chunk, {name: column.take(chunk.positions) for name, column in columns.items()})


def reduce_with_columns(
    fit: Estimates, names: Collection[str], task: Callable[[Chunk, Columns], Any], merge: Any = operator.add
) -> Any:
    """Like `Source.reduce`, with these variables in each chunk's rows as the task's second argument."""
    source: Any = fit._own_rows()
    if (table := fit._training.table) is not None:
        return source.reduce(partial(_with_columns, {name: table.rows.columns[name] for name in names}, task), merge)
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
