"""The conditional modes of the effects, which the one loop finds as the optimum of a penalised problem."""

from __future__ import annotations

from collections.abc import Iterable
from math import isfinite
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Curvature, Status, Total, Want
from glmfast.base.caching import cached
from glmfast.data.tally import Tally
from glmfast.engine.records import NO_PENALTY, Goal, Start, Traits
from glmfast.engine.structure import Move, StructuredProblem
from glmfast.engine.sums import Request, Sums
from glmfast.families.base import Family
from glmfast.mixed.batch import LevelSums, Point
from glmfast.mixed.batches import Batches
from glmfast.mixed.crossing import Crossing
from glmfast.mixed.kernel import algebra
from glmfast.mixed.roots import Roots
from glmfast.mixed.system import System

# The criterion corrects for the last step, to first order, so that step needs no sweep of its own.
_GOAL = Goal(tol=1e-7, row_tol=1e-4, skip_tol=1e-4, max_iter=200, final=Want.OBSERVED)
_LONGEST_STEP = 2.0  # in eta, where that has no units. Newton's step for a level that is far out is longer still
_MOST_ROOM = 0.9  # the share of the way to its edge that a level may go in one step


class Barrier(NamedTuple):
    """What keeps a single standardised effect between the values at which a row of its level would be invalid."""

    lower: np.ndarray
    upper: np.ndarray
    weight: float

    def terms(self, modes: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Its part of the objective, score and information. Each edge costs the likelihood log(1 + 1 / gap)."""
        gaps = np.array([modes - self.lower, self.upper - modes])
        with np.errstate(divide="ignore", invalid="ignore"):
            near, far = 1 / gaps, 1 / (1 + gaps)
            value, push = np.log1p(near).sum(), self.weight * near * far
            return 2 * self.weight * value, push[0] - push[1], (push * (near + far)).sum(axis=0)

    def inside(self, modes: np.ndarray) -> np.ndarray:
        """The nearest values that are well clear of the edges."""
        margin = np.minimum((self.upper - self.lower) / 4, 1e-3)
        return np.clip(modes, self.lower + margin, self.upper - margin)


class Setting(NamedTuple):
    """The parameters that the modes depend on."""

    family: Family
    coef: np.ndarray
    roots: Roots
    dispersion: float
    barrier: Barrier | None = None


class Modes:
    """The penalised problem at one value of the standardised effects. It is the loop's `Information` too."""

    def __init__(
        self, problem: ModeProblem, setting: Setting, values: np.ndarray, point: Point, sums: LevelSums
    ) -> None:
        self.batches, self.crossing, self.setting = problem.batches, problem.crossing, setting
        self.values, self.point, self.sums = values, point, sums
        self.square = algebra.inner(values, values)
        self.objective = float(sums.totals[Total.DEVIANCE]) / setting.dispersion + self.square
        self.score, self.ridge = self.standardised(sums.score) - values, None
        if setting.barrier is not None:
            value, push, self.ridge = setting.barrier.terms(values)
            self.objective, self.score = self.objective + value, self.score + push

    def standardised(self, scores: np.ndarray) -> np.ndarray:
        """From scores of the effects at a dispersion of 1, to those of the standardised effects."""
        return algebra.times(
            self.batches.layout, self.setting.roots.matrices, scores, True, 1 / self.setting.dispersion
        )

    def _system(self, ridge: np.ndarray | None) -> System:
        setting = self.setting
        return System(
            self.batches.layout, self.crossing, setting.roots.matrices, self.sums.gram, 1 / setting.dispersion, ridge
        )

    @cached
    def system(self) -> System:
        return self._system(self.ridge)

    @property
    def sound(self) -> bool:
        """Whether every row is valid, and the likelihood curves down in every direction."""
        return not self.sums.totals[Total.INVALID] and isfinite(self.objective) and self.system.definite

    def factor(self, damping: float) -> _Stepper | None:
        system = self._system(damping * np.abs(self.system.diagonal)) if damping else self.system
        return _Stepper(self, system) if system.definite else None


class _Stepper(NamedTuple):
    """The loop's `Factor`. The levels of a single factor are independent, so each one's step is cut on its own."""

    modes: Modes
    system: System

    @property
    def diagonal(self) -> np.ndarray:
        return self.system.diagonal

    def solve(self, score: np.ndarray, settled: float) -> Move:
        setting, batches, step = self.modes.setting, self.modes.batches, self.system.solve(score)
        if (barrier := setting.barrier) is not None:
            step = np.clip(step, *(_MOST_ROOM * (edge - self.modes.values) for edge in barrier[:2]))
        moves = algebra.times(batches.layout, setting.roots.matrices, step)
        largest, (leading, *others) = (
            algebra.largest_change(batches.layout, batches.extents, moves),
            batches.layout.factors,
        )
        if largest > _LONGEST_STEP and not others and setting.family.valid.unit:
            levels = np.abs(leading.part(moves)).sum(axis=0)  # in a typical row
            leading.part(step)[:] /= np.maximum(levels / _LONGEST_STEP, 1)
        return Move(step, largest)


class ModeProblem(StructuredProblem):
    """Minimise deviance / dispersion + u'u over the standardised effects u, at one `Setting` after another."""

    setting: Setting
    latest: Modes | None = None  # where the observed information was last formed

    def __init__(self, batches: Batches, crossing: Crossing | None, family: Family, tally: Tally) -> None:
        super().__init__(batches.source, family, batches.basis, tally)
        self.batches, self.crossing, self.n_coef = batches, crossing, batches.layout.n_effects

    @property
    def cheap(self) -> bool:  # type: ignore[override]
        return False

    @property
    def traits(self) -> Traits:
        valid = self.family.valid
        return Traits(valid.predictors, valid.finite, valid.unit, valid.share, 0.0, Curvature.GENERAL, 1.0, 4)

    def at(self, setting: Setting, values: np.ndarray, request: Request | None = None) -> Modes:
        """Sweep at some standardised effects. The information is always formed, as that costs next to nothing."""
        layout, matrices = self.batches.layout, setting.roots.matrices
        point = Point(setting.family, setting.coef, algebra.times(layout, matrices, values))
        if request is not None:
            move = None if request.move is None else algebra.times(layout, matrices, request.move)
            request = Request(point.effects, request.want or Want.OBSERVED, move, *request[3:])
        return Modes(self, setting, values, point, self.batches.sweep(point, request))

    def structured_sweep(self, request: Request) -> tuple[Sums, Modes]:
        modes = self.at(self.setting, request.coef, request)
        if request.want in (Want.SCORE_ONLY, Want.OBSERVED):
            self.latest = modes
        values = np.concatenate([modes.sums.totals, np.zeros(self.n_coef), modes.score])
        values[Total.PEARSON] = values[Total.PEARSON] / self.setting.dispersion + modes.square
        values[Total.MAGNITUDE] /= self.setting.dispersion
        values[Total.DEVIANCE] = modes.objective
        return Sums(values, self.n_coef), modes

    def modes(self, setting: Setting, starts: Iterable[np.ndarray]) -> Modes | None:
        """The modes, from the first start that is valid. None if they are not a peak inside the valid range."""
        self.setting, self.latest, barrier = setting, None, setting.barrier
        inside = starts if barrier is None else map(barrier.inside, starts)
        outcome = self.run(map(Start, inside), _GOAL, NO_PENALTY)
        del self.loop  # the two refer to each other, and would keep the rows' arrays after the fit
        if outcome.status != Status.CONVERGED:
            return None
        found, self.latest = self.latest, None
        if found is None or np.abs(found.values - outcome.coef).max() > _GOAL.row_tol:
            found = self.at(setting, outcome.coef)
        return found if found.sound else None
