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
from glmfast.effects.parts import Weighted

_MOST_PARTNERS = 32  # a lead level that links more levels makes them well connected, and would fill the matrix
_MOST_WORK, _MOST_FILL = 1e10, 5e7  # multiplications and entries, as the envelope bounds them for a factorisation


def _laplacian(cells: sparse.csr_array, reciprocals: np.ndarray) -> sparse.csr_array:
    """From the weight of each lead level in each of the factor's levels."""
    n_partners = np.diff(cells.indptr)
    linking = cells[narrow := (n_partners > 1) & (n_partners <= _MOST_PARTNERS)]
    links = linking.T @ (sparse.diags_array(reciprocals[narrow]) @ linking)
    diagonal = cells.sum(axis=0) - cells.power(2).T @ np.where(narrow, 0, reciprocals)
    return (sparse.diags_array(np.maximum(diagonal, links.diagonal())) - links).tocsr()


def _is_narrow(matrix: sparse.csr_array) -> bool:
    order = csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    places = order.argsort()
    widths = places - np.minimum.reduceat(places[matrix.indices], matrix.indptr[:-1]).astype(float)
    return bool(widths.sum() <= _MOST_FILL and (widths**2).sum() <= _MOST_WORK)


def _inverse(matrix: sparse.csr_array) -> Operator:
    if _is_narrow(matrix):
        factor = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return lambda residuals: factor.solve(residuals.T).T
    size, diagonal = matrix.shape[0], matrix.diagonal()
    owners = np.arange(size).repeat(np.diff(matrix.indptr))
    strongest = matrix.indices[np.lexsort((matrix.data, owners))[matrix.indptr[:-1]]]  # links are negative
    pairs = sparse.csr_array((np.ones(size), strongest, np.arange(size + 1)), matrix.shape)
    n_merged, merged = csgraph.connected_components(pairs, directed=False)
    spread = sparse.csr_array((np.ones(size), merged, np.arange(size + 1)), (size, n_merged))
    coarse = _inverse((spread.T @ matrix @ spread).tocsr())
    return lambda residuals: residuals / diagonal + coarse((spread.T @ residuals.T).T)[:, merged]


def sparse_inverse(rows: Weighted, reciprocals: np.ndarray, added: np.ndarray) -> Operator:
    """Roughly the inverse of each factor's own block, with something positive `added` to its diagonal."""
    parts, blocks = rows.parts, []
    added = np.where(added > np.finfo(float).tiny, added, 1)
    for column, (first, stop) in enumerate(pairwise(np.cumsum([0, *parts.sizes]))):
        entries = np.maximum(rows.weights, 0), parts.codes[:, column] - first, parts.starts.copy()
        cells = sparse.csr_array(entries, (len(reciprocals), stop - first))
        cells.sum_duplicates()
        matrix = _laplacian(cells, reciprocals) + sparse.diags_array(added[first:stop])
        blocks.append((slice(first, stop), _inverse(matrix.tocsr())))
    return lambda residuals: np.hstack([inverse(residuals[:, own]) for own, inverse in blocks])
