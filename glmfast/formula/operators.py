"""Arithmetic and comparisons inside an atom: numbers in float64, and dates as NumPy's."""

from __future__ import annotations

import ast
import datetime
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Not: np.logical_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: np.isin,
    ast.NotIn: lambda values, others: np.isin(values, others, invert=True),
}


def binary(symbol: ast.operator, left: Any, right: Any) -> Any:
    """Whole constants stay whole, since they may be a degree or an index."""
    result = _OPERATORS[type(symbol)](_operand(left), _operand(right))
    counts = type(left) is type(right) is int and not isinstance(symbol, ast.Div)
    return int(result) if counts and abs(result) < 2**53 and result == int(result) else result


def unary(symbol: ast.unaryop, value: Any) -> Any:
    return _OPERATORS[type(symbol)](value if type(value) is int else _operand(value))


def compare(symbol: ast.cmpop, left: Any, right: Any) -> np.ndarray:
    """Text beside a date is read as one. Text beside a number is refused, where NumPy would find them unequal."""
    if has_type(left, "M") or has_type(right, "M"):
        left, right = _as_dates(left), _as_dates(right)
    elif has_type(left, "m") or has_type(right, "m"):
        left, right = _operand(left), _operand(right)
        if has_type(left, "f") or has_type(right, "f"):  # NumPy would count in the table's own unit
            raise TypeError("it compares a duration with a number. Count days, as in (end - start).dt.days")
    elif is_text(left) != is_text(right) and np.size(right):
        raise TypeError("it compares text with a number")
    return np.asarray(_OPERATORS[type(symbol)](left, right))


def widened(value: Any) -> Any:
    """Arrays of any numeric type as float64; anything else as it is."""
    value = getattr(value, "__wrapped__", value) if hasattr(value, "__formulaic_metadata__") else value
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        value = np.asarray(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        return value.astype(np.float64, copy=False)
    return value


def has_type(value: Any, kinds: str) -> bool:
    """Whether a value is NumPy's, and of one of these kinds of dtype."""
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in kinds


def is_text(value: Any) -> bool:
    """Whether a value is a string, or an array or list that starts with one."""
    if isinstance(value, np.ndarray):
        return value.size > 0 and isinstance(value.flat[0], str)
    return isinstance(value[0] if isinstance(value, list | tuple) and value else value, str)


def _operand(value: Any) -> Any:
    value = widened(value)
    if isinstance(value, datetime.date):
        return _as_dates(value)
    if isinstance(value, datetime.timedelta):
        return pd.Timedelta(value).to_timedelta64()
    if isinstance(value, int | float | list | tuple) or has_type(value, "biuf"):
        return np.asarray(value, np.float64)[()]
    return value


def _as_dates(value: Any) -> Any:
    if has_type(value, "M"):
        return value
    if has_type(np.asarray(value), "biufm"):
        raise TypeError("it compares a date with a number")
    try:
        dates = pd.to_datetime(value, format="ISO8601")  # 01/02/2024 could be in either of two months
    except ValueError:
        raise TypeError("a date must be written as in '2024-02-01'") from None
    return dates.tz_localize(None).to_numpy()  # by its own clock, as columns are read
