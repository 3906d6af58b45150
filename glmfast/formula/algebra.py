"""formulaic's algebra of terms, with R's %in% and a limit on how far products expand."""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

from formulaic import Formula
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet

from glmfast.data.design import MAX_COLUMNS


class SelfProduct(Exception):
    """A term is multiplied by itself, which in the algebra of terms does nothing, and so was meant as arithmetic."""

    def __init__(self, term: Any, power: int) -> None:
        self.factors: list[str] = [factor.expr for factor in term.factors]
        self.power = power


class _Operators(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        operators = super().operators
        limited = {each.symbol: partial(_limited, each.to_terms) for each in operators if each.symbol in ("*", ":")}
        rules = {symbol: partial(_product, multiply) for symbol, multiply in limited.items()}
        rules |= dict.fromkeys(("**", "^"), partial(_power, limited[":"]))
        within = Operator("in", arity=2, precedence=250, associativity="left", to_terms=_within)  # between * and :
        others = [each for each in operators if each.symbol != "in"]
        return [within, *(_with_rule(each, rules[each.symbol]) if each.symbol in rules else each for each in others)]


def _with_rule(old: Operator, rule: Any) -> Operator:
    return Operator(old.symbol, arity=2, precedence=old.precedence, associativity=old.associativity, to_terms=rule)


def _limited(multiply: Any, left: Any, right: Any) -> Any:
    if len(left) * len(right) > 25 * MAX_COLUMNS or len(terms := multiply(left, right)) > MAX_COLUMNS:
        raise ValueError(
            f"The formula expands to too many terms: a model can have {MAX_COLUMNS:,} coefficients. "
            "Use fewer variables in its products, or a lower power."
        )
    return terms


def _product(multiply: Any, left: Any, right: Any) -> Any:
    if len(left) == 1 and list(left) == list(right) and next(iter(left)).degree:
        raise SelfProduct(next(iter(left)), 2)
    return multiply(left, right)


def _within(inner: Any, outer: Any) -> Any:
    """formulaic's own also adds the outer terms, as / does."""
    return OrderedSet(reduce(operator.mul, outer) * term for term in inner)


def _power(cross: Any, terms: Any, exponent: Any) -> Any:
    """One product at a time. formulaic's own lists all m ** k choices first, which takes minutes at 8 ** 8."""
    text = " + ".join(map(str, exponent))
    if not text.isdecimal():
        raise ValueError("A power of terms must be a positive whole number. Put arithmetic inside I(), as in I(x^0.5).")
    varying = [term for term in terms if term.degree]
    if len(varying) == 1 and int(text) > 1:
        raise SelfProduct(varying[0], int(text))
    result = terms
    for _ in range(min(int(text), len(terms)) - 1):
        result = cross(result, terms)
    return result


def expand(text: str) -> list[list[str]]:
    """The terms of a right-hand side, each as its factors, in order of degree. The intercept is ["1"]."""
    terms: Any = Formula(text, _parser=DefaultFormulaParser(operator_resolver=_Operators()))
    return [[factor.expr for factor in term.factors] for term in terms]
