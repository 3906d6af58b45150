"""Residuals and influence. With frequency weights, each is that of one copy of the row."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from operator import attrgetter
from typing import Any
from zlib import crc32

import numpy as np

from glmfast._native import elementwise
from glmfast._native.enums import RowFigure
from glmfast.base.errors import choose
from glmfast.base.seeds import Seed, entropy_of
from glmfast.data.chunk import Chunk, weighted
from glmfast.engine.tasks import means
from glmfast.families.base import Family
from glmfast.families.totals import is_fractional
from glmfast.fitted.abilities import Ability
from glmfast.fitted.figures import checked_dispersion
from glmfast.fitted.record import Fitted
from glmfast.inference.influence import row_leverage

KINDS = ("deviance", "pearson", "working", "response", "standardised", "standardised_pearson", "quantile")
_STREAM = 0x9E3779B9  # keeps these uniforms apart from data that the user simulated with the same seed


class NotCounts(ValueError):
    """A family of counts was fitted to other numbers, which its distribution cannot give."""


def _signed_roots(
    family: Family, chunk: Chunk, kind: str, deviance: np.ndarray, pearson: np.ndarray, score: np.ndarray
) -> np.ndarray:
    """Deviance or Pearson residuals, from the first three of `Terms`."""
    if kind == "deviance" and family.poles:
        deviance = np.where(family.infinite_deviance(chunk.y) & (chunk.total_weights > 0), np.inf, deviance)
    squares = deviance if kind == "deviance" else pearson
    return elementwise.signed_roots(squares, chunk.weights, score, 1 if family.valid.increasing else -1)


def _root_residuals(kind: str, fit: Fitted, chunk: Chunk) -> tuple[np.ndarray, float]:
    """The usual residuals, with none of the figures that `Diagnostics` holds for the others."""
    terms, deviance = fit.row_figures(RowFigure.TERMS, RowFigure.TERMS + 3, chunk)
    return _signed_roots(fit.family, chunk, kind, terms[0], terms[1], terms[2]), deviance


class Diagnostics:
    """The per-row figures of one chunk, each worked out when it is first asked for."""

    def __init__(self, fit: Fitted, chunk: Chunk) -> None:
        self.fit, self.chunk, self.family = fit, chunk, fit.family
        self.eta, self.terms, self.total_deviance = fit.row_terms(chunk)

    @cached_property
    def mu(self) -> np.ndarray:
        return means(self.family, self.eta)

    @cached_property
    def leverage(self) -> np.ndarray:
        return row_leverage(self.fit, self.chunk, self.terms)

    @property
    def response(self) -> np.ndarray:
        return self.chunk.y - self.mu

    @property
    def working(self) -> np.ndarray:
        """From the score where it can be, since y - mu cancels in the tails."""
        working = self.terms.score / self.terms.expected
        lost = np.flatnonzero(self.terms.expected == 0)
        if len(lost := lost[~np.isnan(self.mu[lost])] if len(lost) else lost):
            working[lost] = self.response[lost] / self.family.link.inverse_derivative(self.eta[lost])
        return working

    @property
    def pearson(self) -> np.ndarray:
        return _signed_roots(self.family, self.chunk, "pearson", *self.terms[:3])

    @property
    def deviance(self) -> np.ndarray:
        return _signed_roots(self.family, self.chunk, "deviance", *self.terms[:3])

    @cached_property
    def _room(self) -> np.ndarray:
        """1 - leverage, with NaN for a row that is fitted exactly whatever its response."""
        return np.where(self.leverage < 1, 1 - self.leverage, np.nan)

    def _standardise(self, residuals: np.ndarray) -> np.ndarray:
        standardised = residuals / np.sqrt(self.fit.dispersion * self._room)
        return standardised if (present := self.chunk.present) is None else np.where(present, standardised, np.nan)

    @property
    def standardised(self) -> np.ndarray:
        return self._standardise(self.deviance)

    @property
    def standardised_pearson(self) -> np.ndarray:
        return self._standardise(self.pearson)

    @property
    def cooks_distance(self) -> np.ndarray:
        scale = self.fit.dispersion * self.fit.df_finite
        return weighted(self.terms.pearson, self.chunk.weights) * self.leverage / (self._room**2 * scale)


_Figure = Callable[[Diagnostics], np.ndarray]


def uniforms(entropy: int, chunk: Chunk) -> np.ndarray:
    """One for each row, which depends on the row's place in the data and not on how they are cut up."""
    bits = np.random.PCG64([entropy, _STREAM, crc32(chunk.origin.label.encode())])
    return np.random.Generator(bits.advance(int(chunk.origin.first))).random(chunk.design.n_rows)


