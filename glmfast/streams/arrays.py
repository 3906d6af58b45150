"""The training data of a fit to Dask arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

from glmfast.data.alignment import check_order
from glmfast.data.arguments import Arguments
from glmfast.data.arrays import ArrayEncoder, matrix_design
from glmfast.data.chunk import Chunk
from glmfast.data.inputs import make_chunk
from glmfast.data.training import Training
from glmfast.streams.cluster import ClusterSource
from glmfast.streams.collections import DaskArrays
from glmfast.streams.table import Beside, Part


class ArrayReader(NamedTuple):
    """Reads X, and the response and per-row arguments that are `Beside` it, in place."""

    given: tuple[str, ...]
    intercept: bool
    parts: tuple[str, ...] = ()  # the other predictors that have a matrix
    complete: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        return ("X", *(Beside(key).column for key in (*self.given, *self.parts)))

    def chunk(self, part: Part) -> Chunk | None:
        design = matrix_design(part.frame["X"], self.intercept)
        if self.parts:
            others = (matrix_design(part.frame[Beside(key).column], True, key) for key in self.parts)
            design = design._replace(parts=tuple(others))
        per_row = {key: part.frame[Beside(key).column] for key in self.given}
        return make_chunk(design, **per_row, label=part.label) if design.n_rows else None

    def responses(self) -> ArrayReader:
        return self


def array_training(table: DaskArrays, y: Any, arguments: Arguments) -> Training:
    """The training data for X, which `table` holds."""
    given, intercept = {"y": y, **arguments.per_row}, bool(arguments.intercept)
    labels = check_order(given)
    table = table.beside({Beside(key): values for key, values in (given | dict(arguments.parts)).items()})
    encoder = ArrayEncoder(table.arrays["X"].shape[1], intercept, arguments.names, arguments.offsets)
    source = ClusterSource(table, ArrayReader(tuple(given), intercept, tuple(arguments.parts)))
    return Training(source, encoder, labels=labels, threads=arguments.threads)
