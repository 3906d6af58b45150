"""What the summary of a fit says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import isfinite

import numpy as np

from glmfast.families.base import Family
from glmfast.families.compiled import ShapedFamily
from glmfast.families.discrete import Binomial, NegativeBinomial, Poisson
from glmfast.fitted.abilities import Ability
from glmfast.fitted.figures import aic, at_a_pole, bic, deviance, llf, null_deviance
from glmfast.fitted.findings import findings
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import two_sided, wald_ratios
from glmfast.fitted.rendering import Column, Line, Summary, aligned, figure_text, p_text, stars_of, statistic_text
from glmfast.fitted.smooths import notes_on_k, random_variances, term_tests
from glmfast.fitted.wald import coefficient_df, reference_of, standard_errors, uses_t

__all__ = ["Column", "Summary", "data_lines", "figure_text", "summarise"]

_LONG_PANEL = 100  # trials for each absorbed effect, from which the bias of a binary model is about 1% or less
_INPUTS = {"weights": "Weights", "freq_weights": "Frequencies", "offset": "Offset", "exposure": "Exposure"}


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


def _heading(fit: Fitted) -> list[Line]:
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


def _figures(fit: Fitted) -> list[Line]:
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


def _columns(fit: Fitted) -> dict[str, Column]:
    columns = {"Estimate": Column(aligned(fit.reported, 4), fit.reported)}
    if not fit.has(Ability.DEGREES_OF_FREEDOM):
        return columns
    statistic, errors, df = "t" if uses_t(fit) else "z", standard_errors(fit), coefficient_df(fit)
    ratios = wald_ratios(fit.reported, errors)
    p_values = two_sided(ratios, df)
    columns["Std. Error"] = Column(aligned(errors, 4), errors)
    columns[f"{statistic} value"] = Column(list(map(statistic_text, ratios)), ratios)
    if (fit.sandwich and fit.sandwich.cr2) or (fit.random and uses_t(fit)):
        df = np.where(np.isnan(errors), np.nan, df)
        columns["df"] = Column(list(map(statistic_text, df)), df)
    columns[f"Pr(>|{statistic}|)"] = Column(list(map(p_text, p_values)), p_values)
    columns[""] = stars_of(p_values)
    return columns


def _with_smooths(fit: Fitted, columns: dict[str, Column]) -> tuple[Sequence[str], dict[str, Column]]:
    """The names and columns of the table, with a line for each smooth in place of its coefficients."""
    if not fit.estimate.smoothing:
        return fit.names, columns
    shown = np.setdiff1d(np.arange(len(fit.names)), np.concatenate([term.columns for term in fit.encoder.smooths]))
    tests, statistic = term_tests(fit), "F" if uses_t(fit) else "Chi-squared"
    edf, statistics, p_values = np.reshape(list(tests.values()), (-1, 3)).T
    *ordinary, own_p = ((title, each.values[shown]) for title, each in columns.items() if each.values is not None)
    gap, lead, table = np.full(len(tests), np.nan), np.full(len(shown), np.nan), {}
    for position, (title, values) in enumerate(ordinary):
        cells = aligned(values, 4) if position < 2 else map(statistic_text, values)
        table[title] = Column([*cells, *[""] * len(gap)], np.append(values, gap))
    for title, values in ("edf", edf), (statistic, statistics):
        table[title] = Column([*[""] * len(lead), *map(statistic_text, values)], np.append(lead, values))
    p_values = np.append(own_p[1], p_values)
    table |= {"p-value": Column(list(map(p_text, p_values)), p_values), "": stars_of(p_values)}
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
    columns = {"Variance": aligned(np.array(variances), 4), "Std. Dev.": aligned(np.sqrt(variances), 4)}
    columns |= {"Corr.": correlations} if any(correlations) else {}
    body = [[*label, *cells] for label, *cells in zip(labels, *columns.values(), strict=True)]
    return [["Random", "Levels", "Effect", *columns], *body]


def summarise(fit: Fitted, formulas: Sequence[Line] = (), titles: Mapping[int, str] = {}) -> Summary:
    """As `Fit.summary`. Several predictors have more `formulas`, and `titles` above some coefficients."""
    notes = [text for _, text in findings(fit)] + _short_panels(fit) + notes_on_k(fit)
    if reason := fit.why_not(Ability.DEGREES_OF_FREEDOM):
        notes.append(reason)
    heading, (names, columns) = _heading(fit), _with_smooths(fit, _columns(fit))
    heading[2:2] = formulas  # after the family and the first formula
    shown = np.cumsum([0, *np.isin(fit.names, names)] if titles else [0])  # a smooth has one line, at the end
    sections = {int(shown[place]): title for place, title in titles.items()}
    if titles and fit.encoder.smooths:
        sections[int(shown[-1])] = "Smooths:"
    return Summary(heading, names, columns, _figures(fit), notes, sections, _variance_table(fit))
