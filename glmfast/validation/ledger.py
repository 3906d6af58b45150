"""Exposure, actual and expected totals by the value of a number, and the rankings and bands that they give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import nan
from typing import Any, NamedTuple

import numpy as np

from glmfast.base.threads import reduce_in_order

_MOST_KEYS = 1 << 21  # held for a stream; past that, neighbours are pooled
_BLOCK = 1 << 15  # rows that stay in cache


def _roughly_ordered(keys: np.ndarray) -> list[np.ndarray]:
    """Blocks of positions, each with smaller keys than the next, and itself in order but for near ties.

    Sorting whole numbers that hold a coarse key above a position is three times as quick as argsort.
    """
    low, high, bits = float(keys.min()), float(keys.max()), len(keys).bit_length()
    if len(keys) <= _BLOCK or not 1e-200 < high - low < np.inf:
        return [np.arange(len(keys))]
    packed = np.empty(len(keys), np.int64)
    for start in range(0, len(keys), _BLOCK):
        coarse = np.subtract(keys[start : start + _BLOCK], low, dtype=float) * (2.0 ** (62 - bits) / (high - low))
        packed[start : start + _BLOCK] = coarse.astype(np.int64) << bits | np.arange(start, start + len(coarse))
    packed.sort()
    starts = np.unique(packed.searchsorted(packed[::_BLOCK] >> bits << bits))
    packed &= (1 << bits) - 1
    return np.split(packed, starts[1:])


class Ledger(NamedTuple):
    """The exposure, the actual and the expected total for each of some keys. Those of several batches merge."""

    batches: tuple[Sequence[np.ndarray], ...]  # each has the keys and then the three sums
    threads: int | None = None

    def merge(self, other: Ledger) -> Ledger:
        both = self._replace(batches=self.batches + other.batches)
        if sum(len(batch[0]) for batch in both.batches) <= _MOST_KEYS:
            return both
        keys, sums = both.ordered()
        if len(keys) > _MOST_KEYS // 2:
            starts = np.arange(0, len(keys), -(-4 * len(keys) // _MOST_KEYS))
            keys, sums = np.maximum.reduceat(keys, starts), np.add.reduceat(sums, starts, axis=1)
        return self._replace(batches=((keys, *sums),))

    def _by_block(self, n_sums: int, task: Callable[..., Any]) -> list[Any]:
        """A task's result for each block of the distinct keys, in order, given those keys and their first few sums."""
        joined = (np.concatenate(each) if len(each) > 1 else each[0] for each in zip(*self.batches, strict=True))
        keys, *sums = list(joined)[: 1 + n_sums]

        def visit(rows: np.ndarray) -> list[Any]:
            if ((own := keys[rows])[1:] < own[:-1]).any():
                own = keys[rows := rows[own.argsort()]]
            if (fresh := own[1:] != own[:-1]).all():
                return [task(own, *(each[rows] for each in sums))]
            starts = np.flatnonzero(np.r_[True, fresh])
            return [task(own[starts], *(np.add.reduceat(each[rows], starts) for each in sums))]

        return reduce_in_order(visit, _roughly_ordered(keys), list.__add__, self.threads)

    def ordered(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct keys in ascending order, and the three sums of each."""
        keys, sums = zip(*self._by_block(3, lambda keys, *sums: (keys, np.array(sums))), strict=True)
        return np.concatenate(keys), np.hstack(sums)

    def gini(self) -> float:
        """Twice the area between the diagonal and the curve of cumulative actual against cumulative exposure."""
        exposure, actual, area = np.transpose(self._by_block(2, _lorenz_piece))
        area = area.sum() + exposure @ (actual.cumsum() - actual)
        return float(1 - 2 * area / (exposure.sum() * actual.sum())) if actual.any() else nan


def _lorenz_piece(_: np.ndarray, exposure: np.ndarray, actual: np.ndarray) -> tuple[float, float, float]:
    """The width, the rise and the area of a part of the curve."""
    return exposure.sum(), actual.sum(), np.einsum("i,i", exposure, actual.cumsum() - actual / 2)


def band_starts(exposure: np.ndarray, count: int) -> np.ndarray:
    """Where each of up to `count` bands of about equal exposure starts. One key is never split."""
    if len(exposure) <= count:
        return np.arange(len(exposure))
    middles = exposure.cumsum() - exposure / 2
    starts = np.unique(middles.searchsorted(np.arange(count) * exposure.sum() / count))
    return starts[starts < len(exposure)]
