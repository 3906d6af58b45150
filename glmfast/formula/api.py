"""Fit a model to a table."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from glmfast.base.errors import listing
from glmfast.data.lazy import is_lazy
from glmfast.data.memory import MemorySource
from glmfast.data.training import Training
from glmfast.families.base import Family, as_family
from glmfast.fitting import fit_training
from glmfast.formula.recipe import Recipe, make_recipe
from glmfast.formula.scope import caller_context
from glmfast.formula.tables import Table
from glmfast.formula.training import TrainingTable, learn
from glmfast.result import Fit

PerRow = ArrayLike | str | None


def glm(
    formula: str,
    data: Any,
    family: Family,
    *,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    exposure: PerRow = None,
    start: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    penalty: Any = None,
    bounds: Any = None,
    context: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit a generalized linear model to a table.

    A row is dropped if it lacks any value that the model reads, its weight and offset included.

    Parameters
    ----------
    formula : str
        Such as ``"claims ~ region * log(age) + offset(log(years))"``. The response may be a number, a boolean, a
        factor of two levels, of which the second is modelled, or ``successes + failures``.
    data : pandas or polars DataFrame, Arrow table, or dict of columns
        An Arrow dataset, a polars LazyFrame or a Dask DataFrame is read in parts; see docs/scale.md.
    family : Family
        Such as ``Gamma(link="log")``.
    weights, freq_weights, offset, exposure : str or array_like, optional
        A column's name, or a value for each row of `data`; see `fit`. `predict` reads a named offset or exposure
        from the new table.
    start, tol, max_iter, threads, progress, penalty, bounds
        As for `fit`.
    context : dict, optional
        The functions and constants that the formula names. The default is the caller's variables.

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
    fit = partial(
        fit_training,
        family=family,
        start=start,
        tol=tol,
        max_iter=max_iter,
        progress=progress,
        penalty=penalty,
        bounds=bounds,
    )
    arguments = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "exposure": exposure}
    context = caller_context() if context is None else context
    all_levels = getattr(penalty, "keeps_all_levels", False)
    if is_lazy(data):
        from glmfast.streams.api import fit_table

        as_family(family)  # refuse a bad one before any row is read
        return fit_table(
            fit, formula, data, arguments, context, all_levels, threads, progress=progress, will_sweep=True
        )
    return fit(prepare(formula, data, **arguments, threads=threads, context=context, all_levels=all_levels))


def prepare(
    formula: str,
    data: Any,
    *,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    exposure: PerRow = None,
    threads: int | None = None,
    context: Mapping[str, Any] | None = None,
    all_levels: bool = False,
) -> Training:
    """The training data of `glm`. With `all_levels`, a factor has no base level unless the formula picks one."""
    arguments = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "exposure": exposure}
    context = caller_context() if context is None else context
    if is_lazy(data):
        from glmfast.streams.api import fit_table

        return fit_table(lambda training: training, formula, data, arguments, context, all_levels, threads)
    table = Table(data)
    recipe = make_recipe(formula, table, arguments, context, all_levels)
    rows = recipe.read(table, arguments, threads)
    if not rows.n_rows:
        raise _no_rows(recipe, table)
    encoder, interpreter, values = learn(recipe, rows)
    return Training(
        MemorySource(encoder.chunk(interpreter, values), threads),
        encoder,
        encoder.response,
        table.index_of(rows.kept),
        table.n_rows - rows.n_rows,
        TrainingTable(table, rows),
        rows.labels,
    )


def _no_rows(recipe: Recipe, table: Table) -> ValueError:
    if not table.n_rows:
        return ValueError("The table has no rows.")
    empty = [name for name in recipe.columns if (gaps := table.column(name).missing) is not None and gaps.all()]
    unnamed = [key for key, name in recipe.arguments.items() if name is None]
    cause = f"each lacks one of {listing([*recipe.columns, *unnamed])}"
    if empty:
        cause = f"{listing(empty)} has no value at all"
    return ValueError(f"All {table.n_rows:,} rows have a missing value: {cause}.")
