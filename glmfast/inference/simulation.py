"""New responses for the training rows, drawn from the fitted model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from glmfast._native.enums import RowFigure
from glmfast.base.errors import require
from glmfast.base.seeds import Seed, entropy_of
from glmfast.base.threads import reduce_in_order
from glmfast.data.chunk import Chunk
from glmfast.families.base import Family
from glmfast.fitted.figures import checked_dispersion, of_each_row
from glmfast.fitted.labels import by_row
from glmfast.fitted.record import Fitted

Draw = Callable[[Family, Sequence[np.ndarray], np.ndarray, np.random.Generator], None]  # as `_draw` does
NewMeans = Callable[[Fitted, np.random.Generator], np.ndarray]

_BLOCK = 65_536  # draws from one generator; changing it changes seeded results


def _weights(chunk: Chunk) -> np.ndarray:
    return np.where(chunk.total_weights != 0, 1.0 if chunk.weights is None else chunk.weights, np.nan)


def _draw(family: Family, figures: Sequence[np.ndarray], out: np.ndarray, generator: np.random.Generator) -> None:
    """Fill each row of `out` with a set of responses. An absent row has a NaN dispersion, and gets NaN."""
    mu, dispersion = figures
    present: slice | np.ndarray = slice(None)
    # Rounding can put a mean on the end of its range, where the response is certain.
    if not family.mean_domain.lower < mu.min() <= mu.max() < family.mean_domain.upper or np.isnan(dispersion.sum()):
        out[:] = np.where(np.isnan(dispersion), np.nan, mu)
        present = family.mean_domain.contains(out[0])
    mu, dispersion = (each[present] if len(out) == 1 else np.tile(each[present], len(out)) for each in (mu, dispersion))
    if len(mu):
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            out[:, present] = family.law_at(mu, dispersion).draw(generator).reshape(len(out), -1)


def draw_blocks(fit: Fitted, draw: Draw, figures: Sequence[np.ndarray], n_sets: int, seed: Seed) -> np.ndarray:
    """Sets by rows. Each block has its own generator, so neither threads nor the data's chunks change a draw."""
    n_rows = len(figures[0])
    draws, height = np.empty((n_sets, n_rows)), max(_BLOCK // n_rows, 1)
    corners = list(product(range(0, n_sets, height), range(0, n_rows, _BLOCK)))
    entropy = entropy_of(seed) if len(corners) > 1 else None

    def fill(corner: tuple[int, int]) -> int:
        sets, rows = slice(corner[0], corner[0] + height), slice(corner[1], corner[1] + _BLOCK)
        own = seed if entropy is None else np.random.SeedSequence(entropy, spawn_key=corner)
        draw(fit.family, [each[rows] for each in figures], draws[sets, rows], np.random.default_rng(own))
        return 0

    reduce_in_order(fill, corners, max, fit.threads)
    return draws


def check_count(n: int | None) -> None:
    """Refuse a number of sets of draws that is not one."""
    if n is not None and (not isinstance(n, Integral) or isinstance(n, bool) or n < 1):
        raise ValueError(f"n must be a whole number of at least 1, or None for a single vector; not {n!r}.")


def simulate(
    fit: Fitted, n: int | None, seed: Seed, dispersion: float | None, new_means: NewMeans | None = None
) -> Any:
    """As `Fit.simulate`. Any `new_means` draws the means of each set."""
    family = fit.family
    if reason := family.no_distribution:
        raise ValueError(f"A {family.name} fit cannot be simulated. {reason}")
    check_count(n)
    if dispersion is None and family.dispersion_in_deviance:  # the means were fitted together with this one
        dispersion = family.parameter
    else:
        dispersion = checked_dispersion(fit, dispersion)
    if not dispersion > 0:
        reason = "is exact" if fit.df_resid > 0 else "has no more rows than coefficients"
        raise ValueError(f"The fit {reason}, so there is no dispersion to simulate with. Fit fewer coefficients.")
    source, fitted = fit.require_training().source, of_each_row(fit, RowFigure.MEAN)
    weighted = source.sample.weights is not None or source.sample.freq_weights is not None
    weights = source.map_rows(_weights) if weighted else 1.0
    if hasattr(fitted, "compute"):  # together, since a shuffled frame can have another order each time
        fitted, weights = require("dask", "dask").compute(fitted, weights)
    mu, index = np.asarray(fitted), getattr(fitted, "index", None)
    dispersions = np.broadcast_to(dispersion / np.asarray(weights), len(mu))
    if new_means is None:
        draws = draw_blocks(fit, _draw, (mu, dispersions), n or 1, seed)
    else:
        rng = np.random.default_rng(entropy_of(seed))
        draws = np.vstack([draw_blocks(fit, _draw, (new_means(fit, rng), dispersions), 1, rng) for _ in range(n or 1)])
    if n is None:
        return by_row(fit.encoder, draws[0], index)
    return require("pandas", "formula").DataFrame(draws.T, index) if fit.encoder.labelled else draws.T
