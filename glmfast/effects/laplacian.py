"""A preconditioner for weakly connected factors, such as firms whose workers move only to their neighbours.

Once the lead is eliminated, each other factor's own block is the Laplacian of a graph of its levels. Where that graph
is narrow it is factored exactly. Where it is not, strongly linked levels are merged until it is.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from glmfast.effects.gradients import Operator
from glmfast.effects.kernels import levels
from glmfast.effects.parts import Weighted

_MOST_PARTNERS = 32  # a lead level that links more levels makes them well connected, and would fill the matrix
_EVEN = 3  # an envelope whose widest row is no more than this times the average is taken as a band
_CONTRACTIONS = 5  # between one graph and the next, which then has about a quarter of its levels
_MOST_WORK, _MOST_FILL = 3e8, 1e8  # multiplications and entries, as the envelope bounds them for a factorisation


def _laplacian(cells: sparse.csr_array, reciprocals: np.ndarray) -> sparse.csr_array:
    """From the weight of each lead level in each of the factor's levels."""
    n_partners = np.diff(cells.indptr)
    linking = cells[narrow := (n_partners > 1) & (n_partners <= _MOST_PARTNERS)]
    links = linking.T @ (sparse.diags_array(reciprocals[narrow]) @ linking)
    diagonal = cells.sum(axis=0) - cells.power(2).T @ np.where(narrow, 0, reciprocals)
    return (sparse.diags_array(np.maximum(diagonal, links.diagonal())) - links).tocsr()


def _exact_inverse(matrix: sparse.csr_array, effort: float) -> Operator | None:
    """None if the graph is too wide. A band is several times as quick to factor as a ragged envelope of its size."""
    order = csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    places = order.argsort()
    widths = places - np.minimum.reduceat(places[matrix.indices], matrix.indptr[:-1]).astype(float)
    if widths.sum() > _MOST_FILL or (widths**2).sum() > _MOST_WORK * effort:
        return None
    if widths.max() <= _EVEN * widths.mean():
        own, other = places.repeat(np.diff(matrix.indptr)), places[matrix.indices]
        lower, band = own >= other, np.zeros((len(order), int(widths.max()) + 1))
        band[own[lower], (other - own - 1)[lower]] = matrix.data[lower]
        if (root := levels.Band(band)).definite:
            return lambda residuals: np.array([root.solve(each[order])[places] for each in residuals])
    factor = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return lambda residuals: factor.solve(residuals.T).T


def _contraction(matrix: sparse.csr_array) -> sparse.csr_array:
    """Levels x merged levels. A random half join their strongest neighbour if it is in the other, so none is long."""
    size = matrix.shape[0]
    joining = np.random.default_rng(size).random(size) < 0.5
    least = np.minimum.reduceat(matrix.data, matrix.indptr[:-1]).repeat(np.diff(matrix.indptr))
    strongest = np.maximum.reduceat(np.where(matrix.data == least, matrix.indices, -1), matrix.indptr[:-1])
    merged = np.unique(np.where(joining & ~joining[strongest], strongest, np.arange(size)), return_inverse=True)[1]
    return sparse.csr_array((np.ones(size), merged, np.arange(size + 1)))


def _inverse(matrix: sparse.csr_array, effort: float) -> Operator:
    if exact := _exact_inverse(matrix, effort):
        return exact
    diagonal, spread = matrix.diagonal(), sparse.eye_array(matrix.shape[0], format="csr")
    for _ in range(_CONTRACTIONS):
        step = _contraction(matrix)  # links are negative, so the strongest is the least
        matrix, spread = (step.T @ matrix @ step).tocsr(), spread @ step
    coarse = _inverse(matrix, effort)
    return lambda residuals: residuals / diagonal + (spread @ coarse((spread.T @ residuals.T).T).T).T


def sparse_inverse(rows: Weighted, reciprocals: np.ndarray, added: np.ndarray, effort: float) -> Operator:
    """Roughly the inverse of each factor's own block, with `added` on its diagonal. More `effort` makes it nearer."""
    parts, blocks = rows.parts, []
    added = np.where(added > np.finfo(float).tiny, added, 1)
    for column, (first, stop) in enumerate(pairwise(np.cumsum([0, *parts.sizes]))):
        entries = np.maximum(rows.weights, 0), parts.codes[:, column] - first, parts.starts.copy()
        cells = sparse.csr_array(entries, (len(reciprocals), stop - first))
        cells.sum_duplicates()
        matrix = _laplacian(cells, reciprocals) + sparse.diags_array(added[first:stop])
        blocks.append((slice(first, stop), _inverse(matrix.tocsr(), effort)))
    return lambda residuals: np.hstack([inverse(residuals[:, own]) for own, inverse in blocks])
