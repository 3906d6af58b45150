"""The passes over the rows. Each gives sums by level, which add up whatever the order and the place of the rows."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import Total, Want
from glmfast.base.threads import reduce_in_order
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Result, Source, add_fields
from glmfast.effects.slopes import observed_slopes
from glmfast.effects.taking import chunk_at
from glmfast.engine.sums import Request, python_terms
from glmfast.families.base import Family
from glmfast.mixed.kernel import kernel
from glmfast.mixed.layout import Layout

_LEAST_ROWS = 20_000  # in a batch, to be worth waking a thread
_MOST_ROWS = 1_500_000  # which bounds a task's temporaries, and the wait for Ctrl-C
_SORTED_ROWS = 50_000  # in a batch that has levels of its own, whose derivatives then stay in cache
_ROWS_PER_SUM = 2  # each batch has sums of its own for every level, which must cost less than its rows do

RowScores = Callable[["Batch"], np.ndarray]


class Point(NamedTuple):
    """All that decides the rows' likelihood, but for a dispersion that only scales it."""

    family: Family
    coef: np.ndarray  # working coefficients
    effects: np.ndarray


def _merged_totals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return rows.merge_sums(first, second, 0)


class LevelSums(NamedTuple):
    """What a sweep gives, at a dispersion of 1."""

    totals: np.ndarray  # numbered by `Total`
    score: np.ndarray  # Z' score
    gram: np.ndarray  # the entries of Z'WZ; of a factor's own blocks, the lower triangle

    def merge(self, other: LevelSums) -> LevelSums:
        score, gram = (np.add(own, more, out=more) for own, more in zip(self[1:], other[1:], strict=True))
        return LevelSums(_merged_totals(self.totals, other.totals), score, gram)


