"""B-splines as the kernel evaluates them: four polynomials on each span between knots."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from glmfast.base.errors import listing

RUN = 4  # how many B-splines are not zero at one point
_MOST_LEVELS = 5000  # of random effects: their matrix is dense, so the time grows with the cube of their number
MOST_MARGINS = 3  # of a tensor product


class BSplines(NamedTuple):
    """The ``len(knots) + 2`` B-splines of one variable. Below degree 3, the last ones are zero.

    A value x lies in span ``s = count(knots <= x)``, so the first span and the last are outside the knots. There, the
    B-splines from number ``firsts[s]`` on are polynomials in ``(x - origins[s]) / widths[s]``.
    """

    knots: np.ndarray  # ascending, with each end once
    widths: np.ndarray
    polynomials: np.ndarray  # span x power x B-spline

    @property
    def size(self) -> int:
        """The number of B-splines."""
        return len(self.knots) + 2

    @property
    def origins(self) -> np.ndarray:
        return np.append(self.knots[0], self.knots)

    @property
    def firsts(self) -> np.ndarray:
        return _firsts(len(self.knots))

    def curve(self, coef: np.ndarray) -> np.ndarray:
        """The polynomials (span x power) of the curve with these coefficients. A matrix has a curve to a column."""
        curves = self.polynomials @ coef.reshape(self.size, -1)[self.firsts[:, None] + np.arange(RUN)]
        return curves if coef.ndim > 1 else curves[..., 0]


class RandomEffect(NamedTuple):
    """What the columns of a random effect stand for."""

    factor: str
    effect: str  # "Intercept", or the name of a slope
    levels: tuple[object, ...]


class SmoothTerm(NamedTuple):
    """One curve, surface or random effect of a model. Its columns make each of its penalties diagonal."""

    name: str
    columns: np.ndarray  # of the design
    penalties: np.ndarray  # one diagonal for each margin
    rising: np.ndarray | None = None  # rows whose products with its coefficients must not be negative
    random: RandomEffect | None = None


def _firsts(n_knots: int) -> np.ndarray:
    return np.concatenate([[0], np.arange(n_knots - 1), [n_knots - 2]])


@lru_cache(maxsize=256)
def b_splines(knots: tuple[float, ...], degree: int = 3, linear: bool = False) -> BSplines:
    """By the recurrence of Cox and de Boor, on polynomials. Past the ends they go on as they were, or are `linear`.

    Inner knots may repeat, but not the ends.
    """
    firsts, padded = _firsts(len(knots)), np.array(knots[:1] * degree + knots + knots[-1:] * degree)
    around = padded[firsts[:, None] + np.arange(2 * degree + 2)] - np.array(knots[:1] + knots)[:, None]
    widths = around[:, degree + 1] - around[:, degree]
    empty = widths == 0  # no value lies in such a span
    around[empty], widths[empty] = np.arange(2 * degree + 2), 1.0
    around /= widths[:, None]
    polynomials = np.zeros((len(firsts), RUN, RUN))
    polynomials[:, 0, 0] = 1
    for order in range(1, degree + 1):
        left, right = around[:, None, degree + 1 - order : degree + 1], around[:, None, degree + 1 : degree + 1 + order]
        shared, polynomials = polynomials[..., :order] / (right - left), np.zeros_like(polynomials)
        polynomials[..., :order] = right * shared
        polynomials[..., 1 : order + 1] -= left * shared
        polynomials[:, 1:, :order] -= shared[:, :-1]
        polynomials[:, 1:, 1 : order + 1] += shared[:, :-1]
    if linear:
        polynomials[[0, -1], 2:] = 0
    return BSplines(np.array(knots), widths, polynomials)


def cardinal(knots: tuple[float, ...], cyclic: bool) -> np.ndarray:
    """The B-spline coefficients of the natural or cyclic cubic splines that are 1 at one knot and 0 at the others."""
    basis = b_splines(knots)
    each, ratio = basis.curve(np.eye(basis.size)), basis.widths[0] / basis.widths[-1]
    ends = [each[0, power] - each[-1, power] * ratio**power for power in (1, 2)] if cyclic else each[[0, -1], 2]
    values = np.eye(basis.size, len(knots) - cyclic)
    values[len(knots) - 1, 0] = cyclic
    return np.linalg.solve(np.concatenate([each[1:, 0], ends]), values)


def roughness_root(basis: BSplines, table: np.ndarray) -> np.ndarray:
    """R, for which ``|R @ b|**2`` is the integral of f''**2 for the curve ``table @ b``, with the knots spanning 1."""
    curves, widths = basis.curve(table)[1:-1], basis.widths[1:-1, None] / (basis.knots[-1] - basis.knots[0])
    # On each span f'' is a straight line, so the mean of its square comes from its middle value and its slope.
    return np.concatenate([(2 * curves[:, 2] + 3 * curves[:, 3]) / widths**1.5, 3**0.5 * curves[:, 3] / widths**1.5])


def check_levels(terms: Sequence[SmoothTerm]) -> None:
    """Refuse more random effects than can be fitted in a minute or so."""
    if (count := sum(len(term.columns) for term in terms if term.random)) > _MOST_LEVELS:
        factors = listing(dict.fromkeys(term.random[0] for term in terms if term.random))
        raise ValueError(
            f"The random effects of {factors} have {count:,} levels, and beside a smooth they can have "
            f"{_MOST_LEVELS:,}. Absorb the factor, as in y ~ s(x) | g, or give each curve a fixed size, as in "
            "ns(x, df=5), which lifts the limit."
        )
