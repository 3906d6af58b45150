"""A table that is read a part at a time."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

Merge = Callable[[Any, Any], Any]
BATCH_ROWS = 1 << 17  # fewer cost more in Python, and more fall out of the cache
_BATCH_VALUES = 1 << 22
SAMPLE_VALUES, SAMPLE_EVERY = 1 << 23, 8  # the most to hold in memory for a start, and the densest spread


class StreamError(ValueError):
    """A refusal that no second look at the rows could lift."""


def changed_data(what: str) -> StreamError:
    return StreamError(
        f"The data have changed between passes: {what}. Fit data that stay the same, such as a copy written to Parquet."
    )


def no_fixed_order() -> StreamError:
    return StreamError(
        "The query may give its rows in another order each time it runs, so a result cannot be paired with its row. "
        "End the query with .sort() on a unique key, pass maintain_order to its group_by, unique or join, "
        "or .collect() it first."
    )


class Beside(NamedTuple):
    """An argument whose values join a lazy table as one more column."""

    argument: str
    position: int = 0  # among several columns of one argument

    @property
    def column(self) -> str:
        """A name that the table's own columns will not have. Dask needs text; nothing reads it back."""
        return f"<{self.argument} {self.position}>"


class Part(NamedTuple):
    """Some rows, as their own library holds them."""

    frame: Any
    label: str = ""  # their file or partition
    skipped: int = 0  # the rows before them there

    @contextmanager
    def located(self) -> Iterator[None]:
        """Add the part's place to an error about its rows."""
        try:
            yield
        except ValueError as error:
            if not self.label:
                raise
            counted = f", counting rows from its row {self.skipped}" if self.skipped else ""
            raise type(error)(f"In {self.label}{counted}: {error}") from None


class Preview(NamedTuple):
    """What a table with no nulls can tell without being read through."""

    frames: tuple[Any, ...]  # evenly spread rows
    n_rows: int  # in all
    ranges: dict[str, tuple[float, float]]  # of those columns of numbers for which it is known


class LazyTable(ABC):
    """Rows in parts."""

    empty: Any  # the columns, with no rows
    local: bool = True  # whether the parts are read in this process
    watchful: bool = False  # whether `reduce` itself raises if the data change
    ordered: bool = True  # whether the rows are sure to come in the same order on each pass
    unordered: bool = False  # whether they are known not to; if neither, passes are compared
    factors: frozenset[str] = frozenset()  # columns that hold categories, though their type does not say so

    @abstractmethod
    def reduce(self, names: Sequence[str], task: Callable[[Part], Any], merge: Merge) -> Any:
        """Run `task` on the parts, which hold at least these columns, and merge all results but None in order."""

    def preview(self, names: Sequence[str]) -> Preview | None:
        """A look at some columns that costs far less than a pass, if there is one."""
        return None

    def holding(self, names: Sequence[str]) -> AbstractContextManager[None]:
        """While this lasts, passes may share one reading of these columns, where there is room to keep it."""
        return nullcontext()

    def map_rows(self, names: Sequence[str], task: Callable[[Part], np.ndarray]) -> Any:
        """Join a number for each row."""
        return np.concatenate(self.reduce(names, lambda part: [task(part)], operator.iadd) or [np.empty(0)])

    def sorted(self, names: Sequence[str]) -> LazyTable:
        """For a table that is not `ordered`: these columns, with the rows in an order that their values fix."""
        return self

    def beside(self, columns: Mapping[Beside, Any]) -> LazyTable:
        """The table with the values of some arguments as more columns."""
        raise unaligned(*next(iter(columns.items())), "the name of a column")


def unaligned(key: Beside, values: Any, wanted: str) -> TypeError:
    return TypeError(f"{key.argument} must be {wanted} for data that are read in parts, not {type(values).__name__}.")


def batch_rows(n_columns: int) -> int:
    return max(min(BATCH_ROWS, _BATCH_VALUES // max(n_columns, 1)), 1024)


def either(merge: Merge, first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else merge(first, second)


def fold(merge: Merge, results: Iterable[Any]) -> Any:
    """Merge from left to right, passing over None."""
    return reduce(partial(either, merge), results, None)


def merge_fields(merges: Sequence[Merge], first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    """Merge two records, each field in its own way, passing over None."""
    return tuple(map(either, merges, first, second))
