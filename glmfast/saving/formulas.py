"""The encoder of a model fitted to a table, in a saved model."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from glmfast.base.errors import listing
from glmfast.data.spelling import tidy
from glmfast.formula.coding import Coding, ColumnSet
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.parsing import Atom, GroupTerm, OtherPart, Parsed, parse_atom, split_formula
from glmfast.formula.recipe import Recipe
from glmfast.formula.scope import Scope, foreign_parts, reached
from glmfast.formula.smooths import is_sound
from glmfast.formula.survey import Variable
from glmfast.formula.transforms import SMOOTHS
from glmfast.saving.schema import STATES, SavedAtom, SavedCoding, SavedColumns, SavedVariable, TableDesign
from glmfast.saving.validation import check_type, expect
from glmfast.saving.values import Refusal


def describe_table(encoder: FormulaEncoder) -> TableDesign:
    """The terms are saved as expanded, so that no later change in formulaic's algebra can move a column."""
    recipe, scope = encoder.recipe, encoder.recipe.scope
    encoder.require_replayable("saved")
    needed, forbidden = _code_in(recipe, scope)
    if forbidden:
        raise ValueError(
            f"The model cannot be saved: its formula has {listing(forbidden)}, and a saved formula may use only "
            "columns, arithmetic, built-in transforms and functions. Put that part in a function or in a column."
        )

    def atoms(group: Iterable[Atom]) -> tuple[SavedAtom, ...]:
        return tuple({"text": atom.text, "is_name": atom.is_name, "inputs": recipe.inputs[atom.text]} for atom in group)

    return {
        "kind": "table",
        "formula": recipe.formula,
        "intercept": recipe.parsed.intercept,
        "response": atoms(recipe.response),
        "outcomes": cast(Any, encoder.outcomes),
        "atoms": atoms(recipe.parsed.atoms),
        "labels": encoder.labels,
        "codings": tuple(map(_describe_coding, encoder.codings)),
        "terms": recipe.parsed.terms,
        "offsets": atoms(recipe.parsed.offsets),
        "groups": tuple(
            cast(Any, group._asdict() | {"factors": atoms(group.factors)}) for group in recipe.parsed.groups
        ),
        "parts": tuple(cast(Any, part._asdict()) for part in recipe.parsed.parts),
        "arguments": cast(Any, recipe.arguments),
        "variables": tuple(_describe_variable(variable.kept()) for variable in encoder.variables.values()),
        "constants": scope.values,
        "states": scope.states,
        "functions": tuple(needed),
        "all_levels": bool(recipe.all_levels),
        "exact_text": scope.exact_text,
    }


def restore_table(saved: TableDesign, functions: Mapping[str, Any], group_levels: Sequence[pd.Index]) -> FormulaEncoder:
    """The encoder that a valid file describes, with the caller's `functions`."""
    inputs: dict[str, tuple[str, ...]] = {}

    def atoms(group: tuple[SavedAtom, ...]) -> tuple[Atom, ...]:
        parsed = tuple(parse_atom(entry["text"], entry["is_name"], "factor" in saved["functions"]) for entry in group)
        inputs.update((atom.text, entry["inputs"]) for atom, entry in zip(parsed, group, strict=True))
        return parsed

    if lacking := [name for name in saved["functions"] if name not in functions]:
        entries = ", ".join(f"{name!r}: ..." for name in lacking)
        raise Refusal(
            f"The model's formula uses {listing(lacking)}, which a file does not hold. "
            f"Pass what it was fitted with: load(path, functions={{{entries}}})."
        )
    scope = Scope(saved["constants"], saved["states"], {name: functions[name] for name in saved["functions"]})
    groups = tuple(GroupTerm(**cast(Any, each | {"factors": atoms(each["factors"])})) for each in saved["groups"])
    parsed = Parsed(atoms(saved["atoms"]), saved["terms"], atoms(saved["offsets"]), saved["intercept"], groups)
    parsed = parsed._replace(parts=tuple(OtherPart(**part) for part in saved["parts"]))
    arguments = cast(Any, saved["arguments"])
    recipe = Recipe(saved["formula"], atoms(saved["response"]), parsed, inputs, scope, arguments, saved["all_levels"])
    if forbidden := _code_in(recipe, scope)[1]:
        raise Refusal(
            f"The file's formula has {listing(forbidden)}, which was not run. A saved formula may use only columns, "
            "arithmetic, the built-in transforms and functions that are passed to load()."
        )
    nodes = [node for atom in parsed.predictors for node in reached(atom.tree, inputs[atom.text], scope)]
    _check_states(nodes, scope)
    scope.exact_text = _holds_untidy_text(saved, nodes) if saved["exact_text"] is None else saved["exact_text"]
    variables = {entry["name"]: _restore_variable(entry) for entry in saved["variables"]}
    codings = [_restore_coding(entry) for entry in saved["codings"]]
    return FormulaEncoder(recipe, codings, variables, saved["outcomes"], (), saved["labels"], group_levels)


