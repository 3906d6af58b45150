"""The distribution that a Wald statistic is referred to: normal, or t with the right degrees of freedom."""

from collections.abc import Iterable
from math import inf, nan
from typing import NamedTuple, overload

import numpy as np

from glmfast.fitted.cr2 import MOST_UNSEEN, ClusterFreedom, KeptFreedom

_NULL_EIGENVALUE, _SAME_DIRECTION = 1e-14, 1e-4  # of the largest eigenvalue; an angle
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


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """R, with R R' the covariance, and no column for a direction that an equation on the coefficients removes."""
    sizes = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
    variances, axes = np.linalg.eigh(covariance / sizes / sizes[:, None])
    kept = variances > len(variances) * np.finfo(float).eps * variances.max(initial=0)
    return sizes[:, None] * axes[:, kept] * np.sqrt(variances[kept])


def unseen_along(own: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """An `unseen` of a `Reference`, from a root of the part of the covariance that no residual shows."""
    return own @ own.T - MOST_UNSEEN * covariance


def unseen_by(scatters: Iterable[tuple[np.ndarray, int]], covariance: np.ndarray, least: float) -> list[np.ndarray]:
    """Any `unseen` of a `Reference`, from each way's scatter of scores and number of clusters.

    Along a combination of the coefficients that one cluster has to itself, every cluster's score is zero. So such
    combinations are the null space of the scatter, whose whitened eigenvalues are under `least`.
    """
    root, found = covariance_root(covariance), []
    for scatter, n_clusters in scatters:
        variances, axes = np.linalg.eigh(root.T @ scatter @ root)
        null = variances < max(least, _NULL_EIGENVALUE * variances[-1])
        if null.any() and np.count_nonzero(~null) < n_clusters - 1:  # or else it is just short of clusters
            found.append(axes[:, null])
    if not found:
        return []
    axes, lengths, _ = np.linalg.svd(np.hstack(found), full_matrices=False)
    return [unseen_along(root @ axes[:, lengths > _SAME_DIRECTION], covariance)]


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
    cr2: ClusterFreedom | KeptFreedom | None = None
    unseen: tuple[np.ndarray, ...] = ()  # c' unseen c is positive for one of these if no cluster shows c's variance
    # For a linear mixed model: the covariance, and how it changes with one standard error of each of the independent
    # combinations of the estimated variances.
    changes: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def varies(self) -> bool:
        """Whether the degrees of freedom depend on the contrast."""
        return self.cr2 is not None or bool(self.unseen) or self.changes is not None

    def each(self, contrasts: np.ndarray) -> np.ndarray:
        """For each contrast alone; NaN where the clusters cannot show its variance."""
        if self.changes is not None:
            return _satterthwaite(*self.changes, contrasts)
        df = np.full(len(contrasts), self.df) if self.cr2 is None else self.cr2.each(contrasts)
        for unseen in self.unseen:
            df[(contrasts @ unseen * contrasts).sum(axis=1) > 0] = nan
        return df

    def joint(self, contrasts: np.ndarray) -> float:
        """For independent contrasts together; NaN where the clusters cannot show the variance of some combination."""
        if self.changes is not None:
            return _fai_cornelius(*self.changes, contrasts)
        axes = np.linalg.qr(contrasts.T)[0]
        if any(np.linalg.eigvalsh(axes.T @ unseen @ axes)[-1] > 0 for unseen in self.unseen):
            return nan
        return self.df if self.cr2 is None else self.cr2.joint(contrasts)
