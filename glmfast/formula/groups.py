"""The levels of grouping factors. There may be millions, so they are held in arrays and matched in bulk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmfast.base.errors import listing, warn
from glmfast.data.spelling import tidy
from glmfast.formula.columns import Column
from glmfast.formula.levels import Unseen, match_labels
from glmfast.formula.tables import TableRows

_SLOTS_PER_ROW = 4  # whole numbers that span no more than this are looked up in a table, which beats hashing


class Coded(NamedTuple):
    """A factor, or an interaction of factors, in some rows."""

    codes: np.ndarray  # int32
    levels: pd.Index  # those that occur


def _compact(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes for an array of numbers, and its distinct values."""
    if values.dtype.kind in "iu":
        low, high = int(values.min()), int(values.max())
        if high - low <= _SLOTS_PER_ROW * len(values):
            first = values.dtype.type(0 if 0 < low < len(values) else low)
            slots = np.subtract(values, first, dtype=np.intp, casting="unsafe") if first else values
            used = np.zeros(high - int(first) + 1, bool)
            used[slots] = True
            codes = slots.astype(np.int32) if used.all() else (used.cumsum(dtype=np.int32) - 1).take(slots)
            return codes, np.flatnonzero(used).astype(values.dtype) + first
    codes, distinct = pd.factorize(values.astype(values.dtype.newbyteorder("="), copy=False))
    return codes.astype(np.int32), distinct


def _factor(column: Column) -> Coded:
    if column.kind == "time":  # by its text, as in the name of a coefficient
        column = column.coded()
    codes, distinct = _compact(column.values)
    if column.labels is None:
        return Coded(codes, pd.Index(distinct))
    labels = column.labels
    levels = pd.Index([tidy(labels[code]) for code in distinct.tolist()])
    if levels.is_unique:
        return Coded(codes, levels)
    merged, levels = levels.factorize()
    return Coded(merged.astype(np.int32).take(codes), levels)


def coded(columns: Sequence[Column]) -> Coded:
    """The combinations of these columns' values."""
    factors = [_factor(column) for column in columns]
    if len(factors) == 1:
        return factors[0]
    codes, parts = factors[0].codes, [np.arange(len(factors[0].levels))]
    for factor in factors[1:]:
        codes, cells = _compact(codes * np.int64(len(factor.levels)) + factor.codes)
        earlier, own = np.divmod(cells, len(factor.levels))
        parts = [*(part[earlier] for part in parts), own]
    return Coded(codes, pd.MultiIndex([factor.levels for factor in factors], parts, verify_integrity=False))


def joined(first: pd.Index, second: pd.Index) -> pd.Index:
    """The levels of two batches of rows."""
    return first.append(second[first.get_indexer(second) < 0])


def codes_among(levels: pd.Index, found: Coded, name: str, rows: TableRows, unseen: Unseen) -> np.ndarray:
    """Each row's position among known levels, or -1 where it has none and `unseen` allows that."""
    if found.levels is levels:
        return found.codes
    lookup = levels.get_indexer(found.levels).astype(np.int32)
    if (lookup < 0).any() and levels.nlevels == 1 and levels.dtype != found.levels.dtype:  # such as 7 for "7"
        lookup = np.array(match_labels(found.levels.tolist(), levels.tolist()), np.int32)
    codes, strangers = lookup.take(found.codes), found.levels[lookup < 0]
    if len(strangers) and unseen != "base":
        shown = listing(map(repr, strangers[:5].tolist()), 5, len(strangers))
        text = (
            f"{name} has levels that the fit has not seen: {shown}, first in row {rows.position(int(codes.argmin()))}."
        )
        if unseen != "warn":
            raise ValueError(text + (" To give them an effect of zero, pass unseen='base'." if unseen else ""))
        warn(f"{text} They get an effect of zero.")
    return codes
