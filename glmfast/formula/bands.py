"""``cut``: a number as a factor of bands, with R's ends and labels."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from glmfast.data.design import MAX_COLUMNS

_LEAST_DIGITS, _MOST_DIGITS = 3, 17  # of a break in a label; the second tells any two numbers apart
_WIDENING = 1e-3  # of the range, at each end, so that equal bands hold the extreme values


def _equal_bands(low: float, high: float, count: int) -> np.ndarray:
    if not 2 <= count <= MAX_COLUMNS or low == high:
        raise ValueError(f"a number of bands must be from 2 to {MAX_COLUMNS:,}, and the values must not all be equal")
    breaks = np.linspace(low, high, count + 1)
    breaks[[0, -1]] += _WIDENING * (high - low) * np.array([-1, 1])
    return breaks


def _checked_breaks(breaks: Any, x: np.ndarray) -> list[float]:
    if isinstance(breaks, Integral):
        return _equal_bands(x.min(), x.max(), int(breaks)).tolist()
    ends = np.sort(np.asarray(breaks, float), axis=None)
    if len(ends) < 2 or not (ends[1:] > ends[:-1]).all():
        raise ValueError("breaks must be a whole number of bands, or two or more different numbers: [0, 25, inf]")
    return ends.tolist()


def _short(value: float, digits: int) -> str:
    """Unlike in R, the whole part is never rounded: 12345 stays so, and is not 1.23e+04."""
    if np.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e15 else f"{value + 0.0:.{digits}g}"


def band_labels(breaks: Sequence[float], right: bool = True, include_lowest: bool = False) -> list[str]:
    """Such as (0,25], with the fewest digits that tell the breaks apart."""
    spellings = ([_short(value, digits) for value in breaks] for digits in range(_LEAST_DIGITS, _MOST_DIGITS + 1))
    ends = next(texts for texts in spellings if len(set(texts)) == len(texts))
    labels = list(map(("({},{}]" if right else "[{},{})").format, ends, ends[1:]))
    if include_lowest:
        outer = 0 if right else -1
        labels[outer] = f"[{labels[outer][1:-1]}]"
    return labels


def cut(
    x: np.ndarray,
    breaks: Any,
    labels: Sequence[Any] | None = None,
    *,
    right: bool = True,
    include_lowest: bool = False,
    _state: dict[str, Any],
) -> pd.Categorical:
    """The band of each value, or a missing one outside the breaks.

    A band holds its upper end, or without `right` its lower. `include_lowest` closes the one end that is left open.
    """
    if not _state:
        _state["breaks"] = _checked_breaks(breaks, x)
    ends = _state["breaks"]
    n_bands = len(ends) - 1
    names = band_labels(ends, right, include_lowest) if labels is None else labels
    if not isinstance(names, list | tuple | np.ndarray) or not len(names) == len(set(names)) == n_bands:
        raise ValueError(f"labels must be a list of {n_bands} different names, one for each band")
    codes = np.searchsorted(ends, x, "left" if right else "right") - 1
    if include_lowest:
        codes[x == ends[0 if right else -1]] = 0 if right else n_bands - 1
    codes[codes == n_bands] = -1
    return pd.Categorical.from_codes(codes, names, ordered=True, validate=False)
