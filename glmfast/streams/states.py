"""The state of transforms such as scale(), poly() and bs(), learnt exactly from sums over all the rows."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from glmfast.formula.evaluation import Interpreter, Matrix
from glmfast.formula.parsing import Atom
from glmfast.formula.quantiles import Request
from glmfast.formula.recipe import Recipe, as_numbers
from glmfast.formula.replay import replays
from glmfast.formula.scope import Scope, data_arguments, foreign_parts, operands
from glmfast.formula.states import LEARNERS, Learner
from glmfast.formula.tables import TableRows
from glmfast.formula.transforms import SMOOTHS, STATEFUL
from glmfast.streams.reader import RowReader
from glmfast.streams.table import LazyTable, Part, StreamError, merge_fields


def _unlearnt(node: Any, scope: Scope) -> Iterator[Any]:
    """The innermost calls of built-in transforms that have no state yet."""
    inner = [call for child in ast.iter_child_nodes(node) for call in _unlearnt(child, scope)]
    yield from inner
    path = node.func.path if isinstance(node, ast.Call) else None  # type: ignore[attr-defined]
    if not inner and path in STATEFUL and path not in scope.functions and node.key not in scope.states:
        yield node


def _start(recipe: Recipe, empty: TableRows, atom: Atom, call: Any) -> Learner:
    variables, n_data = recipe.inputs[atom.text], len(data_arguments(call))
    if not call.args or any(_reads(node, variables) for node in operands(call)[n_data:]):
        raise _not_by_row(call.key)
    setting = partial(Interpreter(empty, recipe.scope).setting, atom, variables)
    options = {keyword.arg: setting(keyword.value) for keyword in call.keywords}
    settings = [n_data] if call.func.path in SMOOTHS else map(setting, call.args[1:])
    try:
        return (yield from LEARNERS[call.func.path](*settings, **options))
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot evaluate {call.key}: {str(error).rstrip('.')}.") from None


def _answers(reader: RowReader, asked: list[tuple[Atom, Any, Request]], part: Part) -> list[Any] | None:
    rows, recipe = reader.rows(part), reader.recipe
    frequencies = rows.frequencies
    present = slice(None) if frequencies is None else frequencies > 0
    if not rows.n_rows or (frequencies is not None and not frequencies.any()):
        return None
    interpreter, answers = Interpreter(rows, recipe.scope), []
    for atom, call, (summarise, _) in asked:
        x = []
        for node in data_arguments(call):
            value = interpreter.value(atom, recipe.inputs[atom.text], node)
            values = value.values if isinstance(value, Matrix) else as_numbers(value, node.key, call.key)
            x.append(values[present].astype(float, copy=False))
        counted = None if frequencies is None else frequencies[present]
        answers.append(summarise(x if call.func.path in SMOOTHS else x[0], counted))
    return answers


def learn_states(table: LazyTable, reader: RowReader) -> bool:
    """Fill in the recipe's scope. Returns False if a pass finds no complete row."""
    recipe, empty = reader.recipe, reader.rows(Part(table.empty))
    for name, function in recipe.scope.functions.items():
        if getattr(function, "__is_stateful_transform__", False):
            raise _not_by_row(f"{name}()")
    while calls := {call.key: (atom, call) for atom in recipe.atoms for call in _unlearnt(atom.tree, recipe.scope)}:
        learners = {key: _start(recipe, empty, *calls[key]) for key in calls}
        answers: Any = [None] * len(learners)
        while True:
            asked = []
            for (key, learner), answer in zip(list(learners.items()), answers, strict=True):
                try:
                    asked.append((*calls[key], learner.send(answer)))
                except StopIteration as done:
                    recipe.scope.states[key] = done.value
                    del learners[key]
            if not asked:
                break
            narrow = reader.narrowed(atom for atom, _, _ in asked)
            merge = partial(merge_fields, [request[1] for _, _, request in asked])
            if (answers := table.reduce(narrow.names, partial(_answers, narrow, asked), merge)) is None:
                return False
    return True


def _reads(node: Any, variables: tuple[str, ...]) -> bool:
    return any(getattr(each, "path", None) in variables for each in ast.walk(node))


def _not_by_row(text: str) -> StreamError:
    return StreamError(
        f"The value of {text} in one row depends on the other rows, so it cannot be worked out from data that are "
        "read in parts. Use center() or scale(), write in the numbers or knots, or make it a column of the table."
    )


def check_by_row(recipe: Recipe, rows: TableRows) -> None:
    """Refuse the caller's code where it would give each part its own mean, ranks or state."""
    for atom in recipe.atoms:
        variables, scope = recipe.inputs[atom.text], recipe.scope
        if not any(foreign_parts(atom.tree, variables, scope)):
            continue
        trial = replace(recipe, scope=Scope(dict(scope.values), dict(scope.states), scope.functions))
        value = trial.evaluate(Interpreter(rows, trial.scope, learning=True), atom)
        frozen = trial.scope.values.keys() - scope.values.keys()
        summarises = any(
            getattr(node, "key", None) in frozen and _reads(node, variables) for node in ast.walk(atom.tree)
        )
        if summarises or not replays(trial, atom, rows, value):
            raise _not_by_row(atom.text)
