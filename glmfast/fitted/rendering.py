"""A summary as text, HTML, LaTeX or a data frame."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Mapping, Sequence
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from glmfast.base.errors import require

Line = tuple[str, str]  # a label and its text
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Significance: " + "  ".join(f"{stars} {level}" for level, stars in _STARS)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def aligned(values: np.ndarray, digits: int) -> list[str]:
    """Numbers with aligned decimal points, or in scientific notation when their sizes are too far apart."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    decimals = max(0, digits - 1 - int(np.floor(np.log10(sizes.min())))) if len(sizes) else 0
    plain = not len(sizes) or (decimals <= 8 and sizes.max() * 10.0**decimals < 1e11)
    return [
        "NaN" if isnan(value) else f"{value:.{decimals}f}" if plain else f"{value:.{digits - 1}e}" for value in values
    ]


def statistic_text(value: float) -> str:
    return "NaN" if isnan(value) else f"{value:.2f}" if abs(value) < 1e6 else f"{value:.2e}"


def p_text(value: float) -> str:
    return "NaN" if isnan(value) else "<2e-16" if value < 2e-16 else f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}"


def figure_text(value: float) -> str:
    return f"{value:,.2f}" if 10 <= abs(value) < 1e12 else "NaN" if isnan(value) else f"{value:.4g}"


class Column(NamedTuple):
    """One column of a summary's table."""

    cells: Sequence[str]
    values: np.ndarray | None = None  # at full precision; None for a column that is only shown


def stars_of(p_values: np.ndarray) -> Column:
    return Column([next((stars for level, stars in _STARS if value < level), "") for value in p_values])


def _text_lines(table: list[list[str]], sides: Sequence[str]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in table]


class Summary:
    """A fit's coefficients and figures. Print it, show it in a notebook, or convert it."""

    def __init__(
        self,
        heading: list[Line],
        names: Sequence[str],
        columns: dict[str, Column],
        figures: list[Line],
        notes: Sequence[str],
        sections: Mapping[int, str] = {},  # a title to go above the coefficient at each of these places
        variances: list[list[str]] | None = None,
    ) -> None:
        self._variances = variances or []
        self._sections = sections
        self._heading, self._names, self._figures, self._notes = heading, names, figures, notes
        self._cells = {title: column.cells for title, column in columns.items()}
        self._values = {title: column.values for title, column in columns.items() if column.values is not None}

    def _table(self) -> list[list[str]]:
        body = list(map(list, zip(self._names, *self._cells.values(), strict=True)))
        for place in sorted(self._sections, reverse=True):
            body.insert(place, [self._sections[place], *[""] * len(self._cells)])
        return [["", *self._cells], *body]

    def __str__(self) -> str:
        width = max(len(label) for label, _ in self._heading + self._figures) + 2
        table = self._table()
        body = _text_lines(table, ["<" if not title else ">" for title in table[0]])
        if any(self._cells.get("", ())):
            body += ["---", _LEGEND]
        heading, figures = (
            [f"{label + ':':<{width}}{text}" for label, text in part] for part in (self._heading, self._figures)
        )
        notes = [[textwrap.fill(f"Note: {note}", 100)] for note in self._notes]
        return "\n\n".join(
            "\n".join(part) for part in (heading, _text_lines(self._variances, "<><>><"), body, figures, *notes) if part
        )

    __repr__ = __str__

    def to_html(self) -> str:
        """The summary as HTML tables."""

        def row(cells: Sequence[str], sides: Sequence[str], tag: str = "td") -> str:
            tags = ["th"] + [tag] * (len(cells) - 1)
            template = '<{0} style="text-align:{1};padding:0.1em 0.6em">{2}</{0}>'
            return f"<tr>{''.join(map(template.format, tags, sides, map(html.escape, cells)))}</tr>"

        titles, *body = self._table()
        sides = ["right" if title else "left" for title in titles]
        heading, figures = (
            "".join(row(line, ["left"] * 2) for line in part) for part in (self._heading, self._figures)
        )
        coefficients = (
            f"<thead>{row(titles, sides, 'th')}</thead><tbody>{''.join(row(line, sides) for line in body)}</tbody>"
        )
        if any(self._cells.get("", ())):
            legend = f'<small style="white-space:pre">{_LEGEND}</small>'
            coefficients += f'<tfoot><tr><td colspan="{len(titles)}">{legend}</td></tr></tfoot>'
        variances = "".join(
            row(line, ["left"] + ["right"] * 5, "td" if k else "th") for k, line in enumerate(self._variances)
        )
        tables = filter(None, (heading, variances, coefficients, figures))
        notes = "".join(f"<p><strong>Note:</strong> {html.escape(note)}</p>" for note in self._notes)
        # These classes stop notebooks from reading a dollar sign in a name as mathematics.
        content = "".join(f'<table style="margin-bottom:0.8em">{table}</table>' for table in tables)
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}{notes}</div>'

    _repr_html_ = to_html

    def to_frame(self) -> Any:
        """The table of coefficients as a pandas DataFrame, at full precision."""
        return require("pandas", "formula").DataFrame(self._values, list(self._names), copy=True)

    def to_latex(self) -> str:
        """The table of coefficients as a LaTeX ``tabular``, which needs no packages."""
        titles, *body = (" & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in self._table())
        sides = "l" + "".join("r" if title else "l" for title in self._cells)
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", titles, r"\hline", *body, r"\hline", r"\end{tabular}"]
        return "\n".join(lines)
