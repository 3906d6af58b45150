"""A family in a saved model. One that has the user's code in it is only named, and has to be passed to `load`."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast import families, links
from glmfast.families.base import Estimated, Family, as_family
from glmfast.saving.values import Refusal, from_json, to_json

_RECORDS = {"estimated": Estimated}


def _built_in(name: str) -> Any:
    return getattr(families, name) if name in families.__all__ and name != "Family" else None


def _argument_to_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float | np.number | tuple | list):
        return to_json(tuple(value) if isinstance(value, tuple | list) else value, {})
    return getattr(value, "__name__", type(value).__name__)


def _identity(family: Family) -> dict[str, Any]:
    link = family.link
    return {
        "name": type(family).__name__,
        "link": {"power": link.p} if isinstance(link, links.Power) else link.name,
        "arguments": {key: _argument_to_json(value) for key, value in family.arguments.items()},
    }


def family_to_json(family: Family) -> dict[str, Any]:
    own_code = (
        type(family) is not _built_in(type(family).__name__)
        or family.link.code is None
        or any(map(callable, family.arguments.values()))
    )
    return _identity(family) | {"own_code": own_code, "estimated": to_json(family.estimated, _RECORDS)}


def family_from_json(saved: dict[str, Any], given: Family | None) -> Family:
    estimated = from_json(saved["estimated"], _RECORDS)
    link = saved["link"]
    family: Any
    if given is not None:
        family = as_family(given)
    elif saved["own_code"]:
        raise Refusal(
            f"The model's family, {saved['name']} with the link {link}, has code of your own in it, which a file "
            "does not hold. Pass the family that it was fitted with: load(path, family=...)."
        )
    else:
        arguments = {key: from_json(value, {}) for key, value in saved["arguments"].items()}
        family = _built_in(saved["name"])(
            **arguments, link=link if isinstance(link, str) else links.Power(link["power"])
        )
    if estimated is not None and hasattr(family, "with_estimate"):
        family = family.with_estimate(estimated)
    if given is not None and any(saved[key] != value for key, value in _identity(family).items()):
        raise Refusal(f"The model was fitted with {saved['name']} and the link {link}, which family={given!r} is not.")
    return family  # type: ignore[no-any-return]
