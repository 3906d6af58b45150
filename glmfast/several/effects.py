"""Marginal effects and standardised means: those of the mean response, or of each category's probability."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.design import Numeric
from glmfast.fitted.record import Fitted
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.inference.contrasts import row_quantities
from glmfast.inference.means import Means, joined_means, standardised_means
from glmfast.inference.scenarios import Population, Sum, population_of
from glmfast.inference.variables import Columns, encode
from glmfast.several.bands import at_a_limit
from glmfast.several.prediction import Target, predictions
from glmfast.several.record import SeveralFitted
from glmfast.several.rows import Evaluated
from glmfast.several.views import OneResponse

_SMOOTH = 1e-3  # the change in the slopes, as a share of them, when the step is quadrupled


def one_response(fit: SeveralFitted, code: int | None) -> OneResponse:
    """The view of one category's probability, or of the mean."""
    if fit.encoder.matrices:
        raise ValueError(
            f"The fit cannot tell which columns of X are also in {next(iter(fit.encoder.matrices))}=, so it cannot "
            "change a variable in both. Fit with glmfast.glm and formulas."
        )
    return OneResponse.of(fit, code)


class _Responses(Population):
    """A slope is a central difference of the response itself, since it acts through every predictor."""

    fit: OneResponse

    def _changed(self, changes: Columns) -> Evaluated:
        encoder, design, offset = self.fit.encoder, self.chunk.design, self.chunk.offset
        if isinstance(encoder, FormulaEncoder):
            encoded = encode(encoder, {**self.columns, **changes}, self.n_rows)
            design = encoded.design
            if offset is not None and encoded.offset is not None:  # some of it may have come as values
                offset = offset + (encoded.offset - np.asarray(encode(encoder, self.columns, self.n_rows).offset))
        else:
            basis, first = plain_basis(design.n_columns), int(design.intercept)
            values = rows.Rows(design, basis).take(np.arange(self.n_rows, dtype=np.int64))
            values[~self.present] = 0
            for name, column in changes.items():
                values[:, encoder.terms[name][0]] = column.values
            design = design._replace(pieces=(Numeric(basis.columns[first:], values[:, first:]),))
        return self.fit.whole.evaluated(Chunk(design, None, offset=offset))

    def _sums(self, changed: Evaluated, factors: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """The lines of the response times these factors, and each row's part in their size."""
        lines = np.zeros((self.n_groups, Sum.GRADIENT + len(self.fit.params)))
        response = changed.response(self.fit.code)
        valid = self.present & ~np.isnan(response.value)
        weights = np.where(valid, self.weights * factors, 0.0)
        sizes = np.where(valid, weights * response.value, 0.0)
        lines[:, Sum.WEIGHT], lines[:, Sum.SIZE] = self.total(self.weights), self.total(sizes)
        lines[:, Sum.N_INVALID] = self.total(self.present & ~valid)
        for group in range(self.n_groups):
            own = weights if self.groups is None else weights * (self.groups == group)
            lines[group, Sum.GRADIENT :] = changed.gradient(response, own)
        if self.fit.estimability is not None:
            lines[:, Sum.N_UNDETERMINED] = self.total(self.present & self.fit.whole.inestimable(changed.chunk))
        return lines, sizes

    def mean(self, changes: Columns) -> np.ndarray:
        return self._sums(self._changed(changes), 1.0)[0]

    def _moved(self, name: str, changes: Columns, step: np.ndarray | float) -> tuple[np.ndarray, Evaluated]:
        """A row stays where it is if the step would leave a transform's domain."""
        x = self.values_of(name, changes)
        changed = self._changed({**changes, name: Column("number", moved := x + step)})
        if not (inside := np.isfinite(changed.eta).all(axis=0)).all():
            changed = self._changed({**changes, name: Column("number", moved := np.where(inside, moved, x))})
        return moved, changed

    def mean_one_up(self, name: str, changes: Columns) -> np.ndarray:
        try:
            return self._sums(self._moved(name, changes, 1.0)[1], 1.0)[0]
        except ValueError:  # the step led into a class that the fit never saw
            lines = self.mean(changes)
            lines[:, Sum.N_UNDETERMINED] = 1
            return lines

    def _difference(self, name: str, changes: Columns, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (left, below), (right, above) = (self._moved(name, changes, each) for each in (-step, step))
        (low, low_sizes), (high, high_sizes) = (
            self._sums(below, 1 / (left - right)),
            self._sums(above, 1 / (right - left)),
        )
        high[:, Sum.SIZE :] += low[:, Sum.SIZE :]
        high[:, Sum.SIZE] = self.total(sizes := low_sizes + high_sizes)
        if (test := self.fit.estimability) is not None:  # so small a step breaks a dependency by too little to show
            probe = self.fit.whole.probe
            breach = np.abs(probe(test, above.chunk) - probe(test, below.chunk)).max(axis=0)
            span = self.first_step(name, self.values_of(name, changes))[1]
            high[:, Sum.N_UNDETERMINED] += self.total(self.present & (breach * span > 100 * (right - left)))
        return high, sizes

    def slope(self, name: str, changes: Columns) -> np.ndarray:
        step = self.first_step(name, self.values_of(name, changes))[0]
        (lines, sizes), (_, wider) = (self._difference(name, changes, each) for each in (step, 4 * step))
        rounding = np.finfo(float).eps * np.abs(self._sums(self._changed(changes), 64 / step)[1]).sum()
        lines[:, Sum.N_ROUGH] = np.abs(wider - sizes).sum() > _SMOOTH * np.abs(sizes).sum() + rounding
        return lines


population_of.register(OneResponse, _Responses)


@row_quantities.register
def _(fit: OneResponse, chunk: Chunk) -> np.ndarray:
    evaluated = fit.whole.evaluated(chunk)
    mean, jacobian = (
        predictions(evaluated, Target(False, fit.code), "raise"),
        evaluated.jacobian(evaluated.response(fit.code)),
    )
    return np.vstack([mean, np.zeros(len(mean)), at_a_limit(fit.whole, evaluated, jacobian, fit.code), jacobian.T])


def by_category(fit: SeveralFitted, table_of: Callable[[Fitted], pd.DataFrame]) -> Any:
    """A table of the mean; or those of each category's probability as one, with a first column `category`."""
    if not (levels := fit.levels):
        return table_of(one_response(fit, None))
    tables = [table_of(one_response(fit, code)) for code in range(len(levels))]
    for level, table in zip(levels, tables, strict=True):
        table.insert(0, "category_" if "category" in table else "category", level)
    order = np.arange(len(levels) * len(tables[0])).reshape(len(levels), -1).T.ravel()
    return pd.concat(tables).iloc[order]


def standardised(fit: SeveralFitted, name: str, at: Any, by: Any, alpha: float, method: str | None) -> Means:
    """As `Fit.means`. Each category's probabilities are a set of means of their own, as a subgroup's are."""
    if not fit.levels:
        return standardised_means(one_response(fit, None), name, at, by, alpha, method)
    views = (one_response(fit, code) for code in range(len(fit.levels)))
    tables = [standardised_means(view, name, at, by, alpha, method) for view in views]
    return joined_means(dict(zip(fit.levels, tables, strict=True)), "category")
