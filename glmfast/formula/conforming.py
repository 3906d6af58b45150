"""The columns of later rows, in the types and units that they had in the fit."""

from __future__ import annotations

from collections.abc import Mapping

from glmfast.formula.columns import Column
from glmfast.formula.dates import in_unit, unit_of
from glmfast.formula.levels import relabelled
from glmfast.formula.recipe import Recipe, as_numbers
from glmfast.formula.replay import counts_in_units
from glmfast.formula.survey import (
    Variable,
)
from glmfast.formula.tables import TableRows


def conformed(recipe: Recipe, variables: Mapping[str, Variable], rows: TableRows) -> TableRows:
    """Give each column the type that it had in the fit, where that can be done without a guess."""
    columns = dict(rows.columns)
    for name, variable in variables.items():
        column = columns[name]
        if variable.kind == "factor":
            if column.kind in ("number", "boolean") and variable.levels and isinstance(variable.levels[0], str):
                columns[name] = relabelled(column.coded(), variable.levels, name)
            elif column.kind == "declared":  # the order of the new table's categories has no say
                columns[name] = column._replace(kind="categories")
        elif column.labels is not None:
            columns[name] = Column("number", as_numbers(column, name, "the model"))
    return in_training_units(recipe, variables, rows._replace(columns=columns))


def in_training_units(recipe: Recipe, variables: Mapping[str, Variable], rows: TableRows) -> TableRows:
    """Give dates and durations the unit that they had in the fit, in which ``day.astype("int64")`` counts."""
    for name, variable in variables.items():
        if variable.unit is None or (column := rows.columns[name]).kind != "time":
            continue
        if unit_of(column.values) == variable.unit:
            continue
        values = in_unit(column.values, variable.unit)
        lost = values.astype(column.values.dtype) != column.values
        if not lost.any():
            rows = rows._replace(columns=rows.columns | {name: column._replace(values=values)})
        elif counts_in_units(recipe, rows, name, variable.unit):
            row = int(lost.argmax())
            raise ValueError(
                f"The formula counts {name} in the unit {variable.unit!r} of the fit, which cannot hold "
                f"{column.values[row]} in row {rows.position(row)}. Round or remove such values."
            )
    return rows
