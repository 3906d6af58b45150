"""A family in a saved model. One that has the user's code in it is only named, and has to be passed to `load`."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from glmfast import families, links
from glmfast.families.base import Estimated, Family, as_family
from glmfast.families.compiled import ShapedFamily
from glmfast.saving.schema import PowerLink, SavedFamily
from glmfast.saving.validation import check_type, expect
from glmfast.saving.values import Refusal
from glmfast.several.families import Beta, Dispersed, Hurdle, Multinomial, Ordinal, ZeroInflated

_SEVERAL = {kind.__name__: kind for kind in (Beta, Dispersed, Hurdle, Multinomial, Ordinal, ZeroInflated)}


def _built_in(name: str) -> Any:
    if name in _SEVERAL:
        return _SEVERAL[name]
    return getattr(families, name) if name in families.__all__ and name != "Family" else None


def _plain(argument: Any) -> Any:
    if argument is None or isinstance(argument, str | int | float | np.number):
        return argument
    if isinstance(argument, Family):
        return describe_family(argument)
    if isinstance(argument, tuple | list):
        return tuple(argument)
    return getattr(argument, "__name__", type(argument).__name__)


def describe_family(family: Family) -> SavedFamily:
    """What a file holds of a family."""
    name, link, found = type(family).__name__, family.link, family.estimated
    own_code = type(family) is not _built_in(name) or link.code is None or any(map(callable, family.arguments.values()))
    saved: SavedFamily = {
        "name": name,
        "link": PowerLink(power=link.p) if isinstance(link, links.Power) else link.name,
        "arguments": {key: _plain(value) for key, value in family.arguments.items()},
        "own_code": own_code,
        "estimated": None,
    }
    if found is not None:
        saved["estimated"] = {"value": found.value, "se": found.se, "note": found.note, "drift": found.drift}
    return saved


def restore_family(saved: SavedFamily, given: Family | None) -> Family:
    """The family that a valid file describes. `given` is the caller's, which must be the same."""
    link, found = saved["link"], saved["estimated"]
    if given is not None:
        family = as_family(given)
    elif saved["own_code"]:
        raise Refusal(
            f"The model's family, {saved['name']} with the link {link}, has code of your own in it, which a file "
            "does not hold. Pass the family that it was fitted with: load(path, family=...)."
        )
    elif "family" in saved["arguments"]:
        check_type(saved["arguments"]["family"], SavedFamily, "family.arguments.family")
        expect(kind := _SEVERAL.get(saved["name"]), "family.name")
        family = cast(Any, kind)(restore_family(saved["arguments"]["family"], None))
    else:
        expect(kind := _built_in(saved["name"]), "family.name")
        family = kind(**saved["arguments"], link=link if isinstance(link, str) else links.Power(link["power"]))
    if found is not None and isinstance(family, ShapedFamily):
        family = family.with_estimate(Estimated(found["value"], found["se"], found["note"], found["drift"]))
    own = describe_family(family)
    same = (own["name"], own["link"], own["arguments"]) == (saved["name"], link, saved["arguments"])
    if given is not None and not same:
        raise Refusal(f"The model was fitted with {saved['name']} and the link {link}, which family={given!r} is not.")
    expect(same and (found is None) == (family.estimated is None), "family")
    return family
