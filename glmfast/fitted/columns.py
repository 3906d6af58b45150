"""New rows as the model sees them: its columns, and each term's part of the linear predictor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import require
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.groups import add_effects
from glmfast.fitted.prediction import Predictor, check_options, for_each_row


def dense_rows(chunk: Chunk) -> np.ndarray:
    """A chunk's design, as columns x rows."""
    design = chunk.design
    return rows.Rows(design, plain_basis(design.n_columns)).take(np.arange(design.n_rows, dtype=np.int64)).T


def _labelled(encoder: Encoder, encoded: Encoded, values: np.ndarray, titles: Sequence[str]) -> Any:
    if not encoder.labelled:
        return values.T
    return require("pandas", "formula").DataFrame(values.T, encoded.index, list(titles), copy=False)


def design_matrix(model: Predictor, new: Any, options: dict[str, Any]) -> Any:
    """As `Model.design_matrix`."""
    encoder = model.encoder
    check_options(encoder, options.keys() - {"offset", "exposure"})
    unused = {key: 1.0 for key in ("offset", "exposure") if key in encoder.arguments}
    encoded = encoder.encode(new, **unused, **options)
    return _labelled(encoder, encoded, for_each_row(encoded, dense_rows), encoder.names)


def _term_parts(model: Predictor, columns: Sequence[Sequence[int]], chunk: Chunk) -> np.ndarray:
    coef, design, groupings = np.zeros((len(columns), len(model.params))), chunk.design, model.encoder.groupings
    for row, own in zip(coef, map(list, columns), strict=True):
        row[own] = model.params[own]
    parts = [*rows.Rows(design, plain_basis(design.n_columns)).predict(coef)] if columns else []
    parts += [add_effects(None, [grouping], [own]) for grouping, own in zip(groupings, design.groups, strict=False)]
    offset = np.zeros(design.n_rows) if chunk.offset is None else chunk.offset
    return np.array([*parts, offset - sum(parts[len(columns) :])])


def term_parts(model: Predictor, new: Any, offset: Any, exposure: Any, options: dict[str, Any]) -> Any:
    """As `Model.predict` with ``scale="terms"``."""
    encoder, encoded = model.encoder, model.encode(new, offset, exposure, options)
    terms = ({encoder.names[0]: (0,)} if encoder.intercept else {}) | dict(encoder.terms)
    titles = [*terms, *(f"| {grouping.name}" for grouping in encoder.groupings)]
    parts = for_each_row(encoded, partial(_term_parts, model.without_rows(), list(terms.values())))
    if encoder.has_offset or offset is not None or exposure is not None:
        titles.append("offset")
    return _labelled(encoder, encoded, parts[: len(titles)], titles)
