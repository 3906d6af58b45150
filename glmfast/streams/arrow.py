"""Arrow datasets, read on several threads with a few batches in memory at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem

from glmfast.base.threads import default_threads, reduce_in_order
from glmfast.streams.table import (
    SAMPLE_EVERY,
    SAMPLE_VALUES,
    LazyTable,
    Merge,
    Part,
    Preview,
    batch_rows,
    changed_data,
    either,
    fold,
)

_RUN_ROWS = 1 << 19  # small row groups are read together, up to about this many rows
_MOST_READERS = 8  # each holds a batch, so this bounds the memory on any number of CPUs
_BUFFER = 1 << 14  # bytes; what it holds of a page is copied twice, and the rest once
_SAMPLE_PLACES = 64
_LEAST_TO_PREVIEW = 100_000  # rows


class Run(NamedTuple):
    """What one thread reads from start to end."""

    fragment: Any
    label: str
    skipped: int = 0
    groups: tuple[int, ...] = ()  # of a Parquet file
    n_rows: int = 0


class ArrowTable(LazyTable):
    """A dataset of any format, with any filter. Arrow reads ahead without limit, so give it a row group at a time."""

    def __init__(self, dataset: ds.Dataset, fragments: list[ds.Fragment], threads: int | None) -> None:
        self.dataset, self.fragments, self.filter = dataset, fragments, _filter_of(dataset)
        self.threads = min(threads or default_threads(), _MOST_READERS)
        self.schema = pa.schema(map(_without_views, dataset.schema), dataset.schema.metadata)
        self.empty, self.factors = self.schema.empty_table(), _lost_categoricals(self.schema)
        self.filesystem = _filesystem_of(fragments)
        self.watchful = self.filesystem is not None
        self.stamps = self._stamps()
        self.runs: list[Run] = []
        if fragments:
            self.runs = reduce_in_order(self._runs, range(len(fragments)), operator.iadd, self.threads)

    def _stamps(self) -> list[tuple[Any, ...]]:
        if self.filesystem is None:
            return []
        found = self.filesystem.get_file_info([fragment.path for fragment in self.fragments])
        return [(info.path, info.size, info.mtime_ns) for info in found]

    def _label(self, k: int) -> str:
        """Each has its own, since folds and quantile residuals are seeded by it."""
        return self.fragments[k].path if _filesystem_of(self.fragments[k : k + 1]) else f"fragment {k}"

    def _check_stamps(self) -> None:
        for before, now in zip(self.stamps, self._stamps(), strict=True):
            if before != now:
                raise changed_data(f"{before[0]} was rewritten or removed")

    def _runs(self, position: int) -> list[Run]:
        fragment, label = self.fragments[position], self._label(position)
        filtered = "" if self.filter is None else ", after the filter"
        if not isinstance(fragment, ds.ParquetFileFragment):
            return [Run(fragment, label + filtered)]
        groups = fragment.split_by_row_group(self.filter, self.dataset.schema)
        return [Run(group, f"row group {group.row_groups[0].id} of {label}{filtered}") for group in groups]

    def _batches(self, run: Run, names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([self.schema.field(name) for name in names])
        for batch in run.fragment.to_batches(self.dataset.schema, list(names), self.filter, size, use_threads=False):
            yield batch if batch.schema.types == schema.types else batch.cast(schema)

    def reduce(self, names: Sequence[str], task: Callable[[Part], Any], merge: Merge) -> Any:
        def results(run: Run) -> Iterator[Any]:
            skipped = run.skipped
            for batch in self._batches(run, names, batch_rows(len(names))):
                yield task(Part(batch.replace_schema_metadata(self.empty.schema.metadata), run.label, skipped))
                skipped += len(batch)

        self._check_stamps()
        try:
            if self.runs:
                read, merge_runs = lambda run: fold(merge, results(run)), partial(either, merge)
                return reduce_in_order(read, self.runs, merge_runs, self.threads, window=2 * self.threads)
        finally:
            self._check_stamps()  # also on an error, of which a change would be the cause


class ParquetTable(ArrowTable):
    """Parquet files with no filter or options, decoded a few pages at a time however large their row groups are."""

    def _runs(self, position: int) -> list[Run]:
        fragment = self.fragments[position]
        sizes = [fragment.metadata.row_group(k).num_rows for k in range(fragment.metadata.num_row_groups)]
        starts = np.cumsum([0, *sizes]).tolist()
        runs: list[Run] = []
        for k in (group.id for group in fragment.row_groups if group.num_rows):
            if runs and runs[-1].n_rows < _RUN_ROWS and runs[-1].groups[-1] == k - 1:
                runs[-1] = runs[-1]._replace(groups=(*runs[-1].groups, k), n_rows=runs[-1].n_rows + sizes[k])
            else:
                runs.append(Run(fragment, self._label(position), starts[k], (k,), sizes[k]))
        return runs

    def _batches(self, run: Run, names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        fragment, schema = run.fragment, self.empty.schema
        keys, own = ds.get_partition_keys(fragment.partition_expression), fragment.physical_schema
        stored = [name for name in names if name in own.names and name not in keys]
        text = [name for name in stored if _is_text(own.field(name).type) and _is_text(schema.field(name).type)]
        options = {"read_dictionary": text, "buffer_size": _BUFFER, "pre_buffer": False}
        constants = {name: self._constant(fragment, name, keys.get(name)) for name in names if name not in stored}
        threads_are_idle = len(self.runs) == 1 and self.threads != 1
        with fragment.open() as stream:
            file = pq.ParquetFile(stream, metadata=fragment.metadata, **options)
            for batch in file.iter_batches(size, run.groups, stored, use_threads=threads_are_idle):
                columns = {}
                for name in names:
                    kind = schema.field(name).type
                    if name not in stored:  # a partition key, or a column that this file lacks
                        columns[name] = constants[name].take(np.zeros(len(batch), np.int32))
                    elif (column := batch.column(name)).type == kind or name in text:
                        columns[name] = column
                    else:
                        columns[name] = _cast(column, kind, name, run.label)
                yield pa.record_batch(columns)

    def _constant(self, fragment: ds.Fragment, name: str, value: Any) -> pa.Array:
        """One row of a column that has the same value throughout a file."""
        kind = self.schema.field(name).type
        if value is not None and pa.types.is_dictionary(kind) and kind.ordered:  # only a scan gives the whole order
            return fragment.scanner(self.dataset.schema, [name], use_threads=False).head(1)[name].combine_chunks()
        if value is not None and (_is_text(kind) or pa.types.is_dictionary(kind)):
            return pa.array([value]).dictionary_encode()
        return pa.repeat(pa.scalar(value).cast(kind), 1)

    def preview(self, names: Sequence[str]) -> Preview | None:
        """The ranges in the files' footers, and the first rows of evenly spread row groups."""
        n_rows = sum(run.n_rows for run in self.runs)
        if n_rows < _LEAST_TO_PREVIEW or (ranges := self._ranges(names)) is None:
            return None
        groups = [(run, k) for run in self.runs for k in run.groups]
        chosen = [
            run._replace(groups=(k,), n_rows=run.fragment.metadata.row_group(k).num_rows)
            for run, k in groups[:: ceil(len(groups) / _SAMPLE_PLACES)]
        ]
        share = min(n_rows / SAMPLE_EVERY, SAMPLE_VALUES / len(names)) / sum(run.n_rows for run in chosen)

        def head(run: Run) -> tuple[pa.RecordBatch, ...]:
            batch = next(self._batches(run, names, ceil(share * run.n_rows)))
            return (batch.replace_schema_metadata(self.empty.schema.metadata),)

        return Preview(reduce_in_order(head, chosen, operator.add, self.threads), n_rows, ranges)

    def _ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]] | None:
        """None if a footer counts a null."""
        ends: dict[str, list[Any]] = {name: [] for name in names}
        for run in self.runs:
            metadata = run.fragment.metadata
            places = {metadata.schema.column(j).path: j for j in range(metadata.num_columns)}
            for name, found in ends.items():
                for k in run.groups:
                    figures = metadata.row_group(k).column(places[name]).statistics if name in places else None
                    if figures is not None and figures.null_count:
                        return None
                    found += [figures.min, figures.max] if figures is not None and figures.has_min_max else [None]
        numbers = {name: found for name, found in ends.items() if all(type(end) in (int, float) for end in found)}
        return {name: (float(min(found)), float(max(found))) for name, found in numbers.items()}


