"""The units of dates and durations, which the caller's code may count in."""

import numpy as np

_FRACTIONS = "ms", "us", "ns"


def unit_of(values: np.ndarray) -> str:
    """The unit in which a pandas Series would hold the values. It has none longer than a second."""
    unit = np.datetime_data(values.dtype)[0]
    return unit if unit in _FRACTIONS else "s"


def in_unit(values: np.ndarray, unit: str) -> np.ndarray:
    """The values in another unit, rounded down. One that is out of its range wraps around."""
    kind, own = values.dtype.kind, unit_of(values)
    target = np.dtype(f"{kind}8[{unit}]")
    if not np.can_cast(values.dtype, target):  # a longer unit, which holds every value
        return values.astype(target)
    # By hand, since recent NumPy's own cast raises for the whole array.
    ticks = np.ones(1, f"m8[{own}]") // np.ones(1, f"m8[{unit}]")
    counts = values.astype(f"{kind}8[{own}]").view(np.int64)
    return np.where(np.isnat(values), counts, counts * ticks).view(target)
