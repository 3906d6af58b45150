"""The numbers behind an effect plot, for models of tables and of arrays alike."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.fitted.abilities import Ability
from glmfast.fitted.prediction import Predictor, for_each_row, predictions
from glmfast.fitted.record import Fitted
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.levels import match_labels
from glmfast.formula.tables import Table, no_such_column
from glmfast.inference.bands import mean_band
from glmfast.inference.variables import Columns, encode, reduce_with_columns
from glmfast.plots.diagnostics import MOST_ROWS, shown_rows

_TYPICAL_ROWS = 20_000
_SCALES = "response", "link"


class Data(NamedTuple):
    """Training rows. A factor is given by the positions of its levels."""

    family: Family
    values: dict[str, np.ndarray]
    y: np.ndarray
    mu: np.ndarray
    weights: np.ndarray
    offset: np.ndarray


def levels_of(fit: Fitted) -> dict[str, Any]:
    """Each variable that a curve depends on, with its levels, or None for a number."""
    encoder = fit.encoder
    if not isinstance(encoder, FormulaEncoder):
        return dict.fromkeys(encoder.terms)
    encoder = encoder.without_levels()
    if odd := [name for name, each in encoder.variables.items() if each.kind != "number" and not each.levels]:
        raise ValueError(f"{odd[0]} is neither a number nor a factor of known levels. Make it one in the table.")
    return {name: variable.levels for name, variable in encoder.variables.items()}


def check_variables(fit: Fitted, names: list[str]) -> None:
    for name in names:
        if name not in (known := levels_of(fit)):
            raise no_such_column(str(name), known, "The model has no variable")


class _Gatherer(NamedTuple):
    """Tasks that give a chunk's part of `Data`, as a list of one list of arrays."""

    model: Predictor
    share: float

    def _rest(self, chunk: Chunk, shown: np.ndarray) -> list[np.ndarray]:
        mu = predictions(self.model.family, self.model.params, "response", "nan", chunk)
        offset = np.zeros(len(mu)) if (own := self.model.encoder.own_offset(chunk)) is None else own
        return [array[shown] for array in (chunk.y, mu, chunk.total_weights, offset)]

    def from_table(self, levels: Mapping[str, Any], chunk: Chunk, columns: Columns) -> list[list[np.ndarray]]:
        shown = shown_rows(self.share, chunk)
        values = {name: columns[name].values[shown] for name in levels}
        for name in filter(levels.get, levels):
            coded: Any = columns[name].take(shown).coded()
            values[name] = np.array(match_labels(coded.labels, levels[name]), int)[coded.values]
        return [[*values.values(), *self._rest(chunk, shown)]]

    def from_design(self, columns: list[int], chunk: Chunk) -> list[list[np.ndarray]]:
        shown, basis = shown_rows(self.share, chunk), plain_basis(len(self.model.params))
        kernel = rows.Rows(chunk.design, basis)
        if len(columns) > 2:  # many columns of a few rows
            values = list(kernel.take(shown).T[columns])
        else:
            values = [kernel.predict((basis.columns == column).astype(float))[shown] for column in columns]
        return [[*values, *self._rest(chunk, shown)]]


def training_data(fit: Fitted, names: list[str], most: int = MOST_ROWS) -> Data:
    """These variables in the present rows, or in a random choice of about `most` of them."""
    share = most / min(fit.require_training().source.n_rows, max(fit.nobs, most))
    levels, gatherer = levels_of(fit), _Gatherer(fit.without_rows(), share)
    if isinstance(fit.encoder, FormulaEncoder):
        parts = reduce_with_columns(fit, names, partial(gatherer.from_table, {name: levels[name] for name in names}))
    else:
        columns = [fit.encoder.terms[name][0] for name in names]
        parts = fit.checked_rows().reduce(partial(gatherer.from_design, columns))
    *values, y, mu, weights, offset = map(np.concatenate, zip(*parts, strict=True))
    return Data(fit.family, dict(zip(names, values, strict=True)), y, mu, weights, offset)


def typical_values(fit: Fitted, besides: Collection[str]) -> dict[str, Any]:
    """The weighted median or the commonest level of each other variable."""
    levels = {name: each for name, each in levels_of(fit).items() if name not in besides}
    if not levels:
        return {}
    data, typical = training_data(fit, list(levels), _TYPICAL_ROWS), {}
    for name, values in data.values.items():
        if levels[name]:
            typical[name] = levels[name][np.bincount(values, data.weights).argmax()]
        else:
            typical[name] = float(np.quantile(values, 0.5, weights=data.weights, method="inverted_cdf"))
    return typical


def curve(fit: Fitted, values: Mapping[str, Any], offset: float | None, alpha: float) -> np.ndarray:
    """The mean, its limits and eta at these values. `offset` replaces the one that they give, unless it is None.

    Effects by level are at their average. The limits are NaN for a fit that has no Wald intervals.
    """
    encoder = fit.encoder
    table = Table({name: values[name] for name in levels_of(fit)})
    if isinstance(encoder, FormulaEncoder):
        encoder = encoder.without_levels()
        columns = {name: table.column(name) for name in encoder.variables}
        encoded = encode(encoder, columns, table.n_rows)
    else:
        encoded = encoder.encode({name: values[name] for name in encoder.terms}, 0.0, 1.0)
    if offset is not None:
        encoded = encoded._replace(offset=np.full(table.n_rows, offset))
    if encoded.offset is not None and (groupings := fit.encoder.groupings):
        encoded = encoded._replace(offset=encoded.offset + sum(grouping.unseen_effect for grouping in groupings))
    if fit.has(Ability.WALD) and fit.has(Ability.BANDS):
        return mean_band(fit, encoded, alpha, None, "nan")[:4]
    mean, eta = (for_each_row(encoded, partial(predictions, fit.family, fit.params, s, "nan")) for s in _SCALES)
    return np.array([mean, mean * np.nan, mean * np.nan, eta])


def adjusted(family: Family, observed: np.ndarray, fitted: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Observed means of groups of rows, moved on the link scale from their own fitted means to the `drawn` ones.

    Without this, the other variables would set the means apart from a curve that fits them well.
    """
    valid, moved = family.valid.means, np.where(np.isnan(drawn), np.nan, observed)
    inside = valid.contains(observed) & valid.contains(fitted) & valid.contains(drawn)
    link = family.link
    moved[inside] = means(family, link(observed[inside]) - link(fitted[inside]) + link(drawn[inside]))
    return moved
