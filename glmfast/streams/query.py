"""A polars query, run again by its streaming engine for each pass."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from glmfast.streams.table import LazyTable, Merge, Part, batch_rows, fold, no_fixed_order

# Only a plan's text shows its steps, the last first. These may move rows, and the first group makes no promise.
_REORDERING = re.compile(
    r"^ *(?:(\w+\[maintain_order: false)|SORT|[A-Z ]*JOIN|\w*PYTHON|\w*PIVOT)"
    r"|\.(?:unique|mode|value_counts|sample|shuffle|python_udf)",
    re.MULTILINE,
)
_ROUNDING = 1e-9  # sums over groups are added up in any order


class PolarsTable(LazyTable):
    """Polars reads ahead on its own threads, while the caller's works on the batch in hand."""

    def __init__(self, query: pl.LazyFrame) -> None:
        self.query, self.empty = query, pl.DataFrame(schema=query.collect_schema())
        step = _REORDERING.search(query.explain(optimized=False))
        self.ordered, self.unordered = step is None, step is not None and step[1] is not None

    def _parts(self, names: Sequence[str]) -> Iterator[Part]:
        skipped, query = 0, self.query.select(pl.selectors.by_name(*names))
        for frame in query.collect_batches(chunk_size=batch_rows(len(names)), engine="streaming"):
            yield Part(frame, "the query", skipped)
            skipped += len(frame)

    def reduce(self, names: Sequence[str], task: Callable[[Part], Any], merge: Merge) -> Any:
        return fold(merge, map(task, self._parts(names)))

    def map_rows(self, names: Sequence[str], task: Callable[[Part], np.ndarray]) -> np.ndarray:
        if self.unordered:
            raise no_fixed_order()
        values = super().map_rows(names, task)
        if not self.ordered:
            again = super().map_rows(names, task)
            rounding = _ROUNDING * float(np.abs(values[np.isfinite(values)]).max(initial=0)) / max(len(values), 1)
            if again.shape != values.shape or not np.allclose(again, values, _ROUNDING, rounding, equal_nan=True):
                raise no_fixed_order()
        return values

    def sorted(self, names: Sequence[str]) -> PolarsTable:
        columns = pl.selectors.by_name(*names)
        return PolarsTable(self.query.select(columns).sort(columns))
