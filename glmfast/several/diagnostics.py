"""Residuals and draws, from the whole distribution of each row's response."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy  # loads scipy.special on first use

from glmfast.base.caching import cached
from glmfast.base.errors import require
from glmfast.base.seeds import Seed, entropy_of
from glmfast.data.chunk import Chunk, weighted
from glmfast.families import LogNormal, NegativeBinomial, Poisson
from glmfast.families.base import Family
from glmfast.families.laws.base import Law
from glmfast.families.laws.counts import Averaged, NegativeBinomialCounts
from glmfast.inference.residuals import uniforms
from glmfast.inference.simulation import check_count, draw_blocks
from glmfast.several.families import COUNTED, Categorical, density_of
from glmfast.several.laws import CategoryLaw, ZeroLaw
from glmfast.several.record import SeveralFitted
from glmfast.several.rows import Evaluated

_FAR_SCORE = 5.0
_LEAST_DISPERSION = 1e-100  # of a negative binomial, which is a Poisson long before


def _law_of(family: Family, figures: np.ndarray) -> Law:
    """From each category's probability; or from the mean, the dispersion, and any `scale` and `zero` of a `ZeroLaw`.

    The dispersion is over the weight, unless the response is a count.
    """
    if isinstance(family, Categorical):
        return CategoryLaw(figures)
    density, (mu, dispersion, *zeros), ones = density_of(family), figures, np.ones(figures.shape[1])
    if isinstance(density, NegativeBinomial):
        dispersion = np.maximum(dispersion, _LEAST_DISPERSION)
        law: Law = Averaged(NegativeBinomialCounts(1 / dispersion, mu * dispersion), ones)
    else:
        law = density.law_at(mu, ones if isinstance(density, Poisson) else dispersion)
    return ZeroLaw(law, *zeros) if zeros else law


def _variance_of(density: Family, mu: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """That of the first part alone."""
    if isinstance(density, Poisson | NegativeBinomial):
        return mu + mu * mu * dispersion * isinstance(density, NegativeBinomial)
    if isinstance(density, LogNormal):
        return np.asarray(mu * mu * np.expm1(dispersion))
    return np.asarray(density.variance(mu) * (dispersion / (1 + dispersion) if density.several else dispersion))


class Responses:
    """The distributions of some rows, and where their responses fall in them."""

    def __init__(self, rows: Evaluated) -> None:
        self.rows, self.chunk, self.density = rows, rows.chunk, density_of(rows.family)
        self.categorical = isinstance(rows.family, Categorical)
        # A weight repeats a count or a category, and divides the dispersion of anything else.
        self.scaled = not self.categorical and not isinstance(self.density, COUNTED)

    @cached
    def known(self) -> np.ndarray:
        """A mask of the rows that have a distribution."""
        values = self.rows.probabilities[0] if self.categorical else self.rows.mu + self.rows.eta.sum(axis=0)
        return np.asarray(~np.isnan(values) & (self.chunk.total_weights > 0))

    @cached
    def figures(self) -> np.ndarray:
        """Those of each row that `_law_of` takes, with NaN for a row that is not `known`."""
        rows, weights = self.rows, self.chunk.weights if self.scaled else None
        if self.categorical:
            return np.where(self.known, rows.probabilities, np.nan)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            figures = [rows.mu, rows.dispersion if weights is None else rows.dispersion / weights]
            if rows.has_zeros:
                sampled = 0 if self.scaled or rows.truncated else rows.not_zero * np.exp(rows.count_at_zero[0])
                figures += [rows.scale, rows.zero + sampled]
        return np.where(self.known, figures, np.nan)

    @cached
    def law(self) -> Law:
        """Of the `known` rows."""
        return _law_of(self.rows.family, self.figures[:, self.known])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From the `known` rows to all, with NaN for the others."""
        full = np.full(len(self.known), np.nan)
        full[self.known] = values
        return full

    def response(self) -> np.ndarray:
        """y less its mean."""
        return np.asarray(self.chunk.y - self.rows.mean().value)

    def pearson(self) -> np.ndarray:
        """The same over its standard deviation. For a category, the root of the row's part of Pearson's statistic."""
        if self.categorical:
            chosen = np.take_along_axis(self.rows.probabilities, self.chunk.y.astype(np.intp)[None], axis=0)[0]
            return np.sqrt(weighted((1 - chosen) / chosen, self.chunk.weights))
        (mu, dispersion), scale = self.figures[:2], self.rows.scale
        variance = scale * (_variance_of(self.density, mu, dispersion) + mu**2 * (1 - scale))
        residuals = self.response() / np.sqrt(
            variance if self.scaled or self.chunk.weights is None else variance / self.chunk.weights
        )
        return np.where(self.known, residuals, 0.0)

    def quantile(self, uniform: np.ndarray) -> np.ndarray:
        """Dunn and Smyth's residuals; `uniform` places each within any jump of the distribution at y."""
        law, y, uniform = self.law, self.chunk.y[self.known], uniform[self.known]
        before = y - 1 if law.spacing is not None else np.where((y == 0) & self.rows.has_zeros, -1.0, y)
        jumps, upto = (before != y).any(), law.cdf(y)
        scores = scipy.special.ndtri(upto - uniform * (upto - law.cdf(before)) if jumps else upto)
        if (high := scores > _FAR_SCORE).any():  # 1 - cdf has lost its digits
            above = law.sf(y)
            scores[high] = -scipy.special.ndtri(above + uniform * (law.sf(before) - above))[high]
        return self.spread(scores)