def open_dataset(dataset: ds.Dataset, threads: int | None) -> ArrowTable:
    """Only Arrow's scanner applies filters, checksums and other options."""
    condition = _filter_of(dataset)
    fragments = list(dataset.get_fragments() if condition is None else dataset._get_fragments(condition))
    plain = condition is None and all(map(_is_plain_parquet, fragments))
    return (ParquetTable if plain else ArrowTable)(dataset, fragments, threads)


def _filter_of(dataset: ds.Dataset) -> ds.Expression | None:
    """Arrow has no public route to a dataset's filter, or to the fragments of a dataset that has one."""
    try:
        dataset.get_fragments()
    except ValueError:
        return dataset._scan_options["filter"]
    return None


def _is_plain_parquet(fragment: ds.Fragment) -> bool:
    return isinstance(fragment, ds.ParquetFileFragment) and fragment.format.equals(ds.ParquetFileFormat())


def _filesystem_of(fragments: Sequence[ds.Fragment]) -> FileSystem | None:
    """The one that holds them all. Asking a dataset that has none crashes the interpreter."""
    systems = [fragment.filesystem if isinstance(fragment, ds.FileFragment) else None for fragment in fragments]
    return systems[0] if systems and all(each is not None and each.equals(systems[0]) for each in systems) else None


def _without_views(field: pa.Field) -> pa.Field:
    """Few of Arrow's functions take views."""
    if pa.types.is_string_view(field.type):
        return field.with_type(pa.large_string())
    return field.with_type(pa.large_binary()) if pa.types.is_binary_view(field.type) else field


def _lost_categoricals(schema: pa.Schema) -> frozenset[str]:
    """Pandas categoricals of numbers or dates, which Parquet gives back as their plain values."""
    described = (schema.pandas_metadata or {}).get("columns", ())
    flagged = {entry["field_name"] for entry in described if entry["pandas_type"] == "categorical"}
    return frozenset(field.name for field in schema if field.name in flagged and pa.types.is_primitive(field.type))


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _cast(column: pa.Array, kind: pa.DataType, name: str, label: str) -> pa.Array:
    if pa.types.is_dictionary(kind):  # the first file's codes may be too narrow for this one's labels
        return column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    try:
        return column.cast(kind)
    except pa.ArrowException as error:
        raise ValueError(
            f"Column {name!r} is {column.type} in {label}, but {kind} in the dataset: {error}. "
            "Give pyarrow.dataset.dataset a schema that suits all the files."
        ) from None
