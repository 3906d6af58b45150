"""The encoder of a model fitted to a table, in a saved model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from glmfast.errors import listing
from glmfast.formula.coding import Coding, ColumnSet
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.parsing import Atom, Parsed, parse_atom, split_formula
from glmfast.formula.recipe import Recipe
from glmfast.formula.scope import Scope, foreign_parts
from glmfast.formula.survey import Variable
from glmfast.saving.values import Refusal, expect, from_json, is_array, to_json

_RECORDS = {"coding": Coding, "columns": ColumnSet, "variable": Variable}


def encoder_to_json(encoder: FormulaEncoder) -> dict[str, Any]:
    """The terms are saved as expanded, so that no later change in formulaic's algebra can move a column."""
    recipe, scope = encoder.recipe, encoder.recipe.scope
    encoder.require_replayable("saved")
    needed, forbidden = _code_in(recipe, scope)
    if forbidden:
        raise ValueError(
            f"The model cannot be saved: its formula has {listing(forbidden)}, and a saved formula may use only "
            "columns, arithmetic, built-in transforms and functions. Put that part in a function or in a column."
        )

    def atoms(group: Iterable[Atom]) -> tuple[Any, ...]:
        return tuple((atom.text, atom.is_name, recipe.inputs[atom.text]) for atom in group)

    parts = {
        "formula": recipe.formula,
        "intercept": encoder.intercept,
        "response": atoms(recipe.response),
        "outcomes": encoder.outcomes,
        "atoms": atoms(recipe.parsed.atoms),
        "labels": encoder.labels,
        "codings": encoder.codings,
        "terms": recipe.parsed.terms,
        "offsets": atoms(recipe.parsed.offsets),
        "arguments": recipe.arguments,
        "variables": tuple(encoder.variables.values()),
        "constants": scope.values,
        "states": scope.states,
        "functions": tuple(needed),
    }
    return {"kind": "table"} | {key: to_json(value, _RECORDS) for key, value in parts.items()}


def encoder_from_json(saved: dict[str, Any], functions: Mapping[str, Any]) -> FormulaEncoder:
    parts = {key: from_json(value, _RECORDS) for key, value in saved.items()}
    inputs: dict[str, tuple[str, ...]] = {}

    def atoms(group: str) -> tuple[Atom, ...]:
        parsed = tuple(parse_atom(text, is_name) for text, is_name, _ in parts[group])
        inputs.update((atom.text, entry[2]) for atom, entry in zip(parsed, parts[group], strict=True))
        return parsed

    if lacking := [name for name in parts["functions"] if name not in functions]:
        entries = ", ".join(f"{name!r}: ..." for name in lacking)
        raise Refusal(
            f"The model's formula uses {listing(lacking)}, which a file does not hold. "
            f"Pass what it was fitted with: load(path, functions={{{entries}}})."
        )
    scope = Scope(parts["constants"], parts["states"], {name: functions[name] for name in parts["functions"]})
    parsed = Parsed(atoms("atoms"), parts["terms"], atoms("offsets"), bool(parts["intercept"]))
    recipe = Recipe(parts["formula"], atoms("response"), parsed, inputs, scope, parts["arguments"])
    if forbidden := _code_in(recipe, scope)[1]:
        raise Refusal(
            f"The file's formula has {listing(forbidden)}, which was not run. A saved formula may use only columns, "
            "arithmetic, the built-in transforms and functions that are passed to load()."
        )
    for coding in parts["codings"]:
        _check_coding(coding)
    variables = {variable.name: variable for variable in parts["variables"]}
    expect(set(variables) == set(recipe.variables_of((*parsed.atoms, *parsed.offsets))), "the variables")
    expect(len(parts["codings"]) == len(parts["labels"]) == len(parsed.atoms), "the codings")
    return FormulaEncoder(recipe, parts["codings"], variables, parts["outcomes"], (), parts["labels"])


def _code_in(recipe: Recipe, scope: Scope) -> tuple[dict[str, None], list[str]]:
    """The caller's functions that prediction needs, and the parts of the formula that a file may not have."""
    atoms = {atom.text: atom for atom in (*recipe.parsed.atoms, *recipe.parsed.offsets)}
    parts = [part for atom in atoms.values() for part in foreign_parts(atom.tree, recipe.inputs[atom.text], scope)]
    needed = {part.path: None for part in parts if part.path in scope.functions}
    forbidden = [part.key for part in parts if part.path not in needed]
    words = () if recipe.formula is None else split_formula(recipe.formula).words
    if not any(isinstance(word, str) and "-" in word for word in words):
        # The text is only shown, never run; but it must not show a term that the model does not have.
        forbidden += [word.text for word in words if isinstance(word, Atom) and word.text not in atoms]
    return needed, forbidden


def _check_coding(coding: Coding) -> None:
    if coding.levels is None:
        return
    n_levels = len(coding.levels)
    expect(0 <= coding.base < n_levels, "the levels")
    for columns in filter(None, (coding.full, coding.reduced)):
        width = len(columns.suffixes)
        if columns.table is None:
            expect(width == n_levels - (columns.omitted >= 0) and columns.omitted < n_levels, "the levels")
        else:
            expect(is_array(columns.table, np.float64, n_levels, width), "the contrasts")
