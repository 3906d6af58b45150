"""Fast generalized linear models that never return an impossible mean."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glmfast import links
from glmfast._version import __version__
from glmfast.base.errors import AliasedWarning, BoundaryWarning, ConvergenceWarning, DomainError, SeparationWarning
from glmfast.families import *  # noqa: F403
from glmfast.families import __all__ as _families
from glmfast.fitting import fit
from glmfast.links import Link
from glmfast.result import Fit
from glmfast.results.model import Model

# Imported on first use, so that fitting arrays loads only NumPy.
_LATER = {
    "glm": "formula.api",
    "load": "saving.reader",
    "compare": "comparison",
    "fit_many": "many",
    "fit_path": "penalties.path",
    **dict.fromkeys(("ElasticNet", "Firth", "Inequality"), "penalties"),
    **dict.fromkeys(("bayes_fit", "bayes_glm", "Posterior", "ImproperPosteriorWarning", "PriorWarning"), "bayes"),
}

if TYPE_CHECKING:
    from glmfast.bayes import ImproperPosteriorWarning as ImproperPosteriorWarning
    from glmfast.bayes import Posterior as Posterior
    from glmfast.bayes import PriorWarning as PriorWarning
    from glmfast.bayes import bayes_fit as bayes_fit
    from glmfast.bayes import bayes_glm as bayes_glm
    from glmfast.comparison import compare as compare
    from glmfast.formula.api import glm as glm
    from glmfast.many import fit_many as fit_many
    from glmfast.penalties import ElasticNet as ElasticNet
    from glmfast.penalties import Firth as Firth
    from glmfast.penalties import Inequality as Inequality
    from glmfast.penalties.path import fit_path as fit_path
    from glmfast.saving.reader import load as load

__all__ = [
    "AliasedWarning",
    "BoundaryWarning",
    "ConvergenceWarning",
    "DomainError",
    "Fit",
    "Link",
    "Model",
    "SeparationWarning",
    "__version__",
    "fit",
    "links",
]
__all__ += _families


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'glmfast' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"glmfast.{_LATER[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, *_LATER])
