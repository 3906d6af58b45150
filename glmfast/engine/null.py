"""The model with no covariates."""

from __future__ import annotations

from math import nan

import numpy as np

from glmfast.base.errors import DomainError
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design
from glmfast.data.source import Source
from glmfast.engine.driver import estimate
from glmfast.engine.options import Options
from glmfast.families.base import Family


def _with_intercept_alone(chunk: Chunk) -> Chunk:
    return chunk._replace(design=Design((), chunk.design.n_rows, 1, True))


def null_deviance(source: Source, family: Family, absorbed: bool = False) -> float:
    """With the intercept alone, if the design has one or it is `absorbed`, or NaN if that gives no valid mean."""
    if absorbed:
        source = source.changed(_with_intercept_alone)
    columns = np.zeros(int(source.sample.design.intercept), np.int32)
    try:
        # The deviance's error is the square of `tol`, and this one lets the last step go without a sweep.
        return estimate(source.responses(), family, Options(tol=1e-6, columns=columns)).figures.deviance
    except DomainError:
        return nan
