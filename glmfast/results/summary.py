"""The summary of a fit, as text, HTML, LaTeX or a data frame."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable, Sequence
from math import isfinite, isnan
from typing import Any

import numpy as np

from glmfast.base.errors import require
from glmfast.data.arrays import ArrayEncoder
from glmfast.families.compiled import ShapedFamily
from glmfast.families.discrete import Binomial, NegativeBinomial, Poisson
from glmfast.results.estimates import Estimates
from glmfast.results.findings import findings

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Significance: " + "  ".join(f"{stars} {level}" for level, stars in _STARS)
_INPUTS = {"weights": "Weights", "freq_weights": "Frequencies", "offset": "Offset", "exposure": "Exposure"}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def _column(values: np.ndarray, digits: int) -> list[str]:
    """Numbers with aligned decimal points, or in scientific notation when their sizes are too far apart."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    decimals = max(0, digits - 1 - int(np.floor(np.log10(sizes.min())))) if len(sizes) else 0
    plain = not len(sizes) or (decimals <= 8 and sizes.max() * 10.0**decimals < 1e11)
    return [
        "NaN" if isnan(value) else f"{value:.{decimals}f}" if plain else f"{value:.{digits - 1}e}" for value in values
    ]


def _statistic(value: float) -> str:
    return "NaN" if isnan(value) else f"{value:.2f}" if abs(value) < 1e6 else f"{value:.2e}"


def _p_value(value: float) -> str:
    return "NaN" if isnan(value) else "<2e-16" if value < 2e-16 else f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}"


def figure_text(value: float) -> str:
    return f"{value:,.2f}" if 10 <= abs(value) < 1e12 else "NaN" if isnan(value) else f"{value:.4g}"


def _per_row_inputs(fit: Estimates) -> list[tuple[str, str]]:
    """The weights, offset and exposure, by the name of their column if they have one."""
    encoder: Any = fit._encoder  # that of a formula cannot be imported without pandas
    named = dict.fromkeys(encoder.required) if isinstance(encoder, ArrayEncoder) else encoder.recipe.arguments
    given = dict.fromkeys(fit._record.weightings) | named
    return [(label, given[key] or "given as values") for key, label in _INPUTS.items() if key in given]


def _heading(fit: Estimates) -> list[tuple[str, str]]:
    family, record = fit.family, fit._record
    lines = [("Family", f"{family.label}, {family.link.name} link")]
    if formula := fit._encoder.formula:
        lines.append(("Formula", formula))
    if record.response != "y" and not (formula or "").startswith(f"{record.response} ~"):
        lines.append(("Response", record.response))
    dropped = f" ({record.n_dropped:,} more dropped for missing values)" if record.n_dropped else ""
    lines.append(("Rows", f"{fit.nobs:,.13g}{dropped}"))
    lines += _per_row_inputs(fit)
    if record.method:
        lines.append(("Method", record.method))
    if errors := record.robust or (family.observed_information and "observed information"):
        lines.append(("Standard errors", errors))
    if record.n_clusters:
        df = "Satterthwaite's" if record.cluster_roots else f"{fit._reference().df:,.0f}"
        lines.append(("Tests", f"t on {df} degrees of freedom"))
    return lines


def _can_be_overdispersed(fit: Estimates) -> bool:
    """Whether the responses are counts. Single trials have the binomial variance whatever is wrong with the model."""
    record = fit._record
    if isinstance(fit.family, Binomial):
        return not record.fractional_trials and not {"weights", "trials"}.isdisjoint(record.weightings)
    return isinstance(fit.family, Poisson | NegativeBinomial)


def _parameters(fit: Estimates) -> list[tuple[str, str]]:
    family, lines = fit.family, []
    if family.fixed_dispersion:
        lines.append(("Dispersion", "1 (fixed)"))
        if _can_be_overdispersed(fit) and fit.df_resid > 0 and not fit._record.no_inference:
            lines.append(("Pearson/df", f"{fit.pearson_chi2 / fit.df_resid:.4g}"))
    elif fit.df_resid > 0:
        lines.append(("Dispersion", f"{fit.dispersion:.4g} (Pearson)"))
    if isinstance(family, ShapedFamily) and (estimated := family.estimated):
        error = f", standard error {estimated.se:.3g}" if isfinite(estimated.se) else ""
        label = "ML dispersion" if family.dispersion_in_deviance else family.parameter_name.capitalize()
        lines.append((label, f"{estimated.value:.4g} (estimated{error})"))
    return lines


