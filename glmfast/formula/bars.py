"""Cut the terms with a bar out of a right-hand side: ``(1 + x | g)`` and ``(x || g)``, and a last part ``| a + b``."""

from __future__ import annotations

import re
from typing import NamedTuple


class Bar(NamedTuple):
    """The text of one grouping term."""

    factors: str
    slopes: str | None = None  # None for absorbed effects
    correlated: bool = True


def _split(text: str, symbol: str) -> list[str]:
    """At each occurrence of a symbol outside all brackets."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(r"[(\[{}\])+|-]", text):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] == symbol and not depth:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def _bars(factors: str, slopes: str | None = None, correlated: bool = True) -> list[Bar]:
    """One for each summand, so that they keep the order in which they were written. fixest's a^b is a:b."""
    if not all(part.strip() for part in _split(factors, "+")) or (slopes is not None and not slopes.strip()):
        raise ValueError("A '|' needs terms before it and factors after it, as in 'y ~ x | firm' or '(1 | school)'.")
    return [Bar(re.sub(r"\^(?!\s*\d)", ":", part), slopes, correlated) for part in _split(factors, "+")]


def split_bars(right: str) -> tuple[str, list[Bar]]:
    """The ordinary terms, and then the random and the absorbed ones. Quoted text must be masked."""
    if "|" not in right:
        return right, []
    ordinary, *absorbed = _split(right, "|")
    if len(absorbed) > 1 or not ordinary.strip():
        raise ValueError(
            "Outside brackets a formula has one '|', between its terms and the factors to absorb, as in "
            "'y ~ x | firm + year' or 'y ~ 1 | firm'. For a logical or, write I(a | b)."
        )
    kept, bars = list[str](), list[Bar]()
    for summand in _split(ordinary, "+"):
        first, *removed = _split(summand, "-")
        match = re.fullmatch(r"\s*\((.*)\)\s*", first, re.DOTALL)
        parts = _split(match[1], "|") if match else []
        if match and (len(parts) == 2 or (len(parts) == 3 and not parts[1])):
            bars += _bars(parts[-1], parts[0], correlated=len(parts) == 2)
            if removed:  # from the terms before it
                kept.append("-".join([kept.pop() if kept else "1", *removed]))
        else:
            kept.append(summand)
    return "+".join(kept) or "1", bars + [bar for factors in absorbed for bar in _bars(factors)]
