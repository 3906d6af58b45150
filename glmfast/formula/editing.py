"""Adding terms to the text of a formula and removing them, so that the rest stays as its author wrote it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from glmfast.base.errors import listing
from glmfast.formula.parsing import _in_code, parse_terms, split_formula
from glmfast.formula.recipe import Recipe
from glmfast.formula.syntax import mask, unmask

_DEPTH = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
_R_PREFIX = re.compile(r"\s*(\.?\s*~)?\s*(\.\s*(?=[-+]|$))?")  # the ". ~ ." with which R's changes start


class Summand(NamedTuple):
    """A part of a formula between signs that no bracket encloses."""

    sign: str
    text: str


def _split(text: str, marks: str) -> Iterator[Summand]:
    masked, quoted = mask(text)
    depth, start, sign = 0, 0, "+"
    for place, character in enumerate(masked + marks[0]):
        depth += _DEPTH.get(character, 0)
        if character in marks and (depth == 0 or place == len(masked)):
            if part := masked[start:place].strip():
                yield Summand(sign, unmask(part, quoted))
            start, sign = place + 1, character


def summands(text: str) -> list[Summand]:
    """The parts of a change such as ``"- a + b"``, which may also be written as in R: ``". ~ . - a + b"``."""
    if not isinstance(text, str):
        raise TypeError(f"Terms must be text such as '- a + b', not {type(text).__name__}.")
    prefix = _R_PREFIX.match(text)
    assert prefix is not None
    parts = list(_split(text[prefix.end() :], "+-"))
    replaces = prefix[1] and not prefix[2]
    if not parts or replaces or any(len(list(_split(part.text, "~|"))) > 1 for part in parts):
        raise ValueError(f"Write terms to add or remove, as in '- a + b', not {text!r}. For a new formula, call glm.")
    return parts


def _is_random(text: str) -> bool:
    return text.startswith("(") and len(list(_split(text[1:-1], "|"))) > 1


def _joined(parts: list[Summand]) -> str:
    return " ".join(f"{sign} {text}" for sign, text in parts).removeprefix("+ ") or "1"


def _terms(response: str, parts: list[Summand]) -> set[frozenset[str]]:
    parsed = parse_terms(f"{response} ~ {_joined([part for part in parts if not _is_random(part.text)])}")
    products = {frozenset(parsed.atoms[k].text for k in term) for term in parsed.terms}
    return products | ({frozenset()} if parsed.intercept else set())


def _written_out(recipe: Recipe) -> list[Summand]:
    """The terms one by one, since a dot would take in any column that the table has gained."""
    parsed = recipe.parsed
    products = ([parsed.atoms[k] for k in term] for term in parsed.terms)
    texts = [":".join(map(_in_code, atoms)) for atoms in products if not any(atom.is_random for atom in atoms)]
    return [Summand("+", text) for text in ["0"] * (not parsed.intercept) + texts + list(map(repr, parsed.offsets))]


def _without(parts: list[Summand], text: str) -> list[Summand]:
    return [part for part in parts if part.sign == "-" or "".join(part.text.split()) != "".join(text.split())]


def edited(recipe: Recipe, labels: tuple[str, ...], change: str) -> str:
    """The formula of a recipe after a change. An atom may be removed by its label, such as ``cut(age)``."""
    assert recipe.formula is not None
    response, right = (part.text for part in _split(recipe.formula, "~"))
    ordinary, *bars = (list(_split(part.text, "+-")) for part in _split(right, "|"))
    absorbed = bars[0] if bars else []
    if "." in split_formula(recipe.formula).words:
        ordinary = _written_out(recipe) + [part for part in ordinary if _is_random(part.text)]
    spelt = {label: _in_code(atom) for label, atom in zip(labels, recipe.parsed.atoms, strict=True)}
    for part in summands(change):
        if part.sign == "+":
            ordinary.append(part)
            continue
        text = ":".join(spelt.get(atom.text, atom.text) for atom in _split(part.text, ":"))
        before, ordinary, absorbed = len(ordinary + absorbed), _without(ordinary, text), _without(absorbed, text)
        subtracted = [*ordinary, Summand("-", text)]
        may_remain = not _is_random(text) and not text.startswith("offset(")
        if may_remain and _terms(response, [Summand("+", "1"), *subtracted]) != _terms(response, ordinary):
            ordinary = subtracted
        elif len(ordinary + absorbed) == before:
            raise ValueError(f"The formula has no term {part.text}; it has {listing(part.text for part in ordinary)}.")
    return f"{response} ~ {_joined(ordinary)}" + (f" | {_joined(absorbed)}" if absorbed else "")
