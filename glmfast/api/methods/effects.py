"""What the coefficients mean for the response."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmfast.api.methods.base import Method, Wald
from glmfast.api.methods.intervals import Intervals
from glmfast.base.errors import require


class Effects(Intervals):
    """The methods of `Fit` that give effects on the scale of the response."""

    def margins(self, names: Any = None, *, alpha: float = 0.05, method: Wald = None) -> Any:
        """Average marginal effects on the mean response, for each original variable.

        A variable acts through every transform, interaction and offset that reads it. The average is over the training
        rows, with their weights and exposures. A number has a "slope", or the effect of "+1" if the formula cuts it
        into classes; a factor has a contrast of each level with its base.

        Parameters
        ----------
        names : str or sequence of str, optional
            Only these variables.
        alpha, method
            As for `conf_int`.

        Returns
        -------
        pandas.DataFrame
            By variable: `contrast`, `effect`, `se` (by the delta method), `lower`, `upper` and `pvalue`.
        """
        require("formulaic", "formula")
        from glmfast.inference.margins import margins

        return margins(self.record, names, alpha, method)

    def relativities(self, alpha: float = 0.05, method: Method = None, *, at: Mapping[str, Any] | None = None) -> Any:
        """Exponentiated effects: ratios of means under the log link, and of odds under the logit.

        A spline or a polynomial is shown as its curve, against a base value at which the intercept is then given.

        Parameters
        ----------
        alpha, method
            As for `conf_int`.
        at : dict, optional
            For the variable of a spline or a polynomial, the values to show, of which the first is the base. One number
            sets the base alone. The default is round values over its range, with the best determined as the base.

        Returns
        -------
        pandas.DataFrame
            By term and level, base levels included: `relativity`, `lower`, `upper`, `base`, and the `exposure` in that
            level (or its weight, if the model has no exposure). A saved or pickled fit has no `exposure` column.
        """
        from glmfast.inference.relativities import check_link, relativities

        check_link(self.record)
        return relativities(self.record, np.asarray(self.conf_int(alpha, method)), alpha, method, at or {})