def _deviances(fit: Estimates) -> list[tuple[str, str]]:
    def described(deviance: float, df: float) -> str:
        return figure_text(deviance) + (
            "" if fit._record.no_inference else f" on {df:,.13g} degree{'s' * (df != 1)} of freedom"
        )

    if fit._at_a_pole:
        ends = " or ".join(f"{pole:g}" for pole in fit.family.poles)
        return [("Residual deviance", described(fit.deviance, fit.df_resid) + f", as some responses are {ends}")]
    lines = [("Residual deviance", described(fit.deviance, fit.df_resid))]
    if isfinite(fit.null_deviance):
        lines.insert(0, ("Null deviance", described(fit.null_deviance, fit.nobs - fit._encoder.intercept)))
    return lines


def _figures(fit: Estimates) -> list[tuple[str, str]]:
    family, figures = fit.family, fit._estimate.figures
    lines = _parameters(fit) + _deviances(fit)
    if not family.no_likelihood and not fit._record.no_inference:
        lines += [
            ("Log-likelihood", figure_text(fit.llf)),
            ("AIC", figure_text(fit.aic)),
            ("BIC", figure_text(fit.bic)),
        ]
    domain = family.predictor_domain
    if domain.restricted:
        gap = min(figures.eta_min - domain.lower, domain.upper - figures.eta_max)
        place = "on the edge" if fit.on_boundary else f"{gap:.4g} from the edge"
        span = f"{figures.eta_min:.4g} to {figures.eta_max:.4g}"
        lines.append(("Linear predictor", f"{span}; {place} of {domain.describe('eta')}"))
    outcome = "Converged" if fit.converged else "NOT CONVERGED"
    return [*lines, (outcome, f"after {fit.n_iter} iteration{'s' * (fit.n_iter != 1)}")]


class Summary:
    """A fit's coefficients and figures. Print it, show it in a notebook, or convert it."""

    def __init__(self, fit: Estimates) -> None:
        statistic = "t" if fit._uses_t else "z"
        self._names, self._heading, self._figures = fit.names, _heading(fit), _figures(fit)
        self._notes = [text for _, text in findings(fit)]
        self._values = {"Estimate": fit._reported}
        self._cells = {"Estimate": _column(fit._reported, 4)}
        if fit._record.no_inference:
            self._notes.append(fit._record.no_inference)
            return
        errors, tests, p_values = fit._bse, fit._tvalues, fit._pvalues
        self._add("Std. Error", errors, _column(errors, 4))
        self._add(f"{statistic} value", tests, map(_statistic, tests))
        if fit._record.cluster_roots:
            df = np.asarray(fit.df_tests)
            self._add("df", df, map(_statistic, df))
        self._add(f"Pr(>|{statistic}|)", p_values, map(_p_value, p_values))
        self._cells[""] = [next((stars for level, stars in _STARS if value < level), "") for value in p_values]

    def _add(self, title: str, values: np.ndarray, cells: Iterable[str]) -> None:
        self._values[title], self._cells[title] = values, list(cells)

    def _table(self) -> list[list[str]]:
        return [["", *self._cells], *map(list, zip(self._names, *self._cells.values(), strict=True))]

    def __str__(self) -> str:
        width = max(len(label) for label, _ in self._heading + self._figures) + 2
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        sides = ["<" if not title else ">" for title in table[0]]
        body = ["  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in table]
        if any(self._cells.get("", ())):
            body += ["---", _LEGEND]
        heading, figures = (
            [f"{label + ':':<{width}}{text}" for label, text in part] for part in (self._heading, self._figures)
        )
        notes = [[textwrap.fill(f"Note: {note}", 100)] for note in self._notes]
        return "\n\n".join("\n".join(part) for part in (heading, body, figures, *notes))

    __repr__ = __str__

    def _repr_html_(self) -> str:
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
        tables = heading, coefficients, figures
        notes = "".join(f"<p><strong>Note:</strong> {html.escape(note)}</p>" for note in self._notes)
        # These classes stop notebooks from reading a dollar sign in a name as mathematics.
        content = "".join(f'<table style="margin-bottom:0.8em">{table}</table>' for table in tables)
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}{notes}</div>'

    def to_frame(self) -> Any:
        """The table of coefficients as a pandas DataFrame, at full precision."""
        return require("pandas", "formula").DataFrame(self._values, list(self._names), copy=True)

    def to_latex(self) -> str:
        """The table of coefficients as a LaTeX ``tabular``, which needs no packages."""
        titles, *body = (" & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in self._table())
        sides = "l" + "".join("r" if title else "l" for title in self._cells)
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", titles, r"\hline", *body, r"\hline", r"\end{tabular}"]
        return "\n".join(lines)
