"""The edge of the valid range as constraints on the coefficients, found a few rows at a time."""

from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.engine import tasks
from glmfast.engine.records import Constraints
from glmfast.families.base import Family
from glmfast.families.ranges import ValidRange
from glmfast.families.totals import present_rows

# A row on the edge stays this share of `Problem.edge_scale` inside it, so that its mean is valid.
MARGIN = 1e-10
_TOUCHING, _ON_EDGE = 4, 100  # margins: of a row that holds the fit, and of any that is counted with it
_ROUNDING = 64 * np.finfo(float).eps
_ROWS_NAMED = 10
_MOST_HELD = 1 << 25  # values in the rows that touch the edge


class EdgeRows(NamedTuple):
    """The rows whose predictor is on the edge."""

    n_rows: int
    first: tuple[int | str, ...]


def rows_per_round(n_coef: int) -> int:
    return min(4 * n_coef + 20, 400)


def distances(valid: ValidRange, eta: np.ndarray, chunk: Chunk) -> np.ndarray:
    """How far inside the valid range each row is; absent rows are infinitely far."""
    with np.errstate(invalid="ignore"):
        distance = valid.distance(eta)
    present = chunk.present
    return distance if present is None else np.where(present, distance, np.inf)


def nearest_response(family: Family, chunk: Chunk) -> float:
    """The least distance from the edge of any response that is a valid mean."""
    y = present_rows(chunk)[0]
    distance = family.valid.distance(family.link(y[family.valid.means.contains(y)]))
    return float(distance.min(initial=np.inf, where=distance > 0))


def as_constraints(
    valid: ValidRange, kernel: rows.Rows, chunk: Chunk, chosen: np.ndarray, eta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``rows @ coef >= limits`` for the chosen rows, each at the edge nearer its `eta`."""
    lower, upper = valid.predictors
    side = np.where(eta[chosen] - lower <= upper - eta[chosen], 1.0, -1.0)
    offset = 0.0 if chunk.offset is None else chunk.offset[chosen]
    return side[:, None] * kernel.take(chosen), side * (np.where(side > 0, lower, upper) - offset)


def _blocking(basis: Basis, valid: ValidRange, both: np.ndarray, limit: int, chunk: Chunk) -> tuple[np.ndarray, ...]:
    """The rows that a step from both[0] to both[1] takes to the edge soonest; with no step, the nearest."""
    kernel = rows.Rows(chunk.design, basis, chunk)
    here, there = kernel.predict(both)
    share = distances(valid, there, chunk)
    moving = not np.array_equal(*both)
    if moving:
        with np.errstate(invalid="ignore", divide="ignore"):
            share /= np.abs(valid.distance(here))
    chosen = tasks.lowest_distinct(share, limit, 0.5 if moving else np.inf)
    return share[chosen], *as_constraints(valid, kernel, chunk, chosen, there)


def find_edge(
    source: Source,
    basis: Basis,
    valid: ValidRange,
    scale: float,
    coef: np.ndarray,
    trial: np.ndarray,
    known: Constraints | None,
) -> Constraints | None:
    """`known` with the rows that block the way from `coef` to `trial`, or None if it has them all."""
    limit = rows_per_round(len(coef))
    task = partial(_blocking, basis, valid, np.array([coef, trial]), limit)
    _, found, limits = source.reduce(task, partial(tasks.merge_lowest, limit))
    if known is None:
        known = Constraints(found[:0], limits[:0], limits[:0])
    seen = {(row.tobytes(), end) for row, end in zip(known.rows, known.limits, strict=True)}
    new = [k for k in range(len(found)) if (found[k].tobytes(), limits[k]) not in seen]
    if not new:
        return None
    found, limits = found[new], limits[new]
    # Predictions use the user's coefficients, so the margin must outlast their rounding too.
    params = np.abs(basis.to_user(coef)[basis.columns])
    size = np.abs(found) @ np.maximum(params, np.abs(coef)) + np.abs(limits)
    margins = MARGIN * scale + _ROUNDING * (size if basis.shift is None else size + np.abs(basis.shift) @ params)
    return joined(known, Constraints(found, limits, margins))


def joined(known: Constraints, more: Constraints) -> Constraints:
    """`known`, and then some rows of the edge."""
    normals, limits, margins = (np.concatenate(pair) for pair in zip(known[:3], more[:3], strict=True))
    return Constraints(normals, limits, margins, known.n_equal)


def _on_edge(basis: Basis, valid: ValidRange, coef: np.ndarray, within: float, chunk: Chunk) -> EdgeRows:
    found = np.flatnonzero(distances(valid, tasks.predictor(basis, coef, chunk), chunk) <= within)
    return EdgeRows(len(found), tuple(chunk.origin.describe(found[:_ROWS_NAMED])))


def _merge_edge_rows(a: EdgeRows, b: EdgeRows) -> EdgeRows:
    return EdgeRows(a.n_rows + b.n_rows, (a.first + b.first)[:_ROWS_NAMED])


def _held(basis: Basis, valid: ValidRange, coef: np.ndarray, within: float, chunk: Chunk) -> np.ndarray:
    kernel = rows.Rows(chunk.design, basis, chunk)
    eta = kernel.predict(coef)
    chosen = np.flatnonzero(distances(valid, eta, chunk) <= within)[: _MOST_HELD // len(coef)]
    return _distinct(np.column_stack(as_constraints(valid, kernel, chunk, chosen, eta)))


def _distinct(*parts: np.ndarray) -> np.ndarray:
    found = {row.tobytes(): row for part in parts for row in part}
    return np.array(list(found.values())[: _MOST_HELD // parts[0].shape[1]]).reshape(-1, parts[0].shape[1])


def holding_rows(source: Source, basis: Basis, valid: ValidRange, coef: np.ndarray, known: Constraints) -> Constraints:
    """The distinct rows that touch the edge, as constraints in `basis`. They keep the widest margin that is `known`."""
    margin = float(known.margins.max())
    found = source.reduce(partial(_held, basis, valid, coef, _TOUCHING * margin), _distinct)
    return Constraints(np.ascontiguousarray(found[:, :-1]), found[:, -1].copy(), np.full(len(found), margin))


def edge_width(coef: np.ndarray, constraints: Constraints | None) -> float:
    """The distance within which rows count as on the edge, or 0 if the fit does not touch it."""
    if constraints is None:
        return 0.0
    touching = constraints.rows @ coef - constraints.limits <= _TOUCHING * constraints.margins
    return _ON_EDGE * float(constraints.margins[touching].max(initial=0))


def rows_on_edge(source: Source, basis: Basis, valid: ValidRange, coef: np.ndarray, width: float) -> EdgeRows | None:
    found = source.reduce(partial(_on_edge, basis, valid, coef, width), _merge_edge_rows)
    return found if found.n_rows else None
