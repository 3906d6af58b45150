"""The bootstrap: refit under frequencies drawn by resampling the rows or the clusters."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np

from glmfast.base.errors import ConvergenceWarning, warn
from glmfast.base.progress import counting
from glmfast.base.seeds import Seed, entropy_of
from glmfast.base.threads import check_threads
from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoder
from glmfast.engine.options import Options
from glmfast.fitted.abilities import Ability
from glmfast.fitted.labels import by_coefficient, frozen
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import check_alpha
from glmfast.fitted.wald import n_clusters
from glmfast.many.batch import Batch, BatchFitter
from glmfast.many.fits import Fits


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The coefficients of a model refitted to resampled rows.

    Attributes
    ----------
    draws : ndarray
        Resamples by coefficients. A coefficient is infinite where its resample is separated, and NaN where the
        resample does not determine it or was not fitted; the summaries leave NaN out.
    fits : Fits
        The refits, with their flags.
    """

    draws: np.ndarray
    fits: Fits
    _encoder: Encoder

    def __repr__(self) -> str:
        return f"<Bootstrap: {len(self.draws):,} resamples of {self.fits.family!r}>"

    def _known(self) -> list[np.ndarray]:
        return [column[~np.isnan(column)] for column in self.draws.T]

    @property
    def bse(self) -> Any:
        """The standard deviation of each coefficient's draws."""
        spread = [np.nan if len(x) < 2 else np.inf if np.isinf(x).any() else x.std(ddof=1) for x in self._known()]
        return by_coefficient(self._encoder, np.array(spread))

    def cov_params(self) -> Any:
        """The covariance of the draws, each pair over the resamples that determine both; NaN if one is infinite."""
        draws = np.ma.masked_invalid(np.where(np.isinf(self.draws).any(axis=0), np.nan, self.draws))
        return by_coefficient(self._encoder, np.ma.atleast_2d(np.ma.cov(draws, rowvar=False)).filled(np.nan))

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Percentile intervals with coverage ``1 - alpha``. Each limit is one of the draws, rounded outwards."""
        check_alpha(alpha)
        if (len(self.draws) + 1) * alpha / 2 < 1 - 1e-9:
            warn(
                f"{len(self.draws):,} resamples are too few for alpha = {alpha:g}: the limits are the extreme draws, "
                f"and cover less than they should. Use at least {ceil(2 / alpha - 1 - 1e-9):,}."
            )
        limits = np.full((self.draws.shape[1], 2), np.nan)
        for row, draws in zip(limits, self._known(), strict=True):
            if len(draws):
                rank = max(int((len(draws) + 1) * alpha / 2 + 1e-9), 1)
                row[:] = np.sort(draws)[[rank - 1, -rank]]
        return by_coefficient(self._encoder, limits, ["lower", "upper"])


def _counts(sizes: np.ndarray, rng: np.random.Generator, n_models: int) -> np.ndarray:
    """How often each entry is drawn for each model. `sizes` holds how many observations each stands for."""
    if sizes.max() > 1:
        return rng.multinomial(int(sizes.sum()), sizes / sizes.sum(), n_models)
    present = np.flatnonzero(sizes)  # the rest is ten times as quick as the multinomial
    drawn = rng.integers(len(present), size=(n_models, len(present)))
    drawn = drawn if len(present) == len(sizes) else present[drawn]
    drawn += np.arange(n_models)[:, None] * len(sizes)
    return np.bincount(drawn.ravel(), minlength=n_models * len(sizes)).reshape(n_models, len(sizes))


class _Resampler:
    """Draws batches of frequencies: of single observations, or of whole clusters if there are `codes`."""

    def __init__(self, chunk: Chunk, codes: np.ndarray | None, entropy: int) -> None:
        self.chunk, self.y, self.codes, self.entropy = chunk, chunk.y, codes, entropy
        self.frequencies = (chunk.total_weights != 0) * (1.0 if chunk.freq_weights is None else chunk.freq_weights)
        self.sizes = self.frequencies if codes is None else np.bincount(codes + 1)[1:] > 0
        if codes is None and (self.frequencies % 1).any():
            raise ValueError("bootstrap draws whole observations, so freq_weights must be whole numbers. Use weights.")

    def __call__(self, start: int, stop: int) -> Batch:
        counts = _counts(self.sizes, np.random.default_rng([self.entropy, start]), stop - start)
        frequencies = counts.astype(float) if self.codes is None else counts.take(self.codes, axis=1) * self.frequencies
        return Batch(self.y, self.chunk.weights, frequencies, self.chunk.offset)


def _draws(table: np.ndarray) -> np.ndarray:
    draws = np.where(table["unbounded"], np.copysign(np.inf, table["params"]), table["params"])
    draws[table["unknown"] | table["aliased"] | ~table["converged"][:, None]] = np.nan
    return frozen(draws)


def _training_rows(fit: Fitted) -> Chunk:
    if fit.require_training().source.lazy:
        raise ValueError(
            "bootstrap needs the rows in memory, and this fit's are streamed or distributed. "
            "Use fit.robust(), which agrees with the bootstrap on so many rows."
        )
    fit.require(Ability.BOOTSTRAP, "bootstrap")
    if len(n_clusters(fit)) > 1:
        raise ValueError(
            "bootstrap draws whole clusters, and no resample keeps those of two ways whole. Use this fit's own bse and "
            "conf_int(), or cluster one way."
        )
    return fit.checked_rows().sample


def bootstrap(fit: Fitted, n: int, seed: Seed, threads: int | None, progress: bool | None) -> Bootstrap:
    """Refit a model to `n` resamples of its rows or clusters; see `Fit.bootstrap`."""
    if not isinstance(n, Integral) or n < 2:
        raise ValueError(f"n must be a whole number of resamples, at least 2; not {n!r}.")
    chunk, entropy = _training_rows(fit), entropy_of(seed)
    resampler = _Resampler(chunk, fit.sandwich.codes[0] if fit.sandwich and fit.sandwich.codes else None, entropy)
    # A fit on the edge or far out is a poor start for others.
    options = Options(None if fit.separated or fit.on_boundary else fit.params, warm=True)
    models = BatchFitter(chunk, fit.encoder, fit.family.reopened(), options, check_threads(threads))
    with counting(progress, "resamples", n) as report:
        table, errors = models.fit(n, resampler, report)
    draws = _draws(table)
    if count := int((~np.isfinite(draws[:, ~fit.dropped])).any(axis=1).sum()):
        warn(
            f"{count:,} of {n:,} resamples give no finite estimate of some coefficient: they are separated, lack a "
            "level or did not converge. See .draws and .fits; merging rare levels helps.",
            ConvergenceWarning,
        )
    return Bootstrap(draws, Fits.from_table(fit.family, fit.names, table, errors), fit.encoder)
