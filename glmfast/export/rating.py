"""A multiplicative model as a base rate and tables of relativities.

Each table is what its variables add to eta together, beyond what they add in smaller sets, with all others at their
bases. That holds whatever transforms, contrasts and terms the formula uses.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmfast.base.errors import AliasedWarning, listing, warn
from glmfast.data.chunk import Chunk
from glmfast.data.inputs import as_numbers
from glmfast.export.atoms import bands_of
from glmfast.fitted.prediction import Predictor, inestimable, linear_predictor
from glmfast.formula.columns import Column, column_of_codes
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.tables import TableRows, no_such_column
from glmfast.inference.splines import round_values

_NEW_LEVEL = "(new)"  # the base of a random effect that stands beside a smooth
_MOST_CELLS = 1_000_000  # in one table


class RatingTable(Mapping[str, Any]):
    """A base rate, and a table of relativities under the name of each variable and each interaction.

    The mean is `base` times one entry of every table, times the exposure and the exponential of any offset. Under the
    logit link that product is the odds.

    Attributes
    ----------
    base : float
        The rate with every variable at its base, and no effect by level.
    bases : dict
        The base level or value of each variable.
    """

    def __init__(self, base: float, bases: dict[str, Any], tables: dict[str, Any]) -> None:
        self.base, self.bases, self._tables = base, bases, tables

    def __getitem__(self, name: str) -> Any:
        """A Series for one variable. For an interaction, a DataFrame whose columns are its last variable's levels."""
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def to_frame(self) -> Any:
        """Every figure in one long table, with the columns `table`, `level` and `relativity`. The base comes first."""
        lines = [("base", "", self.base)]
        for name, table in self.items():
            cells = table if table.ndim == 1 else table.stack(list(range(table.columns.nlevels)), future_stack=True)
            levels = [":".join(map(str, key)) if cells.index.nlevels > 1 else key for key in cells.index]
            lines += zip([name] * len(cells), levels, cells, strict=True)
        return pd.DataFrame(lines, columns=["table", "level", "relativity"])

    def __repr__(self) -> str:
        shown = (table.to_frame("relativity") if table.ndim == 1 else table for table in self.values())
        return "\n\n".join([f"Base: {self.base:.6g}", *(repr(table.round(4)) for table in shown)])


class _Axis(NamedTuple):
    """The levels or values at which a variable is shown."""

    labels: list[Any]
    values: Column  # one for each label
    base: int


def _banded_axis(encoder: FormulaEncoder, name: str) -> _Axis | None:
    """For a number that the model knows only by its band."""
    recipe = encoder.recipe
    readers = [k for k, atom in enumerate(recipe.parsed.atoms) if name in recipe.inputs[atom.text]]
    atom, coding = recipe.parsed.atoms[readers[0]], encoder.codings[readers[0]]
    if len(readers) > 1 or not coding.levels or not (bands := bands_of(recipe, atom)) or atom.tree.args[0].path != name:
        return None
    inside = {band.label: band.inside for band in bands}
    return _Axis(list(coding.levels), Column("number", np.array([inside[each] for each in coding.levels])), coding.base)


def _axis(encoder: FormulaEncoder, name: str, given: Any) -> _Axis:
    variable = encoder.variables[name]
    if variable.levels:
        if given is not None:
            raise ValueError(f"grid is for numbers, and {name} is a factor, all of whose levels are shown.")
        recipe = encoder.recipe
        is_random = all(atom.is_random for atom in recipe.parsed.atoms if name in recipe.inputs[atom.text])
        levels: list[Any] = [*variable.levels, *[_NEW_LEVEL] * is_random]
        base = len(levels) - 1 if is_random else levels.index(variable.base)
        return _Axis(levels, column_of_codes("categories", np.arange(len(levels)), levels), base)
    if variable.low is None or variable.high is None:
        raise ValueError(f"{name} is neither a number nor a factor of known levels. Make it one in the table.")
    if given is None:
        values = round_values(variable.low, variable.high)
        return _banded_axis(encoder, name) or _Axis(values.tolist(), Column("number", values), len(values) // 2)
    values = as_numbers(given, f"grid[{name!r}]")
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"grid[{name!r}] must be a list of finite numbers, not {given!r}.")
    ordered = np.unique(values)
    return _Axis(ordered.tolist(), Column("number", ordered.astype(float)), int(ordered.searchsorted(values[0])))


