"""Coefficients as ratios, laid out as a rating table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import listing, require, warn
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.fitted.abilities import Ability
from glmfast.fitted.covariance import as_contrasts, contrast_variances
from glmfast.fitted.prediction import Predictor
from glmfast.fitted.record import Fitted
from glmfast.inference.combinations import wald_figures

if TYPE_CHECKING:
    from glmfast.formula.coding import Coding
    from glmfast.formula.encoder import FormulaEncoder
    from glmfast.inference.splines import Curve

_Line = tuple[Any, ...]  # term, level, the estimate and its limits as logarithms, base, exposure


def check_link(fit: Fitted) -> None:
    if (name := fit.family.link.name) not in ("log", "logit"):
        raise ValueError(f"exp(coefficient) is a ratio only under the log or logit link, not {name}. Use margins().")


def _exposures(model: Predictor, chunk: Chunk) -> np.ndarray:
    """The sum over all rows, and then that weighted by each column."""
    exposure = chunk.exposure
    if exposure is None and model.family.link.name == "log" and (offset := model.encoder.own_offset(chunk)) is not None:
        exposure = np.exp(offset)
    sizes = chunk.total_weights
    if exposure is not None:
        sizes = np.where(sizes > 0, exposure if chunk.freq_weights is None else exposure * chunk.freq_weights, 0.0)
    return np.r_[sizes.sum(), rows.Rows(chunk.design, plain_basis(chunk.design.n_columns)).accumulate(sizes)[0]]


def _curves(fit: Fitted, at: Mapping[str, Any]) -> dict[str, Curve]:
    if not isinstance(at, Mapping):
        raise TypeError(f"at must be a dict such as {{'age': [40, 20, 60]}}, not {at!r}.")
    if isinstance(fit.encoder, ArrayEncoder):
        if at:
            raise ValueError("at is for the splines and polynomials of a formula, and this fit is of arrays.")
        return {}
    from glmfast.inference.splines import curves  # it needs formulaic, which a fit of arrays does not

    return curves(cast("FormulaEncoder", fit.encoder), at)


def _base_of(fit: Fitted, curve: Curve, given: Any) -> int:
    """The point that the user put first, or else the one whose comparisons with the others are the most precise."""
    if given is not None:
        return curve.levels.index(float(np.ravel(given)[0]))
    if not fit.has(Ability.WALD):
        return len(curve.levels) // 2
    covariance = fit.estimate.covariance  # the model's own, so that robust() keeps the base
    contrasts = as_contrasts(covariance, curve.multipliers)
    variances = contrast_variances(covariance, contrasts[:, None] - contrasts)
    # The product of the variances, since their sum would draw the base towards a sparse tail.
    return int(np.log(np.where(variances > 0, variances, 1)).sum(axis=1).argmin())


class _Rating:
    def __init__(
        self, fit: Fitted, limits: np.ndarray, alpha: float, method: str | None, at: Mapping[str, Any]
    ) -> None:
        self.fit, self.alpha, self.method, self.curves = fit, alpha, method, _curves(fit, at)
        # The intercept takes up each curve's value at its base, so that the table still multiplies up to a prediction.
        self.bases = {
            term: _base_of(fit, curve, at.get(curve.variable))
            for term, curve in self.curves.items()
            if curve.variable is not None and fit.encoder.intercept
        }
        if self.curves and method == "profile":
            warn(f"The curve of {listing(self.curves)} has no profile limits, so they are NaN. Leave method out.")
        self.figures, self.encoder = np.column_stack([fit.reported, limits]), fit.encoder
        sums = np.full(len(limits) + 1, np.nan)
        if fit.training is not None:
            sums = fit.checked_rows().reduce(partial(_exposures, fit.without_rows()))
        self.total, self.sums = sums[0], sums[1:]

    def lines(self) -> Iterator[_Line]:
        encoder = self.encoder
        if encoder.intercept:
            yield encoder.names[0], "", *self._intercept(), False, self.total
        if isinstance(encoder, ArrayEncoder):
            yield from ((term, "", *self.figures[column], False, np.nan) for term, (column,) in encoder.terms.items())
        else:
            yield from self._terms(cast("FormulaEncoder", encoder))

    def _terms(self, encoder: FormulaEncoder) -> Iterator[_Line]:
        codings, products = dict(zip(encoder.labels, encoder.codings, strict=True)), encoder.term_atoms
        indicators = {
            atom for atom, each in codings.items() if each.levels and (each.reduced or each.full).table is None
        }
        indicators |= {name for name, each in encoder.variables.items() if each.kind == "boolean"}
        for term, columns in encoder.terms.items():
            if term in self.curves:
                yield from self._curve(term)
                continue
            if term in codings and codings[term].levels is not None:
                yield from self._factor(term, codings[term], list(columns))
                continue
            cells = term in products and products[term] <= indicators
            for column in columns:
                level = "" if encoder.names[column] == term else encoder.names[column]
                yield term, level, *self.figures[column], False, self.sums[column] if cells else np.nan

    def _intercept(self) -> np.ndarray:
        if not self.bases:
            return self.figures[0]
        multipliers = sum(self.curves[term].multipliers[[base]] for term, base in self.bases.items())
        return self._with_limits(self.encoder.names[0], multipliers + np.eye(1, len(self.figures)))[0]

    def _curve(self, term: str) -> Iterator[_Line]:
        curve, base = self.curves[term], self.bases.get(term)
        multipliers = curve.multipliers - (0 if base is None else curve.multipliers[base])
        for place, (level, figures) in enumerate(zip(curve.levels, self._with_limits(term, multipliers), strict=True)):
            yield term, level, *figures, not multipliers[place].any(), np.nan

    def _factor(self, term: str, coding: Coding, columns: list[int]) -> Iterator[_Line]:
        basis = coding.full if len(columns) == len(coding.full.suffixes) else coding.reduced
        assert basis is not None and coding.levels is not None
        figures, exposures = self.figures[columns], self.sums[columns]
        if basis.table is not None:
            figures = self._combined(term, basis.table, columns)
            spanning = np.vstack([np.ones(len(basis.table)), basis.table.T])
            known = np.linalg.matrix_rank(spanning) == len(basis.table)
            exposures = np.linalg.pinv(spanning) @ np.r_[self.total, exposures] * (1 if known else np.nan)
        elif basis.omitted >= 0:
            figures = np.insert(figures, basis.omitted, 0.0, axis=0)
            exposures = np.insert(exposures, basis.omitted, self.total - exposures.sum())
        for place, level in enumerate(coding.levels):
            yield term, level, *figures[place], place == basis.omitted, exposures[place]

    def _combined(self, term: str, table: np.ndarray, columns: list[int]) -> np.ndarray:
        """Each level's part of eta, under contrasts other than indicators."""
        if self.method == "profile":
            raise ValueError(f"The levels of {term} are not coefficients, so they have no profiles. Leave method out.")
        multipliers = np.zeros((len(table), len(self.figures)))
        multipliers[:, columns] = table
        return self._with_limits(term, multipliers) * (np.nan if self.fit.dropped[columns].any() else 1)

    def _with_limits(self, term: str, multipliers: np.ndarray) -> np.ndarray:
        """The estimate and the Wald limits of each combination of the coefficients."""
        fit, used = self.fit, multipliers != 0
        lost = used.any(axis=1) & (self.method == "profile")
        if separation := fit.estimate.separation:
            lost |= used[:, separation.unbounded].any(axis=1)
        method = None if self.method == "profile" else self.method
        half = wald_figures(fit, multipliers, lost, self.alpha, method, lambda _: term).half_widths
        estimates = multipliers @ fit.params
        half[~used.any(axis=1)] = 0
        return np.column_stack([estimates, estimates - half, estimates + half])


def relativities(fit: Fitted, limits: np.ndarray, alpha: float, method: str | None, at: Mapping[str, Any]) -> Any:
    pandas = require("pandas", "formula")
    rating = _Rating(fit, limits, alpha, method, at)
    terms, levels, *logs, base, exposure = zip(*rating.lines(), strict=True)
    with np.errstate(over="ignore"):
        table = dict(zip(("relativity", "lower", "upper"), np.exp(logs), strict=True), base=np.array(base))
    if fit.training is not None:
        table["exposure"] = np.array(exposure)
    index = pandas.MultiIndex.from_arrays([np.array(terms, object), np.array(levels, object)], names=["term", "level"])
    return pandas.DataFrame(table, index, copy=False)
