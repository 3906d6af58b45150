"""One column as NumPy arrays: numbers in place, and text or categories as integer codes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from glmfast._native import elementwise

Label = str | int | float | bool
Kind = Literal["number", "boolean", "time", "text", "categories", "declared"]

_CACHED = 1 << 15  # numbers that stay in cache from one pass to the next


class Column(NamedTuple):
    """Values, or codes into `labels`. A "declared" column has categories in an order that its owner chose."""

    kind: Kind
    values: np.ndarray
    missing: np.ndarray | None = None  # `values` holds nothing of meaning in these rows
    labels: Sequence[Any] | None = None  # None stands for a code that no row has
    span: tuple[float, float] | None = None  # the least and greatest value, if reading them came at no cost

    def take(self, rows: np.ndarray | slice) -> Column:
        """The column at rows that are not missing."""
        return Column(self.kind, self.values[rows], None, self.labels)

    def decoded(self) -> np.ndarray:
        """The values, with labels in place of codes."""
        if self.labels is None:
            return self.values
        is_text = any(isinstance(label, str) for label in self.labels)
        return np.array(self.labels, object if is_text or None in self.labels else None)[self.values]

    def coded(self) -> Column:
        """The column as codes into its distinct values."""
        if self.labels is not None:
            return self
        values = self.values
        if self.kind == "boolean":
            return Column("categories", np.ascontiguousarray(values).view(np.int8), self.missing, (False, True))
        if values.dtype.kind in "iu" and len(values):
            low, high = int(values.min()), int(values.max())
            if high - low < 1024:  # a subtraction is ten times as quick as hashing
                codes = np.subtract(values, values.dtype.type(low), dtype=code_type(high - low + 1), casting="unsafe")
                return Column("categories", codes, self.missing, range(low, high + 1))
        codes, distinct = pd.factorize(values.astype(values.dtype.newbyteorder("="), copy=False))
        labels = pd.Index(distinct).tolist() if self.kind == "time" else distinct.tolist()
        if values.dtype == np.float32:  # 0.1, not 0.10000000149
            labels = distinct.astype(str).astype(float).tolist()
        return column_of_codes("categories", codes, labels, self.missing)

    def used(self) -> list[int]:
        """The codes that occur."""
        assert self.labels is not None
        n_labelled = sum(label is not None for label in self.labels)
        first = elementwise.first_rows(np.ascontiguousarray(self.values), len(self.labels), n_labelled)
        return (first >= 0).nonzero()[0].tolist()


def code_type(n_codes: int) -> type[np.signedinteger]:
    """The narrowest signed integer for that many codes."""
    return np.int8 if n_codes < 1 << 7 else np.int16 if n_codes < 1 << 15 else np.int32


def span_of(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest of some numbers; NaN if any is, or if there are none."""
    if len(values) > _CACHED:
        spans = np.array([span_of(values[start : start + _CACHED]) for start in range(0, len(values), _CACHED)])
        return float(spans[:, 0].min()), float(spans[:, 1].max())
    return (float(np.minimum.reduce(values)), float(np.maximum.reduce(values))) if len(values) else (np.nan, np.nan)


def column_of_codes(kind: Kind, codes: np.ndarray, labels: list[Any], missing: np.ndarray | None = None) -> Column:
    """A column with the narrowest codes. A row is missing if its code is negative or its label is null."""
    if len(codes) and codes.dtype.kind == "i" and codes.min() < 0:
        missing = also_missing(missing, codes < 0)
    if not set(map(type, labels)) <= {str, int, bool}:
        labels = [_plain_label(label) for label in labels]
        if None in labels:
            missing = also_missing(missing, np.array([label is None for label in labels])[codes])
    narrow = np.dtype(code_type(len(labels)))
    codes = codes.view(narrow) if codes.itemsize == narrow.itemsize else codes.astype(narrow)
    return Column(kind, np.ascontiguousarray(codes), missing, labels)


def _plain_label(label: Any) -> Label | None:
    """A label that JSON can hold. Intervals and dates go by their text, as they do in the coefficients' names."""
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    if label is None or label != label:
        return None
    return label if type(label) in (str, int, float, bool) else str(label)


def also_missing(missing: np.ndarray | None, more: np.ndarray) -> np.ndarray | None:
    """The union of two masks. None stands for a mask of no rows."""
    if missing is not None:
        return missing | more
    return more if np.count_nonzero(more) else None
