"""Fast generalized linear models that never return an impossible mean."""

from glmfast import links
from glmfast._version import __version__
from glmfast.api.bayes import bayes_fit, bayes_glm
from glmfast.api.comparison import compare, publish
from glmfast.api.fit import Fit
from glmfast.api.fitting import fit, glm
from glmfast.api.loading import load
from glmfast.api.many import fit_many
from glmfast.api.model import Model
from glmfast.api.path import fit_path
from glmfast.api.posterior import Posterior
from glmfast.base.errors import (
    AliasedWarning,
    BoundaryWarning,
    ConvergenceWarning,
    DomainError,
    ImproperPosteriorWarning,
    PriorWarning,
    SeparationWarning,
)
from glmfast.families import *  # noqa: F403
from glmfast.families import __all__ as _families
from glmfast.links import Link
from glmfast.penalties.bounds import Inequality
from glmfast.penalties.kinds import ElasticNet, Firth
from glmfast.several.families import Beta, Hurdle, Multinomial, Ordinal, ZeroInflated

__all__ = [
    "AliasedWarning",
    "Beta",
    "BoundaryWarning",
    "ConvergenceWarning",
    "DomainError",
    "ElasticNet",
    "Firth",
    "Fit",
    "Hurdle",
    "ImproperPosteriorWarning",
    "Inequality",
    "Link",
    "Model",
    "Multinomial",
    "Ordinal",
    "Posterior",
    "PriorWarning",
    "SeparationWarning",
    "ZeroInflated",
    "__version__",
    "bayes_fit",
    "bayes_glm",
    "compare",
    "fit",
    "fit_many",
    "fit_path",
    "glm",
    "links",
    "load",
    "publish",
]
__all__ += _families


def __dir__() -> list[str]:
    return sorted(__all__)
