"""The compiled module of random effects, which loads only when they are used."""

from importlib import import_module
from typing import TYPE_CHECKING

from glmfast._native import LEVEL

if TYPE_CHECKING:
    from glmfast._native import mixed as kernel
else:
    kernel = import_module(f"glmfast._native.mixed_{LEVEL}")

__all__ = ["kernel"]
