"""Fit a model to a matrix, or to a formula and a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from glmfast.api.fit import Fit
from glmfast.api.inputs import prepare_arrays, prepare_table
from glmfast.api.names import family_of
from glmfast.api.spellings import with_our_spellings
from glmfast.base.errors import warn
from glmfast.data.arguments import Arguments
from glmfast.data.design import large_factor
from glmfast.data.lazy import is_lazy
from glmfast.data.splines import check_levels
from glmfast.data.training import Call, Training
from glmfast.families.base import Family, as_family
from glmfast.fitted.findings import findings
from glmfast.fitted.fitting import fitting, maximum_likelihood, too_few_rows
from glmfast.fitted.record import Fitted
from glmfast.penalties.kinds import ElasticNet, Firth
from glmfast.several.families import with_parts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@with_our_spellings
def fit(
    X: Any,
    y: ArrayLike,
    family: Family | str,
    *,
    intercept: bool = True,
    names: Sequence[str] | None = None,
    weights: ArrayLike | None = None,
    freq_weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    zero: Any = None,
    dispersion: Any = None,
    start: ArrayLike | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    penalty: ElasticNet | Firth | None = None,
    bounds: Any = None,
    absorb: Any = None,
) -> Fit:
    """Fit a generalized linear model to a matrix.

    Parameters
    ----------
    X : array_like, sparse matrix or data frame
        One row per observation, with no column for the intercept. An array is read in place, in any layout.
        A Dask array is fitted where its blocks are.
    y : array_like
        The response. For a binomial family it may be two columns, successes and failures.
    family : Family or str
        Such as ``Gamma(link="log")``, or a name such as "poisson", for that family with its default link.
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
    zero, dispersion : array_like or sparse matrix, optional
        The covariates of the logit of a zero, for `ZeroInflated` and `Hurdle`, and of the log of the dispersion. Each
        gets an intercept, and `predict` takes the matrix of new rows under the same name. See docs/several.md.
    start : array_like, optional
        Starting coefficients, the intercept first. By default valid ones are found.
    tol : float, optional
        Stop when a step moves the means by less than this share of the residuals, and no row's linear predictor
        by more than ten times this share of its own scale. The default is 1e-7, or 1e-6 from 100,000 rows up.
    max_iter : int, default 100
    threads : int, optional
        The default is every CPU that the process may use, up to ``OMP_NUM_THREADS``. It never changes the result.
    progress : bool, optional
        Whether to show a bar. By default one appears after two seconds, on a terminal or in a notebook.
    penalty : ElasticNet or Firth, optional
    bounds : dict, tuple, Inequality or list, optional
        Limits on the coefficients: ``{name: (lower, upper)}`` for coefficients or terms, one ``(lower, upper)`` for
        all but the intercept, an `Inequality`, or a list of dicts and inequalities. None stands for no limit.
    absorb : list or dict of array_like, optional
        Factors that get a free effect for each level, in place of the intercept. `predict` takes those of new rows
        under the same name. See docs/absorbed.md.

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
    arguments = Arguments(
        weights=weights,
        freq_weights=freq_weights,
        offset=offset,
        exposure=exposure,
        threads=threads,
        progress=progress,
        tol=tol,
        max_iter=max_iter,
        start=start,
        intercept=intercept,
        names=names,
        absorb=absorb,
        all_levels=keeps_all_levels(penalty),
    )
    family, arguments = with_parts(family_of(family), arguments, zero=zero, dispersion=dispersion)
    if not family.several:
        return _fit_and_warn(family, arguments, penalty, bounds, prepare_arrays(X, y, arguments))
    from glmfast.several.arrays import prepare_several

    return _fit_and_warn(family, arguments, penalty, bounds, prepare_several(X, y, arguments, prepare_arrays))


@with_our_spellings
def glm(
    formula: str,
    data: Any,
    family: Family | str,
    *,
    weights: ArrayLike | str | None = None,
    freq_weights: ArrayLike | str | None = None,
    offset: ArrayLike | str | None = None,
    exposure: ArrayLike | str | None = None,
    zero: str | None = None,
    dispersion: str | None = None,
    start: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    penalty: ElasticNet | Firth | None = None,
    bounds: Any = None,
    context: Mapping[str, Any] | None = None,
    nodes: int | None = None,
    reml: bool | None = None,
) -> Fit:
    """Fit a generalized linear model to a table.

    A row is dropped if it lacks any value that the model reads, its weight and offset included.

    Parameters
    ----------
    formula : str
        Such as ``"claims ~ region * log(age) + offset(log(years))"``. The response may be a number, a boolean, a
        factor of two levels, of which the second is modelled, or ``successes + failures``. It may have smooths,
        ``s(x)``; random effects, ``(1 + x | g)``; and absorbed factors, ``| firm + year``. See docs/formulas.md.
    data : pandas or polars DataFrame, Arrow table, or dict of columns
        An Arrow dataset, a polars LazyFrame or a Dask DataFrame is read in parts; see docs/scale.md.
    family : Family or str
        Such as ``Gamma(link="log")``, or a name such as "poisson", for that family with its default link.
    weights, freq_weights, offset, exposure : str or array_like, optional
        A column's name, or a value for each row of `data`; see `fit`. `predict` reads a named offset or exposure
        from the new table.
    zero, dispersion : str, optional
        Formulas such as ``"~ z"``, for the logit of a zero under `ZeroInflated` and `Hurdle`, and for the log of the
        dispersion. See docs/several.md.
    start, tol, max_iter, threads, progress, penalty, bounds
        As for `fit`.
    context : dict, optional
        The functions and constants that the formula names. The default is the caller's variables.
    nodes : int, optional
        For random effects, as in ``"y ~ x + (1 | g)"``: the nodes of adaptive quadrature, or 1 for Laplace's method. By
        default a single effect gets as many as the answer needs, and several get Laplace's. See docs/mixed.md.
    reml : bool, optional
        Whether a linear model with random effects maximises the restricted likelihood, as it does by default.

    Returns
    -------
    Fit
        Its results are pandas objects, labelled with formulaic's column names.

    Examples
    --------
    >>> from glmfast import Poisson
    >>> table = {"count": [1, 3, 6, 10], "site": ["north", "north", "south", "south"]}
    >>> glm("count ~ site", table, Poisson()).params.round(4).to_dict()
    {'Intercept': 0.6931, 'site[T.south]': 1.3863}
    """
    arguments = Arguments(
        weights=weights,
        freq_weights=freq_weights,
        offset=offset,
        exposure=exposure,
        threads=threads,
        progress=progress,
        tol=tol,
        max_iter=max_iter,
        start=start,
        context=context,
        nodes=nodes,
        reml=reml,
        all_levels=keeps_all_levels(penalty),
    )
    family, arguments = with_parts(family_of(family), arguments, zero=zero, dispersion=dispersion)
    return Fit(_fit_formula(data, family, penalty, bounds, formula, arguments))


