"""What happens to the mean response when one variable of a table is changed in every row.

The rows are encoded again with the changed values, so transforms, interactions and offsets need no algebra here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.source import add_fields
from glmfast.engine.tasks import means
from glmfast.fitted.prediction import linear_predictor
from glmfast.fitted.record import Fitted
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.inference.variables import (
    Columns,
    at_level,
    encode,
    formula_encoder,
    offset_variables,
    reduce_with_columns,
    without_absent,
)

ALIASED = "the data cannot tell it, as the change leads to combinations or classes that the fit does not determine"
_INVALID = "some rows have no valid mean at that value. See valid_interval()"
_ROUGH = "the model jumps or is infinitely steep at the values of some rows, so it has no slope there"
_STEP = 1e-5  # of the variable's size: about the cube root of the rounding error, the best for a central difference
_SHRINK, _MOST_SHRINKS = 64, 6  # of the step, in rows where the model bends on a smaller scale than the variable's
_SETTLED, _SMOOTH = 1e-6, 1e-4  # changes in a rate, as a share of it, when the step is quadrupled
_SIZE, _N_INVALID, _N_UNDETERMINED, _N_ROUGH, _GRADIENT = range(5)  # the layout of a line of sums


class Effect(NamedTuple):
    """One line of the table."""

    variable: str
    contrast: str
    size: float
    gradient: np.ndarray  # in the user's coefficients
    columns: list[int]  # of the terms that read the variable
    flaw: str = ""  # why it has no value


def _columns_reading(encoder: FormulaEncoder, name: str) -> list[int]:
    return [j for term, names in encoder.term_variables.items() if name in names for j in encoder.terms[term]]


def linear_columns(encoder: FormulaEncoder) -> dict[str, int]:
    """The variables that are one column of the design, as they stand, and enter in no other way."""
    offsets, atoms = offset_variables(encoder), dict(zip(encoder.labels, encoder.recipe.parsed.atoms, strict=True))
    uses = Counter(name for names in encoder.term_variables.values() for name in names)
    plain = {atoms[term].tree.path: columns[0] for term, columns in encoder.terms.items() if term in atoms}
    return {
        name: column
        for name, column in plain.items()
        if uses[name] == 1 and name not in offsets and encoder.variables[name].kind == "number"
    }


def _contrasts(encoder: FormulaEncoder, name: str) -> list[str]:
    variable = encoder.variables[name]
    if variable.levels:
        return [f"{level} - {variable.base}" for level in variable.levels if level != variable.base]
    if variable.kind != "number":
        raise ValueError(f"{name} is neither a number nor a factor of known levels. Leave it out of names.")
    recipe = encoder.recipe
    atoms = zip(recipe.parsed.atoms, encoder.codings, strict=True)
    return ["+1" if any(coding.levels and name in recipe.inputs[atom.text] for atom, coding in atoms) else "slope"]


class _Scenario(NamedTuple):
    kernel: rows.Rows
    part: np.ndarray  # the part of eta that the variable decides
    breach: np.ndarray  # beyond 1 in size where the row breaks a dependency


class _Secant(NamedTuple):
    """A central difference of eta in each row."""

    below: _Scenario
    above: _Scenario
    width: np.ndarray
    rate: np.ndarray


class _Changes:
    """The changes of one variable in one chunk. Each gives a line of weighted sums."""

    def __init__(self, fit: Fitted, name: str, chunk: Chunk, columns: Columns, eta: np.ndarray) -> None:
        self.encoder = formula_encoder(fit)
        self.fit, self.name, self.columns, self.n_rows = fit, name, columns, chunk.design.n_rows
        self.weights, self.eta = chunk.total_weights, eta
        self.coef = np.zeros(len(fit.params))  # other terms are left out, or their rounding would swamp a small step
        self.own = _columns_reading(self.encoder, name)
        self.coef[self.own] = fit.params[self.own]
        self.actual = self.scenario(columns[name])

    def scenario(self, values: Column) -> _Scenario:
        encoded = encode(self.encoder, {**self.columns, self.name: values}, self.n_rows)
        kernel, test = rows.Rows(encoded.design, plain_basis(len(self.coef))), self.fit.estimability
        part = kernel.predict(self.coef) + (0 if encoded.offset is None else encoded.offset)
        return _Scenario(kernel, part, np.zeros(1) if test is None else kernel.predict(test))

    def total(self, values: Column) -> np.ndarray:
        """Of the means, with the variable at these values."""
        family, changed, present = self.fit.family, self.scenario(values), self.weights > 0
        eta = self.eta + (changed.part - self.actual.part)
        valid = family.predictor_domain.contains(eta)
        eta[~valid] = family.valid.inside
        gradient = changed.kernel.accumulate(self.weights * family.link.inverse_derivative(eta))[0]
        faults = (present & ~valid).sum(), (present & (np.abs(changed.breach) > 1)).sum(), 0
        return np.r_[(self.weights * means(family, eta)).sum(), faults, gradient]

    def difference(self, changed: np.ndarray, base: np.ndarray) -> np.ndarray:
        line = changed - base
        line[_SIZE + 1 : _GRADIENT] = (changed + base)[_SIZE + 1 : _GRADIENT]
        return line

    def _nudged(self, x: np.ndarray, step: np.ndarray | float) -> tuple[np.ndarray, _Scenario]:
        """A row stays where it is if the step would leave a transform's domain, as at a spline's last knot."""
        moved = x + step
        changed = self.scenario(Column("number", moved))
        if not (inside := np.isfinite(changed.part)).all():
            changed = self.scenario(Column("number", moved := np.where(inside, moved, x)))
        return moved, changed

    def _secant(self, x: np.ndarray, step: np.ndarray) -> _Secant:
        (left, below), (right, above) = self._nudged(x, -step), self._nudged(x, step)
        rate = np.where(self.weights > 0, (above.part - below.part) / (right - left), 0.0)
        return _Secant(below, above, right - left, rate)

    def _tangent(self, x: np.ndarray, step: np.ndarray) -> tuple[_Secant, bool]:
        """The secant once its rate does not depend on the step, and whether it still does, as across a jump."""
        for _ in range(_MOST_SHRINKS + 1):
            secant = self._secant(x, step)
            doubt, sizes = np.abs(self._secant(x, 4 * step).rate - secant.rate), np.abs(secant.rate)
            rounding = 64 * np.finfo(float).eps * np.abs(secant.above.part) / secant.width
            coarse = (doubt > _SETTLED * sizes + rounding) & (step > 1e-10 * np.abs(x))
            if not doubt[coarse].sum() > _SETTLED * sizes.sum():
                break
            step = np.where(coarse, step / _SHRINK, step)
        return secant, not np.nansum(doubt) <= _SMOOTH * sizes.sum()

    def slope(self) -> np.ndarray:
        """Of the means' derivatives."""
        link, variable = self.fit.family.link, self.encoder.variables[self.name]
        x, low, high = self.columns[self.name].values.astype(float), variable.low or 0.0, variable.high or 0.0
        span, present = (high - low) or abs(high) or 1.0, self.weights > 0
        # On positive values, a transform such as the log bends on the scale of the value itself.
        step = _STEP * (np.minimum(x, span) if low > 0 else np.minimum(np.abs(x) + 1e-3 * span, span))
        (below, above, width, rate), rough = self._tangent(x, step)
        undetermined = (present & (np.abs(above.breach - below.breach) * span > 100 * width)).sum()
        slopes = self.weights * link.inverse_derivative(self.eta)
        gradient = np.zeros(len(self.coef))
        factors = np.where(present, slopes / width, 0.0)
        gradient[self.own] = (above.kernel.accumulate(factors)[0] - below.kernel.accumulate(factors)[0])[self.own]
        gradient += self.actual.kernel.accumulate(self.weights * link.inverse_second_derivative(self.eta) * rate)[0]
        return np.r_[(slopes * rate).sum(), 0, undetermined, rough, gradient]

    def unit_step(self) -> np.ndarray:
        column = self.columns[self.name]
        line = self.total(column)
        try:
            moved = self._nudged(column.values.astype(float), 1.0)[0]
        except ValueError:  # the same rows encoded without the step, so it led into a class that the fit never saw
            line[_N_UNDETERMINED] = 1
            return line
        return self.difference(self.total(Column("number", moved)), line)

    def lines(self) -> Iterator[np.ndarray]:
        """In the order of `_contrasts`."""
        variable = self.encoder.variables[self.name]
        if variable.levels:
            base = self.total(at_level(variable.base, self.n_rows))
            for level in variable.levels:
                if level != variable.base:
                    yield self.difference(self.total(at_level(level, self.n_rows)), base)
        elif _contrasts(self.encoder, self.name) == ["slope"]:
            yield self.slope()
        else:
            yield self.unit_step()


