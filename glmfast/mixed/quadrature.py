"""The integral over the effects, given their modes: by Laplace's method, or for a single effect by quadrature."""

from __future__ import annotations

import operator
from functools import cache, partial
from itertools import pairwise
from math import inf, log, pi
from typing import NamedTuple

import numpy as np

from glmfast.base.threads import reduce_in_order
from glmfast.data.design import cut
from glmfast.families.base import Family
from glmfast.mixed.batches import Batches, RowScores
from glmfast.mixed.kernel import kernel
from glmfast.mixed.modes import Barrier, Modes, Setting

MOST_NODES = 256  # soon after, the outermost weights underflow
WHOLE_VECTORS = 8  # nodes: a multiple of this fills the vectors of every instruction set
_SLAB_ROWS = 16_384
_TIE = 1e-3  # of the conditional standard deviation: edges this close count as one
_JUST_INSIDE = 1e-12  # of the distance to the edge, or of its own size


class Integral(NamedTuple):
    """The log of the integral, without the saturated likelihood, and what its derivatives need."""

    value: float
    pull: np.ndarray  # its derivative in the modes, with the curvature there held
    stretch: np.ndarray | float = 1.0  # and in the log of each level's conditional standard deviation
    excess: float = 0.0  # what the rule adds to the moments of Laplace's method; see `RootParameters`
    scores: RowScores | None = None  # each row's mean score, in place of that at the modes


def laplace(modes: Modes) -> Integral:
    """Laplace's approximation, on the observed information."""
    return Integral(-(modes.objective + modes.system.log_determinant) / 2, modes.score)


class Slab(NamedTuple):
    """The present rows of some levels, level by level."""

    levels: slice
    starts: np.ndarray
    rows: np.ndarray  # their positions among all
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


def valid_terms(family: Family, y: np.ndarray, prior: np.ndarray | None, eta: np.ndarray) -> np.ndarray:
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


def _integrate(family: Family, slab: Slab, fixed: np.ndarray, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    terms = None
    if not family.compiled:
        effects = slab.each_row(rule.root * (rule.centres[:, None] + rule.scales[:, None] * rule.nodes))
        eta = fixed[:, None] + effects * (1 if slab.z is None else slab.z[:, None])
        terms = valid_terms(family, slab.y, slab.prior, eta)
    return kernel.integrate(family.kernel_model, slab, fixed, rule, terms)


def integral_of(modes: Modes, moments: np.ndarray, scores: RowScores) -> Integral:
    """The integral from each level's moments, as src/quadrature.pxd has them."""
    variances, (log_sums, pull, stretch, squares) = modes.system.inverse, moments.T
    stretch = stretch + 1
    if modes.setting.barrier is not None:  # the derivatives are then of the integral itself, which has no nodes to move
        pull, stretch = np.zeros((2, len(variances)))
    excess = (squares - modes.values**2 + (stretch - 1) * variances).sum()
    return Integral(float((log_sums + np.log(variances) / 2).sum()), pull, stretch, excess, scores)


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


def _sorted_rows(codes: np.ndarray) -> np.ndarray:
    """A stable argsort, by way of a plain sort, which is several times as quick."""
    keys = codes * np.int64(len(codes))
    keys += np.arange(len(codes))
    keys.sort()
    return np.remainder(keys, len(codes), out=keys)


class Quadrature:
    """Adaptive Gauss-Hermite quadrature, for rows in memory with one scalar effect."""

    held: np.ndarray | None = None  # coefficients that decide which rows set the edges, in place of the current ones

    def __init__(self, batches: Batches, n_nodes: int) -> None:
        self.batches, self.n_nodes = batches, n_nodes
        chunk, factor = batches.source.sample, batches.layout.factors[0]
        codes = factor.codes(chunk)
        rows = _sorted_rows(codes)
        rows = rows if chunk.present is None else rows[chunk.present[rows]]
        starts = np.r_[0, np.bincount(codes[rows], minlength=factor.n_levels).cumsum()]
        weights = None if chunk.weights is None and chunk.freq_weights is None else chunk.total_weights
        columns = [None if each is None else each[rows] for each in (chunk.weights, weights, *factor.values(chunk))]
        y, self.slabs = chunk.y[rows], []
        for first, stop in pairwise([*np.unique(starts[:-1] // _SLAB_ROWS, return_index=True)[1], factor.n_levels]):
            own = slice(starts[first], starts[stop])
            given = (cut(column, own.start, own.stop) for column in columns)
            self.slabs.append(Slab(slice(first, stop), starts[first : stop + 1] - own.start, rows[own], y[own], *given))

    def _fixed(self, coef: np.ndarray) -> np.ndarray:
        return np.concatenate(self.batches.reduce(lambda batch: [batch.fixed(coef)]))

    def barrier(self, setting: Setting, weight: float) -> Barrier:
        """The barrier at the edges of each level's valid range."""
        fixed, root = self._fixed(setting.coef), setting.roots.matrices[0].item()
        edges = [[edge.place for edge in _edges(setting.family, slab, fixed[slab.rows], root)] for slab in self.slabs]
        lower, upper = np.hstack(edges)
        return Barrier(lower, upper, weight)

    def _slab(
        self, modes: Modes, scales: np.ndarray, rows: np.ndarray, held: np.ndarray | None, slab: Slab
    ) -> list[np.ndarray]:
        """The moments of a slab's levels. In `rows`, the fixed part of each row's eta gives way to its mean score."""
        setting, fixed, (nodes, log_weights) = modes.setting, rows.take(slab.rows), hermite(self.n_nodes)
        centres, scales, root = modes.values[slab.levels], scales[slab.levels], setting.roots.matrices[0].item()
        if restricted := setting.barrier is not None:
            edges = _edges(setting.family, slab, fixed, root)
            nodes, log_mass = _truncated(nodes, *((edge.place - centres) / scales for edge in edges))
            log_weights = log_weights + log_mass
        rule = Rule(nodes, log_weights + nodes**2 / 2, centres, scales, root, 1 / setting.dispersion)
        moments, scores = _integrate(setting.family, slab, fixed, rule)
        if restricted:
            setters = edges if held is None else _edges(setting.family, slab, held.take(slab.rows), root)
            z = np.ones(len(fixed)) if slab.z is None else np.where(slab.z == 0, inf, slab.z)
            for edge, setter, side in zip(edges, setters, (1, -1), strict=True):
                if np.isfinite(edge.place).any():
                    densities = _edge_densities(setting.family, slab, fixed, rule, edge, moments[:, 0])
                    scores += (
                        slab.each_row(densities) * _shares(slab, setter, scales) / (z * side * root * rule.precision)
                    )
        rows[slab.rows] = scores
        return [moments]

    def __call__(self, modes: Modes) -> Integral:
        scales, rows, threads = np.sqrt(modes.system.inverse), self._fixed(modes.setting.coef), self.batches.threads
        if (present := self.batches.source.sample.present) is not None:
            rows[~present] = 0
        task = partial(self._slab, modes, scales, rows, None if self.held is None else self._fixed(self.held))
        moments = np.concatenate(reduce_in_order(task, self.slabs, operator.add, threads))
        return integral_of(modes, moments, lambda batch: rows[batch.chunk.positions])
