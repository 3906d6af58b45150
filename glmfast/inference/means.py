"""Standardised means at the levels of a variable, and their pairwise comparisons."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np
import pandas as pd

from glmfast.base.errors import choose
from glmfast.fitted.prediction import limit_means
from glmfast.fitted.record import Fitted
from glmfast.fitted.reference import wald_ratios
from glmfast.fitted.wald import reference_of
from glmfast.formula.tables import no_such_column
from glmfast.inference.counterfactual import Question, averages, settings_of, subgroup_columns
from glmfast.inference.delta import (
    EffectScale,
    Quantities,
    category_column,
    check_request,
    compared,
    comparison_label,
    effect_columns,
    figures_of,
)
from glmfast.inference.margins import table_of
from glmfast.inference.multiplicity import Adjustment, adjusted_pvalues, simultaneous_critical_values
from glmfast.inference.splines import round_values
from glmfast.inference.variables import covariates, variables_of


class _Standardised(NamedTuple):
    """What the comparisons of some means need."""

    fit: Fitted
    levels: list[Any]
    keys: list[str]  # of any category, `by` and `at`
    places: list[tuple[Any, ...]]  # each combination of their values
    means: Quantities  # by place and level
    alpha: float
    method: str | None


class Means(pd.DataFrame):
    """A table of standardised means, from `Fit.means`. A table made from it is an ordinary one."""

    _metadata: ClassVar = ["_standardised"]
    _standardised: _Standardised

    def pairwise(self, adjust: Adjustment = "tukey", *, scale: EffectScale = "difference") -> Any:
        """Compare each level with each earlier one, within every subgroup and every setting of `at`.

        Parameters
        ----------
        adjust : {"tukey", "bonferroni", "sidak", "holm", "fdr", "none"}
            How p-values and intervals allow for the number of pairs. "holm" and "fdr" have Bonferroni's intervals.
        scale : {"difference", "ratio", "odds_ratio"}

        Returns
        -------
        pandas.DataFrame
            By contrast: `effect`, `se`, `lower`, `upper` and `pvalue`.
        """
        fit, levels, keys, places, means, alpha, method = self._standardised
        choose("adjust", adjust, get_args(Adjustment))
        check_request(fit, scale, alpha, method)
        if len(levels) < 2:
            raise ValueError("There is only one mean, and so no pair. Give at= two or more values of the variable.")
        earlier, later = np.triu_indices(len(levels), 1)
        labels = [comparison_label(levels[j], levels[i], scale) for i, j in zip(earlier, later, strict=True)] * len(
            places
        )
        quantities = compared(means.take(np.s_[:, later]), means.take(np.s_[:, earlier]), scale).flat()
        sizes, figures = figures_of(fit, quantities, "comparison", labels.__getitem__, alpha, method)
        df = figures.df
        if method is not None and not (reference := reference_of(fit, method)).varies:
            df = np.full(len(labels), reference.df)
        half = figures.errors * simultaneous_critical_values(alpha, df, len(levels), adjust)
        shown = effect_columns(sizes, figures._replace(half_widths=half), scale)
        ratios, df = (each.reshape(len(places), -1) for each in (wald_ratios(sizes, figures.errors), figures.df))
        shown["pvalue"] = adjusted_pvalues(ratios, df, len(levels), adjust).ravel()
        return table_of([place for place in places for _ in later], keys, shown, pd.Index(labels, name="contrast"))


def _usual_values(fit: Fitted, name: str) -> Any:
    variable = variables_of(fit.encoder)[name]
    if variable.levels:
        return variable.levels
    if variable.low is None or variable.high is None:
        raise ValueError(f"{name} has no known levels or range. Give its values, as in at={{{name!r}: [0, 1]}}.")
    return round_values(variable.low, variable.high)


def _limits(fit: Fitted, sizes: np.ndarray, half_widths: np.ndarray) -> np.ndarray:
    """On the link scale, so that neither limit is an impossible mean."""
    family, limits = fit.family, np.full((2, len(sizes)), np.nan)
    known = family.valid.means.contains(sizes) & ~np.isnan(half_widths)
    eta = family.link(sizes[known])
    half = half_widths[known] / family.link.inverse_derivative(eta)
    limits[:, known] = limit_means(family, eta - half), limit_means(family, eta + half)
    return limits


def standardised_means(fit: Fitted, name: str, at: Any, by: Any, alpha: float, method: str | None) -> Means:
    """As `Fit.means`."""
    check_request(fit, "difference", alpha, method)
    if not isinstance(name, str) or name not in covariates(fit.encoder):
        raise no_such_column(str(name), covariates(fit.encoder), "The model has no variable")
    settings_of(fit, at)
    given, by = at[name] if name in at else _usual_values(fit, name), subgroup_columns(by)
    levels = [setting[name] for setting in settings_of(fit, {name: given})]
    settings = settings_of(fit, {key: values for key, values in at.items() if key != name})
    questions = [Question("mean", name, setting | {name: level}) for setting in settings for level in levels]
    subgroups, answers = averages(fit, questions, by)
    categories = list(zip(fit.levels)) or [()]
    places = [(*each, *group, *setting.values()) for each in categories for group in subgroups for setting in settings]
    order = np.moveaxis(np.arange(answers.sizes.size).reshape(answers.sizes.shape), -1, 0)  # the category first
    means = answers.flat().take(order.reshape(len(places), len(levels)))
    index, keys = pd.Index(levels * len(places), name=name), [*by, *settings[0]]
    keys = category_column(fit, keys) + keys
    sizes, figures = figures_of(fit, means.flat(), "mean", lambda k: f"{name} = {index[k]}", alpha, method)
    lower, upper = _limits(fit, sizes, figures.half_widths)
    shown = {"mean": sizes, "se": figures.errors, "lower": lower, "upper": upper}
    table = Means(table_of([place for place in places for _ in levels], keys, shown, index))
    table._standardised = _Standardised(fit.without_rows(), levels, keys, places, means, alpha, method)
    return table
