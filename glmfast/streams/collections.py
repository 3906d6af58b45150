"""Dask collections, and arrays in particular, as tables whose parts are their partitions."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import Delayed

from glmfast.streams.scheduler import Scheduler, as_delayed, each, graph_of, new_name
from glmfast.streams.table import Beside, LazyTable, Merge, Part, unaligned


def _on_partition(task: Callable[[Part], Any], k: int, frame: Any) -> Any:
    return task(Part(frame, f"partition {k}"))


def _unlabelled(task: Callable[[Part], np.ndarray], part: Part) -> tuple[np.ndarray, None]:
    return task(part), None


class DaskTable(LazyTable):
    """A collection whose partitions are its parts."""

    local = False
    scheduler: Scheduler
    _held: list[Delayed] | None = None

    @abstractmethod
    def partitions(self, names: Sequence[str]) -> list[Delayed]:
        """Each partition, with at least these columns."""

    @abstractmethod
    def join(self, parts: list[Delayed], sizes: Sequence[int], example: np.ndarray) -> Any:
        """A lazy collection of per-row results, each a pair of an array like `example` and an index."""

    def pairs_by_label(self, rising: bool) -> bool:
        """Whether Dask pairs what `join` gives with the right rows. `rising` is said of each partition's labels."""
        return True

    @contextmanager
    def holding(self, names: Sequence[str]) -> Iterator[None]:
        self._held = self.scheduler.persist(self.partitions(names))
        try:
            yield
        finally:
            self._held = None

    def each(self, names: Sequence[str], task: Callable[[Part], Any], seal: bool = False) -> list[Delayed]:
        """A task's lazy result for each partition."""
        return each(partial(_on_partition, task), self._held or self.partitions(names), seal=seal)

    def reduce(self, names: Sequence[str], task: Callable[[Part], Any], merge: Merge) -> Any:
        return self.scheduler.reduce(partial(_on_partition, task), self._held or self.partitions(names), merge)


def _values(k: int, result: tuple[np.ndarray, Any]) -> np.ndarray:
    return result[0]


def join_arrays(parts: list[Delayed], sizes: Sequence[int], example: np.ndarray) -> Any:
    """As `DaskTable.join`, into an array."""
    values, name = each(_values, parts), new_name()
    layer = {(name, *[0] * (example.ndim - 1), k): part.key for k, part in enumerate(values)}
    chunks = (*((length,) for length in example.shape[:-1]), tuple(sizes))
    return da.Array(graph_of(name, layer, values[:1]), name, chunks, meta=example)


def _named(names: Sequence[str], *blocks: Any) -> dict[str, Any]:
    return dict(zip(names, blocks, strict=True))


class DaskArrays(DaskTable):
    """A Dask matrix, as the column "X", and any arrays beside it, cut into the same blocks of whole rows."""

    def __init__(self, X: Any, threads: int | None) -> None:
        if X.ndim not in (1, 2):
            raise ValueError(f"X must have rows and columns, but its shape is {X.shape}.")
        X = _sized(X[:, None] if X.ndim == 1 else X)
        self.arrays, self.scheduler = {"X": X.rechunk({1: -1})}, Scheduler(X, threads)
        self.empty = {"X": np.empty((0, X.shape[1]))}

    def partitions(self, names: Sequence[str]) -> list[Delayed]:
        arrays, name = {key: values for key, values in self.arrays.items() if key in names}, new_name()
        blocks = zip(*(flatten(values.__dask_keys__()) for values in arrays.values()), strict=True)
        layer = {(name, k): (partial(_named, tuple(arrays)), *keys) for k, keys in enumerate(blocks)}
        return as_delayed(name, layer, list(arrays.values()))

    def beside(self, columns: Mapping[Beside, Any]) -> DaskArrays:
        table, sizes = copy.copy(self), self.arrays["X"].chunks[0]
        table.arrays = dict(self.arrays)
        for key, values in columns.items():
            if isinstance(values, str) or values is None:
                raise unaligned(key, values, "an array")
            if isinstance(values, Real):
                values = da.full(sum(sizes), values, chunks=(sizes,))
            elif hasattr(values, "to_dask_array"):
                values = values.to_dask_array(lengths=True)
            values = _sized(values) if isinstance(values, da.Array) else np.asanyarray(values)
            if values.ndim not in (1, 2) or len(values) != sum(sizes):
                raise ValueError(
                    f"{key.argument} must have one value for each of the {sum(sizes):,} rows, "
                    f"but its shape is {values.shape}."
                )
            chunks = (sizes, -1)[: values.ndim]
            table.arrays[key.column] = (
                values.rechunk(chunks) if isinstance(values, da.Array) else da.from_array(values, chunks, name=False)
            )
        return table

    def join(self, parts: list[Delayed], sizes: Sequence[int], example: np.ndarray) -> Any:
        return join_arrays(parts, sizes, example)

    def map_rows(self, names: Sequence[str], task: Callable[[Part], np.ndarray]) -> Any:
        return self.join(self.each(names, partial(_unlabelled, task)), self.arrays["X"].chunks[0], np.empty(0))


def _sized(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array
