"""Statistics of rows that come with frequencies. Each equals that of the rows written out, without writing them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Moments(NamedTuple):
    """Of each column of some values."""

    n: float
    mean: Any
    squares: Any  # about the mean
    low: Any
    high: Any

    @classmethod
    def of(cls, x: np.ndarray, frequencies: np.ndarray | None = None) -> Moments:
        n = len(x) if frequencies is None else float(frequencies.sum())
        mean = total(x, frequencies) / n
        return cls(n, mean, total(np.square(x - mean), frequencies), x.min(axis=0), x.max(axis=0))

    def merge(self, other: Moments) -> Moments:
        """Chan's update, in which a large mean does not cancel."""
        n, gap = self.n + other.n, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.n * other.n / n)
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(n, self.mean + gap * (other.n / n), squares, *ends)

    def variance(self, ddof: float, centre: Any) -> Any:
        """The mean square about `centre`."""
        if self.n <= ddof:
            raise ValueError(f"a spread needs more than {ddof:g} row, and there are {self.n:g}, counting frequencies")
        return (self.squares + self.n * (self.mean - centre) ** 2) / (self.n - ddof)


def total(x: np.ndarray, frequencies: np.ndarray | None) -> Any:
    """The sum over the rows."""
    return (x if frequencies is None else (x.T * frequencies).T).sum(axis=0)


def quantile(x: np.ndarray, frequencies: np.ndarray, q: ArrayLike = 0.5) -> Any:
    """NumPy's and R's default quantile.

    With the sorted rows laid end to end, each as long as its frequency, it is their mean over the stretch of length 1
    that starts at ``q * (n - 1)``. That holds for fractional frequencies too.
    """
    shares = np.asarray(q, float)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError("quantiles must be from 0 to 1")
    order = np.argsort(x)
    x, edges = x[order], np.r_[0, frequencies[order].cumsum()]
    if edges[-1] <= 1:
        raise ValueError(f"quantiles need more than 1 row, and freq_weights add up to {edges[-1]:g}")

    def mean_from(start: float) -> float:
        first = int(np.searchsorted(edges, start, "right")) - 1
        stop = min(int(np.searchsorted(edges, start + 1)), len(x))
        lengths = np.diff(np.clip(edges[first : stop + 1] - start, 0, 1))
        return float(x[first] + lengths @ (x[first:stop] - x[first]))  # exact among ties

    return np.reshape([mean_from(share * (edges[-1] - 1)) for share in shares.flat], shares.shape)[()]


def _variance(x: np.ndarray, frequencies: np.ndarray, *, ddof: float) -> Any:
    moments = Moments.of(x, frequencies)
    return moments.variance(ddof, moments.mean)


# By the name of NumPy's function or pandas's method. Each takes values and their positive frequencies first.
SUMMARIES: dict[str, Callable[..., Any]] = {
    "sum": total,
    "mean": lambda x, frequencies: np.average(x, weights=frequencies),
    "var": _variance,
    "std": lambda x, frequencies, *, ddof: np.sqrt(_variance(x, frequencies, ddof=ddof)),
    "min": lambda x, _: x.min(),
    "max": lambda x, _: x.max(),
    "median": lambda x, frequencies: quantile(x, frequencies),
    "quantile": quantile,
    "percentile": lambda x, frequencies, q: quantile(x, frequencies, np.divide(q, 100)),
}