def _sums(fit: Fitted, names: list[str], chunk: Chunk, columns: Columns) -> tuple[float, np.ndarray]:
    weights = chunk.total_weights
    if not weights.any():
        return 0.0, np.zeros(1)
    columns = without_absent(chunk, columns)
    eta = linear_predictor(fit.params, chunk)
    eta = np.where(weights > 0, eta, fit.family.valid.inside)
    with np.errstate(divide="ignore", invalid="ignore"):
        lines = [line for name in names for line in _Changes(fit, name, chunk, columns, eta).lines()]
    return float(weights.sum()), np.array(lines)


def counterfactual_effects(fit: Fitted, names: list[str]) -> list[Effect]:
    """A slope for each number, and for each factor a contrast of each level with the base."""
    encoder = formula_encoder(fit)
    labels = [(name, contrast) for name in names for contrast in _contrasts(encoder, name)]
    task = partial(_sums, fit.without_rows(), names)
    weight, sums = reduce_with_columns(fit, encoder.variables, task, add_fields)
    reading, effects = {name: _columns_reading(encoder, name) for name in names}, []
    for (name, contrast), line in zip(labels, sums / weight, strict=True):
        flaw = _INVALID if line[_N_INVALID] else ALIASED if line[_N_UNDETERMINED] else _ROUGH * bool(line[_N_ROUGH])
        effects.append(Effect(name, contrast, line[_SIZE], line[_GRADIENT:], reading[name], flaw))
    return effects
