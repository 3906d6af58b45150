"""Predictions for new rows, which need only the coefficients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, Self

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import AliasedWarning, DomainError, choose, warn
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk, Origin
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.memory import MemorySource
from glmfast.data.source import Source
from glmfast.data.tally import fault_in
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.fitted.labels import by_row

Scale = Literal["response", "link"]
Invalid = Literal["raise", "nan"]
_EXPOSURE_LINKS = "log", "cloglog"
_SPELLINGS = dict.fromkeys(("type", "which", "linear"), "scale='response', 'link' or 'terms', in predict()") | {
    "se_fit": "predict_interval()",
    "re_form": "effects='none'",
}


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """All that prediction needs. It is the whole record of a `Model`, and the first part of that of a fit."""

    family: Family
    encoder: Encoder
    params: np.ndarray  # the user's coefficients, with zero for an aliased column

    @property
    def names(self) -> tuple[str, ...]:
        return self.encoder.names

    @property
    def levels(self) -> tuple[Any, ...]:
        """The categories, if there is a probability to predict for each."""
        return ()

    @property
    def estimability(self) -> np.ndarray | None:
        """The test with which `inestimable` finds the rows that need an aliased column, if any can."""
        return None

    def inestimable(self, chunk: Chunk) -> np.ndarray:
        """Which of some rows fail the test of `estimability`, for a model that has one."""
        assert self.estimability is not None
        return inestimable(self.estimability, chunk)

    def checked_rows(self) -> Source:
        """The training rows."""
        raise ValueError("This model holds no rows: pass new rows, or bounds={name: (lower, upper), ...}.")

    def require_one_predictor(self, what: str) -> None:
        """Refuse to give `what`, which is defined for one linear predictor, for a model that has several."""
        if self.family.several:
            raise ValueError(
                f"This {self.family.label} model has no {what}, as each of its rows has several linear predictors. "
                "Use predict(new, part=...), margins() or residuals('quantile')."
            )

    def without_rows(self) -> Self:
        """The record as a task may carry it to another process."""
        return self

    def encode(self, new: Any, offset: Any, exposure: Any, options: Mapping[str, Any]) -> Encoded:
        """Encode new rows, with a warning if the coefficients do not determine some of their predictions."""
        encoded = encode_new(self.family, self.encoder, new, offset, exposure, options)
        if self.estimability is not None and (found := new_source(encoded).map_rows(self.inestimable)).any():
            row = new_source(encoded).sample.origin.describe([int(found.argmax())])[0]
            warn(
                f"The fit cannot determine the prediction for {found.sum():,} of these rows (the first is row {row}): "
                "they break a dependency between columns that held in the training rows. The aliased coefficients "
                "are taken as zero.",
                AliasedWarning,
            )
        if any(grouping.probe is not None for grouping in self.encoder.groupings):
            _warn_of_unconnected(self.encoder, encoded)
        return encoded

    def predict(
        self, new: Any, scale: Scale, invalid: Invalid, offset: Any = None, exposure: Any = None, **options: Any
    ) -> Any:
        """As `Model.predict`, for rows in memory."""
        encoded = self.encode(new, offset, exposure, options)
        values = for_each_row(encoded, partial(predictions, self.family, self.params, scale, invalid))
        return by_row(self.encoder, values, encoded.index)


def _warn_of_unconnected(encoder: Encoder, encoded: Encoded) -> None:
    each = zip(encoder.groupings, encoded.design.groups, strict=True)
    sums = sum(own.predictor(grouping.probe[:, None], np.nan) for grouping, own in each if grouping.probe is not None)
    if (found := np.abs(sums) > 0).any():
        warn(
            f"The fit cannot determine the prediction for {found.sum():,} of these rows (the first is row "
            f"{new_source(encoded).sample.origin.describe([int(found.argmax())])[0]}): no chain of training rows "
            "connects their absorbed levels, so the sum of those effects is arbitrary.",
            AliasedWarning,
        )


def check_request(scale: Scale, invalid: Invalid) -> None:
    """Refuse a `scale` or an `invalid` that is not one of the choices."""
    choose("scale", scale, ("response", "link"))
    choose("invalid", invalid, ("raise", "nan"))


def check_exposure_link(family: Family) -> None:
    """Refuse an exposure under a link with which it would not scale the mean."""
    if family.link.code and family.link.name not in _EXPOSURE_LINKS:
        raise ValueError(
            f"exposure adds log(exposure) to eta, which scales a rate only under the log or cloglog link, not "
            f"{family.link.name}. Model y / exposure with weights=exposure, or pass an offset."
        )


@cache
def _options_of(kind: type[Encoder]) -> tuple[str, ...]:
    return tuple(kind.encode.__kwdefaults__ or ())


def check_options(encoder: Encoder, options: Iterable[str]) -> None:
    """Refuse the options for new rows that this model has no use for."""
    for name in options:
        if name not in _options_of(type(encoder.first_encoder)) and name not in encoder.matrices:
            advice = f"Use {_SPELLINGS[name]}" if name in _SPELLINGS else "Leave it out"
            raise TypeError(f"This model takes no argument {name}= with new rows. {advice}.")


def encode_new(
    family: Family, encoder: Encoder, new: Any, offset: Any, exposure: Any, options: Mapping[str, Any]
) -> Encoded:
    """Encode the rows that a user asks about."""
    if exposure is not None:
        check_exposure_link(family)
    check_options(encoder, options)
    return encoder.encode(new, offset, exposure, **options)


def new_source(encoded: Encoded) -> Source:
    """The complete ones among some new rows."""
    return MemorySource(Chunk(encoded.design, None, offset=encoded.offset, origin=Origin(0, encoded.present)))


def for_each_row(encoded: Encoded, task: Callable[[Chunk], np.ndarray]) -> np.ndarray:
    """A task's results for new rows, along the last axis, with NaN for those that had missing values."""
    values = new_source(encoded).map_rows(task)
    if encoded.present is None:
        return values
    full = np.full((*values.shape[:-1], len(encoded.present)), np.nan)
    full[..., encoded.present] = values
    return full


