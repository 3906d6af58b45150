"""The summary of a fit, as text, HTML, LaTeX or a data frame."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Mapping, Sequence
from math import isfinite, isnan
from typing import Any, NamedTuple

import numpy as np

from glmfast.base.errors import require
from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.families.discrete import Binomial, NegativeBinomial, Poisson
from glmfast.fitted.abilities import Ability
from glmfast.fitted.figures import aic, at_a_pole, bic, deviance, llf, null_deviance
from glmfast.fitted.findings import findings
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import two_sided, wald_ratios
from glmfast.fitted.smooths import notes_on_k, random_variances, term_tests
from glmfast.fitted.wald import coefficient_df, reference_of, standard_errors, uses_t

Line = tuple[str, str]  # a label and its text

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LONG_PANEL = 100  # trials for each absorbed effect, from which the bias of a binary model is about 1% or less
_LEGEND = "Significance: " + "  ".join(f"{stars} {level}" for level, stars in _STARS)
_INPUTS = {"weights": "Weights", "freq_weights": "Frequencies", "offset": "Offset", "exposure": "Exposure"}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def _aligned(values: np.ndarray, digits: int) -> list[str]:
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


def _per_row_inputs(fit: Fitted) -> list[Line]:
    """The weights, offset and exposure, by the name of their column if they have one."""
    given = dict.fromkeys(fit.data.weightings) | dict(fit.encoder.arguments)
    return [(label, given[key] or "given as values") for key, label in _INPUTS.items() if key in given]


def data_lines(family: Family, fit: Fitted) -> list[Line]:
    """The family, the formula and the rows, with which every summary starts."""
    data, lines = fit.data, [("Family", f"{family.label}, {family.link.name} link")]
    if formula := fit.encoder.formula:
        lines.append(("Formula", formula))
    if data.response != "y" and not (formula or "").startswith(f"{data.response} ~"):
        lines.append(("Response", data.response))
    dropped = f" ({data.n_dropped:,} more dropped for missing values)" if data.n_dropped else ""
    return [*lines, ("Rows", f"{fit.nobs:,.13g}{dropped}")]


def heading_of(fit: Fitted) -> list[Line]:
    lines, sandwich = data_lines(fit.family, fit) + _per_row_inputs(fit), fit.sandwich
    if absorption := fit.estimate.absorption:
        sizes = (f"{each.name} ({each.n_fitted:,} levels)" for each in fit.encoder.groupings)
        dropped = f"{absorption.n_singletons:,.13g} singletons, {absorption.n_separated:,.13g} separated rows"
        lines += [("Absorbed", ", ".join(sizes)), ("Dropped", dropped)]
    if fit.method.label:
        lines.append(("Method", fit.method.label))
    if sandwich or fit.method.observed_information:
        lines.append(("Standard errors", sandwich.label if sandwich else "observed information"))
    if sandwich and sandwich.n_clusters:
        df = "Satterthwaite's" if sandwich.cr2 else f"{reference_of(fit).df:,.0f}"
        lines.append(("Tests", f"t on {df} degrees of freedom"))
    if fit.random and uses_t(fit):
        lines.append(("Tests", "t on Satterthwaite's degrees of freedom"))
    return lines


def _can_be_overdispersed(fit: Fitted) -> bool:
    """Whether the responses are counts. Single trials have the binomial variance whatever is wrong with the model."""
    if isinstance(fit.family, Binomial):
        return not fit.data.fractional_trials and not {"weights", "trials"}.isdisjoint(fit.data.weightings)
    return isinstance(fit.family, Poisson | NegativeBinomial)


def _parameters(fit: Fitted) -> list[Line]:
    family, lines = fit.family, list[Line]()
    if family.several:  # its parameters are among the coefficients
        return lines
    if family.fixed_dispersion:
        lines.append(("Dispersion", "1 (fixed)"))
        if _can_be_overdispersed(fit) and fit.df_resid > 0 and not fit.random and fit.has(Ability.DEGREES_OF_FREEDOM):
            lines.append(("Pearson/df", f"{fit.pearson_chi2 / fit.df_resid:.4g}"))
    elif fit.df_resid > 0:
        lines.append(("Dispersion", f"{fit.dispersion:.4g} ({'estimated' if fit.random else 'Pearson'})"))
    if isinstance(family, ShapedFamily) and (estimated := family.estimated):
        error = f", standard error {estimated.se:.3g}" if isfinite(estimated.se) else ""
        label = "ML dispersion" if family.dispersion_in_deviance else family.parameter_name.capitalize()
        lines.append((label, f"{estimated.value:.4g} (estimated{error})"))
    return lines


def _deviances(fit: Fitted) -> list[Line]:
    def described(value: float, df: float) -> str:
        return figure_text(value) + (
            f" on {round(df, 2):,.13g} degree{'s' * (df != 1)} of freedom"
            if fit.has(Ability.DEGREES_OF_FREEDOM)
            else ""
        )

    if at_a_pole(fit):
        ends = " or ".join(f"{pole:g}" for pole in fit.family.poles)
        return [("Residual deviance", described(deviance(fit), fit.df_resid) + f", as some responses are {ends}")]
    lines = [("Residual deviance", described(deviance(fit), fit.df_resid))]
    if isfinite(null_deviance(fit)):
        lines.insert(0, ("Null deviance", described(null_deviance(fit), fit.nobs - fit.encoder.n_constants)))
    return lines


def figures_of(fit: Fitted) -> list[Line]:
    family, figures = fit.family, fit.estimate.figures
    variances = [(f"Variance of {term.name}", f"{variance:.4g}") for term, variance in random_variances(fit)]
    lines = variances + _parameters(fit) + ([] if fit.random else _deviances(fit))
    if not family.no_likelihood and fit.has(Ability.DEGREES_OF_FREEDOM):
        lines += [
            ("Log-likelihood", figure_text(llf(fit))),
            ("AIC", figure_text(aic(fit))),
            ("BIC", figure_text(bic(fit))),
        ]
    domain = family.predictor_domain
    if domain.restricted and not family.several:
        gap = min(figures.eta_min - domain.lower, domain.upper - figures.eta_max)
        place = "on the edge" if fit.on_boundary else f"{gap:.4g} from the edge"
        span = f"{figures.eta_min:.4g} to {figures.eta_max:.4g}"
        lines.append(("Linear predictor", f"{span}; {place} of {domain.describe('eta')}"))
    outcome = "Converged" if fit.converged else "NOT CONVERGED"
    return [*lines, (outcome, f"after {fit.n_iter} iteration{'s' * (fit.n_iter != 1)}")]


class Column(NamedTuple):
    """One column of a summary's table."""

    cells: Sequence[str]
    values: np.ndarray | None = None  # at full precision; None for a column that is only shown


