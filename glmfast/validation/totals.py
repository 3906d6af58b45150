"""The totals of held-out rows: over all of them, by predicted rate, and by any column."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmfast.base.threads import reduce_in_order
from glmfast.data.chunk import weighted
from glmfast.data.memory import MemorySource
from glmfast.data.spelling import tidy
from glmfast.families.base import Family
from glmfast.families.checks import checked_tally
from glmfast.formula.bands import band_labels
from glmfast.formula.columns import Column
from glmfast.formula.levels import Seen
from glmfast.streams.table import either, merge_fields
from glmfast.validation.ledger import Ledger, band_starts
from glmfast.validation.scoring import HeldOut, Scored

_SCORED_AT_ONCE = 1 << 15  # rows that stay in cache
_MISSING = "(missing)"
_MOST_UNBANDED, _USUAL_BANDS = 25, 10  # a number with more distinct values than the first is cut into the second


def _row_sums(family: Family, scored: Scored) -> tuple[list[np.ndarray], np.ndarray]:
    """The weighted exposure, actual and expected of each row, and its exposure before any weight."""
    chunk, exposure = scored.chunk, scored.chunk.exposure
    if exposure is None:
        logs = chunk.offset if family.link.name == "log" else None
        exposure = np.broadcast_to(1.0, len(scored.mu)) if logs is None else np.exp(logs)
    weights = None if chunk.weights is None and chunk.freq_weights is None else chunk.total_weights
    return [weighted(each, weights) for each in (exposure, chunk.y, scored.mu)], exposure


def _rates(values: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Rounded to 40 bits, or the exposure's own rounding would rank rows that the model rates the same."""
    bits = (values / exposure).view(np.int64)
    bits += 1 << 11
    bits &= -(1 << 12)
    return bits.view(float)


def _deviance(family: Family, scored: Scored, start: int) -> float:
    chunk = scored.chunk.cut(start, start + _SCORED_AT_ONCE)
    mu = scored.mu[start : start + _SCORED_AT_ONCE]
    return family.deviance(chunk.y, mu, chunk.weights, freq_weights=chunk.freq_weights)


class Totals(NamedTuple):
    """What one pass over the rows finds."""

    n_rows: int
    nobs: float
    deviance: float
    sums: np.ndarray  # exposure, actual and expected
    least_response: float
    by_rate: Ledger

    @classmethod
    def of(cls, family: Family, scored: Scored, _: Column | None) -> Totals:
        chunk, (sums, exposure) = scored.chunk, _row_sums(family, scored)
        nobs = len(scored.mu) if chunk.freq_weights is None else chunk.freq_weights.sum()
        if (deviance := scored.deviance) is None:
            checked_tally(MemorySource(chunk, scored.threads), family)
            starts = range(0, len(scored.mu), _SCORED_AT_ONCE)
            deviance = reduce_in_order(partial(_deviance, family, scored), starts, operator.add, scored.threads)
        by_rate = Ledger(([_rates(scored.mu, exposure), *sums],), scored.threads)
        return cls(len(scored.mu), nobs, deviance, np.array(list(map(np.sum, sums))), sums[1].min(), by_rate)

    def merge(self, other: Totals) -> Totals:
        return Totals._make(merge_fields([*[operator.add] * 4, min, Ledger.merge], self, other))


def by_actual_rate(family: Family, scored: Scored, _: Column | None) -> Ledger:
    """The ledger of a model that would know each response."""
    sums, exposure = _row_sums(family, scored)
    return Ledger(([_rates(scored.chunk.y, exposure), *sums],), scored.threads)


class _ByColumn(NamedTuple):
    missing: np.ndarray  # the sums of the rows with no value
    numbers: Ledger | None = None
    labels: Mapping[Any, np.ndarray] = {}
    seen: Seen | None = None

    @classmethod
    def of(cls, family: Family, scored: Scored, column: Column | None) -> _ByColumn:
        assert column is not None
        sums, missing, rows = np.array(_row_sums(family, scored)[0]), np.zeros(3), scored.kept
        if column.missing is not None:
            gaps = column.missing[rows]
            sums, missing, rows = sums[:, ~gaps], sums[:, gaps].sum(axis=1), rows & ~column.missing
        column = column if rows.all() else column.take(rows)
        if not sums.size:
            return cls(missing)
        if column.kind == "number":
            return cls(missing, Ledger(([column.values, *sums],), scored.threads))
        column, labels = column.coded(), dict[Any, np.ndarray]()
        assert column.labels is not None
        totals = np.array([np.bincount(column.values, each, len(column.labels)) for each in sums])
        for code in column.used():
            label = tidy(column.labels[code])
            labels[label] = totals[:, code] + labels.get(label, 0)
        return cls(missing, None, labels, Seen.of(column))

    def merge(self, other: _ByColumn) -> _ByColumn:
        labels = dict(self.labels) | {label: own + self.labels.get(label, 0) for label, own in other.labels.items()}
        numbers, seen = either(Ledger.merge, self.numbers, other.numbers), either(Seen.merge, self.seen, other.seen)
        return _ByColumn(self.missing + other.missing, numbers, labels, seen)


def table_of(sums: np.ndarray, index: Any) -> Any:
    """Some totals, with their ratio and their rates."""
    exposure, actual, expected = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = {"ratio": actual / expected, "actual_rate": actual / exposure, "expected_rate": expected / exposure}
    return pd.DataFrame({"exposure": exposure, "actual": actual, "expected": expected, **rates}, index)


def check_count(bins: Any) -> int:
    """Check a number of bands."""
    if not isinstance(bins, Integral) or bins < 1:
        raise ValueError(f"bins must be a positive whole number, not {bins!r}.")
    return int(bins)


def _banded(ledger: Ledger, bins: Any) -> tuple[list[Any], np.ndarray]:
    keys, sums = ledger.ordered()
    if np.ndim(bins):
        breaks = np.unique(np.r_[-np.inf, np.asarray(bins, float), np.inf])
        bands, starts = np.unique(breaks[1:-1].searchsorted(keys), return_index=True)
        return np.array(band_labels(breaks.tolist()))[bands].tolist(), np.add.reduceat(sums, starts, axis=1)
    if len(keys) <= (_MOST_UNBANDED if bins is None else check_count(bins)):
        return keys.tolist(), sums
    starts = band_starts(sums[0], _USUAL_BANDS if bins is None else bins)
    breaks = np.r_[keys[0], keys[starts[1:] - 1], keys[-1]]
    labels = band_labels(np.unique(breaks).tolist(), include_lowest=breaks[0] < breaks[1])
    return [f"{keys[0]:g}"] * int(breaks[0] == breaks[1]) + labels, np.add.reduceat(sums, starts, axis=1)


def by_column(family: Family, rows: HeldOut, column: Any, bins: Any) -> Any:
    """As `Validation.by`."""
    found: _ByColumn = rows.reduce(partial(_ByColumn.of, family), _ByColumn.merge, column)
    if found.numbers:
        labels, sums = _banded(found.numbers, bins)
    elif bins is not None:
        raise ValueError("bins is for a column of numbers, and this one holds labels.")
    else:
        labels = list(found.seen.levels()) if found.seen else []
        sums = np.reshape([found.labels[label] for label in labels], (-1, 3)).T
    if found.missing.any():
        labels, sums = [*labels, _MISSING], np.column_stack([sums, found.missing])
    name = column if isinstance(column, str) else getattr(column, "name", None)
    table = table_of(sums, pd.Index(labels, name=name, tupleize_cols=False))
    table.attrs["ordered"] = bool(found.numbers) and not found.missing.any()  # whether a plot may join the lines
    return table
