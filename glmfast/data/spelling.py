"""Text that differs only in surrounding space or Unicode form is one label."""

import re
import unicodedata
from typing import TypeVar

T = TypeVar("T")

_BLANK = r"[\s\0\u200b\u2060\ufeff]"  # with padding, zero-width spaces and the byte-order mark
_SURROUNDING = re.compile(f"^{_BLANK}+|(?<!{_BLANK}){_BLANK}+$")


def tidy(label: T) -> T | str:
    """A label in its one spelling: composed (NFC), and with no space around it."""
    if not isinstance(label, str):
        return label
    if label.isascii() and label.isprintable():
        return label.strip()
    return unicodedata.normalize("NFC", _SURROUNDING.sub("", label))
