"""A fit on rows that it has not seen, and in the forms that other systems take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from glmfast.api.facade import for_one_predictor
from glmfast.api.methods.base import FitMethods
from glmfast.base.errors import require

if TYPE_CHECKING:
    from glmfast.api.validation import Validation
    from glmfast.export.rating import RatingTable


class Deployment(FitMethods):
    """The methods of `Fit` that validate and export it."""

    def validate(
        self,
        test: Any,
        y: Any = None,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        **options: Any,
    ) -> Validation:
        """Judge the predictions for held-out rows. A row with a missing value is left out.

        Parameters
        ----------
        test : table or array_like
            For a formula, a table with the response too. A lazy one is read in parts, as by `glmfast.glm`.
        y : array_like, optional
            The responses, for a fit of a matrix.
        weights, freq_weights, offset, exposure : str, array_like or float, optional
            Needed if the fit had them, unless it read them from a column that `test` has too.
        **options
            As for `predict`.

        Returns
        -------
        Validation
            With `deviance`, `deviance_explained`, `gini`, `lift()`, `calibration()`, `by(column)` and `plot()`.
        """
        require("formulaic", "formula")
        from glmfast.api.validation import Validation
        from glmfast.validation.scoring import held_out

        given = {"weights": weights, "freq_weights": freq_weights, "offset": offset, "exposure": exposure}
        exposed = exposure is not None or "exposure" in self.record.encoder.arguments
        unit = " per unit of exposure" * exposed
        if self.family.several:
            from glmfast.several.validation import judged

            name, rows, null = judged(self.record, test, y, given, options)
            return Validation(self.family, name + unit, rows, null)
        predictor = None
        if "effects" in options:
            from glmfast.mixed.prediction import predictor_for

            predictor = predictor_for(self.record, options.pop("effects"))
        rows = held_out(self.record, test, y, given, options, predictor=predictor)
        return Validation(self.family, self.record.data.response + unit, rows)

    @for_one_predictor
    def rating_table(self, grid: Mapping[str, Any] | None = None) -> RatingTable:
        """The model as a base rate times relativities, under the log link; under the logit, as odds.

        Parameters
        ----------
        grid : dict, optional
            For a number, the values to show, of which the first is the base. The default is its bands if the formula
            only cuts it, and otherwise round values over its range, with the middle one as the base.

        Returns
        -------
        RatingTable
            With `base` and `to_frame()`. It maps each variable to a Series, and each interaction to a two-way table.
        """
        require("formulaic", "formula")
        from glmfast.export.rating import rating_table
        from glmfast.inference.relativities import check_link

        check_link(self.record)
        return rating_table(self.record, {} if grid is None else grid)
