"""What is learnt from training rows before any is encoded: levels, ranges and the columns of each atom.

The surveys of several batches merge, so rows need not be in memory together.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

from glmfast.base.errors import AliasedWarning, listing, warn
from glmfast.data.design import MAX_COLUMNS
from glmfast.data.spelling import tidy
from glmfast.formula.coding import NUMBER, Coding, FactorOptions, factor_coding, matrix_coding
from glmfast.formula.columns import Column, Kind, Label, span_of
from glmfast.formula.dates import unit_of
from glmfast.formula.evaluation import Interpreter, Value
from glmfast.formula.groups import joined
from glmfast.formula.largest import asks_for_largest, level_sizes, with_largest
from glmfast.formula.layout import too_many_columns
from glmfast.formula.levels import Seen, doubt_levels, numbers_as_text
from glmfast.formula.parsing import Atom
from glmfast.formula.recipe import Recipe, as_numbers
from glmfast.formula.scope import foreign_parts
from glmfast.formula.spelling import folded

_MOST_LABELS_KEPT = 1000  # of a column that only feeds an expression; more would amount to keeping its rows
_MOSTLY = 0.9  # a column with more labels than this share of its rows is an id
_FEW_LABELS = 20  # are known to a fit even where most rows have their own, but never stored


class Variable(NamedTuple):
    """A column of the table that the model reads. A column of numbers under C() is a factor."""

    name: str
    kind: Literal["number", "boolean", "time", "factor"]
    levels: tuple[Label, ...] | None = None  # of a factor or a boolean
    base: Label | None = None
    low: float | None = None  # the range of a number in the training rows
    high: float | None = None
    unit: str | None = None  # NumPy's name for that of a date or duration, such as "ns"
    is_id: bool = False  # whether most rows have a level to themselves, though the levels have no coefficients

    def kept(self) -> Variable:
        """What a file or a pickle holds."""
        return Variable(self.name, self.kind, ()) if self.is_id else self

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, tuple(self.kept())


class Extent(NamedTuple):
    """The range of a column that has no labels."""

    kind: Kind
    low: float
    high: float
    unit: str | None = None

    def merge(self, other: Extent) -> Extent:
        kind = self.kind if self.kind == other.kind else "number"
        return Extent(kind, min(self.low, other.low), max(self.high, other.high), self.unit)


class Survey(NamedTuple):
    """A summary of some training rows."""

    atoms: dict[str, Seen | Coding]  # the response's too; a Coding is that of numbers
    variables: dict[str, Seen | Extent]
    options: dict[str, FactorOptions]
    boolean_response: bool
    n_rows: int
    group_levels: tuple[pd.Index, ...] = ()  # for each grouping term
    sizes: Mapping[str, Counter[Label]] = {}  # the exposure of each label, where the base is to be the largest

    def merge(self, other: Survey) -> Survey:
        """The survey of the rows of both."""
        atoms, variables = _merged(self.atoms, other.atoms), _merged(self.variables, other.variables)
        levels = tuple(map(joined, self.group_levels, other.group_levels))
        sizes = {text: own + other.sizes[text] for text, own in self.sizes.items()}
        return Survey(atoms, variables, self.options, self.boolean_response, self.n_rows + other.n_rows, levels, sizes)


def survey_of(recipe: Recipe, interpreter: Interpreter) -> tuple[Survey, dict[str, Value]]:
    """Summarise the interpreter's rows, of which there must be one. Also returns each atom's value by its text."""
    surveyed = (*recipe.response, *recipe.parsed.atoms) if len(recipe.response) == 1 else recipe.parsed.atoms
    values = {atom.text: recipe.evaluate(interpreter, atom) for atom in surveyed}
    atoms = {text: _summary(text, value) for text, value in values.items()}
    variables: dict[str, Seen | Extent] = {}
    for atom in recipe.parsed.atoms:
        if isinstance(seen := atoms.get(atom.text), Seen) and atom.tree.path in recipe.inputs[atom.text]:
            variables[atom.tree.path] = seen
    for name in recipe.variables_of((*recipe.parsed.atoms, *recipe.parsed.offsets)):
        if name not in variables:
            variables[name] = _extent(interpreter.rows.columns[name])
    factors = [atom for atom in (*recipe.response, *recipe.parsed.atoms) if atom.wrapper == "C"]
    options = {atom.text: _options(atom, recipe, interpreter) for atom in factors}
    response = [values.get(atom.text) for atom in recipe.response]
    is_boolean = len(response) == 1 and getattr(response[0], "kind", "") == "boolean"
    for group in recipe.parsed.groups:
        interpreter.groups[group.name] = recipe.group_codes(interpreter, group)
    levels = tuple(interpreter.groups[group.name].levels for group in recipe.parsed.groups)
    largest = [text for text, given in options.items() if asks_for_largest(given)]
    sizes = {text: level_sizes(interpreter.as_factor(values[text]), recipe, interpreter) for text in largest}
    return Survey(atoms, variables, options, is_boolean, interpreter.rows.n_rows, levels, sizes), values


def coding_of(atom: Atom, recipe: Recipe, survey: Survey) -> Coding:
    """Settle an atom's levels and columns, and speak up about levels that look wrong."""
    seen = survey.atoms[atom.text]
    if isinstance(seen, Coding):
        return seen
    _check_labels(atom, recipe, survey)
    contrasted = atom.text in survey.options and survey.options[atom.text].contrasts is not None
    if len(seen.used) > MAX_COLUMNS and (contrasted or len(seen.used) > _MOSTLY * survey.n_rows):
        raise too_many_columns(atom.text, len(seen.used) - 1)
    options = survey.options.get(atom.text, FactorOptions())
    levels = seen.levels() if options.levels is None else tuple(seen.used)  # a list may keep two spellings apart
    if atom.text in survey.sizes:
        options = with_largest(options, levels, survey.sizes[atom.text])
    coding = factor_coding(atom.text, levels, options, recipe.all_levels)
    assert coding.levels is not None
    if options.levels is None:
        wrapped = atom.wrapper == "C" or seen.kind != "text"
        doubt_levels(coding.levels, atom.text, wrapped, in_formula=recipe.formula is not None)
    return coding


