"""Dask DataFrames, whose rows must pair up even where their labels repeat.

Dask pairs two collections by label unless one is made from the other a partition at a time. Labels often repeat: those
of `read_parquet` start again in each file.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta
from dask.delayed import Delayed

from glmfast.streams.collections import DaskTable, join_arrays
from glmfast.streams.scheduler import Named, Scheduler, each
from glmfast.streams.table import Beside, Part, StreamError, unaligned

Labelled = tuple[np.ndarray, pd.Index]  # a value for each of some rows, and their labels
_RESULT = "result="


def _series(k: int, result: Labelled) -> pd.Series:
    return pd.Series(*result)


def _for_all_rows(task: Callable[[Part], np.ndarray], part: Part) -> Labelled:
    return task(part), part.frame.index


def _on_frame(frame: pd.DataFrame, task: Named, *checks: None, partition_info: Any = None) -> pd.DataFrame:
    return pd.Series(*task.value(Part(frame, f"partition {partition_info['number']}"))).to_frame(_RESULT)


def _unpaired(key: Beside, fault: str) -> StreamError:
    return StreamError(
        f"{key.argument} has {fault}, so its rows cannot be paired with the table's. "
        "Make it a column of the table, and give that column's name."
    )


def _attach(frame: pd.DataFrame, *columns: pd.Series, keys: tuple[Beside, ...]) -> pd.DataFrame:
    """A column has the partition's labels in their order, or those of the rows that a fit kept."""
    for key, column in zip(keys, columns, strict=True):
        index = frame.index
        if not (
            index.equals(column.index) or (index.is_unique and index[index.isin(column.index)].equals(column.index))
        ):
            raise _unpaired(key, "other row labels than the table, or has them in another order")
    return frame.assign(**{key.column: column for key, column in zip(keys, columns, strict=True)})


class DaskFrame(DaskTable):
    """A Dask DataFrame, and any Series beside it."""

    def __init__(self, frame: dd.DataFrame, threads: int | None) -> None:
        self.frame, self.empty, self.scheduler = frame, make_meta(frame), Scheduler(frame, threads)
        self.series: dict[Beside, dd.Series] = {}

    def _select(self, names: Sequence[str] | None) -> dd.DataFrame:
        frame = self.frame
        if names is not None:
            frame = frame[[column for column in frame.columns if str(column) in names]]
        if not (series := {key: values for key, values in self.series.items() if names is None or key.column in names}):
            return frame
        meta = self.empty[[*frame.columns, *(key.column for key in series)]]
        return frame.map_partitions(_attach, *series.values(), keys=tuple(series), meta=meta, enforce_metadata=False)

    def partitions(self, names: Sequence[str]) -> list[Delayed]:
        # A full optimisation may fuse partitions, and messages would then name the wrong one.
        return list(self._select(names).simplify().to_delayed(optimize_graph=False))

    def beside(self, columns: Mapping[Beside, Any]) -> DaskFrame:
        table, frame = copy.copy(self), self.frame
        table.series = dict(self.series)
        for key, values in columns.items():
            if not isinstance(values, dd.Series):
                raise unaligned(key, values, "the name of a column or a Dask Series")
            if frame.known_divisions and values.known_divisions and values.divisions != frame.divisions:
                values = values.repartition(divisions=frame.divisions, force=True)
            if values.npartitions != frame.npartitions:
                raise _unpaired(key, f"{values.npartitions} partitions where the table has {frame.npartitions}")
            table.series[key], table.empty = values, table.empty.assign(**{key.column: make_meta(values).array})
        return table

    def join(self, parts: list[Delayed], sizes: Sequence[int], example: np.ndarray) -> Any:
        if example.ndim > 1:
            return join_arrays(parts, sizes, example)
        divisions = self.frame.divisions if self.frame.known_divisions else None
        return dd.from_delayed(each(_series, parts), pd.Series(example, self.empty.index), divisions)

    def pairs_by_label(self, rising: bool) -> bool:
        return rising and self.frame.known_divisions

    def map_labelled(
        self, names: Sequence[str] | None, task: Callable[[Part], Labelled], example: np.ndarray, *checks: Delayed
    ) -> dd.Series:
        """A Series that Dask knows to go with the frame, computed after `checks`. None names every column.

        Dask may fuse partitions, the more so the fewer columns are read, so a task must not rely on their numbers.
        """
        frame = self._select(names)
        # Dask takes a step to need the columns that it declares. Were they fewer, it would read the files twice, and
        # fuse their partitions in two ways.
        meta = make_meta(frame).assign(**{_RESULT: example})
        results = frame.map_partitions(_on_frame, Named(task), *checks, meta=meta, enforce_metadata=False)
        return results[_RESULT].rename(None)

    def map_rows(self, names: Sequence[str], task: Callable[[Part], np.ndarray]) -> dd.Series:
        return self.map_labelled(names, partial(_for_all_rows, task), np.empty(0))
