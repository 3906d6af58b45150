"""The passes over the rows. Each gives sums by level, which add up whatever the order and the place of the rows."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import Total, Want
from glmfast.base.threads import reduce_in_order
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Result, Source
from glmfast.engine.sums import Request, python_terms
from glmfast.families.base import Family
from glmfast.families.third import observed_slope
from glmfast.mixed.kernel import kernel
from glmfast.mixed.layout import Layout

_LEAST_ROWS = 20_000  # in a batch, to be worth waking a thread
_MOST_ROWS = 1_500_000  # which bounds a task's temporaries, and the wait for Ctrl-C
_ROWS_PER_SUM = 2  # each batch has sums of its own for every level, which must cost less than its rows do

RowScores = Callable[["Batch"], np.ndarray]


class Point(NamedTuple):
    """All that decides the rows' likelihood, but for a dispersion that only scales it."""

    family: Family
    coef: np.ndarray  # working coefficients
    effects: np.ndarray


class LevelSums(NamedTuple):
    """What a sweep gives, at a dispersion of 1."""

    totals: np.ndarray  # numbered by `Total`
    score: np.ndarray  # Z' score
    gram: np.ndarray  # the entries of Z'WZ; of a factor's own blocks, the lower triangle

    def merge(self, other: LevelSums) -> LevelSums:
        score, gram = (np.add(own, more, out=more) for own, more in zip(self[1:], other[1:], strict=True))
        return LevelSums(rows.merge_sums(self.totals, other.totals, 0), score, gram)


class Batch:
    """Some rows, which keep their derivatives at the last point swept. Use one in one thread at a time."""

    def __init__(self, layout: Layout, basis: Basis, chunk: Chunk) -> None:
        self.chunk, self.layout, self.fixed_design = chunk, layout, rows.Rows(chunk.design, basis, chunk)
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

    def fixed(self, coef: np.ndarray) -> np.ndarray:
        """eta without the effects."""
        if self._fixed is None or self._fixed[0] is not coef:
            self._fixed = coef, self.fixed_design.predict(coef)
        return self._fixed[1]

    def sweep(self, point: Point, request: Request) -> LevelSums:
        """The sums for a request whose coefficients are the point's effects."""
        family, fixed = point.family, self.fixed(point.coef)
        terms = None if family.compiled else python_terms(family, self.chunk, fixed + self.design.times(point.effects))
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
        chunk, slopes = self.chunk, np.zeros(self.design.n_rows)
        present, eta = np.flatnonzero(chunk.total_weights), self.fixed(point.coef) + self.design.times(point.effects)
        prior = None if chunk.weights is None else chunk.weights[present]
        slopes[present] = observed_slope(point.family, chunk.y[present], prior, eta[present])
        return slopes * chunk.total_weights

    def extents(self) -> list[np.ndarray]:
        """The largest size of each factor's working columns."""
        return [np.array([1.0 if each is None else np.abs(each).max() for each in columns]) for columns in self.values]

    def tilts(self, point: Point, covariance: np.ndarray) -> np.ndarray:
        """The slope of each row's information, times its quadratic form in the entries of `covariance`."""
        forms = self.pairs.times(covariance)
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
        moved = self.design.times(shift)
        total -= np.multiply(moved, working, out=moved)
        return self.fixed_design.accumulate(total)[0]

    def fixed_information(self, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X' score, X'WX and Z'WX."""
        score, working, _ = self.derivatives(point)
        shared = []
        for factor, columns in zip(self.layout.factors, self.values, strict=True):
            codes = factor.codes(self.chunk).astype(np.int64)
            for column in columns:
                weights = working if column is None else working * column
                shared.append(self.fixed_design.group_sums(weights, codes, factor.n_levels))
        return *self.fixed_design.accumulate(score, working), np.concatenate(shared)


def _largest(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.maximum, first, second))


def _on_chunk(layout: Layout, basis: Basis, task: Callable[[Batch], Result], chunk: Chunk) -> Result:
    return task(Batch(layout, basis, chunk))


class Batches:
    """All the rows. Those in memory stay in their batches, and the others are put in new ones for each pass."""

    def __init__(
        self, source: Source, layout: Layout, basis: Basis, threads: int | None, report: Callable[[float], None] | None
    ) -> None:
        self.source, self.layout, self.basis, self.threads, self.report = source, layout, basis, threads, report
        self.held: list[Batch] = []
        if not source.lazy:  # their number depends on the shape alone, so the threads never change a result
            most = max(
                2, source.n_rows // _MOST_ROWS, source.n_rows // (_ROWS_PER_SUM * (layout.n_effects + layout.n_entries))
            )
            count = min(source.n_rows // _LEAST_ROWS, most) // 2 * 2 or 1
            size = ceil(source.n_rows / count)
            starts = range(0, source.n_rows, size)
            self.held = [Batch(layout, basis, source.sample.cut(start, start + size)) for start in starts]
        self.extents = self.reduce(Batch.extents, _largest)

    def reduce(
        self, task: Callable[[Batch], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        """As `Source.reduce`."""
        if self.held:
            return reduce_in_order(task, self.held, merge, self.threads)
        return self.source.reduce(partial(_on_chunk, self.layout, self.basis, task), merge)

    def sweep(self, point: Point, request: Request | None = None) -> LevelSums:
        """The sums at a point, by default with the observed information."""
        request = request or Request(point.effects, Want.OBSERVED)
        sums = self.reduce(partial(Batch.sweep, point=point, request=request), LevelSums.merge)
        if self.report is not None:
            self.report(sums.totals[Total.DEVIANCE])
        return sums
