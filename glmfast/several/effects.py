"""Marginal effects and standardised means: those of the mean response, or of each category's probability."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.data.design import Numeric
from glmfast.fitted.columns import dense_rows
from glmfast.fitted.record import Fitted
from glmfast.formula.encoder import FormulaEncoder
from glmfast.inference.contrasts import row_quantities
from glmfast.inference.scenarios import Population, Sum, population_of
from glmfast.inference.variables import Columns, encode, formula_encoder
from glmfast.several.bands import at_a_limit
from glmfast.several.prediction import Target, predictions
from glmfast.several.record import SeveralFitted
from glmfast.several.rows import Evaluated
from glmfast.several.views import OneResponse

_SMOOTH = 1e-3  # the change in the slopes, as a share of them, when the step is quadrupled


def one_response(fit: Fitted) -> OneResponse:
    """The view that `glmfast.inference` takes of a fit with several predictors."""
    assert isinstance(fit, SeveralFitted)
    if fit.encoder.matrices:
        raise ValueError(
            f"The fit cannot tell which columns of X are also in {next(iter(fit.encoder.matrices))}=, so it cannot "
            "change a variable in both. Fit with glmfast.glm and formulas."
        )
    return OneResponse.of(fit)


class _Scenario(NamedTuple):
    rows: Evaluated

    def eta(self, _: np.ndarray) -> np.ndarray:
        """Finite where every predictor is."""
        return np.asarray(self.rows.eta.sum(axis=0))


class _Responses(Population):
    """A slope is a central difference of the response itself, since it acts through every predictor."""

    fit: OneResponse

    @cached_property
    def _given_offset(self) -> np.ndarray | float:
        """The part that came as values."""
        if (offset := self.chunk.offset) is None:
            return 0.0
        own = encode(formula_encoder(self.fit), self.columns, self.n_rows).offset
        return offset if own is None else offset - own

    def scenario(self, changes: Columns) -> Any:
        encoder, design, offset = self.fit.encoder, self.chunk.design, self.chunk.offset
        if isinstance(encoder, FormulaEncoder):
            encoded = encode(encoder, {**self.columns, **changes}, self.n_rows)
            design, offset = encoded.design, offset if encoded.offset is None else encoded.offset + self._given_offset
        else:
            values = np.where(self.present, dense_rows(self.chunk), 0.0)
            for name, column in changes.items():
                values[encoder.terms[name][0]] = column.values
            columns = np.arange(design.intercept, design.n_columns, dtype=np.int32)
            design = design._replace(pieces=(Numeric(columns, values[design.intercept :].T),))
        return _Scenario(self.fit.whole.evaluated(Chunk(design, None, offset=offset)))

    def _sums(self, rows: Evaluated, factors: np.ndarray | float) -> np.ndarray:
        """The lines of each response times these factors."""
        codes = range(len(self.fit.levels)) or [None]
        lines = np.zeros((self.n_groups, len(codes), Sum.GRADIENT + len(self.fit.params)))
        lines[..., Sum.WEIGHT] = self.total(self.weights)[:, None]
        for line, code in zip(lines.swapaxes(0, 1), codes, strict=True):
            response = rows.response(code)
            valid = self.present & ~np.isnan(response.value)
            weights = np.where(valid, self.weights * factors, 0.0)
            line[:, Sum.SIZE] = self.total(np.where(valid, weights * response.value, 0.0))
            line[:, Sum.N_INVALID] = self.total(self.present & ~valid)
            line[:, Sum.GRADIENT :] = rows.gradient(response, weights, self.groups, self.n_groups)
        if self.fit.estimability is not None:
            lines[..., Sum.N_UNDETERMINED] = self.total(self.present & self.fit.whole.inestimable(rows.chunk))[:, None]
        return lines

    def mean_in(self, scenario: Any) -> np.ndarray:
        return self._sums(scenario.rows, 1.0)

    def _difference(self, name: str, changes: Columns, step: np.ndarray) -> tuple[Evaluated, Evaluated, np.ndarray]:
        """The rows below and above, and the width between them."""
        below: Any
        above: Any
        (left, below, _), (right, above, _) = (self.nudged(name, changes, by, self.fit.params) for by in (-step, step))
        return below.rows, above.rows, right - left

    def _rates(self, below: Evaluated, above: Evaluated, width: np.ndarray) -> np.ndarray:
        """Each row's weighted slope, for each response."""
        return np.nan_to_num((above.expected - below.expected) * (self.weights / width), posinf=0, neginf=0)

    def slope(self, name: str, changes: Columns) -> np.ndarray:
        step, span = self.first_step(name, self.values_of(name, changes))
        below, above, width = self._difference(name, changes, step)
        lines, rates = self._sums(above, 1 / width), self._rates(below, above, width)
        lines[..., Sum.SIZE :] += self._sums(below, -1 / width)[..., Sum.SIZE :]
        lines[..., Sum.SIZE] = np.transpose([self.total(each) for each in rates])  # differenced before they are summed
        if (test := self.fit.estimability) is not None:  # so small a step breaks a dependency by too little to show
            probe = self.fit.whole.probe
            breach = np.abs(probe(test, above.chunk) - probe(test, below.chunk)).max(axis=0)
            lines[..., Sum.N_UNDETERMINED] += self.total(self.present & (breach * span > 100 * width))[:, None]
        doubt = np.abs(self._rates(*self._difference(name, changes, 4 * step)) - rates).sum(axis=1)
        rounding = 64 * np.finfo(float).eps * np.nansum(np.abs(above.expected) * (self.weights / step), axis=1)
        lines[..., Sum.N_ROUGH] = doubt > _SMOOTH * np.abs(rates).sum(axis=1) + rounding
        return lines


population_of.register(OneResponse, _Responses)


@row_quantities.register
def _(fit: OneResponse, code: int | None, chunk: Chunk) -> np.ndarray:
    rows = fit.whole.evaluated(chunk)
    mean, response = predictions(rows, Target(False, code), "raise"), rows.response(code)
    return np.vstack([mean, np.zeros(len(mean)), at_a_limit(fit.whole, rows, response, code), rows.jacobian(response)])
