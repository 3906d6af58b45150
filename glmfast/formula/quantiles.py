"""Exact quantiles, of the rows or of their distinct values, in bounded memory however the rows are split.

One pass is enough for rows in memory, or with few distinct values. Otherwise each pass takes the lowest values that
are left and notes where every thousandth stands, and a last pass fetches those around the wanted ranks.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from math import inf
from typing import Any, NamedTuple, TypeVar

import numpy as np

from glmfast.formula.columns import span_of
from glmfast.formula.frequencies import quantile

# A learner yields what to work out from some rows (the transform's argument, and its positive frequencies or None)
# and how to merge two such results. It is sent the result for all the rows, and at last returns what it has learnt.
Request = tuple[Callable[[Any, np.ndarray | None], Any], Callable[[Any, Any], Any]]
Learnt = TypeVar("Learnt")
Learning = Generator[Request, Any, Learnt]

MOST_HELD = 1 << 21  # distinct values that a pass keeps
_GROUP = 1024  # distinct values that one landmark stands for


class Sorted(NamedTuple):
    """Distinct values in ascending order."""

    values: np.ndarray
    counts: np.ndarray | None  # None if each counts once

    def below(self, ceiling: float) -> Sorted:
        stop = self.values.searchsorted(ceiling)
        return Sorted(self.values[:stop].copy(), None if self.counts is None else self.counts[:stop].copy())


def _sorted(x: np.ndarray, frequencies: np.ndarray | None, distinct: bool) -> Sorted:
    order = None if distinct or frequencies is None else x.argsort()
    x, new = np.sort(x) if order is None else x[order], np.ones(len(x), bool)
    np.not_equal(x[1:], x[:-1], out=new[1:])
    if distinct:
        return Sorted(x if new.all() else x[new], None)
    starts = np.flatnonzero(new)
    if frequencies is None:
        return Sorted(x[starts], np.diff(starts, append=float(len(x))))
    return Sorted(x[starts], np.add.reduceat(frequencies[order], starts))


class Held(NamedTuple):
    """All the values under a ceiling, in parts that are joined only once they are many."""

    parts: tuple[Sorted, ...]
    ceiling: float = inf

    def joined(self) -> Sorted:
        if len(self.parts) == 1:
            return self.parts[0]
        values, counts = zip(*self.parts, strict=True)
        distinct = counts[0] is None
        return _sorted(np.concatenate(values), None if distinct else np.concatenate(counts), distinct).below(
            self.ceiling
        )

    def merge(self, other: Held, most: float = inf) -> Held:
        ceiling = min(self.ceiling, other.ceiling)
        both = Held((*self.parts, *(part.below(ceiling) for part in other.parts)), ceiling)
        if sum(len(part.values) for part in both.parts) <= 2 * most:
            return both
        whole = both.joined()
        ceiling = whole.values[int(most)] if len(whole.values) > most else ceiling
        return Held((whole.below(ceiling),), ceiling)


def _from_floor(floor: float, x: np.ndarray) -> np.ndarray | slice:
    return slice(None) if floor == -inf else x >= floor


def _in_groups(landmarks: np.ndarray, wanted: np.ndarray, x: np.ndarray) -> np.ndarray:
    return wanted[landmarks.searchsorted(x, "right") - 1]


class Values(NamedTuple):
    """Which values to rank: those of one argument of a transform, within bounds, and perhaps each counted once."""

    distinct: bool
    lower: float = -inf
    upper: float = inf
    position: int | None = None  # for a transform of several variables

    def held(self, choose: Callable[[np.ndarray], Any], given: Any, frequencies: np.ndarray | None) -> Held:
        x = given if self.position is None else given[self.position]
        inside = slice(None) if self.upper == -self.lower == inf else (self.lower <= x) & (x <= self.upper)
        chosen = choose(x[inside])
        counted = None if frequencies is None else frequencies[inside][chosen]
        return Held((_sorted(x[inside][chosen], counted, self.distinct),))


def quantiles(which: Values, shares_for: Callable[[int], np.ndarray]) -> Learning[np.ndarray]:
    """NumPy's and R's default quantiles, at the shares that `shares_for` gives for the number of distinct values."""
    landmarks, masses, n_distinct, floor = [], [], 0, -inf
    while floor < inf:
        held = yield partial(which.held, partial(_from_floor, floor)), partial(Held.merge, most=MOST_HELD)
        values, counts = held.joined()
        if floor == -inf and held.ceiling == inf:
            return _quantiles_of(values, counts, shares_for(len(values)))
        starts = np.arange(0, len(values), _GROUP)
        landmarks.append(values[starts])
        masses.append(np.diff(starts, append=len(values)) if counts is None else np.add.reduceat(counts, starts))
        n_distinct, floor = n_distinct + len(values), held.ceiling
        del held, values, counts
    marks, mass, shares = np.concatenate(landmarks), np.concatenate(masses), shares_for(n_distinct)
    ends, wanted = mass.cumsum(), np.zeros(len(marks), bool)
    for start in shares * (ends[-1] - 1):
        wanted[ends.searchsorted(start) : ends.searchsorted(start + 1, "right") + 1] = True
    values, counts = (yield partial(which.held, partial(_in_groups, marks, wanted)), Held.merge).joined()
    counts = np.ones(len(values)) if counts is None else counts
    return quantile(np.append(values, marks[~wanted]).astype(float), np.append(counts, mass[~wanted]), shares)


def _quantiles_of(values: np.ndarray, counts: np.ndarray | None, shares: np.ndarray) -> np.ndarray:
    if not len(values):
        raise ValueError("no value lies between its bounds, so there is nowhere to put knots")
    if counts is not None and len(values) > 1:
        return quantile(values.astype(float, copy=False), counts, shares)
    ranks = shares * (len(values) - 1)
    below = ranks.astype(np.intp)
    low, high = values[below].astype(float), values[np.minimum(below + 1, len(values) - 1)]
    return low + (ranks - below) * (high - low)


def _ends(x: np.ndarray, _: np.ndarray | None) -> np.ndarray:
    return np.array(span_of(x))


def _wider(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([min(first[0], second[0]), max(first[1], second[1])])


def span() -> Learning[np.ndarray]:
    """The least and the greatest value."""
    return (yield _ends, _wider)


def learn_state(learner: Learning[Learnt], x: Any, frequencies: np.ndarray | None) -> Learnt:
    """What a learner finds from all the rows at once. Any frequencies must be positive."""
    try:
        summarise = next(learner)[0]
        while True:
            summarise = learner.send(summarise(x, frequencies))[0]
    except StopIteration as done:
        return done.value
