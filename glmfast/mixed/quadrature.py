"""The integral over the effects, given their modes: by Laplace's method, or for a single effect by quadrature."""

from __future__ import annotations

from functools import cache, partial
from math import inf, log, pi
from typing import Any, NamedTuple

import numpy as np

from glmfast._native.enums import Total
from glmfast.families.base import Family
from glmfast.mixed.batch import Batch, RowScores
from glmfast.mixed.batches import Batches
from glmfast.mixed.curvature import Hessian, with_rows
from glmfast.mixed.kernel import kernel
from glmfast.mixed.modes import Barrier, Modes, Setting

MOST_NODES = 256  # soon after, the outermost weights underflow
WHOLE_VECTORS = 8  # nodes: a multiple of this fills the vectors of every instruction set
_TIE = 1e-3  # of the conditional standard deviation: edges this close count as one
_JUST_INSIDE = 1e-12  # of the distance to the edge, or of its own size


class Integral(NamedTuple):
    """The log of the integral, without the saturated likelihood, and what its derivatives need."""

    value: float
    pull: np.ndarray  # its derivative in the modes, with the curvature there held
    deviance: float  # its mean over the nodes
    stretch: np.ndarray | float = 1.0  # and in the log of each level's conditional standard deviation
    excess: float = 0.0  # what the rule adds to the moments of Laplace's method; see `RootParameters`
    scores: RowScores | None = None  # each row's mean score, in place of that at the modes
    hessian: Hessian | None = None


def laplace(modes: Modes) -> Integral:
    """Laplace's approximation, on the observed information."""
    return Integral(
        -(modes.objective + modes.system.log_determinant) / 2, modes.score, modes.sums.totals[Total.DEVIANCE]
    )


class Slab(NamedTuple):
    """The present rows of some levels, level by level."""

    starts: np.ndarray
    y: np.ndarray
    prior: np.ndarray | None
    weights: np.ndarray | None  # prior times frequency
    z: np.ndarray | None

    def each_row(self, values: np.ndarray) -> np.ndarray:
        """The value of each row's level."""
        return np.repeat(values, np.diff(self.starts), axis=0)


class Rule(NamedTuple):
    """The nodes of a slab's levels, as src/quadrature.pxd describes them."""

    nodes: np.ndarray
    log_weights: np.ndarray
    centres: np.ndarray
    scales: np.ndarray
    root: float
    precision: float


