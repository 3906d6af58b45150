"""Find a direction along which the deviance keeps falling, or show that there is none.

A row *pulls* if its response is at or past a limit that the mean reaches only as eta goes to infinity: a zero count, or
a 0 or 1. The data are separated if some direction moves pulling rows only, and each the way that it pulls.

Most fits never come here. If a Newton step moves no row by much, it solves the score equations with residuals that keep
their signs, and by Stiemke's lemma no direction exists.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows, solver
from glmfast.data.basis import Basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.data.tally import tally
from glmfast.engine import tasks
from glmfast.engine.problem import Problem, centred_basis
from glmfast.engine.rank import find_rank
from glmfast.engine.records import Constraints
from glmfast.families.ranges import ValidRange

_TOLERANCE = 1e-11  # of the length of X @ direction
_FULL_SEARCH_COLUMNS = 300  # past this, wait for Newton's method to single out the rows


class Direction(NamedTuple):
    """Working coefficients along which the deviance falls. Rows that it moves by less than `least` stay."""

    coef: np.ndarray
    least: float


def pulls(valid: ValidRange, chunk: Chunk) -> np.ndarray:
    """+1 or -1 for the way each present row pulls eta, else 0."""
    y: Any = chunk.response
    sign = (y >= valid.y_upper).astype(float) - (y <= valid.y_lower)
    present = chunk.present
    return (sign if valid.increasing else -sign) * (True if present is None else present)


def _movement(basis: Basis, valid: ValidRange, both: np.ndarray, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """eta at both[0], and how far the step both[1] moves it, relative to its size."""
    eta, change = rows.Rows(chunk.design, basis).predict(both)
    with np.errstate(all="ignore"):
        eta = eta if chunk.offset is None else eta + chunk.offset
        change /= np.abs(eta) + valid.unit
    present = chunk.present
    return eta, change if present is None else np.where(present, change, 0.0)


def limit_predictors(problem: Problem, closeness: float) -> tuple[float, float]:
    """The eta, going down and going up, at which a pulling row has only this share left of its usual score."""
    family, valid, typical = problem.family, problem.family.valid, problem.typical_eta
    steps = (valid.unit or abs(typical)) * np.geomspace(1, 1e9, 200)
    ends = []
    for sign, y in zip((-1, 1), (valid.y_lower, valid.y_upper)[:: 1 if valid.increasing else -1], strict=True):
        eta = typical + sign * np.r_[0, steps]
        if np.isfinite(y):
            with np.errstate(all="ignore"):
                score = np.abs(family.terms(np.full(len(eta), y), None, eta).score) * np.r_[steps[0], steps]
            eta = eta[: 1 + np.flatnonzero(np.r_[score[:-1] <= closeness * score[0], True])[0]]
        ends.append(float(eta[-1]))
    return ends[0], ends[1]


def _without_runaways(
    basis: Basis, valid: ValidRange, both: np.ndarray, far: tuple[float, float], chunk: Chunk
) -> Chunk:
    eta, change = _movement(basis, valid, both, chunk)
    sign = pulls(valid, chunk)
    return chunk.without((sign * change > 3e-3) | ((sign < 0) & (eta < far[0])) | ((sign > 0) & (eta > far[1])))


def _without_pulling(valid: ValidRange, chunk: Chunk) -> Chunk:
    return chunk.without(pulls(valid, chunk) != 0)


def without_moved(basis: Basis, valid: ValidRange, direction: Direction, chunk: Chunk) -> Chunk:
    return chunk.without(_along(basis, valid, direction.coef, chunk) > direction.least)


def _along(basis: Basis, valid: ValidRange, coef: np.ndarray, chunk: Chunk) -> np.ndarray:
    """How far `coef` moves each row the way that it pulls; NaN for a row that does not pull."""
    sign = pulls(valid, chunk)
    sign[sign == 0] = np.nan
    return sign * rows.Rows(chunk.design, basis).predict(coef)


def restricted(problem: Problem, change: Any) -> Problem:
    """The problem on the rows that `change` leaves present."""
    source = problem.source.changed(change)
    return Problem(source, problem.family, centred_basis(source, problem.basis.columns), tally(source), problem.report)


def _free_directions(problem: Problem, change: Any) -> np.ndarray:
    """Working coefficients that move none of the rows that `change` leaves."""
    held = restricted(problem, change)
    return problem.basis.from_user(find_rank(held).null) if held.tally.n_present else np.eye(problem.n_coef)


def _pull_sums(basis: Basis, valid: ValidRange, chunk: Chunk) -> tuple[Any, Any]:
    sign = pulls(valid, chunk)
    return rows.Rows(chunk.design, basis).accumulate(sign, np.abs(sign))


def _opposed(
    basis: Basis, valid: ValidRange, coef: np.ndarray, below: float, limit: int, chunk: Chunk
) -> tuple[np.ndarray, np.ndarray]:
    along = _along(basis, valid, coef, chunk)
    chosen = tasks.lowest_distinct(along, limit, below)
    return along[chosen], pulls(valid, chunk)[chosen, None] * rows.Rows(chunk.design, basis).take(chosen)


class _Cone:
    """The directions, among some free ones, that move no row against its pull. It learns rows as they are needed."""

    def __init__(self, problem: Problem, free: np.ndarray, pull: np.ndarray, gram: np.ndarray) -> None:
        self.problem, self.limit = problem, min(20 * len(free) + 50, 1000)
        gram = free @ gram @ free.T
        scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
        values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
        kept = values > 1e-13
        self.axes = (vectors[:, kept] / np.sqrt(values[kept])).T * scale @ free  # X @ axes.T is orthonormal
        self.pull = self.axes @ pull
        self.normals = np.empty((0, len(self.axes)))

    def learn(self, coef: np.ndarray, below: float) -> bool:
        """Add the rows that `coef` moves least, if it moves any by less than `below`."""
        task = partial(_opposed, self.problem.basis, self.problem.family.valid, coef, below, self.limit)
        found = self.problem.source.reduce(task, partial(tasks.merge_lowest, self.limit))[1]
        self.normals = np.concatenate([self.normals, found @ self.axes.T])
        return len(found) > 0

    def strict(self) -> Direction | None:
        """A direction that moves every pulling row."""
        for _ in range(50):
            point = solver.nearest_point(np.zeros(len(self.axes)), self.normals, np.ones(len(self.normals)))
            if point is None or not np.linalg.norm(point) < 0.01 / _TOLERANCE:
                return None
            if not self.learn(point @ self.axes, 0.3):
                return Direction(point @ self.axes, 0.1)
        return None

    def any(self) -> Direction | None:
        """Project the total pull onto the cone. In these axes the projection is 0, or at least 1 long."""
        for _ in range(200):
            point = solver.nearest_point(self.pull, self.normals, np.zeros(len(self.normals)))
            if point is None or (length := float(np.linalg.norm(point))) < 0.5:
                return None
            if not self.learn(point @ self.axes, -_TOLERANCE * length):
                return Direction(point @ self.axes, 100 * _TOLERANCE * length)
        return None


def find_direction(problem: Problem, coef: np.ndarray, move: np.ndarray) -> Direction | None:
    """Look first among the rows that Newton's method is carrying off, which is quick, and then among all."""
    basis, valid = problem.basis, problem.family.valid
    searches: list[Any] = [
        partial(_without_runaways, basis, valid, np.array([coef, move]), limit_predictors(problem, 1e-4))
    ]
    if problem.n_coef <= _FULL_SEARCH_COLUMNS:
        searches.append(partial(_without_pulling, valid))
    sums = None
    for change in searches:
        if not len(free := _free_directions(problem, change)):
            continue
        sums = sums or problem.source.reduce(partial(_pull_sums, basis, valid), add_fields)
        cone, direction = _Cone(problem, free, *sums), None
        if len(free) == problem.n_coef and cone.learn(coef, np.inf):
            direction = cone.strict()
        if direction := direction or cone.any():
            return direction
    return None


