"""Fit a model to arrays, and the path that every other interface joins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast.base.errors import warn
from glmfast.data.alignment import check_order
from glmfast.data.arrays import ArrayEncoder, matrix_design
from glmfast.data.encoder import Encoder
from glmfast.data.inputs import as_numbers, make_chunk
from glmfast.data.lazy import is_lazy
from glmfast.data.memory import MemorySource
from glmfast.data.tally import NonFiniteDesign
from glmfast.data.training import Training
from glmfast.engine.options import Options, default_tol
from glmfast.engine.records import DEFAULT_MAX_ITER, DEFAULT_TOL
from glmfast.engine.shape import estimate_with_family
from glmfast.families.base import Family, as_family
from glmfast.result import Fit
from glmfast.results.estimates import Record
from glmfast.results.findings import findings
from glmfast.results.model import check_exposure_link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def fit(
    X: Any,
    y: ArrayLike,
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
    penalty: Any = None,
    bounds: Any = None,
) -> Fit:
    """Fit a generalized linear model to a matrix.

    Parameters
    ----------
    X : array_like, sparse matrix or data frame
        One row per observation, with no column for the intercept. An array is read in place, in any layout.
        A Dask array is fitted where its blocks are.
    y : array_like
        The response. For a binomial family it may be two columns, successes and failures.
    family : Family
        Such as ``Gamma(link="log")``.
    intercept : bool
        Whether to add an intercept, as the first coefficient.
    names : sequence of str, optional
        Of the columns of `X`.
    weights : array_like, optional
        Prior weights: row i has variance ``dispersion * V(mu_i) / weights_i``. A row of weight zero is absent.
    freq_weights : array_like, optional
        How many times each row occurs.
    offset : array_like, optional
        Added to the linear predictor.
    exposure : array_like, optional
        Its logarithm is added to the linear predictor.
    start : array_like, optional
        Starting coefficients, the intercept first. By default valid ones are found.
    tol : float, optional
        Stop when a step moves the means by less than this share of the residuals; that step is still taken.
        The default is 1e-7, or 1e-6 from 100,000 rows up.
    max_iter : int, default 100
    threads : int, optional
        The default is every CPU that the process may use, up to ``OMP_NUM_THREADS``. It never changes the result.
    progress : bool, optional
        Whether to show a bar. By default one appears after two seconds, on a terminal or in a notebook.
    penalty : ElasticNet or Firth, optional
    bounds : dict, tuple, Inequality or list, optional
        Limits on the coefficients: ``{name: (lower, upper)}`` for coefficients or terms, one ``(lower, upper)`` for
        all but the intercept, an `Inequality`, or a list of dicts and inequalities. None stands for no limit.

    Returns
    -------
    Fit

    Raises
    ------
    DomainError
        If a response is outside the family's support, or no coefficients give every row a valid mean.

    Warns
    -----
    ConvergenceWarning, BoundaryWarning, SeparationWarning, AliasedWarning

    Examples
    --------
    >>> from glmfast import Poisson
    >>> fit([0, 0, 1, 1], [1, 3, 6, 10], Poisson()).params.round(4)
    array([0.6931, 1.3863])
    """
    per_row = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "exposure": exposure}
    training = prepare_arrays(X, y, intercept, names, per_row, threads, getattr(penalty, "keeps_all_levels", False))
    return fit_training(
        training, family, start=start, tol=tol, max_iter=max_iter, progress=progress, penalty=penalty, bounds=bounds
    )


def prepare_arrays(
    X: Any,
    y: Any,
    intercept: bool,
    names: Sequence[str] | None,
    per_row: dict[str, Any],
    threads: int | None,
    all_levels: bool = False,
) -> Training:
    """The training data of `fit`; `per_row` holds its weights, freq_weights, offset and exposure."""
    if intercept is not True and not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")
    intercept = bool(intercept)
    if type(X) is not np.ndarray and is_lazy(X):
        from glmfast.streams.api import prepare_matrix

        return prepare_matrix(X, y, intercept, names, per_row, threads)
    if type(X) is not np.ndarray and not hasattr(X, "tocsr") and (isinstance(X, Mapping) or hasattr(X, "columns")):
        from glmfast.formula.frames import prepare_frame

        return prepare_frame(X, y, intercept, names, per_row, threads, all_levels)
    labels = check_order({"X": X, "y": y, **per_row})
    design = matrix_design(X, intercept)
    required = ("offset",) * (per_row["offset"] is not None) + ("exposure",) * (per_row["exposure"] is not None)
    encoder = ArrayEncoder(design.n_columns - design.intercept, design.intercept, names, required)
    return Training(MemorySource(make_chunk(design, y, **per_row), threads), encoder, labels=labels)


@cache
def _default_options(tol: float) -> Options:
    return Options(tol=tol)


def checked_options(encoder: Encoder, start: Any, tol: float | None, max_iter: int | None, n_rows: int) -> Options:
    if start is None and tol is None and max_iter is None:
        return _default_options(default_tol(n_rows))
    if tol is not None and not (isinstance(tol, float | Real) and 0 < tol < 1):
        raise ValueError(f"tol must be between 0 and 1, such as {DEFAULT_TOL}; not {tol!r}.")
    if max_iter is not None and not (isinstance(max_iter, Integral) and max_iter >= 0):
        raise ValueError(f"max_iter must be a whole number, such as {DEFAULT_MAX_ITER}; not {max_iter!r}.")
    if start is not None:
        names = encoder.names
        if hasattr(start, "keys") and set(start.keys()) == set(names):
            start = [start[name] for name in names]
        elif hasattr(start, "keys") and any(isinstance(key, str) for key in start.keys()):  # noqa: SIM118
            raise ValueError(f"start must name exactly the model's coefficients: {', '.join(names)}.")
        start = np.array(as_numbers(start, "start"), float, ndmin=1)
        if start.shape != (len(names),) or np.isinf(start).any():
            raise ValueError(f"start must hold {len(names)} finite coefficients, any intercept first; not {start}.")
        start = np.nan_to_num(start)  # as another fit reports its aliased columns
    return Options(start, tol or default_tol(n_rows), DEFAULT_MAX_ITER if max_iter is None else min(max_iter, 10**8))


class FitScope:
    """Gives a fit's checked options, closes their progress bar, and names the column of a non-finite value."""

    def __init__(
        self,
        training: Training,
        family: Family,
        start: Any,
        tol: float | None,
        max_iter: int | None,
        progress: bool | None,
    ) -> None:
        source, self.encoder = training.source, training.encoder
        self.options = checked_options(self.encoder, start, tol, max_iter, source.n_rows)
        if source.sample.exposure is not None:
            check_exposure_link(family)
        if source.sample.design.n_columns == 0:
            raise ValueError("The model has no coefficients. Give it a column or an intercept.")
        self.bar = None
        if progress or (progress is None and source.whole is None):
            from glmfast.base.progress import Progress, watched

            self.bar = Progress(bool(progress)) if progress or watched() else None

    def __enter__(self) -> Options:
        return self.options._replace(report=self.bar) if self.bar else self.options

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.bar:
            self.bar.close()
        if isinstance(error, NonFiniteDesign):
            name = self.encoder.names[error.fault.column]
            place = name if self.encoder.labelled else f"X[:, {error.fault.column - self.encoder.intercept}] ({name})"
            raise ValueError(
                f"Covariates must be finite, but {error.fault.describe(place)}. Drop such rows, or fill them in."
            ) from None


