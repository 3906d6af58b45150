"""What every group of the methods of `Fit` starts from."""

from __future__ import annotations

from typing import Literal

from glmfast.api.facade import Facade
from glmfast.api.model import Model
from glmfast.fitted.record import Fitted

Test = Literal["chi2", "F"] | None
Wald = Literal["z", "t"] | None
Method = Literal["z", "t", "profile"] | None


class FitMethods(Model):
    """A model whose record is that of a fit. Only `Fit`, which joins the groups of methods, is ever made."""

    record: Fitted

    def __init__(self, record: Fitted) -> None:
        Facade.__init__(self, record)
