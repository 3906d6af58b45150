"""What the names in a formula stand for: columns, the caller's values and functions, or built-in transforms."""

from __future__ import annotations

import ast
import builtins
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from glmfast.base.errors import calling_frame
from glmfast.formula.parsing import Atom
from glmfast.formula.tables import Table, no_such_column
from glmfast.formula.transforms import (
    CONTRASTS,
    FOR_R_NAMES,
    FUNCTIONS,
    MISSING_VALUE_FUNCTIONS,
    SMOOTHS,
    STATEFUL,
    stands_for_built_in,
)

_ALWAYS_THERE = {**vars(builtins), "np": np, "numpy": np, "pi": np.pi, "mean": np.mean, "median": np.median}
_ALWAYS_THERE |= {"inf": np.inf, "Inf": np.inf}
_ABSENT = object()
_ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Dict)
_PYTHON = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.Slice)

Role = Literal["function", "data", "argument", "setting"]


@dataclass
class Scope:
    """All that a formula needs beside the table, keyed by the text that stands for it."""

    values: dict[str, Any] = field(default_factory=dict)  # the caller's constants, and summaries such as x.mean()
    states: dict[str, dict[str, Any]] = field(default_factory=dict)  # of center(x), bs(x, df=4) and the like
    functions: dict[str, Any] = field(default_factory=dict)  # the caller's own
    exact_text: bool = False  # whether conditions tell "a" from "a ", as in some saved models of format 1


class Reference(NamedTuple):
    """A dotted name in an atom. An "argument" goes to the caller's code; a "setting" to a transform or C()."""

    path: str
    role: Role


def caller_context() -> Mapping[str, Any]:
    """The variables of the nearest frame outside glmfast."""
    frame = calling_frame()[0]
    return ChainMap(frame.f_locals, frame.f_globals)


def bind(atom: Atom, table: Table, context: Mapping[str, Any], scope: Scope) -> tuple[str, ...]:
    """Find the columns that an atom reads, and put whatever else it names in `scope`."""
    if atom.is_name and atom.text in table.names:
        return (atom.text,)
    variables: dict[str, None] = {}
    constants = []
    for path, role in _references(atom):
        # A column may be called "scale" beside the function scale().
        stems = [] if atom.is_name else list(_stems(path))[role == "function" :]
        column = next((stem for stem in stems if stem in table.names), None)
        if column is not None and not (role == "function" and path in FUNCTIONS):
            variables[column] = None
        elif role == "function" and path in FUNCTIONS:
            found = _look_up(path, context)
            if found is not _ABSENT and not stands_for_built_in(path, found):
                scope.functions[path] = found
        elif not (role == "setting" and path in CONTRASTS):
            found = _look_up(path, ChainMap(context, _ALWAYS_THERE))  # type: ignore[arg-type]
            if found is _ABSENT and path in FOR_R_NAMES and (role == "function" or path.isupper()):
                raise ValueError(f"{atom.text} has R's {path}; write {FOR_R_NAMES[path]}.")
            if role == "function":
                scope.functions[path] = _function(path, found, table)
            elif role != "setting" and _is_column(found, table.n_rows):
                table.add(path, found)
                variables[path] = None
            elif is_plain(found):
                scope.values[path] = deepcopy(found)
                constants.append(path)
            elif found is not _ABSENT and role != "data":
                scope.functions[path] = found
            else:
                raise table.lacks(path)
    if not variables and (constants or atom.wrapper != "offset"):
        if constants:
            raise table.lacks(constants[0])
        raise ValueError(f"{atom.text} uses no column of the table.")
    return tuple(variables)


def foreign_parts(node: Any, variables: Collection[str], scope: Scope) -> Iterator[Any]:
    """The nodes that evaluation would reach and that are not columns, arithmetic or built-in transforms."""
    if node.key in scope.values or node.path in variables:
        return
    children = operands(node)
    if isinstance(node, ast.Call):
        function: Any = node.func
        if function.path in scope.functions or function.path not in FUNCTIONS:
            yield function
    elif not isinstance(node, _ARITHMETIC):
        yield node
        return
    for child in children:
        yield from foreign_parts(child, variables, scope)


def reached(node: Any, variables: Collection[str], scope: Scope) -> Iterator[Any]:
    """The nodes that evaluation would visit, the outer ones first."""
    yield node
    if not (node.key in scope.values or node.path in variables or node.path in scope.functions):
        for child in [node.func, *operands(node)] if isinstance(node, ast.Call) else operands(node):
            yield from reached(child, variables, scope)


