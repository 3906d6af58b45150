"""The posterior's density at many points at once.

It is exact for the rows that are furthest from quadratic and takes the expansion of the rest, so its cost does not grow
with the number of rows.
"""

from __future__ import annotations

from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import Want
from glmfast.bayes.arrays import BLOCK_VALUES, TINY, along, as_design, unit_deviances
from glmfast.bayes.expansion import DIVERGENT, EDGE_REACH, Peak, row_shape
from glmfast.bayes.mode import Mode
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.engine.sums import Request, chunk_sums

EXACT_ROWS = 2048  # bounds the cost of a point
_EDGE_FIRST = 1e100  # ranks a row within 1.5 * EDGE_REACH of the edge above any other
_RUNG = log(1e7) / 399
_LADDER = np.expm1(_RUNG * np.arange(400))  # deviances above the least, times the precision


class _RoughRows(NamedTuple):
    """The rows to treat exactly."""

    roughness: np.ndarray
    tilts: np.ndarray  # each row's third derivative, times the variance of its eta
    y: np.ndarray
    weights: np.ndarray
    freq_weights: np.ndarray
    offset: np.ndarray
    X: np.ndarray


_Selection = tuple[_RoughRows, np.ndarray]  # with the part of `Expansion.tilt` that comes from all other rows


def _roughest(roughness: np.ndarray) -> np.ndarray:
    """Mark up to EXACT_ROWS of the roughest rows, leaving out those of negative roughness."""
    chosen = roughness >= 0
    if len(roughness) > EXACT_ROWS:
        chosen[np.argpartition(-roughness, EXACT_ROWS)[EXACT_ROWS:]] = False
    return chosen


def _select(peak: Peak, chunk: Chunk) -> _Selection:
    variance, third, _, remainder, room = row_shape(peak, chunk)
    with np.errstate(all="ignore"):
        tilts = third * variance
        roughness = np.nan_to_num(np.abs(tilts) * np.sqrt(variance) + remainder * variance**2, nan=np.inf)
        roughness = np.where(room < 1.5 * EDGE_REACH, _EDGE_FIRST / (room + TINY), roughness)
    mask, kernel = _roughest(np.where(chunk.total_weights > 0, roughness, -1)), rows.Rows(chunk.design, peak.basis)
    chosen = np.flatnonzero(mask).astype(np.int64)
    tilts[~(roughness < DIVERGENT)] = 0
    given = (roughness, 0), (tilts, 0), (chunk.y, 0), (chunk.weights, 1), (chunk.freq_weights, 1), (chunk.offset, 0)
    columns = [np.full(len(chosen), float(absent)) if values is None else values[chosen] for values, absent in given]
    return _RoughRows._make([*columns, kernel.take(chosen)]), kernel.accumulate(np.where(mask, 0, tilts))[0]


def _merge(first: _Selection, second: _Selection) -> _Selection:
    both = _RoughRows._make(map(np.concatenate, zip(first[0], second[0], strict=True)))
    kept = _roughest(both.roughness)
    return _RoughRows._make(field[kept] for field in both), first[1] + second[1] + both.tilts[~kept] @ both.X[~kept]


def _log_sums(logs: np.ndarray) -> np.ndarray:
    top = logs.max(axis=1)
    return top + np.log(np.exp(logs - top[:, None]).sum(axis=1))


class Integrand:
    """The posterior of the coefficients, with the precision integrated out."""

    def __init__(self, mode: Mode, ceiling: float) -> None:
        problem, n_coef = mode.target.problem, len(mode.coef)
        self.mode, self.ceiling, self.family, self.log_base = mode, ceiling, problem.family, mode.log_base
        rough, tilt = problem.source.reduce(partial(_select, Peak.of(mode)), _merge)
        self.y, self.weights, self.offset = rough.y, rough.weights, rough.offset
        self.X, self.totals = np.ascontiguousarray(rough.X), rough.weights * rough.freq_weights
        self.complete = len(self.y) == problem.tally.n_present
        basis = plain_basis(n_coef)
        self.chunk = chunk = Chunk(as_design(self.X), self.y, self.weights, rough.freq_weights, self.offset)
        if not self.complete:
            request = Request(mode.coef, Want.OBSERVED)
            whole, kept = problem.sweep(request), chunk_sums(basis, self.family, request, chunk)
            self.level, self.information = whole.deviance - kept.deviance, whole.information - kept.information
            # On average, the cubic terms of the other rows act as a slope.
            self.slope = tilt / mode.precision - 2 * (whole.score - kept.score)

    def deviances(self, points: np.ndarray) -> np.ndarray:
        """Return the deviance at each point: infinite where a row has no valid mean, or above the ceiling."""
        kernel = rows.Rows(self.chunk.design, plain_basis(points.shape[1]), self.chunk)
        size, deviances = max(BLOCK_VALUES // len(self.y), 1), np.empty(len(points))
        for start in range(0, len(points), size):
            eta = kernel.predict(np.ascontiguousarray(points[start : start + size]))
            each = unit_deviances(self.family, self.y, self.weights, eta)
            deviances[start : start + size] = np.einsum("ij,j->i", each, self.totals)
        if not self.complete:
            away = points - self.mode.coef
            deviances += self.level + np.einsum("ij,ij->i", along(away, self.information).T + self.slope, away)
        deviances[~(deviances < self.ceiling)] = np.inf
        return deviances

    def ladder(self, deviances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tabulate the log density by rungs of deviance and by precision, and place these deviances on the rungs."""
        mode, least = self.mode, min(deviances.min(), self.mode.local.deviance)
        excess, unit = (deviances - least) * mode.precision, max(mode.target.problem.tally.nobs, 1)
        joint = self.log_base - np.outer(least + _LADDER / mode.precision, np.exp(mode.grid.t) / 2)
        # The log density is all but linear in this coordinate.
        marks, rung = np.log1p(_LADDER / unit), np.minimum(np.log1p(excess) / _RUNG, len(_LADDER) - 2).astype(int)
        return joint, rung + np.minimum((np.log1p(excess / unit) - marks[rung]) / np.diff(marks)[rung], 1)

    def log_density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density at each point, and the deviance."""
        with np.errstate(over="ignore", invalid="ignore"):
            mode, deviances = self.mode, self.deviances(points)
            if len(mode.grid.t) == 1:
                likelihood = self.log_base[0] - mode.precision * deviances / 2
            else:
                joint, place = self.ladder(deviances)
                rung, heights = np.minimum(place.astype(int), len(joint) - 2), _log_sums(joint)
                likelihood = heights[rung] + (place - rung) * np.diff(heights)[rung]
                likelihood[place == len(joint) - 1] = -np.inf
        away = along(points - mode.target.centre, mode.target.to_user)
        penalties = np.einsum("j,ji,ji->i", mode.target.priors.precision, away, away)
        return likelihood + log(mode.grid.step) - penalties / 2, deviances
