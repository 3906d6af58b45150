"""The units of dates and durations, which the caller's code may count in."""

import numpy as np

_FRACTIONS = "ms", "us", "ns"


def unit_of(values: np.ndarray) -> str:
    """The unit in which a pandas Series would hold the values. It has none longer than a second."""
    unit = np.datetime_data(values.dtype)[0]
    return unit if unit in _FRACTIONS else "s"


def in_unit(values: np.ndarray, unit: str) -> np.ndarray:
    """The values in another unit, rounded down. One that is out of its range wraps around."""
    return values.astype(f"{values.dtype.kind}8[{unit}]")
