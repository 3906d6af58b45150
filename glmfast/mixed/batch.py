"""The passes over one batch of rows. Each gives sums by level, which add up whatever the order of the rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import Want
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.effects.slopes import observed_slopes
from glmfast.engine.sums import Request, python_terms
from glmfast.families.base import Family
from glmfast.mixed.kernel import kernel
from glmfast.mixed.layout import Layout

RowScores = Callable[["Batch"], np.ndarray]


class Point(NamedTuple):
    """All that decides the rows' likelihood, but for a dispersion that only scales it."""

    family: Family
    coef: np.ndarray  # working coefficients
    effects: np.ndarray


def merged_totals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return rows.merge_sums(first, second, 0)


class LevelSums(NamedTuple):
    """What a sweep gives, at a dispersion of 1."""

    totals: np.ndarray  # numbered by `Total`
    score: np.ndarray  # Z' score
    gram: np.ndarray  # the entries of Z'WZ; of a factor's own blocks, the lower triangle

    def merge(self, other: LevelSums) -> LevelSums:
        score, gram = (np.add(own, more, out=more) for own, more in zip(self[1:], other[1:], strict=True))
        return LevelSums(merged_totals(self.totals, other.totals), score, gram)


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
