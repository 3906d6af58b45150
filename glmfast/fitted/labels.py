"""Arrays in give arrays out; tables in give pandas objects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from glmfast.base.errors import require
from glmfast.data.encoder import Encoder


def frozen(values: np.ndarray) -> np.ndarray:
    values.setflags(write=False)
    return values


@lru_cache(maxsize=16)
def _name_index(names: tuple[str, ...]) -> Any:
    """Building it costs more than a small fit."""
    return require("pandas", "formula").Index(names)


def by_coefficient(encoder: Encoder, values: np.ndarray, columns: Sequence[str] | None = None) -> Any:
    """One entry, or one row with these `columns`, per coefficient."""
    if not encoder.labelled:
        return values
    pandas = require("pandas", "formula")
    index = _name_index(encoder.names)
    if values.ndim == 1:
        return pandas.Series(values, index.view(), copy=True)
    return pandas.DataFrame(values, index.view(), index.view() if columns is None else list(columns), copy=True)


def by_row(encoder: Encoder, values: Any, index: Any) -> Any:
    """One entry per row. The lazy results of a distributed source pass through."""
    if not encoder.labelled or not isinstance(values, np.ndarray):
        return values
    return require("pandas", "formula").Series(values, index, copy=False)
