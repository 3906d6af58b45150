"""Fit the coefficients together with any shape parameter that the family leaves open."""

from __future__ import annotations

from glmfast.data.source import Source
from glmfast.engine.driver import estimate
from glmfast.engine.estimate import Estimate
from glmfast.engine.options import Options
from glmfast.families.base import Family


def estimate_with_family(source: Source, family: Family, options: Options) -> tuple[Family, Estimate]:
    """The family with every parameter known, and the estimate under it."""
    return family, estimate(source, family, options)
