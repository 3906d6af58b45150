"""Open intervals of the real line: the domains of links and families."""

from math import inf
from typing import NamedTuple

import numpy as np


class Interval(NamedTuple):
    """The numbers strictly between `lower` and `upper`. It unpacks as a pair."""

    lower: float
    upper: float

    def contains(self, values: np.ndarray | float) -> np.ndarray:
        """Whether each value is inside; NaN is not."""
        return np.greater(values, self.lower) & np.less(values, self.upper)

    def describe(self, name: str) -> str:
        """The interval as a condition, such as ``eta > 0``."""
        if self.lower == -inf:
            return f"a finite {name}" if self.upper == inf else f"{name} < {self.upper:g}"
        return f"{name} > {self.lower:g}" if self.upper == inf else f"{self.lower:g} < {name} < {self.upper:g}"

    @property
    def restricted(self) -> bool:
        """Whether either end is finite."""
        return self.lower > -inf or self.upper < inf


REAL = Interval(-inf, inf)
POSITIVE = Interval(0.0, inf)
NEGATIVE = Interval(-inf, 0.0)
UNIT = Interval(0.0, 1.0)
