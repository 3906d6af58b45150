"""The means of new rows against those of reference rows."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, singledispatch
from typing import Any

import numpy as np
import pandas as pd

from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoded
from glmfast.data.groups import Groups
from glmfast.fitted.columns import dense_rows
from glmfast.fitted.prediction import checked_means, for_each_row, inestimable, linear_predictor
from glmfast.fitted.record import Fitted
from glmfast.formula.tables import Table, no_such_column
from glmfast.inference.delta import (
    Flaw,
    Quantities,
    absorbed_direction,
    aliasing_probe,
    category_column,
    check_request,
    compared,
    effect_columns,
    figures_of,
)
from glmfast.inference.variables import variables_of


@singledispatch
def row_quantities(fit: Fitted, code: int | None, chunk: Chunk) -> np.ndarray:
    """Each row's mean or probability of a category, its drift, whether it is unbounded, and then its gradient."""
    eta, separation = linear_predictor(fit.params, chunk), fit.estimate.separation
    mean, slope = checked_means(fit.family, eta, chunk, "raise"), np.zeros(len(eta))
    finite = np.isfinite(eta)
    slope[finite] = fit.family.link.inverse_derivative(eta[finite])
    direction = absorbed_direction(fit, chunk.design)
    unbounded = inestimable(separation.probe, chunk) if separation else np.zeros(len(eta))
    return np.vstack([mean, slope * (0 if direction is None else direction), unbounded, dense_rows(chunk) * slope])


def _means(fit: Fitted, code: int | None, encoded: Encoded) -> Quantities:
    figures = for_each_row(encoded, partial(row_quantities, fit.without_rows(), code))
    (sizes, drifts, unbounded), flaws = figures[:3], np.zeros(figures.shape[1], int)
    return Quantities(sizes, figures[3:].T, np.nan_to_num(drifts), flaws, (unbounded != 0) | np.isnan(sizes))


def _n_rows(encoded: Encoded) -> int:
    return encoded.design.n_rows if encoded.present is None else len(encoded.present)


def _completed(fit: Fitted, new: Any, reference: Any) -> Any:
    """A dict that sets only some variables leaves the others as they are in each new row."""
    known = variables_of(fit.encoder)
    if not isinstance(reference, Mapping) or not fit.encoder.labelled or reference.keys() >= known.keys():
        return reference
    present = Table(new, "new").names
    for name in reference.keys() - known.keys() - present.keys():
        raise no_such_column(str(name), known, "The model has no variable")
    return {name: new[key] for name, key in present.items() if name in known} | dict(reference)


def _same_levels(first: Groups, second: Groups) -> bool:
    return (
        set(first.codes.tolist()) == set(second.codes.tolist())
        if len(first.codes) != len(second.codes)
        else bool((first.codes == second.codes).all())
    )


def contrast(
    fit: Fitted,
    new: Any,
    reference: Any,
    scale: str,
    alpha: float,
    method: str | None,
    offset: Any,
    exposure: Any,
    options: Mapping[str, Any],
) -> Any:
    """As `Fit.contrast`."""
    check_request(fit, scale, alpha, method)
    encoded = fit.encode(new, offset, exposure, options)
    others = fit.encode(_completed(fit, new, reference), offset, exposure, options)
    if _n_rows(others) not in (1, n_rows := _n_rows(encoded)):
        raise ValueError(f"reference must have one row, or one for each of {n_rows:,}; it has {_n_rows(others):,}.")
    if fit.random and not all(map(_same_levels, encoded.design.groups, others.design.groups)):
        raise ValueError(
            "The rows and their reference have different levels of a random effect, whose errors this cannot allow "
            "for. Give them the same levels, or see effects and effect_errors."
        )
    aliased, tables = np.zeros(n_rows, bool), []
    if (probe := aliasing_probe(fit)) is not None:
        first, second = (
            for_each_row(each._replace(offset=None), partial(linear_predictor, probe)) for each in (encoded, others)
        )
        aliased = np.abs(first - second) > 1
    for code in range(len(fit.levels)) or [None]:
        found = compared(_means(fit, code, encoded), _means(fit, code, others), scale)
        found.flaws[aliased] = Flaw.ALIASED
        tables.append(effect_columns(*figures_of(fit, found, "contrast", "row {}".format, alpha, method), scale))
    columns = {
        title: pd.Index(fit.levels).take(np.tile(range(len(tables)), n_rows)) for title in category_column(fit, ())
    }
    columns |= {title: np.stack([table[title] for table in tables], axis=1).ravel() for title in tables[0]}
    index = pd.RangeIndex(n_rows) if encoded.index is None else encoded.index
    return pd.DataFrame(columns, index.repeat(len(tables)) if fit.levels else index, copy=False)
