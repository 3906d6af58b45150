"""The likelihood of a generalized linear mixed model, by Laplace's method or quadrature, with its exact gradient.

The parameters are the coefficients, those of the effects' covariances, and any dispersion and shape. The gradient
allows for the way in which the modes move with them by one more solve, which gives the `adjustment`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import exp, inf, isfinite, log, nan
from typing import NamedTuple

import numpy as np

from glmfast._native.enums import Total
from glmfast.data.tally import Tally
from glmfast.engine.climb import Limits, is_definite
from glmfast.engine.estimate import Estimate
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.families.parameters import Parameter
from glmfast.mixed.batch import Batch
from glmfast.mixed.batches import Batches
from glmfast.mixed.criterion import Criterion, Curvature, Evaluation, State
from glmfast.mixed.crossing import Crossing
from glmfast.mixed.curvature import Adjustment, Hessian, laplace_hessian, working_hessian
from glmfast.mixed.kernel import algebra
from glmfast.mixed.modes import ModeProblem, Modes, Setting
from glmfast.mixed.quadrature import Integral, Quadrature, laplace
from glmfast.mixed.roots import RootParameters
from glmfast.mixed.streamed import StreamedQuadrature

# In the log of a dispersion or shape, whose derivatives are central differences with seven digits. Each family has them
# in a formula of its own, and the Tweedie density has too few digits for a shorter step.
_DIFFERENCE = 1e-3
_WIDEST_START = 1.5  # the standard deviation of effects that have no units
_LONGEST_COEF_STEP = 10.0
_DISPERSION_RANGE = 30.0  # in its logarithm, either side of the start
_TRUNCATED_ACCURACY = 1e-3  # near an edge the gradient is that of the integral itself, and the value that of the rule
_FAR = 0.1  # a relative change of the variances, in a step of EM, at which the average information is the better guide
_CENTRING, _VANISHING = 1.0, 1e-8  # weights of the barrier: for the centre of the nodes, and for the modes themselves


class _Change(NamedTuple):
    """Derivatives in one of the family's parameters, with the modes held."""

    slope: float
    curvature: float
    score: np.ndarray  # of the modes' score


class _Slope(NamedTuple):
    """A gradient, with what went into it that the curvature needs too."""

    gradient: np.ndarray
    adjustment: Adjustment
    moments: list[np.ndarray]
    changes: list[_Change]
    hessian: Hessian | None  # if the quadrature gave one


class _Anchor(NamedTuple):
    """A point from which the modes at others are predicted."""

    position: np.ndarray
    modes: np.ndarray
    jacobian: np.ndarray  # of the parameters of a `Hessian`, in those before the family's
    drift: np.ndarray  # that of a `Hessian`
    family_drifts: list[np.ndarray]

    def predict(self, position: np.ndarray) -> np.ndarray:
        step, size = position - self.position, len(self.jacobian)
        modes = self.modes + algebra.combination(step[:size] @ self.jacobian, self.drift)
        for length, drift in zip(step[size:], self.family_drifts, strict=True):
            modes += length * drift
        return modes


