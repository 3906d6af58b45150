"""What every distribution offers, and the adapter for those of `scipy.stats`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy  # loads scipy.special on first use, which draws do not need

_FAR_SCORE = 5.0  # beyond it, a probability near 1 has lost too many digits to give a quantile


class Law(ABC):
    """A distribution for each row. The methods take flat arrays with no NaN, and may overflow or divide by zero."""

    @property
    def spacing(self) -> np.ndarray | None:
        """The gap between each row's possible responses, if they are counts over its weight."""
        return None

    @abstractmethod
    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        """``P(Y > y)`` if `upper`, else ``P(Y <= y)``."""

    @abstractmethod
    def at_score(self, score: np.ndarray) -> np.ndarray:
        """The quantile at a normal score, which keeps its digits in both tails."""

    @abstractmethod
    def draw(self, generator: np.random.Generator) -> np.ndarray:
        """One response for each row."""

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.tail(y, False)

    def sf(self, y: np.ndarray) -> np.ndarray:
        return self.tail(y, True)

    def cdf_below(self, y: np.ndarray) -> np.ndarray:
        return self.cdf(y)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self.at_score(scipy.special.ndtri(q))


class FrozenLaw(Law):
    """The frozen `scipy.stats` distribution of a family written in Python."""

    def __init__(self, frozen: Any, n_rows: int) -> None:
        self.frozen, self.n_rows = frozen, n_rows
        self.discrete = hasattr(getattr(frozen, "dist", None), "pmf")

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        return self.frozen.sf(y) if upper else self.frozen.cdf(y)

    def cdf_below(self, y: np.ndarray) -> np.ndarray:
        return self.cdf(np.ceil(y) - 1 if self.discrete else y)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self.frozen.ppf(q) + (q == 0) * self.discrete  # SciPy puts the 0 quantile one below the least count

    def at_score(self, score: np.ndarray) -> np.ndarray:
        found, far = self.ppf(scipy.special.ndtr(score)), score > _FAR_SCORE
        return (
            np.where(far, self.frozen.isf(scipy.special.ndtr(-score)), found)
            if far.any() and not self.discrete
            else found
        )

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return self.frozen.rvs(size=self.n_rows, random_state=generator)
