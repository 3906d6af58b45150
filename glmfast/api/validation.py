"""The result of judging a fit on held-out rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from glmfast.data.source import Source
from glmfast.engine.null import null_deviance
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.validation.ledger import Ledger, band_starts
from glmfast.validation.scoring import HeldOut
from glmfast.validation.totals import Totals, by_actual_rate, by_column, check_count, table_of

_LORENZ_POINTS = 200
_EXACT = 1e-12  # a null deviance under this share of the model's is rounding


class Validation:
    """How well a fit predicts some rows, from `Fit.validate`.

    Every total is weighted. A *rate* is a mean per unit of exposure, which under the log link an offset stands for if
    there is none. Rows are ranked by their predicted rate.

    Attributes
    ----------
    nobs : float
        The rows that were scored, counted with their frequencies.
    deviance : float
        The sum over them.
    exposure, actual, expected : float
        The totals of the exposure (or else of the weights), of the response and of the predictions.
    """

    def __init__(
        self, family: Family, response: str, rows: HeldOut, null: Callable[[Source], float] | None = None
    ) -> None:
        if isinstance(family, ShapedFamily) and family.estimated:  # the null model must have the same shape
            family = family.at(family.parameter)
        totals: Totals | None = rows.reduce(partial(Totals.of, family), Totals.merge)
        if totals is None:
            raise ValueError("There are no rows to validate: each has a missing value, or no weight or exposure.")
        self._family, self._response, self._rows, self._totals = family, response, rows, totals
        self._null = null or partial(null_deviance, family=family)
        self.nobs, self.deviance = totals.nobs, totals.deviance
        self.exposure, self.actual, self.expected = totals.sums.tolist()

    @property
    def ratio(self) -> float:
        """Actual over expected, for all the rows."""
        return self.actual / self.expected if self.expected else nan

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the best constant for these rows, with their weights, exposure and offset."""
        return self._null(self._rows.source(self._totals.n_rows))

    @property
    def deviance_explained(self) -> float:
        """``1 - deviance / null_deviance``, which scikit-learn calls D squared; NaN if a constant fits exactly."""
        null = self.null_deviance
        return 1 - self.deviance / null if _EXACT * self.deviance < null < np.inf else nan

    @cached_property
    def _ranked(self) -> np.ndarray:
        return self._totals.by_rate.ordered()[1]

    @cached_property
    def gini(self) -> float:
        """Twice the area between the diagonal and the Lorenz curve. It is NaN if any response is negative."""
        return self._totals.by_rate.gini() if self._totals.least_response >= 0 else nan

    @cached_property
    def normalised_gini(self) -> float:
        """`gini` over that of a ranking by the responses themselves. For zeros and ones, it is ``2 * AUC - 1``."""
        best = self._rows.reduce(partial(by_actual_rate, self._family), Ledger.merge).gini()
        return self.gini / best if best else nan

    def calibration(self, bins: int = 10) -> Any:
        """The table of `by`, for bands of about equal exposure, from the lowest predicted rate to the highest."""
        starts = band_starts(self._ranked[0], check_count(bins))
        return table_of(np.add.reduceat(self._ranked, starts, axis=1), pd.RangeIndex(1, len(starts) + 1, name="band"))

    def lift(self, bins: int = 10) -> Any:
        """The bands of `calibration` against the whole.

        Returns
        -------
        pandas.DataFrame
            `exposure`; `lift` and `expected_lift`, the band's actual and expected rates over those of all the rows; and
            `exposure_share` and `actual_share`, the cumulative shares that trace the Lorenz curve.
        """
        table = self.calibration(bins)
        shares = table[["exposure", "actual", "expected"]] / self._totals.sums
        return table[["exposure"]].assign(
            lift=shares["actual"] / shares["exposure"],
            expected_lift=shares["expected"] / shares["exposure"],
            exposure_share=shares["exposure"].cumsum(),
            actual_share=shares["actual"].cumsum(),
        )

    def by(self, column: Any, bins: Any = None) -> Any:
        """Actual against expected by any column, in the model or not.

        Parameters
        ----------
        column : str or array_like
            A name, or for rows in memory a value for each. Rows that lack it have a line of their own.
        bins : int or sequence of float, optional
            For a number: how many bands of about equal exposure, or their breaks. The default is each value if there
            are up to 25, and otherwise 10 bands.

        Returns
        -------
        pandas.DataFrame
            By level: `exposure`, `actual`, `expected`, their `ratio`, `actual_rate` and `expected_rate`.
        """
        return by_column(self._family, self._rows, column, bins)

    def plot(self, column: Any = None, bins: Any = None, *, ax: Any = None) -> Any:
        """Draw the lift, the calibration and the Lorenz curve, or else the table of `by`, over bars of exposure.

        Parameters
        ----------
        column, bins
            As for `by`; without a column, `bins` is as for `lift`.
        ax : optional
            One matplotlib Axes with a column, and three without.

        Returns
        -------
        matplotlib.axes.Axes with a column, and otherwise matplotlib.figure.Figure
        """
        from glmfast.plots.validation import actual_expected, overview

        if column is not None:
            return actual_expected(self.by(column, bins), self._response, ax)
        bands = self.calibration() if bins is None else self.calibration(bins)
        return overview(bands, self.lift(_LORENZ_POINTS), self.gini, self._response, ax)

    def __repr__(self) -> str:
        figures = {
            "Rows": f"{self.nobs:,.0f}",
            "Deviance": f"{self.deviance:,.6g}",
            "Deviance explained": f"{self.deviance_explained:.2%}",
            "Gini": f"{self.gini:.4f}",
            "Actual / expected": f"{self.ratio:.4f}",
        }
        return "\n".join(f"{name + ':':<20}{text}" for name, text in figures.items())
