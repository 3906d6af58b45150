"""What the coefficients mean for the response."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from glmfast.api.facade import for_one_predictor
from glmfast.api.methods.base import Method, Wald
from glmfast.api.methods.intervals import Intervals
from glmfast.base.errors import require
from glmfast.fitted.record import Fitted

if TYPE_CHECKING:
    from glmfast.inference.delta import EffectScale
    from glmfast.inference.means import Means


class Effects(Intervals):
    """The methods of `Fit` that give effects on the scale of the response."""

    def _for_effects(self) -> Fitted:
        require("formulaic", "formula")
        if not self.family.several:
            return self.record
        from glmfast.several.effects import one_response

        return one_response(self.record)

    def margins(
        self,
        names: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        scale: EffectScale = "difference",
        alpha: float = 0.05,
        method: Wald = None,
    ) -> Any:
        """Average marginal effects on the mean response, for each original variable.

        A variable acts through every transform, interaction and offset that reads it. The average is over the training
        rows, with their weights and exposures. A factor has a contrast of each level with its base. A number has a
        "slope", or the effect of "+1" for a ratio or if the formula cuts it into classes.

        Parameters
        ----------
        names : str or sequence of str, optional
            Only these variables.
        at : dict, optional
            A value, or a list of them, that some variables are given in every row. Each combination has its own lines.
        by : str or sequence of str, optional
            Columns of the training table, in the model or not. The rows of each subgroup are averaged apart.
        scale : {"difference", "ratio", "odds_ratio"}
            Ratios are of the averaged means, and their intervals and tests are built on the log scale.
        alpha, method
            As for `conf_int`.

        Returns
        -------
        pandas.DataFrame
            By variable: a column for each of `by` and `at`, `contrast`, `effect`, `se` (by the delta method), `lower`,
            `upper` and `pvalue`.
        """
        record = self._for_effects()
        from glmfast.inference.margins import margins

        return margins(record, names, {} if at is None else at, by, scale, alpha, method)

    def means(
        self,
        name: str,
        *,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        alpha: float = 0.05,
        method: Wald = None,
    ) -> Means:
        """Standardised means: the average over the training rows, had they all one level or value of a variable.

        Parameters
        ----------
        name : str
            A factor, or a number, whose values are those in `at` or else round ones over its range.
        at, by, alpha, method
            As for `margins`. For rates, set the exposure's column to 1 in `at`.

        Returns
        -------
        Means
            A DataFrame by level of `mean`, `se`, `lower` and `upper`, whose method `pairwise` compares the levels. The
            interval is built on the link scale.
        """
        record = self._for_effects()
        from glmfast.inference.means import standardised_means

        return standardised_means(record, name, {} if at is None else at, by, alpha, method)

    def contrast(
        self,
        new: Any,
        reference: Any,
        *,
        scale: EffectScale = "difference",
        alpha: float = 0.05,
        method: Wald = None,
        offset: Any = None,
        exposure: Any = None,
        **options: Any,
    ) -> Any:
        """Compare the mean of each new row with that of a reference row, as for a dose-response curve.

        Parameters
        ----------
        new, offset, exposure, **options
            As for `predict`. An offset or an exposure goes for the reference too.
        reference : array_like, table or dict
            One row, or one for each new row. A dict may name only some variables, as ``{"dose": 0}`` does; the others
            then keep their values in each new row.
        scale, alpha, method
            As for `margins`.

        Returns
        -------
        pandas.DataFrame
            By new row: `effect`, `se`, `lower`, `upper` and `pvalue`.
        """
        record = self._for_effects()
        from glmfast.inference.contrasts import contrast

        return contrast(record, new, reference, scale, alpha, method, offset, exposure, options)

    @for_one_predictor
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
        table = relativities(self.record, np.asarray(self.conf_int(alpha, method)), alpha, method, at or {})
        if not self.record.random:
            return table
        from glmfast.mixed.results import with_levels

        return with_levels(self.record, table, alpha)
