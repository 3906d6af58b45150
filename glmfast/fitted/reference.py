"""The distribution that a Wald statistic is referred to: normal, or t with the right degrees of freedom."""

from collections.abc import Iterable
from math import inf, nan
from typing import NamedTuple, overload

import numpy as np

FULL_LEVERAGE = 1 - 1e-9  # a cluster with more has a combination of the coefficients to itself
# Such a cluster's residuals cannot show its errors. Missing this share of a variance takes a 5% test to 9%.
_MOST_UNSEEN = 0.25
_NULL_EIGENVALUE, _SAME_DIRECTION = 1e-14, 1e-4  # of the largest eigenvalue; an angle
_MOST_GAIN = 100.0  # of CR2's adjustment, for a difference of fourth powers to keep eight digits
_AT_ONCE = 1 << 20  # numbers

NO_VARIANCE = (
    "the residuals cannot show the variance. That happens to an effect that rests on a single cluster or row, as when "
    "the clusters are a factor of the model, and to a two-way variance that comes out negative"
)


def check_alpha(alpha: float) -> None:
    """Refuse a value that cannot be one less the coverage of an interval."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1, such as 0.05 for a 95% interval; not {alpha}.")


def wald_ratios(estimates: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each estimate over its standard error, which may be zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return estimates / errors


def two_sided(statistic: np.ndarray, df: np.ndarray | float) -> np.ndarray:
    """The p-value of t, or of z where `df` is infinite."""
    from scipy.special import ndtr, stdtr

    tail = -np.abs(statistic)
    return 2 * (ndtr(tail) if isinstance(df, float) and df == inf else stdtr(df, tail))


@overload
def critical_value(alpha: float, df: float) -> float: ...
@overload
def critical_value(alpha: float, df: np.ndarray) -> np.ndarray: ...
def critical_value(alpha: float, df: np.ndarray | float) -> np.ndarray | float:
    """The statistic at which `two_sided` is `alpha`."""
    from scipy.special import ndtri, stdtrit

    check_alpha(alpha)
    return -(ndtri(alpha / 2) if isinstance(df, float) and df == inf else stdtrit(df, alpha / 2))


def cr2_gains(leverages: np.ndarray) -> np.ndarray:
    """``1 / sqrt(1 - leverage)``, or zero at a leverage of 1, as a pseudo-inverse has."""
    return 1 / np.sqrt(np.where(leverages < FULL_LEVERAGE, 1 - leverages, inf))


def unseen_by(scatters: Iterable[tuple[np.ndarray, int]], covariance: np.ndarray, least: float) -> np.ndarray | None:
    """The `unseen` of a `Reference`, from each way's scatter of scores and number of clusters.

    Along a combination of the coefficients that one cluster has to itself, every cluster's score is zero. So such
    combinations are the null space of the scatter, whose whitened eigenvalues are under `least`.
    """
    root, found = np.linalg.cholesky(covariance), []
    for scatter, n_clusters in scatters:
        variances, axes = np.linalg.eigh(root.T @ scatter @ root)
        null = variances < max(least, _NULL_EIGENVALUE * variances[-1])
        if null.any() and np.count_nonzero(~null) < n_clusters - 1:  # or else it is just short of clusters
            found.append(axes[:, null])
    if not found:
        return None
    axes, lengths, _ = np.linalg.svd(np.hstack(found), full_matrices=False)
    own = root @ axes[:, lengths > _SAME_DIRECTION]
    return own @ own.T - _MOST_UNSEEN * covariance


class _Clusters:
    """One way of clustering under CR2, for whitened contrasts in the rows of a matrix.

    Under the model, the estimated variance of a contrast is the sum of squares of one normal variable for each cluster.
    Their covariance is ``sum(seen[g]**2)`` on the diagonal, and ``-shared[g] @ shared[h]`` off it (Bell and McCaffrey,
    2002), so nothing here has the size of a cluster.
    """

    def __init__(self, roots: np.ndarray) -> None:
        self.roots = roots
        self.gains = cr2_gains(np.einsum("grp,grp->gr", roots, roots))[:, None]
        stacked = roots.reshape(-1, roots.shape[-1])
        self.known = np.eye(roots.shape[-1]) - stacked.T @ stacked  # a penalty's share, which is not estimated

    def parts(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`seen` and `shared`, each by cluster and contrast."""
        seen = contrasts @ self.roots.mT * (self.gains > 0)
        return seen, seen * self.gains @ self.roots

    def satterthwaite(self, contrasts: np.ndarray) -> np.ndarray:
        """The degrees of freedom of each contrast alone."""
        seen, shared = self.parts(contrasts)
        diagonal, shared = np.einsum("gkr,gkr->kg", seen, seen), shared.swapaxes(0, 1)
        n_clusters, n_coef = shared.shape[1:]
        if n_coef < n_clusters and self.gains.max() < _MOST_GAIN:  # the smaller product has the same sum of squares
            products, own = shared.mT @ shared, np.einsum("kgp,kgp->kg", shared, shared)
        else:
            products, own = shared @ shared.mT * (1 - np.eye(n_clusters)), np.zeros((1, 1))
        squares = np.einsum("kij,kij->k", products, products) - (own**2).sum(axis=1) + (diagonal**2).sum(axis=1)
        mean = diagonal.sum(axis=1) + (contrasts @ self.known * contrasts).sum(axis=1)
        whole = (contrasts**2).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(mean < (1 - _MOST_UNSEEN) * whole, nan, np.where(whole == 0, inf, mean**2 / squares))

    def wishart(self, contrasts: np.ndarray) -> float:
        """The degrees of freedom of the Wishart matrix with the same total variance (Pustejovsky and Tipton, 2018)."""
        contrasts = np.linalg.qr(contrasts.T)[0].T
        seen = self.parts(contrasts)[0]
        shares, axes = np.linalg.eigh((seen @ seen.mT).sum(axis=0) + contrasts @ self.known @ contrasts.T)
        if shares[0] < 1 - _MOST_UNSEEN:
            return nan
        seen, shared = self.parts((axes / np.sqrt(shares)).T @ contrasts)
        variance = 0.0
        for g in range(len(seen)):
            blocks = -shared[g] @ shared.mT
            blocks[g] = seen[g] @ seen[g].T
            variance += (blocks * blocks.mT).sum() + (np.trace(blocks, axis1=1, axis2=2) ** 2).sum()
        return len(contrasts) * (len(contrasts) + 1) / variance


