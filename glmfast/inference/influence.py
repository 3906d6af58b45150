"""The leverage of training rows, which residuals and sandwiches both use."""

from __future__ import annotations

import numpy as np

from glmfast.data.chunk import Chunk, weighted
from glmfast.families.base import Terms
from glmfast.fitted.absorption import lone_factor_variance
from glmfast.fitted.covariance import predictor_variance
from glmfast.fitted.record import Fitted

_NEARLY_ONE, _ONE = 1 - 1e-3, 1 - 1e-10  # leverages: worth a look at the residual, and 1 but for rounding
_NO_RESIDUAL = 1e-12  # a squared Pearson residual, over the dispersion


def row_leverage(fit: Fitted, chunk: Chunk, terms: Terms) -> np.ndarray:
    """The leverage of one copy of each row; exactly 1 for a row that has a coefficient to itself."""
    estimate = fit.estimate
    leverage = (
        lone_factor_variance(estimate, chunk) if estimate.absorption else predictor_variance(estimate.covariance, chunk)
    )
    leverage *= weighted(terms.expected, chunk.weights)
    if (present := chunk.present) is not None:
        leverage[~present] = 0
    # The information is from just before the last step, so such a row shows itself by its residual too.
    near = np.flatnonzero(leverage > _NEARLY_ONE)
    exact = weighted(terms.pearson, chunk.weights)[near] <= _NO_RESIDUAL * fit.dispersion if len(near) else False
    leverage[near[exact | (leverage[near] > _ONE)]] = 1
    return leverage
