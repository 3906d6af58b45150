"""The errors and warnings that glmfast raises."""

import os
import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from types import FrameType, ModuleType

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class DomainError(ValueError):
    """A value lies outside the range where a link, a family or a model is defined."""


class ConvergenceWarning(UserWarning):
    """The fit stopped before it reached a maximum."""


class BoundaryWarning(UserWarning):
    """The maximum lies on the edge of the valid range of the linear predictor."""


class SeparationWarning(UserWarning):
    """Some coefficients have no finite estimate."""


class AliasedWarning(UserWarning):
    """Some columns are linear combinations of earlier ones, and were dropped."""


class PriorWarning(UserWarning):
    """The fit is exact, so the default prior alone sets the precision."""


class ImproperPosteriorWarning(UserWarning):
    """The posterior has no finite integral, and the results describe only the mass around its peak."""


def calling_frame() -> tuple[FrameType, int]:
    """The nearest frame outside glmfast, and how many lie between it and this function."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first line outside glmfast, however deep the call is."""
    warnings.warn(message, category, stacklevel=calling_frame()[1] + 1)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra supplies it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which comes with glmfast's '{extra}' extra. "
            f'In the glmfast checkout, run: pip install ".[{extra}]"'
        ) from error


def listing(items: Iterable[object], limit: int = 8, total: int | None = None) -> str:
    """Join the first few items of a sequence for a message, and count the rest."""
    shown = [str(item) for item in items]
    rest = (len(shown) if total is None else total) - len(shown[:limit])
    return ", ".join(shown[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def choose(argument: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value that is not one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
