"""Preconditioned conjugate gradients, which stop on a bound for the error and not on the residual alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]  # acts on each row of a matrix
_FEW_STEPS = 100  # whose eigenvalues are not worth importing SciPy for
# On a chain of levels the least eigenvalue found is about 7 / steps**2. One that is still so low has far to fall.
_TELLING_STEPS, _HOPELESS = 20, 0.025


class Progress(NamedTuple):
    """Approximate solutions of A x = b, one to a row."""

    solutions: np.ndarray
    residuals: np.ndarray
    energies: np.ndarray  # b' A^-1 b, less the squared error in the norm of A
    done: bool = False

    @classmethod
    def from_zero(cls, targets: np.ndarray) -> Progress:
        return cls(np.zeros_like(targets), targets.copy(), np.zeros(len(targets)))


def row_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)


def _least_eigenvalue(lengths: np.ndarray, ratios: np.ndarray) -> float:
    """Of the Lanczos matrix that the steps imply. It closes in on the preconditioned matrix's from above."""
    if len(lengths) == 1:
        return float(1 / lengths[0])
    diagonal, beside = 1 / lengths, np.sqrt(ratios[:-1]) / lengths[:-1]
    diagonal[1:] += ratios[:-1] / lengths[:-1]
    if len(diagonal) <= _FEW_STEPS:
        return float(np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside, -1))[0])
    from scipy.linalg import eigvalsh_tridiagonal

    return float(eigvalsh_tridiagonal(diagonal, beside, "i", (0, 0))[0])


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    start: Progress,
    allowed: Operator,
    most_steps: int,
    impatient: bool = False,
) -> Progress:
    """Go on until each squared error is under what is `allowed` for its energy, or for `most_steps`.

    That error is at most the preconditioned residual's square over the least eigenvalue. So a weakly connected design,
    whose residuals are small long before its errors are, is not cut short. A singular A is fine if b is in its range.
    If `impatient`, it gives up as soon as that eigenvalue shows that many more steps would be needed.
    """
    solutions, residuals, energies, _ = start
    directions = precondition(residuals)
    squares, least = row_products(residuals, directions), np.ones(len(residuals))
    lengths, ratios = np.zeros((2, len(residuals), most_steps))
    active = squares > 0
    for step in range(most_steps):
        if not active.any():
            break
        products = multiply(directions)
        curvatures = row_products(directions, products)
        active &= curvatures > 0  # an indefinite information has no minimum, and the way so far is still downhill
        length = np.divide(squares, curvatures, out=lengths[:, step], where=active)
        solutions += length[:, None] * directions
        residuals -= length[:, None] * products
        energies += length * squares
        preconditioned = precondition(residuals)
        earlier, squares = squares, np.maximum(row_products(residuals, preconditioned), 0)
        directions *= np.divide(squares, earlier, out=ratios[:, step], where=active)[:, None]
        directions += preconditioned
        limits = allowed(energies)
        for k in np.flatnonzero(active & (squares <= least * limits)):
            least[k] = min(least[k], _least_eigenvalue(lengths[k, : step + 1], ratios[k, : step + 1]))
        active &= squares > np.maximum(least, 0) * limits
        if impatient and step + 1 == _TELLING_STEPS and active.any():
            k = active.argmax()
            if _least_eigenvalue(lengths[k, : step + 1], ratios[k, : step + 1]) < _HOPELESS:
                break
    return Progress(solutions, residuals, energies, not active.any())
