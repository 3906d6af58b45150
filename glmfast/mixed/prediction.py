"""Predictions for a typical level or averaged over the levels, their uncertainty, and draws of new effects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import choose
from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoded
from glmfast.data.groups import Groups
from glmfast.data.source import add_fields
from glmfast.engine.tasks import means
from glmfast.fitted.labels import by_row
from glmfast.fitted.prediction import Invalid, Predictor, Scale, for_each_row, linear_predictor, new_source
from glmfast.fitted.record import Fitted
from glmfast.fitted.wald import covariance_of
from glmfast.inference.simulation import NewMeans
from glmfast.inference.variables import formula_encoder
from glmfast.mixed.batch import Point
from glmfast.mixed.batches import Batches
from glmfast.mixed.crossing import Crossing
from glmfast.mixed.kernel import algebra
from glmfast.mixed.layout import Layout, columns_of, lay_out
from glmfast.mixed.results import random_part, variances
from glmfast.mixed.system import System

# The trapezoidal rule over a standard normal: how far it goes, and its widest steps in that normal and in eta.
_REACH, _STEP, _STEP_IN_ETA = 8.5, 0.5, 0.3
_MOST_REDRAWS = 1000


def _spreads(matrices: Sequence[np.ndarray], groups: Sequence[Groups]) -> np.ndarray:
    """The variance that each row's eta gets from the effects of those of its levels that are new."""
    forms = (
        np.einsum("ni,ij,nj->n", columns_of(own), matrix, columns_of(own))
        for matrix, own in zip(matrices, groups, strict=True)
    )
    return np.sum([np.where(own.codes < 0, form, 0.0) for form, own in zip(forms, groups, strict=True)], axis=0)


@dataclass(frozen=True, eq=False, repr=False)
class _Averaged(Predictor):
    """Its means are averaged over the distribution of the effects."""

    variances: tuple[np.ndarray, ...]

    def _means(self, chunk: Chunk) -> np.ndarray:
        eta = linear_predictor(self.params, chunk)
        spreads = np.sqrt(_spreads(self.variances, chunk.design.groups)) if len(eta) else eta
        if self.family.link.code and self.family.link.name == "log":
            return np.exp(eta + spreads**2 / 2)
        widest = np.nanmax(spreads, initial=0) / (self.family.valid.unit or np.inf)
        nodes = np.arange(-_REACH, _REACH, _STEP_IN_ETA / max(widest, _STEP_IN_ETA / _STEP))
        weights = np.exp(-(nodes**2) / 2)
        each = zip(nodes, weights / weights.sum(), strict=True)
        return sum((weight * means(self.family, eta + node * spreads) for node, weight in each), np.zeros(len(eta)))

    def predict(
        self, new: Any, scale: Scale, invalid: Invalid, offset: Any = None, exposure: Any = None, **options: Any
    ) -> Any:
        if scale == "link":
            return super().predict(new, scale, invalid, offset, exposure, **options)
        encoded = self.encode(new, offset, exposure, options)
        return by_row(self.encoder, for_each_row(encoded, self._means), encoded.index)


def _checked_fit(model: Predictor) -> Fitted:
    if any(term.random for term in model.encoder.smooths):
        raise ValueError(
            "effects= does not apply to random effects beside a smooth. For a typical level, leave it out and give the "
            "factor a level that the fit has not seen."
        )
    if not isinstance(model, Fitted) or model.random is None:
        raise ValueError("effects= is for a fit with random effects, as in y ~ x + (1 | g). Leave it out.")
    return model


def without_levels(fit: Fitted) -> Fitted:
    """The same fit, to which every level is new."""
    return replace(fit, encoder=formula_encoder(fit).without_levels())


def predictor_for(model: Predictor, effects: str) -> Predictor:
    """The model that predicts with these `effects`."""
    choose("effects", effects, ("known", "none", "average"))
    fit = _checked_fit(model)
    if effects != "average":
        return fit if effects == "known" else without_levels(fit)
    if fit.family.valid.predictors.restricted:
        raise ValueError(
            f"Under the {fit.family.link.name} link some normal effects give no valid mean, so there is no average "
            "over them. Use effects='none' for a typical level, or a link with no edge."
        )
    return _Averaged(fit.family, without_levels(fit).encoder, fit.params, random_part(fit, "average").variances)


def _root(matrix: np.ndarray) -> np.ndarray:
    """A square root of a covariance, which may be singular, and whose columns may have any units."""
    scale = np.sqrt(matrix.diagonal())
    safe = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / safe / safe[:, None])
    return scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))


