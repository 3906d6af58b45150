"""Fit the coefficients together with any shape parameter that the family leaves open."""

from __future__ import annotations

import numpy as np

from glmfast._native.enums import Want
from glmfast.data.source import Source
from glmfast.engine.driver import estimate
from glmfast.engine.estimate import Covariance, Estimate
from glmfast.engine.options import Options
from glmfast.engine.sums import Request, sweep
from glmfast.families.base import Family
from glmfast.families.checks import checked_tally
from glmfast.families.compiled import ShapedFamily


def _with_observed_information(source: Source, family: Family, options: Options, found: Estimate) -> Estimate:
    basis = found.basis
    information = sweep(source, basis, family, Request(found.coef, Want.OBSERVED)).information
    if options.ridge is not None:
        information = information + basis.matrix().T @ options.ridge.matrix @ basis.matrix()
    try:
        root = np.linalg.inv(np.linalg.cholesky(information))
    except np.linalg.LinAlgError:
        root = np.full_like(information, np.nan)
        if found.edge is None and options.constraints is None:
            failure = (
                "the likelihood does not curve down in every direction here. Check that it is smooth, or give a start"
            )
            found = found._replace(failure=found.failure or failure)
    return found._replace(covariance=Covariance(basis, root.T @ root))


def estimate_with_family(source: Source, family: Family, options: Options) -> tuple[Family, Estimate]:
    """The family with every parameter known, and the estimate under it."""
    family = family.vetted(source).as_given()
    if isinstance(family, ShapedFamily) and family.free:
        from glmfast.engine.outer import estimate_jointly

        return estimate_jointly(source, family, options)
    if options.start is None and (pilot := family.pilot):
        checked_tally(source, family)  # so that an error names the right family
        options = options._replace(start=estimate(source, pilot, options).params, warm=True)
    found = estimate(source, family, options)
    if family.observed_information and found.separation is None:
        found = _with_observed_information(source, family, options, found)
    return family, found
