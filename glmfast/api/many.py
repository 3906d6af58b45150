"""Fit one design to many responses, or under many sets of weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast.api.inputs import prepare_arrays
from glmfast.api.names import family_of
from glmfast.base.errors import warn
from glmfast.data.arguments import Arguments
from glmfast.data.lazy import is_lazy
from glmfast.families.base import Family
from glmfast.fitted.prediction import check_exposure_link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.many.fits import Fits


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
    from glmfast.many.fits import findings
    from glmfast.many.fitting import count_rows, fit_models, values_by_model

    family = family_of(family)
    if is_lazy(X):
        raise TypeError("fit_many needs X in memory. Compute or collect it, or call fit for each model.")
    if exposure is not None:
        check_exposure_link(family)
    arguments = Arguments(weights, freq_weights, offset, exposure, threads, progress, tol, max_iter, start)
    given, n_rows = {"Y": Y, **arguments.per_row}, count_rows(X)
    values = values_by_model(given, n_rows)
    shared = {name: each for name, each in values.items() if each.ndim == 1}
    common = Arguments(
        shared.get("weights"), shared.get("freq_weights"), threads=threads, intercept=intercept, names=names
    )
    training = prepare_arrays(X, np.zeros(n_rows), common)
    training.labels.check(given)
    fits = fit_models(training, family, values, arguments)
    for category, text in findings(fits, "models"):
        warn(text, category)
    return fits
