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


class _Line(NamedTuple):
    """One penalty, in the coordinates in which a change of its weight acts on each alone."""

    columns: np.ndarray
    axes: np.ndarray  # of the coefficients of those columns, each of unit penalty
    shares: np.ndarray  # the penalty's share of the information, along each axis
    ridge_shares: np.ndarray  # its share of the ridge, in each column

    @classmethod
    def of(cls, part: np.ndarray, ridge: np.ndarray, covariance: np.ndarray) -> _Line:
        own = np.flatnonzero(part)
        root = np.sqrt(part[own])[:, None]
        shares, axes = np.linalg.eigh(covariance[own[:, None], own] * root * root.T)
        return cls(own, axes * root, shares.clip(0, 1), part[own] / ridge[own])

    def rises(self, params: np.ndarray, dispersion: float, factors: np.ndarray) -> np.ndarray:
        """Of the criterion, when the weight is multiplied by each factor."""
        factors = factors[:, None]
        growth = 1 - self.shares + factors * self.shares
        deviance = (factors - 1) / growth @ np.square(params[self.columns] @ self.axes)
        determinants = np.log((1 - self.ridge_shares + factors * self.ridge_shares) / growth).sum(axis=1)
        return (determinants - deviance / dispersion) / 2

    def moved(self, mode: Mode, factor: float) -> Mode:
        """The coefficients and their covariance after such a change, by Woodbury's identity."""
        across = mode.covariance[:, self.columns] @ self.axes
        pulled = across * ((factor - 1) / (1 - self.shares + factor * self.shares))
        params = mode.params - pulled @ (mode.params[self.columns] @ self.axes)
        return mode._replace(params=params, covariance=mode.covariance - pulled @ across.T)


def _other_peak(rises: np.ndarray, path: np.ndarray) -> Iterator[int]:
    """On a path that leads away from a peak, the highest point that lies past a valley, if it is within reach."""
    rises = rises[path]
    beyond = np.where(rises > np.minimum.accumulate(np.minimum(rises, 0)) + _RIPPLE, rises, -np.inf)
    if beyond.max(initial=-np.inf) > -_WITHIN_REACH:
        yield int(path[beyond.argmax()])


def rival_starts(penalties: Penalties, position: np.ndarray, mode: Mode, dispersion: float) -> Iterator[np.ndarray]:
    """Positions from which a climb may end higher than at this peak.

    Each has one weight at another peak of its own, or one curve straightened and another bent in its place.
    """
    parts, lowest = penalties.weighted(position), np.log(np.expm1(penalties.limits.lower))
    grids = np.exp(lowest + np.outer(np.log(np.expm1(penalties.limits.upper)) - lowest, _GRID))
    ridge, factors = parts.sum(axis=0), np.expm1(position[: len(parts), None]) / grids
    narrow, points = np.flatnonzero(np.count_nonzero(parts, axis=1) <= _WIDEST), np.arange(len(_GRID))

    def start(changes: dict[int, int]) -> np.ndarray:
        changed = position.copy()
        changed[list(changes)] = np.log1p(grids[list(changes), list(changes.values())])
        return changed

    for j in narrow:
        line = _Line.of(parts[j], ridge, mode.covariance)
        rises, looser = line.rises(mode.params, dispersion, factors[j]), factors[j] < 1
        for path in points[looser], points[~looser][::-1]:
            yield from (start({int(j): peak}) for peak in _other_peak(rises, path))
        if _RIPPLE < (worth := -rises[0]) < _WEAK:
            straight, stiffer = line.moved(mode, factors[j, 0]), ridge + (factors[j, 0] - 1) * parts[j]
            for k in narrow[narrow != j]:
                gains = _Line.of(parts[k], stiffer, straight.covariance).rises(straight.params, dispersion, factors[k])
                if gains.max() > _STAND_IN * worth:
                    yield start({int(j): 0, k: int(gains.argmax())})