class MarginalCriterion(Criterion):
    """The coefficients are counted from the plain estimate, in units in which a change of 1 moves eta by about that."""

    def __init__(
        self, batches: Batches, crossing: Crossing | None, family: Family, plain: Estimate, tally: Tally,
        shape: Parameter | None,
    ) -> None:  # fmt: skip
        """A `shape` is estimated, starting from the family's own."""
        super().__init__(batches, crossing, family, plain)
        self.problem, self.shape = ModeProblem(batches, crossing, family, tally), shape
        self.anchor: _Anchor | None = None
        self.roots = RootParameters(self.layout, self.sums, self.within)
        self.quadrature: Quadrature | StreamedQuadrature | None = None
        self._constants: dict[tuple[float, float], float] = {}
        # Under separation only the finite part of the model moves, and the separated rows stay far out.
        finite, sizes = plain.covariance.basis, plain.covariance.matrix.diagonal() * plain.figures.pearson
        self.units = np.sqrt(np.where(sizes > 0, sizes, 1.0))
        span = np.eye(len(sizes)) if finite is plain.basis else plain.basis.from_user(finite.matrix().T)
        self.span, self.of_roots = span * self.units[:, None], slice(len(sizes), len(sizes) + self.roots.size)
        self._jacobian = np.eye(self.of_roots.stop, len(plain.coef) + self.roots.size, len(plain.coef) - len(sizes))
        self._jacobian[: len(sizes), : len(plain.coef)] = self.span
        self.has_hessian = family.compiled and crossing is None  # an exact one, but for the family's parameters
        widest = np.arcsinh(_WIDEST_START / self.roots.units) if family.valid.unit else inf
        ranges = [(0.0, -inf, inf)] * len(sizes)
        ranges += zip(np.minimum(self.roots.start, widest), self.roots.lower, self.roots.upper, strict=True)
        if not family.fixed_dispersion:
            ranges.append((t := log(self.within), t - _DISPERSION_RANGE, t + _DISPERSION_RANGE))
        if shape is not None:
            ends = shape.position(shape.lower.value), shape.position(shape.upper.value)
            ranges.append((shape.position(family.parameter), *ends))
        self.start, lower, upper = np.array(ranges).T
        self.limits = Limits(lower, upper, np.where(np.isinf(upper), _LONGEST_COEF_STEP, Limits().longest))

    @property
    def n_nodes(self) -> int:  # type: ignore[override]
        return 1 if self.quadrature is None else self.quadrature.n_nodes

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.has_hessian and len(self.start) == self.of_roots.stop

    def use_nodes(self, n_nodes: int) -> None:
        """Integrate with this many nodes from now on."""
        kind = StreamedQuadrature if self.batches.source.lazy else Quadrature
        self.quadrature = self.quadrature or kind(self.batches, n_nodes)
        self.quadrature.n_nodes = n_nodes
        if self.family.valid.predictors.restricted:
            self.accuracy = _TRUNCATED_ACCURACY
        self.has_hessian &= self.batches.sorted and not self.family.valid.predictors.restricted

    def _scatter(self, position: np.ndarray) -> tuple[Family, float]:
        """The family and the dispersion."""
        family = self.family
        dispersion = 1.0 if family.fixed_dispersion else exp(position[self.of_roots.stop])
        if isinstance(family, ShapedFamily) and (self.shape or family.dispersion_in_deviance):
            family = family.at(self.shape.value(position[-1]) if self.shape else dispersion)
        return family, dispersion

    def coef(self, position: np.ndarray) -> np.ndarray:
        """The working coefficients."""
        return self.plain.coef + position[: len(self.span)] @ self.span

    def _setting(self, position: np.ndarray, barrier_weight: float = _CENTRING) -> Setting:
        family, dispersion = self._scatter(position)
        setting = Setting(family, self.coef(position), self.roots.roots(position[self.of_roots]), dispersion)
        if not isinstance(self.quadrature, Quadrature) or not family.valid.predictors.restricted:
            return setting
        return setting._replace(barrier=self.quadrature.barrier(setting, barrier_weight))

    def _starts(self, position: np.ndarray) -> Iterator[np.ndarray]:
        if self.anchor is not None:
            yield self.anchor.predict(position)
            yield self.anchor.modes
        yield self.origin.effects

    def __call__(self, position: np.ndarray) -> Evaluation:
        return self._evaluation(position, self.problem.modes(self._setting(position), self._starts(position)), True)

    def near(self, position: np.ndarray, curving: bool = False) -> Evaluation:
        setting = self._setting(position)
        if self.anchor is None:
            return self(position)
        if isinstance(self.quadrature, Quadrature) and setting.barrier is not None:
            # The curvature is taken with the same rows at the edges. That of a corner says nothing of the errors.
            self.quadrature.held = self.coef(self.anchor.position)
            found, self.quadrature.held = self(position), None
            return found
        modes = self.problem.at(setting, self.anchor.predict(position))
        return self._evaluation(position, modes, curving) if modes.sound else self(position)

    def at_the_modes(self, found: Evaluation) -> State:
        """The state with the modes themselves, where a barrier had held them back from an edge."""
        setting, state = self._setting(found.position, _VANISHING), found.state
        if setting.barrier is None or (modes := self.problem.modes(setting, [state.modes])) is None:
            return state
        return state._replace(modes=modes.values, system=modes.system)

    def _saturated(self, family: Family, dispersion: float) -> float:
        if (key := (family.parameter, dispersion)) not in self._constants:
            self._constants[key] = family.total_loglike(self.batches.source, 0.0, dispersion)
        return self._constants[key]

    def _integral(self, modes: Modes, curving: bool = False) -> Integral:
        integral = laplace(modes) if self.quadrature is None else self.quadrature(modes, curving)
        return integral._replace(value=integral.value + self._saturated(modes.setting.family, modes.setting.dispersion))

    def _change(self, position: np.ndarray, modes: Modes, integral: Integral, k: int) -> _Change:
        setting, steps = modes.setting, _DIFFERENCE * np.outer((-1, 1), np.arange(len(position)) == k)
        sides = [self._scatter(position + step) for step in steps]
        if sides[0][0].parameter == sides[1][0].parameter:
            # A dispersion that only scales the deviance needs differences of the saturated likelihood alone.
            middle, values = (
                self._saturated(setting.family, setting.dispersion),
                [self._saturated(*side) for side in sides],
            )
            variances = algebra.diagonal(self.layout, modes.system.inverse)
            slope = (integral.deviance / setting.dispersion + (integral.stretch * (1 - variances)).sum()) / 2
            curvature = modes.sums.totals[Total.DEVIANCE] / setting.dispersion + algebra.inner(variances, 1 - variances)
            own = _Change(slope, curvature / 2, -modes.standardised(modes.sums.score))
        else:
            moved = [self.problem.at(setting._replace(family=a, dispersion=b), modes.values) for a, b in sides]
            middle, values = integral.value, [self._integral(each).value if each.sound else nan for each in moved]
            own = _Change(0.0, 0.0, (moved[1].score - moved[0].score) / (2 * _DIFFERENCE))
        return own._replace(
            slope=own.slope + (values[1] - values[0]) / (2 * _DIFFERENCE),
            curvature=own.curvature + (2 * middle - values[0] - values[1]) / _DIFFERENCE**2,
        )

    def _evaluation(self, position: np.ndarray, modes: Modes | None, curving: bool = False) -> Evaluation:
        if modes is None or not isfinite((integral := self._integral(modes, curving)).value):
            return Evaluation.impossible(position)
        layout, setting, system, u = self.layout, modes.setting, modes.system, modes.values
        covariance = system.half_covariance() * -integral.stretch
        tilts = self.batches.level_sums(partial(Batch.level_tilts, point=modes.point, covariance=covariance))
        v = system.solve(integral.pull + modes.standardised(tilts))
        shift = algebra.times(layout, setting.roots.matrices, v)

        task = partial(Batch.fixed_score, point=modes.point, covariance=covariance, shift=shift, scores=integral.scores)
        in_coef = self.span @ self.batches.reduce(task) / setting.dispersion
        products = algebra.level_products(layout, [u + v, u + modes.score], [u, v])
        each = zip(products, algebra.shrinkage(layout, system.inverse), strict=True)
        moments = [own - lost + integral.excess for own, lost in each]
        changes = [self._change(position, modes, integral, k) for k in range(self.of_roots.stop, len(position))]
        in_family = [change.slope + algebra.inner(v, change.score) for change in changes]

        gradient = np.concatenate([in_coef, self.roots.gradient(setting.roots, moments), in_family])
        state = State(setting.family, setting.dispersion, setting.coef, u, system)
        slope = _Slope(gradient, Adjustment(covariance, shift, tilts, v), moments, changes, integral.hessian)
        inform = partial(self._curvature, position, modes, slope)
        return Evaluation(position, integral.value + algebra.inner(v, modes.score), gradient, state, inform)

    def _curvature(self, position: np.ndarray, modes: Modes, slope: _Slope) -> Curvature:
        """Exact near a peak, where that can be had, but for the family's parameters. The point becomes the anchor."""
        roots, own, hessian = modes.setting.roots, self.of_roots, slope.hessian
        far = np.abs(slope.moments[0]).max() > _FAR * self.layout.factors[0].n_levels
        if far:
            hessian = None
        elif self.quadrature is None and self.has_hessian:
            hessian = laplace_hessian(modes, self.roots, slope.adjustment)
        jacobian, information = self._jacobian.copy(), np.zeros((len(position),) * 2)
        jacobian[own, len(self.plain.coef) :] *= roots.slopes
        known = information[: own.stop, : own.stop]
        if hessian is not None:
            known[:] = jacobian @ hessian.information @ jacobian.T
            known[own, own] -= np.diag(slope.gradient[own] * np.tanh(position[own]))
        if not (exact := hessian is not None and is_definite(known)):
            hessian = working_hessian(modes, self.roots)
            known[:] = jacobian @ hessian.information @ jacobian.T
            known[own, own] += self.roots.bend(roots, slope.moments)
        assert hessian is not None
        drifts = [modes.system.solve(change.score) for change in slope.changes]
        for k, (change, drift) in enumerate(zip(slope.changes, drifts, strict=True), own.stop):
            information[k, k] = change.curvature - algebra.inner(change.score, drift)
        self.anchor = _Anchor(position, modes.values, jacobian, hessian.drift, drifts)
        return Curvature(information, own.stop * exact)
