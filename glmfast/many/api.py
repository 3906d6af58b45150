"""Fit one design to many responses, or under many sets of weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmfast.base.errors import warn
from glmfast.base.progress import counting
from glmfast.data.inputs import as_numbers
from glmfast.data.lazy import is_lazy
from glmfast.families.base import Family, as_family
from glmfast.families.checks import checked_tally
from glmfast.families.continuous import Gaussian
from glmfast.fitting import FitScope, prepare_arrays, too_few_rows
from glmfast.many.batch import Batch, Models, new_table
from glmfast.many.fits import Fits, findings
from glmfast.results.model import check_exposure_link


def fit_many(
    X: Any,
    Y: ArrayLike,
    family: Family,
    *,
    intercept: bool = True,
    names: Sequence[str] | None = None,
    weights: ArrayLike | None = None,
    freq_weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    start: ArrayLike | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fits:
    """Fit one design to each column of `Y`, or to one response under each column of a weight matrix.

    A model that cannot be fitted gets NaN and does not stop the others; if none can be, the first one's error is
    raised. Each kind of trouble gives one warning in all.

    Parameters
    ----------
    X : array_like or sparse matrix
        As for `fit`.
    Y : array_like
        Rows by models, or one response for all. A binomial response is a proportion, with its trials in `weights`.
    family : Family
    weights, freq_weights, offset, exposure : array_like, optional
        Rows by models, or one value per row for all. A weight of zero leaves a row out of that model.
    intercept, names, start, tol, max_iter, threads, progress
        As for `fit`.

    Returns
    -------
    Fits

    Examples
    --------
    >>> from glmfast import Poisson
    >>> fit_many([0, 0, 1, 1], [[1, 4], [3, 4], [6, 1], [10, 3]], Poisson()).params.round(4)
    array([[ 0.6931,  1.3863],
           [ 1.3863, -0.6931]])
    """
    family = as_family(family)
    if is_lazy(X):
        raise TypeError("fit_many needs X in memory. Compute or collect it, or call fit for each model.")
    given = {"Y": Y, "weights": weights, "freq_weights": freq_weights, "offset": offset, "exposure": exposure}
    n_rows = _count_rows(X)
    values = {name: _by_model(each, n_rows, name) for name, each in given.items() if each is not None or name == "Y"}
    n_models = _count_models(values)
    if exposure is not None:
        check_exposure_link(family)

    shared = {name: values[name] for name in ("weights", "freq_weights") if name in values and values[name].ndim == 1}
    training = prepare_arrays(X, np.zeros(n_rows), intercept, names, dict.fromkeys(list(given)[1:]) | shared, threads)
    source, encoder = training.source, training.encoder
    training.labels.check(given)
    with FitScope(training, family, start, tol, max_iter, progress=False) as options:
        checked_tally(source, Gaussian())  # refuses bad weights that all the models share
        models = Models(source.sample, encoder, family, options, threads)
    with counting(progress, "models", n_models) as report:
        table, errors = models.fit(n_models, partial(_load, values), report)
    for model in np.flatnonzero(table["df_resid"] < 0).tolist():
        errors[model] = too_few_rows(table["nobs"][model], table["df_resid"][model])
        table[model] = new_table(1, len(encoder.names))[0]
    if len(errors) == n_models:
        raise errors[0]
    fits = Fits.from_table(family, encoder.names, table, dict(sorted(errors.items())))
    for category, text in findings(fits, "models"):
        warn(text, category)
    return fits


def _count_rows(X: Any) -> int:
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
