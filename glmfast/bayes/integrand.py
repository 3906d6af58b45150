"""The posterior's density at many points at once.

It is exact for the rows that are furthest from quadratic and takes the expansion of the rest, so its cost does not grow
with the number of rows.
"""

from __future__ import annotations

from functools import partial
from math import log
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import Want
from glmfast.bayes.expansion import EDGE_REACH, Peak, row_shape
from glmfast.bayes.mode import Mode
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design, Numeric
from glmfast.engine.sums import Request, chunk_sums
from glmfast.families.base import Family

EXACT_ROWS = 2048
_BLOCK_VALUES = 16_384
_LADDER = np.expm1(np.linspace(0, log(1e7), 400))  # deviances above the least, times the precision


def _roughest(roughness: np.ndarray) -> np.ndarray:
    """A mask."""
    chosen = roughness >= 0
    if len(roughness) > EXACT_ROWS:
        chosen[np.argpartition(-roughness, EXACT_ROWS)[EXACT_ROWS:]] = False
    return chosen


def _rough_rows(peak: Peak, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """A table of the roughest rows, and the part of `Expansion.tilt` that comes from the others."""
    variance, third, _, bend, room = row_shape(peak, chunk)
    with np.errstate(all="ignore"):
        push = third * variance
        roughness = np.nan_to_num(np.abs(push) * np.sqrt(variance) + bend * variance**2, nan=np.inf)
        if room is not None:
            roughness = np.where(room < 1.5 * EDGE_REACH, 1e100 / (room + 1e-100), roughness)
    mask, kernel = _roughest(np.where(chunk.total_weights > 0, roughness, -1)), rows.Rows(chunk.design, peak.basis)
    chosen = np.flatnonzero(mask).astype(np.int64)
    push[~(roughness < 1)] = 0  # no expansion holds for such a row
    given = (roughness, 0), (push, 0), (chunk.y, 0), (chunk.weights, 1), (chunk.freq_weights, 1), (chunk.offset, 0)
    columns = [np.full(len(chosen), float(absent)) if values is None else values[chosen] for values, absent in given]
    return np.column_stack([*columns, kernel.take(chosen)]), kernel.accumulate(np.where(mask, 0, push))[0]


def _merge_rough_rows(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    table = np.concatenate([first[0], second[0]])
    kept = _roughest(table[:, 0])
    return table[kept], first[1] + second[1] + table[~kept, 1] @ table[~kept, 6:]


def unit_deviances(family: Family, y: np.ndarray, weights: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """For a matrix of valid predictors, with a column for each row of data."""
    y, weights = (np.broadcast_to(values, eta.shape).ravel() for values in (y, weights))
    with np.errstate(all="ignore"):
        return family.terms(y, weights, eta.ravel()).deviance.reshape(eta.shape)


class Integrand:
    """The posterior of the coefficients, with the precision integrated out."""

    def __init__(self, mode: Mode, ceiling: float) -> None:
        problem, n_coef = mode.target.problem, len(mode.coef)
        self.mode, self.ceiling, self.family, self.log_base = mode, ceiling, problem.family, mode.log_base
        table, tilt = problem.source.reduce(partial(_rough_rows, Peak.of(mode)), _merge_rough_rows)
        self.y, self.weights, repeats, self.offset = np.ascontiguousarray(table[:, 2:6].T)
        self.X, self.totals = np.ascontiguousarray(table[:, 6:]), self.weights * repeats
        self.complete = len(table) == problem.tally.n_present
        basis = plain_basis(n_coef)
        design = Design((Numeric(basis.columns, self.X),), len(table), n_coef, False)
        self.chunk = chunk = Chunk(design, self.y, self.weights, repeats, self.offset)
        if not self.complete:
            request = Request(mode.coef, Want.OBSERVED)
            whole, kept = problem.sweep(request), chunk_sums(basis, self.family, request, chunk)
            self.level, self.information = whole.deviance - kept.deviance, whole.information - kept.information
            # On average, the cubic terms of the other rows act as a slope.
            self.slope = tilt / mode.precision - 2 * (whole.score - kept.score)

    def deviances(self, points: np.ndarray) -> np.ndarray:
        """Infinite where a row has no valid mean."""
        domain, size = self.family.predictor_domain, max(_BLOCK_VALUES // len(self.y), 1)
        deviances = np.full(len(points), np.inf)
        for start in range(0, len(points), size):
            eta = points[start : start + size] @ self.X.T
            eta += self.offset
            valid: Any = domain.contains(eta).all(axis=1) if domain.restricted else slice(None)
            if (eta := eta[valid]).size:
                deviances[start : start + size][valid] = (
                    unit_deviances(self.family, self.y, self.weights, eta) @ self.totals
                )
        if not self.complete:
            away = points - self.mode.coef
            deviances += self.level + ((away @ self.information + self.slope) * away).sum(1)
        deviances[~(deviances < self.ceiling)] = np.inf
        return deviances

    def table(self, deviances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The joint log density of each precision with a ladder of deviances, and where these deviances lie on it."""
        mode, least = self.mode, min(deviances.min(), self.mode.local.deviance)
        excess, unit = (deviances - least) * mode.precision, max(mode.target.problem.tally.nobs, 1)
        joint = self.log_base - np.outer(least + _LADDER / mode.precision, np.exp(mode.grid.t) / 2)
        # The log density is all but linear in this coordinate.
        return joint, np.interp(np.log1p(excess / unit), np.log1p(_LADDER / unit), np.arange(len(_LADDER)))

    def log_density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """And the deviances."""
        with np.errstate(over="ignore", invalid="ignore"):
            mode, deviances = self.mode, self.deviances(points)
            if len(mode.grid.t) == 1:
                likelihood = self.log_base[0] - mode.precision * deviances / 2
            else:
                joint, place = self.table(deviances)
                likelihood = np.interp(place, np.arange(len(joint)), np.logaddexp.reduce(joint, axis=1))
                likelihood[place == len(joint) - 1] = -np.inf
        return likelihood + log(mode.grid.step) - mode.target.prior_terms(points)[0] / 2, deviances
