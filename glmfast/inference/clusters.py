"""The scatter of the scores when they are first summed within clusters."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import partial, reduce
from itertools import combinations
from math import ceil
from typing import Any, NamedTuple, cast

import numpy as np

from glmfast._native import rows
from glmfast.base.threads import reduce_in_order
from glmfast.data.chunk import Chunk, weighted
from glmfast.families.base import Terms
from glmfast.fitted.cr2 import ClusterFreedom
from glmfast.fitted.record import Fitted
from glmfast.inference.cr2 import Moments, cluster_moments, members_of, reduced_bias, whitening_of
from glmfast.inference.ids import cells_of, cluster_codes, intersection, ways_of

_IN_CACHE, _SUMS_AT_ONCE = 1 << 16, 1 << 21  # numbers
_MOST_PASSES = 16
_Scatter = tuple[np.ndarray, int]  # with the number of clusters


class Clustering(NamedTuple):
    """The middle of a clustered sandwich, with what its tests and its bootstrap need."""

    scatter: np.ndarray
    names: tuple[str | None, ...]  # this and the next two have an entry for each way
    counts: tuple[int, ...]
    codes: tuple[np.ndarray, ...]  # of each row; none for rows that are not in memory
    cr2: ClusterFreedom | None
    unadjusted: tuple[_Scatter, ...]  # of the ways that have no CR2


def _scores(chunk: Chunk, terms: Terms) -> np.ndarray:
    return weighted(weighted(terms.score, chunk.weights), chunk.freq_weights)


def _working_weights(chunk: Chunk, terms: Terms) -> np.ndarray:
    return weighted(weighted(terms.expected, chunk.weights), chunk.freq_weights)


def _information(fit: Fitted, chunk: Chunk) -> np.ndarray:
    """At the fitted coefficients. The fit's own can be from before its last step, which would hide a leverage of 1."""
    weights = _working_weights(chunk, fit.row_terms(chunk)[1])
    return rows.Rows(chunk.design, fit.estimate.covariance.basis).accumulate(None, weights)[1]


def smoothing_ridge(fit: Fitted) -> np.ndarray | float:
    """What the penalties of any smooths add to the information, in the basis of the covariance."""
    if fit.estimate.smoothing is None:
        return 0.0
    basis, matrix = fit.estimate.covariance
    to_user = basis.to_user(np.eye(len(matrix)))
    return to_user * fit.estimate.smoothing.ridge @ to_user.T


def _group_moments(fit: Fitted, chunk: Chunk, codes: np.ndarray, n_groups: int) -> np.ndarray:
    """A line for each group: its score, and then its information."""
    terms, basis = fit.row_terms(chunk)[1], fit.estimate.covariance.basis
    of_members = partial(cluster_moments, chunk.design, basis, _scores(chunk, terms), _working_weights(chunk, terms))
    lines = [np.vstack(of_members(members)).ravel() for members in members_of(codes)]
    return np.reshape(lines, (n_groups, len(basis.columns) * (len(basis.columns) + 1)))


def _group_sums(fit: Fitted, chunk: Chunk, codes: np.ndarray, n_groups: int) -> np.ndarray:
    return fit.score_sums(chunk, fit.row_scores(chunk)[0], codes, n_groups)