def _describe_coding(coding: Coding) -> SavedCoding:
    def columns(each: ColumnSet) -> SavedColumns:
        return {"suffixes": each.suffixes, "omitted": each.omitted, "table": each.table}

    reduced = None if coding.reduced is None else columns(coding.reduced)
    return {"full": columns(coding.full), "reduced": reduced, "levels": coding.levels, "base": coding.base}


def _restore_coding(saved: SavedCoding) -> Coding:
    def columns(each: SavedColumns) -> ColumnSet:
        return ColumnSet(each["suffixes"], each["omitted"], each["table"])

    reduced = None if saved["reduced"] is None else columns(saved["reduced"])
    return Coding(columns(saved["full"]), reduced, saved["levels"], saved["base"])


def _describe_variable(variable: Variable) -> SavedVariable:
    return {
        "name": variable.name,
        "kind": variable.kind,
        "levels": variable.levels,
        "base": variable.base,
        "low": variable.low,
        "high": variable.high,
        "unit": cast(Any, variable.unit),
    }


def _restore_variable(saved: SavedVariable) -> Variable:
    extent = saved["low"], saved["high"], saved["unit"]
    return Variable(saved["name"], saved["kind"], saved["levels"], saved["base"], *extent)


def _check_states(nodes: Iterable[Any], scope: Scope) -> None:
    """formulaic would learn whatever a state lacks from the rows to predict."""
    for node in nodes:
        name = node.func.path if hasattr(node, "func") and node.key not in scope.values else None
        if name in STATES and name not in scope.functions:
            place = f"design.states[{node.key!r}]"
            expect(node.key in scope.states, place)
            may_be_raw = name == "poly" and (len(node.args) > 2 or any(each.arg == "raw" for each in node.keywords))
            if not (may_be_raw and scope.states[node.key] == {}):
                check_type(scope.states[node.key], STATES[name], place)
            expect(name not in SMOOTHS or is_sound(scope.states[node.key], len(node.args)), place)


def _holds_untidy_text(saved: TableDesign, nodes: Iterable[Any]) -> bool:
    """Whether tidying could change the value that some condition had in a training row."""
    factors = [variable["levels"] for variable in saved["variables"] if variable["kind"] == "factor"]
    written = [node.value for node in nodes if isinstance(node, ast.Constant)]
    constants = [np.ravel(np.array(value, object)) for value in saved["constants"].values()]
    texts = [text for group in (*factors, written, *constants) if group is not None for text in group]
    return not all(factors) or any(isinstance(text, str) and tidy(text) != text for text in texts)


def _code_in(recipe: Recipe, scope: Scope) -> tuple[dict[str, None], list[str]]:
    """The caller's functions that prediction needs, and the parts of the formula that a file may not have."""
    atoms = {atom.text: atom for atom in recipe.parsed.predictors}
    parts = [part for atom in atoms.values() for part in foreign_parts(atom.tree, recipe.inputs[atom.text], scope)]
    needed = {part.path: None for part in parts if part.path in scope.functions}
    forbidden = [part.key for part in parts if part.path not in needed]
    words = () if recipe.formula is None else split_formula(recipe.formula).words
    if not any(isinstance(word, str) and "-" in word for word in words):
        # The text is only shown, never run; but it must not show a term that the model does not have.
        forbidden += [word.text for word in words if isinstance(word, Atom) and word.text not in atoms]
    return needed, forbidden
