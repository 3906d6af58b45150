"""Quadrature for a table that is read in parts, where a level's rows may be anywhere.

One pass adds up each level's deviance and score at every node. A later one averages each row's score over the nodes.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast.mixed.batches import Batch, Batches
from glmfast.mixed.kernel import kernel
from glmfast.mixed.modes import Modes, Setting
from glmfast.mixed.quadrature import Integral, Rule, Slab, hermite, integral_of, valid_terms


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


def _node_terms(setting: Setting, rule: Rule, batch: Batch) -> Iterator[np.ndarray]:
    """At each node in turn, the rows' weighted deviances and scores."""
    chunk, fixed = batch.chunk, batch.fixed(setting.coef)
    centres, scales = (batch.design.times(rule.root * each) for each in (rule.centres, rule.scales))
    y, weights, present = chunk.y, chunk.total_weights, chunk.total_weights != 0
    for node in rule.nodes[0]:
        eta = np.where(present, fixed + centres + scales * node, np.nan)
        yield np.where(present, valid_terms(setting.family, y, chunk.weights, eta), 0) * weights


def _node_sums(setting: Setting, rule: Rule, batch: Batch) -> _NodeSums:
    factor, z = batch.layout.factors[0], batch.values[0][0]
    levels, codes = np.unique(factor.codes(batch.chunk), return_inverse=True)
    values = np.empty((2, len(levels), rule.nodes.size))
    for k, (deviances, scores) in enumerate(_node_terms(setting, rule, batch)):
        values[:, :, k] = np.bincount(codes, deviances), np.bincount(codes, scores if z is None else scores * z)
    return _NodeSums(factor.n_levels, levels, values)


def _mean_scores(setting: Setting, rule: Rule, shares: np.ndarray, batch: Batch) -> np.ndarray:
    codes = batch.layout.factors[0].codes(batch.chunk)
    means = np.zeros(len(codes))
    for share, (_, scores) in zip(shares.T, _node_terms(setting, rule, batch), strict=True):
        means += share[codes] * scores
    return means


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