def _shared_blocks(system: System, left: int, right: int, levels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The conditional covariances of pairs of levels of two factors. It takes a solve for each of the second's."""
    layout, order = system.layout, others.argsort()
    first, second = layout.factors[left], layout.factors[right]
    blocks, (distinct, starts) = np.empty((first.width, second.width, len(levels))), np.unique(others[order], True)
    for level, own in zip(distinct, np.split(order, starts[1:]), strict=False):
        units = np.zeros((second.width, layout.n_effects))
        second.part(units)[:, :, level] = np.eye(second.width)
        blocks[:, :, own] = first.part(system.solve(units))[:, :, levels[own]].transpose(1, 0, 2)
    return blocks


def _between_factors(layout: Layout, system: System, codes: list[np.ndarray], loadings: list[np.ndarray]) -> np.ndarray:
    """What the covariances between a row's levels add to its variance. Those of levels that have met are at hand."""
    total = np.zeros(len(codes[0]))
    for pair, meeting in zip(layout.pairs[len(layout.factors) :], layout.meetings, strict=True):
        left, right, size = codes[pair.left], codes[pair.right], np.int64(layout.factors[pair.right].n_levels)
        cells, wanted = meeting.left * size + meeting.right, left * size + right
        places = np.minimum(cells.searchsorted(wanted), len(cells) - 1)
        blocks, strangers = (
            pair.part(system.inverse)[:, :, places],
            (cells[places] != wanted) & (left >= 0) & (right >= 0),
        )
        blocks[:, :, strangers] = _shared_blocks(system, pair.left, pair.right, left[strangers], right[strangers])
        total += 2 * np.einsum("in,ijn,jn->n", loadings[pair.left], blocks, loadings[pair.right])
    return total


def _known_variances(fit: Fitted, chunk: Chunk) -> np.ndarray:
    """How the variance of each row's eta differs from that of its fixed part, through the effects of known levels.

    They are uncertain given the coefficients, but they also make up for part of any error in those.
    """
    if fit.training is None:
        raise ValueError(
            "Intervals at known levels need the training rows, which a saved or pickled fit leaves out. Fit again, or "
            "pass effects='none' for a typical level."
        )
    source, basis = fit.checked_rows(), fit.estimate.basis  # whose offsets hold the effects
    layout, shown = lay_out(source, fit.encoder.groupings), variances(fit)
    batches, point = (
        Batches(source, layout, basis, fit.threads, None),
        Point(fit.family, fit.estimate.coef, np.zeros(layout.n_effects)),
    )
    roots = [np.linalg.solve(factor.whitening, _root(shown[factor.name].to_numpy())) for factor in layout.factors]
    crossing = Crossing(layout) if layout.meetings else None
    system = System(layout, crossing, roots, batches.sweep(point).gram, 1 / fit.dispersion)
    drift = system.solve(algebra.times(layout, roots, batches.fixed_information(point)[2], True, 1 / fit.dispersion))

    codes, loadings = [factor.codes(chunk) for factor in layout.factors], []
    x = rows.Rows(chunk.design, basis).take(np.arange(chunk.design.n_rows, dtype=np.int64))
    net, total = x.copy(), np.zeros(len(x))
    for factor, pair, root, levels in zip(layout.factors, layout.pairs, roots, codes, strict=False):
        values = np.array([np.ones(len(x)) if column is None else column for column in factor.values(chunk)])
        loadings.append(loading := root.T @ values * (levels >= 0))
        net -= np.einsum("pin,in->np", factor.part(drift)[:, :, levels], loading)
        total += np.einsum("in,ijn,jn->n", loading, pair.part(system.inverse)[:, :, levels], loading)
    covariance = covariance_of(fit)
    span = basis.from_user(covariance.basis.matrix().T)
    change = np.einsum("ni,ij,nj->n", (net - x) @ span.T, covariance.matrix, (net + x) @ span.T, optimize=True)
    return total + change + _between_factors(layout, system, codes, loadings)


def encode_for_intervals(model: Fitted, new: Any, offset: Any, exposure: Any, options: dict[str, Any]) -> Encoded:
    """New rows, with the variance that the effects add to that of their linear predictor."""
    fit, effects = _checked_fit(model), options.pop("effects", "known")
    choose("effects", effects, ("known", "none"))
    if effects == "none":
        return without_levels(fit).encode(new, offset, exposure, options)
    encoded = fit.encode(new, offset, exposure, options)
    if not encoded.design.n_rows:
        return encoded
    variance = _spreads(random_part(fit, "intervals").variances, groups := encoded.design.groups)
    if any((own.codes >= 0).any() for own in groups):
        variance += _known_variances(fit, new_source(encoded).sample)
    return encoded._replace(effect_variance=variance)


def _drawn_means(fit: Fitted, changes: Sequence[np.ndarray], chunk: Chunk) -> np.ndarray:
    moved = sum(own.predictor(change) for own, change in zip(chunk.design.groups, changes, strict=True))
    return means(fit.family, linear_predictor(fit.params, chunk) + moved)


def _invalid_levels(fit: Fitted, changes: Sequence[np.ndarray], chunk: Chunk) -> tuple[np.ndarray, ...]:
    invalid = np.isnan(_drawn_means(fit, changes, chunk)) & (chunk.total_weights > 0)
    return tuple(np.bincount(own.codes[invalid], minlength=own.n_levels) for own in chunk.design.groups)


def _means_of_new_levels(fit: Fitted, rng: np.random.Generator) -> np.ndarray:
    """The mean of each training row, with new effects for all levels. Any that leave a row invalid are drawn again."""
    source, bare, groupings = fit.require_training().source, fit.without_rows(), fit.encoder.groupings
    roots = [_root(matrix) for matrix in random_part(fit, "new levels").variances]
    changes = [np.empty((len(each.levels), len(each.columns))) for each in groupings]
    wanted = [np.arange(len(each.levels)) for each in groupings]
    for _ in range(_MOST_REDRAWS):
        for change, levels, root, grouping in zip(changes, wanted, roots, groupings, strict=True):
            assert grouping.effects is not None
            change[levels] = rng.standard_normal((len(levels), len(root))) @ root.T - grouping.effects[levels]
        if fit.family.valid.predictors.restricted:
            wanted = list(map(np.flatnonzero, source.reduce(partial(_invalid_levels, bare, changes), add_fields)))
        if not (fit.family.valid.predictors.restricted and len(wanted[0])):
            return np.asarray(source.map_rows(partial(_drawn_means, bare, changes)))
    raise ValueError(
        "New effects hardly ever leave every mean valid. Pass effects='known', or use a link with no edge."
    )


def means_for(fit: Fitted, effects: str | None) -> NewMeans | None:
    """What draws the means for `Fit.simulate`, or None for the fitted ones."""
    _checked_fit(fit)
    choose("effects", "new" if effects is None else effects, ("new", "known"))
    return None if effects == "known" else _means_of_new_levels
