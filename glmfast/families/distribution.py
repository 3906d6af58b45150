"""The distribution of a response given its mean: probabilities, quantiles and draws."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmfast.errors import DomainError
from glmfast.interval import POSITIVE, Interval


def _inside(name: str, given: ArrayLike, domain: Interval, closed: bool = False) -> np.ndarray:
    """NaN passes, as it marks a missing row."""
    values = np.asarray(given, float)
    bad = (values < domain[0]) | (values > domain[1]) if closed else (values <= domain[0]) | (values >= domain[1])
    if bad.any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        place = f"{name}[{', '.join(map(str, first))}]" if first else name
        wanted = domain.describe(name).replace("<", "<=") if closed else domain.describe(name)
        raise DomainError(f"The distribution needs {wanted}, but {place} = {values[first]:.10g}.")
    return values


def _is_discrete(frozen: Any) -> bool:
    return hasattr(getattr(frozen, "dist", None), "pmf")


class Distribution:
    """The half of `Family` that treats it as a probability distribution.

    In each method the arguments broadcast against each other, and a NaN in any gives NaN.
    """

    mean_domain: Interval
    fixed_dispersion: bool

    @property
    def name(self) -> str:
        """The name that messages and summaries use."""
        return type(self).__name__

    @property
    def no_likelihood(self) -> str | None:
        """Why the family has no log-likelihood, or None if it has one."""
        return None

    @property
    def no_distribution(self) -> str | None:
        """Why the family has no `cdf`, `quantile` or `sample`, or None if it has them."""
        if not self.no_likelihood and type(self).distribution is Distribution.distribution:
            return "Define distribution(self, mu, dispersion), returning a frozen scipy.stats distribution."
        return self.no_likelihood

    def distribution(self, mu: np.ndarray, dispersion: np.ndarray) -> Any:
        """A frozen `scipy.stats` distribution with mean `mu`. `dispersion` is each row's own: over its weight."""
        raise NotImplementedError

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _cdf(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return self.distribution(mu, dispersion).cdf(y)

    def _sf(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return self.distribution(mu, dispersion).sf(y)

    def _cdf_below(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        frozen = self.distribution(mu, dispersion)
        if hasattr(frozen, "cdf_below"):
            return frozen.cdf_below(y)
        return frozen.cdf(np.ceil(y) - 1 if _is_discrete(frozen) else y)

    def _quantile(self, q: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        frozen = self.distribution(mu, dispersion)
        return frozen.ppf(q) + (q == 0) * _is_discrete(frozen)  # SciPy puts the 0 quantile one below the least count

    def _row_by_row(self, method: Any, values: ArrayLike, mu: ArrayLike, dispersion: Any, weights: Any) -> Any:
        """Check the arguments, and give `method` flat arrays of the complete rows."""
        if reason := self.no_likelihood if method == self._log_density else self.no_distribution:
            raise ValueError(f"{self.name} has no distribution to evaluate or draw from. {reason}")
        dispersion = _inside("dispersion", dispersion, POSITIVE)
        if self.fixed_dispersion and (dispersion != 1).any():
            raise ValueError(f"dispersion must be 1 for the {self.name} family, not {dispersion}.")
        values, mu = np.asarray(values, float), _inside("mu", mu, self.mean_domain, closed=self.mean_domain[1] == 1)
        arrays = np.broadcast_arrays(values, mu, dispersion / _inside("weights", weights, POSITIVE))
        missing = np.isnan(arrays[0]) | np.isnan(arrays[1]) | np.isnan(arrays[2])
        result = np.full(missing.shape, np.nan)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if not missing.all():
                keep = ~missing.reshape(-1) if missing.any() else slice(None)
                result.reshape(-1)[keep] = method(*(array.reshape(-1)[keep] for array in arrays))
        return result if result.ndim else float(result)

    def log_density(self, y: ArrayLike, mu: ArrayLike, *, dispersion: Any = 1.0, weights: Any = 1.0) -> Any:
        """Each row's log-likelihood, with all its constants.

        Parameters
        ----------
        y, mu : array_like
            Responses and their means.
        dispersion, weights : array_like
            As in a fit. Weights must be positive.
        """
        return self._row_by_row(self._log_density, y, mu, dispersion, weights)

    def cdf(self, y: ArrayLike, mu: ArrayLike, *, dispersion: Any = 1.0, weights: Any = 1.0) -> Any:
        """``P(Y <= y)``. The arguments are those of `log_density`."""
        return self._row_by_row(self._cdf, y, mu, dispersion, weights)

    def sf(self, y: ArrayLike, mu: ArrayLike, *, dispersion: Any = 1.0, weights: Any = 1.0) -> Any:
        """``P(Y > y)``, which keeps its digits where `cdf` rounds to 1."""
        return self._row_by_row(self._sf, y, mu, dispersion, weights)

    def cdf_below(self, y: ArrayLike, mu: ArrayLike, *, dispersion: Any = 1.0, weights: Any = 1.0) -> Any:
        """``P(Y < y)``, which differs from `cdf` where `y` has a probability of its own."""
        return self._row_by_row(self._cdf_below, y, mu, dispersion, weights)

    def quantile(self, q: ArrayLike, mu: ArrayLike, *, dispersion: Any = 1.0, weights: Any = 1.0) -> Any:
        """The least y with ``cdf(y) >= q``. The other arguments are those of `log_density`."""
        return self._row_by_row(self._quantile, _inside("q", q, Interval(0, 1), closed=True), mu, dispersion, weights)

    def sample(self, mu: ArrayLike, *, dispersion: Any = 1.0, weights: Any = 1.0, seed: Any = None) -> Any:
        """One random response for each mean. `seed` is anything that `numpy.random.default_rng` takes."""
        generator = np.random.default_rng(seed)

        def draw(_: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
            return self.distribution(mu, dispersion).rvs(size=len(mu), random_state=generator)

        return self._row_by_row(draw, 0.0, mu, dispersion, weights)


class Law:
    """A distribution of `scipy.stats`, by name, with its arguments. Freezing one takes longer than most calls do."""

    def __init__(self, name: str, draw: Callable[[np.random.Generator], Any], *shapes: Any, **placing: Any) -> None:
        self.name, self.draw, self.shapes, self.placing = name, draw, shapes, placing

    def __getattr__(self, method: str) -> Callable[..., Any]:
        from scipy import stats

        if method not in ("cdf", "sf", "ppf"):
            raise AttributeError(method)
        return lambda values: getattr(getattr(stats, self.name), method)(values, *self.shapes, **self.placing)

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        return self.draw(random_state)


class Averaged:
    """A frozen distribution of counts, divided by `weights`: a rate or a proportion."""

    def __init__(self, counts: Any, weights: np.ndarray) -> None:
        self.counts, self.weights = counts, weights

    def _count(self, y: np.ndarray) -> np.ndarray:
        """A proportion times its trials is a whole number but for rounding, which may be that of a float32."""
        count = y * self.weights
        return np.where(np.abs(count - np.rint(count)) <= 2e-7 * np.abs(count), np.rint(count), count)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.counts.cdf(np.floor(self._count(y)))

    def sf(self, y: np.ndarray) -> np.ndarray:
        return self.counts.sf(np.floor(self._count(y)))

    def cdf_below(self, y: np.ndarray) -> np.ndarray:
        return self.counts.cdf(np.ceil(self._count(y)) - 1)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        return np.maximum(self.counts.ppf(q), 0) / self.weights

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        return self.counts.rvs(size=size, random_state=random_state) / self.weights
