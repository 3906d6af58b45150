"""A user's table behind one interface, and the rows of it that have no missing value."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from glmfast.base.errors import listing
from glmfast.base.threads import check_threads, reduce_in_order
from glmfast.data.alignment import NO_LABELS, RowLabels
from glmfast.data.chunk import Origin
from glmfast.data.lazy import is_lazy
from glmfast.formula.columns import Column
from glmfast.formula.libraries import read_column, read_series

_LONG_TEXT, _LONG = 20_000, 500_000  # rows from which more threads pay: to hash text, and to scan anything


class Table:
    """A pandas, polars or Arrow table, or a mapping of names to arrays. Columns are read when asked for."""

    index: pd.Index | None = None
    labels: RowLabels = NO_LABELS  # of the table, and of the values that have been read beside it
    n_rows: int

    def __init__(self, data: Any, argument: str = "the table") -> None:
        self._repeated: Collection[str] = ()
        self._beside: dict[str, Any] = {}
        if isinstance(data, np.ndarray) and data.dtype.names:
            data = {name: data[name] for name in data.dtype.names}
        elif isinstance(data, pd.Series) and data.index.inferred_type == "string":
            data = data.to_dict()  # one row of a data frame
        elif isinstance(data, list) and data and isinstance(data[0], Mapping):
            data = pd.DataFrame(data)
        # The copies are shallow: they keep the rows in place if the caller sorts or extends the table later.
        if isinstance(data, pd.DataFrame):
            self._data: Any = data.copy(deep=False)
            keys, self.index, self.n_rows = np.asarray(data.columns, object).tolist(), data.index, len(data)
        elif isinstance(data, Mapping):
            self._data, keys = dict(data), list(data)
            sized = [values for values in data.values() if not _is_scalar(values)]
            self.n_rows = len(sized[0]) if sized else 1
            self.index = next((values.index for values in sized if isinstance(values, pd.Series)), None)
        else:
            self._data = _eager_frame(data)
            keys, self.n_rows = self._data.columns, len(self._data)
        if self.index is not None:
            self.labels = RowLabels(((argument, self.index),))
        self.names: dict[str, Any] = {str(key): key for key in keys}
        if len(self.names) < len(keys):
            names = pd.Index(map(str, keys))
            self._repeated = set(names[names.duplicated()])

    def add(self, name: str, values: Any) -> None:
        """Let one of the caller's arrays stand as a column."""
        self._beside[name] = values

    def column(self, name: str) -> Column:
        """Read one column."""
        if name not in self.names:
            if name in self._beside:
                return self.aligned(self._beside[name], name)
            raise self.lacks(name)
        if name in self._repeated:
            raise ValueError(f"The table has more than one column named {name!r}. Rename or drop all but one.")
        if isinstance(self._data, dict):
            return self.aligned(self._data[self.names[name]], name)
        if isinstance(self._data, pd.DataFrame):
            return read_column(self._data[self.names[name]], name)
        return read_series(self._data.get_column(name), name, self._declared_in_pandas(name))

    def columns(self, names: Sequence[str], threads: int | None) -> dict[str, Column]:
        """Read several, side by side if they are long."""
        if threads == 1 or not names or self.n_rows < _LONG_TEXT or (self.n_rows < _LONG and not self._has_text()):
            return {name: self.column(name) for name in names}
        return reduce_in_order(lambda name: {name: self.column(name)}, names, operator.or_, check_threads(threads))

    def _has_text(self) -> bool:
        if isinstance(self._data, nw.DataFrame):
            return nw.String in self._data.schema.values()
        if isinstance(self._data, dict):
            return any(pd.api.types.is_string_dtype(getattr(values, "dtype", None)) for values in self._data.values())
        return any(map(pd.api.types.is_string_dtype, self._data.dtypes.tolist()))

    def lacks(self, name: str) -> ValueError:
        """The error for a name that is not a column."""
        if self.index is not None and name in self.index.names:
            return ValueError(f"{name!r} is in the table's index. Make it a column with reset_index().")
        return no_such_column(name, self.names)

    def aligned(self, values: Any, name: str) -> Column:
        """Read values that go with the table's rows, and check that they are in its order."""
        column = by_position(values, name, self.n_rows)
        self.labels = self.labels.check({name: values})
        return column

    def index_of(self, kept: np.ndarray | None) -> pd.Index | None:
        """Labels for the kept rows: the table's own, or else their positions."""
        if kept is None:
            return self.index
        if self.index is None or self.index.identical(pd.RangeIndex(self.n_rows)):
            return pd.Index(np.flatnonzero(kept), copy=False)
        return self.index[kept]

    def _declared_in_pandas(self, name: str) -> bool:
        """Whether an Arrow column was a pandas categorical, whose order Arrow keeps but does not flag."""
        return self._data.implementation.is_pyarrow() and name in self._pandas_categoricals

    @cached_property
    def _pandas_categoricals(self) -> set[str]:
        described = (self._data.to_native().schema.pandas_metadata or {}).get("columns", ())
        return {entry["name"] for entry in described if entry["pandas_type"] == "categorical"}