@cache
def hermite(n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and log weights for the standard normal, as rows that are padded with nodes of no weight."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
    padding = 0, -n_nodes % WHOLE_VECTORS
    return np.pad(nodes, padding)[None], np.pad(np.log(weights / weights.sum()), padding, constant_values=-inf)[None]


def _truncated(nodes: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same quantiles of the normal that is cut off at each level's edges, and the log of the mass that is left."""
    from scipy.special import ndtr, ndtri

    below, above = ndtr(lower)[:, None], ndtr(-upper)[:, None]
    mass = 1 - below - above
    left, right = below + mass * ndtr(nodes), above + mass * ndtr(-nodes)
    return ndtri(np.minimum(left, right)) * np.where(left < right, 1, -1), np.log(mass)


def _valid_terms(family: Family, y: np.ndarray, prior: np.ndarray | None, eta: np.ndarray) -> np.ndarray:
    """The deviances and scores for one or more values of each row's eta: infinite and zero where it is not valid."""
    lower, upper = family.valid.predictors
    valid = (lower < eta) & (eta < upper)
    rows, terms = np.nonzero(valid)[0], np.full((2, *eta.shape), inf)
    with np.errstate(all="ignore"):
        found = family.terms(y[rows], None if prior is None else prior[rows], eta[valid])
    terms[0][valid], terms[1][valid] = found.deviance, found.score
    lost = ~(terms[0] < inf)  # to an overflow too
    terms[0][lost], terms[1][lost] = inf, 0.0
    return terms


def written_terms(family: Family, slab: Slab, fixed: np.ndarray, rule: Rule) -> np.ndarray | None:
    """Those of each row at each node, for formulas in Python."""
    if family.compiled:
        return None
    effects = slab.each_row(rule.root * (rule.centres[:, None] + rule.scales[:, None] * rule.nodes))
    return _valid_terms(
        family, slab.y, slab.prior, fixed[:, None] + effects * (1 if slab.z is None else slab.z[:, None])
    )


def _integrate(family: Family, slab: Slab, fixed: np.ndarray, rule: Rule, sweeper: object = None) -> tuple[Any, ...]:
    return kernel.integrate(family.kernel_model, slab, fixed, rule, written_terms(family, slab, fixed, rule), sweeper)


def integral_of(modes: Modes, moments: np.ndarray, scores: RowScores) -> Integral:
    """The integral from each level's moments, as src/quadrature.pxd has them."""
    variances, (log_sums, pull, stretch, squares, deviances) = modes.system.inverse, moments.T
    stretch = stretch + 1
    if modes.setting.barrier is not None:  # the derivatives are then of the integral itself, which has no nodes to move
        pull, stretch = np.zeros((2, len(variances)))
    excess = (squares - modes.values**2 + (stretch - 1) * variances).sum()
    return Integral(float((log_sums + np.log(variances) / 2).sum()), pull, deviances.sum(), stretch, excess, scores)


class _Edge(NamedTuple):
    """One end of the valid range of each level's effect."""

    place: np.ndarray  # infinite where there is none
    own: np.ndarray  # the same for each row alone


def _edges(family: Family, slab: Slab, fixed: np.ndarray, root: float) -> tuple[_Edge, _Edge]:
    """The least and the greatest standardised effect that leave all of a level's rows valid."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = (np.array(family.valid.predictors)[:, None] - fixed) / (root * (1 if slab.z is None else slab.z))
    filled, edges = np.diff(slab.starts) > 0, []
    for own, tightest, none in ((ends.min(axis=0), np.maximum, -inf), (ends.max(axis=0), np.minimum, inf)):
        edges.append(_Edge(np.full(len(filled), none), own))
        edges[-1].place[filled] = tightest.reduceat(own, slab.starts[:-1][filled])
    return edges[0], edges[1]


def _shares(slab: Slab, edge: _Edge, scales: np.ndarray) -> np.ndarray:
    """How much of its level's edge each row sets. Near ties share it, which rounds the likelihood's corners."""
    with np.errstate(invalid="ignore"):
        gaps = np.abs(edge.own - slab.each_row(edge.place)) / slab.each_row(scales * _TIE)
    nearness, levels = np.exp(-np.fmin(gaps, 700)), slab.each_row(np.arange(len(scales)))
    return nearness / np.bincount(levels, nearness)[levels]


def _edge_densities(
    family: Family, slab: Slab, fixed: np.ndarray, rule: Rule, edge: _Edge, log_sums: np.ndarray
) -> np.ndarray:
    """The conditional density of each level's effect at an edge, which is how fast moving that changes the integral."""
    finite = np.isfinite(edge.place)
    place = np.where(finite, edge.place, rule.centres)
    inside = place + _JUST_INSIDE * np.sign(rule.centres - place) * (np.abs(rule.centres - place) + np.abs(place))
    nodes, log_weights = hermite(1)
    there = _integrate(family, slab, fixed, rule._replace(nodes=nodes, log_weights=log_weights, centres=inside))[0][
        :, 0
    ]
    return np.where(finite & np.isfinite(there), np.exp(there - log_sums - log(2 * pi) / 2) / rule.scales, 0.0)


def _slab_of(batch: Batch) -> Slab:
    chunk, factor = batch.chunk, batch.layout.factors[0]
    starts = factor.codes(chunk).searchsorted(np.arange(factor.n_levels + 1, dtype=np.int32))
    weights = None if chunk.weights is None and chunk.freq_weights is None else chunk.total_weights
    return Slab(starts, chunk.y, chunk.weights, weights, batch.values[0][0])


class Quadrature:
    """Adaptive Gauss-Hermite quadrature, for sorted batches with one scalar effect."""

    held: np.ndarray | None = None  # coefficients that decide which rows set the edges, in place of the current ones

    def __init__(self, batches: Batches, n_nodes: int) -> None:
        self.batches, self.n_nodes = batches, n_nodes
        self.slabs = dict(zip(batches.held, batches.each(_slab_of), strict=True))

    def barrier(self, setting: Setting, weight: float) -> Barrier:
        """The barrier at the edges of each level's valid range."""

        def places(batch: Batch) -> np.ndarray:
            edges = _edges(
                setting.family, self.slabs[batch], batch.fixed(setting.coef), setting.roots.matrices[0].item()
            )
            return np.array([edge.place for edge in edges])

        lower, upper = self.batches.level_sums(places)
        return Barrier(lower, upper, weight)

    def _batch(
        self, modes: Modes, scales: np.ndarray, curving: bool, batch: Batch
    ) -> tuple[np.ndarray, np.ndarray, Hessian | None]:
        """The moments of a batch's levels, each row's mean score, and if `curving`, its part of the Hessian."""
        setting, slab, (nodes, log_weights) = modes.setting, self.slabs[batch], hermite(self.n_nodes)
        family, fixed, root = setting.family, batch.fixed(setting.coef), setting.roots.matrices[0].item()
        centres, scales = batch.own(modes.values), batch.own(scales)
        if restricted := setting.barrier is not None:
            edges = _edges(family, slab, fixed, root)
            nodes, log_mass = _truncated(nodes, *((edge.place - centres) / scales for edge in edges))
            log_weights = log_weights + log_mass
        rule = Rule(nodes, log_weights + nodes**2 / 2, centres, scales, root, 1 / setting.dispersion)
        moments, scores, curvature = _integrate(family, slab, fixed, rule, batch.sweeper(family) if curving else None)
        if restricted:
            setters = edges if self.held is None else _edges(family, slab, batch.fixed_design.predict(self.held), root)
            z = np.ones(len(fixed)) if slab.z is None else np.where(slab.z == 0, inf, slab.z)
            for edge, setter, side in zip(edges, setters, (1, -1), strict=True):
                if np.isfinite(edge.place).any():
                    densities = _edge_densities(family, slab, fixed, rule, edge, moments[:, 0])
                    scores += (
                        slab.each_row(densities) * _shares(slab, setter, scales) / (z * side * root * rule.precision)
                    )
        if curvature is None:
            return moments, scores, None
        weights, information, drift = curvature
        return moments, scores, Hessian(with_rows(batch, weights, information), drift)

    def __call__(self, modes: Modes, curving: bool = False) -> Integral:
        """With `curving` it has a Hessian too, for a compiled family and a link with no edge."""
        curving = curving and modes.setting.family.compiled and modes.setting.barrier is None
        task = partial(self._batch, modes, np.sqrt(modes.system.inverse), curving)
        moments, scores, hessians = zip(*self.batches.each(task), strict=True)
        found = integral_of(modes, np.concatenate(moments), dict(zip(self.slabs, scores, strict=True)).__getitem__)
        if not curving:
            return found
        informations, drifts = zip(*hessians, strict=True)
        return found._replace(hessian=Hessian(np.sum(informations, 0), self.batches.joined(drifts)))
