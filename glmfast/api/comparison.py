"""Several fits side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from glmfast.api.fit import Fit
from glmfast.base.errors import require

_FOR_RATIOS = {
    "coef_fmt": "b:.3f \n [ci95l:.3f, ci95u:.3f]",
    "notes": "Odds ratios under the logit link and ratios of means under the log, with 95 per cent intervals.",
}


def compare(*fits: Fit, names: Sequence[str] | None = None) -> Any:
    """Tabulate fits of the same response to the same rows.

    Parameters
    ----------
    *fits : Fit
    names : sequence of str, optional
        A label for each fit. By default they are numbered from 0.

    Returns
    -------
    pandas.DataFrame
        One row per fit, in the order given: `family`, `link`, `df` (the parameters that AIC counts), `deviance`, `llf`,
        `aic`, `delta_aic` (above the lowest) and `bic`. A quasi fit has NaN for the last four.

    Raises
    ------
    ValueError
        If the rows or the responses differ. Weights may differ only where every family estimates a dispersion.

    Notes
    -----
    Deviances compare only within a family. A count family's AIC does not compare with a continuous one's.
    """
    _check_fits("compare", fits)
    from glmfast.inference.comparison import comparison_table

    records = [fit.record for fit in fits]
    if any(record.random for record in records):
        from glmfast.mixed.hypotheses import comparable

        records = comparable(records)
    return comparison_table(records, names)


def publish(*fits: Fit, ratios: bool = False, **options: Any) -> Any:
    """Set the coefficients of several fits side by side, in a table for HTML, LaTeX, Word or Typst.

    Parameters
    ----------
    *fits : Fit
    ratios : bool
        Show odds or rate ratios with their 95% intervals, in place of coefficients with their standard errors.
    **options
        For ``maketables.ETable``, such as `labels`, `keep`, `model_heads`, `model_stats` and `coef_fmt`.

    Returns
    -------
    maketables.ETable
    """
    _check_fits("publish", fits)
    maketables = require("maketables", "tables")
    from glmfast.export.publishing import Published
    from glmfast.inference.relativities import check_link

    if ratios:
        for fit in fits:
            check_link(fit.record)
        options = _FOR_RATIOS | options
    return maketables.ETable([Published(fit.record, ratios) for fit in fits], **options)


def _check_fits(function: str, fits: Sequence[object]) -> None:
    if not fits:
        raise TypeError(f"{function} needs at least one fit.")
    for k, fit in enumerate(fits):
        if not isinstance(fit, Fit):
            kind = type(fit).__name__
            hint = f" Unpack it: {function}(*fits)." if isinstance(fit, list | tuple) else ""
            raise TypeError(
                f"{function} takes fits from glmfast.fit or glmfast.glm, but argument {k} is a {kind}.{hint}"
            )
