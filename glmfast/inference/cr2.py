"""Bell and McCaffrey's (2002) bias-reduced scatter of the clusters' scores.

With rows scaled by the roots of their working weights, it multiplies a cluster's residuals by the inverse root of one
less its block of the hat matrix. That block has the eigenvalues of the cluster's share of the information, so the same
root of that share can multiply the cluster's score instead, and no matrix has the size of a cluster.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import Basis
from glmfast.data.design import Design
from glmfast.effects.taking import design_at
from glmfast.fitted.cr2 import Clusters, cr2_gains

Moments = tuple[np.ndarray, np.ndarray]  # a cluster's score and information
_COPIED_AT_ONCE = 1 << 20  # numbers
_NO_LEVERAGE = 1e-14  # less is rounding


def cluster_moments(
    design: Design, basis: Basis, scores: np.ndarray, weights: np.ndarray, members: np.ndarray
) -> Moments:
    """Of the rows at the positions `members`, from every row's score and working weight. Factors stay as codes."""
    n_coef = len(basis.columns)
    score, information = np.zeros(n_coef), np.zeros((n_coef, n_coef))
    step = max(_COPIED_AT_ONCE // design.n_columns, 4096)
    for start in range(0, len(members), step):
        at = members[start : start + step]
        more = rows.Rows(design_at(design, at), basis).accumulate(scores[at], weights[at])
        score += more[0]
        information += more[1]
    return score, information


def members_of(codes: np.ndarray) -> list[np.ndarray]:
    """The positions of the rows with each code from 0 up. A code of -1 is no cluster."""
    sizes = np.bincount(codes + 1)
    narrow = (codes + 1).astype(np.min_scalar_type(len(sizes)))  # which NumPy sorts in linear time
    return np.split(narrow.argsort(kind="stable"), sizes.cumsum()[:-1])[1:]


def whitening_of(information: np.ndarray) -> np.ndarray:
    """W, for which W' information W is the identity."""
    return np.linalg.inv(np.linalg.cholesky(information)).T


def _leverages(information: np.ndarray, whitening: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The non-zero eigenvalues of a cluster's share of the information, and their eigenvectors in columns."""
    used = np.flatnonzero(information.diagonal())  # few of them, where a large factor is nested in the clusters
    span, triangle = np.linalg.qr(whitening[used].T)
    leverages, axes = np.linalg.eigh(triangle @ information[np.ix_(used, used)] @ triangle.T)
    real = leverages > _NO_LEVERAGE
    return leverages[real], span @ axes[:, real]


def reduced_bias(clusters: Iterable[Moments], total: np.ndarray, whitening: np.ndarray) -> tuple[np.ndarray, Clusters]:
    """The scatter of the adjusted scores, and what their degrees of freedom need. `total` is the whole information."""
    adjusted, roots = [], []
    for score, information in clusters:
        leverages, axes = _leverages(information, whitening)
        whitened = score @ whitening
        adjusted.append(whitened + axes @ ((cr2_gains(leverages) - 1) * (whitened @ axes)))
        roots.append((axes * np.sqrt(leverages)).T)
    padded = np.zeros((len(roots), max(map(len, roots)), len(whitening)))
    for place, root in zip(padded, roots, strict=True):
        place[: len(root)] = root
    scores = total @ whitening @ np.transpose(adjusted)
    return scores @ scores.T, Clusters(padded)