def _groupings(ways: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """Each way alone, and then each combination of them."""
    return [chosen for size in range(1, len(ways) + 1) for chosen in combinations(ways, size)]


class _HeldScores:
    """The scores of rows in memory."""

    def __init__(self, fit: Fitted, ways: tuple[Any, ...]) -> None:
        self.codes = tuple(cluster_codes(fit, way) for way in ways)
        self.source, self.threads = fit.require_training().source, fit.threads
        self.fit = fit.without_rows()
        self.values = np.empty((*fit.row_scores(self.source.sample.cut(0, 1))[0].shape[:-1], self.source.n_rows))
        self.basis = self.fit.estimate.covariance.basis
        self.n_coef = len(self.basis.columns)
        fit.check_unchanged(self.source.reduce(self._fill))

    def _fill(self, chunk: Chunk) -> float:
        self.values[..., chunk.positions], deviance = self.fit.row_scores(chunk)
        return deviance

    def _sums(self, codes: np.ndarray, count: int) -> np.ndarray:
        """For the clusters 0 to `count`. Each chunk has sums of its own only if they are few."""

        def part(chunk: Chunk) -> np.ndarray:
            at = chunk.positions
            return self.fit.score_sums(chunk, self.values[..., at], codes[at], count)

        return self.source.reduce(part) if count * self.n_coef <= _IN_CACHE else part(self.source.sample)

    def _lone_scatter(self, lone: np.ndarray, chunk: Chunk) -> np.ndarray:
        at = chunk.positions
        return self.fit.score_scatter(chunk, self.values[..., at], lone[at])

    def _range_scatter(self, codes: np.ndarray, count: int, first: int) -> np.ndarray:
        sums = self._sums(codes - first if first else codes, count)
        return sums.T @ sums

    def one_way(self, codes: np.ndarray) -> _Scatter:
        """Sums are held for a bounded range of clusters at a time, and for lone rows only if those are few."""
        sizes = np.bincount(codes + 1)
        sizes[0] = 0  # the absent rows
        scatter, count, shared = np.zeros((self.n_coef, self.n_coef)), len(sizes) - 1, sizes > 1
        if count * self.n_coef > _IN_CACHE and np.count_nonzero(shared) < 0.6 * count:
            if (lone := sizes == 1).any():
                scatter += self.source.reduce(partial(self._lone_scatter, lone[codes + 1]))
            codes, count = np.where(shared, np.cumsum(shared) - 1, -1)[codes + 1], int(np.count_nonzero(shared))
        if count:
            pairs = ceil(count * self.n_coef / (2 * _SUMS_AT_ONCE))  # of passes, so that two threads have work
            step = count if count * self.n_coef <= 2 * _IN_CACHE else ceil(count / min(2 * pairs, _MOST_PASSES))
            task = partial(self._range_scatter, codes, step)
            scatter += reduce_in_order(task, range(0, count, step), operator.add, self.threads)
        return scatter, int(np.count_nonzero(sizes))

    def two_way(self, first: np.ndarray, second: np.ndarray) -> list[_Scatter]:
        """For each way, and then for their intersection."""
        shape = int(first.max()) + 1, int(second.max()) + 1
        cells, n_cells = cells_of(first, second), shape[0] * shape[1]
        if n_cells * self.n_coef > _SUMS_AT_ONCE:
            return [self.one_way(codes) for codes in (first, second, intersection(first, second))]
        sums = self._sums(cells, n_cells)  # one pass serves all three
        used = np.bincount(cells + 1, minlength=n_cells + 1)[1:].reshape(shape) > 0
        grid = sums.reshape(*shape, self.n_coef)
        ways = (grid.sum(axis=1), used.any(axis=1)), (grid.sum(axis=0), used.any(axis=0)), (sums, used)
        return [(totals.T @ totals, int(filled.sum())) for totals, filled in ways]

    def scatters(self) -> list[_Scatter]:
        """For each of the `_groupings`."""
        if len(self.codes) == 2:
            return self.two_way(*self.codes)
        return [self.one_way(reduce(intersection, chosen)) for chosen in _groupings(self.codes)]

    def moments(self, grouping: int) -> Iterator[Moments]:
        """Of each cluster, in one of the groupings that `scatters` lists."""
        codes = reduce(intersection, _groupings(self.codes)[grouping])
        weights = self.source.map_rows(lambda chunk: _working_weights(chunk, self.fit.row_terms(chunk)[1]))
        for members in filter(len, members_of(codes)):
            yield cluster_moments(self.source.sample.design, self.basis, self.values, weights, members)


class _StreamedScores:
    """The same for rows that are streamed or distributed, with a pass for each grouping."""

    codes: tuple[np.ndarray, ...] = ()

    def __init__(self, fit: Fitted, ways: tuple[Any, ...]) -> None:
        from glmfast.streams.source import StreamSource

        self.source = cast(StreamSource, fit.checked_rows())
        self.fit, self.groupings = fit.without_rows(), _groupings(ways)

    def scatters(self) -> list[_Scatter]:
        totals = (self.source.sum_by_group(by, partial(_group_sums, self.fit)) for by in self.groupings)
        return [(sums.T @ sums, len(sums)) for sums in totals]

    def moments(self, grouping: int) -> Iterator[Moments]:
        for line in self.source.sum_by_group(self.groupings[grouping], partial(_group_moments, self.fit)):
            stacked = line.reshape(-1, len(self.fit.estimate.covariance.matrix))
            yield stacked[0], stacked[1:]


def cluster_scores(fit: Fitted, cluster: Any, reduce_bias_below: float) -> Clustering:
    """The ways' scatters, with their intersections' taken off and added by turns (Cameron, Gelbach and Miller, 2011).

    A grouping into G clusters has CR2 if G is under `reduce_bias_below`, and otherwise the factor G / (G - 1).
    """
    names, ways = zip(*ways_of(cluster), strict=True)
    fit.require_training().labels.check(
        {"cluster": ways[0]} if len(ways) == 1 else {f"cluster[{k}]": way for k, way in enumerate(ways)}
    )
    scores: _HeldScores | _StreamedScores
    scores = _StreamedScores(fit, ways) if fit.require_training().source.lazy else _HeldScores(fit, ways)
    plain, counts = zip(*scores.scatters(), strict=True)
    if min(counts) < 2:
        raise ValueError("cluster puts every row in one cluster. Clustered errors need at least two, and better many.")
    scatters = [scatter * (count / (count - 1)) for scatter, count in zip(plain, counts, strict=True)]
    cr2 = None
    if few := [grouping for grouping, count in enumerate(counts) if count < reduce_bias_below]:
        information = scores.source.reduce(partial(_information, scores.fit)) + smoothing_ridge(fit)
        whitening = whitening_of(information)
        if fit.estimate.n_equations:  # keep to the directions that they leave free
            whitening = fit.estimate.covariance.matrix @ information @ whitening
        adjusted = {}
        for grouping in few:
            scatters[grouping], adjusted[grouping] = reduced_bias(scores.moments(grouping), information, whitening)
        cr2 = ClusterFreedom(whitening, tuple(adjusted[grouping] for grouping in few if grouping < len(ways)))
    signs = [1 if len(chosen) % 2 else -1 for chosen in _groupings(ways)]
    total = reduce(operator.add, map(operator.mul, signs, scatters))
    unadjusted = tuple((plain[way], counts[way]) for way in range(len(ways)) if way not in few)
    return Clustering(total, names, counts[: len(ways)], scores.codes, cr2, unadjusted)
