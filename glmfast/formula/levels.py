"""The levels of a factor: finding them, ordering them, doubting them, and matching new labels to them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from glmfast.base.errors import listing, warn
from glmfast.data.spelling import tidy
from glmfast.formula.columns import Column, Kind, Label
from glmfast.formula.spelling import folded
from glmfast.formula.tables import TableRows

Unseen = Literal["raise", "base", "warn"] | None  # None raises too, for a call that has no such argument

# Numbers as people type them: 1,5  1 234.5  (12)  5%  $3  <0.01  1e-3, with a hyphen or a true minus sign.
_NUMBER = re.compile(r"\s*['(<>]?[-+\u2212]?[$€£¥]?\s?[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?\s?[%$€£)-]?\s*")
_INTEGER = re.compile(r"[-+]?\d{1,30}")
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
        """The labels in use, tidied: as declared, or else sorted, whole numbers as numbers even if they are text."""
        if self.declared:
            declared = list(map(tidy, self.declared))
            used = {tidied for label, tidied in zip(self.declared, declared, strict=True) if label in self.used}
            return tuple(dict.fromkeys([label for label in declared if label in used]))
        used = set(map(tidy, self.used))
        labels: list[Any] = sorted(used, key=lambda label: (isinstance(label, str), label))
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


def doubt_levels(levels: Sequence[Label], name: str, wrapped: bool, in_formula: bool = True) -> None:
    """Warn of levels that look like slips of the keyboard, or like missing values."""
    spellings: dict[str, list[str]] = {}
    for level in levels:
        if isinstance(level, str):
            spellings.setdefault(folded(level), []).append(level)
    if twins := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        warn(
            f"{name} has levels that differ only in case, inner spaces or look-alike characters: {listing(twins, 3)}. "
            "They are fitted apart. Clean the column if they are the same, or "
            f"{'list them in C(..., levels=[...])' if in_formula else 'rename one'} if they are not."
        )
    if not wrapped and (marks := sorted(_MISSING_MARKS.intersection(spellings))):
        keep = f"write C({name})" if in_formula else "make the column categorical"
        warn(
            f"{name} has the level {spellings[marks[0]][0]!r}, which looks like a missing value and is fitted as a "
            f"level. Drop those rows, or {keep} to keep it."
        )


def match_labels(labels: Sequence[Any], levels: Sequence[Label]) -> list[int]:
    """The level of each label, or -1.

    An equal level comes first, so that levels listed as both "a" and "a " stay apart. Failing that, "a " matches "a",
    and the number 3 matches the text "3", where that can mean only one level.
    """
    positions = {level: position for position, level in enumerate(levels)}
    found = [positions.get(label, -1) for label in labels]
    if -1 not in found:
        return found
    by_spelling = _unambiguous((tidy(level), position) for level, position in positions.items()) | positions
    numbers = ((isinstance(level, str), _as_number(level), position) for level, position in positions.items())
    by_number = _unambiguous(((is_text, number), at) for is_text, number, at in numbers if number is not None)
    for code, label in enumerate(map(tidy, labels)):
        if found[code] < 0 and label is not None:
            found[code] = by_spelling.get(label, -1)
            if found[code] < 0 and by_number:
                found[code] = by_number.get((not isinstance(label, str), _as_number(label)), -1)
    return found


def _unambiguous(entries: Iterable[tuple[Hashable, int]]) -> dict[Any, int]:
    """A key that repeats gets -1."""
    positions: dict[Hashable, int] = {}
    for key, position in entries:
        positions[key] = -1 if key in positions else position
    return positions


def level_of_each_code(
    column: Column, levels: Sequence[Label], name: str, rows: TableRows, unseen: Unseen = None
) -> tuple[np.ndarray, list[int]]:
    """Match a column of codes to known levels. Also returns the codes in use that have none, if `unseen` allows any."""
    labels: Any = column.labels
    lookup = np.array(match_labels(labels, levels), np.int32)
    if all(label is None for label, level in zip(labels, lookup.tolist(), strict=True) if level < 0):
        return lookup, []
    codes = [code for code in column.used() if lookup[code] < 0]
    if not codes:
        return lookup, []
    shown, known = listing((repr(labels[code]) for code in codes[:5]), 5, len(codes)), listing(map(repr, levels))
    spelling = {folded(level): level for level in levels if isinstance(level, str)}
    near = next((label for code in codes if folded(str(label := labels[code])) in spelling), None)
    hint = "" if near is None else f" {near!r} differs from {spelling[folded(str(near))]!r} only in case or spaces."
    if unseen in (None, "raise"):
        row = rows.position(int((lookup[column.values] < 0).argmax()))
        advice = " To predict such rows all the same, pass unseen='base'." if unseen else ""
        raise ValueError(
            f"{name} has levels that the fit has not seen: {shown}, first in row {row}.{hint} Its levels are {known}."
            + advice
        )
    if unseen == "warn":
        warn(f"{name} has levels that the fit has not seen, which are taken as the base level: {shown}.{hint}")
    elif hint:
        warn(f"In {name},{hint} It is treated as an unseen level.")
    return lookup, codes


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


def _as_number(label: Any) -> float | None:
    if not isinstance(label, str):
        return label  # type: ignore[no-any-return]
    try:
        return int(label) if _INTEGER.fullmatch(label) else float(label)
    except ValueError:
        return {"true": 1, "false": 0}.get(label.lower())
