"""The compiled module of smooths, which loads only when they are used."""

from importlib import import_module
from typing import TYPE_CHECKING

from glmfast._native import LEVEL

if TYPE_CHECKING:
    from glmfast._native import smooth as kernel
else:
    kernel = import_module(f"glmfast._native.smooth_{LEVEL}")

__all__ = ["kernel"]