class TableRows(NamedTuple):
    """Some columns of a table, over the rows in which none of them is missing."""

    columns: dict[str, Column]
    n_rows: int
    arguments: Mapping[str, Column] = {}  # the weights, freq_weights, offset and exposure that were given
    kept: np.ndarray | None = None  # a mask over the table's rows, if any was dropped
    origin: Origin | None = None  # for a batch of a larger table
    labels: RowLabels = NO_LABELS

    def position(self, row: int) -> int | str:
        """Where a row stands in the user's table."""
        return (self.origin or Origin(0, self.kept)).describe([row])[0]

    @property
    def frequencies(self) -> np.ndarray | None:
        """How often each row occurs, if that was given. Unsound values count as none, and are for the fit to refuse."""
        column = self.arguments.get("freq_weights")
        if column is None or (values := column.decoded()).dtype.kind not in "biuf":
            return None
        return values.astype(float, copy=False) if ((values >= 0) & (values < np.inf)).all() else None

    def take(self, rows: np.ndarray | slice) -> TableRows:
        """Some of the rows."""
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        return TableRows(_taken(self.columns, rows), n_rows, _taken(self.arguments, rows))


def _taken(columns: Mapping[str, Column], rows: np.ndarray | slice) -> dict[str, Column]:
    return {name: column.take(rows) for name, column in columns.items()}


def by_position(values: Any, name: str, n_rows: int) -> Column:
    """Read one value for each row. A single value stands for every row."""
    if _is_scalar(values):
        column = read_column([values], name)
        missing = None if column.missing is None else np.ones(n_rows, bool)
        return column._replace(values=column.values.repeat(n_rows), missing=missing)
    column = read_column(values, name)
    if len(column.values) != n_rows:
        raise ValueError(f"{name!r} has {len(column.values):,} values, but the table has {n_rows:,} rows.")
    return column


def complete_rows(
    columns: dict[str, Column], arguments: dict[str, Column], n_rows: int, labels: RowLabels = NO_LABELS
) -> TableRows:
    """Drop each row with a missing value from all the columns at once."""
    masks = [column.missing for column in (*columns.values(), *arguments.values()) if column.missing is not None]
    if not masks:
        return TableRows(columns, n_rows, arguments, labels=labels)
    kept = ~masks[0]
    for mask in masks[1:]:
        kept &= ~mask
    n_kept = int(np.count_nonzero(kept))
    return TableRows(_taken(columns, kept), n_kept, _taken(arguments, kept), kept, labels=labels._replace(kept=kept))


def no_such_column(name: str, names: Iterable[str], noun: str = "The table has no column") -> ValueError:
    """The error for a name that is not there, with the nearest that is."""

    def fold(text: str) -> str:
        return text.strip("\ufeff \t\xa0").casefold()

    known = {fold(other): other for other in names}
    nearest = get_close_matches(fold(name), known, n=1)
    if nearest:
        match = known[nearest[0]]
        quoting = "" if match.replace(".", "_").isidentifier() else f" In a formula, write it as `{match}`."
        return ValueError(f"{noun} {name!r}. Did you mean {match!r}?{quoting}")
    holder = next((other for other in known.values() if name in other.split() or f";{name};" in f";{other};"), None)
    if holder is not None:
        advice = "check the separator that the file was read with" if len(known) == 1 else f"write it as `{holder}`"
        return ValueError(f"{noun} {name!r}, but there is {holder!r}: {advice}.")
    return ValueError(f"{noun} {name!r}. The choices are {listing(map(repr, known.values()), 12) or 'none'}.")


def _eager_frame(data: Any) -> nw.DataFrame[Any]:
    if is_lazy(data):
        raise TypeError("This needs rows in memory: only glm and predict read a lazy table. Collect the rows first.")
    pa = nw.dependencies.get_pyarrow()
    if pa is not None and isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            "The data must be a pandas or polars DataFrame, an Arrow table or a dict of columns, "
            f"not {type(data).__name__}. For files, pass pyarrow.dataset.dataset(path) or read them first."
        )
    return frame.clone()


def _is_scalar(values: Any) -> bool:
    return isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0
