"""Cubics through a few nodes. SciPy's take four times as long at this size, and a quarter of a second to import."""

from __future__ import annotations

import numpy as np


def spline_slopes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the slopes at four or more nodes of the cubic spline whose first and last two pieces are each one."""
    widths, n = x[1:] - x[:-1], len(x)
    chords, inner = (y[1:] - y[:-1]) / widths, np.arange(1, n - 1)
    before, after = widths[:-1], widths[1:]
    matrix, right = np.zeros((n, n)), np.empty(n)
    matrix[inner, inner - 1], matrix[inner, inner], matrix[inner, inner + 1] = after, 2 * (before + after), before
    right[inner] = 3 * (after * chords[:-1] + before * chords[1:])
    for end, next_in in (0, 1), (-1, -2):
        outer, other = widths[end], widths[next_in]
        matrix[end, end], matrix[end, next_in] = other, outer + other
        right[end] = ((3 * outer + 2 * other) * other * chords[end] + outer**2 * chords[next_in]) / (outer + other)
    return np.linalg.solve(matrix, right)


def akima_slopes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return Akima's slopes, which follow the straighter side of each node, so that a cliff does not spread."""
    chords = (y[1:] - y[:-1]) / (x[1:] - x[:-1])
    first, last = chords[0] - chords[1], chords[-1] - chords[-2]
    chords = np.concatenate([chords[0] + [2 * first, first], chords, chords[-1] + [last, 2 * last]])
    bends = np.abs(chords[1:] - chords[:-1])
    bends += 1e-12 * bends.max() + 1e-300  # two straight sides count alike
    return (bends[2:] * chords[1:-2] + bends[:-2] * chords[2:-1]) / (bends[2:] + bends[:-2])


def hermite(x: np.ndarray, y: np.ndarray, slopes: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Evaluate the cubics that have these values and slopes at the nodes. The two at the ends go on beyond them."""
    k = x[1:-1].searchsorted(at)
    width, rise = (x[1:] - x[:-1])[k], (y[1:] - y[:-1])[k]
    u = (at - x[k]) / width
    return y[k] + u * (rise + (1 - u) * ((1 - u) * (slopes[k] * width - rise) - u * (slopes[k + 1] * width - rise)))
