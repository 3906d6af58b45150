"""The valid range of the linear predictor, from a link's domain and a family's."""

from functools import lru_cache
from math import copysign, inf, isinf, isnan
from typing import NamedTuple

import numpy as np

from glmfast.base.interval import Interval
from glmfast.links import Link

_LARGEST_MEAN = 1e300  # leaves room to add some up


class ValidRange(NamedTuple):
    """The means that a link and a family both allow, and the predictors that give them."""

    means: Interval
    predictors: Interval
    increasing: bool
    inside: float  # some valid predictor
    # The finite means that are reached only as eta goes to infinity, else -inf and inf. A response at or past one
    # of them can be separated.
    y_lower: float
    y_upper: float
    unit: float  # 1 where eta has no units, as under the log; 0 where it scales with y
    share: float  # of |eta|, which with `unit` makes the scale on which a change in eta is judged
    finite: Interval  # the predictors whose means do not overflow

    @property
    def separable(self) -> bool:
        return self.y_lower > -inf or self.y_upper < inf

    def distance(self, eta: np.ndarray | float) -> np.ndarray:
        """How far inside the valid range each predictor is."""
        return np.minimum(eta - self.predictors.lower, self.predictors.upper - eta)


def point_inside(interval: Interval, scale: float = 1.0) -> float:
    """The middle of a bounded interval, or a point `scale` away from its one end."""
    lower, upper = interval
    if isinf(lower):
        return 0.0 if isinf(upper) else upper - scale
    return lower + scale if isinf(upper) else (lower + upper) / 2


def typical_mean(means: Interval, mean: float, size: float) -> float:
    """The mean response if that is a valid mean, else a valid mean of about its size."""
    return mean if means.lower < mean < means.upper else point_inside(means, size or 1.0)


def find_range(link: Link, mean_domain: Interval) -> ValidRange | None:
    """None if the link gives no mean in `mean_domain`."""
    link_means, link_predictors = Interval(*map(float, link.mean_domain)), Interval(*map(float, link.predictor_domain))
    means = Interval(max(link_means.lower, mean_domain[0]), min(link_means.upper, mean_domain[1]))
    if not means.lower < means.upper:
        return None

    def at(mu: float) -> float:
        with np.errstate(all="ignore"):  # the family's range may end where the link has a pole
            return float(np.ravel(link(np.array([mu])))[0])

    middle = point_inside(means)
    increasing = at(middle) < at(point_inside(Interval(middle, means.upper)))
    limits = link_predictors if increasing else link_predictors[::-1]
    ends = [limit if mean == own else at(mean) for mean, own, limit in zip(means, link_means, limits, strict=True)]
    largest = (at(copysign(_LARGEST_MEAN, mean)) if isinf(mean) else end for mean, end in zip(means, ends, strict=True))
    finite = [end if isnan(eta) else eta for eta, end in zip(largest, ends, strict=True)]
    unitless = link_means.restricted and not link_predictors.restricted
    # Where tails are exponential, a change of 1 matters about as much anywhere.
    quick_tails = unitless and not abs(at(means.lower + 1e-8 * (middle - means.lower))) > 1e3
    return ValidRange(
        means,
        Interval(*sorted(ends)),
        increasing,
        at(middle),
        means.lower if isinf(ends[0]) else -inf,
        means.upper if isinf(ends[1]) else inf,
        float(unitless),
        1 / 32 if quick_tails else 1.0,
        Interval(*sorted(finite)),
    )


find_compiled_range = lru_cache(maxsize=256)(find_range)
