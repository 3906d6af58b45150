"""One chunk of training rows as they would be with some variables changed, and sums over them.

The rows of a table are encoded again with the changed values, so transforms, interactions and offsets need no algebra.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property, singledispatch
from typing import NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.engine.tasks import means
from glmfast.fitted.prediction import linear_predictor
from glmfast.fitted.record import Fitted
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.inference.delta import absorbed_direction, aliasing_probe
from glmfast.inference.variables import Columns, encode, fitted_codes, variables_of

_STEP = 1e-5  # of the variable's size: about the cube root of the rounding error, the best for a central difference
_SHRINK, _MOST_SHRINKS = 64, 6  # of the step, in rows where the model bends on a smaller scale than the variable's
_SETTLED, _SMOOTH = 1e-6, 1e-4  # changes in a rate, as a share of it, when the step is quadrupled


class Sum(IntEnum):
    """The layout of a line of weighted sums. The gradient fills the rest of it."""

    WEIGHT = 0
    SIZE = 1
    DRIFT = 2
    N_INVALID = 3
    N_UNDETERMINED = 4
    N_ROUGH = 5
    GRADIENT = 6


class Scenario(NamedTuple):
    kernel: rows.Rows
    shifts: dict[int, np.ndarray]  # for a model of a matrix, what is added to some of the kernel's columns
    offset: np.ndarray | None  # as far as the variables decide it

    def times(self, coef: np.ndarray) -> np.ndarray:
        return sum((coef[column] * shift for column, shift in self.shifts.items()), self.kernel.predict(coef))

    def eta(self, coef: np.ndarray) -> np.ndarray:
        return self.times(coef) if self.offset is None else self.times(coef) + self.offset


class _Secant(NamedTuple):
    """A central difference of eta in each row."""

    below: Scenario
    above: Scenario
    width: np.ndarray
    rate: np.ndarray
    rounding: np.ndarray  # of the rate


class Population:
    """The rows, with the subgroup of each. Its methods give a line of sums, laid out as `Sum`, for each subgroup.

    For a response of categories, each subgroup has a line for each of them.
    """

    def __init__(self, fit: Fitted, chunk: Chunk, columns: Columns, groups: np.ndarray | None, n_groups: int) -> None:
        self.fit, self.chunk, self.columns, self.groups, self.n_groups = fit, chunk, columns, groups, n_groups
        self.weights, self.n_rows = chunk.total_weights, chunk.design.n_rows
        self.present, self.basis = self.weights > 0, plain_basis(len(fit.params))
        self.direction = absorbed_direction(fit, chunk.design)
        self.test = aliasing_probe(fit)

    def scenario(self, changes: Columns) -> Scenario:
        """The rows with these variables changed."""
        encoder = self.fit.encoder
        if isinstance(encoder, FormulaEncoder):
            coded = fitted_codes(encoder, self.chunk, changes)
            encoded = encode(encoder, {**self.columns, **changes}, self.n_rows, coded)
            return Scenario(rows.Rows(encoded.design, self.basis), {}, encoded.offset)
        shifts = {
            encoder.terms[name][0]: np.where(self.present, column.values - self.columns[name].values, 0.0)
            for name, column in changes.items()
        }
        return Scenario(rows.Rows(self.chunk.design, self.basis), shifts, None)

    @cached_property
    def _rest(self) -> np.ndarray | float:
        """The part of eta that no variable decides: that of offsets which came as values."""
        if self.chunk.offset is None:
            return 0.0
        return linear_predictor(self.fit.params, self.chunk) - self.scenario({}).eta(self.fit.params)

    @cached_property
    def _usual_breach(self) -> np.ndarray | float:
        """What the rows as they are give under the test for aliased columns."""
        return 0.0 if self.test is None or self.fit.estimability is not None else self.scenario({}).times(self.test)

    def total(self, values: np.ndarray) -> np.ndarray:
        return values.sum(keepdims=True) if self.groups is None else np.bincount(self.groups, values, self.n_groups)

    def _gradient(self, scenario: Scenario, values: np.ndarray) -> np.ndarray:
        """The sum of the scenario's rows, each times its value."""
        if self.groups is None:
            sums = scenario.kernel.accumulate(values)[0][None]
        else:
            sums = scenario.kernel.group_sums(values, self.groups, self.n_groups)
        for column, shift in scenario.shifts.items():
            sums[:, column] += self.total(values * shift)
        return sums

    def _lines(self, scenario: Scenario, sizes: np.ndarray, slopes: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Of a figure of each row, with its derivative in eta."""
        lines, slopes = np.zeros((self.n_groups, Sum.GRADIENT + len(self.fit.params))), self.weights * slopes
        lines[:, Sum.WEIGHT], lines[:, Sum.SIZE] = self.total(self.weights), self.total(self.weights * sizes)
        lines[:, Sum.GRADIENT :] = self._gradient(scenario, slopes)
        if self.direction is not None:
            lines[:, Sum.DRIFT] = self.total(slopes * self.direction)
        if not valid.all():
            lines[:, Sum.N_INVALID] = self.total(self.present & ~valid)
        if self.test is not None:
            breach = scenario.times(self.test) - self._usual_breach
            lines[:, Sum.N_UNDETERMINED] = self.total(self.present & (np.abs(breach) > 1))
        return lines

    def _valid_eta(self, scenario: Scenario) -> tuple[np.ndarray, np.ndarray]:
        """With a stand-in for the rows that have no valid mean, and a mask of the others."""
        eta = scenario.eta(self.fit.params) + self._rest
        valid = self.fit.family.predictor_domain.contains(eta)
        eta[~valid] = self.fit.family.valid.inside
        return eta, valid

    def mean(self, changes: Columns) -> np.ndarray:
        """Of the means, with these variables changed."""
        return self.mean_in(self.scenario(changes))

    def mean_in(self, scenario: Scenario) -> np.ndarray:
        """Of the means in a scenario."""
        family, (eta, valid) = self.fit.family, self._valid_eta(scenario)
        return self._lines(scenario, means(family, eta), family.link.inverse_derivative(eta), valid)

    def values_of(self, name: str, changes: Columns) -> np.ndarray:
        return {**self.columns, **changes}[name].values.astype(float)

    def mean_one_up(self, name: str, changes: Columns) -> np.ndarray:
        """Of the means, with these variables changed and then 1 added to the named one."""
        try:
            scenario = self.nudged(name, changes, 1.0, self.fit.params)[1]
        except ValueError:  # the same rows encode without the step, so it led into a class that the fit never saw
            lines = self.mean(changes)
            lines[..., Sum.N_UNDETERMINED] = 1
            return lines
        return self.mean_in(scenario)

    def nudged(
        self, name: str, changes: Columns, step: np.ndarray | float, coef: np.ndarray
    ) -> tuple[np.ndarray, Scenario, np.ndarray]:
        """A row stays where it is if the step would leave a transform's domain, as at a spline's last knot."""
        x = self.values_of(name, changes)
        scenario = self.scenario({**changes, name: Column("number", moved := x + step)})
        if not (inside := np.isfinite(eta := scenario.eta(coef))).all():
            scenario = self.scenario({**changes, name: Column("number", moved := np.where(inside, moved, x))})
            eta = scenario.eta(coef)
        return moved, scenario, eta

    def _secant(self, name: str, changes: Columns, step: np.ndarray) -> _Secant:
        coef, own = np.zeros(len(self.fit.params)), list(self.fit.encoder.columns_reading(name))
        coef[own] = self.fit.params[own]  # other terms are left out, or their rounding would swamp a small step
        (left, below, low), (right, above, high) = (self.nudged(name, changes, each, coef) for each in (-step, step))
        width = right - left
        rate = np.where(self.present, (high - low) / width, 0.0)
        return _Secant(below, above, width, rate, 64 * np.finfo(float).eps * np.abs(high) / width)

    def _tangent(self, name: str, changes: Columns, step: np.ndarray) -> tuple[_Secant, bool]:
        """The secant once its rate does not depend on the step, and whether it still does, as across a jump."""
        least = 1e-10 * np.abs(self.values_of(name, changes))
        for _ in range(_MOST_SHRINKS + 1):
            secant = self._secant(name, changes, step)
            doubt, sizes = np.abs(self._secant(name, changes, 4 * step).rate - secant.rate), np.abs(secant.rate)
            coarse = (doubt > _SETTLED * sizes + secant.rounding) & (step > least)
            if not doubt[coarse].sum() > _SETTLED * sizes.sum():
                break
            step = np.where(coarse, step / _SHRINK, step)
        return secant, not np.nansum(doubt) <= _SMOOTH * sizes.sum()

    def first_step(self, name: str, x: np.ndarray) -> tuple[np.ndarray, float]:
        """A step for a central difference at each of these values of a variable, and the variable's span."""
        variable = variables_of(self.fit.encoder)[name]
        low, high = variable.low, variable.high
        if low is None or high is None:
            low, high = x[self.present].min(), x[self.present].max()
        span = (high - low) or abs(high) or 1.0
        # On positive values, a transform such as the log bends on the scale of the value itself.
        return _STEP * np.minimum(np.where((low > 0) & (x > 0), x, np.abs(x) + 1e-3 * span), span), span

    def slope(self, name: str, changes: Columns) -> np.ndarray:
        """Of the means' derivatives in the named variable, with these variables changed."""
        link, (step, span) = self.fit.family.link, self.first_step(name, self.values_of(name, changes))
        (below, above, width, rate, _), rough = self._tangent(name, changes, step)
        scenario = self.scenario(changes)
        eta, valid = self._valid_eta(scenario)
        slopes = link.inverse_derivative(eta)
        lines = self._lines(scenario, slopes * rate, link.inverse_second_derivative(eta) * rate, valid)
        factors, own = (
            np.where(self.present, self.weights * slopes / width, 0.0),
            list(self.fit.encoder.columns_reading(name)),
        )
        lines[:, Sum.GRADIENT :][:, own] += (self._gradient(above, factors) - self._gradient(below, factors))[:, own]
        if (test := self.test) is not None:
            breach = np.abs(above.times(test) - below.times(test))
            lines[:, Sum.N_UNDETERMINED] += self.total(self.present & (breach * span > 100 * width))
        lines[:, Sum.N_ROUGH] = rough
        return lines


@singledispatch
def population_of(fit: Fitted, chunk: Chunk, columns: Columns, groups: np.ndarray | None, n_groups: int) -> Population:
    """The `Population` of a chunk. A kind of fit whose means are not those of one predictor registers its own."""
    return Population(fit, chunk, columns, groups, n_groups)
