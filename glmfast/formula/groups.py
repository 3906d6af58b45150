"""The levels of grouping factors. There may be millions, so they are held in arrays and matched in bulk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmfast.base.errors import listing, warn
from glmfast.data.alignment import RowLabels
from glmfast.data.spelling import tidy
from glmfast.formula.columns import Column
from glmfast.formula.levels import Unseen, match_labels
from glmfast.formula.tables import TableRows, by_position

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


def _named_factors(absorb: Any) -> dict[str, Any]:
    if isinstance(absorb, Mapping) or hasattr(absorb, "columns"):
        return {str(key): absorb[key] for key in getattr(absorb, "column_names", getattr(absorb, "columns", absorb))}
    if getattr(absorb, "ndim", 1) == 2:
        absorb = list(absorb.T)
    elif not (isinstance(absorb, list | tuple) and all(np.ndim(ids) == 1 for ids in absorb[:1])):
        absorb = [absorb]
    names = [getattr(ids, "name", None) for ids in absorb]
    usable = [isinstance(name, str) and name and names.count(name) == 1 for name in names]
    return {str(names[k]) if usable[k] else f"absorb{k + 1}": ids for k, ids in enumerate(absorb)}


def given_factors(
    absorb: Any, n_rows: int, labels: RowLabels, n_factors: int | None = None
) -> tuple[dict[str, Column], RowLabels]:
    """The columns of an ``absorb=`` argument by name, and the rows' `labels` once they are checked against it."""
    named = _named_factors(absorb)
    if not named or (n_factors is None and any(isinstance(ids, str) for ids in named.values())) or not n_rows:
        raise ValueError("absorb must be a list of factors, each with an id for every row. Names work in glmfast.glm.")
    if n_factors not in (None, len(named)):
        raise ValueError(f"absorb must hold the model's {n_factors} factors, in their order, not {len(named)}.")
    columns = {name: by_position(ids, name, n_rows) for name, ids in named.items()}
    for name, column in columns.items():
        if column.missing is not None:
            raise ValueError(f"{name} has no id in row {column.missing.argmax()}. Fill in such rows, or drop them.")
    return columns, labels.check(named)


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
            raise ValueError(text + (" To give them the average effect, pass unseen='base'." if unseen else ""))
        warn(f"{text} They get the average effect.")
    return codes
