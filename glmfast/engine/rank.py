"""Tell dependent columns from badly scaled ones.

X'WX alone cannot: it squares the condition number. So a column that its Cholesky factor finds nearly dependent is
replaced, inside the sweep, by its residual on the earlier columns, and X'WX is formed again. That is Gram-Schmidt with
reorthogonalisation, as accurate as a QR factorisation, and it leaves factors and sparse columns as they are stored.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast._native import solver
from glmfast.data.basis import Basis
from glmfast.data.source import add_fields
from glmfast.data.tally import check_design
from glmfast.engine import tasks
from glmfast.engine.estimate import Estimate
from glmfast.engine.problem import Problem
from glmfast.engine.records import Constraints

# Ratios of a Cholesky pivot to its diagonal entry.
SOUND_RATIO = 2e-6  # a column under this is replaced; it is a little above what src/metric.pxd asks of a start
LEAST_RATIO = 1e-7  # standard errors keep nine digits down to here
EASY_RATIO = 1e-2  # asked of a new basis, since several middling pivots in a row do as much harm as one small one
NO_RATIO = 1e-12  # and under this a step is mostly rounding
ALIASED = 1e-11  # of a column's length, as in R's glm
ROUNDING = 1e-14  # of the lengths of the terms that cancel


class Rank(NamedTuple):
    """A well-conditioned basis, and the dependencies left out of it."""

    basis: Basis
    null: np.ndarray  # one row of user coefficients per dropped column: 1 there, and X @ row = 0
    dropped: np.ndarray  # those columns
    lengths: np.ndarray  # the root mean square of each of the design's columns

    def carry(self, params: np.ndarray) -> np.ndarray:
        """Working coefficients with the same linear predictor as these user coefficients."""
        for column, row in zip(self.dropped, self.null, strict=True):
            params = params - params[column] * row
        return self.basis.from_user(params)

    def involved(self) -> np.ndarray:
        """A mask of the columns that take part in some dependency."""
        parts = np.abs(self.null) * self.lengths
        involved = (parts > 1e-8 * parts.max(axis=1, keepdims=True, initial=0)).any(axis=0)
        involved[self.dropped] = True
        return involved

    def noted_on(self, estimate: Estimate) -> Estimate:
        """The estimate, with what it must remember of the dependencies."""
        kept = self.basis.columns
        return estimate._replace(probe=self.probe(), dependent=tuple(kept[self.involved()[kept]].tolist()))

    def probe(self) -> np.ndarray | None:
        """User coefficients that give |x @ probe| > 1 for a row that breaks a dependency; None if there is none."""
        if not len(self.null):
            return None
        sizes = np.abs(self.null) @ self.lengths
        mix = 1 + np.sin(np.arange(1, len(sizes) + 1)) ** 2  # irregular, so that two breaks do not cancel
        return 1e7 * mix / np.where(sizes > 0, sizes, 1e-20) @ self.null


def _gram(problem: Problem, basis: Basis) -> np.ndarray:
    sums, gram = problem.source.reduce(partial(tasks.gram, basis), add_fields)
    if not np.isfinite(gram).all():
        check_design(problem.source)
    if not np.isfinite(gram).all() or ((gram.diagonal() == 0) & (np.abs(sums) > 0) & (np.abs(sums) < 1e-100)).any():
        raise ValueError("A column of X is so large or so small that its square is out of range. Rescale it.")
    return gram


def _with_combinations(basis: Basis, combinations: dict[int, np.ndarray]) -> Basis:
    if not combinations:
        return basis._replace(replaced=None, combinations=None)
    order = sorted(combinations)
    return basis._replace(replaced=np.array(order, np.int32), combinations=np.array([combinations[j] for j in order]))


def _combinations(basis: Basis) -> dict[int, np.ndarray]:
    if basis.replaced is None or basis.combinations is None:
        return {}
    return dict(zip(basis.replaced.tolist(), basis.combinations, strict=True))


def _revise(basis: Basis, residuals: dict[int, np.ndarray], dropped: list[int]) -> Basis:
    """Replace columns by their residuals, given on the centred columns, and leave out the dropped ones."""
    combinations = {j: row for j, row in (_combinations(basis) | residuals).items() if j not in dropped}
    for j in reversed(dropped if combinations else []):
        combinations = {k: row - row[j] * residuals[j] for k, row in combinations.items()}
    keep = np.delete(np.arange(len(basis.columns)), dropped)
    kept = Basis(basis.n_columns, basis.columns[keep], None if basis.shift is None else basis.shift[keep])
    return _with_combinations(kept, {int(np.searchsorted(keep, j)): row[keep] for j, row in combinations.items()})


def _lengths(basis: Basis, gram: np.ndarray) -> np.ndarray:
    """Of the columns as the user gave them, before centring."""
    squares = gram.diagonal()
    if basis.shift is not None:
        squares = squares + basis.shift * (2 * gram[0] + basis.shift * gram[0, 0])
    return np.sqrt(np.maximum(squares, 0))


def find_rank(problem: Problem) -> Rank:
    """Drop dependent columns, the later one first, and recondition those that are only nearly so."""
    basis = _with_combinations(problem.basis, {})
    gram = _gram(problem, basis)
    lengths = np.zeros(basis.n_columns)
    lengths[basis.columns] = _lengths(basis, gram)
    null: list[np.ndarray] = []
    dropped: list[int] = []
    for _ in range(8):
        own = lengths[basis.columns]
        noise = ALIASED * own
        for j, row in _combinations(basis).items():
            noise[j] = max(noise[j], ROUNDING * np.abs(row) @ own)
        factor = solver.Factorisation(gram, SOUND_RATIO, noise**2)
        kept = factor.kept
        residuals = {j: basis.to_centred(factor.residual(j)) for j in np.flatnonzero(~kept).tolist()}
        # A pivot can be believed only when it stands clear of the rounding in its diagonal entry.
        certain = (factor.pivots <= noise**2) & (1e-10 * gram.diagonal() <= noise**2)
        spanned = np.cumsum(kept) >= problem.tally.n_present
        if (doubt := ~kept & ~certain & ~spanned).any():
            spanned[doubt.argmax() :] = False
        gone = np.flatnonzero(~kept & (certain | spanned)).tolist()
        plain = _with_combinations(basis, {})
        null += [plain.to_user(residuals[j]) for j in gone]
        dropped += basis.columns[gone].tolist()
        basis = _revise(basis, residuals, gone)
        if len(gone) == len(residuals):
            break
        gram = _gram(problem, basis)
    order = np.argsort(dropped)[::-1]  # a dependency involves earlier columns only
    rows = np.array(null).reshape(len(null), basis.n_columns)
    return Rank(basis, rows[order], np.array(dropped, int)[order], lengths / np.sqrt(problem.tally.weight))


def refuse_constrained(rank: Rank, constraints: Constraints | None) -> None:
    """Dropping a column would change what the constraints allow."""
    if constraints is not None and (found := rank.involved() & constraints.rows.any(axis=0)).any():
        raise ValueError(
            f"bounds limits coefficient {found.argmax()} (counting from 0), whose column is a linear combination of "
            "others, so the limit has no single meaning. Drop one of those columns, or add a ridge penalty."
        )


def carry(old: Basis, coef: np.ndarray, new: Basis) -> np.ndarray:
    """Coefficients on another basis of the same centred columns, without the rounding of uncentring them."""
    return new._replace(shift=None).from_user(old._replace(shift=None).to_user(coef))


def _poor_columns(information: np.ndarray) -> tuple[solver.Factorisation, list[int]]:
    factor = solver.Factorisation(information, EASY_RATIO)
    poor = ~factor.kept & (information.diagonal() > 0)
    return factor, np.flatnonzero(poor).tolist() if np.isfinite(information).all() else []


def recondition(basis: Basis, information: Callable[[Basis], np.ndarray]) -> Basis:
    """The same columns, well conditioned under weights that the prior weights did not foresee; or `basis` if it is.

    It begins afresh, since a column that was replaced under other weights now only spreads rounding.
    """
    factor, poor = _poor_columns(information(plain := _with_combinations(basis, {})))
    if not poor:
        return basis if basis.replaced is None else plain
    if basis.replaced is not None and not _poor_columns(information(basis))[1]:
        return basis
    basis = plain
    for left in reversed(range(4)):
        if poor:
            basis = _revise(basis, {j: basis.to_centred(factor.residual(j)) for j in poor}, [])
            factor, poor = _poor_columns(information(basis)) if left else (factor, [])
    return basis
