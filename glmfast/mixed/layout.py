"""Where each random effect stands in one vector, and each block of Z'WZ in another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from glmfast.base.errors import listing
from glmfast.data.chunk import Chunk
from glmfast.data.groups import Grouping, Groups
from glmfast.data.source import Source

_LEAST_RESIDUAL = 1e-10  # a column with less of its length left, after the earlier ones, depends on them


class RandomFactor(NamedTuple):
    """A grouping factor, with the effects of all the terms that name it.

    Its columns are whitened, so that the units and the centre of a covariate change nothing.
    """

    name: str
    terms: tuple[int, ...]  # positions among the model's groupings
    columns: tuple[str, ...]
    n_levels: int
    whitening: np.ndarray  # the working columns are the user's times this, and the user's effects this times ours
    free: np.ndarray  # a mask of the entries of the covariance's Cholesky factor that are estimated
    first: int  # its place in a vector of effects

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def stop(self) -> int:
        return self.first + self.width * self.n_levels

    def part(self, effects: np.ndarray) -> np.ndarray:
        """A view of its share of a vector of effects, as columns x levels. Any earlier axes are kept."""
        return effects[..., self.first : self.stop].reshape(*effects.shape[:-1], self.width, self.n_levels)

    def codes(self, chunk: Chunk) -> np.ndarray:
        return chunk.design.groups[self.terms[0]].codes

    def values(self, chunk: Chunk) -> list[np.ndarray | None]:
        """Each working column in these rows, or None for an intercept alone."""
        groups = [chunk.design.groups[term] for term in self.terms]
        if len(groups) == 1 and groups[0].values is None:
            return [None]
        values = np.hstack([columns_of(each) for each in groups])
        return [np.einsum("ij,j->i", values, column) for column in self.whitening.T]


class Pair(NamedTuple):
    """The blocks of Z'WZ between two factors, or within one: a block for each pair of levels that share a row."""

    left: int
    right: int
    shape: tuple[int, int, int]  # the two widths, and the number of blocks
    first: int

    def part(self, gram: np.ndarray) -> np.ndarray:
        """A view of its share of the entries of Z'WZ."""
        height, width, count = self.shape
        return gram[self.first : self.first + height * width * count].reshape(self.shape)


class Meeting(NamedTuple):
    """The pairs of levels of two factors that share a row, in ascending order."""

    codes: np.ndarray  # each row's pair
    left: np.ndarray
    right: np.ndarray


class Layout(NamedTuple):
    """The factors, the one with most effects first, and their pairs: each with itself, and then those that meet."""

    factors: tuple[RandomFactor, ...]
    pairs: tuple[Pair, ...]
    meetings: tuple[Meeting, ...]
    n_effects: int
    n_entries: int

    @property
    def scalar(self) -> bool:
        """Whether each row has a single effect."""
        return len(self.factors) == 1 and self.factors[0].width == 1

    def of_levels(self, n_levels: int) -> Layout:
        """The layout of some of a lone factor's levels."""
        factor = self.factors[0]._replace(n_levels=n_levels)
        pair = Pair(0, 0, (factor.width, factor.width, n_levels), 0)
        return Layout((factor,), (pair,), (), factor.stop, factor.width * factor.stop)


def columns_of(groups: Groups) -> np.ndarray:
    """What each row's effects multiply."""
    return np.ones((len(groups.codes), 1)) if groups.values is None else groups.values


def _triangle(term: int, chunk: Chunk) -> np.ndarray:
    values, present = columns_of(chunk.design.groups[term]), chunk.present
    return np.asarray(np.linalg.qr(values if present is None else values[present], "r"))


def _joined_triangles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(np.vstack([first, second]), "r"))


def _whitening(source: Source, term: int, grouping: Grouping) -> np.ndarray:
    """It leaves the columns orthonormal, or if their effects are independent, only of equal length."""
    if source.sample.design.groups[term].values is None:
        return np.ones((1, 1))
    found, width = source.reduce(partial(_triangle, term), _joined_triangles), len(grouping.columns)
    triangle = np.vstack([found, np.zeros((width - len(found), width))]) / np.sqrt(source.n_rows)
    lengths = np.linalg.norm(triangle, axis=0)
    if not np.isfinite(lengths).all():
        name = grouping.columns[np.isfinite(lengths).argmin()]
        raise ValueError(f"Covariates must be finite, but {name} is not. Drop such rows, or fill them in.")
    if not grouping.correlated:
        triangle = np.diag(lengths)
    if (dependent := np.abs(triangle.diagonal()) <= _LEAST_RESIDUAL * lengths).any():
        raise ValueError(
            f"The random effects of {grouping.name} cannot be told apart: {grouping.columns[dependent.argmax()]} is "
            "zero, or a combination of the columns before it. Leave it out of that term."
        )
    return np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])


def _factor(source: Source, groupings: Sequence[Grouping], name: str) -> RandomFactor:
    terms = tuple(k for k, grouping in enumerate(groupings) if grouping.name == name)
    columns = tuple(column for term in terms for column in groupings[term].columns)
    if repeated := sorted({column for column in columns if columns.count(column) > 1}):
        raise ValueError(
            f"{name} has more than one random effect of {listing(repeated)}. Write it once; a term such as (0 + x | g) "
            "has no intercept."
        )
    whitening, free, first = np.zeros((len(columns),) * 2), np.zeros((len(columns),) * 2, bool), 0
    for term in terms:
        grouping = groupings[term]
        own = slice(first, first := first + len(grouping.columns))
        whitening[own, own] = _whitening(source, term, grouping)
        free[own, own] = (np.tri if grouping.correlated else np.eye)(len(grouping.columns))
    return RandomFactor(name, terms, columns, len(groupings[terms[0]].levels), whitening, free, 0)


def _meeting(chunk: Chunk, left: RandomFactor, right: RandomFactor) -> Meeting:
    cells, codes = np.unique(left.codes(chunk) * np.int64(right.n_levels) + right.codes(chunk), return_inverse=True)
    return Meeting(codes.astype(np.int32), *np.divmod(cells, right.n_levels))


def lay_out(source: Source, groupings: Sequence[Grouping]) -> Layout:
    """The layout of a model's random effects. Rows that are read in parts may have only one factor."""
    found = [_factor(source, groupings, name) for name in dict.fromkeys(grouping.name for grouping in groupings)]
    if source.lazy and len(found) > 1:
        raise ValueError(
            f"A table that is read in parts can have random effects of one factor, not of {len(found)}: "
            f"{listing([factor.name for factor in found])}. Load the columns that the model reads into memory."
        )
    factors: list[RandomFactor] = []
    for factor in sorted(found, key=lambda factor: -factor.stop):
        factors.append(factor._replace(first=factors[-1].stop if factors else 0))
    crossed = list(combinations(range(len(factors)), 2))
    meetings = tuple(_meeting(source.sample, factors[left], factors[right]) for left, right in crossed)
    counts = [factor.n_levels for factor in factors] + [len(meeting.left) for meeting in meetings]
    pairs, n_entries = [], 0
    for (left, right), count in zip([(k, k) for k in range(len(factors))] + crossed, counts, strict=True):
        pairs.append(Pair(left, right, (factors[left].width, factors[right].width, count), n_entries))
        n_entries += factors[left].width * factors[right].width * count
    return Layout(tuple(factors), tuple(pairs), meetings, factors[-1].stop, n_entries)
