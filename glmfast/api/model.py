"""Coefficients without data: prediction, and where it is valid."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from glmfast.api.facade import Facade, Shown, for_one_predictor
from glmfast.api.names import family_of
from glmfast.base.errors import choose, require
from glmfast.base.interval import Interval
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.inputs import as_numbers
from glmfast.data.lazy import is_lazy
from glmfast.families.base import Family
from glmfast.fitted.labels import by_coefficient, frozen
from glmfast.fitted.prediction import Invalid, Predictor, Scale, check_request, new_source

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from glmfast.inference.ranges import PredictorRange


class Model(Facade[Predictor]):
    """A generalized linear model with known coefficients.

    Parameters
    ----------
    params : array_like
        The coefficients, the intercept first.
    family : Family
    intercept : bool
        Whether ``params[0]`` is an intercept.
    names : sequence of str, optional
        Of the covariates; the default is x1, x2, ...

    Examples
    --------
    >>> from glmfast import Gamma
    >>> model = Model([0.30, -0.04], Gamma(), names=["z"])
    >>> model.predict([[0.0], [5.0]]).round(3)
    array([ 3.333, 10.   ])
    >>> model.valid_interval("z")
    Interval(lower=-inf, upper=7.5)
    """

    family = Shown[Family]("The family, with its link and any parameter that was estimated.")
    names = Shown[tuple[str, ...]]("The name of each coefficient.")

    def __init__(
        self, params: ArrayLike, family: Family, *, intercept: bool = True, names: Sequence[str] | None = None
    ) -> None:
        coef = np.array(as_numbers(params, "params"), float, ndmin=1)
        if coef.ndim != 1 or not len(coef) or not np.isfinite(coef).all():
            raise ValueError(f"params must be a flat list of finite numbers, not {coef}. Write 0 for an unused column.")
        if (family := family_of(family)).several:
            raise ValueError(
                f"A Model has one linear predictor. Fit {family.label}, and keep it with save() and load()."
            )
        encoder = ArrayEncoder(len(coef) - bool(intercept), bool(intercept), names)
        super().__init__(Predictor(family_of(family), encoder, coef))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.family!r}, {len(self.record.params)} coefficients>"

    @property
    def params(self) -> Any:
        """The coefficients, the intercept first."""
        return by_coefficient(self.record.encoder, frozen(self.record.params))

    def predict(
        self,
        new: Any,
        *,
        scale: Scale | Literal["terms"] = "response",
        invalid: Invalid = "raise",
        offset: Any = None,
        exposure: Any = None,
        **options: Any,
    ) -> Any:
        """The mean, or the linear predictor, of each new row. A row with a missing value gives NaN.

        Parameters
        ----------
        new : array_like or table
            In the form that the model was fitted to, without a column for the intercept.
        scale : {"response", "link", "terms"}
            "terms" gives a column for each part of the linear predictor: the intercept, each term, each factor with
            effects by level, and the offset. They add up to it, and unlike in R they are not centred.
        invalid : {"raise", "nan"}
            What to do for a row whose predictor is outside the valid range, and so has no mean.
        offset, exposure : array_like or float, optional
            Needed if the model was fitted with one, unless `new` is a table that has its column.
        **options
            For a model of a table, ``unseen="base"`` treats a level that the fit never saw as the base level, or under
            an elastic net as having no effect. ``unseen="warn"`` does the same with a warning. A known level has its
            random effect, and a new one has none. ``effects="none"`` gives every row none, and ``effects="average"``
            the mean over their distribution. With several linear predictors, ``part=`` is "mean", "zero", "dispersion"
            or a category; see docs/several.md.

        Returns
        -------
        ndarray, or pandas.Series for a model of a table
            For a Dask collection, a lazy one. For categories, a column of probabilities for each.

        Raises
        ------
        DomainError
            If a row has no valid mean.
        """
        record = self.record
        choose("scale", scale, ("response", "link", "terms"))
        if "effects" in options:
            from glmfast.mixed.prediction import predictor_for

            record = predictor_for(record, options.pop("effects"))
        if scale == "terms":
            from glmfast.fitted.columns import term_parts

            check_request("link", invalid)
            record.require_one_predictor("scale='terms'")
            return term_parts(record, new, offset, exposure, options)
        check_request(scale, invalid)
        if not is_lazy(new):
            return record.predict(new, scale, invalid, offset, exposure, **options)
        return self._predict_lazily(record, new, offset, exposure, {"scale": scale, "invalid": invalid, **options})

    @for_one_predictor
    def _predict_lazily(self, record: Predictor, new: Any, offset: Any, exposure: Any, options: dict[str, Any]) -> Any:
        from glmfast.streams.api import predict

        return predict(record, new, offset, exposure, options)

    @for_one_predictor
    def design_matrix(self, new: Any, **options: Any) -> Any:
        """The model's columns for new rows, in the order of `params`. A row with a missing value is NaN throughout.

        `new` and `**options` are as for `predict`. The result is an array, or a DataFrame for a model of a table.
        """
        from glmfast.fitted.columns import design_matrix

        return design_matrix(self.record, new, options)

    @for_one_predictor
    def predictor_range(
        self,
        new: Any = None,
        *,
        bounds: Mapping[str, Any] | None = None,
        offset: Any = None,
        exposure: Any = None,
        **options: Any,
    ) -> PredictorRange:
        """The least and greatest linear predictor, and how near they come to the edge of the valid range.

        Parameters
        ----------
        new : array_like or table, optional
            The rows to look at. The default for a fit is its training rows.
        bounds : dict, optional
            Instead of rows, a box: ``(lower, upper)``, or one value, for each covariate.
        offset, exposure : optional
            As for `predict`; single numbers with `bounds`.
        **options
            As for `predict`, with `new`.

        Returns
        -------
        PredictorRange
        """
        from glmfast.inference.ranges import range_over_box, range_over_rows

        model = self.record
        if options and new is None:
            raise TypeError(f"{next(iter(options))} goes with new rows only.")
        if bounds is not None:
            if new is not None:
                raise ValueError("Give new or bounds, not both.")
            return range_over_box(model, bounds, offset, exposure)
        if new is not None:
            return range_over_rows(model, new_source(model.encode(new, offset, exposure, options)))
        if offset is not None or exposure is not None:
            raise ValueError("offset and exposure go with new or bounds; the training rows have their own.")
        return range_over_rows(model, model.checked_rows())

    @for_one_predictor
    def valid_interval(
        self, name: str, at: Mapping[str, Any] | None = None, *, offset: Any = None, exposure: Any = None
    ) -> Interval:
        """The values of one covariate for which predictions are valid.

        Parameters
        ----------
        name : str
        at : dict, optional
            The value of each other covariate.
        offset, exposure : float, optional
            Needed if the model was fitted with one.

        Returns
        -------
        Interval
            Open at both ends; it unpacks as ``(lower, upper)``.

        Raises
        ------
        DomainError
            If no value is valid.
        """
        from glmfast.inference.ranges import valid_interval

        return valid_interval(self.record, name, at or {}, offset, exposure)

    @for_one_predictor
    def to_sql(
        self,
        dialect: str | None = None,
        *,
        offset: str | float | None = None,
        exposure: str | float | None = None,
        unseen: Literal["null", "base"] = "null",
        part: Any = None,
    ) -> str:
        """One SQL expression for the mean, over columns that are named as the model's variables are.

        It is NULL where `predict` gives NaN or refuses the row: a missing value, an unseen level, an invalid mean.

        Parameters
        ----------
        dialect : str, optional
            Any that sqlglot writes, such as "sqlite", "duckdb" or "bigquery". The default is standard SQL.
        offset, exposure : str or float, optional
            The name of a column, or a number. The default is the column that the fit read.
        unseen : {"null", "base"}
            "base" treats an unseen level as `predict` does with ``unseen="base"``.
        part : optional
            As for `predict`, with several linear predictors. A model of categories needs one.
        """
        if part is not None:
            raise TypeError("part is for a model with several linear predictors. Leave it out.")
        require("sqlglot", "sql")
        from glmfast.export.sql.model import to_sql

        return to_sql(self.record, dialect, offset, exposure, unseen)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with none of its training rows; `glmfast.load` reads it back."""
        from glmfast.saving.writer import save

        save(self.record, path)
