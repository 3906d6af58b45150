"""Quadrature for a table that is read in parts, where a level's rows may be anywhere.

One pass adds up each level's deviance and score at every node. A later one averages each row's score over the nodes.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast.mixed.batch import Batch
from glmfast.mixed.batches import Batches, rows_by_level
from glmfast.mixed.kernel import kernel
from glmfast.mixed.modes import Modes, Setting
from glmfast.mixed.quadrature import Integral, Rule, Slab, hermite, integral_of, written_terms


class _NodeSums(NamedTuple):
    """The deviance and Z' score of the levels that some rows have, as 2 x levels x nodes."""

    n_levels: int  # in the whole table
    levels: np.ndarray
    values: np.ndarray

    def whole(self) -> _NodeSums:
        if len(self.levels) == self.n_levels:
            return self
        values = np.zeros((2, self.n_levels, self.values.shape[2]))
        values[:, self.levels] = self.values
        return _NodeSums(self.n_levels, np.arange(self.n_levels), values)

    def merge(self, other: _NodeSums) -> _NodeSums:
        total = self.whole()
        total.values[:, other.levels] += other.values
        return total


def _at_nodes(setting: Setting, rule: Rule, shares: np.ndarray | None, batch: Batch) -> tuple[_NodeSums, np.ndarray]:
    """The sums of a batch's levels, and with the nodes' `shares` of each level's integral, each row's mean score."""
    chunk, factor, family = batch.chunk, batch.layout.factors[0], setting.family
    order = rows_by_level(factor.codes(chunk), chunk.present)
    codes = factor.codes(chunk)[order]
    starts = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
    weights = None if chunk.weights is None and chunk.freq_weights is None else chunk.total_weights
    columns = (None if each is None else each[order] for each in (chunk.weights, weights, batch.values[0][0]))
    slab = Slab(starts if len(starts) else np.zeros(1, np.intp), chunk.y[order], *columns)
    levels, fixed, means = codes[starts[:-1]], batch.fixed(setting.coef)[order], np.zeros(chunk.design.n_rows)
    rule = rule._replace(centres=rule.centres[levels], scales=rule.scales[levels])
    terms, shares = written_terms(family, slab, fixed, rule), None if shares is None else shares[levels]
    sums, means[order] = kernel.sum_at_nodes(family.kernel_model, slab, fixed, rule, terms, shares)
    return _NodeSums(factor.n_levels, levels, sums), means


def _node_sums(setting: Setting, rule: Rule, batch: Batch) -> _NodeSums:
    return _at_nodes(setting, rule, None, batch)[0]


def _mean_scores(setting: Setting, rule: Rule, shares: np.ndarray, batch: Batch) -> np.ndarray:
    return _at_nodes(setting, rule, shares, batch)[1]


class StreamedQuadrature:
    """As `Quadrature`, but its nodes take no notice of a link's edge: one beyond it has no weight."""

    def __init__(self, batches: Batches, n_nodes: int) -> None:
        self.batches, self.n_nodes = batches, n_nodes

    def __call__(self, modes: Modes, curving: bool = False) -> Integral:
        """It gives no Hessian."""
        setting, (nodes, log_weights), scales = modes.setting, hermite(self.n_nodes), np.sqrt(modes.system.inverse)
        root, precision = setting.roots.matrices[0].item(), 1 / setting.dispersion
        rule = Rule(nodes, log_weights + nodes**2 / 2, modes.values, scales, root, precision)
        sums = self.batches.reduce(partial(_node_sums, setting, rule), _NodeSums.merge).whole()
        # To the kernel, each level is one row, whose terms are given.
        zeros, starts = np.zeros(sums.n_levels), np.arange(sums.n_levels + 1)
        slab = Slab(starts, zeros, None, None, None)
        moments = kernel.integrate(setting.family.kernel_model, slab, zeros, rule, sums.values)[0]
        objectives = sums.values[0] * precision + (modes.values[:, None] + scales[:, None] * nodes) ** 2
        with np.errstate(invalid="ignore"):  # a level may have no valid node
            shares = np.exp(rule.log_weights - objectives / 2 - moments[:, :1])
        return integral_of(modes, moments, partial(_mean_scores, setting, rule, shares))