def columns_of(fit: Fitted) -> dict[str, Column]:
    columns = {"Estimate": Column(_aligned(fit.reported, 4), fit.reported)}
    if not fit.has(Ability.DEGREES_OF_FREEDOM):
        return columns
    statistic, errors, df = "t" if uses_t(fit) else "z", standard_errors(fit), coefficient_df(fit)
    ratios = wald_ratios(fit.reported, errors)
    p_values = two_sided(ratios, df)
    columns["Std. Error"] = Column(_aligned(errors, 4), errors)
    columns[f"{statistic} value"] = Column(list(map(_statistic, ratios)), ratios)
    if (fit.sandwich and fit.sandwich.cr2) or (fit.random and uses_t(fit)):
        df = np.where(np.isnan(errors), np.nan, df)
        columns["df"] = Column(list(map(_statistic, df)), df)
    columns[f"Pr(>|{statistic}|)"] = Column(list(map(_p_value, p_values)), p_values)
    columns[""] = _stars(p_values)
    return columns


def _stars(p_values: np.ndarray) -> Column:
    return Column([next((stars for level, stars in _STARS if value < level), "") for value in p_values])


def with_smooths(fit: Fitted, columns: dict[str, Column]) -> tuple[Sequence[str], dict[str, Column]]:
    """The names and columns of the table, with a line for each smooth in place of its coefficients."""
    if not fit.estimate.smoothing:
        return fit.names, columns
    shown = np.setdiff1d(np.arange(len(fit.names)), np.concatenate([term.columns for term in fit.encoder.smooths]))
    tests, statistic = term_tests(fit), "F" if uses_t(fit) else "Chi-squared"
    edf, statistics, p_values = np.reshape(list(tests.values()), (-1, 3)).T
    *ordinary, own_p = ((title, each.values[shown]) for title, each in columns.items() if each.values is not None)
    gap, lead, table = np.full(len(tests), np.nan), np.full(len(shown), np.nan), {}
    for position, (title, values) in enumerate(ordinary):
        cells = _aligned(values, 4) if position < 2 else map(_statistic, values)
        table[title] = Column([*cells, *[""] * len(gap)], np.append(values, gap))
    for title, values in ("edf", edf), (statistic, statistics):
        table[title] = Column([*[""] * len(lead), *map(_statistic, values)], np.append(lead, values))
    p_values = np.append(own_p[1], p_values)
    table |= {"p-value": Column(list(map(_p_value, p_values)), p_values), "": _stars(p_values)}
    return [*(fit.names[column] for column in shown), *tests], table


