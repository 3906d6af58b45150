"""Passes over every column of a design that may be too wide for X'WX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from glmfast._native import rows
from glmfast.base.threads import reduce_in_order
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design, Numeric
from glmfast.data.memory import MemorySource
from glmfast.data.source import Source
from glmfast.engine import tasks
from glmfast.engine.estimate import Estimate
from glmfast.engine.problem import Problem
from glmfast.families.base import Family

_GROUP = 256  # dense columns at a time, so that the tile stays in cache


def subset(basis: Basis, columns: np.ndarray) -> Basis:
    """Some columns of a basis that has them all. They stay centred, so they should include the intercept."""
    return Basis(basis.n_columns, columns.astype(np.int32), None if basis.shift is None else basis.shift[columns])


def _by_groups(
    basis: Basis, design: Design, product: Callable[[rows.Rows], np.ndarray], threads: int | None
) -> np.ndarray:
    if sum(len(piece.columns) for piece in design.pieces if piece.dense) <= _GROUP:
        return product(rows.Rows(design, basis))
    groups = [subset(basis, basis.columns[first : first + _GROUP]) for first in range(0, len(basis.columns), _GROUP)]
    return np.concatenate(
        reduce_in_order(lambda group: [product(rows.Rows(design, group))], groups, list.__add__, threads)
    )


def _lone_chunk(source: Source) -> Chunk | None:
    """A wide design in memory is one chunk, and then its columns are shared among the threads instead."""
    return source.chunks[0] if isinstance(source, MemorySource) and len(source.chunks) == 1 else None


def _threads(source: Source) -> int | None:
    return 1 if _lone_chunk(source) is None else cast(MemorySource, source).threads


def _moments(basis: Basis, threads: int | None, chunk: Chunk) -> np.ndarray:
    weights = chunk.total_weights
    products = (lambda kernel: kernel.accumulate(weights)[0], lambda kernel: kernel.squares(weights))
    return np.array([_by_groups(basis, chunk.design, product, threads) for product in products])


def standard_deviations(problem: Problem) -> np.ndarray:
    """Weighted, about zero if there is no intercept. A constant column gets 1."""
    mean, square = (
        problem.source.reduce(partial(_moments, problem.basis, _threads(problem.source))) / problem.tally.weight
    )
    variance = square - mean**2 if problem.intercept else square
    shift = 0 if problem.basis.shift is None else problem.basis.shift
    return np.sqrt(np.where(variance > 1e-12 * square + 1e-22 * shift**2, variance, 1.0))


def _row_scores(basis: Basis, family: Family, coef: np.ndarray, chunk: Chunk) -> np.ndarray:
    return tasks.row_terms(basis, family, coef, chunk)[1].score * chunk.total_weights


def _short_columns(values: np.ndarray) -> bool:
    """Past 10,000 values, BLAS would share a dot product among threads of its own."""
    return values.dtype == float and values.flags.f_contiguous and len(values) < 10_000


def _score(
    everything: Basis, row_scores: Callable[[Chunk], np.ndarray], threads: int | None, chunk: Chunk
) -> np.ndarray:
    values, pieces = row_scores(chunk), chunk.design.pieces
    if len(pieces) == 1 and isinstance(pieces[0], Numeric) and _short_columns(pieces[0].values):
        # Short contiguous columns are read three times as fast one by one as through a tile.
        parts = np.array_split(pieces[0].values.T, 8)
        score = np.full(everything.n_columns, values.sum())
        score[pieces[0].columns] = np.concatenate(
            reduce_in_order(lambda part: [np.vecdot(part, values)], parts, list.__add__, threads)
        )
        return score if everything.shift is None else score - everything.shift * values.sum()
    return _by_groups(everything, chunk.design, lambda kernel: kernel.accumulate(values)[0], threads)


class Narrowed:
    """A problem on some of its columns, which can still give the score of all of them."""

    def __init__(self, whole: Problem, columns: np.ndarray) -> None:
        self.whole, self.columns, self.basis = whole, columns, subset(whole.basis, columns)
        self.problem = whole if len(columns) == whole.n_coef else whole.with_basis(self.basis)
        chunk = _lone_chunk(whole.source)
        if (
            self.problem is not whole
            and chunk is not None
            and [type(piece) for piece in chunk.design.pieces] == [Numeric]
        ):
            self.problem = self._gathered(chunk)

    def _gathered(self, chunk: Chunk) -> Problem:
        """Columns scattered through a wide array cost a cache miss per value, so copy them together."""
        whole, first = self.whole, int(chunk.design.intercept)
        piece, count = chunk.design.pieces[0], len(self.columns)
        assert isinstance(piece, Numeric)
        position = np.zeros(whole.n_coef, np.intp)
        position[piece.columns] = np.arange(len(piece.columns))
        wanted, numbers = position[self.columns[first:]], np.arange(count, dtype=np.int32)
        values = piece.values.take(wanted, axis=1) if piece.values.flags.c_contiguous else piece.values[:, wanted]
        design = Design((Numeric(numbers[first:], values),), chunk.design.n_rows, count, bool(first))
        source = MemorySource(chunk._replace(design=design), _threads(whole.source))
        return Problem(source, whole.family, Basis(count, numbers, self.basis.shift), whole.tally, whole.report)

    def to_whole(self, found: Estimate) -> np.ndarray:
        """The coefficients of all the columns, from an estimate of `problem`."""
        params = np.zeros(self.whole.n_coef)
        params[self.columns] = found.params[self.problem.basis.columns]
        return params

    def score(self, params: np.ndarray) -> np.ndarray:
        """Of every column, centred, at these coefficients of them all."""
        coef = self.basis.from_user(params)
        source, row_scores = self.whole.source, partial(_row_scores, self.problem.basis, self.whole.family, coef)
        if self.problem.source is not source:
            values = self.problem.source.map_rows(row_scores)
            return source.reduce(partial(_score, self.whole.basis, lambda _: values, _threads(source)))
        return source.reduce(partial(_score, self.whole.basis, row_scores, _threads(source)))
