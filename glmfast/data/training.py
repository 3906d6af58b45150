"""The data of a fit, as the interfaces hand them to the engine."""

from __future__ import annotations

from typing import Any, NamedTuple

from glmfast.data.alignment import NO_LABELS, RowLabels
from glmfast.data.encoder import Encoder
from glmfast.data.source import Source


class Training(NamedTuple):
    """Encoded rows, with what is needed to label results. It refers to the user's data, and is never saved."""

    source: Source
    encoder: Encoder
    response: str = "y"  # as the summary prints it
    index: Any = None  # type: ignore[assignment]  # the pandas index of the rows kept
    n_dropped: int = 0  # rows left out for missing values
    table: Any = None  # the original columns, for fits from a table
    labels: RowLabels = NO_LABELS  # to check the order of later per-row arguments, such as clusters