def _residuals(fit: SeveralFitted, kind: str, entropy: int, chunk: Chunk) -> tuple[np.ndarray, float]:
    rows = Responses(fit.evaluated(chunk))
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        if kind == "quantile":
            return rows.quantile(uniforms(entropy, chunk)), fit.row_scores(chunk)[1]
        return rows.pearson() if kind == "pearson" else rows.response(), fit.row_scores(chunk)[1]


def residuals(fit: SeveralFitted, kind: str, seed: Seed) -> Any:
    """As `Fit.residuals`."""
    kinds = ("quantile",) if fit.levels else ("quantile", "pearson", "response")
    if kind not in kinds:
        raise ValueError(
            f"With several linear predictors there are no {kind!r} residuals. For {fit.family.label}, kind must be "
            f"{' or '.join(map(repr, kinds))}."
        )
    return fit.map_rows(partial(_residuals, fit.without_rows(), kind, entropy_of(seed)))


def _pearson_sum(fit: SeveralFitted, chunk: Chunk) -> float:
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        squares = weighted(Responses(fit.evaluated(chunk)).pearson() ** 2, chunk.freq_weights)
    return float(squares.sum(where=chunk.total_weights > 0))


def pearson_chi2(fit: SeveralFitted) -> float:
    """The sum of the squares of the Pearson residuals."""
    return fit.checked_rows().reduce(partial(_pearson_sum, fit.without_rows()))


def _figures(fit: SeveralFitted, chunk: Chunk) -> np.ndarray:
    return Responses(fit.evaluated(chunk)).figures


def _draw(family: Family, figures: Sequence[np.ndarray], out: np.ndarray, generator: np.random.Generator) -> None:
    known, out[:] = ~np.isnan(figures[0]), np.nan
    if known.any():
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            law = _law_of(family, np.tile(np.compress(known, figures, axis=1), len(out)))
            out[:, known] = law.draw(generator).reshape(len(out), -1)


def simulate(fit: SeveralFitted, n: int | None, seed: Seed) -> Any:
    """As `Fit.simulate`. Categories come as their labels."""
    check_count(n)
    figures = np.asarray(fit.checked_rows().map_rows(partial(_figures, fit.without_rows())))
    draws = draw_blocks(fit, _draw, list(figures), n or 1, seed)
    levels, index = fit.levels, fit.require_training().index
    codes = np.nan_to_num(draws, nan=-1).astype(np.intp) if levels else None
    if not fit.encoder.labelled:
        if codes is not None:
            labels = np.array([*levels, np.nan], object)
            draws = labels[codes] if codes.min() < 0 else np.array(levels)[codes]
        return draws[0] if n is None else draws.T
    pandas = require("pandas", "formula")
    sets = draws if codes is None else [pandas.Categorical.from_codes(each, list(levels)) for each in codes]
    return pandas.Series(sets[0], index) if n is None else pandas.DataFrame(dict(enumerate(sets)), index)
