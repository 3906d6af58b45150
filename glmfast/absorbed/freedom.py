"""The degrees of freedom that absorbed effects use, and the sums of them that the rows do not determine."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from glmfast.effects.held import HeldPanel
from glmfast.effects.kernels import levels
from glmfast.effects.panel import Panel
from glmfast.effects.parts import Parts, Weighted
from glmfast.effects.preconditioning import MOST_DENSE_LEVELS

_NULL = 1e-11  # an eigenvalue of the rest's scaled information, whose others are over 1e-7 even for a chain of levels
_LARGEST_AMOUNT = 2**40  # whole numbers, whose sums are exact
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


class Connections(NamedTuple):
    """How the rows tie the factors' levels together."""

    rank: int  # exact for one or two factors, and for more on a small table. Otherwise it may be a little too high
    probe: np.ndarray | None = None  # as in `Grouping`, for the panel's effects


def connections(panel: Panel) -> Connections:
    """Within a part that two factors' rows connect, any amount can move from the effects of one to the other's.

    The probe is one such move, of a different amount in each part.
    """
    if not isinstance(panel, HeldPanel) or not panel.parts.sizes:
        return Connections(panel.n_effects)
    parts, rank, probe, rng = panel.parts, panel.n_effects, np.zeros(panel.n_effects), np.random.default_rng(0)
    earlier = [(parts.lead_codes(), probe[: panel.n_lead])]
    for codes, first, size in zip(parts.codes.T, np.cumsum([0, *parts.sizes]).tolist(), parts.sizes, strict=False):
        codes, own, partitions = codes - first, probe[panel.n_lead + first :][:size], []
        for other_codes, other in earlier:
            other_roots, roots = levels.connect(other_codes, len(other), codes, size)
            partitions.append(roots)
            if other_roots is not None:
                amounts = rng.integers(_LARGEST_AMOUNT, size=size)
                own += amounts[roots]
                other -= amounts[other_roots]
        rank -= _n_redundant(partitions)
        earlier.append((codes, own))
    if len(parts.sizes) > 1 and (exact := _exact_rank(parts)) is not None:
        rank = panel.n_lead + exact
    return Connections(int(rank), probe if probe.any() else None)
