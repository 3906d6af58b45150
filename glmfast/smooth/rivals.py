"""Look for other peaks of the criterion, on the quadratic model of the deviance at the one that was found.

With one weight changed by a factor t, the determinant and the penalised deviance are sums over the eigenvalues of
that penalty's share of the information. So one small decomposition gives the criterion over the weight's whole range.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmfast.smooth.criterion import Mode, Penalties

_GRID = np.linspace(0, 1, 48)  # over the logarithm of a weight: about one point to each factor of two
_WIDEST = 400  # columns; a wider penalty is a random effect's, whose many levels leave its variance in little doubt
_WITHIN_REACH = 2.0  # of the criterion: a lower peak may yet win, once the other weights have followed it
_WEAK = 8.0  # of the criterion: a curve that is worth no more may have a better stand-in in a related covariate
_STAND_IN = 0.5  # the share of a curve's worth that a stand-in must win back
_RIPPLE = 1e-4  # of the criterion: a valley no deeper than this parts no peaks


class _Lines(NamedTuple):
    """Penalties of one width, on the first axis, in coordinates on which a change of weight acts one by one."""

    columns: np.ndarray
    axes: np.ndarray  # of the coefficients of those columns, each of unit penalty
    shares: np.ndarray  # the penalty's share of the information, along each axis
    ridge_shares: np.ndarray  # its share of the ridge, in each column

    @classmethod
    def of(cls, parts: np.ndarray, ridge: np.ndarray, covariance: np.ndarray) -> _Lines:
        felt = parts > 0
        own, sizes = felt.nonzero()[1].reshape(len(parts), -1), parts[felt].reshape(len(parts), -1)
        roots = np.sqrt(sizes)[:, :, None]
        shares, axes = np.linalg.eigh(covariance[own[:, :, None], own[:, None]] * roots * roots.mT)
        return cls(own, axes * roots, np.minimum(np.maximum(shares, 0), 1), sizes / ridge[own])

    def rises(self, params: np.ndarray, dispersion: float, factors: np.ndarray) -> np.ndarray:
        """Of the criterion, when each weight in turn is multiplied by each of its factors."""
        factors, shares, ridge_shares = factors[:, :, None], self.shares[:, None], self.ridge_shares[:, None]
        growth = 1 - shares + factors * shares
        deviances = (factors - 1) / growth * np.square(params[self.columns][:, None] @ self.axes)
        return (np.log((1 - ridge_shares + factors * ridge_shares) / growth) - deviances / dispersion).sum(axis=2) / 2

    def moved(self, k: int, mode: Mode, factor: float) -> Mode:
        """The coefficients and their covariance after one such change, by Woodbury's identity."""
        columns, axes, shares = self.columns[k], self.axes[k], self.shares[k]
        across = mode.covariance[:, columns] @ axes
        pulled = across * ((factor - 1) / (1 - shares + factor * shares))
        return Mode(mode.params - pulled @ (mode.params[columns] @ axes), mode.covariance - pulled @ across.T, np.nan)


def _other_peaks(rises: np.ndarray, ahead: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each path leads from a peak through the points `ahead`. This gives the highest past a valley, if within reach."""
    valleys = np.minimum.accumulate(np.where(ahead, np.minimum(rises, 0), 0), axis=1)
    beyond = np.where(ahead & (rises > np.maximum(valleys + _RIPPLE, -_WITHIN_REACH)), rises, -np.inf)
    for k in np.flatnonzero(beyond.max(axis=1) > -np.inf):
        yield int(k), beyond[k].argmax()


def rival_starts(penalties: Penalties, position: np.ndarray, mode: Mode, dispersion: float) -> Iterator[np.ndarray]:
    """Positions from which a climb may end higher than at this peak.

    Each has one weight at another peak of its own, or one curve straightened and another bent in its place.
    """
    parts, lowest = penalties.weighted(position), np.log(np.expm1(penalties.limits.lower))
    grids = np.exp(lowest + (np.log(np.expm1(penalties.limits.upper)) - lowest)[:, None] * _GRID)
    ridge, factors = parts.sum(axis=0), np.expm1(position[: len(parts), None]) / grids
    widths = (parts > 0).sum(axis=1)
    alike = [np.flatnonzero(widths == width) for width in sorted(set(widths.tolist())) if width <= _WIDEST]

    def start(changes: dict[int, int]) -> np.ndarray:
        changed = position.copy()
        changed[list(changes)] = np.log1p(grids[list(changes), list(changes.values())])
        return changed

    def stand_ins(j: int, straight: Mode, worth: float) -> Iterator[np.ndarray]:
        stiffer = ridge + (factors[j, 0] - 1) * parts[j]
        for others in filter(len, (own[own != j] for own in alike)):
            lines = _Lines.of(parts[others], stiffer, straight.covariance)
            for k, gains in zip(others, lines.rises(straight.params, dispersion, factors[others]), strict=True):
                if gains.max() > _STAND_IN * worth:
                    yield start({j: 0, k: gains.argmax()})

    for own in alike:
        lines, looser = _Lines.of(parts[own], ridge, mode.covariance), factors[own] < 1
        rises = lines.rises(mode.params, dispersion, factors[own])
        for k, peak in _other_peaks(
            np.concatenate([rises, rises[:, ::-1]]), np.concatenate([looser, ~looser[:, ::-1]])
        ):
            yield start({own[k]: peak} if k < len(own) else {own[k - len(own)]: len(_GRID) - 1 - peak})
        for k, worth in enumerate((-rises[:, 0]).tolist()):
            if _RIPPLE < worth < _WEAK:
                yield from stand_ins(own[k], lines.moved(k, mode, factors[own[k], 0]), worth)
