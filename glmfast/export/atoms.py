"""What the calls in a formula's atoms came to in the fit: their constants, and the bands of ``cut``."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmfast.formula.columns import Label
from glmfast.formula.evaluation import Interpreter
from glmfast.formula.libraries import read_column
from glmfast.formula.parsing import Atom
from glmfast.formula.recipe import Recipe
from glmfast.formula.scope import reached
from glmfast.formula.syntax import called
from glmfast.formula.tables import TableRows
from glmfast.formula.transforms import STATEFUL


class Band(NamedTuple):
    """One level of a number that was cut."""

    label: Label
    lower: float
    upper: float
    has_lower: bool
    has_upper: bool

    @property
    def inside(self) -> float:
        """A number in the band."""
        return _between(self.lower, self.upper)


def _between(lower: float, upper: float) -> float:
    if np.isfinite(lower):
        return (lower + upper) / 2 if np.isfinite(upper) else lower + abs(lower) + 1
    return upper - abs(upper) - 1 if np.isfinite(upper) else 0.0


def is_constant(recipe: Recipe, atom: Atom, node: Any) -> bool:
    """Whether a node is the same in all rows, as a number is, or a summary that the fit worked out."""
    variables = recipe.inputs[atom.text]
    return not any(each.path in variables for each in reached(node, variables, recipe.scope))


def constant(recipe: Recipe, atom: Atom, node: Any) -> Any:
    """The value of such a node."""
    return Interpreter(TableRows({}, 0), recipe.scope).setting(atom, (), node)


def settings(recipe: Recipe, atom: Atom, call: Any) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a call after its first, by position and by name.

    One that reads the rows, as knots at ``x.quantile([0.3, 0.7])`` do, is None: the transform's state has its value.
    """

    def value(node: Any) -> Any:
        return constant(recipe, atom, node) if is_constant(recipe, atom, node) else None

    return list(map(value, call.args[1:])), {keyword.arg: value(keyword.value) for keyword in call.keywords}


def bands_of(recipe: Recipe, atom: Atom) -> list[Band] | None:
    """The bands of an atom that is a call of our cut or of pandas', as that function itself tells them."""
    call, scope = atom.tree, recipe.scope
    function = scope.functions.get(path := called(call) or "", STATEFUL["cut"] if path == "cut" else None)
    if function is not pd.cut and function is not STATEFUL["cut"]:
        return None
    args, options = settings(recipe, atom, call)
    if function is pd.cut:
        breaks = np.asarray(args[0] if args else options["bins"], float)
    else:
        options["_state"] = scope.states[call.key]
        breaks = np.array(options["_state"]["breaks"])
    inside = list(map(_between, breaks[:-1], breaks[1:]))
    column = read_column(function(np.r_[inside, breaks], *args, **options), atom.text).coded()
    assert column.labels is not None
    codes = column.values if column.missing is None else np.where(column.missing, -1, column.values)
    own, of_breaks = codes[: len(inside)].tolist(), codes[len(inside) :].tolist()
    return [
        Band(column.labels[code], breaks[k], breaks[k + 1], of_breaks[k] == code, of_breaks[k + 1] == code)
        for k, code in enumerate(own)
    ]
