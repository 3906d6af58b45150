"""What `predict` gives of a model with several predictors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from glmfast.base.errors import listing, require
from glmfast.fitted.labels import by_row
from glmfast.fitted.prediction import Invalid, checked_means
from glmfast.several.encoder import Role, StackedEncoder
from glmfast.several.families import Categorical, Level, Ordinal, SeveralFamily, density_of
from glmfast.several.rows import Evaluated


class Target(NamedTuple):
    """What is to be predicted."""

    linear: bool  # whether it is on the scale of a linear predictor
    place: int | None = None  # of one part, or the code of one category; None for the response as a whole
    columns: tuple[Level, ...] = ()  # the labels, if there is a value for each category


def target_of(family: SeveralFamily, encoder: StackedEncoder, part: Level | None, scale: str) -> Target:
    """Check the arguments `part` and `scale`."""
    if scale not in ("response", "link"):
        raise ValueError(f"With several linear predictors, scale must be 'response' or 'link', not {scale!r}.")
    linear = scale == "link"
    levels = family.levels or () if isinstance(family, Categorical) else ()
    names = levels or tuple(each.name for each in encoder.parts)
    if isinstance(family, Ordinal) and linear:
        if part is not None:
            raise ValueError("The categories of an ordinal model share one linear predictor. Leave part out.")
        return Target(True)
    if part is None:
        return Target(linear, None, levels)
    if part not in names:
        raise ValueError(f"part must be one of {listing(map(repr, names))}, not {part!r}.")
    return Target(linear, names.index(part))


def predictions(rows: Evaluated, target: Target, invalid: Invalid) -> np.ndarray:
    """One value for each row, or a row of them for each category."""
    if isinstance(rows.family, Categorical):
        if target.linear and isinstance(rows.family, Ordinal):
            return np.asarray(rows.eta[0])
        values = rows.log_odds if target.linear else rows.probabilities
        return values if target.place is None else values[target.place]
    if target.linear:
        return np.asarray(rows.eta[target.place or 0])
    if (role := rows.parts[target.place or 0].role) is not Role.MEAN:
        return rows.zero if role is Role.ZERO else rows.dispersion
    mu = checked_means(density_of(rows.family), rows.eta[0], rows.chunk, invalid)
    return rows.mean().value if target.place is None else mu


def labelled(encoder: StackedEncoder, target: Target, values: Any, index: Any) -> Any:
    """A Series or a DataFrame for a model of a table, or else an array with a row for each row."""
    if not target.columns:
        return by_row(encoder, values, index)
    if not encoder.labelled or not isinstance(values, np.ndarray):
        return values.T
    return require("pandas", "formula").DataFrame(values.T, index, list(target.columns), copy=False)