def is_counted(family: Family) -> bool:
    """Whether the response times its weight is a count."""
    return family.law_at(means(family, np.array([family.valid.inside])), np.ones(1)).spacing is not None


def normal_scores(
    family: Family, y: np.ndarray, mu: np.ndarray, weights: np.ndarray | None, dispersion: float, uniform: np.ndarray
) -> np.ndarray:
    """Dunn and Smyth's (1996) quantile residuals; `uniform` places each within any jump of the distribution at y."""
    from scipy.special import ndtri

    weights, counts = np.broadcast_to(1.0 if weights is None else weights, y.shape), is_counted(family)
    if counts and (off := is_fractional(y * weights)).any():
        raise NotCounts(
            f"Quantile residuals of the {family.name} family need y * weights to be whole numbers, but one is "
            f"{(y * weights)[off.argmax()]:.8g}. Use kind='standardised'."
        )
    given: dict[str, Any] = {"mu": mu, "dispersion": dispersion, "weights": weights}
    before = (np.rint(y * weights) - 1) / weights if counts else y
    if counts:
        upto, below = family.cdf(np.array([y, before]), **given)
    else:
        upto = family.cdf(y, **given)
        below = family.cdf_below(y, **given) if family.support.closed else upto
    jump = upto - below
    scores = ndtri(upto - uniform * jump)
    if len(high := np.flatnonzero(upto > 1 - 1e-6)):  # 1 - cdf has lost its digits
        beyond = partial(family.sf, mu=mu[high], dispersion=dispersion, weights=weights[high])
        above = beyond(y[high])
        jump = beyond(before[high]) - above if counts else jump[high]
        scores[high] = -ndtri(above + uniform[high] * jump)
    return scores


def _quantile(entropy: int, dispersion: float, rows: Diagnostics) -> np.ndarray:
    fit, chunk = rows.fit, rows.chunk
    present = slice(None) if chunk.present is None else chunk.present
    weights = None if chunk.weights is None else chunk.weights[present]
    scores = np.full(chunk.design.n_rows, np.nan)
    scores[present] = normal_scores(
        fit.family, chunk.y[present], rows.mu[present], weights, dispersion, uniforms(entropy, chunk)[present]
    )
    return scores


def _figure(figure: _Figure, fit: Fitted, chunk: Chunk) -> tuple[np.ndarray, float]:
    rows = Diagnostics(fit, chunk)
    with np.errstate(divide="ignore", invalid="ignore"):
        return figure(rows), rows.total_deviance


def _per_row(fit: Fitted, figure: _Figure) -> Any:
    return fit.map_rows(partial(_figure, figure, fit.without_rows()))


def residuals(fit: Fitted, kind: str, seed: Seed, dispersion: float | None) -> Any:
    kind = kind.replace("standardized", "standardised") if isinstance(kind, str) else kind
    choose("kind", kind, KINDS)
    if dispersion is not None and kind != "quantile":
        raise ValueError(f"dispersion is for kind='quantile', not {kind!r}. Leave it out.")
    if kind in ("deviance", "pearson"):
        return fit.map_rows(partial(_root_residuals, kind, fit.without_rows()))
    if kind.startswith("standardised"):
        fit.require(Ability.DEGREES_OF_FREEDOM, "standardised residuals")
        fit.require(Ability.LEVERAGE, "standardised residuals")
    if kind != "quantile":
        return _per_row(fit, attrgetter(kind))
    if reason := fit.family.no_distribution:
        raise ValueError(f"{fit.family.name} has no quantile residuals. {reason} Use kind='standardised'.")
    if dispersion is None:
        fit.require(Ability.DISPERSION, "quantile residuals")
    return _per_row(fit, partial(_quantile, entropy_of(seed), checked_dispersion(fit, dispersion)))


def influence(fit: Fitted, name: str) -> Any:
    """`leverage` or `cooks_distance`."""
    fit.require(Ability.DEGREES_OF_FREEDOM, "leverage or Cook's distance")
    fit.require(Ability.LEVERAGE, "leverage or Cook's distance")
    return _per_row(fit, attrgetter(name))