def response_levels(recipe: Recipe, survey: Survey) -> tuple[Label, ...] | None:
    """The failure and the success of a response that is a factor or a boolean."""
    atom = recipe.response[0]
    seen = survey.atoms.get(atom.text)
    if len(recipe.response) > 1 or not isinstance(seen, Seen):
        return (False, True) if survey.boolean_response else None
    if seen.kind == "text" and atom.wrapper is None and (error := numbers_as_text(seen.used, atom.text, "")):
        raise error
    options = survey.options.get(atom.text, FactorOptions())
    declared = tuple(dict.fromkeys(map(tidy, seen.declared)))
    if recipe.categories:
        return _categories(atom, seen, declared, options)
    levels = declared if len(declared) == 2 else seen.levels()
    if len(levels) == 2:
        coding = factor_coding(atom.text, levels, options, all_levels=False)
        assert coding.levels is not None
        if options.levels is None:
            doubt_levels(coding.levels, atom.text, wrapped=atom.wrapper == "C" or seen.kind != "text")
        return coding.levels[coding.base], coding.levels[1 - coding.base]
    twins = len({folded(str(level)) for level in levels}) < len(levels)
    raise ValueError(
        f"A response of labels needs two levels, but {atom.text} has {len(levels):,}: {listing(map(repr, levels))}. "
        + ("Some differ only in case or spaces. " if twins else "")
        + f'To model one of them, write "I({atom.text} == {levels[-1]!r}) ~ ...". '
        + "For them all, use Multinomial() or Ordinal()."
    )


def _categories(atom: Atom, seen: Seen, declared: tuple[Label, ...], options: FactorOptions) -> tuple[Label, ...]:
    """Every level of a response, the base first. Declared ones may be unused."""
    if options.levels is None:
        doubt_levels(seen.levels(), atom.text, wrapped=atom.wrapper == "C" or seen.kind != "text")
    if len(levels := declared or seen.levels()) < 2 or options == FactorOptions():
        return levels
    coding = factor_coding(atom.text, seen.levels(), options, all_levels=False)
    assert coding.levels is not None
    return tuple(dict.fromkeys((coding.levels[coding.base], *coding.levels)))


def is_response_ordered(recipe: Recipe, survey: Survey) -> bool:
    """Whether the order of the response's levels is the user's own, and not that of the alphabet."""
    text = recipe.response[0].text
    if not isinstance(seen := survey.atoms.get(text), Seen) or seen.declared:
        return True
    listed = survey.options.get(text, FactorOptions()).levels is not None
    return listed or not any(isinstance(label, str) for label in seen.used)


