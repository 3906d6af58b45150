"""A panel of rows in memory: a copy, sorted by the lead, so that threads work on levels of their own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import Total, Want
from glmfast.base.threads import reduce_in_order
from glmfast.data.arrays import dense_design
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design
from glmfast.effects.information import Information
from glmfast.effects.kernels import levels, padded_width
from glmfast.effects.panel import Panel, joined_sums
from glmfast.effects.parts import LEAST_PART_ROWS, Part, Parts, Weighted
from glmfast.effects.preconditioning import Preconditioner
from glmfast.engine import tasks
from glmfast.engine.sums import Request, Sums, python_terms
from glmfast.families.base import Family

_MOST_COPYING_JOBS = 8
_MOST_NUMBERS = 2**31  # in the copy of the columns, which is 17 GB


def _shares(design: Design) -> list[tuple[np.ndarray, int, int]]:
    """Columns and a range of rows for each job that copies a design. Factors and splines are read a row at a time."""
    columns, n_rows = plain_basis(design.n_columns).columns, design.n_rows
    count = min(len(columns), _MOST_COPYING_JOBS, 1 + n_rows // LEAST_PART_ROWS)
    if all(piece.dense for piece in design.pieces):
        return [(columns[k * len(columns) // count : (k + 1) * len(columns) // count], 0, n_rows) for k in range(count)]
    return [(columns, k * n_rows // count, (k + 1) * n_rows // count) for k in range(count)]


class HeldPanel(Panel):
    """The present rows of a chunk, of which there must be one."""

    def __init__(self, chunk: Chunk, counts: Sequence[np.ndarray], threads: int | None) -> None:
        super().__init__(chunk.design.n_columns, counts)
        # With levels of one size together, the processor foresees where each level's loop ends.
        sizes = counts[self.factors[0]][self.levels[0]]
        order = np.minimum(sizes, 255).astype(np.uint8).argsort(kind="stable")
        self.levels[0], starts = self.levels[0][order], np.r_[0, sizes[order].cumsum(dtype=np.int64)]
        self.n_rows = int(starts[-1])
        self.threads = threads if self.n_rows >= LEAST_PART_ROWS else 1
        codes = self._sort(chunk, starts)
        self.parts = Parts(starts, codes, tuple(map(len, self.levels[1:])), self.threads)
        self.preconditioner = Preconditioner()

    def _sort(self, chunk: Chunk, starts: np.ndarray) -> np.ndarray:
        """Copy the rows into place, and give the codes of the rest. Absent rows all land in a spare last place."""
        n_rows, n_columns, groups = self.n_rows, self.n_columns, chunk.design.groups
        if n_rows * n_columns > _MOST_NUMBERS:
            raise ValueError(
                f"A fit with effects by level copies its {n_columns:,} other columns, and {n_rows:,} rows of those are "
                "too many. Absorb the large factors among them too, after a '|'."
            )
        by_code = np.zeros(self.n_codes[self.factors[0]], np.int32)
        by_code[self.levels[0]] = starts[:-1]
        absent = np.zeros(chunk.design.n_rows, bool) if (present := chunk.present) is None else ~present
        places = levels.places(groups[self.factors[0]].codes, absent.view(np.uint8), by_code, n_rows)
        # A projection reads a few columns past the last. Memory that is never written takes no room.
        self.columns = np.zeros((n_columns + padded_width(n_columns % 8) - n_columns % 8, n_rows + 1))
        codes = np.empty((n_rows + 1, len(groups) - 1), np.int32)
        copies = {key: np.zeros(n_rows + 1) for key in Chunk._fields[1:5] if getattr(chunk, key) is not None}

        def copy_columns(chosen: np.ndarray, start: int, stop: int) -> None:
            design, basis = chunk.design.cut(start, stop), plain_basis(n_columns)._replace(columns=chosen)
            rows.Rows(design, basis).scatter(places[start:stop], self.columns[chosen[0] : chosen[-1] + 1])

        def copy_values(key: str) -> None:
            rows.Rows(dense_design(getattr(chunk, key)[None]), plain_basis(1)).scatter(places, copies[key])

        def copy_codes() -> None:
            first = 0
            for column, (factor, own) in enumerate(zip(self.factors[1:], self.levels[1:], strict=True)):
                numbers = np.zeros(self.n_codes[factor], np.int32)
                numbers[own], first = np.arange(first, first + len(own)), first + len(own)
                levels.place_codes(groups[factor].codes, numbers, places, codes, column)

        jobs: list[Callable[[], None]] = [copy_codes, *(partial(copy_values, key) for key in copies)]
        jobs += [partial(copy_columns, *share) for share in _shares(chunk.design)]
        reduce_in_order(operator.call, jobs, lambda *_: None, self.threads)
        if "freq_weights" in copies and (copies["freq_weights"][:-1] == 1).all():  # they only marked absent rows
            del copies["freq_weights"]
        y = copies["response"]
        if np.asarray(chunk.response).dtype.kind in "iub" and max(-y.min(), y.max()) < 2**31:  # to save memory
            copies["response"] = y.astype(np.int32)
        self.values: dict[str, Any] = {key: values[:-1] for key, values in copies.items()}
        return codes[:-1]

    def _chunk(self, part: Part) -> Chunk:
        design = dense_design(self.columns[: self.n_columns, part.rows])
        return Chunk(design, **{key: values[part.rows] for key, values in self.values.items()})

    def subtract(self, effects: np.ndarray) -> None:
        super().subtract(effects)

        def of_part(part: Part) -> None:
            for column, own in zip(self.columns, effects, strict=False):
                part.kernel.add_effects(-own[part.levels], -own[self.n_lead :], column[part.rows])

        self.parts.each(of_part)

    def combine(self, matrix: np.ndarray, chosen: np.ndarray) -> None:
        def of_part(part: Part) -> None:
            kernel = rows.Rows(self._chunk(part).design, plain_basis(self.n_columns))
            self.columns[: len(chosen), part.rows] = kernel.predict(matrix.T.copy())

        self.parts.each(of_part)
        super().combine(matrix, chosen)

    def sweep(self, family: Family, request: Request, barrier: float = 0.0) -> tuple[Sums, Information | None]:
        p, move = self.n_columns, request.move
        dense = request._replace(coef=request.coef[:p], move=None if move is None else move[:p])
        pairs = np.zeros((self.n_effects, 2))
        weights = None if request.want == Want.SCORE_ONLY else np.empty(self.n_rows)

        def effects(where: slice) -> tuple[np.ndarray, np.ndarray | None]:
            return request.coef[p:][where], None if move is None else move[p:][where]

        def of_part(part: Part) -> tuple[Sums, np.ndarray]:
            chunk, lead, rest, terms = self._chunk(part), effects(part.levels), effects(slice(self.n_lead, None)), None
            kernel = rows.Rows(chunk.design, plain_basis(p), chunk, family.kernel_model)
            if not family.compiled:
                part.kernel.add_effects(lead[0], rest[0], eta := kernel.predict(dense.coef))
                terms = python_terms(family, chunk, eta)
            capsule = kernel.sweeper_capsule()
            sums, of_rest = part.kernel.sweep(capsule, dense, lead, rest, pairs[part.levels], weights, terms, barrier)
            return Sums(sums, p), of_rest

        sums, pairs[self.n_lead :] = self.parts.reduce(of_part, lambda a, b: (a[0].merge(b[0]), a[1] + b[1]))
        whole = joined_sums(sums.values[: Total.N_TOTALS], sums.score, pairs[:, 0])
        if weights is None:
            return whole, None
        weighted = Weighted(self.parts, weights, self.columns, p)
        return whole, Information(sums.information, pairs[:, 1].copy(), weighted, self.preconditioner)

    def lead_totals(self) -> np.ndarray:
        def of_part(part: Part) -> list[np.ndarray]:
            chunk, starts = self._chunk(part), self.parts.starts[part.levels] - part.rows.start
            weights = chunk.total_weights
            values = weights, weights * chunk.y, *(() if chunk.offset is None else [weights * chunk.offset])
            totals = np.zeros((3, len(starts)))
            totals[: len(values)] = [np.add.reduceat(each, starts) for each in values]
            return [totals]

        return np.hstack(self.parts.reduce(of_part))

    def extents(self) -> np.ndarray:
        basis = plain_basis(self.n_columns)
        return self.parts.reduce(lambda part: tasks.chunk_extents(basis, self._chunk(part)), np.maximum)
