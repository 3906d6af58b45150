"""A fit with several predictors, as the code for one predictor can take it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoded
from glmfast.fitted.prediction import Invalid, Scale
from glmfast.fitted.record import Fitted
from glmfast.several.families import Level
from glmfast.several.limits import Limit
from glmfast.several.record import SeveralFitted, common_fields


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OneResponse(Fitted):
    """It has one prediction for each row, and the encoder that reads the rows. It keeps all the coefficients."""

    whole: SeveralFitted  # without its rows
    code: int | None  # of the category whose probability it predicts; None for the mean, or for them all
    labels: tuple[Level, ...] | None = None  # of the values of a response that is read with it

    @classmethod
    def of(cls, fit: SeveralFitted, code: int | None = None) -> OneResponse:
        given: dict[str, Any] = common_fields(fit) | {"encoder": fit.encoder.inner}
        return cls(**given, whole=fit.without_rows(), code=code, labels=fit.encoder.inner.outcomes)

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.whole.levels

    def encode(self, new: Any, offset: Any, exposure: Any, options: Mapping[str, Any]) -> Encoded:
        return self.whole.encode(new, offset, exposure, options)

    def predict(
        self, new: Any, scale: Scale, invalid: Invalid, offset: Any = None, exposure: Any = None, **options: Any
    ) -> Any:
        chosen = {} if self.code is None else {"part": self.whole.levels[self.code]}
        return self.whole.predict(new, scale, invalid, offset, exposure, **options | chosen)

    def row_figures(self, first: int, stop: int, chunk: Chunk) -> tuple[np.ndarray, float]:
        return self.whole.row_figures(first, stop, chunk)

    @property
    def runaways(self) -> np.ndarray:
        """A part that has merely vanished, as inflation can, leaves the effects of the others as they are."""
        lost = super().runaways.copy()
        for part in self.whole.encoder.parts:
            lost[part.columns] &= self.whole.limits.get(part.name) is Limit.SEPARATION
        return lost

    def columns_reading(self, variable: str) -> tuple[int, ...]:
        return self.whole.columns_reading(variable)
