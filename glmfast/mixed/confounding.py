"""Variances that no responses could tell apart: those whose patterns of covariance among the rows are dependent."""

from __future__ import annotations

import numpy as np

from glmfast.data.source import add_fields
from glmfast.mixed.batch import Batch
from glmfast.mixed.batches import Batches
from glmfast.mixed.kernel import algebra
from glmfast.mixed.layout import Layout

_DEPENDENT = 1e-11  # an eigenvalue of the patterns' correlations
_INVOLVED = 1e-4  # an entry of its vector


def _pattern_sums(batch: Batch) -> tuple[np.ndarray, np.ndarray, float]:
    """Z'Z, Z'RZ and the trace of RR, where R has the rows' own variances. A row counts twice at most."""
    chunk = batch.chunk
    counts = (chunk.total_weights != 0) * (
        1.0 if chunk.freq_weights is None else np.ceil(chunk.freq_weights.clip(0, 2))
    )
    gram = batch.pairs.sums(counts)
    if chunk.weights is None:
        return gram, gram, counts.sum()
    variances = np.divide(1, chunk.weights, out=np.zeros(len(counts)), where=counts > 0)
    return gram, batch.pairs.sums(counts * variances), (counts * variances**2).sum()


def _products(layout: Layout, gram: np.ndarray) -> np.ndarray:
    """The trace of the product of each two patterns, Z E Z', where E is symmetric and marks one parameter."""
    algebra.mirror_blocks(layout, gram)
    blocks = {}
    for pair in layout.pairs:
        (i, j), (k, m) = (np.nonzero(layout.factors[side].free) for side in (pair.left, pair.right))
        sums, i, j = np.einsum("ikn,jmn->ijkm", pair.part(gram), pair.part(gram)), i[:, None], j[:, None]
        own = blocks[pair.left, pair.right] = 2 * (sums[i, j, k, m] + sums[i, j, m, k])
        blocks[pair.right, pair.left] = own.T
    order = range(len(layout.factors))
    return np.block([[blocks[left, right] for right in order] for left in order])


def confounded(batches: Batches, with_dispersion: bool) -> tuple[str, ...]:
    """The factors that have such variances. In a linear model the dispersion is one more variance."""
    layout = batches.layout
    if layout.scalar and not with_dispersion:
        return ()
    if batches.sorted:
        grams, scaled_grams, traces = zip(*batches.each(_pattern_sums), strict=True)
        gram, scaled, trace = batches.joined(grams), batches.joined(scaled_grams), sum(traces)
    else:
        gram, scaled, trace = batches.reduce(_pattern_sums, add_fields)
    products = _products(layout, gram)
    if with_dispersion:
        own = zip(layout.factors, layout.pairs, strict=False)
        shared = 2 * np.concatenate([pair.part(scaled).sum(axis=2)[factor.free] for factor, pair in own])
        products = np.block([[products, shared[:, None]], [shared, trace]])
    lengths = np.sqrt(products.diagonal().clip(1e-300))
    values, vectors = np.linalg.eigh(products / lengths / lengths[:, None])
    involved = (np.abs(vectors[:, values < _DEPENDENT]) > _INVOLVED).any(axis=1)
    names = [factor.name for factor in layout.factors for _ in range(factor.free.sum())]
    return tuple(dict.fromkeys(name for name, flag in zip(names, involved, strict=False) if flag))
