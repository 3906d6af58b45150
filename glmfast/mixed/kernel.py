"""The compiled modules of random effects, which load only when they are used."""

from importlib import import_module
from typing import TYPE_CHECKING

from glmfast._native import LEVEL

if TYPE_CHECKING:
    from glmfast._native import mixed as kernel
    from glmfast._native import system as algebra
else:
    kernel, algebra = (import_module(f"glmfast._native.{name}_{LEVEL}") for name in ("mixed", "system"))

__all__ = ["algebra", "kernel"]
