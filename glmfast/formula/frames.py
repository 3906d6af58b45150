"""A data frame as the X of `glmfast.fit`: each column is a term, and none is parsed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from glmfast.data.arrays import check_names
from glmfast.data.design import Design
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.parsing import Parsed, parse_atom
from glmfast.formula.recipe import Recipe
from glmfast.formula.scope import Scope
from glmfast.formula.tables import Rows, Table
from glmfast.formula.training import learn


def encode_frame(
    X: Any,
    intercept: bool,
    names: Sequence[str] | None = None,
    required: tuple[str, ...] = (),
    all_levels: bool = False,
) -> tuple[Design, FormulaEncoder, Any]:
    """The design of a table's numbers and factors, its encoder, and its pandas index if it has one.

    `names` relabels the columns in the results. `required` says which of "offset" and "exposure" new rows must come
    with. With `all_levels`, factors have no base level.
    """
    table = Table(X)
    columns = {name: table.column(name) for name in table.names}
    for name, column in columns.items():
        if column.missing is not None:
            raise ValueError(
                f"Column {name!r} of X is missing in {column.missing.sum():,} of {table.n_rows:,} rows; the first is "
                f"row {column.missing.argmax()}. Fill them in, or use glmfast.glm, which drops such rows."
            )
    if not table.n_rows:
        raise ValueError("X has no rows.")
    atoms = tuple([parse_atom(name, True) for name in columns])
    parsed = Parsed(atoms, tuple([(position,) for position in range(len(atoms))]), (), intercept)
    inputs = {name: (name,) for name in columns}
    recipe = Recipe(None, (), parsed, dict(inputs), Scope(), dict.fromkeys(required), all_levels)
    labels = None if names is None else check_names(names, len(atoms), intercept)
    encoder, interpreter, values = learn(recipe, Rows(columns, table.n_rows), labels)
    return encoder.design(interpreter, values), encoder, table.index
