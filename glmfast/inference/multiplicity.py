"""P-values and intervals that allow for a whole family of pairwise comparisons."""

from __future__ import annotations

from typing import Literal

import numpy as np

from glmfast.fitted.reference import critical_value, two_sided
from glmfast.inference.tukey import range_quantile, range_tail

Adjustment = Literal["tukey", "bonferroni", "sidak", "holm", "fdr", "none"]


def adjusted_pvalues(ratios: np.ndarray, df: np.ndarray, n_means: int, adjust: Adjustment) -> np.ndarray:
    """Of the Wald ratios of all pairs among some means, a family to a row. One that is NaN still counts."""
    pvalues, count = two_sided(ratios, df), ratios.shape[1]
    if adjust == "none" or count == 1:
        return pvalues
    if adjust == "tukey":
        return np.clip(range_tail(np.sqrt(2) * np.abs(ratios), n_means, df), pvalues, np.minimum(count * pvalues, 1))
    if adjust == "bonferroni":
        return np.minimum(count * pvalues, 1)
    if adjust == "sidak":
        with np.errstate(divide="ignore"):
            return -np.expm1(count * np.log1p(-pvalues))
    order, ranks = (np.arange(len(pvalues))[:, None], np.argsort(pvalues)), np.arange(count)
    if adjust == "holm":
        pvalues[order] = np.maximum.accumulate((count - ranks) * pvalues[order], axis=1)
    else:
        pvalues[order] = np.fmin.accumulate((count / (ranks + 1) * pvalues[order])[:, ::-1], axis=1)[:, ::-1]
    return np.minimum(pvalues, 1)


def simultaneous_critical_values(alpha: float, df: np.ndarray, n_means: int, adjust: Adjustment) -> np.ndarray:
    """In standard errors. The stepwise methods have no intervals of their own, and take Bonferroni's."""
    count = n_means * (n_means - 1) // 2
    if adjust == "tukey" and count > 1:
        distinct, places = np.unique(df, return_inverse=True)
        return range_quantile(alpha, n_means, distinct)[places] / np.sqrt(2)
    each = alpha if adjust == "none" else -np.expm1(np.log1p(-alpha) / count) if adjust == "sidak" else alpha / count
    return np.asarray(critical_value(each, df))