def _satterthwaite(covariance: np.ndarray, changes: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """The degrees of freedom of the chi-squared that is as uncertain as each contrast's estimated variance."""
    variances, moves = ((contrasts @ each * contrasts).sum(axis=-1) for each in (covariance, changes))
    return np.divide(2 * variances**2, (moves**2).sum(axis=0), out=np.full(len(contrasts), inf), where=variances != 0)


def _fai_cornelius(covariance: np.ndarray, changes: np.ndarray, contrasts: np.ndarray) -> float:
    """The denominator of the F whose mean is that of the squared t's of independent contrasts (1996)."""
    axes = np.linalg.eigh(contrasts @ covariance @ contrasts.T)[1]
    each = _satterthwaite(covariance, changes, axes.T @ contrasts)
    return float(each.min() if each.min() <= 2 else 2 + 1 / np.mean(1 / (each - 2)))


class Reference(NamedTuple):
    """The degrees of freedom of a covariance. Contrasts are rows of multipliers of its working coefficients."""

    df: float  # infinite for z, and under CR2, where each contrast has its own
    whitening: np.ndarray | None = None  # W, for which W' information W is the identity
    # For each way under CR2, clusters x rank x coefficients. A cluster's rows are orthogonal, and their cross product
    # is its part of that identity, so their squared lengths are its leverages.
    roots: tuple[np.ndarray, ...] = ()
    unseen: np.ndarray | None = None  # without CR2: c' unseen c is positive if the clusters cannot show c's variance
    # For a linear mixed model: the covariance, and how it changes with one standard error of each of the independent
    # combinations of the estimated variances.
    changes: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def varies(self) -> bool:
        """Whether the degrees of freedom depend on the contrast."""
        return bool(self.roots) or self.unseen is not None or self.changes is not None

    def each(self, contrasts: np.ndarray) -> np.ndarray:
        """For each contrast alone; NaN where the clusters cannot show its variance."""
        if self.changes is not None:
            return _satterthwaite(*self.changes, contrasts)
        df = np.full(len(contrasts), self.df)
        if self.unseen is not None:
            df[(contrasts @ self.unseen * contrasts).sum(axis=1) > 0] = nan
        for roots in self.roots:
            clusters, (n_clusters, _, n_coef) = _Clusters(roots), roots.shape
            step = _AT_ONCE // (n_clusters * max(n_clusters, n_coef)) + 1
            for start in range(0, len(df), step):
                at = slice(start, start + step)
                df[at] = np.minimum(df[at], clusters.satterthwaite(contrasts[at] @ self.whitening))
        return df

    def joint(self, contrasts: np.ndarray) -> float:
        """For independent contrasts together; NaN where the clusters cannot show the variance of some combination."""
        if self.changes is not None:
            return _fai_cornelius(*self.changes, contrasts)
        if self.unseen is not None:
            axes = np.linalg.qr(contrasts.T)[0]
            if np.linalg.eigvalsh(axes.T @ self.unseen @ axes)[-1] > 0:
                return nan
        return float(np.min([self.df, *(_Clusters(roots).wishart(contrasts @ self.whitening) for roots in self.roots)]))
