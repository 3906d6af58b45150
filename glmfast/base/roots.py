"""The roots of many rising functions at once."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan, sqrt

import numpy as np

Rising = Callable[[np.ndarray, np.ndarray], np.ndarray | tuple[np.ndarray, np.ndarray]]

_MOST_STEPS = 200  # enough to double out to a far root, and then halve the bracket down to rounding
_ROUNDING = 1e-15  # a move this small, relative to 1 + |x|, changes nothing


def rising_roots(
    function: Rising,
    start: np.ndarray,
    step: np.ndarray | float,
    *,
    tolerance: float,
    value_tolerance: float = inf,
    limits: tuple[np.ndarray | float, np.ndarray | float] = (-inf, inf),
    first_slope: float = nan,
) -> np.ndarray:
    """Find where each row's function rises through zero, by Newton's method or secants, kept inside a bracket.

    Parameters
    ----------
    function : callable
        ``function(x, rows)`` gets the points and positions of the rows that are still going. It returns their values,
        or a tuple of their values and slopes. A NaN value counts as past the root.
    start : ndarray
        Each row's first point, on a scale where 1 is not negligible, such as a logarithm.
    step : ndarray or float
        The longest first move. It doubles with each move until the root is bracketed.
    tolerance, value_tolerance : float
        A row is done once its move is within the first and its value within the second. That move is still made.
    limits : (lower, upper)
        No point outside them is tried. A row whose root lies beyond one ends on it.
    first_slope : float, optional
        A guess that aims the first move, for a function that gives no slopes.
    """
    roots, rows = np.array(start, float), np.arange(len(start))
    x, longest, lower, upper = np.broadcast_arrays(roots.copy(), step, *limits)
    low, high, last_move, older_move, last_value = np.full((5, len(x)), [[-inf], [inf], [inf], [inf], [nan]])
    for count in range(_MOST_STEPS):
        if not len(rows):
            break
        found = function(x, rows)
        with np.errstate(all="ignore"):
            if isinstance(found, tuple):
                (value, slope), trusted = found, np.True_
            else:  # a long chord can be far steeper than the function is here, and pass for convergence
                value, trusted = found, np.abs(last_move) < sqrt(tolerance)
                slope = (value - last_value) / last_move if count else np.full(len(x), first_slope)
            below, move = value < 0, np.where(value == 0, 0.0, -value / slope)
            low, high = np.where(below, x, low), np.where(below, high, x)
            near, bracketed = np.abs(value) <= value_tolerance, high - low < inf
            close = (value == 0) | (near & trusted & (np.abs(move) < tolerance))
            # Failing a move that closes in, halve the bracket, or go ever further in search of one.
            allowed = np.minimum(np.abs(older_move) / 2, np.where(bracketed, inf, longest))
            sound = (low < x + move) & (x + move < high) & (np.abs(move) < allowed)
            fallback = np.where(bracketed, (low + high) / 2 - x, np.where(below, longest, -longest))
        roots[rows] = moved_to = np.clip(x + np.where(sound | close, move, fallback), lower, upper)
        move = moved_to - x
        done = close | (near & (high - low < tolerance))
        going = np.flatnonzero(~done & (np.abs(move) > _ROUNDING * (1 + np.abs(x))))
        state = rows, moved_to, low, high, lower, upper, 2 * longest, move, last_move, value
        rows, x, low, high, lower, upper, longest, last_move, older_move, last_value = (each[going] for each in state)
    return roots
