"""The arguments that every way of fitting shares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Arguments(NamedTuple):
    """As the user gave them; `glmfast.fit` and `glmfast.glm` say what each means."""

    weights: Any = None
    freq_weights: Any = None
    offset: Any = None
    exposure: Any = None
    threads: int | None = None
    progress: bool | None = None
    tol: float | None = None
    max_iter: int | None = None
    start: Any = None
    intercept: bool = True  # this and the next are for a matrix
    names: Sequence[str] | None = None
    context: Mapping[str, Any] | None = None  # for a formula
    all_levels: bool = False  # whether a factor has no base level, unless a formula picks one
    complete: tuple[str, ...] = ()  # more columns whose missing values drop a row, so that a refit keeps its rows
    absorb: Any = None  # factors beside a matrix
    parts: Mapping[str, Any] = {}  # those of zero= and dispersion= that were given
    categories: bool = False  # whether a response of labels may have any number of them
    ordered: bool = False  # whether thresholds between those take the place of the intercept
    nodes: int | None = None  # this and the next are for random effects
    reml: bool | None = None

    @property
    def per_row(self) -> dict[str, Any]:
        """Those of the weights, frequencies, offset and exposure that were given, by name."""
        if self.weights is self.freq_weights is self.offset is self.exposure is None:
            return {}
        given = {
            "weights": self.weights,
            "freq_weights": self.freq_weights,
            "offset": self.offset,
            "exposure": self.exposure,
        }
        return {name: values for name, values in given.items() if values is not None}

    @property
    def offsets(self) -> tuple[str, ...]:
        """Which of "offset" and "exposure" were given, and so are needed for new rows too."""
        return ("offset",) * (self.offset is not None) + ("exposure",) * (self.exposure is not None)
