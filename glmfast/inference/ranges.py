"""Where the linear predictor goes, over rows or over a box, and where it stays valid."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from glmfast.base.interval import Interval
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.fitted.prediction import Predictor, linear_predictor

if TYPE_CHECKING:
    from glmfast.formula.encoder import FormulaEncoder


class PredictorRange(NamedTuple):
    """The span of the linear predictor over some rows or a box.

    Attributes
    ----------
    min, max : float
    valid : bool
        Whether all of it lies inside `domain`.
    domain : Interval
        The valid range.
    distance : float
        From the edge to the nearest predictor: negative past it, and infinite for a link with no edge.
    nearest : int, dict or None
        The row, or the corner of the box, that is nearest the edge or furthest past it. None with no edge.
    mean : float
        The mean there, or NaN if it has none.
    """

    min: float
    max: float
    valid: bool
    domain: Interval
    distance: float
    nearest: Any
    mean: float


Extremes = tuple[tuple[float, Any], tuple[float, Any]]


def _extremes(params: np.ndarray, chunk: Chunk) -> Extremes:
    eta = linear_predictor(params, chunk)
    if (present := chunk.present) is not None:
        eta[~present] = np.nan
    lowest, highest = np.fmin.reduce(eta, initial=np.nan), np.fmax.reduce(eta, initial=np.nan)
    if np.isnan(lowest):
        return (np.inf, None), (-np.inf, None)
    ends = [int((eta == lowest).argmax()), int((eta == highest).argmax())]
    low, high = chunk.origin.describe(ends)
    return (float(eta[ends[0]]), low), (float(eta[ends[1]]), high)


def _merge_extremes(a: Extremes, b: Extremes) -> Extremes:
    return b[0] if b[0][0] < a[0][0] else a[0], b[1] if b[1][0] > a[1][0] else a[1]


def _describe(family: Family, extremes: Extremes) -> PredictorRange:
    (low, high), domain = extremes, family.predictor_domain
    gaps = [(low[0] - domain.lower, *low)] if domain.lower > -np.inf else []
    gaps += [(domain.upper - high[0], *high)] if domain.upper < np.inf else []
    distance, eta, nearest = min(gaps, key=lambda gap: gap[0], default=(np.inf, np.nan, None))
    mean = float(means(family, np.array([eta]))[0])
    return PredictorRange(low[0], high[0], bool(distance > 0), domain, distance, nearest, mean)


def range_over_rows(model: Predictor, source: Source) -> PredictorRange:
    """The range of the linear predictor over the present rows of a source."""
    extremes = source.reduce(partial(_extremes, model.params), _merge_extremes)
    if extremes[0][1] is None:
        raise ValueError("new has no complete rows.")
    return _describe(model.family, extremes)


def range_over_box(model: Predictor, bounds: Mapping[str, Any], offset: Any, exposure: Any) -> PredictorRange:
    """The range of the linear predictor as each covariate moves within its bounds."""
    if isinstance(model.encoder, ArrayEncoder):
        return _describe(model.family, model.encoder.box_extremes(model.params, bounds, offset, exposure))
    from glmfast.inference import formula_ranges

    encoder, shifts = cast("FormulaEncoder", model.encoder), {"offset": offset, "exposure": exposure}
    return _describe(model.family, formula_ranges.box_extremes(encoder, model.params, bounds, shifts))


def valid_interval(model: Predictor, name: str, at: Mapping[str, Any], offset: Any, exposure: Any) -> Interval:
    """As `Model.valid_interval`."""
    domain = model.family.predictor_domain
    if isinstance(model.encoder, ArrayEncoder):
        return model.encoder.valid_interval(model.params, domain, name, at, offset, exposure)
    from glmfast.inference import formula_ranges

    encoder, shifts = cast("FormulaEncoder", model.encoder), {"offset": offset, "exposure": exposure}
    return formula_ranges.valid_interval(encoder, model.params, domain, name, at, shifts)
