"""Intervals for coefficients and for predictions."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any, Literal

from glmfast.api.facade import for_one_predictor
from glmfast.api.methods.base import FitMethods, Method, Wald
from glmfast.base.errors import choose, listing
from glmfast.fitted import wald
from glmfast.fitted.labels import by_coefficient
from glmfast.fitted.prediction import Invalid
from glmfast.fitted.reference import critical_value

if TYPE_CHECKING:
    from glmfast.inference.bands import Band


class Intervals(FitMethods):
    """The methods of `Fit` that give intervals."""

    def conf_int(self, alpha: float = 0.05, method: Method = None, *, names: Any = None) -> Any:
        """Confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            One less the coverage.
        method : {"z", "t", "profile"}, optional
            The default follows `pvalues`: t on `df_tests` where the dispersion is estimated or the errors are
            clustered, else z. A profile limit is where the deviance, with the other coefficients refitted, has risen by
            `dispersion` times the chi-squared(1) quantile. It keeps every mean valid, holds on the edge of the valid
            range, and is infinite on the side where the data are separated.
        names : str or sequence of str, optional
            Only these coefficients, which saves time on profiles.

        Returns
        -------
        ndarray or pandas.DataFrame
            The lower and upper limit of each coefficient.
        """
        if method is not None:
            choose("method", method, ("z", "t", "profile"))
        columns = self._positions(names)
        if method == "profile":
            if self.record.random:
                from glmfast.mixed.profile import profile_limits
            else:
                from glmfast.inference.profile import profile_limits

            limits = profile_limits(self.record, critical_value(alpha, inf), columns)
        else:
            limits = wald.wald_limits(self.record, alpha, method)
        table = by_coefficient(self.record.encoder, limits, ["lower", "upper"])
        return table if names is None else table.take(columns, axis=0)

    def _positions(self, names: Any) -> list[int]:
        if names is None:
            return list(range(len(self.names)))
        places = {name: place for place, name in enumerate(self.names)}
        try:
            return [places[name] for name in ([names] if isinstance(names, str) else names)]
        except KeyError as error:
            raise ValueError(f"The model has no coefficient {error}; it has {listing(places)}.") from None

    @for_one_predictor
    def predict_interval(
        self,
        new: Any,
        kind: Literal["mean", "observation"] = "mean",
        *,
        alpha: float = 0.05,
        method: Wald = None,
        invalid: Invalid = "raise",
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        dispersion: float | None = None,
        **options: Any,
    ) -> Band:
        """Predictions with intervals, for the mean or for a new observation.

        The interval for the mean is built on the link scale. Where it crosses the edge of the valid range, it ends at
        the edge of the mean's range: infinity, for the inverse link. That for an observation adds the family's own
        scatter to the uncertainty in the mean. It is exact for a linear model, and for counts it errs on the wide side.

        Parameters
        ----------
        new, invalid, offset, exposure, **options
            As for `predict`.
        kind : {"mean", "observation"}
        alpha : float
            One less the coverage.
        method : {"z", "t"}, optional
            As for `conf_int`.
        weights : array_like or float, default 1
            The prior weights of the new observations: for a proportion, its trials.
        dispersion : float, optional
            Of the new observations. The default is `distribution_dispersion`.

        Returns
        -------
        Band
            With `mean`, `lower`, `upper`, `eta` and `eta_se`.
        """
        from glmfast.inference.bands import check_band_request, labelled_band, mean_band, observation_band

        check_band_request(self.family, kind, invalid, weights=weights, dispersion=dispersion)
        if self.record.random:
            from glmfast.mixed.prediction import encode_for_intervals

            encoded = encode_for_intervals(self.record, new, offset, exposure, options)
        else:
            encoded = self.record.encode(new, offset, exposure, options)
        given = self.record, encoded, alpha, method, invalid
        band = mean_band(*given) if kind == "mean" else observation_band(*given, weights, dispersion)
        return labelled_band(self.record.encoder, encoded, band)
