"""Families by name."""

from __future__ import annotations

from glmfast import families
from glmfast.families.base import Family, as_family

_NEED_A_DEFINITION = "Family", "Quasi", "ZeroInflated", "Hurdle"


def _folded(name: str) -> str:
    """A name without its case and its separators, so that "Inverse.Gaussian" and "inverse_gaussian" are one."""
    return "".join(filter(str.isalnum, name)).lower()


def family_class(name: str) -> type[Family]:
    """The class that a name stands for."""
    known = {each.lower(): each for each in families.__all__ if each not in _NEED_A_DEFINITION}
    if _folded(name) not in known:
        raise ValueError(f"family must be a glmfast family or one of {', '.join(known)}; not {name!r}.")
    return getattr(families, known[_folded(name)])


def family_of(family: object) -> Family:
    """Check a ``family`` argument. A name stands for that family with all its defaults."""
    return family_class(family)() if isinstance(family, str) else as_family(family)
