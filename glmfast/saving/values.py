"""Values as strict JSON, and back with the same types and bits.

A tuple is a JSON array, and a dict with names for keys is an object. Anything else that JSON lacks is an object whose
"type" names it. Reading builds only the types named here.
"""

from __future__ import annotations

from collections.abc import Collection
from math import isfinite
from typing import Any

import numpy as np

_DTYPES = {"f": "float64", "i": "int64", "u": "int64", "b": "bool", "U": "str"}


def to_json(value: Any) -> Any:
    """A value as `json.dumps` takes it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not isfinite(value):
        return {"type": "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return _array_to_json(value)
    if isinstance(value, dict):
        if all(isinstance(key, str) and key != "type" for key in value):
            return {key: to_json(item) for key, item in value.items()}
        return {"type": "dict", "items": to_json(tuple(value.items()))}
    if isinstance(value, list | range):
        return {"type": "list", "items": to_json(tuple(value))}
    if isinstance(value, tuple):
        return [to_json(item) for item in value]
    raise TypeError(f"A saved model cannot hold a {type(value).__name__}.")


def from_json(value: Any, records: Collection[str] = ()) -> Any:
    """Undo `to_json`. An object whose type is one of `records` becomes a dict."""
    if isinstance(value, list):
        return tuple([from_json(item, records) for item in value])
    if not isinstance(value, dict):
        return value
    match value.get("type"):
        case "float":
            return float(value["value"])
        case "array":
            return _array_from_json(value)
        case "dict":
            return dict(from_json(value["items"], records))
        case "list":
            return list(from_json(value["items"], records))
        case kind if kind is not None and kind not in records:
            raise ValueError(f"a value has the unknown type {kind!r:.40}")
    return {key: from_json(item, records) for key, item in value.items() if key != "type"}


def _array_from_json(saved: dict[str, Any]) -> np.ndarray:
    if saved["dtype"] not in ("int32", *_DTYPES.values()):
        raise ValueError(f"an array has the unknown type {saved['dtype']!r}")
    if None in saved["values"]:  # which NumPy would read as NaN
        raise ValueError("an array holds null")
    return np.array(saved["values"], saved["dtype"]).reshape(saved["shape"], order=saved["order"])


def _array_to_json(array: np.ndarray) -> dict[str, Any]:
    order: Any = "F" if array.flags.fnc else "C"  # kept, since the order of a sum decides its last bit
    flat = array.ravel(order)
    values = flat.tolist()
    if array.dtype.kind == "f":
        for position in np.flatnonzero(~np.isfinite(flat)):
            values[position] = repr(values[position])
    dtype = "int32" if array.dtype == np.int32 else _DTYPES[array.dtype.kind]
    return {"type": "array", "dtype": dtype, "shape": list(array.shape), "order": order, "values": values}


class Refusal(ValueError):
    """A file that is sound cannot be loaded as asked, or one that is not sound asks for code to be run."""
