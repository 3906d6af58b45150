"""Dense columns and effects by level as one problem for the driver."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Curvature, Total
from glmfast.base.caching import cached
from glmfast.data.source import Source
from glmfast.data.tally import Tally
from glmfast.effects.information import Elimination, Information
from glmfast.effects.panel import Panel
from glmfast.engine.records import Traits
from glmfast.engine.structure import Move, StructuredProblem
from glmfast.engine.sums import Request, Sums
from glmfast.families.base import Family

_LEVEL_STRIDE = 2.0  # the most that a level's own score moves it in one step; times the largest |eta| if that has units
_PRIOR_ROWS = 0.5  # at the mean response, which each lead level gains for its start
# The share of a step's decrement that may be missed: far from the optimum, near it, at it, and for least squares.
_LOOSEST, _TIGHTEST, _LAST, _EXACT = 1e-2, 1e-7, 1e-2, 1e-13


class Additions(NamedTuple):
    """What is added to the deviance."""

    ridge: np.ndarray | None = None  # adds coef' ridge coef, for the working columns
    level_ridge: np.ndarray | None = None  # adds level_ridge @ effects**2
    barrier: float = 0.0  # adds -2 barrier log(distance), for each row and each edge of the valid range


class Stepper(NamedTuple):
    """An information that is ready to give steps."""

    elimination: Elimination
    diagonal: np.ndarray
    extents: np.ndarray
    bounds: np.ndarray  # where each factor's effects begin
    scale: float  # of the objective; 0 if it is quadratic

    def solve(self, score: np.ndarray, settled: float) -> Move:
        """A step misses no more than the quadratic model does, which is about the square of its decrement."""

        def tolerance(decrement: float) -> float:
            if decrement <= settled:
                return _LAST
            return min(max(decrement / self.scale, _TIGHTEST), _LOOSEST) if self.scale else _EXACT

        step = self.elimination.solve(score, tolerance)
        sizes, p = np.abs(step), len(self.extents)
        return Move(step, float(sizes[:p] @ self.extents + np.maximum.reduceat(sizes[p:], self.bounds).sum()))


class Curvatures(NamedTuple):
    """The information of one sweep, as the loop asks for it."""

    information: Information  # with any dense ridge
    added: np.ndarray | float  # to the diagonal of the effects
    least: np.ndarray | float  # entry on that diagonal, for no level to step too far
    extents: np.ndarray
    bounds: np.ndarray
    scale: float

    def factor(self, damping: float) -> Stepper | None:
        gram, weights = self.information[:2]
        added = np.maximum(self.added + damping * np.abs(weights), self.least - weights)
        if (weights + self.added + damping * np.abs(weights)).min() < 0:
            return None
        gram = gram + damping * np.diag(np.abs(gram.diagonal()))
        elimination = Elimination(self.information._replace(gram=gram), added)
        if not elimination.within_factor.kept.all():
            return None
        return Stepper(elimination, np.concatenate([gram.diagonal(), weights + added]), *self[3:])


class EffectsProblem(StructuredProblem):
    """After a run, `elimination` is that of the information which the goal asked to end with."""

    def __init__(
        self,
        source: Source,
        panel: Panel,
        family: Family,
        tally: Tally,
        report: Callable[[float], None] | None = None,
        additions: Additions = Additions(),  # noqa: B008
    ) -> None:
        super().__init__(source, family, panel.basis, tally, report)
        self.panel, self.additions, self.n_coef = panel, additions, panel.n_columns + panel.n_effects
        self.column_extents = panel.extents()
        self.bounds = np.cumsum([0, *map(len, panel.levels[:-1])])

    @cached
    def cheap(self) -> bool:
        return not self.source.lazy and self.source.n_rows * (self.panel.n_columns + 10) < 1e5

    @property
    def separable(self) -> bool:
        return self.additions.level_ridge is None and super().separable

    @property
    def curvature(self) -> Curvature:
        return Curvature.GENERAL if self.additions.barrier else self.family.curvature

    @property
    def traits(self) -> Traits:
        valid = self.family.valid
        return Traits(valid.predictors, valid.finite, valid.unit, valid.share, 0.0, self.curvature, 1.0, 1)

    @property
    def elimination(self) -> Elimination | None:
        """None if that information is not positive definite."""
        stepper: Stepper | None = self.loop.factor  # type: ignore[assignment]
        return stepper and stepper.elimination

    def close(self) -> None:
        """Free the loop's memory now. The two refer to each other, so it would otherwise wait for the collector."""
        vars(self).pop("loop", None)

    def structured_sweep(self, request: Request) -> tuple[Sums, Curvatures | None]:
        (ridge, level_ridge, barrier), p = self.additions, self.panel.n_columns
        sums, information = self.panel.sweep(self.family, request, barrier)
        if self.report is not None:
            self.report(sums.deviance)
        if ridge is not None:
            sums.score[:p] -= (pull := ridge @ request.coef[:p])
            sums.values[Total.DEVIANCE] += pull @ request.coef[:p]
            information = information and information._replace(gram=information.gram + ridge)
        if level_ridge is not None:
            sums.score[p:] -= (pull := level_ridge * request.coef[p:])
            sums.values[Total.DEVIANCE] += np.einsum("l,l", pull, request.coef[p:])
        if information is None:
            return sums, None
        # One wild level would otherwise shorten the step for all. Near the optimum this changes nothing.
        stride = _LEVEL_STRIDE * (self.family.valid.unit or max(-sums.eta_min, sums.eta_max))
        quadratic = self.curvature == Curvature.CONSTANT
        least = np.abs(sums.score[p:]) / stride if stride > 0 and not quadratic else 0.0
        scale = 0.0 if quadratic else min(abs(sums.deviance), sums.pearson)
        added = 0.0 if level_ridge is None else level_ridge
        return sums, Curvatures(information, added, least, self.column_extents, self.bounds, scale)

    def start(self) -> np.ndarray:
        """Coefficients that give each lead level about its mean response, and every row a valid mean if any can."""
        family, tally, typical = self.family, self.tally, self.typical_mean
        weights, y, offsets = self.panel.lead_totals()
        prior = _PRIOR_ROWS * tally.weight / tally.nobs
        means = (np.clip(y / weights, *family.valid.means) * weights + prior * typical) / (weights + prior)
        eta = np.asarray(family.link(means), float)
        effects, (lower, upper) = eta - offsets / weights, family.valid.predictors
        if family.valid.predictors.restricted:
            room = np.minimum(family.valid.distance(eta), (upper - lower - tally.offset_max + tally.offset_min) / 2) / 2
            effects = np.clip(effects, lower - tally.offset_min + room, upper - tally.offset_max - room)
        return np.concatenate([np.zeros(self.panel.n_columns), effects, np.zeros(self.panel.n_effects - len(eta))])
