"""The result of a fit: its figures, and a method for each thing that can be built on them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from glmfast.errors import choose
from glmfast.results.estimates import Estimates
from glmfast.results.labels import by_coefficient, by_row

if TYPE_CHECKING:
    from glmfast.results.bands import Band
    from glmfast.results.summary import Summary


class Fit(Estimates):
    """A fitted generalized linear model, from `glmfast.fit` or `glmfast.glm`.

    It is immutable. It refers to the training data and keeps no copy, so what it works out from them later raises an
    error if they have changed. A pickled or saved fit keeps its summary's figures and leaves the rows behind.
    """

    def summary(self) -> Summary:
        """The coefficients with their tests, the deviances, the AIC, and notes on anything amiss."""
        from glmfast.results.summary import Summary

        return Summary(self)

    def conf_int(self, alpha: float = 0.05, method: Literal["z", "t"] = "z") -> Any:
        """Confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            One less the coverage.
        method : {"z", "t"}

        Returns
        -------
        ndarray or pandas.DataFrame
            The lower and upper limit of each coefficient.
        """
        choose("method", method, ("z", "t"))
        return by_coefficient(self._encoder, self._wald_limits(alpha, method), ["lower", "upper"])

    def predict_interval(
        self,
        new: Any,
        kind: Literal["mean"] = "mean",
        *,
        alpha: float = 0.05,
        method: Literal["z", "t"] = "z",
        invalid: Literal["raise", "nan"] = "raise",
        offset: Any = None,
        exposure: Any = None,
        **options: Any,
    ) -> Band:
        """Predictions with intervals.

        The interval for the mean is built on the link scale. Where it crosses the edge of the valid range, it ends at
        the edge of the mean's range: infinity, for the inverse link.

        Parameters
        ----------
        new, invalid, offset, exposure, **options
            As for `predict`.
        kind : {"mean"}
        alpha, method
            As for `conf_int`.

        Returns
        -------
        Band
            With `mean`, `lower`, `upper`, `eta` and `eta_se`.
        """
        from glmfast.results.bands import Band, mean_band

        choose("kind", kind, ("mean",))
        choose("method", method, ("z", "t"))
        choose("invalid", invalid, ("raise", "nan"))
        critical, encoded = self._critical_value(alpha, method), self._encode(new, offset, exposure, options)
        return Band(*(by_row(self._encoder, row, encoded.index) for row in mean_band(self, encoded, critical, invalid)))
