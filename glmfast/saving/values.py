"""Values as strict JSON, and back with the same types and bits.

A tuple is a JSON array. Anything else that JSON lacks is an object whose "type" names it. Reading builds only the
types named here and the records that the caller lists.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np

_DTYPES = {"f": "float64", "i": "int64", "u": "int64", "b": "bool", "U": "str"}


def to_json(value: Any, records: Mapping[str, type]) -> Any:
    """`records` gives the name in the file of each NamedTuple class."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not isfinite(value):
        return {"type": "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return _array_to_json(value)
    if isinstance(value, dict):
        return {"type": "dict", "items": [to_json(item, records) for item in value.items()]}
    if isinstance(value, list | range):
        return {"type": "list", "items": [to_json(item, records) for item in value]}
    if type(value) is tuple:
        return [to_json(item, records) for item in value]
    for name, record in records.items():
        if type(value) is record:
            return {"type": name} | {key: to_json(item, records) for key, item in value._asdict().items()}  # type: ignore[attr-defined]
    raise TypeError(f"A saved model cannot hold a {type(value).__name__}.")


def from_json(value: Any, records: Mapping[str, type]) -> Any:
    """Undo `to_json`. A field that a record has gained since takes its default."""
    if isinstance(value, list):
        return tuple([from_json(item, records) for item in value])
    if not isinstance(value, dict):
        return value
    match value["type"]:
        case "float":
            return float(value["value"])
        case "array":
            if value["dtype"] not in ("int32", *_DTYPES.values()):
                raise ValueError(f"an array has the unknown type {value['dtype']!r}")
            return np.array(value["values"], value["dtype"]).reshape(value["shape"], order=value["order"])
        case "dict":
            return dict(from_json(value["items"], records))
        case "list":
            return list(from_json(value["items"], records))
    return records[value["type"]](**{key: from_json(item, records) for key, item in value.items() if key != "type"})


def _array_to_json(array: np.ndarray) -> dict[str, Any]:
    order: Any = "F" if array.flags.fnc else "C"  # kept, since the order of a sum decides its last bit
    flat = array.ravel(order)
    values = flat.tolist()
    if array.dtype.kind == "f":
        for position in np.flatnonzero(~np.isfinite(flat)):
            values[position] = repr(values[position])
    dtype = "int32" if array.dtype == np.int32 else _DTYPES[array.dtype.kind]
    return {"type": "array", "dtype": dtype, "shape": list(array.shape), "order": order, "values": values}


def expect(condition: Any, what: str) -> None:
    """Refuse a file whose parts do not fit together, before the kernel reads any of them."""
    if not condition:
        raise ValueError(f"{what} do not fit the rest of the model")


def is_array(value: Any, dtype: Any, *shape: int) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.shape == shape


class Refusal(ValueError):
    """A file that is sound cannot be loaded as asked, or one that is not sound asks for code to be run."""
