"""Exposure, actual and expected totals by the value of a number, and the rankings and bands that they give."""

from __future__ import annotations

from math import nan
from typing import NamedTuple

import numpy as np

_MOST_KEYS = 1 << 21  # held for a stream; past that, neighbours are pooled


class Ledger(NamedTuple):
    """Some sums for each key, of which the first are the exposure and the actual total. Those of batches merge."""

    keys: tuple[np.ndarray, ...]  # for each batch
    sums: tuple[np.ndarray, ...]  # for each batch, sums x keys

    def merge(self, other: Ledger) -> Ledger:
        both = Ledger(self.keys + other.keys, self.sums + other.sums)
        if sum(map(len, both.keys)) <= _MOST_KEYS:
            return both
        keys, sums = both.ordered()
        if len(keys) > _MOST_KEYS // 2:
            starts = np.arange(0, len(keys), -(-4 * len(keys) // _MOST_KEYS))
            keys, sums = np.maximum.reduceat(keys, starts), np.add.reduceat(sums, starts, axis=1)
        return Ledger((keys,), (sums,))

    def ordered(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct keys in ascending order, and the sums of each."""
        keys, sums = np.concatenate(self.keys), np.hstack(self.sums) if len(self.sums) > 1 else self.sums[0]
        order = keys.argsort()
        keys, sums = keys[order], sums.take(order, axis=1)
        if (fresh := keys[1:] != keys[:-1]).all():
            return keys, sums
        starts = np.flatnonzero(np.r_[True, fresh])
        return keys[starts], np.add.reduceat(sums, starts, axis=1)


def gini(sums: np.ndarray) -> float:
    """Twice the area between the diagonal and the curve of cumulative actual against cumulative exposure."""
    exposure, actual = sums[:2]
    if not actual.any():
        return nan
    area = np.einsum("i,i", exposure, actual.cumsum() - actual / 2)
    return float(1 - 2 * area / (exposure.sum() * actual.sum()))


def band_starts(exposure: np.ndarray, count: int) -> np.ndarray:
    """Where each of up to `count` bands of about equal exposure starts. One key is never split."""
    if len(exposure) <= count:
        return np.arange(len(exposure))
    middles = exposure.cumsum() - exposure / 2
    starts = np.unique(middles.searchsorted(np.arange(count) * exposure.sum() / count))
    return starts[starts < len(exposure)]
