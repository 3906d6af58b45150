"""Text that differs only in surrounding space or Unicode form is one label."""

from __future__ import annotations

import re
import unicodedata
from typing import Any, TypeVar

import numpy as np
import pandas as pd

T = TypeVar("T")

_BLANK = r"[\s\0\u200b\u2060\ufeff]"  # with padding, zero-width spaces and the byte-order mark
_SURROUNDING = re.compile(f"^{_BLANK}+|(?<!{_BLANK}){_BLANK}+$")
_INVISIBLE = re.compile("[\0\xad\u200b-\u200f\u2060\ufeff]")  # padding, soft hyphens, zero-width marks


def tidy(label: T) -> T | str:
    """A label in its one spelling: composed (NFC), and with no space around it."""
    if not isinstance(label, str):
        return label
    if label.isascii() and label.isprintable():
        return label.strip()
    return unicodedata.normalize("NFC", _SURROUNDING.sub("", label))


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
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).split()).casefold()
