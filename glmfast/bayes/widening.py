"""R-INLA's default priors are vague only for data in modest units. Elsewhere they are widened to the data's scale."""

from __future__ import annotations

from functools import partial
from math import floor, log10, sqrt

import numpy as np

from glmfast.bayes.arrays import blocks, dense_rows
from glmfast.bayes.priors import DEFAULT_PRECISION, GammaPrior, NormalPriors
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.data.tally import tally
from glmfast.families import Gaussian, InverseGaussian, Tweedie
from glmfast.fitted.record import Fitted
from glmfast.fitted.wald import cov_params

_VISIBLE = 0.1  # standard errors by which a prior moves an estimate
_FAR_OUT = 2.0  # prior standard deviations; further out, a second peak can call an effect noise
_ROOM = 10.0  # times the size of an effect: the standard deviation of a prior that is vague for it
_DEVIANCE_HAS_UNITS = (Gaussian, InverseGaussian, Tweedie)
_EXACT = 100.0  # times its rounding error: the deviance of an exact fit


def _column_ends(chunk: Chunk) -> np.ndarray:
    """Each column's greatest value over the present rows, and minus its least."""
    ends = np.full((2, chunk.design.n_columns), -np.inf)
    for _, block in blocks(chunk, min(chunk.design.n_columns, 64)):
        if len(present := np.flatnonzero(block.total_weights)):
            columns, _ = dense_rows(block, present)
            ends = np.maximum(ends, [columns.max(1), -columns.min(1)])
    return ends


def _squares_about(centre: float, chunk: Chunk) -> float:
    weights = chunk.total_weights
    return float(weights[weights > 0] @ (chunk.y[weights > 0] - centre) ** 2)


def _predictor_unit(source: Source, pilot: Fitted) -> float:
    """The response's spread, on the scale of the link: its sd under the identity, and at most about 1 under the log."""
    totals, domain = tally(source), pilot.family.mean_domain
    mean = totals.y_sum / totals.weight
    if not domain.lower < mean < domain.upper:
        return 1.0
    spread = sqrt(source.reduce(partial(_squares_about, mean if pilot.encoder.intercept else 0.0)) / totals.weight)
    return abs(float(pilot.family.link.derivative(mean))) * min(spread, mean - domain.lower, domain.upper - mean)


def _scales(source: Source, pilot: Fitted) -> np.ndarray:
    """The coefficients that move the predictor by one such unit over the range of their columns."""
    high, minus_low = source.reduce(_column_ends, lambda first, second: np.maximum(first, second))
    widths = high + minus_low if pilot.encoder.intercept else np.zeros(len(high))
    widths = np.where(widths > 0, widths, np.maximum(high, minus_low))
    return _predictor_unit(source, pilot) / np.where(widths > 0, widths, np.inf)


def widened_priors(source: Source, pilot: Fitted, priors: NormalPriors) -> NormalPriors:
    """Widen a default that shrinks its own estimate, and then also those that are narrow for their columns' units."""
    if not (defaults := priors.default & (priors.precision > 0)).any():
        return priors
    found = pilot.estimate
    known = ~pilot.dropped & (~found.separation.unbounded if found.separation else True) & (not found.failure)
    with np.errstate(all="ignore"):
        away = np.where(known & defaults, pilot.params - priors.mean, 0)
        covariance = np.nan_to_num(cov_params(pilot)) * np.outer(known, known)
        errors = np.sqrt(covariance.diagonal())
        sizes = np.hypot(away, errors)
        shrunk = (DEFAULT_PRECISION * sizes * errors > _VISIBLE) | (np.abs(away) * sqrt(DEFAULT_PRECISION) > _FAR_OUT)
        moved = DEFAULT_PRECISION * np.abs(covariance @ away) > _VISIBLE * errors
    shrunk &= defaults
    doubted = defaults if shrunk.any() or moved.any() else defaults & ~(errors > 0)
    if not doubted.any():
        return priors
    scales = _scales(source, pilot)
    chosen = shrunk | (doubted & (_ROOM * scales > DEFAULT_PRECISION**-0.5))
    sd = np.maximum(scales / sqrt(DEFAULT_PRECISION), _ROOM * sizes)[chosen]
    precision = priors.precision.copy()
    precision[chosen] = 10.0 ** np.floor(-2 * np.log10(sd))  # a round number, which is easy to quote
    return priors._replace(precision=precision)


def widened_precision_prior(pilot: Fitted, prior: GammaPrior) -> GammaPrior:
    """A gamma prior adds twice its rate to the deviance, so a small deviance needs a smaller rate.

    A deviance with no units, such as the gamma's, keeps R-INLA's prior until that outweighs it.
    """
    figures, df = pilot.estimate.figures, pilot.df_resid
    if df < 1 or not figures.deviance > _EXACT * figures.noise:
        return prior
    # As a share of the deviance: one row's, or what moves the precision visibly.
    bearable = max(1 / df, _VISIBLE * sqrt(2 / df)) if isinstance(pilot.family, _DEVIANCE_HAS_UNITS) else 1.0
    if 2 * prior.rate <= bearable * figures.deviance:
        return prior
    return prior._replace(rate=10.0 ** floor(log10(prior.rate * figures.deviance / df)))
