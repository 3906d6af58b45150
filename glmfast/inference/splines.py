"""The curve of a spline or a polynomial term, as combinations of its coefficients."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from math import ceil, floor, log10
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import listing
from glmfast.data.basis import plain_basis
from glmfast.data.inputs import as_numbers
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.evaluation import Interpreter, Matrix, Value
from glmfast.formula.scope import is_smooth
from glmfast.formula.tables import TableRows

_MOST_VALUES = 16  # on a curve, by default
_WIDE_RATIO = 100  # positive values that span more are shown by their orders of magnitude


class Curve(NamedTuple):
    """A term's part of the linear predictor at some points."""

    levels: list[Any]  # a number, or for an interaction a text such as "age = 30, sex = male"
    multipliers: np.ndarray  # points x the design's columns
    variable: str | None  # None for an interaction


def round_values(low: float, high: float) -> np.ndarray:
    """A few round numbers that span a range from within."""
    if low == high:
        return np.array([low])
    if low > 0 and high > _WIDE_RATIO * low:
        decades = 10.0 ** np.arange(floor(log10(low)), ceil(log10(high)) + 1)
        choices = [np.outer(decades, steps).ravel() for steps in ((1, 2, 5), (1, 3), (1,))]
    else:
        steps = 10.0 ** floor(log10((high - low) / _MOST_VALUES)) * np.array([1, 2, 5, 10, 20])
        choices = [step * np.arange(floor(low / step), ceil(high / step) + 1) for step in steps]
    for choice in choices:
        values = np.array([float(f"{value:.15g}") for value in choice])  # 0.3, not 0.30000000000000004
        if len(values := values[(low <= values) & (values <= high)]) <= _MOST_VALUES:
            break
    return values


def _curved_atoms(encoder: FormulaEncoder) -> dict[str, tuple[str, ...]]:
    """The label of each smooth, and of each atom that makes several columns of one number, with the numbers' names."""
    curved = {}
    for label, atom, coding in zip(encoder.labels, encoder.recipe.parsed.atoms, encoder.codings, strict=True):
        names = encoder.recipe.inputs[atom.text]
        several = coding.levels is None and len(coding.full.suffixes) > 1 and atom.text not in encoder.unreplayable
        numeric = all(encoder.variables[name].kind == "number" for name in names)
        if several and numeric and (len(names) == 1 or is_smooth(atom, encoder.recipe.scope)):
            curved[label] = names
    return curved


def _shown_values(encoder: FormulaEncoder, name: str, given: Any) -> np.ndarray:
    variable = encoder.variables[name]
    usual = round_values(variable.low or 0.0, variable.high or 0.0)
    if given is None:
        return usual
    values = as_numbers(given, f"at[{name!r}]").astype(float)
    if values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"at[{name!r}] must be a finite number or a list of them, not {given!r}.")
    return np.unique(values if values.ndim else np.append(usual, values))


def _curve(
    encoder: FormulaEncoder, term: str, curved: Mapping[str, tuple[str, ...]], shown: Mapping[str, np.ndarray]
) -> Curve:
    """At each combination of the shown values and of the term's levels. Any other number in the term is 1."""
    own, codings = encoder.term_atoms[term], dict(zip(encoder.labels, encoder.codings, strict=True))
    factors = {label: coding.levels for label, coding in codings.items() if label in own and coding.levels}
    numbers = {name: shown[name].tolist() for label, names in curved.items() if label in own for name in names}
    axes = [*numbers.values(), *(range(len(levels)) for levels in factors.values())]
    points = np.array([point[::-1] for point in product(*axes[::-1])])
    n_points, codes = len(points), dict(zip(factors, points.T[len(numbers) :].astype(np.int32), strict=True))
    settings: dict[str, Value] = {}
    for (label, coding), atom in zip(codings.items(), encoder.recipe.parsed.atoms, strict=True):
        if coding.levels is not None:
            settings[atom.text] = Column(
                "categories", codes.get(label, np.zeros(n_points, np.int32)), None, coding.levels
            )
        elif label not in own or label not in curved:
            settings[atom.text] = Matrix(np.ones((n_points, len(coding.full.suffixes))), coding.full.suffixes)
    columns = {name: Column("number", values.copy()) for name, values in zip(numbers, points.T, strict=False)}
    design = encoder.without_levels().design(Interpreter(TableRows(columns, n_points), encoder.recipe.scope), settings)
    dense = rows.Rows(design, plain_basis(design.n_columns)).take(np.arange(n_points, dtype=np.int64))
    multipliers = np.where(np.isin(np.arange(design.n_columns), encoder.terms[term]), dense, 0.0)
    if len(own) == len(numbers) == 1:
        return Curve(numbers[curved[term][0]], multipliers, curved[term][0])
    texts = [[f"{name} = {value:.15g}" for value in column.values] for name, column in columns.items()]
    texts += [[f"{label} = {levels[code]}" for code in codes[label]] for label, levels in factors.items()]
    return Curve([", ".join(parts) for parts in zip(*texts, strict=True)], multipliers, None)


def curves(encoder: FormulaEncoder, at: Mapping[str, Any]) -> dict[str, Curve]:
    """Of each term that has a spline or a polynomial. `at` is as for `Fit.relativities`."""
    curved = _curved_atoms(encoder)
    variables = {name: None for names in curved.values() for name in names}
    if unknown := [name for name in at if name not in variables]:
        known = listing(variables) or "none"
        raise ValueError(f"at names {unknown[0]!r}, which is in no spline or polynomial. The model has {known} in one.")
    shown = {name: _shown_values(encoder, name, at.get(name)) for name in variables}
    widths = {
        label: len(coding.full.suffixes)
        for label, coding in zip(encoder.labels, encoder.codings, strict=True)
        if coding.levels is None
    }
    return {
        term: _curve(encoder, term, curved, shown)
        for term, atoms in encoder.term_atoms.items()
        if atoms & curved.keys() and all(widths.get(label, 1) == 1 for label in atoms - curved.keys())
    }
