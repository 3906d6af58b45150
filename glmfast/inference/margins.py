"""Average marginal effects: slopes, and differences and ratios of standardised means."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmfast._native import rows
from glmfast._native.enums import RowFigure
from glmfast.base.errors import listing
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.encoder import Encoder
from glmfast.engine import tasks
from glmfast.fitted.record import Fitted
from glmfast.formula.encoder import FormulaEncoder
from glmfast.inference.counterfactual import Question, Setting, averages, settings_of, subgroup_columns
from glmfast.inference.delta import (
    Flaw,
    Quantities,
    category_column,
    check_request,
    compared,
    comparison_label,
    effect_columns,
    figures_of,
)
from glmfast.inference.variables import covariates, offset_variables, variables_of


class _Effect(NamedTuple):
    """One line of the table."""

    variable: str
    contrast: str
    place: tuple[Any, ...]  # any category, its subgroup, and then its values of `at`


_Effects = tuple[list[_Effect], Quantities]


def _linear_columns(encoder: Encoder) -> dict[str, int]:
    """The variables that are one column of the design, as they stand, and enter in no other way."""
    if encoder.groupings:
        return {}
    if not isinstance(encoder, FormulaEncoder):
        return {name: columns[0] for name, columns in encoder.terms.items()}
    offsets, atoms = offset_variables(encoder), dict(zip(encoder.labels, encoder.recipe.parsed.atoms, strict=True))
    uses = Counter(name for names in encoder.term_variables.values() for name in names)
    plain = {atoms[term].tree.path: columns[0] for term, columns in encoder.terms.items() if term in atoms}
    return {
        name: column
        for name, column in plain.items()
        if uses[name] == 1 and name not in offsets and encoder.variables[name].kind == "number"
    }


def _mean_derivatives(fit: Fitted, chunk: Chunk) -> np.ndarray:
    """The weight, the weighted sum of dmu, and that sum's gradient."""
    weights, link = chunk.total_weights, fit.family.link
    eta = np.where(weights > 0, fit.row_figure(RowFigure.ETA, chunk)[0], fit.family.valid.inside)
    kernel = rows.Rows(chunk.design, plain_basis(len(fit.params)))
    gradient = kernel.accumulate(weights * link.inverse_second_derivative(eta))[0]
    return np.concatenate([[weights.sum(), (weights * link.inverse_derivative(eta)).sum()], gradient])


def _linear_effects(fit: Fitted, columns: dict[str, int]) -> _Effects:
    """The plain slopes of `_linear_columns`, all from one pass however many there are."""
    source, test = fit.checked_rows(), fit.estimability
    sums = source.reduce(partial(_mean_derivatives, fit.without_rows()))
    tied = np.zeros(len(fit.params), bool)
    if test is not None:  # moving one column of a dependency leaves the data behind
        extents = tasks.extents(source, plain_basis(len(test)))
        tied = np.abs(test) * np.where(extents, extents, 1) > 1
    slope, own = sums[1] / sums[0], list(columns.values())
    gradients = np.outer(fit.params[own], sums[2:] / sums[0])
    gradients[range(len(own)), own] += slope
    found = Quantities(
        fit.params[own] * slope, gradients, np.zeros(len(own)), tied[own] * Flaw.ALIASED, fit.runaways[own]
    )
    return [_Effect(name, "slope", ()) for name in columns], found


def _is_banded(encoder: Encoder, name: str) -> bool:
    """Whether the formula cuts a number into classes."""
    if not isinstance(encoder, FormulaEncoder):
        return False
    atoms = zip(encoder.recipe.parsed.atoms, encoder.codings, strict=True)
    return any(coding.levels and name in encoder.recipe.inputs[atom.text] for atom, coding in atoms)


