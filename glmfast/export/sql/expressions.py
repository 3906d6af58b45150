"""The arithmetic, conditions and functions inside an atom, in SQL."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sqlglot import exp

from glmfast.data.spelling import tidy
from glmfast.export.atoms import constant, is_constant
from glmfast.export.sql import nodes
from glmfast.export.sql.nodes import Operand, Sql
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.operators import is_text
from glmfast.formula.parsing import Atom
from glmfast.formula.syntax import called

_ARITHMETIC: dict[type, Callable[..., Sql]] = {
    ast.Add: nodes.add,
    ast.Sub: nodes.subtract,
    ast.Mult: nodes.multiply,
    ast.Div: nodes.divide,
    ast.FloorDiv: nodes.floor_divide,
    ast.Mod: nodes.remainder,
    ast.Pow: nodes.power,
    ast.USub: nodes.negative,
    ast.UAdd: nodes.number,
}
_COMPARISONS = {ast.Eq: exp.EQ, ast.NotEq: exp.NEQ, ast.Lt: exp.LT, ast.LtE: exp.LTE, ast.Gt: exp.GT, ast.GtE: exp.GTE}
_CONNECTIVES = {ast.BitAnd: exp.And, ast.BitOr: exp.Or}
_PLAIN = {"exp": exp.Exp, "abs": exp.Abs, "absolute": exp.Abs, "floor": exp.Floor, "ceil": exp.Ceil, "sign": exp.Sign}
_PLAIN |= {"sin": exp.Sin, "cos": exp.Cos, "tan": exp.Tan, "arctan": exp.Atan, "tanh": exp.Tanh}
_FUNCTIONS: dict[str, Callable[..., Sql]] = {
    **{name: partial(nodes.call, kind) for name, kind in _PLAIN.items()},
    "log": lambda x, base=None: nodes.log(x) if base is None else nodes.divide(nodes.log(x), float(np.log(base))),
    "log2": lambda x: _FUNCTIONS["log"](x, 2),
    "log10": lambda x: _FUNCTIONS["log"](x, 10),
    "log1p": lambda x: nodes.log(nodes.add(1, x)),
    "expm1": lambda x: nodes.subtract(nodes.call(exp.Exp, x), 1),
    "sqrt": lambda x: nodes.power(x, 0.5),
    "square": lambda x: nodes.power(x, 2),
    "reciprocal": partial(nodes.divide, 1),
    "power": nodes.power,
    "minimum": nodes.minimum,
    "maximum": nodes.maximum,
    "clip": nodes.clip,
}
_SCALINGS = "center", "scale", "standardize"
_UNSCALED = ("center", 0.0), ("scale", 1.0)


class Translator:
    """Writes the nodes of one atom's tree as numbers, conditions or text, whichever their place calls for."""

    def __init__(self, encoder: FormulaEncoder, atom: Atom) -> None:
        self.encoder, self.recipe, self.atom = encoder, encoder.recipe, atom
        self.variables = self.recipe.inputs[atom.text]
        self.hides_nulls = False  # whether some variable's NULL may fail to reach the result

    def refusal(self, node: Any) -> ValueError:
        return ValueError(
            f"There is no SQL for {node.key}, in {self.atom.text}. Work it out in a column of the table, and fit that."
        )

    def built_in(self, node: Any) -> str | None:
        """The name of the built-in function that a node calls, without any "np."."""
        if (path := called(node)) is None or path in self.recipe.scope.functions:
            return None
        return path.removeprefix("np.").removeprefix("numpy.")

    def _is_condition(self, node: Any) -> bool:
        if node.path in self.variables:
            levels = self.encoder.variables[node.path].levels
            return bool(levels) and all(isinstance(level, bool) for level in levels or ())
        logical = isinstance(getattr(node, "op", None), ast.BitAnd | ast.BitOr | ast.Invert | ast.Not)
        return logical or isinstance(node, ast.Compare) or (called(node) or "").endswith(".isin")

    def _is_text(self, node: Any) -> bool:
        if node.path in self.variables:
            return is_text(list(self.encoder.variables[node.path].levels or ()))
        return is_constant(self.recipe, self.atom, node) and is_text(constant(self.recipe, self.atom, node))

    def _choice(self, node: Any, branch: Callable[[Any], Operand]) -> Sql:
        self.hides_nulls = True
        return nodes.either(self.condition(node.args[0]), *map(branch, node.args[1:]))

    def number(self, node: Any) -> Operand:
        name = self.built_in(node)
        if is_constant(self.recipe, self.atom, node):
            value = constant(self.recipe, self.atom, node)
            if np.ndim(value) or is_text(value):
                raise self.refusal(node)
            return None if value is None else float(value)
        if self._is_condition(node):
            return nodes.either(self.condition(node), 1, 0)
        if node.path in self.variables and self.encoder.variables[node.path].kind != "time":
            return nodes.as_float(nodes.column(node.path))
        if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            return _ARITHMETIC[type(node.op)](self.number(node.left), self.number(node.right))
        if isinstance(node, ast.UnaryOp):
            return _ARITHMETIC[type(node.op)](self.number(node.operand))
        if name in _SCALINGS:
            state = self.recipe.scope.states[node.key]
            centre, scale = (default if state.get(key) is None else float(state[key]) for key, default in _UNSCALED)
            return nodes.divide(nodes.subtract(self.number(node.args[0]), centre), scale)
        if name == "I":
            return self.number(node.args[0])
        if name == "where":
            return self._choice(node, self.number)
        if name in _FUNCTIONS and all(keyword.arg == "base" for keyword in node.keywords):
            return _FUNCTIONS[name](*map(self.number, [*node.args, *(keyword.value for keyword in node.keywords)]))
        raise self.refusal(node)

    def text(self, node: Any, trimmed: bool = True) -> Sql:
        """As in the fit, the spaces around a label do not count."""
        trimmed = trimmed and not self.recipe.scope.exact_text
        if is_constant(self.recipe, self.atom, node):
            label = constant(self.recipe, self.atom, node)
            return nodes.literal(tidy(label) if trimmed else label)
        if node.path in self.variables and self.encoder.variables[node.path].kind != "time":
            return exp.Trim(this=nodes.column(node.path)) if trimmed else nodes.column(node.path)
        if self.built_in(node) == "where":
            return self._choice(node, self.text)
        if self.built_in(node) == "I":
            return self.text(node.args[0])
        raise self.refusal(node)

    def _among(self, node: Any, choices: Any) -> Sql:
        if not is_constant(self.recipe, self.atom, choices):
            raise self.refusal(choices)
        values = list(constant(self.recipe, self.atom, choices))
        if is_text(values):
            return exp.In(this=self.text(node), expressions=[nodes.literal(tidy(value)) for value in values])
        return exp.In(this=exp.Paren(this=self.number(node)), expressions=list(map(nodes.number, values)))

    def _compared(self, symbol: ast.cmpop, left: Any, right: Any) -> Sql:
        if isinstance(symbol, ast.In | ast.NotIn):
            return self._among(left, right) if isinstance(symbol, ast.In) else nodes.negation(self._among(left, right))
        side = self.text if self._is_text(left) or self._is_text(right) else self.number
        return nodes.binary(_COMPARISONS[type(symbol)], side(left), side(right))

    def condition(self, node: Any) -> Sql:
        if self.built_in(node) == "I":
            return self.condition(node.args[0])
        if not self._is_condition(node):
            return nodes.binary(exp.NEQ, self.number(node), 0)
        if node.path in self.variables:
            return nodes.column(node.path)
        self.hides_nulls = True
        if isinstance(node, ast.Compare):
            sides = pairwise([node.left, *node.comparators])
            return nodes.joined(exp.And, [self._compared(op, *pair) for op, pair in zip(node.ops, sides, strict=True)])
        if isinstance(node, ast.BinOp):
            return nodes.binary(_CONNECTIVES[type(node.op)], self.condition(node.left), self.condition(node.right))
        if isinstance(node, ast.UnaryOp):
            return nodes.negation(self.condition(node.operand))
        return self._among(*node.args) if len(node.args) == 2 else self._among(node.func.value, node.args[0])
