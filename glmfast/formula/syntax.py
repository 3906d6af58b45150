"""The Python inside an atom, with quoted names and R's spellings, as a tree and back as text.

It is parsed here because formulaic reads ``^`` with the precedence of XOR, and loses its way in strings with brackets.
"""

from __future__ import annotations

import ast
import keyword
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

_QUOTED = re.compile(r"""`[^`]+`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_MASK = re.compile(r"_quoted(\d+)_")
_DOTTED_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)*")
# Python's reserved words that make good column names and can mean nothing else in an atom.
_RESERVED = re.compile(r"\b(?:class|yield|return|lambda(?![\w\s,]*:)|global|pass|break|def|del|from|import|raise)\b")


def called(node: Any) -> str | None:
    """The dotted name of the function that a node calls on at least one argument, if it is such a call."""
    return vars(node.func)["path"] if isinstance(node, ast.Call) and node.args else None


def spelt(node: Any) -> str:
    """An argument as a formula would have it."""
    return f"`{node.path}`" if node.path and not _DOTTED_NAME.fullmatch(node.path) else node.key


def read_python(text: str) -> tuple[ast.expr, list[str]]:
    """The tree of an expression, with numbered stand-ins for the names that Python could not read."""
    masked, quoted = mask(text)

    def stand_in(match: re.Match[str]) -> str:
        quoted.append(f"`{match[0]}`")
        return f"_quoted{len(quoted) - 1}_"

    def readable(match: re.Match[str]) -> str:
        # A lone keyword is Python's own, as in "a in b". Within a dotted name, as in is.male, it cannot be.
        fine = keyword.iskeyword(match[0]) or all(map(_is_identifier, match[0].split(".")))
        return match[0] if fine else stand_in(match)

    code = _DOTTED_NAME.sub(readable, _RESERVED.sub(stand_in, masked)).replace("^", "**")
    code = _MASK.sub(lambda match: match[0] if quoted[int(match[1])][0] == "`" else quoted[int(match[1])], code)
    try:
        return ast.parse(f"({code})", mode="eval").body, [name[1:-1] for name in quoted]
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise unreadable(text, getattr(error, "msg", "it is nested too deeply")) from None


def _is_identifier(name: str) -> bool:
    """Whether Python reads a name as it stands. It would turn the micro sign into a Greek mu, for one."""
    return name.isidentifier() and not keyword.iskeyword(name) and unicodedata.is_normalized("NFKC", name)


def unparse(tree: ast.AST, names: Sequence[str]) -> str:
    """The text of a tree from `read_python`."""
    spelt = [name if _is_identifier(name) else f"`{name}`" for name in names]
    return unmask(ast.unparse(tree), spelt)


def annotate(node: Any, names: Sequence[str]) -> Any:
    """Give each node its text and its dotted name, and turn Q("a b") into that name."""
    key = unparse(node, names) if names or not isinstance(node, ast.Name) else node.id
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            node = ast.Name(name)
    for field, child in ast.iter_fields(node):
        if isinstance(child, list):
            setattr(node, field, [annotate(each, names) if isinstance(each, ast.AST) else each for each in child])
        elif isinstance(child, ast.expr):
            setattr(node, field, annotate(child, names))
    if isinstance(node, ast.expr):
        path = None
        if isinstance(node, ast.Name):
            path = unmask(node.id, names) if names else node.id
        elif isinstance(node, ast.Attribute) and (stem := vars(node.value)["path"]):
            path = f"{stem}.{unmask(node.attr, names)}"
        vars(node).update(key=path or key, path=path)
    return node


def mask(text: str) -> tuple[str, list[str]]:
    """The text with a numbered stand-in for each string and each name in backticks, and what they stand for."""
    quoted: list[str] = []

    def hide(match: re.Match[str]) -> str:
        quoted.append(match[0])
        return f"_quoted{len(quoted) - 1}_"

    if _MASK.search(text):
        raise unreadable(text, "names of the form _quoted0_ are reserved")
    return _QUOTED.sub(hide, text), quoted


def unmask(text: str, quoted: Sequence[str]) -> str:
    """Undo `mask`."""
    return _MASK.sub(lambda match: quoted[int(match[1])], text)


def unreadable(text: str, cause: object) -> ValueError:
    """The error for text that is no formula."""
    reason = str(cause).partition("\n")[0].rstrip(".")
    if reason.startswith("Missing operator"):
        reason = "an operator is missing between two terms"
    return ValueError(
        f"Cannot read {text!r}: {reason}. Arithmetic and comparisons go inside I(), and a name with spaces or symbols "
        "between backticks: `a b`."
    )
