"""The numbers behind an effect plot, for models of tables and of arrays alike."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.formula.levels import match_labels
from glmfast.formula.tables import Table, no_such_column
from glmfast.inference.variables import Columns, encode, reduce_with_columns
from glmfast.plots.diagnostics import MOST_ROWS, shown_rows
from glmfast.results.bands import mean_band
from glmfast.results.estimates import Estimates
from glmfast.results.model import for_each_row, predictions

_TYPICAL_ROWS = 20_000
_SCALES = "response", "link"


class Data(NamedTuple):
    """Training rows. A factor is given by the positions of its levels."""

    values: dict[str, np.ndarray]
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray


def levels_of(fit: Estimates) -> dict[str, Any]:
    """Each variable that prediction reads, with its levels, or None for a number."""
    encoder: Any = fit._encoder
    if not hasattr(encoder, "variables"):
        return dict.fromkeys(encoder.terms)
    if odd := [name for name, each in encoder.variables.items() if each.kind != "number" and not each.levels]:
        raise ValueError(f"{odd[0]} is neither a number nor a factor of known levels. Make it one in the table.")
    return {name: variable.levels for name, variable in encoder.variables.items()}


def check_variables(fit: Estimates, names: list[str]) -> None:
    for name in names:
        if name not in (known := levels_of(fit)):
            raise no_such_column(str(name), known, "The model has no variable")


def _gathered(share: float, chunk: Chunk, values: Mapping[str, np.ndarray]) -> list[list[np.ndarray]]:
    shown, offset = shown_rows(share, chunk), np.zeros(chunk.design.n_rows) if chunk.offset is None else chunk.offset
    return [[array[shown] for array in (*values.values(), chunk.y, chunk.total_weights, offset)]]


def _from_table(levels: Mapping[str, Any], share: float, chunk: Chunk, columns: Columns) -> list[list[np.ndarray]]:
    values = {name: columns[name].values for name in levels}
    for name in filter(levels.get, levels):
        coded: Any = columns[name].coded()
        values[name] = np.array(match_labels(coded.labels, levels[name]))[coded.values]
    return _gathered(share, chunk, values)


def _from_design(columns: Mapping[str, int], share: float, chunk: Chunk) -> list[list[np.ndarray]]:
    basis, values = plain_basis(chunk.design.n_columns), {}
    if len(columns) > 2:  # the typical values of many columns, from a few rows
        shown = shown_rows(share, chunk)
        matrix = rows.Rows(chunk.design, basis).take(shown)[:, list(columns.values())]
        return [[*matrix.T, *_gathered(share, chunk, {})[0]]]
    for name, column in columns.items():
        values[name] = rows.Rows(chunk.design, basis).predict((basis.columns == column).astype(float))
    return _gathered(share, chunk, values)


def training_data(fit: Estimates, names: list[str], most: int = MOST_ROWS) -> Data:
    """These variables in the present rows, or in a random choice of about `most` of them."""
    share, levels = most / min(fit._training.source.n_rows, max(fit.nobs, most)), levels_of(fit)
    if hasattr(fit._encoder, "variables"):
        parts = reduce_with_columns(fit, names, partial(_from_table, {name: levels[name] for name in names}, share))
    else:
        columns = {name: fit._encoder.terms[name][0] for name in names}
        parts = fit._own_rows().reduce(partial(_from_design, columns, share))
    *values, y, weights, offset = map(np.concatenate, zip(*parts, strict=True))
    return Data(dict(zip(names, values, strict=True)), y, weights, offset)


def typical_values(fit: Estimates, besides: Any) -> dict[str, Any]:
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


def curve(fit: Estimates, values: Mapping[str, Any], offset: float | None, alpha: float) -> np.ndarray:
    """The mean, its limits and eta at these values. `offset` replaces the one that they give, unless it is None.

    The limits are NaN for a fit that has no Wald intervals.
    """
    encoder: Any = fit._encoder
    table = Table({name: values[name] for name in levels_of(fit)})
    if hasattr(encoder, "variables"):
        columns = {name: table.column(name) for name in encoder.variables}
        encoded = encode(encoder, columns, table.n_rows)
    else:
        encoded = encoder.encode({name: values[name] for name in encoder.terms}, 0.0, 1.0)
    if offset is not None:
        encoded = encoded._replace(offset=np.full(table.n_rows, offset))
    if not (fit.on_boundary or fit._record.no_inference):
        return mean_band(fit, encoded, fit._critical_value(alpha, "z"), "nan")[:4]
    mean, eta = (for_each_row(encoded, partial(predictions, fit.family, fit._params, s, "nan")) for s in _SCALES)
    return np.array([mean, mean * np.nan, mean * np.nan, eta])
