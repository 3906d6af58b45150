"""The record of a fit with several predictors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from math import nan
from typing import Any

import numpy as np

from glmfast.base.errors import BoundaryWarning, SeparationWarning, listing
from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options
from glmfast.fitted.abilities import Ability
from glmfast.fitted.prediction import Invalid, Scale, for_each_row
from glmfast.fitted.record import Fitted
from glmfast.several.encoder import Role, StackedEncoder
from glmfast.several.families import Categorical, Level, SeveralFamily, density_of
from glmfast.several.kernel import Stack
from glmfast.several.limits import Limit
from glmfast.several.prediction import Target, labelled, predictions, target_of
from glmfast.several.responses import counted_rows
from glmfast.several.rows import Evaluated, part_predictor, score_sums
from glmfast.several.search import Search

_SCORES_AT_ONCE = 1 << 18  # numbers
_LACKS = {
    Ability.PROFILE: "Profiles are for one linear predictor. Use conf_int(), or lr_test() and drop1() for tests.",
    Ability.BOOTSTRAP: "That refits models of one linear predictor. Use robust(), with cluster= if need be.",
}
_FAR = "Their values are a point far along that path, and have no Wald tests; the other coefficients hold."


def common_fields(fit: Fitted) -> dict[str, Any]:
    """Those that every kind of record has, by name."""
    return {each.name: getattr(fit, each.name) for each in fields(Fitted)}


@dataclass(frozen=True, eq=False, repr=False)
class SeveralFitted(Fitted):
    """Its deviance is minus twice the log-likelihood, and its covariance is from the observed information."""

    family: SeveralFamily
    encoder: StackedEncoder
    limits: Mapping[str, Limit] = field(default_factory=dict)  # by the name of a part that has unbounded coefficients
    stack: Stack | None = None  # only a pass over the training rows needs it, so a saved fit has none

    @classmethod
    def of(cls, fit: Fitted, limits: Mapping[str, Limit], stack: Stack | None = None) -> SeveralFitted:
        """From the record that every fit has."""
        given = common_fields(fit)
        given["method"] = fit.method._replace(lacks={**_LACKS, **fit.method.lacks}, observed_information=True)
        if fit.training is not None:
            fit.totals.llf = -fit.least_deviance / 2
        return cls(**given, limits=limits, stack=stack)

    @property
    def levels(self) -> tuple[Level, ...]:
        """The categories, if the response has any."""
        return self.family.levels or () if isinstance(self.family, Categorical) else ()

    def evaluated(self, chunk: Chunk) -> Evaluated:
        """Any rows, at the fitted coefficients."""
        return Evaluated(self.family, self.encoder.parts, self.params, chunk)

    # What a user must be told

    def _unbounded(self, *limits: Limit) -> str:
        assert self.estimate.separation is not None
        mask, names = self.estimate.separation.unbounded, np.array(self.names)
        parts = (part for part in self.encoder.parts if self.limits.get(part.name) in limits)
        return listing(name for part in parts for name in names[part.columns][mask[part.columns]])

    @property
    def notes(self) -> list[tuple[type[Warning], str]]:
        found: list[tuple[type[Warning], str]] = []
        if Limit.NO_INFLATION in self.limits.values():
            text = (
                "There are no excess zeros: the likelihood is highest as the chance of a structural zero goes to 0, so "
                f"there is no finite estimate for {self._unbounded(Limit.NO_INFLATION)}. The other coefficients are "
                f"those of {density_of(self.family).name}() alone. Fit that, or Hurdle, which allows too few zeros too."
            )
            found.append((BoundaryWarning, text))
        if Limit.POISSON in self.limits.values():
            text = (
                "The counts, or some of them, are not overdispersed: theta goes to infinity, so there is no finite "
                f"estimate for {self._unbounded(Limit.POISSON)}. The other coefficients hold, and are those of the "
                "Poisson in such rows. Use Poisson() in place of NegativeBinomial(), or drop terms from dispersion=."
            )
            found.append((BoundaryWarning, text))
        if Limit.SEPARATION in self.limits.values():
            text = (
                "The data are separated: the likelihood keeps rising as some rows go to a limit, so there is no finite "
                f"estimate for {self._unbounded(Limit.SEPARATION)}. {_FAR} Merge or drop those columns, or for "
                "finite estimates add a ridge penalty: glmfast.ElasticNet(alpha, 0), or an estimator's alpha."
            )
            found.append((SeparationWarning, text))
        return found

    # New rows

    def probe(self, test: np.ndarray, chunk: Chunk) -> np.ndarray:
        """Each predictor of some rows under one of the engine's tests of estimability, in place of coefficients."""
        bare, parts = chunk._replace(offset=None), self.encoder.parts
        if parts[-1].role is Role.THRESHOLDS:  # which stand in for an intercept
            return part_predictor(parts[0], test, bare)[None] - test[-1]
        return np.array([part_predictor(part, test, bare) for part in parts])

    def inestimable(self, chunk: Chunk) -> np.ndarray:
        assert self.estimability is not None
        return np.asarray((np.abs(self.probe(self.estimability, chunk)) > 1).any(axis=0))

    def predict(
        self, new: Any, scale: Scale, invalid: Invalid, offset: Any = None, exposure: Any = None, **options: Any
    ) -> Any:
        target = target_of(self.family, self.encoder, options.pop("part", None), scale)
        encoded = self.encode(new, offset, exposure, options)
        values = for_each_row(encoded, partial(self.without_rows().predictions, target, invalid))
        return labelled(self.encoder, target, values, encoded.index)

    def predictions(self, target: Target, invalid: Invalid, chunk: Chunk) -> np.ndarray:
        """Of some rows, along the last axis."""
        return predictions(self.evaluated(chunk), target, invalid)

    # The training rows

    def row_figures(self, first: int, stop: int, chunk: Chunk) -> tuple[np.ndarray, float]:
        if stop > first:
            self.require_one_predictor("such figures for its rows")
        return np.zeros((0, chunk.design.n_rows)), self.row_scores(chunk)[1]

    def row_scores(self, chunk: Chunk) -> tuple[np.ndarray, float]:
        terms = self.evaluated(chunk).terms(chunk)
        return terms[1:], -2 * float(terms[0].sum())

    def score_sums(self, chunk: Chunk, scores: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
        assert self.stack is not None
        return score_sums(self.stack, chunk, scores, codes, n_groups)

    def score_scatter(self, chunk: Chunk, scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
        count = len(self.estimate.covariance.matrix)
        scatter, step = np.zeros((count, count)), max(_SCORES_AT_ONCE // count, 1)
        for start in range(0, chunk.design.n_rows, step):
            some, at = chunk.cut(start, start + step), slice(start, start + step)
            each = self.score_sums(some, scores[:, at], np.arange(some.design.n_rows), some.design.n_rows)
            each[factors[at] == 0] = 0
            each *= np.sqrt(factors[at], dtype=float)[:, None]
            scatter += each.T @ each
        return scatter

    def refit(self, source: Source, columns: np.ndarray) -> Estimate:
        search = Search(counted_rows(source, self.family), self.family, self.encoder.parts, Options(columns=columns))
        return search.without_padding(search.estimate())

    def null_deviance_of(self, source: Source) -> float:
        if not all(part.intercept or part.role is Role.THRESHOLDS for part in self.encoder.parts):
            return nan
        return constant_deviance(source, self.family, StackedEncoder(self.encoder.inner, self.family))


def constant_deviance(source: Source, family: SeveralFamily, encoder: StackedEncoder) -> float:
    """That of the intercepts and thresholds alone, or NaN if they have no fit."""
    try:
        search = Search(
            counted_rows(source, family), family, encoder.parts, Options(columns=np.flatnonzero(encoder.constants))
        )
        found = search.without_padding(search.estimate())
    except ValueError:  # as when no constants give every row a valid mean
        return nan
    return nan if found.failure else found.figures.deviance
