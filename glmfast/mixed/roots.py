"""The parameters of the random effects' covariances: the free entries of a Cholesky factor for each factor.

An entry is ``unit * sinh(t)``, where the unit is the standard error that a typical level's own rows leave its effect
with. So zero is an ordinary point, and a large variance is searched for on the log scale.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmfast.mixed.batch import LevelSums
from glmfast.mixed.kernel import algebra
from glmfast.mixed.layout import Layout

# A diagonal entry here stands for zero. Its square is lost beside the rows' own scatter, yet the factor has an inverse.
ZERO = 1e-5
FURTHEST = 20.0  # in t: beyond it the rows' own scatter is lost to rounding
_LEAST_START = 0.4  # in t: at zero the slope is nil, whatever the data


class Roots(NamedTuple):
    """The Cholesky factor L of each factor's covariance, with its inverse."""

    matrices: list[np.ndarray]
    inverses: list[np.ndarray]
    slopes: np.ndarray  # of each free entry in its parameter


class RootParameters:
    """The way from parameters to `Roots`, and back for derivatives.

    A criterion's derivatives come as *moments*: for each factor, L' times the derivative in L.
    """

    def __init__(self, layout: Layout, sums: LevelSums, dispersion: float) -> None:
        """The sums are those of the fit without effects. The dispersion is that within levels."""
        self.layout, self.places = layout, [np.nonzero(factor.free) for factor in layout.factors]
        self.size = sum(len(rows) for rows, _ in self.places)
        stops = np.cumsum([len(rows) for rows, _ in self.places])
        self.slices = [slice(stop - len(rows), stop) for stop, (rows, _) in zip(stops, self.places, strict=True)]
        self.diagonal = np.concatenate([rows == columns for rows, columns in self.places])
        # The standard deviations of a factor with independent effects, whose columns are not orthogonal.
        independent = [len(factor.terms) > 1 or factor.free.sum() == factor.width > 1 for factor in layout.factors]
        self.independent = self.diagonal & np.repeat(independent, np.diff(stops, prepend=0))
        self.lower, self.upper = np.where(self.diagonal, ZERO, -FURTHEST), np.full(self.size, FURTHEST)
        information, units, spreads = algebra.diagonal(layout, sums.gram), [], []
        for factor, (rows, _) in zip(layout.factors, self.places, strict=True):
            own = factor.part(information)
            units.append(np.sqrt(dispersion / own.mean(axis=1))[rows])
            spreads.append(np.sqrt(explained(factor.part(sums.score), own) / (dispersion * factor.n_levels))[rows])
        self.units = np.concatenate(units)
        self.start = np.arccosh(np.maximum(np.concatenate(spreads), np.cosh(_LEAST_START))) * self.diagonal

    def roots(self, position: np.ndarray) -> Roots:
        entries, matrices = self.units * np.sinh(position), []
        for factor, place, own in zip(self.layout.factors, self.places, self.slices, strict=True):
            matrices.append(np.zeros(factor.free.shape))
            matrices[-1][place] = entries[own]
        inverses = [matrix.copy() for matrix in matrices]
        for inverse in inverses:
            algebra.invert(inverse)
        return Roots(matrices, inverses, self.units * np.cosh(position))

    def covariances(self, position: np.ndarray) -> list[np.ndarray]:
        """Each factor's covariance in the user's own columns, with an entry that stands for zero taken as zero."""
        roots = [
            factor.whitening @ np.where(factor.free, matrix, 0.0)
            for factor, matrix in zip(self.layout.factors, self.exact_matrices(position), strict=True)
        ]
        return [root @ root.T for root in roots]

    def exact_matrices(self, position: np.ndarray) -> list[np.ndarray]:
        """The Cholesky factors, without what only stands for zero or lies under it."""
        matrices = self.roots(position).matrices
        for matrix, place, own in zip(matrices, self.places, self.slices, strict=True):
            matrix[place] *= np.abs(position[own]) > ZERO
        return matrices

    def gradient(self, roots: Roots, moments: Sequence[np.ndarray]) -> np.ndarray:
        each = zip(roots.inverses, moments, self.places, strict=True)
        return np.concatenate([(inverse.T @ moment)[place] for inverse, moment, place in each]) * roots.slopes

    def directions(self, roots: Roots, modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E u and (E + E') u for each free entry, where E is L^-1 times the derivative of L in it."""
        moved, both = np.zeros((2, self.size, len(modes)))
        for factor, inverse, place, own in zip(
            self.layout.factors, roots.inverses, self.places, self.slices, strict=True
        ):
            for k, (i, j) in enumerate(zip(*place, strict=True), own.start):
                column = inverse[:, i]
                factor.part(moved)[k] = factor.part(both)[k] = column[:, None] * factor.part(modes)[j]
                factor.part(both)[k, j] += np.einsum("i,in->n", column, factor.part(modes))
        return moved, both

    def bend(self, roots: Roots, moments: Sequence[np.ndarray]) -> np.ndarray:
        """The information that comes of the covariance being a square, where positive. At zero there is no other."""
        information = np.zeros((self.size, self.size))
        for inverse, moment, (rows, columns), own in zip(
            roots.inverses, moments, self.places, self.slices, strict=True
        ):
            falls, axes = np.linalg.eigh(-inverse.T @ moment @ inverse)
            information[own, own] = (axes[rows] * np.maximum(falls, 0)) @ axes[rows].T * (columns[:, None] == columns)
        return information * roots.slopes * roots.slopes[:, None]

    def mirrored(self, position: np.ndarray) -> np.ndarray:
        """The same covariances, with the sign changed of each column of a factor whose diagonal entry is zero.

        From there a climb can reach the correlations of the other sign.
        """
        other = position.copy()
        for (rows, columns), own in zip(self.places, self.slices, strict=True):
            empty = columns[(rows == columns) & (position[own] == ZERO)]
            other[own][np.isin(columns, empty) & (rows != columns) & (np.abs(position[own]) > ZERO)] *= -1
        return other


def explained(scores: np.ndarray, information: np.ndarray) -> np.ndarray:
    """For each column of a factor, about how far the deviance would fall if every level had its own coefficient."""
    return np.divide(scores**2, information, out=np.zeros(scores.shape), where=information > 0).sum(axis=1)