def _short_panels(fit: Fitted) -> list[str]:
    absorption = fit.estimate.absorption
    if not (absorption and isinstance(fit.family, Binomial) and len(fit.estimate.coef)) or absorption.corrected:
        return []
    remedy = "Use bias_corrected()" if len(fit.encoder.groupings) <= 2 else "With two factors, use bias_corrected()"
    note = (
        f"Each effect rests on about {absorption.weight_per_level:.3g} trials, so the coefficients are biased away "
        f"from zero, by a share of about one over that, however many levels there are. {remedy}, or random effects."
    )
    return [note] * (absorption.weight_per_level < _LONG_PANEL)


def _variance_table(fit: Fitted) -> list[list[str]]:
    """The variances of any random effects, each with its correlations with the earlier effects of its term."""
    if fit.random is None:
        return []
    labels, variances, correlations = [], [], []
    for grouping, matrix in zip(fit.encoder.groupings, fit.random.variances, strict=True):
        deviations = np.sqrt(matrix.diagonal())
        for k, column in enumerate(grouping.columns):
            labels.append([grouping.name, f"{len(grouping.levels):,}", column] if k == 0 else ["", "", column])
            variances.append(matrix[k, k])
            earlier = wald_ratios(matrix[k], deviations[k] * deviations)[: k if grouping.correlated else 0]
            correlations.append(" ".join(f"{value:5.2f}" for value in earlier))
    if not fit.random.n_nodes:
        labels, variances, correlations = (
            [*labels, ["Residual", "", ""]],
            [*variances, fit.dispersion],
            [*correlations, ""],
        )
    columns = {"Variance": _aligned(np.array(variances), 4), "Std. Dev.": _aligned(np.sqrt(variances), 4)}
    columns |= {"Corr.": correlations} if any(correlations) else {}
    body = [[*label, *cells] for label, *cells in zip(labels, *columns.values(), strict=True)]
    return [["Random", "Levels", "Effect", *columns], *body]


def _text_lines(table: list[list[str]], sides: Sequence[str]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in table]


def summarise(fit: Fitted) -> Summary:
    """As `Fit.summary`."""
    notes = [text for _, text in findings(fit)] + _short_panels(fit) + notes_on_k(fit)
    if reason := fit.why_not(Ability.DEGREES_OF_FREEDOM):
        notes.append(reason)
    return Summary(
        heading_of(fit), *with_smooths(fit, columns_of(fit)), figures_of(fit), notes, {}, _variance_table(fit)
    )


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