def operands(node: ast.AST) -> list[Any]:
    """The expressions directly under a node, but for the function of a call."""
    if isinstance(node, ast.Call):
        return [*node.args, *(keyword.value for keyword in node.keywords)]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def data_arguments(call: Any) -> list[Any]:
    """The arguments from which a built-in transform learns its state. The rest are its settings."""
    return list(call.args if call.func.path in SMOOTHS else call.args[:1])


def is_smooth(atom: Atom, scope: Scope) -> bool:
    """Whether an atom is a call of the built-in s() or te()."""
    path = atom.tree.func.path if isinstance(atom.tree, ast.Call) else None  # type: ignore[attr-defined]
    return path in SMOOTHS and path not in scope.functions and atom.wrapper is None


def is_plain(value: Any) -> bool:
    """Whether a value is data that a saved model can hold."""
    if isinstance(value, list | tuple | range):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "fiubU"
    return value is None or isinstance(value, str | int | float)


@lru_cache(maxsize=4096)
def _references(atom: Atom) -> tuple[Reference, ...]:
    found = list(_walk(atom.tree, "data", atom))
    if atom.wrapper == "C":
        found += [each for option in operands(atom.call)[1:] for each in _walk(option, "setting", atom)]
    return tuple(found)


def _walk(node: Any, role: Role, atom: Atom) -> Iterator[Reference]:
    if not isinstance(node, _ARITHMETIC + _PYTHON):
        raise ValueError(
            f"A formula cannot hold {node.key!r}, in {atom.text}. Use &, | and np.where for conditions, "
            "or define a function and call it."
        )
    if vars(node)["path"]:
        yield Reference(vars(node)["path"], role)
        return
    if isinstance(node, ast.Compare) and any(map(_joins_before_comparing, operands(node))):
        raise ValueError(
            f"In {atom.text}, &, | and ~ would act before the comparisons beside them, as in Python and unlike in R. "
            "Put each comparison in brackets, as in I((x > 3) & (z < 1))."
        )
    roles = [role] * len(operands(node))
    if isinstance(node, ast.Call):
        function: Any = node.func
        if function.key.rpartition(".")[2] in MISSING_VALUE_FUNCTIONS:
            raise ValueError(
                f"{atom.text} would see no missing values, since their rows are dropped first. "
                "Fill or flag them in a column of the table."
            )
        if function.path in ("C", "offset") or (function.path == "factor" and not atom.own_factor):
            raise ValueError(f"{function.path}() must be the outermost call of its term, which it is not in {atom}.")
        yield from _walk(function, "function" if function.path else "argument", atom)
        if function.path in STATEFUL:
            n_data = len(data_arguments(node))
            roles[n_data:] = ["setting"] * (len(roles) - n_data)
        elif function.path not in FUNCTIONS and role == "data":
            roles = ["argument"] * len(roles)
    elif isinstance(node, ast.Subscript) and role == "data":
        roles = ["argument", "argument"]
    for child, child_role in zip(operands(node), roles, strict=True):
        yield from _walk(child, child_role, atom)


def _joins_before_comparing(side: Any) -> bool:
    """Whether one side of a comparison is like the 3 & z of x > 3 & z < 1."""
    is_logical = isinstance(getattr(side, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)
    return is_logical and not all(isinstance(each, ast.Compare) for each in operands(side))


def _stems(path: str) -> Iterator[str]:
    """a.b.c, then a.b, then a."""
    while path:
        yield path
        path = path.rpartition(".")[0]


def _look_up(path: str, context: Mapping[str, Any]) -> Any:
    root, *attributes = path.split(".")
    found = context.get(root, _ABSENT)
    for attribute in attributes:
        found = _ABSENT if found is _ABSENT else getattr(found, attribute, _ABSENT)
    return found


def _function(path: str, found: Any, table: Table) -> Any:
    if callable(found):
        return found
    if "." in path and not path.startswith(("np.", "contr.")):
        raise no_such_column(path.rpartition(".")[0], table.names, "There is no module or column")
    names = ["C", "I", "offset", "log", "exp", "sqrt", *STATEFUL, "Treatment", "Sum", "Helmert", "Diff"]
    raise no_such_column(path, names, "The formula calls a function that is not defined:")


def _is_column(value: Any, n_rows: int) -> bool:
    return (isinstance(value, list) or len(getattr(value, "shape", ())) == 1) and len(value) == n_rows
