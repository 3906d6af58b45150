"""Responses, means and weights as a user gives them to be scored."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmfast.base.errors import DomainError
from glmfast.data.alignment import check_order
from glmfast.data.inputs import as_numbers, per_row
from glmfast.families.definition import Definition


def present_rows(family: Definition, y: Any, mu: Any, weights: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three as arrays over the rows of positive weight, once each is known to be in its range."""
    check_order({"y": y, "mu": mu, "weights": weights})
    n_rows = as_numbers(y, "y").size
    given = {"y": y, "mu": mu, "weights": 1.0 if weights is None else weights}
    arrays: dict[str, Any] = {name: per_row(values, n_rows, name) for name, values in given.items()}
    y, mu, weights = arrays.values()
    (lower, upper), present = family.mean_domain, weights != 0
    for name, valid, wanted in (
        ("weights", (weights >= 0) & (weights < np.inf), "finite weights >= 0"),
        ("y", family.support.contains(y) & np.isfinite(y), family.support.wording),
        ("mu", (lower <= mu) & (mu <= upper), family.mean_domain.describe("mu")),
    ):
        if (bad := present & ~valid).any():
            row = int(bad.argmax())
            raise DomainError(f"The {family.name} family needs {wanted}, but {name}[{row}] = {arrays[name][row]:g}.")
    return (y, mu, weights) if present.all() else (y[present], mu[present], weights[present])
