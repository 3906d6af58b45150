"""A formula tied to a table's columns, and the reading of one batch of training rows."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmfast.data.arguments import Arguments
from glmfast.formula.columns import Column
from glmfast.formula.evaluation import Interpreter, Value
from glmfast.formula.groups import Coded, coded
from glmfast.formula.levels import refuse_text
from glmfast.formula.parsing import (
    Atom,
    GroupTerm,
    Parsed,
    parse_atom,
    parse_terms,
    split_formula,
    whole_formula,
    with_part,
)
from glmfast.formula.scope import Scope, bind, caller_context, reached
from glmfast.formula.syntax import called
from glmfast.formula.tables import Table, TableRows, complete_rows


@dataclass(frozen=True)
class Recipe:
    """What to compute from which columns. It holds no rows, and it pickles."""

    formula: str | None
    response: tuple[Atom, ...]
    parsed: Parsed
    inputs: dict[str, tuple[str, ...]]  # the columns that each atom reads, by the atom's text
    scope: Scope
    arguments: dict[str, str | None]  # weights, offset and so on: a column's name, or None for the caller's array
    all_levels: bool = False
    complete: tuple[str, ...] = ()  # as in `Arguments`
    categories: bool = False  # whether a response of labels may have any number of them

    def variables_of(self, atoms: Iterable[Atom]) -> dict[str, None]:
        """The columns that some atoms read, in order."""
        return {name: None for atom in atoms for name in self.inputs[atom.text]}

    @property
    def atoms(self) -> tuple[Atom, ...]:
        """Every atom that a fit evaluates."""
        return (*self.response, *self.parsed.predictors)

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that a fit reads."""
        named = dict.fromkeys(name for name in self.arguments.values() if name is not None)
        return tuple(self.variables_of(self.atoms) | named | dict.fromkeys(self.complete))

    @property
    def labels(self) -> tuple[str, ...]:
        """What each atom of a term is called. Bands go without their breaks, which their levels show."""
        atoms = self.parsed.atoms
        if "cut" in self.scope.functions or "cut(" not in (self.formula or ""):
            return tuple([atom.text for atom in atoms])
        short = [f"cut({atom.tree.args[0].key})" if called(atom.tree) == "cut" else atom.text for atom in atoms]
        return tuple(label if short.count(label) == 1 else atom.text for atom, label in zip(atoms, short, strict=True))

    def trimmed(self, atoms: Iterable[Atom]) -> Recipe:
        """The recipe with only what these atoms still need in its scope.

        Of ``train.income.mean()`` that is the number, and not the method, which holds a whole column.
        """
        if not (self.scope.values or self.scope.functions):
            return self
        scope, keys = replace(self.scope, values=dict(self.scope.values)), set[str]()
        for atom in atoms:
            variables = self.inputs[atom.text]
            for node in () if atom.is_name else reached(atom.tree, variables, scope):
                keys.add(node.key)
                unsettled = node.key not in scope.values and isinstance(node, ast.Call | ast.Subscript)
                if unsettled and not any(getattr(each, "path", None) in variables for each in ast.walk(node)):
                    Interpreter(TableRows({}, 0), scope, learning=True).setting(atom, (), node)
        values = {key: value for key, value in scope.values.items() if key in keys}
        functions = {key: function for key, function in scope.functions.items() if key in keys}
        return replace(self, scope=replace(scope, values=values, functions=functions))

    def read(self, table: Table, arguments: Mapping[str, Any], threads: int | None = 1) -> TableRows:
        """The complete rows of a training table."""
        columns = table.columns(self.columns, threads)
        given = {
            key: table.aligned(arguments[key], key) if name is None else columns[name]
            for key, name in self.arguments.items()
        }
        return complete_rows(columns, given, table.n_rows, table.labels)

    def evaluate(self, interpreter: Interpreter, atom: Atom) -> Value:
        """The value of an atom, as codes if it is marked as a factor."""
        # An absent row needs no response or offset: think of loss / claims, weighted by claims.
        exempting = atom.wrapper == "offset" or (atom.wrapper is None and atom in self.response)
        value = interpreter.value(atom, self.inputs[atom.text], exempting=exempting)
        return interpreter.as_factor(value) if atom.wrapper == "C" else value

    def group_codes(self, interpreter: Interpreter, group: GroupTerm) -> Coded:
        """The levels of a grouping term in the interpreter's rows. Whatever its atoms hold counts as a label."""
        values = [interpreter.value(atom, self.inputs[atom.text]) for atom in group.factors]
        return coded([value if isinstance(value, Column) else interpreter.as_factor(value) for value in values])

    def numbers(self, interpreter: Interpreter, atom: Atom, known: Mapping[str, Value]) -> np.ndarray:
        """The value of an atom that must be one column of numbers, from `known` if it is there."""
        return as_numbers(known.get(atom.text) or self.evaluate(interpreter, atom), atom.tree.key, atom.text)

    def offset(self, interpreter: Interpreter, known: Mapping[str, Value]) -> np.ndarray | None:
        """The sum of the offset() terms and the offset argument."""
        total = argument(interpreter.rows, "offset")
        for atom in self.parsed.offsets:
            values = self.numbers(interpreter, atom, known)
            total = values if total is None else np.add(total, values, dtype=np.float64)
        return total


