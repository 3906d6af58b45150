"""The first pass: totals of the per-row values, and the rows that fail a check."""

from typing import NamedTuple

import numpy as np

from glmfast._native import elementwise, rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source


class Tally(NamedTuple):
    """Sums (weighted, from `weight` on) and extremes over the present rows."""

    n_present: float
    nobs: float  # with frequencies
    weight: float
    y_sum: float
    y_size: float  # of |y|
    offset_sum: float
    least_weight: float
    y_min: float
    offset_min: float
    y_max: float
    offset_max: float


def merge_tallies(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, ...]:
    sums = (first + second for first, second in zip(a[:6], b[:6], strict=True))
    return (*sums, *map(min, a[6:9], b[6:9]), *map(max, a[9:], b[9:]))


def _tally(chunk: Chunk) -> tuple[float, ...]:
    return elementwise.tally(chunk)


def tally(source: Source) -> Tally:
    if source.brief:
        return Tally._make(elementwise.tally(source.brief.chunk))
    return Tally._make(source.known_tally or source.responses().reduce(_tally, merge_tallies))


class Fault(NamedTuple):
    """The rows that fail a check."""

    n_rows: int = 0
    row: int | str = 0  # the first
    value: float = 0.0
    column: int = 0

    def describe(self, symbol: str) -> str:
        value = "NaN" if np.isnan(self.value) else f"{self.value:g}"
        others = f" (the first of {self.n_rows:,} such rows)" if self.n_rows > 1 else ""
        return f"{symbol} is {value} in row {self.row}{others}"


def fault_in(chunk: Chunk, bad: np.ndarray, values: np.ndarray) -> Fault:
    if not bad.any():
        return Fault()
    row = int(bad.argmax())
    return Fault(int(bad.sum()), chunk.origin.describe([row])[0], float(values[row]))


def merge_faults(first: Fault, second: Fault) -> Fault:
    return (first if first.n_rows else second)._replace(n_rows=first.n_rows + second.n_rows)


class NonFiniteDesign(ValueError):
    """A NaN or infinity in the design. Whoever knows the columns' names words the message."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


def _non_finite_design(chunk: Chunk) -> Fault:
    design = rows.Rows(chunk.design, plain_basis(chunk.design.n_columns))
    bad = np.isnan(design.predict(np.zeros(chunk.design.n_columns)))
    if not bad.any():
        return Fault()
    values = design.take(np.array([bad.argmax()], np.int64))[0]
    column = int(np.isfinite(values).argmin())
    value = np.nan if np.isfinite(values[column]) else values[column]
    return fault_in(chunk, bad, bad)._replace(value=float(value), column=column)


def check_design(source: Source) -> None:
    """Call this when sums are not finite; it returns if the design is not the cause."""
    if (fault := source.reduce(_non_finite_design, merge_faults)).n_rows:
        raise NonFiniteDesign(fault)
