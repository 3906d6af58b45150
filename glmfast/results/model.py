"""Coefficients without data: prediction, and where it is valid."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import DomainError, choose
from glmfast.base.interval import Interval
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk, Origin
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.inputs import as_numbers
from glmfast.data.lazy import is_lazy
from glmfast.data.memory import MemorySource
from glmfast.data.source import Source
from glmfast.data.tally import fault_in
from glmfast.engine import tasks
from glmfast.engine.tasks import means
from glmfast.families.base import Family, as_family
from glmfast.results.labels import by_coefficient, by_row, frozen

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MOST_ALONE = 3_000_000  # rows * (columns + 10); more are worth several threads


class PredictorRange(NamedTuple):
    """The span of the linear predictor over some rows or a box.

    Attributes
    ----------
    min, max : float
    valid : bool
        Whether all of it lies inside `domain`.
    domain : Interval
        The valid range.
    distance : float
        From the edge to the nearest predictor: negative past it, and infinite for a link with no edge.
    nearest : int, dict or None
        The row, or the corner of the box, that is nearest the edge or furthest past it. None with no edge.
    mean : float
        The mean there, or NaN if it has none.
    """

    min: float
    max: float
    valid: bool
    domain: Interval
    distance: float
    nearest: Any
    mean: float


def checked_means(family: Family, eta: np.ndarray, chunk: Chunk, invalid: str) -> np.ndarray:
    """The means of a chunk's rows. A missing eta gives NaN; an invalid one raises, unless `invalid` is "nan"."""
    mu = means(family, eta)
    if invalid == "raise" and np.isnan(mu).any():
        fault = fault_in(chunk, np.isnan(mu) & ~np.isnan(eta), eta)
        if fault.n_rows:
            raise DomainError(
                f"There is no valid mean where {fault._replace(n_rows=1).describe('eta')}: the {family.name} family "
                f"with the {family.link.name} link needs {family.predictor_domain.describe('eta')}. "
                "Pass invalid='nan' to get NaN for such rows, and see valid_interval() for where predictions hold."
            )
    return mu


def predictions(family: Family, params: np.ndarray, scale: str, invalid: str, chunk: Chunk) -> np.ndarray:
    basis = plain_basis(len(params))
    if scale == "response" and family.link.code is not None:
        mu = rows.Rows(chunk.design, basis, chunk, family.link_model).predict(params, True)
        if invalid == "nan" or not np.count_nonzero(mu != mu):
            return mu
    eta = tasks.predictor(basis, params, chunk)
    return eta if scale == "link" else checked_means(family, eta, chunk, invalid)


def new_source(encoded: Encoded) -> Source:
    return MemorySource(Chunk(encoded.design, None, offset=encoded.offset, origin=Origin(0, encoded.present)))


def for_each_row(encoded: Encoded, task: Callable[[Chunk], np.ndarray]) -> np.ndarray:
    """A task's results for new rows, along the last axis, with NaN for those that had missing values."""
    values = new_source(encoded).map_rows(task)
    if encoded.present is None:
        return values
    full = np.full((*values.shape[:-1], len(encoded.present)), np.nan)
    full[..., encoded.present] = values
    return full


Extremes = tuple[tuple[float, Any], tuple[float, Any]]


def _extremes(params: np.ndarray, chunk: Chunk) -> Extremes:
    eta = tasks.predictor(plain_basis(len(params)), params, chunk)
    if (present := chunk.present) is not None:
        eta[~present] = np.nan
    lowest, highest = np.fmin.reduce(eta, initial=np.nan), np.fmax.reduce(eta, initial=np.nan)
    if np.isnan(lowest):
        return (np.inf, None), (-np.inf, None)
    ends = [int((eta == lowest).argmax()), int((eta == highest).argmax())]
    low, high = chunk.origin.describe(ends)
    return (float(eta[ends[0]]), low), (float(eta[ends[1]]), high)


def _merge_extremes(a: Extremes, b: Extremes) -> Extremes:
    return b[0] if b[0][0] < a[0][0] else a[0], b[1] if b[1][0] > a[1][0] else a[1]


