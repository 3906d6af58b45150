"""Estimate a family's open shape parameter together with the penalties."""

from __future__ import annotations

from math import inf

import numpy as np

from glmfast._native.enums import Want
from glmfast.data.source import Source
from glmfast.engine import outer
from glmfast.engine.climb import Summit
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.families.parameters import Estimated
from glmfast.smooth.search import Point, Search

_TIE = 1e-4  # of the criterion: a peak no higher than this above the end of the range is that end
_ROUGH_TOL = 1e-4


def search_with_shape(search: Search, family: ShapedFamily) -> tuple[ShapedFamily, Summit[Point], str | None]:
    """The family with its shape estimated, the peak of the criterion, and why the estimate is none if it is not.

    The search starts from the likeliest shape under the first penalties, which a scan of its whole range finds.
    """
    problem = search.problem

    def refit(_: Source, at_value: Family, __: Options) -> Estimate:
        return search.fit(problem.with_family(at_value), search.first_ridge, Want.EXPECTED)

    rough = search.options._replace(tol=_ROUGH_TOL)
    first, found = outer.estimate_jointly(problem.source, family, rough, outer.Refit(refit, search.predictor))
    shape = outer.declaration(family, problem.tally, found)
    if isinstance(shape, Estimated):
        search.problem = problem.with_family(family.at(shape.value))
        return family.with_estimate(shape), search.summit(search.approach()), None
    # An infinite shape is on a plateau, which shows no way back.
    value = first.parameter if first.parameter < inf else shape.scan[-2]
    search.problem = problem.with_family(family.at(value))
    position, search.shape = np.append(search.approach(), shape.position(value)), shape
    summit = search.summit(position)
    information = float(summit.found.information[-1, -1])
    if information < 1:  # so poorly determined that it may belong at the end of its range
        position = np.append(summit.position[:-1], shape.position(shape.upper.value))
        if (at_end := search.exact(position)).value >= summit.found.value - _TIE:
            summit = summit._replace(position=position, found=at_end, settled=True)
    drift = summit.found.shape_move if family.dispersion_in_deviance else None
    peak = outer.Peak(float(summit.position[-1]), outer.Slope(0.0, information, drift), True, None)
    estimated, failure = outer.reported(shape, peak, family.parameter_name)
    return family.with_estimate(estimated), summit, failure
