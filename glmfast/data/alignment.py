"""The one rule for pairing per-row arguments.

Rows pair up by position. A pandas object that has another's row labels, but not in their order, is refused: its owner
may mean either pairing, and the two give different answers.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def index_of(values: object) -> pd.Index | None:
    """The row labels of a pandas Series or DataFrame. It imports nothing."""
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    return values.index if isinstance(values, (pandas.Series, pandas.DataFrame)) else None


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    comparable = len(index) == len(other) and index.nlevels == other.nlevels
    return comparable and not index.equals(other) and bool(index.isin(other).all())


class RowLabels(NamedTuple):
    """The pandas indexes that came with some rows, each with the name of its argument."""

    indexes: tuple[tuple[str, pd.Index], ...] = ()
    kept: np.ndarray | None = None  # a mask over those rows, if some were dropped

    def check(self, arguments: Mapping[str, object]) -> RowLabels:
        """Refuse an argument that has the labels of these rows, or of an earlier argument, in another order.

        An argument may cover all the rows or only those kept. Lengths are for the caller to check, and anything but a
        pandas object passes. The result knows the arguments' labels too.
        """
        labels = self
        for name, values in arguments.items():
            if values is None or type(values) is np.ndarray:  # spares a small fit the calls
                continue
            if (index := index_of(values)) is not None:
                labels = labels._with(name, index)
        return labels

    def _with(self, name: str, index: pd.Index) -> RowLabels:
        for owner, known in self.indexes:
            if self.kept is not None and len(index) < len(known) == len(self.kept):
                known = known[self.kept]
            if index.equals(known):
                return self
            if _is_reordered(index, known):
                raise ValueError(
                    f"{name} has the row labels of {owner} in another order. Reindex it like {owner} to pair the rows "
                    "by label, or use its .to_numpy() to pair them by position."
                )
        return self._replace(indexes=(*self.indexes, (name, index)))


NO_LABELS = RowLabels()


def check_order(arguments: Mapping[str, object]) -> RowLabels:
    """Check the per-row arguments of one call against one another. The table, or X, comes first."""
    return NO_LABELS.check(arguments)
