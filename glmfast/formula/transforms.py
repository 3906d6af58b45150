"""The functions that every formula may call. They are all that a saved model can run unaided."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from glmfast.data.design import MAX_COLUMNS
from glmfast.formula.bands import cut
from glmfast.formula.natural import learn_natural
from glmfast.formula.splines import natural


def _log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _identity(x: Any) -> Any:
    return x


def _check_width(*sizes: Any) -> None:
    """Refuse a df, a degree or a number of knots that no model could hold, before any column is built."""
    if (width := max(size or 0 for size in sizes)) > MAX_COLUMNS:
        raise ValueError(f"it needs {width:,} columns or more, and a model can have {MAX_COLUMNS:,}. Ask for fewer")


def check_degree(degree: int, n_distinct: int) -> None:
    """Refuse more orthogonal polynomials than the values can tell apart."""
    _check_width(degree)
    if n_distinct <= degree:
        raise ValueError(f"the degree must be less than the number of distinct values, which is {n_distinct}")


def few_distinct(limit: int, *values: np.ndarray) -> np.ndarray:
    """Up to `limit` of the distinct values, which the first rows will usually supply."""
    x = np.concatenate(values) if len(values) > 1 else values[0]
    return found[:limit] if len(found := np.unique(x[:1000])) >= limit else np.unique(x)[:limit]


def _poly(x: np.ndarray, degree: int = 1, raw: bool = False, *, _state: dict[str, Any]) -> Any:
    if not isinstance(degree, Integral) or degree < 1:
        raise ValueError("poly takes one variable and a degree of 1 or more, as in poly(x, 2)")
    _check_width(degree)
    if not raw and not _state:
        check_degree(degree, len(few_distinct(degree + 1, x)))
    return TRANSFORMS["poly"](x, degree, raw, _state=_state)


def _bs(x: np.ndarray, df: int | None = None, knots: Any = None, *more: Any, **options: Any) -> Any:
    """formulaic takes the knots to be in order, and otherwise gives columns that are not splines."""
    _check_width(df, np.size(knots), more[0] if more else options.get("degree"))
    return TRANSFORMS["bs"](x, df, None if knots is None else np.sort(knots, axis=None).tolist(), *more, **options)


def _ns(x: np.ndarray, *args: Any, _state: dict[str, Any], **options: Any) -> dict[int, np.ndarray]:
    """The columns written out, for a spline inside another call."""
    return dict(enumerate(natural(np.ascontiguousarray(x), _state, settings_of("ns", args, options)).values.T, 1))


def _cr(x: np.ndarray, df: int | None = None, *more: Any, **options: Any) -> Any:
    if df is not None and df < 3 and not more and options.get("constraints") is None:
        raise ValueError("df must be at least 3, or 2 with constraints='center'. Two columns would be a straight line")
    return _cubic("cr", x, df, *more, **options)


def _cubic(name: str, x: np.ndarray, df: int | None = None, knots: Any = None, *more: Any, **options: Any) -> Any:
    _check_width(df, np.size(knots))
    return TRANSFORMS[name](x, df, knots, *more, **options)


def _smooth(*_: Any, **__: Any) -> Any:
    raise ValueError("a smooth must be a whole term, as in 'y ~ s(log(x))', and cannot stand inside another call")


SMOOTHS = ("s", "te")

# Each gives a row's value from that row alone.
_POINTWISE: dict[str, Any] = {
    **{name: value for name, value in vars(np).items() if isinstance(value, np.ufunc) and value.signature is None},
    **{name: getattr(np, name) for name in ("where", "select", "clip", "round", "digitize", "interp", "isin")},
}

# Each learns a state from the training rows, and reuses it.
STATEFUL: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in ("center", "scale", "standardize")},
    "cut": cut,
    "ns": _ns,
    "poly": _poly,
    "bs": _bs,
    "cr": _cr,
    "cs": _cr,
    "cc": partial(_cubic, "cc"),
    **dict.fromkeys(SMOOTHS, _smooth),
}

CONTRASTS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")},
    **{
        f"contr.{name}": getattr(TRANSFORMS["contr"], name)
        for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly", "custom")
    },
}

FUNCTIONS: dict[str, Any] = {
    **{prefix + name: function for name, function in _POINTWISE.items() for prefix in ("", "np.", "numpy.")},
    **STATEFUL,
    **CONTRASTS,
    "log": _log,
    "I": _identity,
}

# Rows with missing values are gone before a formula sees them, so these would do nothing, in silence.
MISSING_VALUE_FUNCTIONS = frozenset({"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"})

# What to write for the names that users of R reach for.
FOR_R_NAMES = {
    "as.factor": "C() or factor()",
    "relevel": "C(a, base='b')",
    "interaction": "a:b",
    "ifelse": "np.where(condition, a, b)",
    "pmin": "np.minimum(x, 3)",
    "pmax": "np.maximum(x, 3)",
    "ceiling": "ceil(x)",
    "sd": "x.std()",
    "c": "a list, such as [1, 2]",
    "TRUE": "True",
    "FALSE": "False",
}


_SPLINE_SETTINGS = {name: tuple(signature(TRANSFORMS[name]).parameters)[1:] for name in ("bs", "cr", "cs", "cc")}
_SPLINE_SETTINGS["ns"] = tuple(signature(learn_natural).parameters)


def settings_of(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a spline after its first, all by name."""
    return dict(**dict(zip(_SPLINE_SETTINGS[name], args, strict=False)), **options)


def stands_for_built_in(name: str, function: Any) -> bool:
    """Whether what the caller has under a built-in's name is no reason to pass over the built-in."""
    if name == "I" or not callable(function) or function is _POINTWISE.get(name.rpartition(".")[2]):
        return True
    home = getattr(function, "__module__", None) or ""
    return function is FUNCTIONS[name] or home.partition(".")[0] in ("math", "builtins", "formulaic", "patsy")