class Batch:
    """Some rows, which keep their derivatives at the last point swept. Use one in one thread at a time.

    With `levels`, it has all the rows of those levels of a lone factor, in order. Its layout, its codes and its sums
    are then of those levels alone.
    """

    def __init__(self, layout: Layout, basis: Basis, chunk: Chunk, levels: slice | None = None) -> None:
        self.n_levels, self.levels = layout.factors[0].n_levels, levels
        if levels is not None:
            layout = layout.of_levels(levels.stop - levels.start)
        self.chunk, self.layout, self.basis = chunk, layout, basis
        self.fixed_design = rows.Rows(chunk.design, basis, chunk)
        self.values = [factor.values(chunk) for factor in layout.factors]
        codes = [factor.codes(chunk) for factor in layout.factors]
        entries = [
            (own, factor.first + j * factor.n_levels, column, None)
            for factor, own, columns in zip(layout.factors, codes, self.values, strict=True)
            for j, column in enumerate(columns)
        ]
        codes += [meeting.codes[chunk.positions] for meeting in layout.meetings]
        products = [
            (own, pair.first + (i * pair.shape[1] + j) * pair.shape[2], left, right)
            for pair, own in zip(layout.pairs, codes, strict=True)
            for i, left in enumerate(self.values[pair.left])
            for j, right in enumerate(self.values[pair.right])
            if j <= i or pair.left != pair.right
        ]
        self.design, self.pairs = (
            kernel.Incidence(entries, layout.n_effects),
            kernel.Incidence(products, layout.n_entries),
        )
        self._derivatives = np.empty((3, chunk.design.n_rows))
        self._point: Point | None = None
        self._fixed: tuple[np.ndarray, np.ndarray] | None = None  # the coefficients, and their predictor

    def own(self, values: np.ndarray) -> np.ndarray:
        """Its share of a vector of effects or of entries."""
        return values if self.levels is None else values.reshape(-1, self.n_levels)[:, self.levels].ravel()

    def sweeper(self, family: Family) -> object:
        """The fixed columns and the observations, as a kernel reads them."""
        return rows.Rows(self.chunk.design, self.basis, self.chunk, family.kernel_model).sweeper_capsule()

    def fixed(self, coef: np.ndarray) -> np.ndarray:
        """eta without the effects."""
        if self._fixed is None or self._fixed[0] is not coef:
            self._fixed = coef, self.fixed_design.predict(coef)
        return self._fixed[1]

    def sweep(self, point: Point, request: Request) -> LevelSums:
        """The sums for a request whose coefficients are the point's effects."""
        family, fixed = point.family, self.fixed(point.coef)
        if self.layout.factors[0].n_levels < self.n_levels:
            move = None if request.move is None else self.own(request.move)
            request = request._replace(coef=self.own(request.coef), move=move)
        terms = None if family.compiled else python_terms(family, self.chunk, fixed + self.design.times(request.coef))
        self._point = point if request.want == Want.OBSERVED else None
        return LevelSums(
            *kernel.sweep(
                self.chunk, family.kernel_model, request, self.design, self.pairs, fixed, self._derivatives, terms
            )
        )

    def derivatives(self, point: Point) -> np.ndarray:
        """Each row's score, its observed information and, for compiled formulas, the slope of that."""
        if self._point is not point:
            self.sweep(point, Request(point.effects, Want.OBSERVED))
        return self._derivatives

    def _slopes(self, point: Point) -> np.ndarray:
        if point.family.compiled:
            return self.derivatives(point)[2]
        eta = self.fixed(point.coef) + self.design.times(self.own(point.effects))
        return observed_slopes(point.family, self.chunk, eta) * self.chunk.total_weights

    def extents(self) -> list[np.ndarray]:
        """The largest size of each factor's working columns."""
        return [np.array([1.0 if each is None else np.abs(each).max() for each in columns]) for columns in self.values]

    def tilts(self, point: Point, covariance: np.ndarray) -> np.ndarray:
        """The slope of each row's information, times its quadratic form in the entries of `covariance`."""
        forms = self.pairs.times(self.own(covariance))
        return np.multiply(forms, self._slopes(point), out=forms)

    def level_tilts(self, point: Point, covariance: np.ndarray) -> np.ndarray:
        return self.design.sums(self.tilts(point, covariance))

    def fixed_score(
        self, point: Point, covariance: np.ndarray, shift: np.ndarray, scores: RowScores | None
    ) -> np.ndarray:
        """X' (score + tilt - W Z shift). Any `scores` stand in for those at the point."""
        own, working, _ = self.derivatives(point)
        total = self.tilts(point, covariance)
        total += own if scores is None else scores(self)
        moved = self.design.times(self.own(shift))
        total -= np.multiply(moved, working, out=moved)
        return self.fixed_design.accumulate(total)[0]

    def fixed_information(self, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X' score, X'WX and X'WZ."""
        score, working, _ = self.derivatives(point)
        shared = []
        for factor, columns in zip(self.layout.factors, self.values, strict=True):
            codes = factor.codes(self.chunk).astype(np.int64)
            for column in columns:
                weights = working if column is None else working * column
                shared.append(self.fixed_design.group_sums(weights, codes, factor.n_levels))
        return *self.fixed_design.accumulate(score, working), np.concatenate(shared).T


def _largest(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.maximum, first, second))


def _on_chunk(layout: Layout, basis: Basis, task: Callable[[Batch], Result], chunk: Chunk) -> Result:
    return task(Batch(layout, basis, chunk))


def _even_count(count: int) -> int:
    """Of batches. It depends on the data alone, so the threads never change a result."""
    return count // 2 * 2 or 1


