"""What a sweep costs, from a design's shape alone, so that no timing ever changes a result."""

from typing import NamedTuple

from glmfast.data.design import Design, Indicators, Sparse, Splines
from glmfast.data.splines import RUN


class Cost(NamedTuple):
    """Rough nanoseconds on one core."""

    score: float  # per row, for a sweep without X'WX
    information: float  # per row, for a sweep with it
    matrix: float  # per chunk, to clear and merge X'WX


def sweep_cost(design: Design, n_coef: int | None = None) -> Cost:
    """For all of the design's columns, or for `n_coef` of them."""
    n_coef = design.n_columns if n_coef is None else n_coef
    dense, entries, runs, slots = 0.0, 0.0, 0, n_coef
    for piece in design.pieces:
        if isinstance(piece, Indicators):
            entries += 1
        elif isinstance(piece, Sparse):
            entries += float(piece.row_starts[-1] - piece.row_starts[0]) / max(design.n_rows, 1)
        elif isinstance(piece, Splines):
            runs += RUN ** (len(piece.bases) - 1)
            slots += len(piece.columns) * len(piece.table) // piece.table.shape[1]
        else:
            dense += len(piece.columns)
    dense = min(dense, n_coef)
    score = 3 + 0.4 * dense + 1.5 * entries + 3 * runs
    information = score + dense * (dense + 8) / 90 + entries * (0.3 * entries + 0.6 * dense + 1)
    return Cost(score, information + runs * (0.7 * runs + 0.5 * (dense + entries) + 1), 2.0 * slots**2)
