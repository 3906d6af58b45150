"""The functions that every formula may call. They are all that a saved model can run unaided."""

from __future__ import annotations

from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS


def _log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _identity(x: Any) -> Any:
    return x


# Each gives a row's value from that row alone.
_POINTWISE: dict[str, Any] = {
    **{name: value for name, value in vars(np).items() if isinstance(value, np.ufunc) and value.signature is None},
    **{name: getattr(np, name) for name in ("where", "select", "clip", "round", "digitize", "interp", "isin")},
}

# Each learns a state from the training rows, and reuses it.
STATEFUL: dict[str, Any] = {
    name: TRANSFORMS[name] for name in ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")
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


def stands_for_built_in(name: str, function: Any) -> bool:
    """Whether what the caller has under a built-in's name is no reason to pass over the built-in."""
    if name == "I" or not callable(function) or function is _POINTWISE.get(name.rpartition(".")[2]):
        return True
    home = getattr(function, "__module__", None) or ""
    return function is FUNCTIONS[name] or home.partition(".")[0] in ("math", "builtins", "formulaic", "patsy")