class Model:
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

    family: Family
    _params: np.ndarray  # zero for aliased columns
    _encoder: Encoder

    def __init__(
        self, params: ArrayLike, family: Family, *, intercept: bool = True, names: Sequence[str] | None = None
    ) -> None:
        coef = np.array(as_numbers(params, "params"), float, ndmin=1)
        if coef.ndim != 1 or not len(coef) or not np.isfinite(coef).all():
            raise ValueError(f"params must be a flat list of finite numbers, not {coef}. Write 0 for an unused column.")
        encoder = ArrayEncoder(len(coef) - bool(intercept), bool(intercept), names)
        self.__dict__.update(family=as_family(family), _params=frozen(coef), _encoder=encoder)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable; make a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.family!r}, {len(self._params)} coefficients>"

    @property
    def params(self) -> Any:
        """The coefficients, the intercept first."""
        return by_coefficient(self._encoder, frozen(self._params))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._encoder.names

    def _encode(self, new: Any, offset: Any, exposure: Any, options: Mapping[str, Any]) -> Encoded:
        if exposure is not None:
            check_exposure_link(self.family)
        return self._encoder.encode(new, offset, exposure, **options)

    @property
    def _probe(self) -> np.ndarray | None:
        """Picks out the new rows that need an aliased column, if any can."""
        return None

    @cached_property
    def _takes_any_matrix(self) -> bool:
        """Whether new rows need nothing but the right number of columns, and the kernel has the link."""
        plain = isinstance(self._encoder, ArrayEncoder) and not self._encoder.required
        return plain and self._probe is None and self.family.link.code is not None

    def predict(
        self,
        new: Any,
        *,
        scale: Literal["response", "link"] = "response",
        invalid: Literal["raise", "nan"] = "raise",
        offset: Any = None,
        exposure: Any = None,
        **options: Any,
    ) -> Any:
        """The mean, or the linear predictor, of each new row. A row with a missing value gives NaN.

        Parameters
        ----------
        new : array_like or table
            In the form that the model was fitted to, without a column for the intercept.
        scale : {"response", "link"}
        invalid : {"raise", "nan"}
            What to do for a row whose predictor is outside the valid range, and so has no mean.
        offset, exposure : array_like or float, optional
            Needed if the model was fitted with one, unless `new` is a table that has its column.
        **options
            For a model of a table, ``unseen="base"`` treats a level that the fit never saw as the base level, or under
            an elastic net as having no effect. ``unseen="warn"`` does the same with a warning.

        Returns
        -------
        ndarray, or pandas.Series for a model of a table
            For a Dask collection, a lazy one.

        Raises
        ------
        DomainError
            If a row has no valid mean.
        """
        choose("scale", scale, ("response", "link"))
        choose("invalid", invalid, ("raise", "nan"))
        if type(new) is np.ndarray and offset is None and exposure is None and not options and self._takes_any_matrix:
            model = self.family.link_model if scale == "response" else None
            values = rows.predict_matrix(new, self._params, self._encoder.intercept, model, _MOST_ALONE)
            if values is not None:  # which spares a few rows most of their time
                return values
        if type(new) is not np.ndarray and is_lazy(new):
            from glmfast.streams.api import predict

            return predict(self, new, offset, exposure, {"scale": scale, "invalid": invalid, **options})
        encoded = self._encode(new, offset, exposure, options)
        values = for_each_row(encoded, partial(predictions, self.family, self._params, scale, invalid))
        return by_row(self._encoder, values, encoded.index)

    def _own_rows(self) -> Source:
        raise ValueError("This model holds no rows: pass new rows, or bounds={name: (lower, upper), ...}.")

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
        if options and new is None:
            raise TypeError(f"{next(iter(options))} goes with new rows only.")
        if bounds is not None:
            if new is not None:
                raise ValueError("Give new or bounds, not both.")
            low, high = self._encoder.box_extremes(self._params, bounds, offset, exposure)
        else:
            if new is None and (offset is not None or exposure is not None):
                raise ValueError("offset and exposure go with new or bounds; the training rows have their own.")
            source = self._own_rows() if new is None else new_source(self._encode(new, offset, exposure, options))
            low, high = source.reduce(partial(_extremes, self._params), _merge_extremes)
            if low[1] is None:
                raise ValueError("new has no complete rows.")
        return self._describe_range(low, high)

    def _describe_range(self, low: tuple[float, Any], high: tuple[float, Any]) -> PredictorRange:
        domain = self.family.predictor_domain
        gaps = [(low[0] - domain.lower, *low)] if domain.lower > -np.inf else []
        gaps += [(domain.upper - high[0], *high)] if domain.upper < np.inf else []
        distance, eta, nearest = min(gaps, key=lambda gap: gap[0], default=(np.inf, np.nan, None))
        mean = float(means(self.family, np.array([eta]))[0])
        return PredictorRange(low[0], high[0], bool(distance > 0), domain, distance, nearest, mean)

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
        return self._encoder.valid_interval(
            self._params, self.family.predictor_domain, name, at or {}, offset, exposure
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with none of its training rows; `glmfast.load` reads it back."""
        from glmfast.saving.writer import save

        save(self, path)


def check_exposure_link(family: Family) -> None:
    if family.link.code and family.link.name not in ("log", "cloglog"):
        raise ValueError(
            f"exposure adds log(exposure) to eta, which scales a rate only under the log or cloglog link, not "
            f"{family.link.name}. Model y / exposure with weights=exposure, or pass an offset."
        )
