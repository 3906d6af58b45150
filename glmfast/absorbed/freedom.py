"""The degrees of freedom that absorbed effects use: the rank of their dummies."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from glmfast.effects.held import HeldPanel
from glmfast.effects.kernels import levels
from glmfast.effects.panel import Panel
from glmfast.effects.parts import Parts, Weighted
from glmfast.effects.preconditioning import MOST_DENSE_LEVELS

_NULL = 1e-11  # an eigenvalue of the rest's scaled information, whose others are over 1e-7 even for a chain of levels
_WORTH_FORMING = 2e7  # rows times levels of the rest


def _n_parts(roots: np.ndarray) -> int:
    return int(np.count_nonzero(roots == np.arange(len(roots))))


def _n_redundant(partitions: list[np.ndarray]) -> int:
    """Of a factor's effects, given the parts into which each earlier factor connects its levels.

    Any effects that are constant on such parts can be moved to that earlier factor.
    """
    counts = [_n_parts(roots) for roots in partitions]
    both = (
        counts[a] + counts[b] - _n_shared(partitions[a], partitions[b]) for a, b in combinations(range(len(counts)), 2)
    )
    return max([*counts, *both])


def _n_shared(first: np.ndarray, second: np.ndarray) -> int:
    """The number of parts that are left when those of two partitions are joined wherever they overlap."""
    return len(np.unique(levels.connect(first, len(first), second, len(second))[1][second]))


def _exact_rank(parts: Parts) -> int | None:
    """Of the rest, once the lead is eliminated, if its matrix is small enough to form."""
    n_rows, n_rest = len(parts.codes), sum(parts.sizes)
    if n_rest > MOST_DENSE_LEVELS or n_rows * n_rest > _WORTH_FORMING:
        return None
    scales = np.bincount(parts.codes.ravel()) ** -0.5
    matrix = Weighted(parts, np.ones(n_rows), np.empty((0, 0)), 0).matrix(1 / np.diff(parts.starts))
    matrix *= scales * scales[:, None]
    return int(np.count_nonzero(np.linalg.eigvalsh(matrix) > _NULL))


def rank_of_effects(panel: Panel) -> int:
    """Exact for one or two factors, and for more on a small table. Otherwise it may be a little too high."""
    if not isinstance(panel, HeldPanel):
        return panel.n_effects
    parts = panel.parts
    if len(parts.sizes) > 1 and (rank := _exact_rank(parts)) is not None:
        return panel.n_lead + rank
    rank, earlier = panel.n_effects, [(parts.lead_codes(), panel.n_lead)] if parts.sizes else []
    for codes, first, size in zip(parts.codes.T, np.cumsum([0, *parts.sizes]).tolist(), parts.sizes, strict=False):
        own = codes - first, size
        rank -= _n_redundant([levels.connect(*other, *own)[1] for other in earlier])
        earlier.append(own)
    return int(rank)
