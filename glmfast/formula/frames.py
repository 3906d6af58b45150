"""A data frame as the X of `glmfast.fit`: each column is a term, and none is parsed."""

from __future__ import annotations

from typing import Any

from glmfast.data.arguments import Arguments
from glmfast.data.arrays import check_names
from glmfast.data.inputs import make_chunk, per_row
from glmfast.data.memory import MemorySource
from glmfast.data.training import Training
from glmfast.formula.columns import Column
from glmfast.formula.groups import given_factors
from glmfast.formula.parsing import GroupTerm, Parsed, parse_atom
from glmfast.formula.recipe import Recipe
from glmfast.formula.scope import Scope
from glmfast.formula.tables import Table, TableRows
from glmfast.formula.training import TrainingTable, learn


def prepare_frame(X: Any, y: Any, arguments: Arguments) -> Training:
    """The training data of `glmfast.fit` for a table of numbers and factors."""
    intercept, names, threads = bool(arguments.intercept), arguments.names, arguments.threads
    table = Table(X, "X")
    given: dict[str, Any] = {key: per_row(values, table.n_rows, key) for key, values in arguments.per_row.items()}
    columns = table.columns(tuple(table.names), threads)
    for name, column in columns.items():
        if column.missing is not None:
            raise ValueError(
                f"Column {name!r} of X is missing in {column.missing.sum():,} of {table.n_rows:,} rows; the first is "
                f"row {column.missing.argmax()}. Fill them in, or use glmfast.glm, which drops such rows."
            )
    row_labels = table.labels.check({"y": y, **arguments.per_row})
    if not table.n_rows:
        raise ValueError("X has no rows.")
    atoms = tuple([parse_atom(name, True) for name in columns])
    factors: dict[str, Column] = {}
    if arguments.absorb is not None:
        factors, row_labels = given_factors(arguments.absorb, table.n_rows, row_labels)
        if shared := [name for name in factors if name in columns]:
            raise ValueError(f"{shared[0]!r} is both a column of X and a factor to absorb. Leave it out of X.")
    groups, columns = tuple(GroupTerm((parse_atom(name, True),)) for name in factors), columns | factors
    parsed = Parsed(atoms, tuple([(position,) for position in range(len(atoms))]), (), intercept, groups)
    inputs: dict[str, tuple[str, ...]] = {name: (name,) for name in columns}
    recipe = Recipe(None, (), parsed, inputs, Scope(), dict.fromkeys(given), arguments.all_levels)
    rows = TableRows(columns, table.n_rows, {key: Column("number", values) for key, values in given.items()})
    labels = None if names is None else check_names(names, len(atoms), intercept)
    encoder, interpreter, values = learn(recipe, rows, labels)
    source = MemorySource(make_chunk(encoder.design(interpreter, values), y, **given), threads)
    return Training(
        source, encoder, index=table.index, table=TrainingTable(table, rows), labels=row_labels, threads=threads
    )
