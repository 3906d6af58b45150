"""The training data of `glmfast.fit` for several predictors: labels in y, and a matrix for each other part."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from glmfast.data.alignment import check_order
from glmfast.data.arguments import Arguments
from glmfast.data.arrays import ArrayEncoder, matrix_design
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design
from glmfast.data.lazy import is_lazy
from glmfast.data.training import Training
from glmfast.several.encoder import checked_rows
from glmfast.several.responses import labels_to_codes, rewritten


def _with_parts(designs: tuple[Design, ...], chunk: Chunk) -> Chunk:
    return chunk._replace(design=chunk.design._replace(parts=designs))


def _encoder_of(name: str, matrix: Any) -> ArrayEncoder:
    if isinstance(matrix, str):
        raise TypeError(f"{name} must be a matrix of covariates here, not {matrix!r}. Formulas work in glmfast.glm.")
    width = (matrix.shape[1:] or (1,))[0] if is_lazy(matrix) else matrix_design(matrix, False, name).n_columns
    return ArrayEncoder(width, True, getattr(matrix, "columns", None))


def prepare_several(
    X: Any, y: Any, arguments: Arguments, prepare: Callable[[Any, Any, Arguments], Training]
) -> Training:
    """Add to what `prepare` makes of X and y."""
    y, outcomes, ordered = labels_to_codes(y) if arguments.categories else (y, None, True)
    matrices = {name: _encoder_of(name, matrix) for name, matrix in arguments.parts.items()}
    check_order({"X": X, **arguments.parts})
    training = prepare(X, y, arguments)
    if matrices and not training.source.lazy:  # a Dask array has them beside its blocks already
        designs = tuple(
            checked_rows(matrix_design(matrix, True, name), training.source.n_rows, name)
            for name, matrix in arguments.parts.items()
        )
        training = training._replace(source=rewritten(training.source, partial(_with_parts, designs)))
    training.encoder.matrices, training.encoder.outcomes, training.encoder.ordered = matrices, outcomes, ordered
    return training
