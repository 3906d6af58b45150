"""The degrees of freedom of CR2 standard errors: from the clusters, or from the little that is saved of them."""

from math import inf
from typing import NamedTuple

import numpy as np

FULL_LEVERAGE = 1 - 1e-9  # a cluster with more has a combination of the coefficients to itself
# Such a cluster's residuals cannot show its errors. Missing this share of a variance takes a 5% test to 9%.
MOST_UNSEEN = 0.25
_MOST_GAIN = 100.0  # of CR2's adjustment, for a difference of fourth powers to keep eight digits
_PARALLEL = 1 - 1e-13  # a correlation
_IN_CACHE, _MOST_AT_ONCE = 1 << 16, 1 << 22  # numbers
_EFFICIENT = 128  # contrasts, from which a product is not bound by reading the clusters


def cr2_gains(leverages: np.ndarray) -> np.ndarray:
    """``1 / sqrt(1 - leverage)``, or zero at a leverage of 1, as a pseudo-inverse has."""
    return 1 / np.sqrt(np.where(leverages < FULL_LEVERAGE, 1 - leverages, inf))


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...p,...p->...", vectors, vectors)


class Clusters:
    """One way of clustering, for whitened contrasts in the rows of a matrix.

    Under the model, the estimated variance of a contrast is the sum of squares of one normal variable for each cluster.
    Their covariance is ``sum(seen[g]**2)`` on the diagonal, and ``-shared[g] @ shared[h]`` off it (Bell and McCaffrey,
    2002), so nothing here has the size of a cluster.
    """

    def __init__(self, roots: np.ndarray) -> None:
        # Clusters x rank x coefficients. A cluster's rows are orthogonal, and their cross product is its part of the
        # whitened information, so their squared lengths are its leverages.
        self.roots = roots
        self.gains = cr2_gains(_squares(roots))[:, None]
        self.own = roots[self.gains[:, 0] == 0]  # the combinations that some cluster has to itself
        n_clusters, _, n_coef = roots.shape
        self.narrow = n_coef < n_clusters and self.gains.max(initial=0) < _MOST_GAIN
        size = n_clusters * (n_coef if self.narrow else max(n_clusters, n_coef)) + 1  # held for each contrast
        self.at_once = max(_IN_CACHE // size, min(_EFFICIENT, _MOST_AT_ONCE // size), 1)

    def parts(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`seen` and `shared`, each by cluster and contrast."""
        seen = contrasts @ self.roots.mT * (self.gains > 0)
        return seen, seen * self.gains @ self.roots

    def satterthwaite(self, contrasts: np.ndarray) -> np.ndarray:
        """The degrees of freedom of each contrast alone."""
        seen, shared = self.parts(contrasts)
        diagonal, shared = _squares(seen).T, shared.swapaxes(0, 1)
        if self.narrow:  # the smaller product has the same sum of squares
            products, own = shared.mT @ shared, _squares(shared)
        else:
            products, own = shared @ shared.mT * (1 - np.eye(len(seen))), np.zeros((1, 1))
        squares = np.einsum("kij,kij->k", products, products) - _squares(own) + _squares(diagonal)
        mean = _squares(contrasts) - _squares(contrasts @ self.own.T)  # with a penalty's share, which is known
        return np.divide(mean**2, squares, out=np.full(len(mean), inf), where=squares > 0)

    def wishart(self, contrasts: np.ndarray) -> float:
        """The degrees of freedom of the Wishart matrix with the same total variance (Pustejovsky and Tipton, 2018)."""
        contrasts = np.linalg.qr(contrasts.T)[0].T
        unseen = contrasts @ self.own.T
        shares, axes = np.linalg.eigh(np.eye(len(contrasts)) - unseen @ unseen.T)
        seen, shared = self.parts((axes / np.sqrt(shares)).T @ contrasts)
        variance = 0.0
        for g in range(len(seen)):
            blocks = -shared[g] @ shared.mT
            blocks[g] = seen[g] @ seen[g].T
            variance += (blocks * blocks.mT).sum() + (np.trace(blocks, axis1=1, axis2=2) ** 2).sum()
        return len(contrasts) * (len(contrasts) + 1) / variance

    def least(self) -> float:
        """A lower bound on both, for all contrasts whose variance the clusters show.

        With K a cluster's share of the information over one less that share, the covariance of the normal variables is
        at most the diagonal matrix of the c'Kc. That bounds its largest eigenvalue, and its sum of squares.
        """
        scaled = self.roots * self.gains.mT
        odds = _squares(scaled).max(axis=1, initial=0)  # the largest eigenvalue of each K
        weighted = (scaled * np.sqrt(odds)[:, None, None]).reshape(-1, scaled.shape[-1])
        shown = 1 - MOST_UNSEEN if len(self.own) else 1.0
        with np.errstate(divide="ignore"):
            return float(max(1, shown / odds.max(), shown**2 / np.linalg.eigvalsh(weighted.T @ weighted)[-1]))


class KeptFreedom(NamedTuple):
    """What a file or a pickle has in place of the clusters, whose information would give away a lone row."""

    whitening: np.ndarray
    coefficients: np.ndarray  # as contrasts
    df: np.ndarray  # of each of those
    least: float  # no contrast has fewer

    def _matches(self, contrasts: np.ndarray) -> np.ndarray:
        asked, known = contrasts @ self.whitening, self.coefficients @ self.whitening
        return (asked @ known.T) ** 2 > _PARALLEL * np.outer(_squares(asked), _squares(known))

    def knows(self, contrasts: np.ndarray) -> bool:
        """Whether each contrast is a multiple of a coefficient, and so has its exact degrees of freedom."""
        return bool((self._matches(contrasts).any(axis=1) | ~contrasts.any(axis=1)).all())

    def each(self, contrasts: np.ndarray) -> np.ndarray:
        matches = self._matches(contrasts)
        df = np.where(matches.any(axis=1), self.df[matches.argmax(axis=1)], self.least)
        return np.where(contrasts.any(axis=1), df, inf)

    def joint(self, contrasts: np.ndarray) -> float:
        return float(self.each(contrasts)[0]) if len(contrasts) == 1 else self.least

    def kept(self, coefficients: np.ndarray) -> "KeptFreedom":
        return self


class ClusterFreedom(NamedTuple):
    """The least degrees of freedom over the ways of clustering. Contrasts are as for a `Reference`."""

    whitening: np.ndarray  # W, for which W' information W is the identity
    ways: tuple[Clusters, ...]

    def each(self, contrasts: np.ndarray) -> np.ndarray:
        df = np.full(len(contrasts), inf)
        for clusters in self.ways:
            for start in range(0, len(df), clusters.at_once):
                at = slice(start, start + clusters.at_once)
                df[at] = np.minimum(df[at], clusters.satterthwaite(contrasts[at] @ self.whitening))
        return df

    def joint(self, contrasts: np.ndarray) -> float:
        return min(clusters.wishart(contrasts @ self.whitening) for clusters in self.ways)

    def kept(self, coefficients: np.ndarray) -> KeptFreedom:
        """Without the clusters, given the contrast of each coefficient."""
        least = min(clusters.least() for clusters in self.ways)
        return KeptFreedom(self.whitening, coefficients, self.each(coefficients), least)
