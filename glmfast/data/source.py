"""Wherever rows live, the engine only asks for tasks to be run on their chunks."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from glmfast.data.chunk import Chunk

Result = TypeVar("Result")


class Brief(NamedTuple):
    """Rows in memory whose sweep is too short to need interrupting."""

    chunk: Chunk
    n_parts: int = 1  # that threads may share
    threads: int | None = None


class Source(ABC):
    """Rows in chunks. Tasks, merges and changes must pickle: use module-level functions and `functools.partial`."""

    n_rows: int
    sample: Chunk  # rows in memory that show the design's layout and rough centre; all of them where that is free
    whole: Chunk | None = None  # all the rows, if they are one chunk
    brief: Brief | None = None  # all the rows, if compiled code may sweep them in one call
    lazy: bool = False  # whether the rows are streamed or distributed
    access_cost: float = 0.0  # nanoseconds per row that any pass spends on reaching the rows
    known_tally: tuple[float, ...] | None = None  # data.tally's figures, if an earlier pass gathered them

    def responses(self) -> Source:
        """The same rows for a pass that uses no column of the design but the intercept. A stream then reads less."""
        return self

    def in_fixed_order(self) -> Source:
        """The same rows for passes that tell them apart by position. A query may have to sort them."""
        return self

    @abstractmethod
    def reduce(
        self, task: Callable[[Chunk], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        """Run `task` on each chunk and merge the results in the chunks' order."""

    @abstractmethod
    def map_rows(self, task: Callable[[Chunk], np.ndarray]) -> Any:
        """Join per-row results along their last axis."""

    @abstractmethod
    def changed(self, change: Callable[[Chunk], Chunk]) -> Source:
        """The same rows with other weights, offsets or responses."""

    @abstractmethod
    def thinned(self, every: int) -> Source | None:
        """About one row in `every`, evenly spread, or None if that would save nothing. Only sweeps, tallies and
        reaches may be asked of it."""


def add_fields(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """A merge for tasks that return several sums."""
    return tuple(a + b for a, b in zip(first, second, strict=True))