def too_few_rows(nobs: float, df_resid: float) -> ValueError:
    """The refusal of frequencies that leave negative degrees of freedom, as shares that add up to 1 do."""
    return ValueError(
        f"freq_weights add up to {nobs:g}, which is fewer rows than the {nobs - df_resid:g} coefficients. They count "
        "how often each row occurs. Pass shares or relative weights as weights= instead."
    )


def fit_training(
    training: Training,
    family: Family,
    *,
    start: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    penalty: Any = None,
    bounds: Any = None,
    quiet: bool = False,
) -> Fit:
    """Fit encoded rows and, unless `quiet`, warn of anything amiss. The other arguments are those of `fit`."""
    with FitScope(training, as_family(family), start, tol, max_iter, progress) as options:
        if penalty is None and bounds is None:
            family, estimate = estimate_with_family(training.source, family, options)
            result = Fit(family, training.encoder, estimate, Record(training.response, training.n_dropped), training)
        else:
            from glmfast.penalties.fits import fit_penalised

            result = fit_penalised(training, family, options, penalty, bounds)
    if quiet:
        return result
    if result.df_resid < 0 and not getattr(penalty, "keeps_all_levels", False):  # an elastic net needs no more rows
        raise too_few_rows(result.nobs, result.df_resid)
    for category, text in findings(result):
        warn(text, category)
    return result
