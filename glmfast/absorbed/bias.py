"""The analytic correction for the bias that effects estimated from short panels give a binary model's coefficients.

It is that of Fernandez-Val and Weidner, for strictly exogenous regressors: the leading term of the bias is a sum over
levels, of the skew that the error in each level's effect puts into the score.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from glmfast._native import rows
from glmfast.absorbed.fitting import fit_absorbed, with_fitted_effects
from glmfast.data.chunk import Chunk
from glmfast.data.design import Design
from glmfast.data.memory import changed_whole
from glmfast.data.source import add_fields
from glmfast.engine import tasks
from glmfast.engine.options import Options, default_tol
from glmfast.families.discrete import Binomial
from glmfast.fitted.abilities import Ability
from glmfast.fitted.absorption import partialled
from glmfast.fitted.fingerprint import checksum
from glmfast.fitted.record import Fitted, Totals

_LABEL = "maximum likelihood, with the analytic bias correction"


def _level_sums(fit: Fitted, factor: int, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """By level: the sum of the columns times the working weight and d2mu / dmu, and the sum of that weight."""
    (codes, n_levels, _), link = chunk.design.groups[factor], fit.family.link
    eta, terms, _ = fit.row_terms(chunk)
    weights = chunk.total_weights * terms.expected
    used, skews = weights > 0, np.zeros(len(eta))
    skews[used] = weights[used] * link.inverse_second_derivative(eta[used]) / link.inverse_derivative(eta[used])
    sums = rows.Rows(chunk.design, fit.estimate.basis).group_sums(skews, codes.astype(np.int64), n_levels)
    return sums, np.bincount(codes, weights, n_levels)


def _correction(fit: Fitted) -> np.ndarray:
    """To the working coefficients."""
    fit, total = partialled(fit), np.zeros(len(fit.estimate.coef))
    source = fit.require_training().source
    for factor in range(len(fit.encoder.groupings)):
        task = partial(_level_sums, fit.without_rows(), factor)
        sums, weights = source.reduce(task, add_fields) if source.lazy else task(source.sample)
        total += (sums[weights > 0] / weights[weights > 0, None]).sum(axis=0)
    return fit.estimate.covariance.matrix @ total / 2


def _check(fit: Fitted) -> None:
    if fit.estimate.absorption is None or not (isinstance(fit.family, Binomial) and fit.family.fixed_dispersion):
        raise ValueError("The bias correction is for binomial models with absorbed effects, as in 'y ~ x | person'.")
    if len(fit.encoder.groupings) > 2:
        raise ValueError("The bias correction is known for one or two absorbed factors. Write the smallest as a term.")
    if fit.estimate.absorption.corrected or fit.sandwich:
        raise ValueError(
            "Correct the bias once, on the fit as it came from glm() or fit(), and call robust() afterwards."
        )
    fit.require(Ability.WALD, "bias correction")
    if not fit.converged:
        raise ValueError(f"This fit has no bias correction. It did not converge: {fit.estimate.failure}.")


def _as_offset(fit: Fitted, coef: np.ndarray, chunk: Chunk) -> Chunk:
    design = Design((), chunk.design.n_rows, 0, False, chunk.design.groups)
    return chunk._replace(design=design, offset=tasks.predictor(fit.estimate.basis, coef, chunk))


def bias_corrected(fit: Fitted) -> Fitted:
    """As `Fit.bias_corrected`."""
    _check(fit)
    training, estimate = fit.require_training(), fit.estimate
    assert training.without_effects is not None and estimate.absorption is not None
    coef, given = estimate.coef + _correction(fit), training._replace(source=training.without_effects)
    held = given._replace(source=changed_whole(given.source, partial(_as_offset, fit.without_rows(), coef)))
    refit = fit_absorbed(held, fit.family, Options(tol=default_tol(held.source.n_rows)))
    training = with_fitted_effects(
        given, [each.effects for each in refit.encoder.groupings if each.effects is not None]
    )
    estimate = estimate._replace(
        coef=coef,
        figures=refit.estimate.figures._replace(noise=estimate.figures.noise, n_iter=fit.n_iter),
        failure=refit.estimate.failure,
        edge=refit.estimate.edge,
        absorption=estimate.absorption._replace(corrected=True),
    )
    return replace(
        fit,
        encoder=training.encoder,
        params=estimate.params,
        estimate=estimate,
        method=fit.method._replace(label=_LABEL),
        training=training,
        checksum=checksum(training.source),
        totals=Totals(),
    )
