"""P-values and intervals that allow for a whole family of pairwise comparisons."""

from __future__ import annotations

from typing import Literal

import numpy as np

from glmfast.fitted.reference import critical_value, two_sided

Adjustment = Literal["tukey", "bonferroni", "sidak", "holm", "fdr", "none"]


def adjusted_pvalues(ratios: np.ndarray, df: np.ndarray, n_means: int, adjust: Adjustment) -> np.ndarray:
    """Of the Wald ratios of all pairs among some means. One that is NaN still counts in the family."""
    pvalues, count = two_sided(ratios, df), len(ratios)
    if adjust == "none" or count == 1:
        return pvalues
    if adjust == "tukey":
        from scipy.stats import studentized_range

        tails = studentized_range.sf(np.sqrt(2) * np.abs(ratios), n_means, df)
        return np.clip(tails, pvalues, count * pvalues)  # the integral has no digits left in the far tail
    if adjust == "bonferroni":
        return np.minimum(count * pvalues, 1)
    if adjust == "sidak":
        with np.errstate(divide="ignore"):
            return -np.expm1(count * np.log1p(-pvalues))
    order, ranks = np.argsort(pvalues), np.arange(count)
    if adjust == "holm":
        pvalues[order] = np.maximum.accumulate((count - ranks) * pvalues[order])
    else:
        pvalues[order] = np.fmin.accumulate((count / (ranks + 1) * pvalues[order])[::-1])[::-1]
    return np.minimum(pvalues, 1)


def simultaneous_critical_values(alpha: float, df: np.ndarray, n_means: int, adjust: Adjustment) -> np.ndarray:
    """In standard errors. The stepwise methods have no intervals of their own, and take Bonferroni's."""
    count = len(df)
    if adjust == "tukey" and count > 1:
        from scipy.stats import studentized_range

        distinct, places = np.unique(df, return_inverse=True)
        return studentized_range.isf(alpha, n_means, distinct)[places] / np.sqrt(2)
    each = alpha if adjust == "none" else -np.expm1(np.log1p(-alpha) / count) if adjust == "sidak" else alpha / count
    return np.asarray(critical_value(each, df))