def _batches_in_place(layout: Layout, basis: Basis, chunk: Chunk) -> list[Batch]:
    n_rows = chunk.design.n_rows
    most = max(2, n_rows // _MOST_ROWS, n_rows // (_ROWS_PER_SUM * (layout.n_effects + layout.n_entries)))
    size = ceil(n_rows / _even_count(min(n_rows // _LEAST_ROWS, most)))
    return [Batch(layout, basis, chunk.cut(start, start + size)) for start in range(0, n_rows, size)]


def rows_by_level(codes: np.ndarray, present: np.ndarray | None) -> np.ndarray:
    """A stable argsort of the present rows, by way of a plain sort, which is several times as quick."""
    shift = len(codes).bit_length()
    keys = np.left_shift(codes, shift, dtype=np.int64)
    keys |= np.arange(len(codes))
    keys = keys if present is None else keys[present]
    keys.sort()
    return np.bitwise_and(keys, (1 << shift) - 1, out=keys)


def _sorted_batches(layout: Layout, basis: Basis, chunk: Chunk, threads: int | None) -> list[Batch]:
    """Copies of the present rows, level by level."""
    factor = layout.factors[0]
    order = rows_by_level(codes := factor.codes(chunk), chunk.present)
    count = _even_count(min(len(order) // _LEAST_ROWS, max(2, len(order) // _SORTED_ROWS)))
    firsts = sorted({int(codes[order[k * len(order) // count]]) for k in range(count)})

    def batch(ends: tuple[int, int]) -> list[Batch]:
        start, stop = (bisect_left(order, end, key=codes.__getitem__) for end in ends)
        own = chunk_at(chunk, order[start:stop])
        for groups in own.design.groups:
            np.subtract(groups.codes, ends[0], out=groups.codes)
        return [Batch(layout, basis, own, slice(*ends))]

    return reduce_in_order(batch, list(pairwise([0, *firsts[1:], factor.n_levels])), operator.iadd, threads)


class Batches:
    """All the rows. Those in memory stay in their batches, and the others are put in new ones for each pass."""

    def __init__(
        self, source: Source, layout: Layout, basis: Basis, threads: int | None, report: Callable[[float], None] | None,
        sort: bool = False,
    ) -> None:  # fmt: skip
        """With `sort`, rows in memory that have a lone factor are copied into batches with levels of their own."""
        self.source, self.layout, self.basis, self.threads, self.report = source, layout, basis, threads, report
        self.sorted = sort and not source.lazy and len(layout.factors) == 1
        self.held: list[Batch] = []
        if self.sorted:
            self.held = _sorted_batches(layout, basis, source.sample, threads)
        elif not source.lazy:
            self.held = _batches_in_place(layout, basis, source.sample)
        self.extents = self.reduce(Batch.extents, _largest)

    def reduce(
        self, task: Callable[[Batch], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        """As `Source.reduce`, for what is not by level."""
        if self.held:
            return reduce_in_order(task, self.held, merge, self.threads)
        return self.source.reduce(partial(_on_chunk, self.layout, self.basis, task), merge)

    def each(self, task: Callable[[Batch], Result]) -> list[Result]:
        """The result for each batch in memory."""
        return self.reduce(lambda batch: [task(batch)], operator.iadd)

    def joined(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Sorted batches' own effects or entries, along the last axis, as those of all levels."""
        if len(parts) == 1:
            return parts[0]
        before, each = parts[0].shape[:-1], zip(parts, self.held, strict=True)
        blocks = [part.reshape(*before, -1, batch.layout.factors[0].n_levels) for part, batch in each]
        return np.concatenate(blocks, axis=-1).reshape(*before, -1)

    def level_sums(self, task: Callable[[Batch], np.ndarray]) -> np.ndarray:
        """For a task that gives a sum for each effect."""
        return self.joined(self.each(task)) if self.sorted else self.reduce(task)

    def sweep(self, point: Point, request: Request | None = None) -> LevelSums:
        """The sums at a point, by default with the observed information."""
        task = partial(Batch.sweep, point=point, request=request or Request(point.effects, Want.OBSERVED))
        if self.sorted and len(self.held) > 1:
            totals, scores, grams = zip(*self.each(task), strict=True)
            sums = LevelSums(reduce(_merged_totals, totals), self.joined(scores), self.joined(grams))
        else:
            sums = self.reduce(task, LevelSums.merge)
        if self.report is not None:
            self.report(sums.totals[Total.DEVIANCE])
        return sums

    def fixed_information(self, point: Point) -> tuple[np.ndarray, ...]:
        """X' score, X'WX and X'WZ."""
        task = partial(Batch.fixed_information, point=point)
        if not self.sorted:
            return self.reduce(task, add_fields)
        scores, grams, shared = zip(*self.each(task), strict=True)
        return sum(scores), sum(grams), self.joined(shared)
