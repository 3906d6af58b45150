"""Distributions of counts, one for each row.

In all three, P(k + 1) = P(k) (first + slope * k) / (k + 1). For small counts that recurrence is what makes `cdf` and
`simulate` twice as quick as SciPy. The incomplete gamma and beta functions, and NumPy's draws, serve for the rest.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf
from typing import Self

import numpy as np
import scipy  # loads scipy.special on first use

from glmfast.families.laws.base import Law
from glmfast.families.laws.continuous import skewed_score
from glmfast.families.laws.gamma_tail import gamma_tail
from glmfast.families.totals import PerRow, is_fractional

_MOST_SUMMED = 12  # the greatest count whose distribution function is a sum
_SMALL_MEAN, _MOST_STEPS = 16.0, 60  # for quantiles and draws by counting up from zero
_MANY_ROWS = 4096  # with fewer, NumPy's overhead at each step outweighs the work
_LEAST_LOG = -700.0  # of a probability that does not underflow
_NEARLY_CERTAIN = 1 - 1e-9  # past it, a sum's rounding hides what is left
_LARGE_SHAPE = 1e5  # of a beta distribution; from here SciPy's route for whole numbers loses digits
_FEW_DIGITS = 1e-3  # one minus anything smaller has lost three
_POISSON_SCALE = 1e-8  # below it, rounding a negative binomial's chance costs more than the Poisson limit does
_DOUBT = np.array([[1 - 1e-12], [1 + 1e-12]])  # covers the rounding of either route to a probability

Recurrence = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # log P(0), first, and slope unless it is zero


def _growth(first: np.ndarray, slope: np.ndarray | None, k: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """P(k + 1) / P(k)."""
    return (first[rows] if slope is None else first[rows] + k * slope[rows]) * (1 / (k + 1))


def _summed(count: np.ndarray, log_zero: np.ndarray, first: np.ndarray, slope: np.ndarray | None) -> np.ndarray:
    """P(N <= count) by Horner's rule. The counts are in rising order, so each step works on a slice."""
    total = np.ones(len(count))
    starts = np.searchsorted(count, np.arange(count[-1], dtype=count.dtype), "right").tolist()
    for k in reversed(range(len(starts))):
        part = total[starts[k] :]
        part *= _growth(first, slope, k, slice(starts[k], None))
        part += 1
    return total * np.exp(log_zero)


def _count_up(
    levels: np.ndarray, term: np.ndarray, first: np.ndarray, slope: np.ndarray | None, start: int = 0
) -> np.ndarray:
    """The least count, or else _MOST_STEPS, at which the terms from `start` on add up to each row of `levels`."""
    counts, total = np.full(levels.shape, start, np.uint8), term.copy()
    for k in range(start, _MOST_STEPS):
        short = ~(total >= levels)
        if not (n_short := np.count_nonzero(short[-1])):
            break
        if len(term) >= _MANY_ROWS and n_short < len(term) / 6:
            rows = np.flatnonzero(short[-1])
            after = term[rows] * _growth(first, slope, k, rows), first[rows], None if slope is None else slope[rows]
            further = _count_up(levels[:, rows] - total[rows], *after, k + 1)
            counts[:, rows] = np.where(short[:, rows], further, counts[:, rows])
            break
        counts += short.view(np.uint8)
        term *= _growth(first, slope, k)
        total += term
    return counts


