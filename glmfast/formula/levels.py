"""The levels of a factor: finding them, ordering them, doubting them, and matching new labels to them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from glmfast.errors import listing, warn
from glmfast.formula.columns import Column, Kind, Label
from glmfast.formula.tables import Rows

# Numbers as people type them: 1,5  1 234.5  (12)  5%  $3  <0.01  1e-3, with a hyphen or a true minus sign.
_NUMBER = re.compile(r"\s*['(<>]?[-+\u2212]?[$€£¥]?\s?[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?\s?[%$€£)-]?\s*")
_INTEGER = re.compile(r"[-+]?\d{1,30}")
_INVISIBLE = re.compile("[\0\xad\u200b-\u200f\u2060\ufeff]")  # padding, soft hyphens, zero-width marks
_MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
_NO_NUMBER_MARKS = _MISSING_MARKS | {"-", "--", ".", "?", "none", "missing", "unknown"}


class Seen(NamedTuple):
    """The labels found in some rows. Those of several batches merge."""

    kind: Kind
    used: dict[Label, None]
    declared: tuple[Label, ...] = ()  # all the categories, in the order that the column's owner gave them

    @classmethod
    def of(cls, column: Column) -> Seen:
        """Look through a column of codes."""
        labels: Any = column.labels
        declared = tuple(label for label in labels if label is not None) if column.kind == "declared" else ()
        return cls(column.kind, dict.fromkeys([labels[code] for code in column.used()]), declared)

    def merge(self, other: Seen) -> Seen:
        """The labels of both. A declared order stands if one batch's categories hold the other's, in that order."""
        shorter, longer = sorted((self.declared, other.declared), key=len)
        remaining = iter(longer)
        if self.kind == other.kind and all(label in remaining for label in shorter):
            return Seen(self.kind, self.used | other.used, longer)
        return Seen("text" if "text" in (self.kind, other.kind) else "categories", self.used | other.used)

    def levels(self) -> tuple[Label, ...]:
        """The labels in use: as declared, or else sorted, whole numbers as numbers even if they are text."""
        if self.declared:
            return tuple(dict.fromkeys(label for label in self.declared if label in self.used))
        labels: list[Any] = sorted(self.used, key=lambda label: (isinstance(label, str), label))
        if all(isinstance(label, str) and _INTEGER.fullmatch(label) for label in labels):
            labels.sort(key=int)
        return tuple(labels)


def numbers_as_text(labels: Iterable[Any], name: str, advice: str) -> ValueError | None:
    """The error for text that is mostly numbers, which would otherwise get a coefficient for each value."""
    sample = [str(label) for label in islice(labels, 2000) if label is not None]
    numbers = [text for text in sample if _NUMBER.fullmatch(text)]
    if not numbers:
        return None
    strays = [text for text in sample if not _NUMBER.fullmatch(text)]
    if len(numbers) <= sum(text.strip().casefold() not in _NO_NUMBER_MARKS for text in strays):
        return None
    if strays:
        cause = f"because of {listing(map(repr, strays), 3)}. Make such entries missing and convert the column"
    elif odd := [text for text in numbers if _as_number(text) is None]:
        mark = "a decimal comma or a thousands separator" if "," in odd[0] else "a sign or separator"
        cause = f"such as {odd[0]!r}, which has {mark}. Convert the column to numbers"
    else:
        cause = f"such as {numbers[0]!r}. Convert the column to numbers"
    return ValueError(f"Column {name!r} holds numbers as text, {cause}{advice}.")


def refuse_text(column: Column, name: str, use: str, only_if_numeric: bool = False) -> None:
    """Say why a column of labels cannot serve where `use` needs numbers."""
    labels = Seen.of(column).used
    if error := numbers_as_text(labels, name, f": {use} needs them"):
        raise error from None
    if not only_if_numeric:
        raise ValueError(f"{use} needs numbers, but {name!r} holds labels: {listing(map(repr, labels), 3)}.")


def doubt_levels(levels: Sequence[Label], name: str, wrapped: bool) -> None:
    """Warn of levels that look like slips of the keyboard, or like missing values."""
    spellings: dict[str, list[str]] = {}
    for level in levels:
        if isinstance(level, str):
            spellings.setdefault(_folded(level), []).append(level)
    if twins := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        warn(
            f"{name} has levels that differ only in case, spacing or Unicode form: {listing(twins, 3)}. "
            "They are fitted apart. Clean the column if they are the same, or list them in C(..., levels=[...]) if "
            "they are not."
        )
    if not wrapped and (marks := sorted(_MISSING_MARKS.intersection(spellings))):
        warn(
            f"{name} has the level {spellings[marks[0]][0]!r}, which looks like a missing value and is fitted as a "
            f"level. Make it null to drop those rows, or write C({name}) to keep it."
        )


def match_labels(labels: Sequence[Any], levels: Sequence[Label]) -> list[int]:
    """The level of each label, or -1. The number 3 and the text "3" match, where that can mean only one level."""
    positions = {level: position for position, level in enumerate(levels)}
    found = [positions.get(label, -1) for label in labels]
    if -1 in found:
        by_number: dict[tuple[bool, float | None], int] = {}
        for level, position in positions.items():
            if (number := _as_number(level)) is not None:
                key = (isinstance(level, str), number)
                by_number[key] = -1 if key in by_number else position
        if by_number:
            for code, label in enumerate(labels):
                if found[code] < 0 and label is not None:
                    found[code] = by_number.get((not isinstance(label, str), _as_number(label)), -1)
    return found


def level_of_each_code(
    column: Column, levels: Sequence[Label], name: str, rows: Rows, fallback: int | None = None
) -> np.ndarray:
    """Match a column of codes to known levels. Unseen labels get the level `fallback`, or else an error."""
    labels: Any = column.labels
    lookup = np.array(match_labels(labels, levels), np.int32)
    if all(label is None for label, level in zip(labels, lookup.tolist(), strict=True) if level < 0):
        return lookup
    unseen = [code for code in column.used() if lookup[code] < 0]
    if not unseen:
        return lookup
    shown, known = listing((repr(labels[code]) for code in unseen[:5]), 5, len(unseen)), listing(map(repr, levels))
    spelling = {_folded(level): level for level in levels if isinstance(level, str)}
    near = next((label for code in unseen if _folded(str(label := labels[code])) in spelling), None)
    hint = "" if near is None else f" {near!r} differs from {spelling[_folded(str(near))]!r} only in case or spaces."
    if fallback is None:
        row = rows.position(int((lookup[column.values] < 0).argmax()))
        raise ValueError(
            f"{name} has levels that the fit has not seen: {shown}, first in row {row}.{hint} Its levels are {known}. "
            "To predict such rows at the base level, pass unseen='base'."
        )
    if hint:
        warn(f"In {name},{hint} It is treated as the base level.")
    lookup[unseen] = fallback
    return lookup


def relabelled(column: Column, levels: Sequence[Label], name: str) -> Column:
    """Turn numbers into the text levels that they stand for, such as 7 into "07"."""
    labels: Any = column.labels
    if all(_as_number(level) is None for level in levels):
        raise ValueError(
            f"{name} is a factor with the levels {listing(map(repr, levels))}, but it arrives as numbers, "
            f"such as {labels[column.values[0]]!r}. Give its labels."
        )
    found = zip(labels, match_labels(labels, levels), strict=True)
    return column._replace(labels=[levels[level] if level >= 0 else f"{label} (a number)" for label, level in found])


def _folded(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).split()).casefold()


def _as_number(label: Any) -> float | None:
    if not isinstance(label, str):
        return label  # type: ignore[no-any-return]
    try:
        return int(label) if _INTEGER.fullmatch(label) else float(label)
    except ValueError:
        return {"true": 1, "false": 0}.get(label.lower())
