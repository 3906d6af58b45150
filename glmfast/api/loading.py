"""Open a saved model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from glmfast.api.facade import Facade
from glmfast.api.fit import Fit
from glmfast.api.model import Model
from glmfast.families.base import Family
from glmfast.fitted.record import Fitted


def load(
    path: str | os.PathLike[str], *, functions: Mapping[str, Any] | None = None, family: Family | None = None
) -> Any:
    """Read a model that ``save`` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        Your own functions that the formula calls, under the names that it uses.
    family : Family, optional
        The family of the fit, if it or its link is your own.

    Returns
    -------
    Fit or Model
        With the same predictions, intervals for the mean and summary, except that CR2 intervals for anything but a
        coefficient are conservative. A fit has no training rows, so it has no residuals or refits.

    Raises
    ------
    ValueError
        If the file is damaged or from a newer release, or needs a function that was not passed.
    """
    if not isinstance(functions, Mapping | None):
        raise TypeError("functions must be a dict from the names in the formula to functions, such as {'f': f}.")
    from glmfast.saving.reader import read

    record = read(path, functions or {}, family)
    if isinstance(record, Fitted):
        return Fit(record)
    model = Model.__new__(Model)  # its own constructor takes coefficients, and would make a new encoder
    Facade.__init__(model, record)
    return model
