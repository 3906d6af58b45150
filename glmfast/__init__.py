"""Fast generalized linear models that never return an impossible mean."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glmfast import links
from glmfast._version import __version__
from glmfast.errors import AliasedWarning, BoundaryWarning, ConvergenceWarning, DomainError, SeparationWarning
from glmfast.families import *  # noqa: F403
from glmfast.families import __all__ as _families
from glmfast.fitting import fit
from glmfast.links import Link
from glmfast.result import Fit
from glmfast.results.model import Model

# Imported on first use, so that fitting arrays loads only NumPy.
_LATER = {
    "ElasticNet": "penalties",
    "Firth": "penalties",
    "Inequality": "penalties",
    "fit_path": "penalties.path",
    "ImproperPosteriorWarning": "bayes",
    "Posterior": "bayes",
    "PriorWarning": "bayes",
    "bayes_fit": "bayes",
    "bayes_glm": "bayes",
    "compare": "comparison",
    "fit_many": "many",
    "glm": "formula.api",
    "load": "saving",
}

if TYPE_CHECKING:
    from glmfast.formula.api import glm as glm
    from glmfast.saving import load as load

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
