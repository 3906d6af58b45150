"""Families by name."""

from __future__ import annotations

from glmfast import families
from glmfast.families.base import Family, as_family
from glmfast.several.families import Beta, Multinomial, Ordinal

_NEED_ARGUMENTS = "Family", "Quasi", "Weibull"
_PLAIN = (getattr(families, name) for name in families.__all__ if name not in _NEED_ARGUMENTS)
_BY_NAME = {kind.__name__.lower(): kind for kind in (*_PLAIN, Beta, Multinomial, Ordinal)}


def family_class(name: str) -> type[Family]:
    """The class that a name stands for, whatever its case and separators, as in "Inverse.Gaussian"."""
    if (key := "".join(filter(str.isalnum, name)).lower()) not in _BY_NAME:
        raise ValueError(f"family must be a glmfast family or one of {', '.join(_BY_NAME)}; not {name!r}.")
    return _BY_NAME[key]


def family_of(family: object) -> Family:
    """Check a ``family`` argument. A name stands for that family with all its defaults."""
    return family_class(family)() if isinstance(family, str) else as_family(family)
