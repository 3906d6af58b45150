"""Small builders of SQL. Each gives NULL, and never an error, where its value is undefined."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sqlglot import exp

Sql = Any  # a sqlglot expression. Those of the library's own operators would copy their operands each time
Operand = Sql | float
_LONGEST_CHAIN = 32  # of operands with no brackets


def number(value: Operand) -> Sql:
    """A number with an exponent, which makes it a float and not a decimal. An expression passes through."""
    if not isinstance(value, int | float | np.number | np.bool_):
        return value
    if not np.isfinite(value):
        return exp.Null()
    text = repr(abs(float(value))).removesuffix(".0")
    size = exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)
    return exp.Neg(this=size) if value < 0 else size


def literal(label: Any) -> Sql:
    """A level as it stands in a table."""
    return exp.convert(label.item() if isinstance(label, np.generic) else label)


def column(name: str) -> Sql:
    return exp.Column(this=exp.Identifier(this=name, quoted=True))


def as_float(value: Sql) -> Sql:
    return exp.Cast(this=value, to=exp.DataType.build("double"))


def _grouped(value: Operand) -> Sql:
    value = number(value)
    is_operation = isinstance(value, exp.Binary | exp.Unary | exp.Predicate) and not isinstance(value, exp.Paren)
    return exp.Paren(this=value) if is_operation else value


def binary(kind: type, left: Operand, right: Operand) -> Sql:
    return kind(this=_grouped(left), expression=_grouped(right))


def negative(value: Operand) -> Sql:
    return exp.Neg(this=_grouped(value))


def negation(condition: Sql) -> Sql:
    return exp.Not(this=_grouped(condition))


def add(left: Operand, right: Operand) -> Sql:
    return exp.Add(this=number(left), expression=number(right))


def subtract(left: Operand, right: Operand) -> Sql:
    return binary(exp.Sub, left, right)


def multiply(left: Operand, right: Operand) -> Sql:
    return binary(exp.Mul, left, right)


def divide(left: Operand, right: Operand) -> Sql:
    divisor = (
        _grouped(right) if isinstance(right, float) and right else exp.Nullif(this=number(right), expression=number(0))
    )
    return exp.Div(this=_grouped(left), expression=divisor, typed=True)


def joined(kind: type, parts: Sequence[Sql]) -> Sql:
    """A sum or a conjunction, bracketed in halves where it is long, since databases limit the depth of a tree."""
    if len(parts) > _LONGEST_CHAIN:
        return binary(kind, joined(kind, parts[: len(parts) // 2]), joined(kind, parts[len(parts) // 2 :]))
    return parts[0] if len(parts) == 1 else kind(this=joined(kind, parts[:-1]), expression=parts[-1])


def case(branches: Iterable[tuple[Sql, Operand]], default: Operand | None = None, key: Sql | None = None) -> Sql:
    """The value of the first condition that holds, or with a `key` of the first label that equals it."""
    ifs = [exp.If(this=condition, true=number(value)) for condition, value in branches]
    return exp.Case(this=key, ifs=ifs, default=None if default is None else number(default))


def either(condition: Sql, if_true: Operand, if_false: Operand) -> Sql:
    """NULL where the condition is."""
    return case([(condition, if_true), (negation(condition), if_false)])


def within(value: Sql, lower: float, upper: float, has_lower: bool = False, has_upper: bool = False) -> Sql:
    """The condition that a value is in an interval."""
    parts = [binary(exp.GTE if has_lower else exp.GT, value, lower)] if lower > -np.inf else []
    parts += [binary(exp.LTE if has_upper else exp.LT, value, upper)] if upper < np.inf else []
    return joined(exp.And, parts) if parts else is_known(value)


def is_known(value: Sql) -> Sql:
    return negation(binary(exp.Is, value, exp.Null()))


def call(kind: type, value: Operand) -> Sql:
    return kind(this=number(value))


def log(value: Sql) -> Sql:
    return case([(within(value, 0, np.inf), call(exp.Ln, value))])


def power(base: Operand, exponent: Operand) -> Sql:
    result, base = exp.Pow(this=_grouped(base), expression=_grouped(exponent)), number(base)
    if not isinstance(exponent, int | float):
        return case([(within(base, 0, np.inf), result)])
    if exponent % 1:
        return case([(within(base, 0, np.inf, has_lower=exponent > 0), result)])
    return result if exponent >= 0 else divide(1, power(base, -exponent))


def floor_divide(left: Operand, right: Operand) -> Sql:
    return call(exp.Floor, divide(left, right))


def remainder(left: Operand, right: Operand) -> Sql:
    """With the sign of the divisor, as in NumPy and unlike in SQL."""
    return subtract(left, multiply(right, floor_divide(left, right)))


def minimum(left: Operand, right: Operand) -> Sql:
    """LEAST would pass over a NULL in some databases."""
    return either(binary(exp.LT, left, right), left, right)


def maximum(left: Operand, right: Operand) -> Sql:
    return either(binary(exp.GT, left, right), left, right)


def clip(value: Operand, lower: Operand | None, upper: Operand | None) -> Sql:
    ends = [(binary(kind, value, end), end) for kind, end in ((exp.LT, lower), (exp.GT, upper)) if end is not None]
    return case(ends, value)
