"""An error for any per-row value that a family cannot be fitted to."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import isfinite
from typing import NoReturn

import numpy as np

from glmfast.base.errors import DomainError
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.data.tally import Fault, Tally, fault_in, merge_faults, tally
from glmfast.families.definition import Definition


def _failing(field: str, passes: Callable[[np.ndarray], np.ndarray], chunk: Chunk) -> Fault:
    values = getattr(chunk, field)
    if values is None:
        return Fault()
    bad = ~passes(values)
    return fault_in(chunk, bad if field.endswith("weights") else bad & (chunk.total_weights != 0), values)


def _is_weight(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values < np.inf)


def _explain(source: Source, family: Definition) -> NoReturn:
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
    if (fault := find("y", support.contains)).n_rows:
        raise DomainError(
            f"The {family.name} family needs {support.wording}, but {fault.describe('y')}. {support.advice}".rstrip()
        )
    raise ValueError("The sum of y, the weights or the offset overflows. Rescale them.")


def checked_tally(source: Source, family: Definition) -> Tally:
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
