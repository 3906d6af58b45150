"""From the data that a user passes to training rows, by way of whichever package reads them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmfast.base.errors import require
from glmfast.data.alignment import NO_LABELS, check_order
from glmfast.data.arguments import Arguments
from glmfast.data.arrays import ArrayEncoder, matrix_design
from glmfast.data.inputs import make_chunk
from glmfast.data.lazy import is_lazy
from glmfast.data.memory import MemorySource
from glmfast.data.training import Training


def prepare_arrays(X: Any, y: Any, arguments: Arguments) -> Training:
    """The training data for a matrix, a data frame that stands for one, or a Dask array."""
    if not isinstance(arguments.intercept, (bool, np.bool_)):
        raise TypeError(f"intercept must be True or False, not {arguments.intercept!r}.")
    if not isinstance(X, np.ndarray):
        if is_lazy(X):
            if arguments.absorb is not None:
                raise TypeError(
                    "absorb needs X in memory. For a Dask DataFrame, use glmfast.glm with 'y ~ x | factor'."
                )
            from glmfast.streams.api import prepare_matrix

            return prepare_matrix(X, y, arguments)
        if not hasattr(X, "tocsr") and (isinstance(X, Mapping) or hasattr(X, "columns")):
            from glmfast.formula.frames import prepare_frame

            return prepare_frame(X, y, arguments)
    if arguments.absorb is not None:
        require("pandas", "formula")
        from glmfast.absorbed.arrays import prepare_absorbing

        return prepare_absorbing(X, y, arguments)
    per_row, threads = arguments.per_row, arguments.threads
    bare = not per_row and type(X) is type(y) is np.ndarray
    labels = NO_LABELS if bare else check_order({"X": X, "y": y, **per_row})
    design = matrix_design(X, bool(arguments.intercept))
    encoder = ArrayEncoder(design.n_columns - design.intercept, design.intercept, arguments.names, arguments.offsets)
    return Training(MemorySource(make_chunk(design, y, **per_row), threads), encoder, labels=labels, threads=threads)


def prepare_table(formula: str, data: Any, arguments: Arguments) -> Training:
    """The training data for a formula and a table, in memory or not."""
    if is_lazy(data):
        from glmfast.streams.api import fit_table

        return fit_table(lambda training: training, formula, data, arguments._replace(progress=None))
    from glmfast.formula.training import prepare

    return prepare(formula, data, arguments)
