"""Intervals for new rows: for a part, for the mean or the probabilities, and for a new response."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy  # loads scipy.special on first use

from glmfast.data.chunk import Chunk
from glmfast.fitted.abilities import Ability
from glmfast.fitted.prediction import Invalid, for_each_row, limit_means
from glmfast.fitted.reference import critical_value
from glmfast.fitted.wald import covariance_of, least_covariance, reference_of
from glmfast.inference.bands import Band
from glmfast.several.encoder import Role
from glmfast.several.families import Beta, density_of
from glmfast.several.limits import Limit
from glmfast.several.prediction import Target, labelled, predictions, target_of
from glmfast.several.record import SeveralFitted
from glmfast.several.rows import Evaluated, Response

_NUMBERS_AT_ONCE, _LEAST_ROWS = 1 << 18, 64
_ON_THE_PATH = 1e-8  # a probability this near 0 or 1, in a separated fit, is a point on the way to its limit
Inverse = Callable[[np.ndarray], np.ndarray]


def _linearised(rows: Evaluated, place: int | None) -> tuple[Response, Inverse]:
    """A prediction on a scale that has no ends, where its interval is built; and the way back."""
    density, ones = density_of(rows.family), np.ones(rows.n_rows)
    categorical = rows.likelihood.n_categories > 0
    if not categorical and (place is not None or not rows.has_zeros):
        role = rows.parts[place := place or 0].role
        inverses: dict[Role, Inverse] = {Role.ZERO: scipy.special.expit, Role.DISPERSION: np.exp}
        return Response(rows.eta[place], {place: ones}), inverses.get(role, partial(limit_means, density))
    value, slopes = rows.response(place)
    if categorical or isinstance(density, Beta):
        rest = np.delete(rows.probabilities, place or 0, axis=0).sum(axis=0) if categorical else 1 - value
        by_part = dict(zip(slopes, np.array(list(slopes.values())) / (value * rest), strict=True))
        return Response(np.log(value / rest), by_part), scipy.special.expit
    return Response(np.log(value), {key: slope / value for key, slope in slopes.items()}), np.exp


def _band(fit: SeveralFitted, target: Target, critical: float, invalid: Invalid, chunk: Chunk) -> np.ndarray:
    rows, places = fit.evaluated(chunk), range(len(target.columns)) or [target.place]
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        mean = np.atleast_2d(predictions(rows, target, invalid))
        responses, (inverse, *_) = zip(*(_linearised(rows, place) for place in places), strict=True)
        variances = rows.variances(responses, covariance_of(fit))
        if least := least_covariance(fit):
            variances[variances < rows.variances(responses, least)] = np.nan
        errors, linear = np.sqrt(variances), np.array([response.value for response in responses])
        errors[np.array([at_a_limit(fit, rows, *each) for each in zip(responses, places, strict=True)])] = np.nan
        ends = [inverse((linear + side * critical * errors).ravel()).reshape(errors.shape) for side in (-1, 1)]
    return np.array([mean, np.minimum(*ends), np.maximum(*ends), linear, errors])


def at_a_limit(fit: SeveralFitted, rows: Evaluated, response: Response, place: int | None) -> np.ndarray:
    """The rows whose prediction has run off with the coefficients, and so has no Wald interval."""
    if fit.estimate.separation is None:
        return np.zeros(rows.n_rows, bool)
    involved = rows.jacobian(response)[fit.estimate.separation.unbounded].any(axis=0)
    if fit.levels:
        return np.asarray(involved & (rows.probabilities.min(axis=0) < _ON_THE_PATH))
    wanted = [k for k, part in enumerate(rows.parts) if fit.limits.get(part.name) is Limit.SEPARATION]
    far = np.abs(rows.eta[wanted if place is None else [place]]) > -np.log(_ON_THE_PATH)
    return np.asarray(involved & far.any(axis=0))


def _bands(fit: SeveralFitted, target: Target, critical: float, invalid: Invalid, chunk: Chunk) -> np.ndarray:
    step = _NUMBERS_AT_ONCE // max(len(fit.params), len(fit.levels) ** 2) + _LEAST_ROWS
    pieces = (chunk.cut(start, start + step) for start in range(0, max(chunk.design.n_rows, 1), step))
    found = np.concatenate([_band(fit, target, critical, invalid, piece) for piece in pieces], axis=-1)
    return found if target.columns else found[:, 0]


def mean_band(
    fit: SeveralFitted, new: Any, alpha: float, method: str | None, invalid: Invalid, options: dict[str, Any]
) -> Band:
    """As `Fit.predict_interval`, by the delta method. `options` holds the offset and the exposure too."""
    fit.require(Ability.WALD, "intervals")
    target = target_of(fit.family, fit.encoder, options.pop("part", None), "response")
    critical = float(critical_value(alpha, reference_of(fit, method).df))
    encoded = fit.encode(new, options.pop("offset"), options.pop("exposure"), options)
    figures = for_each_row(encoded, partial(_bands, fit.without_rows(), target, critical, invalid))
    return Band(*(labelled(fit.encoder, target, values, encoded.index) for values in figures))
