"""The distribution of a response given its mean: probabilities, quantiles and draws."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast.base.errors import DomainError
from glmfast.base.interval import POSITIVE, Interval
from glmfast.base.threads import reduce_in_order
from glmfast.families.definition import Definition

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.families.laws.base import Law

_PART = 131_072  # rows; no fewer than two per row of a chunk, whose task is already on a thread


def _inside(name: str, given: ArrayLike, domain: Interval, closed: bool = False) -> np.ndarray:
    """NaN passes, as it marks a missing row."""
    values = np.asarray(given, float)[()]
    bad = (values < domain[0]) | (values > domain[1]) if closed else (values <= domain[0]) | (values >= domain[1])
    if np.count_nonzero(bad):
        first = np.unravel_index(bad.argmax(), bad.shape)
        place = f"{name}[{', '.join(map(str, first))}]" if first else name
        wanted = domain.describe(name).replace("<", "<=") if closed else domain.describe(name)
        raise DomainError(f"The distribution needs {wanted}, but {place} = {values[first]:.10g}.")
    return values


def _flat(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return (values if values.shape == shape else np.full(shape, values)).reshape(-1)


def _in_parts(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """Long arrays go to the threads, in parts that stay in cache."""
    if len(arrays[0]) <= _PART:
        return function(*arrays)
    result = np.empty(len(arrays[0]))

    def fill(start: int) -> int:
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            result[start : start + _PART] = function(*(each[start : start + _PART] for each in arrays))
        return 0

    reduce_in_order(fill, range(0, len(result), _PART), max, None)
    return result


class Distribution(Definition):
    """The part of `Family` that treats it as a probability distribution. The formulas are in `laws`.

    In each method the arguments broadcast against each other, and a NaN in any gives NaN.
    """

    @property
    def no_likelihood(self) -> str | None:
        """Why the family has no log-likelihood, or None if it has one."""
        return None

    @property
    def no_distribution(self) -> str | None:
        """Why the family has no `cdf`, `quantile` or `sample`, or None if it has them."""
        if not self.no_likelihood and not self.defines("distribution"):
            return "Define distribution(self, mu, dispersion), returning a frozen scipy.stats distribution."
        return self.no_likelihood

    def _log_density(self, y: np.ndarray, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def law_at(self, mu: np.ndarray, dispersion: np.ndarray) -> Law:
        """The distribution of each row, for flat arrays that are known to be valid."""
        from glmfast.families.laws.base import FrozenLaw, Law

        found = self.distribution(mu, dispersion)
        return found if isinstance(found, Law) else FrozenLaw(found, len(mu))

    def _row_by_row(
        self,
        method: Callable[..., np.ndarray],
        refusal: str | None,
        values: ArrayLike,
        mu: ArrayLike,
        dispersion: ArrayLike,
        weights: ArrayLike,
    ) -> Any:
        """Check the arguments, and call ``method(values, mu, dispersion)`` on flat arrays of the complete rows."""
        if refusal:
            raise ValueError(f"{self.name} has no distribution to evaluate or draw from. {refusal}")
        dispersion = _inside("dispersion", dispersion, POSITIVE)
        if self.fixed_dispersion and not self.several and np.count_nonzero(dispersion != 1):
            raise ValueError(f"dispersion must be 1 for the {self.name} family, not {dispersion}.")
        mu = _inside("mu", mu, self.mean_domain, closed=self.mean_domain[1] == 1)
        values, weights = np.asarray(values, float), _inside("weights", weights, POSITIVE)
        try:
            shape = np.broadcast(values, mu, dispersion, weights).shape
        except ValueError:
            raise ValueError(
                f"The arguments must broadcast to one shape, but y or q has {values.shape}, mu {mu.shape}, "
                f"dispersion {dispersion.shape} and weights {weights.shape}."
            ) from None
        given = values, mu, dispersion / weights
        arrays = [_flat(each, shape) for each in given]
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if len(arrays[0]) and not any(np.count_nonzero(each != each) for each in given):
                result = np.asarray(method(*arrays), float)
            else:
                result, complete = np.full(len(arrays[0]), np.nan), ~np.isnan(arrays).any(axis=0)
                if complete.any():
                    result[complete] = method(*(each[complete] for each in arrays))
        return result.reshape(shape) if shape else result.item()

    def _of_law(self, method: Callable[[Law, np.ndarray], np.ndarray], *arguments: ArrayLike) -> Any:
        task = partial(_in_parts, lambda at, *rows: method(self.law_at(*rows), at))
        return self._row_by_row(task, self.no_distribution, *arguments)

    def log_density(self, y: ArrayLike, mu: ArrayLike, *, dispersion: ArrayLike = 1.0, weights: ArrayLike = 1.0) -> Any:
        """Each row's log-likelihood, with all its constants.

        Parameters
        ----------
        y, mu : array_like
            Responses and their means.
        dispersion, weights : array_like
            As in a fit. Weights must be positive.
        """
        return self._row_by_row(self._log_density, self.no_likelihood, y, mu, dispersion, weights)

    def cdf(self, y: ArrayLike, mu: ArrayLike, *, dispersion: ArrayLike = 1.0, weights: ArrayLike = 1.0) -> Any:
        """``P(Y <= y)``. The arguments are those of `log_density`."""
        return self._of_law(lambda law, at: law.cdf(at), y, mu, dispersion, weights)

    def sf(self, y: ArrayLike, mu: ArrayLike, *, dispersion: ArrayLike = 1.0, weights: ArrayLike = 1.0) -> Any:
        """``P(Y > y)``, which keeps its digits where `cdf` rounds to 1."""
        return self._of_law(lambda law, at: law.sf(at), y, mu, dispersion, weights)

    def cdf_below(self, y: ArrayLike, mu: ArrayLike, *, dispersion: ArrayLike = 1.0, weights: ArrayLike = 1.0) -> Any:
        """``P(Y < y)``, which differs from `cdf` where `y` has a probability of its own."""
        return self._of_law(lambda law, at: law.cdf_below(at), y, mu, dispersion, weights)

    def quantile(self, q: ArrayLike, mu: ArrayLike, *, dispersion: ArrayLike = 1.0, weights: ArrayLike = 1.0) -> Any:
        """The least y with ``cdf(y) >= q``. The other arguments are those of `log_density`."""
        levels = _inside("q", q, Interval(0, 1), closed=True)
        return self._of_law(lambda law, at: law.ppf(at), levels, mu, dispersion, weights)

    def sample(self, mu: ArrayLike, *, dispersion: ArrayLike = 1.0, weights: ArrayLike = 1.0, seed: Any = None) -> Any:
        """One random response for each mean. `seed` is anything that `numpy.random.default_rng` takes."""
        generator = np.random.default_rng(seed)
        given = self.no_distribution, 0.0, mu, dispersion, weights
        return self._row_by_row(lambda _, *rows: self.law_at(*rows).draw(generator), *given)