class _Rater:
    def __init__(self, model: Predictor, encoder: FormulaEncoder, grid: Mapping[str, Any]) -> None:
        self.model, self.encoder = model, encoder
        names = encoder.recipe.variables_of(encoder.recipe.parsed.atoms)
        for name in grid.keys() - names.keys():
            raise no_such_column(str(name), names, "The model has no variable")
        self.axes = {name: _axis(encoder, name, grid.get(name)) for name in names}

    def _cells(self, names: Sequence[str]) -> tuple[Chunk, tuple[int, ...]]:
        """A row for each combination of these variables' values, the last changing fastest."""
        shape = tuple(len(self.axes[name].labels) for name in names)
        if (n_cells := prod(shape)) > _MOST_CELLS:
            raise ValueError(f"The table of {listing(names)} would have {n_cells:,} cells. Give a coarser grid.")
        places = dict(zip(names, np.indices(shape).reshape(len(names), n_cells), strict=True))
        # The variables of offsets and of effects by level have no say in the design, so any value serves.
        columns = {name: Column("number", np.ones(n_cells)) for name in self.encoder.variables}
        columns |= {
            name: axis.values.take(places.get(name, np.full(n_cells, axis.base))) for name, axis in self.axes.items()
        }
        return Chunk(self.encoder.design_of(TableRows(columns, n_cells)), None), shape

    def eta(self, names: Sequence[str]) -> np.ndarray:
        """With an axis for each of these variables."""
        chunk, shape = self._cells(names)
        if (test := self.model.estimability) is not None and (found := inestimable(test, chunk)).any():
            warn(
                f"The fit cannot determine {found.sum():,} cells of {':'.join(names) or 'the base'}, which "
                "need aliased coefficients. As in predict(), those are taken as zero.",
                AliasedWarning,
            )
        return linear_predictor(self.model.params, chunk).reshape(shape)

    def _index(self, names: Sequence[str]) -> Any:
        if len(names) == 1:
            return pd.Index(self.axes[names[0]].labels, name=names[0])
        return pd.MultiIndex.from_product([self.axes[name].labels for name in names], names=names)

    def table(self, names: Sequence[str]) -> Any:
        """The relativities of a variable or an interaction, which are 1 wherever any of them is at its base."""
        logs = self.eta(names)
        for axis, name in enumerate(names):
            logs = logs - logs.take([self.axes[name].base], axis)
        if len(names) == 1:
            return pd.Series(np.exp(logs), self._index(names), name="relativity")
        return pd.DataFrame(np.exp(logs).reshape(-1, logs.shape[-1]), self._index(names[:-1]), self._index(names[-1:]))

    def by_level(self) -> Iterator[tuple[str, Any]]:
        """The tables of absorbed and random effects. Random slopes give a column to each value of their variables."""
        recipe = self.encoder.recipe
        for k, (group, grouping) in enumerate(zip(recipe.parsed.groups, self.encoder.groupings, strict=True)):
            names = list(recipe.variables_of(recipe.parsed.atoms[atom] for term in group.terms for atom in term))
            effects = pd.DataFrame(grouping.effects, grouping.levels.set_names(list(map(repr, group.factors))))
            slopes = self._cells(names)[0].design.groups[k].values
            effects = np.exp(effects[0] if slopes is None else effects @ slopes.T)
            table = effects.set_axis(self._index(names), axis=1) if names else effects.rename("relativity")
            yield ":".join([grouping.name, *names]), table.dropna().sort_index()


def _variable_sets(encoder: FormulaEncoder) -> list[tuple[str, ...]]:
    """The variables of each term, and all their subsets, the smallest first."""
    sets: dict[frozenset[str], tuple[str, ...]] = {}
    for names in encoder.term_variables.values():
        for size in range(1, len(names) + 1):
            sets |= {frozenset(own): own for own in combinations(names, size) if frozenset(own) not in sets}
    return sorted(sets.values(), key=len)


def rating_table(model: Predictor, grid: Any) -> RatingTable:
    """As `Fit.rating_table`."""
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict such as {{'age': range(18, 90)}}, not {grid!r}.")
    if not isinstance(encoder := model.encoder, FormulaEncoder):
        raise ValueError("A rating table needs the variables of a table. For a fit of a matrix, use relativities().")
    rater = _Rater(model, encoder, grid)
    tables = {":".join(names): rater.table(names) for names in _variable_sets(encoder)}
    for name, table in rater.by_level():
        tables[f"| {name}" if name in tables else name] = table
    bases = {name: axis.labels[axis.base] for name, axis in rater.axes.items()}
    return RatingTable(float(np.exp(rater.eta(()))), bases, tables)