def _beta_cdf(a: np.ndarray, b: np.ndarray, x: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """`rest` is 1 - x, which has the digits where x is near 1. SciPy's complement is slow, so it is a last resort."""
    # For whole numbers SciPy raises a rounded 1 - x to their power, so large ones move by their last bit.
    a, b = (np.where(each < _LARGE_SHAPE, each, np.nextafter(each, inf)) for each in (a, b))
    near_one = rest < _FEW_DIGITS
    if not near_one.any():
        return scipy.special.betainc(a, b, x)
    found = scipy.special.betainc(np.where(near_one, b, a), np.where(near_one, a, b), np.where(near_one, rest, x))
    found = np.where(near_one, 1 - found, found)
    lost = near_one & (found < _FEW_DIGITS)
    found[lost] = scipy.special.betaincc(b[lost], a[lost], rest[lost])
    return found


class Counts(ABC):
    """A subclass is a dataclass of arrays, with one value for each row."""

    @property
    def most(self) -> PerRow:
        """The greatest possible count."""
        return inf

    @abstractmethod
    def _moments(self) -> tuple[np.ndarray, PerRow]:
        """The mean, and the variance over the mean."""

    @abstractmethod
    def _recurrence(self) -> Recurrence: ...

    @abstractmethod
    def _special_tail(self, count: np.ndarray, upper: bool) -> np.ndarray:
        """`tail`, for counts from 0 to below `most`."""

    @abstractmethod
    def _numpy_draw(self, generator: np.random.Generator) -> np.ndarray: ...

    def _take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def tail(self, count: np.ndarray, upper: bool) -> np.ndarray:
        """P(N > count) if `upper`, else P(N <= count), for whole numbers."""
        left = (count >= 0) & (count < self.most)
        tail = ((count < 0) if upper else (count >= self.most)).astype(float)
        if not upper and len(rows := np.flatnonzero(left & (count <= _MOST_SUMMED))):
            small = count[rows].astype(np.uint8)
            order = small.argsort(kind="stable")
            rows = rows[order]
            recurrence = self._take(rows)._recurrence()
            tail[rows] = sums = _summed(small[order], *recurrence)
            left[rows] = (recurrence[0] < _LEAST_LOG) | (sums > _NEARLY_CERTAIN)
        if len(rows := np.flatnonzero(left)):
            tail[rows] = self._take(rows)._special_tail(count[rows], upper)
        return tail

    def _search(self, q: np.ndarray) -> np.ndarray:
        """`quantile`: try the two counts about a guess, then double the steps to a bracket, and halve that."""
        (mean, inflation), rows = self._moments(), np.flatnonzero((q > 0) & (q < 1))
        sd, found = np.sqrt(mean * inflation), np.where(q > 0, self.most, 0.0)
        guess = mean + sd * skewed_score(scipy.special.ndtri(q), (2 * inflation - 1) / sd)
        trial = np.fmin(np.fmax(np.rint(guess), 0), self.most)[rows]
        low, high, step = np.full(len(rows), -1.0), found[rows], 1.0  # the quantile is above low, and at most high
        while len(rows):
            reached = self._take(rows).tail(trial, False) >= q[rows]
            low, high = np.where(reached, low, trial), np.where(reached, trial, high)
            found[rows], middle = high, np.floor((low + high) / 2)
            trial = np.where(reached, np.maximum(high - step, middle), np.minimum(low + step, middle))
            going = np.flatnonzero((low < middle) & (high - low > 1) & ((middle < high) | (trial < high)))
            rows, low, high, trial, step = rows[going], low[going], high[going], trial[going], 2 * step
        return found

    def _counted_up(self, q: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """`quantile` by the recurrence, where the first and last row of `levels` agree on it."""
        log_zero, first, slope = self._recurrence()
        counts = _count_up(levels, np.exp(log_zero), first, slope)
        found = counts[0].astype(float)
        if len(rows := np.flatnonzero((counts[0] != counts[-1]) | (counts[-1] == _MOST_STEPS))):
            found[rows] = self._take(rows)._search(q[rows])
        return found

    def _mostly_small(self) -> bool:
        mean, inflation = self._take(slice(None, None, 16))._moments()
        return bool((mean + inflation).sum() < _SMALL_MEAN * len(mean))

    def quantile(self, q: np.ndarray) -> np.ndarray:
        """The least count whose distribution function reaches q."""
        return self._counted_up(q, q * _DOUBT) if self._mostly_small() else self._search(q)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        """One count for each row."""
        n_rows = len(next(iter(vars(self).values())))
        if n_rows < _MANY_ROWS or not self._mostly_small():
            return self._numpy_draw(generator)
        uniform = generator.random(n_rows)
        return self._counted_up(uniform, uniform[None])


@dataclass
class PoissonCounts(Counts):
    mean: np.ndarray

    def _moments(self) -> tuple[np.ndarray, PerRow]:
        return self.mean, 1.0

    def _recurrence(self) -> Recurrence:
        return -self.mean, self.mean, None

    def _special_tail(self, count: np.ndarray, upper: bool) -> np.ndarray:
        return gamma_tail(count + 1, self.mean, not upper)

    def _numpy_draw(self, generator: np.random.Generator) -> np.ndarray:
        return generator.poisson(self.mean)


@dataclass
class BinomialCounts(Counts):
    trials: np.ndarray
    chance: np.ndarray

    @property
    def most(self) -> PerRow:
        return self.trials

    def _moments(self) -> tuple[np.ndarray, PerRow]:
        return self.trials * self.chance, 1 - self.chance

    def _recurrence(self) -> Recurrence:
        odds = self.chance / (1 - self.chance)
        return self.trials * np.log1p(-self.chance), self.trials * odds, -odds

    def _special_tail(self, count: np.ndarray, upper: bool) -> np.ndarray:
        if upper:
            return _beta_cdf(count + 1, self.trials - count, self.chance, 1 - self.chance)
        return _beta_cdf(self.trials - count, count + 1, 1 - self.chance, self.chance)

    def _numpy_draw(self, generator: np.random.Generator) -> np.ndarray:
        return generator.binomial(self.trials.astype(np.int64), self.chance)


@dataclass
class NegativeBinomialCounts(Counts):
    """Poisson counts whose means are gamma."""

    shape: np.ndarray
    scale: np.ndarray

    def _moments(self) -> tuple[np.ndarray, PerRow]:
        return self.shape * self.scale, 1 + self.scale

    def _recurrence(self) -> Recurrence:
        slope = self.scale / (1 + self.scale)
        return -self.shape * np.log1p(self.scale), self.shape * slope, slope

    def _special_tail(self, count: np.ndarray, upper: bool) -> np.ndarray:
        chance = 1 / (1 + self.scale)
        if upper:
            return _beta_cdf(count + 1, self.shape, self.scale * chance, chance)
        return _beta_cdf(self.shape, count + 1, chance, self.scale * chance)

    def _numpy_draw(self, generator: np.random.Generator) -> np.ndarray:
        if self.scale.max() < _POISSON_SCALE:
            return generator.poisson(self.shape * self.scale)
        return generator.negative_binomial(self.shape, 1 / (1 + self.scale))


class Averaged(Law):
    """Counts divided by `weights`: a rate or a proportion."""

    def __init__(self, counts: Counts, weights: np.ndarray) -> None:
        self.counts, self.weights = counts, weights

    @property
    def spacing(self) -> np.ndarray:
        return 1 / self.weights

    def _count(self, y: np.ndarray, rounding: np.ufunc) -> np.ndarray:
        """A proportion times its trials is a whole number but for rounding, which may be that of a float32."""
        count = y * self.weights
        nearest = np.rint(count)
        if (nearest == count).all():
            return count
        return np.where(is_fractional(count), rounding(count), nearest)

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        return self.counts.tail(self._count(y, np.floor), upper)

    def cdf_below(self, y: np.ndarray) -> np.ndarray:
        return self.counts.tail(self._count(y, np.ceil) - 1, False)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self.counts.quantile(q) / self.weights

    def at_score(self, score: np.ndarray) -> np.ndarray:
        return self.ppf(scipy.special.ndtr(score))

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return self.counts.draw(generator) / self.weights