def linear_predictor(params: np.ndarray, chunk: Chunk, to_means_of: Family | None = None) -> np.ndarray:
    """The linear predictor of any rows, with their offset, from the user's coefficients.

    The compiled link of `to_means_of` takes it on to the mean, or to NaN, in the same pass.
    """
    link = None if to_means_of is None else to_means_of.link_model
    return rows.Rows(chunk.design, plain_basis(len(params)), chunk, link).predict(params, link is not None)


def inestimable(test: np.ndarray, chunk: Chunk) -> np.ndarray:
    """Which rows fail one of the engine's tests of estimability: they need an aliased or an unbounded coefficient."""
    return np.abs(rows.Rows(chunk.design, plain_basis(len(test))).predict(test)) > 1


def predictions(family: Family, params: np.ndarray, scale: str, invalid: str, chunk: Chunk) -> np.ndarray:
    """The means or the linear predictors of a chunk's rows."""
    if scale == "response" and family.link.code is not None:
        mu = linear_predictor(params, chunk, family)
        if not np.isnan(mu).any():
            return mu
    eta = linear_predictor(params, chunk)
    return eta if scale == "link" else checked_means(family, eta, chunk, invalid)


def checked_means(family: Family, eta: np.ndarray, chunk: Chunk, invalid: str) -> np.ndarray:
    """The means of a chunk's rows. A missing eta gives NaN; an invalid one raises, unless `invalid` is "nan"."""
    mu = means(family, eta)
    if chunk.offset is not None and family.link.name in _EXPOSURE_LINKS:
        mu[np.isneginf(chunk.offset) & np.isneginf(eta)] = 0  # no exposure, no events
    if invalid == "raise" and np.isnan(mu).any():
        fault = fault_in(chunk, np.isnan(mu) & ~np.isnan(eta), eta)
        if fault.n_rows:
            raise DomainError(
                f"There is no valid mean where {fault._replace(n_rows=1).describe('eta')}: the {family.name} family "
                f"with the {family.link.name} link needs {family.predictor_domain.describe('eta')}. "
                "Pass invalid='nan' to get NaN for such rows, and see valid_interval() for where predictions hold."
            )
    return mu


def limit_means(family: Family, eta: np.ndarray) -> np.ndarray:
    """The mean at each eta, or the end of the mean's range where eta is past an edge."""
    valid, mu = family.valid, means(family, eta)
    at_lower, at_upper = valid.means[:: 1 if valid.increasing else -1]
    mu[eta <= valid.predictors.lower], mu[eta >= valid.predictors.upper] = at_lower, at_upper
    return mu