def make_recipe(
    formula: str,
    table: Table,
    arguments: Mapping[str, Any],
    context: Mapping[str, Any],
    all_levels: bool = False,
    scope: Scope | None = None,
) -> Recipe:
    """Parse a formula and find what its names stand for. Only the table's names and length are used."""
    if not isinstance(formula, str):
        raise TypeError(f"The formula must be text such as 'y ~ x', not {type(formula).__name__}.")
    sides, scope = split_formula(formula), scope or Scope()
    if own_factor := callable(context.get("factor")):
        sides = sides._replace(response=_with_own_factor(sides.response))
    named = {key: value if isinstance(value, str) else None for key, value in arguments.items() if value is not None}
    for key, name in named.items():
        if name is not None and name not in table.names and (inner := re.fullmatch(r"[\w.]+\((.+)\)", name)):
            remedy = "add it to the table"
            if key == "offset":
                remedy = f"add offset({name}) to the formula" + f", or pass exposure={inner[1]!r}" * ("log(" in name)
            raise ValueError(f"{key}= takes the name of a column, and {name!r} is an expression: {remedy}.")
    inputs = {atom.text: bind(atom, table, context, scope) for atom in sides.response}
    others: tuple[str, ...] = ()
    if "." in sides.words:
        offsets = [word for word in sides.words if isinstance(word, Atom) and word.wrapper == "offset"]
        factors = [word for group in sides.groups for word in group.factors if isinstance(word, Atom)]
        inputs |= {atom.text: bind(atom, table, context, scope) for atom in offsets + factors}
        taken = set(named.values()).union(*inputs.values())
        others = tuple(name for name in table.names if name not in taken)
    parsed = parse_terms(formula, others)
    for atom in parsed.grouping_factors:
        if isinstance(atom.tree, ast.Subscript) and (factor := vars(atom.tree.value)["path"]) in table.names:
            raise ValueError(
                f"{atom.text} asks for a slope for each level, which cannot be absorbed. Put {factor} after the '|', "
                f"and C({factor}):{vars(atom.tree.slice)['key']} among the terms."
            )
    if own_factor:
        parsed = parsed._replace(atoms=_with_own_factor(parsed.atoms), offsets=_with_own_factor(parsed.offsets))
    # Subtracted names are bound too, so that a misspelt one is not left in the model in silence.
    names = [word for word in sides.words if isinstance(word, Atom) and word.is_name]
    for atom in (*parsed.predictors, *names):
        if atom.text not in inputs:
            inputs[atom.text] = bind(atom, table, context, scope)
    return Recipe(formula, sides.response, parsed, inputs, scope, named, all_levels)


def _with_own_factor(atoms: Iterable[Atom]) -> tuple[Atom, ...]:
    return tuple(parse_atom(atom.text, atom.is_name, own_factor=True) for atom in atoms)


def recipe_for(formula: str, table: Table, arguments: Arguments) -> Recipe:
    """The recipe that a user's arguments ask for. With no context, names are looked up among the caller's variables."""
    context = caller_context() if arguments.context is None else arguments.context
    recipe = make_recipe(formula, table, arguments.per_row, context, arguments.all_levels)
    for name, text in arguments.parts.items():
        part = make_recipe(whole_formula(formula, name, text), table, arguments.per_row, context, scope=recipe.scope)
        parsed = with_part(recipe.parsed, name, text, part.parsed)
        recipe = replace(recipe, parsed=parsed, inputs=recipe.inputs | part.inputs)
    if arguments.categories:
        parsed = recipe.parsed._replace(intercept=recipe.parsed.intercept or arguments.ordered)
        recipe = replace(recipe, parsed=parsed, categories=True)
    complete = tuple(name for name in arguments.complete if name in table.names)
    return replace(recipe, complete=complete) if complete else recipe


def argument(rows: TableRows, key: str) -> np.ndarray | None:
    """The values of weights, freq_weights, offset or exposure, if given."""
    column = rows.arguments.get(key)
    return None if column is None else as_numbers(column, key, key)


def as_numbers(value: Value, name: str, use: str) -> np.ndarray:
    """One column of numbers or booleans, or the reason that `value` is not one."""
    if value.values.ndim > 1:
        raise ValueError(f"{use} must be one column, but it has {value.values.shape[1]}.")
    if isinstance(value, Column) and value.labels is not None:
        if any(isinstance(label, str) for label in value.labels):
            refuse_text(value, name, use)
        return value.decoded().astype(np.float64)  # categories that are numbers
    if value.values.dtype.kind in "Mm":
        raise TypeError(f"{name} holds dates or durations. Convert it to numbers, such as days, or wrap it in C().")
    return value.values
