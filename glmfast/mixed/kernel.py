"""The compiled modules of random effects, which load only when they are used."""

from typing import TYPE_CHECKING

from glmfast._native import load

if TYPE_CHECKING:
    from glmfast._native import mixed as kernel
    from glmfast._native import system as algebra
else:
    kernel, algebra = load("mixed"), load("system")

__all__ = ["algebra", "kernel"]
