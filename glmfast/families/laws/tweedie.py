"""The Tweedie distribution function and draws, for powers between 1 and 2 and above 2."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

import numpy as np

from glmfast.families.laws.continuous import PowerVarianceLaw
from glmfast.families.laws.gamma_tail import gamma_tail
from glmfast.families.special import gamma_peak, per_distinct_count
from glmfast.families.tweedie_density import BATCH, log_peak

_UNDERFLOW = 740.0  # exp(-x) is zero from about here
_ONE_TABLE = 1000  # rows; fewer are quicker padded to one length than sorted by it


def _log_poisson(count: np.ndarray, rate: np.ndarray, times: float = 1.0) -> np.ndarray:
    """log(k P(N = k)) at k = times * count, whole or not, for a Poisson N of mean times * rate."""
    ratio, peak = count / rate, per_distinct_count(lambda k: gamma_peak(times * k), count.ravel())
    return peak.reshape(count.shape) - times * rate * (ratio * np.log(ratio) - (ratio - 1))


def _claim_counts(
    centre: np.ndarray, shape: float, half_width: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of rows, a table of the counts within `half_width` of each one's `centre`, and the stride between them.

    Where the terms of a sum vary slowly, a stride of half their width loses nothing, if they have died away by zero.
    """
    stride = np.maximum(1, np.floor(0.5 * np.sqrt(centre / (1 + shape))) * (centre > 30))
    first = np.maximum(1, np.floor(centre - half_width))
    lengths = np.ceil((centre + half_width - first) / stride)
    if len(centre) < _ONE_TABLE:
        lengths[:] = lengths.max(initial=0)
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for rows in np.array_split(alike, 1 + len(alike) * int(length) // BATCH):
            yield rows, first[rows] + stride[rows] * np.arange(length + 1)[:, None], stride[rows]


class TweedieLaw(PowerVarianceLaw):
    """Below power 2, the sum of a Poisson number of gamma claims; above it, a tilted stable variable."""

    @property
    def shape(self) -> float:
        """Of one claim."""
        return (2 - self.power) / (self.power - 1)

    def log_ratio_density(self, t: np.ndarray, xi: np.ndarray) -> np.ndarray:
        power, xi = self.power, np.broadcast_to(xi, t.shape)
        half_deviance = (np.expm1(t) - np.expm1((2 - power) * t) / (2 - power)) / ((power - 1) * xi)
        live, log_density = half_deviance < _UNDERFLOW, np.full(t.shape, -inf)
        log_density[live] = log_peak(power, np.log(xi[live]) + (power - 2) * t[live]) - half_deviance[live]
        return log_density

    def _rate(self, xi: np.ndarray) -> np.ndarray:
        """Of claims. From power 2 up there are infinitely many."""
        return 1 / (xi * (2 - self.power)) if self.power < 2 else np.full(len(xi), inf)

    def _compound_tail(self, ratio: np.ndarray, xi: np.ndarray, upper: bool) -> np.ndarray:
        rate, shape = self._rate(xi), self.shape
        total = np.zeros(len(xi)) if upper else np.exp(-rate)
        # In the tail that is asked for, the counts that matter are those likeliest to have given y.
        centre = rate * (np.maximum if upper else np.minimum)(ratio, 1) ** (2 - self.power)
        centre = np.minimum(centre, 1000 + 8 * rate)  # the Poisson chances have underflowed by here
        for rows, count, stride in _claim_counts(centre, shape, 7 * np.sqrt(centre) + 6):
            chance = np.exp(_log_poisson(count, rate[rows])) * stride / count
            total[rows] += (chance * gamma_tail(shape * count, shape * rate[rows] * ratio[rows], upper)).sum(axis=0)
        return total

    def _stable_tail(self, ratio: np.ndarray, xi: np.ndarray, upper: bool) -> np.ndarray:
        """Integrate the density of log(y) from y away from the bulk, on nodes that spread out doubly exponentially."""
        power, step = self.power, 1 / 16
        nodes = np.arange(-3.5, 5, step)
        away = np.exp(nodes - np.exp(-nodes))
        above = np.log(ratio) > -np.log1p(xi * (power - 1) * (power - 2)) / (power - 2)
        scale = np.minimum(np.sqrt(xi), 1)
        t = np.clip(np.log(ratio)[:, None] + np.where(above, scale, -scale)[:, None] * away, -600, 600)
        density = np.exp(self.log_ratio_density(t, xi[:, None]))
        tail = scale * (density @ (away * (1 + np.exp(-nodes)) * step))
        return np.where(above == upper, tail, 1 - tail)

    def ratio_tail(self, ratio: np.ndarray, xi: np.ndarray, upper: bool) -> np.ndarray:
        method = self._compound_tail if self.power < 2 else self._stable_tail
        at_zero = -np.expm1(-self._rate(xi)) if upper else np.exp(-self._rate(xi))
        total = np.where(ratio == 0, at_zero, (ratio > 0) != upper)
        inside, size = np.flatnonzero((ratio > 0) & (ratio < inf)), BATCH if self.power < 2 else BATCH // 8
        for start in range(0, len(inside), size):
            rows = inside[start : start + size]
            total[rows] = method(ratio[rows], xi[rows], upper)
        return np.minimum(total, 1)

    def cdf_below(self, y: np.ndarray) -> np.ndarray:
        return self.cdf(np.where(y == 0, -1, y))

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        if self.power > 2:
            return self.ppf(generator.random(len(self.mu)))
        rate = self._rate(self.xi)
        return generator.gamma(self.shape * generator.poisson(rate), self.mu / (self.shape * rate))
