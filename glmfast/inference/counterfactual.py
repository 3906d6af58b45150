"""Averages over the training rows with some variables set to other values, for all the rows or by subgroup."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast.base.errors import listing
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.data.spelling import tidy
from glmfast.fitted.record import Fitted
from glmfast.formula.columns import Column, Label
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.groups import coded
from glmfast.formula.levels import Seen, match_labels
from glmfast.formula.survey import Variable
from glmfast.formula.tables import no_such_column
from glmfast.inference.delta import Flaw, Quantities
from glmfast.inference.scenarios import Sum, population_of
from glmfast.inference.variables import (
    Columns,
    constant,
    reduce_with_columns,
    variables_of,
    without_absent,
)

Setting = dict[str, Any]  # a value for each of some variables
Subgroup = tuple[Label, ...]  # one label for each column of `by`

_MOST_SUBGROUPS = 1000  # more come from a measurement or an id, which is no way to group
_FLAWS = {Sum.N_INVALID: Flaw.INVALID, Sum.N_UNDETERMINED: Flaw.ALIASED, Sum.N_ROUGH: Flaw.ROUGH}


class Question(NamedTuple):
    """One average: of the mean, of the mean with 1 added to a variable, or of its slope in that variable."""

    kind: Literal["mean", "one_up", "slope"]
    name: str
    setting: Setting


def _checked_values(variable: Variable, given: Any) -> list[Any]:
    name, values = variable.name, np.array(given, object, ndmin=1)
    if values.ndim > 1 or not values.size:
        raise ValueError(f"at[{name!r}] must be a value or a flat list of them, not {given!r}.")
    if variable.levels:
        places = match_labels(values.tolist(), variable.levels)
        if -1 in places:
            known = listing(map(repr, variable.levels))
            raise ValueError(f"at gives {name} the level {values[places.index(-1)]!r}, but its levels are {known}.")
        return [variable.levels[place] for place in dict.fromkeys(places)]
    if variable.kind != "number":
        raise ValueError(f"{name} is neither a number nor a factor of known levels, so it cannot be set.")
    if not all(isinstance(value, int | float | np.number) and np.isfinite(value) for value in values):
        raise ValueError(f"at[{name!r}] must hold finite numbers, not {given!r}.")
    return list(dict.fromkeys(values.tolist()))


def settings_of(fit: Fitted, at: Any) -> list[Setting]:
    """Each combination of the values in an ``at`` argument, the last variable changing fastest."""
    if not isinstance(at, Mapping):
        raise TypeError(f"at must be a dict such as {{'age': [40, 60]}}, not {at!r}.")
    known = variables_of(fit.encoder)
    for name in at.keys() - known.keys():
        raise no_such_column(str(name), known, "The model has no variable")
    values = [_checked_values(known[name], given) for name, given in at.items()]
    return [dict(zip(at, each, strict=True)) for each in product(*values)]


def subgroup_columns(by: Any) -> tuple[str, ...]:
    """The names in a ``by`` argument."""
    names = () if by is None else (by,) if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError("by must be the name of a column of the training table, or a list of such names.")
    return tuple(dict.fromkeys(names))


class _Sums(NamedTuple):
    """The lines of sums of each subgroup, by question and category, and the labels in the columns of `by`."""

    lines: dict[Subgroup, np.ndarray]
    seen: tuple[Seen, ...] = ()

    def merge(self, other: _Sums) -> _Sums:
        if not (self.lines and other.lines):
            return self if self.lines else other
        lines = self.lines | {key: own + self.lines.get(key, 0) for key, own in other.lines.items()}
        _check_count(len(lines))
        return _Sums(lines, tuple(map(Seen.merge, self.seen, other.seen)))


def _check_count(n_subgroups: int) -> None:
    if n_subgroups > _MOST_SUBGROUPS:
        raise ValueError(f"by makes over {_MOST_SUBGROUPS:,} subgroups. Cut the column into bands, or use at=.")


def _sums(fit: Fitted, questions: Sequence[Question], by: tuple[str, ...], chunk: Chunk, columns: Columns) -> _Sums:
    if not (present := chunk.total_weights > 0).any():
        return _Sums({})
    for name in by:
        if (missing := columns[name].missing) is not None and (missing := missing & present).any():
            row = chunk.origin.describe([int(missing.argmax())])[0]
            raise ValueError(f"{name} is missing in row {row}, which then has no subgroup. Fill such values in.")
    columns, variables = without_absent(chunk, columns), variables_of(fit.encoder)
    factors, codes, subgroups = [columns[name].coded() for name in by], None, [()]
    if by:
        codes, levels = coded(factors)
        _check_count(len(levels))
        codes = codes.astype(np.int64)
        subgroups = levels.tolist() if len(by) > 1 else [(label,) for label in levels.tolist()]
    population, lines = population_of(fit, chunk, columns, codes, len(subgroups)), []
    with np.errstate(divide="ignore", invalid="ignore"):
        for kind, name, setting in questions:
            changes = {key: constant(variables[key], value, len(present)) for key, value in setting.items()}
            if kind == "mean":
                lines.append(population.mean(changes))
            else:
                lines.append((population.slope if kind == "slope" else population.mean_one_up)(name, changes))
    stacked = np.stack(lines, axis=1).reshape(len(subgroups), len(lines), -1, Sum.GRADIENT + len(fit.params))
    return _Sums(dict(zip(subgroups, stacked, strict=True)), tuple(map(Seen.of, factors)))


def _matrix_sums(fit: Fitted, questions: Sequence[Question], by: tuple[str, ...], chunk: Chunk) -> _Sums:
    names = {*by, *(name for question in questions for name in (question.name, *question.setting))}
    kernel = rows.Rows(chunk.design, basis := plain_basis(chunk.design.n_columns))
    units = {name: (basis.columns == fit.encoder.terms[name][0]).astype(float) for name in names}
    return _sums(fit, questions, by, chunk, {name: Column("number", kernel.predict(units[name])) for name in names})


def _quantities(fit: Fitted, questions: Sequence[Question], lines: np.ndarray) -> Quantities:
    average = lines / lines[..., Sum.WEIGHT, None]
    flaws = np.select([lines[..., place] != 0 for place in _FLAWS], list(_FLAWS.values()))
    lost = fit.runaways
    unbounded = np.asarray(lines[..., Sum.GRADIENT :][..., lost].any(axis=-1))
    if lost.any():  # a level with no events spoils its own mean, and not those of the variable's other levels
        unbounded &= np.array([[lost[list(fit.columns_reading(each.name))].any()] for each in questions])
    return Quantities(average[..., Sum.SIZE], average[..., Sum.GRADIENT :], average[..., Sum.DRIFT], flaws, unbounded)


def averages(fit: Fitted, questions: Sequence[Question], by: tuple[str, ...]) -> tuple[list[Subgroup], Quantities]:
    """The subgroups, and from one pass the answers by subgroup, question and category. A mean is one category."""
    encoder, bare = fit.encoder, fit.without_rows()
    if isinstance(encoder, FormulaEncoder):
        names = dict.fromkeys([*encoder.variables, *by, *(name for each in questions for name in each.setting)])
        sums = reduce_with_columns(fit, names, partial(_sums, bare, questions, by), _Sums.merge)
    else:
        for name in set(by) - encoder.terms.keys():
            raise no_such_column(name, encoder.terms, "The model has no variable")
        sums = fit.checked_rows().reduce(partial(_matrix_sums, bare, questions, by), _Sums.merge)
    ranks = [{level: place for place, level in enumerate(seen.levels())} for seen in sums.seen]
    ordered = sorted(sums.lines, key=lambda key: [rank[tidy(label)] for rank, label in zip(ranks, key, strict=True)])
    return ordered, _quantities(fit, questions, np.array([sums.lines[key] for key in ordered]))
