"""The data of a fit, as the interfaces hand them to the engine."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from glmfast.data.alignment import NO_LABELS, RowLabels
from glmfast.data.arguments import Arguments
from glmfast.data.encoder import Encoder
from glmfast.data.source import Source


class OriginalTable(Protocol):
    """The table that some training rows came from."""

    def column(self, name: str) -> np.ndarray:
        """Any of its columns, over the rows that were kept."""

    def codes(self, values: Any) -> tuple[np.ndarray, Sequence[Any]]:
        """Integer codes over those rows, and the label of each code, from a column's name or from values."""


class Call(NamedTuple):
    """How a formula was fitted to a table."""

    arguments: Arguments
    repeat: Callable[[str, Arguments], Any]  # fits another formula to that table in the same way, and gives its record


class Training(NamedTuple):
    """Encoded rows, with what is needed to label results. It refers to the user's data, and is never saved."""

    source: Source
    encoder: Encoder
    response: str = "y"  # as the summary prints it
    index: Any = None  # type: ignore[assignment]  # the pandas index of the rows kept
    n_dropped: int = 0  # rows left out for missing values
    table: OriginalTable | None = None  # for a fit from a table in memory
    labels: RowLabels = NO_LABELS  # to check the order of later per-row arguments, such as clusters
    threads: int | None = None  # the limit that the caller set
    call: Call | None = None
    without_effects: Source | None = None  # the rows as they were given, if fitted effects have joined their offset
