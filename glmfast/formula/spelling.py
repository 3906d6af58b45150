"""The spelling of whole columns of labels, and of labels that only look alike."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from glmfast.data.spelling import tidy

_INVISIBLE = re.compile("[\0\xad\u200b-\u200f\u2060\ufeff]")  # padding, soft hyphens, zero-width marks


def tidy_all(values: Any) -> Any:
    """Tidy one label, or each label of an array or a list."""
    if isinstance(values, list | tuple):
        return [tidy(value) for value in values]
    if not isinstance(values, np.ndarray) or values.ndim != 1:
        return tidy(values)
    codes, labels = pd.factorize(values, use_na_sentinel=False)
    return np.array([tidy(label) for label in labels], object)[codes]


def folded(text: str) -> str:
    """A key that is the same for labels that only look alike, as in another case. They stay apart, with a warning."""
    if not (text.isascii() and text.isprintable()):
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return " ".join(text.split()).casefold()
