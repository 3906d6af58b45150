"""The search for the peak of a mixed model's likelihood, and the curvature there."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmfast._native import solver
from glmfast.engine.climb import Summit, climb, positive
from glmfast.engine.options import Options
from glmfast.engine.records import DEFAULT_MAX_ITER
from glmfast.mixed.criterion import Criterion, Curvature, Evaluation
from glmfast.mixed.marginal import MarginalCriterion
from glmfast.mixed.quadrature import MOST_NODES
from glmfast.mixed.roots import FURTHEST, ZERO

_DWARFING = 10.0  # a parameter of `RootParameters` at which the effects are 10,000 times their errors
_MOST_STARTS = 6
_PATIENCE = 25  # rounds, after which a climb may be creeping along a ridge
_LEAST_STEP = 1e-10  # in parameters of order one
# The Hessian changes by about 1 / sqrt(levels) of itself in a standard error. So these, times that root, are the
# distances from the peak at which it is taken, and over which, both in standard errors.
_NEAR_ENOUGH, _DIFFERENCE = 3e-5, 1e-5
_DIFFERENCE_RANGE = 1e-7, 1e-3  # in the parameters themselves
_LEAST_FAMILY_DIFFERENCE = 1e-4  # their derivatives have fewer digits
# Twice the nodes may change the likelihood by this plus this share, and the estimates by so many standard errors.
_SETTLED_VALUE, _SETTLED_SHARE, _SETTLED_SHIFT = 1e-4, 1e-8, 2e-4
_UNSETTLED_SHIFT = 0.02  # at the most nodes, a greater one makes the fit a failure

_NO_MODES = (
    "the likeliest effect of some level is on the edge of the valid range, where Laplace's method does not hold. Use a "
    "link with no edge, or a single random intercept in a table in memory, with the default nodes"
)


class Optimum(NamedTuple):
    """Where the search ended."""

    found: Evaluation
    information: np.ndarray  # minus the Hessian
    free: np.ndarray  # a mask of the parameters that are not on a limit
    changes: np.ndarray  # for a linear model, the derivative of the coefficients' covariance in each free parameter
    n_iter: int
    failure: str | None

    @property
    def covariance(self) -> np.ndarray:
        """That of the parameters, with those on a limit taken as known."""
        return solver.Factorisation(self.information * (self.free & self.free[:, None]), 0).inverse()


def refined(
    criterion: MarginalCriterion, coarse: Evaluation, free: np.ndarray, n_nodes: int
) -> tuple[Evaluation, float]:
    """The same point with more nodes, which the criterion keeps, and how many standard errors they move the peak."""
    information = positive(coarse.information[np.ix_(free, free)])
    criterion.use_nodes(n_nodes)
    fine = criterion.near(coarse.position, curving=True)
    change = (fine.gradient - coarse.gradient)[free]
    return fine, float(np.sqrt(change @ np.linalg.solve(information, change)))


class _Search:
    """One climb after another, each from where the last ended."""

    def __init__(self, criterion: Criterion, options: Options) -> None:
        self.criterion, self.options, self.n_iter, self.settled = criterion, options, 0, False
        self.root_levels = min(factor.n_levels for factor in criterion.layout.factors) ** 0.5
        start = np.clip(criterion.start, criterion.limits.lower, criterion.limits.upper)
        for _ in range(_MOST_STARTS):  # smaller variances keep the modes further from an edge
            self.found = criterion(start)
            if np.isfinite(self.found.gradient).all():
                return
            start[criterion.of_roots] /= 2
        raise ValueError(f"The random effects cannot be fitted: {_NO_MODES}.")

    def _climb(
        self, start: Evaluation, distance: float, information: np.ndarray | None = None, most_rounds: int | None = None
    ) -> Summit[Evaluation]:
        """To within this many standard errors of the peak, with any `information` in place of the criterion's own."""
        evaluate = self.criterion.near if information is not None and self.criterion.exact else self.criterion

        def criterion(position: np.ndarray) -> Evaluation:
            found = start if (position == start.position).all() else evaluate(position)
            if information is not None:
                found.curvature = Curvature(information)
            return found

        rounds = min(max(self.options.max_iter - self.n_iter, 0), most_rounds or self.options.max_iter)
        limits, accuracy, exact = self.criterion.limits, self.criterion.accuracy, self.criterion.exact
        summit = climb(criterion, start.position, limits, _LEAST_STEP, distance**2, rounds, accuracy, exact)
        self.n_iter += summit.n_rounds
        return summit

    def _leave_ridge(self, distance: float) -> None:
        """Move to where one independent effect has no variance, if that is higher.

        Effects of columns that are nearly alike, such as 1 and a year, can trade their variances along a curved ridge.
        """
        before = after = self.n_iter
        position, criterion = self.found.position, self.criterion
        for k in np.flatnonzero(criterion.roots.independent):
            start, self.n_iter = position.copy(), before
            start[criterion.of_roots][k] = ZERO
            summit = self._climb(criterion(start), distance, most_rounds=_PATIENCE)
            if summit.found.value > self.found.value:
                self.found, after = summit.found, self.n_iter
        self.n_iter = after
        self.found.revisit()

    def approach(self) -> None:
        """Climb until the Hessian is that of the peak, with each variance that belongs at zero put there."""
        distance, own, roots = _NEAR_ENOUGH * self.root_levels, self.criterion.of_roots, self.criterion.roots
        most_rounds = _PATIENCE if roots.independent.any() else None
        _, self.found, self.settled, _ = self._climb(self.found, distance, most_rounds=most_rounds)
        if most_rounds and not self.settled:
            self._leave_ridge(distance)
            _, self.found, self.settled, _ = self._climb(self.found, distance)
        if not self.settled:
            return
        position = self.found.position.copy()
        reach = self.found.gradient / self.found.information.diagonal().clip(1e-300)
        vanishing = roots.diagonal & (position[own] < -2 * reach[own])  # Newton's step is all but the whole way
        position[own][vanishing] = ZERO
        mirrored = position.copy()
        mirrored[own] = roots.mirrored(position[own])
        for start in (position, mirrored)[: 1 + (mirrored != position).any()]:
            if (start != self.found.position).any():
                summit = self._climb(self.criterion(start), distance)
                if summit.settled and summit.found.value > self.found.value - distance**2:
                    self.found = summit.found
                else:
                    self.found.revisit()

    def add_nodes(self, criterion: MarginalCriterion) -> float:
        """Double the nodes until that no longer matters. It gives the last shift, in standard errors."""
        shift, climbed, enough = 0.0, True, False
        while self.settled and not enough and (n_nodes := criterion.n_nodes) < MOST_NODES:
            fine, shift = refined(criterion, self.found, self.free, 2 * n_nodes)
            allowed = _SETTLED_VALUE + _SETTLED_SHARE * abs(fine.value)
            if enough := shift <= _SETTLED_SHIFT and abs(fine.value - self.found.value) <= allowed:
                criterion.use_nodes(n_nodes)
                if climbed:
                    self.found.curvature = fine.curvature if criterion.has_hessian else self.found.curvature
                    break
            else:
                self.found, climbed = fine, False
                if shift < _UNSETTLED_SHIFT and 2 * n_nodes < MOST_NODES:
                    continue
            self.approach()
            climbed = True
        return shift

    @property
    def free(self) -> np.ndarray:
        position, limits = self.found.position, self.criterion.limits
        return (limits.lower < position) & (position < limits.upper)

    def _differences(self, n_exact: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """The information, by differences of the gradient past the first parameters; and the `changes`."""
        found, criterion, free = self.found, self.criterion, self.free
        information, changes = np.diag(np.abs(found.information.diagonal())), []
        errors = 1 / np.sqrt(information.diagonal().clip(1e-300))
        steps = np.clip(_DIFFERENCE * self.root_levels * errors, *_DIFFERENCE_RANGE)
        of_family = slice(criterion.of_roots.indices(len(steps))[1], None)
        steps[of_family] = np.maximum(steps[of_family], _LEAST_FAMILY_DIFFERENCE)
        for k in np.flatnonzero(free[n_exact:]) + n_exact:
            moved = criterion.near(found.position + steps[k] * (np.arange(len(steps)) == k))
            information[k, free] = (found.gradient - moved.gradient)[free] / steps[k]
            if (before := found.state.covariance) is not None:
                after = moved.state.covariance if np.isfinite(moved.value) else np.nan
                changes.append((after - before) / steps[k])
        information[:n_exact, n_exact:] = information[n_exact:, :n_exact].T
        information[:n_exact, :n_exact] = found.information[:n_exact, :n_exact]
        return np.where((free & free[:, None]) | np.eye(len(free), dtype=bool), information, 0), changes

    def optimum(self, failure: str | None, trusted: bool) -> Optimum:
        """Take the Hessian, and finish the climb on it. Only what is `trusted` of the criterion's own is kept."""
        found, free = self.found, self.free
        n_exact = found.curvature.n_exact * trusted
        information, changes = (
            (found.information, []) if n_exact == len(free) and free.all() else self._differences(n_exact)
        )
        if not np.isfinite(information).all():
            information, self.settled = found.information, False
        information = positive((information + information.T) / 2)
        if self.settled:
            self.found = self._climb(found, 10 * self.options.tol, information).found
        return Optimum(self.found, information, free, np.array(changes), self.n_iter, failure or self._failure())

    def _failure(self) -> str | None:
        if self.found.position[self.criterion.of_roots].max() >= (FURTHEST if self.settled else _DWARFING):
            return "the likelihood keeps rising with a variance, as the responses hardly vary within levels"
        if self.settled:
            return None
        by_laplace = self.criterion.n_nodes == 1
        if (
            by_laplace
            and self.criterion.family.valid.predictors.restricted
            and self.options.max_iter >= DEFAULT_MAX_ITER
        ):
            return _NO_MODES
        if self.n_iter >= self.options.max_iter:
            return (
                f"it used all max_iter={self.options.max_iter} iterations. Raise max_iter, or use fewer random effects"
            )
        return "no step raises the likelihood, though its slope is not zero. Use fewer random effects, or another link"


def maximise(criterion: Criterion, options: Options, add_nodes: bool = False) -> Optimum:
    """The peak of a criterion. With `add_nodes` its quadrature is refined until the answer settles."""
    search, failure = _Search(criterion, options), None
    search.approach()
    if add_nodes and isinstance(criterion, MarginalCriterion) and search.add_nodes(criterion) > _UNSETTLED_SHIFT:
        failure = (
            f"quadrature has not settled at {criterion.n_nodes} nodes, as happens when a variance runs off towards "
            "infinity because the responses hardly vary within levels"
        )
    # A quadrature's Hessian is that of the integral itself, which a rule of the caller's need not be near.
    return search.optimum(failure, criterion.n_nodes == 1 or (add_nodes and criterion.n_nodes < MOST_NODES))
