"""The training data of a fit to Dask arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from glmfast.data.alignment import check_order
from glmfast.data.arrays import ArrayEncoder, matrix_design
from glmfast.data.chunk import Chunk
from glmfast.data.inputs import make_chunk
from glmfast.data.training import Training
from glmfast.streams.cluster import ClusterSource
from glmfast.streams.collections import DaskArrays
from glmfast.streams.table import Part


class ArrayReader(NamedTuple):
    """Reads "X", "y=" and the per-row arguments in place."""

    names: tuple[str, ...]
    intercept: bool
    complete: bool = True

    def chunk(self, part: Part) -> Chunk | None:
        design = matrix_design(part.frame["X"], self.intercept)
        per_row = {name.removesuffix("="): part.frame[name] for name in self.names[1:]}
        return make_chunk(design, **per_row, label=part.label) if design.n_rows else None

    def responses(self) -> ArrayReader:
        return self


def array_training(
    table: DaskArrays, y: Any, intercept: bool, names: Sequence[str] | None, per_row: dict[str, Any]
) -> Training:
    given = {key: values for key, values in per_row.items() if values is not None}
    labels = check_order({"y": y, **given})
    table = table.beside({f"{key}=": values for key, values in {"y": y, **given}.items()})
    required = tuple(key for key in ("offset", "exposure") if key in given)
    encoder = ArrayEncoder(table.arrays["X"].shape[1], intercept, names, required)
    return Training(ClusterSource(table, ArrayReader(tuple(table.arrays), intercept)), encoder, labels=labels)
