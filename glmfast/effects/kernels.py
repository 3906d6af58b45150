"""The compiled passes, which load only when a fit has effects by level."""

from enum import IntEnum
from typing import TYPE_CHECKING

from glmfast._native import load

if TYPE_CHECKING:
    from glmfast._native import levels
else:
    levels = load("levels")

__all__ = ["Fate", "levels", "padded_width"]

MOST_WIDTH = 8  # columns in one projection


class Fate(IntEnum):
    """What becomes of a row, as in src/peeling.pxd."""

    KEPT, ABSENT, SINGLETON, SEPARATED = range(4)


def padded_width(n_columns: int) -> int:
    """The width of the projection that takes the first of so many columns: 1, 2, 4 or 8."""
    return min(1 << (n_columns - 1).bit_length(), MOST_WIDTH)
