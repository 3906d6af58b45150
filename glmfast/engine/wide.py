"""Designs with many more columns than rows, in which all but a few columns are aliased.

X'WX would take the square of that many, so the independent ones are first picked out in the space of the rows.
"""

from __future__ import annotations

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.source import Source
from glmfast.data.tally import check_design
from glmfast.engine.estimate import Estimate
from glmfast.engine.rank import ALIASED

_LEAST_COLUMNS = 1500  # X'WX of fewer takes no more than 100 MB
_VERY_WIDE, _MOST_KEPT = 8000, 500  # past both, the fit takes minutes and is of no use
_PANEL = 128  # columns that are projected together
_INVOLVED = 1e-8  # of the largest part of a dependency


def is_wide(source: Source) -> bool:
    """Whether the rows are in memory, and so few that picking columns pays."""
    design = source.sample.design
    return design.n_rows == source.n_rows and design.n_columns >= max(_LEAST_COLUMNS, 2 * design.n_rows)


class Picked:
    """The columns that are independent of those before them, by Gram-Schmidt with reorthogonalisation."""

    def __init__(self, source: Source) -> None:
        check_design(source)
        chunk = source.sample
        kernel = rows.Rows(chunk.design, plain_basis(chunk.design.n_columns))
        self.values = kernel.take(np.flatnonzero(chunk.total_weights > 0).astype(np.int64))
        self.lengths, n_rows = np.linalg.norm(self.values, axis=0), len(self.values)
        axes, kept = np.empty((n_rows, n_rows)), list[int]()
        for first in range(0, len(self.lengths), _PANEL):
            panel, before = self.values[:, first : first + _PANEL].T, len(kept)
            panel = panel - panel @ axes[:before].T @ axes[:before]
            limits = ALIASED * self.lengths[first : first + _PANEL]
            for k in np.flatnonzero(np.linalg.norm(panel, axis=1) > limits).tolist():
                left = panel[k] - axes[before : len(kept)] @ panel[k] @ axes[before : len(kept)]
                if np.linalg.norm(left) > limits[k] and len(kept) < n_rows:
                    left -= axes[: len(kept)] @ left @ axes[: len(kept)]
                    axes[len(kept)] = left / np.linalg.norm(left)
                    kept.append(first + k)
            if len(kept) > _MOST_KEPT and len(self.lengths) >= _VERY_WIDE:
                raise ValueError(
                    f"The model has {len(self.lengths):,} columns and only {n_rows:,} rows, so most coefficients have "
                    "no estimate, and the others all but reproduce the rows. Use fewer columns, or a lasso."
                )
        self.columns = np.array(kept, np.int32)

    def noted_on(self, estimate: Estimate) -> Estimate:
        """As `Rank.noted_on`. One irregular mix of the dropped columns stands for all their dependencies."""
        kept, lengths = estimate.basis.columns, np.where(self.lengths > 0, self.lengths, 1e-20)
        mix = (1 + np.sin(np.arange(len(lengths))) ** 2) / lengths
        mix[kept] = 0
        mix[kept] = -np.linalg.lstsq(self.values[:, kept] / lengths[kept], self.values @ mix)[0] / lengths[kept]
        parts = np.abs(mix) * self.lengths
        dependent = kept[parts[kept] > _INVOLVED * parts.max()]
        probe = 1e7 * np.sqrt(len(self.values)) * mix / max(parts.sum(), 1.0)
        return estimate._replace(probe=probe, dependent=tuple(dependent.tolist()))