def _questions(encoder: Encoder, name: str, setting: Setting, scale: str) -> dict[str | None, Question]:
    """By the name of their contrast. That under None, if any, is the mean that the others are compared with."""
    variable = variables_of(encoder)[name]
    if variable.levels:
        if name in setting:
            raise ValueError(f"at sets {name}, so its levels cannot be compared. Leave it out of one of the two.")
        base = variable.base
        labels = [None if level == base else comparison_label(level, base, scale) for level in variable.levels]
        means = (Question("mean", name, setting | {name: level}) for level in variable.levels)
        return dict(zip(labels, means, strict=True))
    if variable.kind != "number":
        raise ValueError(f"{name} is neither a number nor a factor of known levels. Leave it out of names.")
    if scale == "difference" and not _is_banded(encoder, name):
        return {"slope": Question("slope", name, setting)}
    return {None: Question("mean", name, setting), "+1": Question("one_up", name, setting)}


def _counterfactual_effects(
    fit: Fitted, names: list[str], settings: Sequence[Setting], by: tuple[str, ...], scale: str
) -> _Effects:
    asked = [(name, setting, _questions(fit.encoder, name, setting, scale)) for name in names for setting in settings]
    questions = [question for *_, own in asked for question in own.values()]
    subgroups, answers = averages(fit, questions, by)
    lines, means, references, positions = [], list[int](), [], count()
    for name, setting, own in asked:
        found = dict(zip(own, positions, strict=False))
        reference = found.pop(None, -1)
        lines += [(name, str(contrast), tuple(setting.values())) for contrast in found]
        means += found.values()
        references += [reference] * len(found)
    bases = answers.take(np.s_[:, references])
    for field in bases:
        field[:, np.less(references, 0)] = 0  # a slope is compared with nothing
    effects = [
        _Effect(name, contrast, (*category, *subgroup, *values))
        for subgroup in subgroups
        for name, contrast, values in lines
        for category in list(zip(fit.levels)) or [()]
    ]
    return effects, compared(answers.take(np.s_[:, means]), bases, scale).flat()


def _wanted(encoder: Encoder, names: Any, setting: Setting) -> list[str]:
    known, variables = covariates(encoder), variables_of(encoder)
    if names is None:
        return [name for name in known if not (name in setting and variables[name].levels)]
    wanted = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if unknown := [name for name in wanted if name not in known]:
        raise ValueError(f"The model has no variable {unknown[0]!r}; it has {listing(known) or 'none'}.")
    return wanted


def table_of(places: Sequence[tuple[Any, ...]], keys: Sequence[str], figures: dict[str, Any], index: Any) -> Any:
    """A table of figures, after a column for each variable of `by` and `at`."""
    titles = [f"{key}_" if key in figures or key in keys[:k] else key for k, key in enumerate(keys)]
    columns = {title: [place[k] for place in places] for k, title in enumerate(titles)}
    return pd.DataFrame(columns | figures, index, copy=False)


def margins(fit: Fitted, names: Any, at: Any, by: Any, scale: str, alpha: float, method: str | None) -> Any:
    """As `Fit.margins`."""
    check_request(fit, scale, alpha, method)
    settings, by = settings_of(fit, at), subgroup_columns(by)
    wanted = _wanted(fit.encoder, names, settings[0])
    linear = {} if at or by or scale != "difference" or fit.family.several else _linear_columns(fit.encoder)
    parts: list[_Effects] = [
        ([], Quantities(np.zeros(0), np.zeros((0, len(fit.params))), np.zeros(0), *np.zeros((2, 0), bool)))
    ]
    if columns := {name: linear[name] for name in wanted if name in linear}:
        parts.append(_linear_effects(fit, columns))
    if others := [name for name in wanted if name not in linear]:
        parts.append(_counterfactual_effects(fit, others, settings, by, scale))
    effects, ranks = [effect for own, _ in parts for effect in own], {name: k for k, name in enumerate(wanted)}
    order = sorted(range(len(effects)), key=lambda k: ranks[effects[k].variable])
    quantities = Quantities(*map(np.concatenate, zip(*(own for _, own in parts), strict=True))).take(order)
    effects = [effects[k] for k in order]
    sizes, figures = figures_of(
        fit, quantities, "marginal effect", lambda k: "{} ({})".format(*effects[k]), alpha, method
    )
    shown = {"contrast": [effect.contrast for effect in effects]} | effect_columns(sizes, figures, scale)
    index = pd.Index([effect.variable for effect in effects], name="variable")
    return table_of([effect.place for effect in effects], [*category_column(fit, [*by, *at]), *by, *at], shown, index)
