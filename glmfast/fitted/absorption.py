"""What absorbed effects change in the variance of a row and in a sandwich.

Both are as in a fit without them, once each column has lost its weighted projection on the effects.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from glmfast._native import rows
from glmfast.data.arrays import dense_design
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.memory import changed_whole
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.fitted.covariance import predictor_variance
from glmfast.fitted.fingerprint import checksum
from glmfast.fitted.record import Fitted


def partialled_rows(estimate: Estimate, chunk: Chunk) -> Chunk:
    """The rows with the working columns less their projections, and an offset that keeps eta as it was."""
    assert estimate.absorption is not None
    design, coef = chunk.design, estimate.coef
    columns, offset = np.empty((len(coef), design.n_rows)), np.zeros(design.n_rows)
    rows.Rows(design, estimate.basis).scatter(np.arange(design.n_rows, dtype=np.int32), columns)
    for projections, group in zip(estimate.absorption.projections, design.groups, strict=False):
        for column, own in zip(columns, projections, strict=True):
            column -= own.take(group.codes)
        offset += np.einsum("j,jl", coef, projections).take(group.codes)
    offset = offset if chunk.offset is None else offset + chunk.offset
    return chunk._replace(design=dense_design(columns)._replace(groups=design.groups), offset=offset)


def partialled(fit: Fitted) -> Fitted:
    """The same fit on columns that are orthogonal to its effects. Its working coefficients are the same too."""
    estimate, training = fit.estimate, fit.require_training()
    if estimate.absorption is None:
        return fit
    source, basis = (
        changed_whole(fit.checked_rows(), partial(partialled_rows, estimate)),
        plain_basis(len(estimate.coef)),
    )
    if smoothing := estimate.smoothing:  # its ridge follows the columns, of which the aliased ones are gone
        smoothing = smoothing._replace(ridge=smoothing.ridge[estimate.basis.columns])
    estimate = estimate._replace(
        basis=basis,
        smoothing=smoothing,
        covariance=estimate.covariance._replace(basis=basis),
        absorption=estimate.absorption._replace(projections=()),
    )
    return replace(fit, estimate=estimate, training=training._replace(source=source), checksum=checksum(source))


def without_projections(fit: Fitted) -> Fitted:
    """For storage. Projections are means of a few rows, and a fit without its rows uses only a lone factor's."""
    if (absorption := fit.estimate.absorption) is None or absorption.variances is not None:
        return fit
    return replace(fit, estimate=fit.estimate._replace(absorption=absorption._replace(projections=())))


def lone_factor_variance(estimate: Estimate, chunk: Chunk) -> np.ndarray:
    """Of each row's linear predictor, for a dispersion of 1, in a fit with one absorbed factor."""
    absorption = estimate.absorption
    assert absorption is not None and absorption.variances is not None
    covariance = Covariance(plain_basis(len(estimate.coef)), estimate.covariance.matrix)
    own = np.append(absorption.variances, np.nan).take(chunk.design.groups[0].codes)  # an unseen level has none
    return own + predictor_variance(covariance, partialled_rows(estimate, chunk))
