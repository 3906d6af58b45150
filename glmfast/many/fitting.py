"""Fit one design to many responses, or under many sets of weights."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from glmfast.base.errors import warn
from glmfast.base.progress import counting
from glmfast.data.arguments import Arguments
from glmfast.data.inputs import as_numbers
from glmfast.data.training import Training
from glmfast.families.base import Family
from glmfast.families.checks import checked_tally
from glmfast.families.continuous import Gaussian
from glmfast.families.discrete import Binomial
from glmfast.families.totals import is_fractional
from glmfast.fitted.fitting import fitting, too_few_rows
from glmfast.many.batch import Batch, BatchFitter, new_table
from glmfast.many.fits import Fits

_BLOCK_VALUES = 1 << 16
_FRACTIONAL_TRIALS = (
    "A binomial fit takes its weights for numbers of trials, but these are not whole numbers. If they are sampling or "
    "propensity weights, the coefficients hold, but the standard errors and tests do not: use fit() and robust()."
)


def values_by_model(given: Mapping[str, Any], n_rows: int) -> dict[str, np.ndarray]:
    """The responses and per-row arguments: each as rows by models, or as a vector that the models share."""
    return {name: _by_model(values, n_rows, name) for name, values in given.items()}


def fit_models(training: Training, family: Family, values: dict[str, np.ndarray], arguments: Arguments) -> Fits:
    """Fit each model of `values`. `training` holds the design, and any weights that all the models share."""
    n_models, source, encoder = _count_models(values), training.source, training.encoder
    with fitting(training, family, arguments._replace(progress=False)) as options:
        checked_tally(source, Gaussian())  # refuses bad weights that all the models share
        models = BatchFitter(source.sample, encoder, family, options, arguments.threads)
    with counting(arguments.progress, "models", n_models) as report:
        table, errors = models.fit(n_models, partial(_load, values), report)
    for model in np.flatnonzero(table["df_resid"] < 0).tolist():
        errors[model] = too_few_rows(table["nobs"][model], table["df_resid"][model])
        table[model] = new_table(1, len(encoder.names))[0]
    if len(errors) == n_models:
        raise errors[0]
    if isinstance(family, Binomial) and family.fixed_dispersion and _has_fractional_weights(values):
        warn(_FRACTIONAL_TRIALS, UserWarning)
    return Fits.from_table(family, encoder.names, table, dict(sorted(errors.items())))


def _has_fractional_weights(values: dict[str, np.ndarray]) -> bool:
    """Whether any model has such a weight in a row that it counts."""
    if "weights" not in values:
        return False
    given = values["weights"], values.get("freq_weights", np.ones(1))
    weights, repeats = np.broadcast_arrays(*(each.reshape(len(each), -1) for each in given))
    size = max(_BLOCK_VALUES // weights.shape[1], 1)
    blocks = (slice(start, start + size) for start in range(0, len(weights), size))
    return any((is_fractional(weights[block]) & (repeats[block] > 0)).any() for block in blocks)


def count_rows(X: Any) -> int:
    """The length of a matrix, a table or a dict of columns."""
    column: Any = next(iter(X.values()), ()) if isinstance(X, Mapping) and not hasattr(X, "shape") else X
    try:
        return column.shape[0] if getattr(column, "shape", ()) else len(column)
    except TypeError:
        raise TypeError(f"X must have one row for each observation, not be {X!r:.60}.") from None


def _by_model(values: Any, n_rows: int, argument: str) -> np.ndarray:
    """Rows by models, or a vector that the models share."""
    array = as_numbers(values, argument)
    if array.ndim == 0 and argument != "Y":
        return np.full(n_rows, array, float)
    if array.ndim not in (1, 2) or len(array) != n_rows or 0 in array.shape[1:]:
        advice = " Transpose it." if array.shape[1:] == (n_rows,) else ""
        raise ValueError(
            f"{argument} must have {n_rows:,} rows, as X does, and one column for each model; "
            f"its shape is {array.shape}.{advice}"
        )
    return np.ascontiguousarray(array.reshape(-1), float) if array.size == n_rows else array


def _count_models(values: dict[str, np.ndarray]) -> int:
    counts = {name: each.shape[1] for name, each in values.items() if each.ndim == 2}
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
        raise ValueError(f"Each matrix needs one column for each model, but {found}.")
    return max(counts.values(), default=1)


def _load(values: dict[str, np.ndarray], start: int, stop: int) -> Batch:
    part = {
        name.lower(): each if each.ndim == 1 else np.ascontiguousarray(each[:, start:stop].T, float)
        for name, each in values.items()
    }
    if "exposure" in part:
        with np.errstate(divide="ignore", invalid="ignore"):  # only a model that has such a row fails
            part["offset"] = np.log(part["exposure"]) + part.get("offset", 0.0)
    return Batch(**part)