def is_separated_within(problem: Problem, free: np.ndarray, bounds: Constraints | None) -> bool:
    """Whether the columns in the mask `free` separate the data, along a direction that `bounds` never stops.

    Both refer to the design's own columns. Such coefficients run off whatever the others are.
    """
    columns = problem.basis.columns[free[problem.basis.columns]]
    if not len(columns):
        return False
    part = problem.with_basis(centred_basis(problem.source, columns))
    if not len(directions := _free_directions(part, partial(_without_pulling, part.family.valid))):
        return False
    cone = _Cone(part, directions, *part.source.reduce(partial(_pull_sums, part.basis, part.family.valid), add_fields))
    if bounds is not None:
        held = np.r_[bounds.rows, -bounds.rows[: bounds.n_equal]]
        normals, sizes = (each @ part.basis.matrix() for each in (held, np.abs(held)))
        normals, sizes = normals @ cone.axes.T, np.abs(sizes) @ np.abs(cone.axes).max(axis=0, initial=0)
        cone.normals = np.where(np.abs(normals) > _TOLERANCE * sizes[:, None], normals, 0.0)
    return cone.any() is not None


def _push_needed(
    basis: Basis, valid: ValidRange, coef: np.ndarray, direction: Direction, far: tuple[float, float], chunk: Chunk
) -> float:
    along = _along(basis, valid, direction.coef, chunk)
    moved = np.flatnonzero(along > direction.least)
    sign, eta = pulls(valid, chunk)[moved], tasks.predictor(basis, coef, chunk)[moved]
    return float((sign * (np.where(sign < 0, *far) - eta) / along[moved]).max(initial=-np.inf))


def push_length(problem: Problem, coef: np.ndarray, direction: Direction) -> float:
    """How far to go from `coef` for the separated rows to add next to nothing to the deviance."""
    far = limit_predictors(problem, 1e-11)
    return problem.source.reduce(partial(_push_needed, problem.basis, problem.family.valid, coef, direction, far), max)
