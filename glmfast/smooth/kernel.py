"""The compiled module of smooths, which loads only when they are used."""

from typing import TYPE_CHECKING

from glmfast._native import load

if TYPE_CHECKING:
    from glmfast._native import smooth as kernel
else:
    kernel = load("smooth")

__all__ = ["kernel"]
