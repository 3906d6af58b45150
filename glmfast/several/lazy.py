"""Predictions for rows that are read in parts."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast.several.prediction import target_of
from glmfast.several.record import SeveralFitted
from glmfast.several.views import OneResponse
from glmfast.streams.api import predict


def predict_lazily(fit: SeveralFitted, new: Any, offset: Any, exposure: Any, options: dict[str, Any]) -> Any:
    """As `streams.api.predict`. Each category's column is a pass of its own."""
    if fit.encoder.matrices:
        raise TypeError(
            f"A model with a matrix for {next(iter(fit.encoder.matrices))}= predicts rows in memory. Call compute() on "
            "the arrays, or map predict over their blocks."
        )
    model = OneResponse.of(fit)
    if not (levels := target_of(fit.family, fit.encoder, options.get("part"), options["scale"]).columns):
        return predict(model, new, offset, exposure, options)
    columns = [predict(model, new, offset, exposure, options | {"part": level}) for level in levels]
    if not hasattr(columns[0], "to_frame"):
        return np.stack(columns, axis=1)
    table = columns[0].to_frame("0").assign(**{str(code): column for code, column in enumerate(columns) if code})
    return table.rename(columns={str(code): level for code, level in enumerate(levels)})
