"""A polars query, run again by its streaming engine for each pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from glmfast.streams.table import LazyTable, Merge, Part, batch_rows, fold


class PolarsTable(LazyTable):
    """Polars reads ahead on its own threads, while the caller's works on the batch in hand."""

    def __init__(self, query: pl.LazyFrame) -> None:
        self.query, self.empty = query, pl.DataFrame(schema=query.collect_schema())

    def _parts(self, names: Sequence[str]) -> Iterator[Part]:
        skipped, query = 0, self.query.select(pl.selectors.by_name(*names))
        for frame in query.collect_batches(chunk_size=batch_rows(len(names)), engine="streaming"):
            yield Part(frame, "the query", skipped)
            skipped += len(frame)

    def reduce(self, names: Sequence[str], task: Callable[[Part], Any], merge: Merge) -> Any:
        return fold(merge, map(task, self._parts(names)))
