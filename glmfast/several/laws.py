"""The distribution of each row's response, under a model with several predictors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy  # loads scipy.special on first use

from glmfast.families.laws.base import Law


@dataclass
class BetaLaw(Law):
    """With the shapes a and b."""

    a: np.ndarray
    b: np.ndarray

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        return np.asarray((scipy.special.betaincc if upper else scipy.special.betainc)(self.a, self.b, y.clip(0, 1)))

    def at_score(self, score: np.ndarray) -> np.ndarray:
        tail, special = scipy.special.ndtr(-np.abs(score)), scipy.special
        return np.where(score < 0, special.betaincinv(self.a, self.b, tail), special.betainccinv(self.a, self.b, tail))

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        """A small shape gives draws that round to 0 or 1, which a fit would refuse."""
        return generator.beta(self.a, self.b).clip(np.finfo(float).tiny, np.nextafter(1.0, 0.0))


@dataclass
class CategoryLaw(Law):
    """Of the codes 0, 1, 2, ..., in that order."""

    probabilities: np.ndarray  # a row for each category

    @property
    def spacing(self) -> np.ndarray:
        return np.ones(self.probabilities.shape[1])

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        above = np.arange(len(self.probabilities))[:, None] > y
        return np.asarray(self.probabilities.sum(axis=0, where=above == upper))

    def ppf(self, q: np.ndarray) -> np.ndarray:
        return np.count_nonzero(self.probabilities[:-1].cumsum(axis=0) < q, axis=0).astype(float)

    def at_score(self, score: np.ndarray) -> np.ndarray:
        return self.ppf(scipy.special.ndtr(score))

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        return self.ppf(np.asarray(generator.random(self.probabilities.shape[1])))


@dataclass
class ZeroLaw(Law):
    """A law whose positive responses are `scale` times as likely as they were, and whose zeros take up the rest."""

    law: Law
    scale: np.ndarray
    zero: np.ndarray  # the whole chance of a zero

    @property
    def spacing(self) -> np.ndarray | None:
        return self.law.spacing

    def tail(self, y: np.ndarray, upper: bool) -> np.ndarray:
        at = np.maximum(y, np.finfo(float).tiny)
        if upper:
            return np.where(y < 0, 1.0, self.scale * self.law.sf(at))
        positive = self.law.cdf(at) - (0 if self.spacing is None else self.law.cdf(np.zeros(len(at))))
        found = np.where(self.scale > 2, 1 - self.scale * self.law.sf(at), self.zero + self.scale * positive)
        return np.where(y > 0, found, self.zero * (y == 0))

    def cdf_below(self, y: np.ndarray) -> np.ndarray:
        return self.cdf(y) * (y > 0) if self.spacing is None else self.cdf(np.ceil(y) - 1)

    def _beyond(self, above: np.ndarray) -> np.ndarray:
        """The least response that leaves no more than this chance above it."""
        found = self.law.at_score(-scipy.special.ndtri(np.minimum(above / self.scale, 1 - 1e-16)))
        return np.where(1 - above <= self.zero, 0.0, found if self.spacing is None else np.maximum(found, 1))

    def at_score(self, score: np.ndarray) -> np.ndarray:
        return self._beyond(scipy.special.ndtr(-score))

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        if self.spacing is None:  # the law has no zeros of its own, so its draws need no inversion
            return np.where(generator.random(len(self.zero)) < self.zero, 0.0, self.law.draw(generator))
        return self._beyond(1 - generator.random(len(self.zero)))
