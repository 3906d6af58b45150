"""Several fits of one response, side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from glmfast.api.fit import Fit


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
    if not fits:
        raise TypeError("compare needs at least one fit.")
    for k, fit in enumerate(fits):
        if not isinstance(fit, Fit):
            hint = " Unpack it: compare(*fits)." if isinstance(fit, list | tuple) else ""
            raise TypeError(
                f"compare takes fits from glmfast.fit or glmfast.glm, but argument {k} is a {type(fit).__name__}.{hint}"
            )
    from glmfast.inference.comparison import comparison_table

    records = [fit.record for fit in fits]
    if any(record.random for record in records):
        from glmfast.mixed.hypotheses import comparable

        records = comparable(records)
    return comparison_table(records, names)