def _fit_formula(
    data: Any, family: Family, penalty: ElasticNet | Firth | None, bounds: Any, formula: str, arguments: Arguments
) -> Fitted:
    call = Call(arguments, partial(_fit_formula, data, family, penalty, bounds))

    def fit_rows(training: Training) -> Fitted:
        return _fit_and_warn(family, arguments, penalty, bounds, training._replace(call=call)).record

    if not is_lazy(data):
        return fit_rows(prepare_table(formula, data, arguments))
    from glmfast.streams.api import fit_table

    return fit_table(fit_rows, formula, data, arguments, will_sweep=True)


def keeps_all_levels(penalty: ElasticNet | Firth | None) -> bool:
    """Whether a penalty determines every coefficient, so that factors need no base level and rows may be few."""
    return isinstance(penalty, ElasticNet) and penalty.keeps_all_levels


def fit_training(
    training: Training, family: Family, arguments: Arguments, penalty: ElasticNet | Firth | None, bounds: Any
) -> Fitted:
    """Fit encoded rows by the method asked for. It gives no warnings."""
    family, encoder, plain = as_family(family), training.encoder, penalty is None and bounds is None
    for_random_effects = arguments.nodes is not None or arguments.reml is not None
    structured = encoder.groupings or encoder.smooths or family.several or for_random_effects
    if structured and (record := _fit_structured(training, family, arguments, penalty, bounds)):
        return record
    if bounds is None and not training.source.lazy and (factor := large_factor(training.source.sample.design)):
        from glmfast.penalties.large import fit_large_factor

        with fitting(training, family, arguments, eliminating=True) as options:
            if record := fit_large_factor(training, factor, family, options, penalty):
                return record
    with fitting(training, family, arguments) as options:
        if plain:
            return maximum_likelihood(training, family, options)
        from glmfast.penalties.fits import fit_penalised

        return fit_penalised(training, family, options, penalty, bounds)


def _fit_structured(
    training: Training, family: Family, arguments: Arguments, penalty: ElasticNet | Firth | None, bounds: Any
) -> Fitted | None:
    """A fit with effects by level, smooths or several predictors; None if its method cannot take them."""
    encoder, plain = training.encoder, penalty is None and bounds is None
    check_levels(encoder.smooths)
    random = any(grouping.random for grouping in encoder.groupings) and not encoder.smooths
    if random and plain and not family.several:
        from glmfast.mixed.fitting import Integration, fit_mixed

        with fitting(training, family, arguments, grouped=True) as options:
            return fit_mixed(training, family, options, Integration(arguments.nodes, arguments.reml))
    if arguments.nodes is not None or arguments.reml is not None:
        raise ValueError("nodes and reml are for random effects, as in y ~ x + (1 | g), with no smooth or penalty.")
    if family.several:
        from glmfast.several.fitting import fit_several

        return fit_several(training, family, arguments, penalty, bounds)
    if encoder.smooths and plain:
        from glmfast.smooth.fitting import fit_smooths

        with fitting(training, family, arguments, grouped=True, smooth=True) as options:
            if encoder.absorbs:
                from glmfast.smooth.absorbed import fit_beside_absorbed

                return fit_beside_absorbed(training, family, options)
            return fit_smooths(training, family, options)
    if encoder.absorbs and plain:
        from glmfast.absorbed.fitting import fit_absorbed

        with fitting(training, family, arguments, grouped=True) as options:
            return fit_absorbed(training, family, options)
    return None


def _fit_and_warn(
    family: Family, arguments: Arguments, penalty: ElasticNet | Firth | None, bounds: Any, training: Training
) -> Fit:
    record = fit_training(training, family, arguments, penalty, bounds)
    if record.df_resid < 0 and not keeps_all_levels(penalty):
        raise too_few_rows(record.nobs, record.df_resid)
    for category, text in findings(record):
        warn(text, category)
    return Fit(record)
