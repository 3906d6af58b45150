"""A data frame as the X of `glmfast.fit`: each column is a term, and none is parsed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from glmfast.data.arrays import check_names
from glmfast.data.inputs import make_chunk, per_row
from glmfast.data.memory import MemorySource
from glmfast.data.training import Training
from glmfast.formula.columns import Column
from glmfast.formula.parsing import Parsed, parse_atom
from glmfast.formula.recipe import Recipe
from glmfast.formula.scope import Scope
from glmfast.formula.tables import Rows, Table
from glmfast.formula.training import TrainingTable, learn


def prepare_frame(
    X: Any,
    y: Any,
    intercept: bool,
    names: Sequence[str] | None,
    arguments: Mapping[str, Any],
    threads: int | None,
    all_levels: bool = False,
) -> Training:
    """The training data of `glmfast.fit` for a table of numbers and factors.

    `names` relabels the columns in the results, and `arguments` holds the weights, freq_weights, offset and exposure.
    With `all_levels`, factors have no base level.
    """
    table = Table(X, "X")
    given: dict[str, Any] = {
        key: per_row(values, table.n_rows, key) for key, values in arguments.items() if values is not None
    }
    columns = table.columns(tuple(table.names), threads)
    for name, column in columns.items():
        if column.missing is not None:
            raise ValueError(
                f"Column {name!r} of X is missing in {column.missing.sum():,} of {table.n_rows:,} rows; the first is "
                f"row {column.missing.argmax()}. Fill them in, or use glmfast.glm, which drops such rows."
            )
    row_labels = table.labels.check({"y": y, **arguments})
    if not table.n_rows:
        raise ValueError("X has no rows.")
    atoms = tuple([parse_atom(name, True) for name in columns])
    parsed = Parsed(atoms, tuple([(position,) for position in range(len(atoms))]), (), intercept)
    recipe = Recipe(None, (), parsed, {name: (name,) for name in columns}, Scope(), dict.fromkeys(given), all_levels)
    columns |= {f"{key}=": Column("number", values) for key, values in given.items()}
    rows = Rows(columns, table.n_rows)
    labels = None if names is None else check_names(names, len(atoms), intercept)
    encoder, interpreter, values = learn(recipe, rows, labels)
    source = MemorySource(make_chunk(encoder.design(interpreter, values), y, **given), threads)
    return Training(source, encoder, index=table.index, table=TrainingTable(table, rows), labels=row_labels)
