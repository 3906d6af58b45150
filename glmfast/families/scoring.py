"""Responses, means and weights as a user gives them to be scored."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast.base.errors import DomainError
from glmfast.data.alignment import check_order
from glmfast.data.inputs import as_numbers, per_row
from glmfast.families.definition import Definition


def present_rows(family: Definition, y: Any, mu: Any, weights: Any, freq_weights: Any) -> list[np.ndarray]:
    """The four as arrays over the rows of positive weight, once each is known to be in its range."""
    given = {"y": y, "mu": mu, "weights": weights, "freq_weights": freq_weights}
    check_order(given)
    n_rows = as_numbers(y, "y").size
    given |= {key: 1.0 for key in ("weights", "freq_weights") if given[key] is None}
    arrays: dict[str, Any] = {name: per_row(values, n_rows, name) for name, values in given.items()}
    y, mu, weights, counts = arrays.values()
    (lower, upper), present = family.mean_domain, (weights != 0) & (counts != 0)
    for name, valid, wanted in (
        ("weights", (weights >= 0) & (weights < np.inf), "finite weights >= 0"),
        ("freq_weights", (counts >= 0) & (counts < np.inf), "finite freq_weights >= 0"),
        ("y", family.support.contains(y) & np.isfinite(y), family.support.wording),
        ("mu", (lower <= mu) & (mu <= upper), family.mean_domain.describe("mu")),
    ):
        if (bad := present & ~valid).any():
            row = int(bad.argmax())
            raise DomainError(f"The {family.name} family needs {wanted}, but {name}[{row}] = {arrays[name][row]:g}.")
    return list(arrays.values()) if present.all() else [values[present] for values in arrays.values()]
