"""Find the rows that only a combination of effects and regressors separates.

As a separated fit goes on, Newton's step comes to move those rows alone. So the step is corrected, by least squares, to
leave all others exactly still. If it then moves no row against its pull, the rows that it moves are separated.
engine/separation.py explains the terms.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from glmfast._native.enums import Want
from glmfast.absorbed.pruning import Pruned, Selector, prune
from glmfast.data.chunk import Chunk
from glmfast.effects.columns import orthogonalise, prior_information
from glmfast.effects.information import Elimination
from glmfast.effects.panel import Linear
from glmfast.engine.separation import pulls
from glmfast.engine.sums import Request
from glmfast.families.continuous import Gaussian
from glmfast.families.ranges import ValidRange

# Shares of the furthest move along a row's pull.
_STILL = 1e-9  # a direction is proof if it moves no other row by more
_MOVED = 1e-5  # and proves it of the rows that it moves by more than this
_PROMISING = 0.1  # a step that moves other rows by more is not yet worth correcting
_LEFT = 1e-3  # of the step's own: a correction that leaves less has found nothing
_MOST_CORRECTIONS = 12
_EXACT = 1e-16  # the share of a correction's sum of squares that one solve may miss


@dataclass(frozen=True)
class Moving:
    """The rows that a direction moves along their pull by more than `least`."""

    valid: ValidRange
    direction: Linear
    least: float

    def __call__(self, chunk: Chunk) -> np.ndarray:
        signs = pulls(self.valid, chunk)
        return (signs != 0) & (signs * self.direction.of(chunk) > self.least)


def _reach(valid: ValidRange, direction: Linear, chunk: Chunk) -> np.ndarray:
    """The furthest that a row moves along its pull, and the furthest that one moves otherwise."""
    signs, change = pulls(valid, chunk), direction.of(chunk)
    along = np.where(signs != 0, signs * change, -np.abs(change))[chunk.total_weights > 0]
    return np.array([along.max(initial=0), -along.min(initial=0)])


def _held_rows(tests: Sequence[Selector], direction: Linear, chunk: Chunk) -> Chunk:
    """The rows that fail some test, with equal weights, and their change as the response."""
    held = (chunk.total_weights > 0) & ~np.all([test(chunk) for test in tests], axis=0)
    return Chunk(chunk.design, direction.of(chunk), freq_weights=held.astype(float), origin=chunk.origin)


def _least_squares(rows: Pruned) -> Linear:
    """The fit of the response, to within rounding. Aliased columns and levels with no rows get zero."""
    panel = rows.panel()
    orthogonalise(panel, rows.source)
    elimination = Elimination(prior_information(panel, rows.source))
    coef = np.zeros(panel.n_columns + panel.n_effects)
    for _ in range(2):  # the second makes up for the rounding of the first
        coef += elimination.solve(panel.sweep(Gaussian(), Request(coef, Want.SCORE_ONLY))[0].score, lambda _: _EXACT)
    return panel.to_user(coef, missing=0.0)


def _corrected(rows: Pruned, tests: Sequence[Selector], direction: Linear) -> Linear:
    """A direction near this one that moves only rows which pass all the tests."""
    held = prune(rows.changed(partial(_held_rows, tests, direction)), None, singletons=False)
    if held.empty:
        return direction
    params, effects = _least_squares(held)
    return Linear(direction.params - params, [a - b for a, b in zip(direction.effects, effects, strict=True)])


def separated_rows(rows: Pruned, valid: ValidRange, step: Linear, last_chance: bool) -> Selector | None:
    """Some rows that are proved to be separated, or None if this step shows none."""
    larger: Any = np.maximum
    along, astray = rows.source.reduce(partial(_reach, valid, step), larger)
    if not (along > 0 and (last_chance or astray < _PROMISING * along)):
        return None
    direction, least, tests = step, _LEFT * along, list[Selector]()
    for _ in range(_MOST_CORRECTIONS):
        if astray <= _STILL * along:
            return Moving(valid, direction, _MOVED * along)
        tests.append(Moving(valid, direction, _STILL * along if tests or last_chance else 2 * astray))
        direction = _corrected(rows, tests, direction)
        along, astray = rows.source.reduce(partial(_reach, valid, direction), larger)
        if not along > least:
            break
    return None
