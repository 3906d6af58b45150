"""A panel of rows that are streamed or distributed. With one factor, only the chunks' sums by level are kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Total, Want
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.effects.held import HeldPanel
from glmfast.effects.information import Information
from glmfast.effects.panel import Panel, joined_sums
from glmfast.effects.parts import Summed
from glmfast.effects.preconditioning import Preconditioner
from glmfast.engine.sums import Request, Sums
from glmfast.families.base import Family


class _Columns(NamedTuple):
    """What a task must know to form the working columns."""

    numbers: np.ndarray  # the panel's level for each of the user's codes
    kept: np.ndarray
    transform: np.ndarray
    projections: np.ndarray


class _Totals(NamedTuple):
    """What some chunks add to a pass."""

    dense: Sums  # for the dense columns
    by_level: np.ndarray  # a row for each kind of sum


_Task = Callable[
    [HeldPanel, np.ndarray], _Totals
]  # from a chunk's panel, and the whole panel's level for each of its own


def _of_chunk(columns: _Columns, task: _Task, chunk: Chunk) -> _Totals | None:
    group, present = chunk.design.groups[0], chunk.present
    counts = np.bincount(group.codes if present is None else group.codes[present], minlength=group.n_levels)
    if not counts.any():
        return None
    panel = HeldPanel(chunk, [counts], 1)
    own = columns.numbers[panel.levels[0]]
    if not np.array_equal(columns.transform, panel.transform):
        panel.combine(columns.transform, columns.kept)
    panel.subtract(np.ascontiguousarray(columns.projections[:, own]))
    dense, sums = task(panel, own)
    by_level = np.zeros((len(sums), columns.projections.shape[1]))
    by_level[:, own] = sums
    return _Totals(dense, by_level)


def _merge(a: _Totals | None, b: _Totals | None) -> _Totals | None:
    return _Totals(a.dense.merge(b.dense), a.by_level + b.by_level) if a and b else a or b


def _dense_sums(totals: np.ndarray, extents: np.ndarray, *rest: np.ndarray) -> Sums:
    return Sums(np.concatenate([totals, extents, *rest]), len(extents))


def _sweep(family: Family, request: Request, barrier: float, panel: HeldPanel, own: np.ndarray) -> _Totals:
    p = panel.n_columns
    chosen = np.r_[np.arange(p), p + own]
    local = request._replace(coef=request.coef[chosen], move=None if request.move is None else request.move[chosen])
    sums, information = panel.sweep(family, local, barrier)
    head = sums.values[: Total.N_TOTALS], np.zeros(p), sums.score[:p]
    if information is None:
        return _Totals(_dense_sums(*head), sums.score[None, p:])
    by_level = sums.score[p:], information.weights, information.rows.centre_columns(np.ones(len(own)))[0]
    return _Totals(_dense_sums(*head, information.gram.ravel()), np.vstack(by_level))


def _survey(panel: HeldPanel, own: np.ndarray) -> _Totals:
    return _Totals(
        _dense_sums(np.zeros(Total.N_TOTALS), panel.extents(), np.zeros(panel.n_columns)), panel.lead_totals()
    )


class StreamedPanel(Panel):
    """The present rows of a source with one factor. Each pass sorts each chunk anew."""

    def __init__(self, source: Source, counts: Sequence[np.ndarray]) -> None:
        super().__init__(source.sample.design.n_columns, counts)
        self.source, self.numbers = source, np.cumsum(counts[0] > 0) - 1

    def _reduce(self, task: _Task) -> _Totals:
        columns = _Columns(self.numbers, self.kept, self.transform, self.projections)
        totals = self.source.reduce(partial(_of_chunk, columns, task), _merge)
        assert totals is not None
        return totals

    def sweep(self, family: Family, request: Request, barrier: float = 0.0) -> tuple[Sums, Information | None]:
        dense, by_level = self._reduce(partial(_sweep, family, request, barrier))
        sums = joined_sums(dense.values[: Total.N_TOTALS], dense.score, by_level[0])
        if request.want == Want.SCORE_ONLY:
            return sums, None
        return sums, Information(dense.information, by_level[1], Summed(by_level[2:]), Preconditioner())

    def lead_totals(self) -> np.ndarray:
        return self._reduce(_survey).by_level

    def extents(self) -> np.ndarray:
        return self._reduce(_survey).dense.values[Total.N_TOTALS :][: self.n_columns]
