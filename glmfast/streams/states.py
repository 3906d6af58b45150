"""The state of transforms such as scale(), poly() and bs(), learnt exactly from sums over all the rows."""

from __future__ import annotations

import ast
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.source import add_fields
from glmfast.formula.evaluation import Interpreter, Matrix
from glmfast.formula.parsing import Atom
from glmfast.formula.recipe import Recipe, as_numbers
from glmfast.formula.replay import replays
from glmfast.formula.scope import Scope, foreign_parts, operands
from glmfast.formula.tables import Rows
from glmfast.formula.transforms import STATEFUL, check_degree, few_distinct
from glmfast.streams.reader import RowReader
from glmfast.streams.table import LazyTable, Merge, Part, StreamError, merge_fields

# A learner yields what to sum over the transform's argument and how to merge it, is sent the total, and at last
# returns the state in formulaic's format. One pass serves all the learners that are waiting.
Request = tuple[Callable[[np.ndarray], Any], Merge]
Learner = Generator[Request, Any, dict[str, Any]]


class Moments(NamedTuple):
    """Of each column of some values."""

    n: int
    mean: Any
    squares: Any  # about the mean
    low: Any
    high: Any

    @classmethod
    def of(cls, x: np.ndarray) -> Moments:
        mean = x.mean(axis=0)
        return cls(len(x), mean, np.square(x - mean).sum(axis=0), x.min(axis=0), x.max(axis=0))

    def merge(self, other: Moments) -> Moments:
        """Chan's update, in which a large mean does not cancel."""
        n, gap = self.n + other.n, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.n * other.n / n)
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(n, self.mean + gap * (other.n / n), squares, *ends)


def _scale(center: Any = True, scale: Any = True, ddof: float = 1) -> Learner:
    x = yield Moments.of, Moments.merge
    centre = x.mean if center is True else None if center is False else np.array(center)
    squares = x.squares + x.n * (x.mean - (0 if centre is None else centre)) ** 2
    spread = np.sqrt(squares / (x.n - ddof)) if scale is True else None if scale is False else np.array(scale)
    return {"ddof": ddof, "center": centre, "scale": spread}


def _center() -> Learner:
    return _scale(scale=False)


def _standardize(center: Any = True, rescale: Any = True, ddof: float = 0) -> Learner:
    return _scale(center, rescale, ddof)


def _polynomial_sums(alpha: dict[int, float], norms: dict[int, float], x: np.ndarray) -> tuple[float, float]:
    """The sums of P^2 and x P^2, for the next monic orthogonal polynomial."""
    earlier, values = np.zeros_like(x), np.ones_like(x)
    for k in alpha:
        earlier, values = values, (x - alpha[k]) * values - (norms[k] / norms[k - 1] if k else 0) * earlier
    return np.square(values, out=values).sum(), (x * values).sum()


def _poly(degree: int = 1, raw: bool = False) -> Learner:
    """Stieltjes's procedure, with a pass for each degree."""
    if raw:
        return {}
    distinct = yield partial(few_distinct, degree + 1), partial(few_distinct, degree + 1)
    check_degree(degree, len(distinct))
    alpha: dict[int, float] = {}
    norms: dict[int, float] = {}
    for k in range(degree + 1):
        norms[k], moment = yield partial(_polynomial_sums, dict(alpha), dict(norms)), add_fields
        if k < degree:
            alpha[k] = moment / norms[k]
    return {"alpha": alpha, "norms2": norms}


def _spline(name: str, df: int | None = None, knots: Any = None, *more: Any, **options: Any) -> Learner:
    """With its knots given, a spline learns only the range."""
    degree = more[0] if more else options.get("degree", 3)
    with_constant = more[1] if len(more) > 1 else options.get("include_intercept", False)
    if df is not None and knots is None and (name != "bs" or df > degree + with_constant):
        raise StreamError(
            "df= puts knots at quantiles, which cannot be learnt exactly from data that are read in parts. "
            f"Give the knots, as in {name}(x, knots=[10, 20, 30])"
        )
    if any(isinstance(value, str) and value == "center" for value in (*more, *options.values())):
        raise StreamError("constraints='center' cannot be learnt from data that are read in parts. Leave it out")
    x = yield Moments.of, Moments.merge
    state: dict[str, Any] = {}
    STATEFUL[name](np.array([x.low, x.high]), df, knots, *more, **options, _state=state)
    return state


_LEARNERS: dict[str, Callable[..., Learner]] = {
    "center": _center,
    "scale": _scale,
    "standardize": _standardize,
    "poly": _poly,
    **{name: partial(_spline, name) for name in ("bs", "cr", "cs", "cc")},
}


def _unlearnt(node: Any, scope: Scope) -> Iterator[Any]:
    """The innermost calls of built-in transforms that have no state yet."""
    inner = [call for child in ast.iter_child_nodes(node) for call in _unlearnt(child, scope)]
    yield from inner
    path = node.func.path if isinstance(node, ast.Call) else None  # type: ignore[attr-defined]
    if not inner and path in STATEFUL and path not in scope.functions and node.key not in scope.states:
        yield node


def _start(recipe: Recipe, empty: Rows, atom: Atom, call: Any) -> Learner:
    variables = recipe.inputs[atom.text]
    if not call.args or any(_reads(node, variables) for node in operands(call)[1:]):
        raise _not_by_row(call.key)
    setting = partial(Interpreter(empty, recipe.scope).setting, atom, variables)
    options = {keyword.arg: setting(keyword.value) for keyword in call.keywords}
    try:
        return (yield from _LEARNERS[call.func.path](*map(setting, call.args[1:]), **options))
    except (TypeError, ValueError) as error:
        kind = StreamError if isinstance(error, StreamError) else ValueError
        raise kind(f"Cannot evaluate {call.key}: {str(error).rstrip('.')}.") from None


def _answers(reader: RowReader, asked: list[tuple[Atom, Any, Request]], part: Part) -> list[Any] | None:
    rows, recipe = reader.rows(part), reader.recipe
    if not rows.n_rows:
        return None
    interpreter, answers = Interpreter(rows, recipe.scope), []
    for atom, call, (summarise, _) in asked:
        value = interpreter.value(atom, recipe.inputs[atom.text], call.args[0])
        values = value.values if isinstance(value, Matrix) else as_numbers(value, call.args[0].key, call.key)
        answers.append(summarise(values.astype(float, copy=False)))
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


def check_by_row(recipe: Recipe, rows: Rows) -> None:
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
