"""Sums over groups whose rows are spread across parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmfast.data.chunk import Chunk
from glmfast.formula.columns import Column
from glmfast.formula.spelling import tidy_all
from glmfast.streams.table import Beside


class GroupSums(NamedTuple):
    """Lots of sums, each with the ids of its groups. A group may be in several lots until they are settled."""

    ids: tuple[tuple[np.ndarray, ...], ...]  # for each lot, an array for each grouping
    sums: tuple[np.ndarray, ...]

    def merge(self, other: GroupSums) -> GroupSums:
        """Settle only when the later lots outweigh the first, which keeps the time linear in the rows."""
        both = GroupSums(self.ids + other.ids, self.sums + other.sums)
        return both.settled() if sum(map(len, both.sums)) > 2 * len(both.sums[0]) else both

    def settled(self) -> GroupSums:
        """As one lot."""
        ids = [np.concatenate(lots) for lots in zip(*self.ids, strict=True)]
        (codes, examples), sums = _combinations(ids), np.concatenate(self.sums)
        totals = np.column_stack([np.bincount(codes, column, len(examples)) for column in sums.T])
        return GroupSums((tuple(each[examples] for each in ids),), (totals,))


def _combinations(ids: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A code for each entry's combination of ids, and the position of an entry with each code."""
    codes, distinct = pd.factorize(ids[0])
    for more in ids[1:]:
        own, labels = pd.factorize(more)
        codes, distinct = pd.factorize(codes * len(labels) + own)
    examples = np.empty(len(distinct), np.intp)
    examples[codes] = np.arange(len(codes))
    return codes, examples


def _tidied(column: Column) -> np.ndarray:
    """Two spellings of one label are one group, as in memory."""
    return column.decoded() if column.labels is None else tidy_all(column.decoded())


def sums_of(
    task: Callable[[Chunk, np.ndarray, int], np.ndarray], chunk: Chunk, columns: Mapping[str | Beside, Column]
) -> GroupSums:
    """The sums of one chunk's groups."""
    present = np.flatnonzero(chunk.total_weights)
    for name, column in columns.items():
        if column.missing is not None and (missing := column.missing[present]).any():
            shown = name.argument if isinstance(name, Beside) else name
            raise ValueError(
                f"{shown} is missing in row {chunk.origin.describe([present[missing.argmax()]])[0]}. "
                "Every fitted row needs a cluster: fill it in, or fit without such rows."
            )
    codes = np.full(chunk.design.n_rows, -1, np.int64)
    codes[present], examples = _combinations([column.values[present] for column in columns.values()])
    ids = tuple(_tidied(column.take(present[examples])) for column in columns.values())
    return GroupSums((ids,), (task(chunk, codes, len(examples)),))
