"""Arguments that give values by the names of coefficients or terms."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

from glmfast.base.errors import listing
from glmfast.data.encoder import Encoder


def is_named(given: Any) -> bool:
    """Whether it is a dict, or a pandas object labelled with text. Labels must never be read by position."""
    return isinstance(given, Mapping) or (hasattr(given, "keys") and any(isinstance(key, str) for key in given.keys()))  # noqa: SIM118


def columns_named(encoder: Encoder, name: str, argument: str) -> tuple[int, ...]:
    """The column of a coefficient, or all those of a term."""
    if name in encoder.names:
        return (encoder.names.index(name),)
    if name in encoder.terms:
        return encoder.terms[name]
    raise ValueError(
        f"{argument} names {name!r}, which is not a coefficient or a term. The model has {listing(encoder.names, 12)}."
    )


def number_for(name: str, value: Any, argument: str) -> float:
    if not isinstance(value, Real) and not (getattr(value, "ndim", None) == 0 and value.dtype.kind in "biuf"):
        raise ValueError(f"{argument} must give one number for {name!r}, not {value!r:.60}.")
    return float(value)


def by_column(encoder: Encoder, given: Any, argument: str) -> dict[int, float]:
    """A term's number stands for all its columns, except those that are named themselves."""
    coefficients = set(encoder.names)
    terms_first = sorted(given.items(), key=lambda item: item[0] in coefficients)
    return {
        column: number_for(name, value, argument)
        for name, value in terms_first
        for column in columns_named(encoder, name, argument)
    }