def describe_variables(recipe: Recipe, survey: Survey, codings: Sequence[Coding]) -> dict[str, Variable]:
    """Describe each column that prediction reads."""
    coded = {atom.tree.path: coding for atom, coding in zip(recipe.parsed.atoms, codings, strict=True) if coding.levels}
    variables, most_labels = {}, min(_MOST_LABELS_KEPT, max(_FEW_LABELS, survey.n_rows // 2))
    for name in recipe.variables_of(recipe.parsed.predictors):
        found = survey.variables.get(name)
        if found is None:  # only a grouping term reads it, and keeps its levels
            variables[name] = Variable(name, "factor", ())
        elif name in coded:
            levels: Any = coded[name].levels
            variables[name] = Variable(name, "factor", levels, levels[coded[name].base])
        elif isinstance(found, Seen):
            levels = found.levels() if len(found.used) <= most_labels else ()
            is_id = 2 * len(levels) > survey.n_rows
            variables[name] = Variable(name, "factor", levels, levels[0] if levels else None, is_id=is_id)
        elif found.kind == "number":
            variables[name] = Variable(name, "number", None, None, found.low, found.high)
        elif found.kind == "boolean":
            variables[name] = Variable(name, "boolean", (False, True), False)
        else:
            variables[name] = Variable(name, "time", unit=found.unit)
    return variables


def warn_of_single_levels(recipe: Recipe, codings: Sequence[Coding]) -> None:
    """A factor with one level has no column beside the intercept, which should not pass in silence."""
    for atom, coding in zip(recipe.parsed.atoms, codings, strict=True):
        if coding.levels and len(coding.levels) == 1 and coding.reduced and recipe.parsed.intercept:
            warn(f"{atom.text} has the single level {coding.levels[0]!r}, so it has no effect to fit.", AliasedWarning)


def _summary(text: str, value: Value) -> Seen | Coding:
    if not isinstance(value, Column):
        return matrix_coding(value.suffixes, value.spans_intercept)
    if value.labels is not None:
        return Seen.of(value)
    as_numbers(value, text, text)
    return NUMBER


def _extent(column: Column) -> Seen | Extent:
    if column.labels is not None:
        return Seen.of(column)
    if column.kind != "number":
        return Extent(column.kind, 0.0, 1.0, unit_of(column.values) if column.kind == "time" else None)
    return Extent("number", *(column.span or span_of(column.values)))


def _options(atom: Atom, recipe: Recipe, interpreter: Interpreter) -> FactorOptions:
    if atom.is_random:
        return FactorOptions(spans_intercept=False)
    given = {keyword.arg: keyword.value for keyword in atom.call.keywords}
    if len(atom.call.args) > 2 or not set(given) <= set(FactorOptions._fields):
        raise ValueError(f"C() takes a column, contrasts, and base=, levels= or spans_intercept=; got {atom.text}.")
    given.update(zip(["contrasts"], atom.call.args[1:], strict=False))
    variables = recipe.inputs[atom.text]
    return FactorOptions(**{key: interpreter.setting(atom, variables, node) for key, node in given.items()})


def _check_labels(atom: Atom, recipe: Recipe, survey: Survey) -> None:
    """Refuse numbers as text, bare or passed through arithmetic. The caller's own code may cut such text up."""
    seen, variables = survey.atoms[atom.text], recipe.inputs[atom.text]
    if atom.wrapper or not isinstance(seen, Seen) or seen.kind != "text":
        return
    for name in variables:
        source = survey.variables[name]
        if isinstance(source, Seen) and source.kind == "text":
            quoted = f"`{name}`" if atom.is_name and not name.isidentifier() else atom.text
            remedy = "make it categorical" if recipe.formula is None else f"write C({quoted})"
            error = numbers_as_text(source.used, name, f", or {remedy} if the values are levels")
            if not error or any(foreign_parts(atom.tree, variables, recipe.scope)):
                continue
            if numbers_as_text(seen.used, name, ""):
                raise error


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    merged = {}
    for name, summary in first.items():
        other = second[name]
        if type(other) is not type(summary) or (isinstance(summary, Coding) and summary != other):
            raise ValueError(f"{name} does not have the same type, or the same columns, in all parts of the data.")
        merged[name] = summary if isinstance(summary, Coding) else summary.merge(other)
    return merged
