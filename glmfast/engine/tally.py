"""The first pass: totals of the per-row values, and an error for any that cannot be fitted."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import isfinite
from typing import NamedTuple, NoReturn

import numpy as np

from glmfast._native import elementwise, rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.errors import DomainError
from glmfast.families.base import Family, Support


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
    if source.whole:
        return Tally._make(elementwise.tally(source.whole))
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


def _failing(field: str, passes: Callable[[np.ndarray], np.ndarray], chunk: Chunk) -> Fault:
    values = getattr(chunk, field)
    if values is None:
        return Fault()
    bad = ~passes(values)
    return fault_in(chunk, bad if field.endswith("weights") else bad & (chunk.total_weights != 0), values)


def _is_weight(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values < np.inf)


def _in_support(support: Support, values: np.ndarray) -> np.ndarray:
    return support.contains(values)


def _explain(source: Source, family: Family) -> NoReturn:
    def find(field: str, passes: Callable[[np.ndarray], np.ndarray]) -> Fault:
        return source.reduce(partial(_failing, field, passes), merge_faults)

    for field in ("weights", "freq_weights"):
        if (fault := find(field, _is_weight)).n_rows:
            raise ValueError(
                f"{field} must be finite and not negative, but {fault.describe(field)}. Use 0 to leave a row out."
            )
    for field in ("y", "offset"):
        if (fault := find(field, np.isfinite)).n_rows:
            raise ValueError(f"{field} must be finite, but {fault.describe(field)}. Drop such rows, or fill them in.")
    support = family.support
    if (fault := find("y", partial(_in_support, support))).n_rows:
        raise DomainError(
            f"The {family.name} family needs {support.wording}, but {fault.describe('y')}. {support.advice}".rstrip()
        )
    raise ValueError("The sum of y, the weights or the offset overflows. Rescale them.")


def checked_tally(source: Source, family: Family) -> Tally:
    """The tally of rows that `family` can be fitted to."""
    totals = tally(source)
    if totals.n_present == 0 and totals.least_weight >= 0:
        reason = "There are no rows to fit" if source.n_rows == 0 else "Every row has a weight of zero"
        raise ValueError(f"{reason}: the data are empty. Check the filter or the weights that made them.")
    finite = isfinite(totals.weight + totals.y_size + totals.offset_sum) and totals.least_weight >= 0
    support = family.support
    if not (finite and support.contains(totals.y_min) and support.contains(totals.y_max)):
        _explain(source, family)
    if source.sample.origin.counted and support.upper != 1:
        raise ValueError(f"y has two columns, which only a binomial family reads; {family.name} needs one.")
    return totals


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
