"""The encoder of a model fitted to a table."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmfast._native import rows as kernels
from glmfast.base.errors import choose, listing
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk, Origin
from glmfast.data.design import READABLE, Design
from glmfast.data.encoder import Encoded, Encoder
from glmfast.data.groups import Grouping, Groups, add_effects
from glmfast.data.inputs import add_exposure, make_chunk, per_row
from glmfast.formula.coding import Coding
from glmfast.formula.columns import Column, Label
from glmfast.formula.conforming import conformed, in_training_units
from glmfast.formula.evaluation import Interpreter, Matrix, Value
from glmfast.formula.groups import Coded, codes_among, given_factors
from glmfast.formula.layout import Input, Layout, Matched, lay_out, pieces_of
from glmfast.formula.levels import Unseen, level_of_each_code
from glmfast.formula.parsing import Atom, Parsed
from glmfast.formula.penalised import penalised_terms, smooth_name
from glmfast.formula.recipe import Recipe, argument, as_numbers
from glmfast.formula.scope import is_smooth
from glmfast.formula.splines import Spline
from glmfast.formula.survey import (
    Survey,
    Variable,
    coding_of,
    describe_variables,
    is_response_ordered,
    response_levels,
    warn_of_single_levels,
)
from glmfast.formula.tables import Table, TableRows, complete_rows


class FormulaEncoder(Encoder):
    """A recipe with its levels and transform state settled.

    Attributes
    ----------
    variables : dict of str to Variable
        The columns that prediction reads, those of offset() terms included.
    outcomes : tuple or None
        The failure and the success, or else every category, if the response is a factor or a boolean.
    unreplayable : tuple of str
        The atoms whose value in one row depends on the other rows, so that new rows cannot be encoded.
    """

    labelled = True
    part_encoders: dict[str, FormulaEncoder]

    def __init__(
        self,
        recipe: Recipe,
        codings: Sequence[Coding],
        variables: dict[str, Variable],
        outcomes: tuple[Label, ...] | None = None,
        unreplayable: tuple[str, ...] = (),
        labels: Sequence[str] | None = None,
        group_levels: Sequence[pd.Index] = (),
    ) -> None:
        parsed = recipe.parsed
        self.recipe, self.codings, self.variables = recipe, tuple(codings), variables
        self.outcomes, self.unreplayable = outcomes, unreplayable
        self.formula, self.intercept = recipe.formula, parsed.intercept and not parsed.absorbs
        smooth = {k: smooth_name(atom) for k, atom in enumerate(parsed.atoms) if is_smooth(atom, recipe.scope)}
        names = smooth | {k: f"s({atom.tree.key})" for k, atom in enumerate(parsed.atoms) if atom.is_random}
        short = {k: name for k, name in names.items() if list(names.values()).count(name) == 1}
        self.labels = tuple(labels or [short.get(k, label) for k, label in enumerate(recipe.labels)])
        self._layout = lay_out(self.labels, codings, parsed.terms, self.intercept, parsed.absorbs, frozenset(smooth))
        self.smooths = penalised_terms(recipe, self.labels, codings, self._layout, smooth) if names else ()
        self._slopes = [lay_out(self.labels, codings, group.terms, group.intercept) for group in parsed.groups]
        self.groupings = tuple(
            Grouping(group.name, levels, slopes.names, group.random, group.correlated)
            for group, levels, slopes in zip(parsed.groups, group_levels, self._slopes, strict=True)
        )
        self.part_encoders = {}
        for part in parsed.parts:
            own = replace(recipe, formula=part.formula, parsed=Parsed(parsed.atoms, part.terms, (), part.intercept))
            self.part_encoders[part.name] = FormulaEncoder(own, codings, variables, labels=labels)

    @classmethod
    def from_survey(
        cls,
        recipe: Recipe,
        survey: Survey,
        unreplayable: tuple[str, ...] = (),
        labels: Sequence[str] | None = None,
        needed: Sequence[Atom] | None = None,
    ) -> FormulaEncoder:
        """The encoder for the rows that `survey` sums up. It can evaluate the atoms `needed`, by default all."""
        outcomes = response_levels(recipe, survey) if recipe.response else None
        codings = [coding_of(atom, recipe, survey) for atom in recipe.parsed.atoms]
        warn_of_single_levels(recipe, codings)
        variables = describe_variables(recipe, survey, codings)
        encoder = cls(
            recipe.trimmed(recipe.atoms if needed is None else needed),
            codings,
            variables,
            outcomes,
            unreplayable,
            labels,
            survey.group_levels,
        )
        encoder.ordered = recipe.categories and is_response_ordered(recipe, survey)
        return encoder

    @property
    def names(self) -> tuple[str, ...]:
        return self._layout.names

    @property
    def terms(self) -> Mapping[str, tuple[int, ...]]:
        return self._layout.terms

    @property
    def arguments(self) -> Mapping[str, str | None]:
        return self.recipe.arguments

    @property
    def layouts(self) -> tuple[Layout, ...]:
        """That of the design, and then that of each grouping's effects."""
        return self._layout, *self._slopes

    @property
    def term_atoms(self) -> dict[str, frozenset[str]]:
        """The atoms that each term multiplies."""
        products = [[self.labels[atom] for atom in term] for term in self.recipe.parsed.terms]
        return {":".join(atoms): frozenset(atoms) for atoms in products if ":".join(atoms) in self.terms}

    @property
    def term_variables(self) -> dict[str, tuple[str, ...]]:
        """The variables that each term reads."""
        atoms = dict(zip(self.labels, self.recipe.parsed.atoms, strict=True))
        return {
            term: tuple(self.recipe.variables_of(atom for label, atom in atoms.items() if label in labels))
            for term, labels in self.term_atoms.items()
        }

    @property
    def has_offset(self) -> bool:
        return bool(self.recipe.parsed.offsets) or super().has_offset

    def columns_reading(self, variable: str) -> tuple[int, ...]:
        return tuple(j for term, names in self.term_variables.items() if variable in names for j in self.terms[term])

    def containing(self, term: str) -> tuple[str, ...]:
        products = self.term_atoms
        return tuple(other for other, atoms in products.items() if products[term] < atoms)

    @property
    def response(self) -> str:
        """The response as the summary shows it."""
        text = " + ".join([atom.text for atom in self.recipe.response])
        if self.outcomes is None or self.recipe.categories:
            return text
        return f"{text} == {self.outcomes[1]!r}"

    def encode(
        self, new: Any, offset: Any = None, exposure: Any = None, *, unseen: Unseen = "raise", absorb: Any = None
    ) -> Encoded:
        """Encode a table. `offset` and `exposure` replace the columns that the fit read them from."""
        choose("unseen", unseen, ("raise", "base", "warn"))
        table = Table(self._by_position(new), "new")
        factors = {} if absorb is None else self._given_factors(absorb, table)
        columns, arguments = table.columns([name for name in self.variables if name not in factors], None) | factors, {}
        for key, given in (("offset", offset), ("exposure", exposure)):
            source = self.recipe.arguments.get(key) if given is None else given
            if isinstance(source, str) and (given is not None or source in table.names):
                arguments[key] = table.column(source)
            elif given is not None:
                arguments[key] = table.aligned(given, key)
            elif key in self.recipe.arguments:
                column = "" if source is None else f"a column {source!r} or "
                raise ValueError(f"The model was fitted with an {key}, so new rows need {column}the argument {key}=.")
        rows = complete_rows(columns, arguments, table.n_rows, table.labels)
        return self.encode_rows(rows, unseen=unseen)._replace(present=rows.kept, index=table.index, labels=rows.labels)

    def _given_factors(self, absorb: Any, table: Table) -> dict[str, Column]:
        names = [grouping.name for grouping in self.groupings]
        if self.formula is not None or not names:
            raise TypeError("absorb= is for a model that was fitted with it. This one reads the columns of new rows.")
        given, table.labels = given_factors(absorb, table.n_rows, table.labels, len(names))
        return given if set(given) == set(names) else dict(zip(names, given.values(), strict=True))

    def encode_rows(
        self, rows: TableRows, *, unseen: Unseen = None, lenient: bool = False, coded: Mapping[str, Coded] | None = None
    ) -> Encoded:
        """Encode complete rows. With `lenient`, a row for which an atom has no value gets NaN, not an error.

        `coded` has the groupings whose codes in these rows are already known.
        """
        self.require_replayable("applied to new rows")
        if not rows.n_rows:
            parts = tuple(Design((), 0, len(each.names), each.intercept) for each in self.part_encoders.values())
            groups = tuple(Groups(np.zeros(0, np.int32), len(each.levels)) for each in self.groupings)
            return Encoded(Design((), 0, len(self.names), self.intercept, groups=groups, parts=parts))
        interpreter = Interpreter(conformed(self.recipe, self.variables, rows), self.recipe.scope, lenient=lenient)
        interpreter.groups.update(coded or {})
        design = self.design(interpreter, {}, unseen)
        offset, exposure = self._new_offset(interpreter), argument(rows, "exposure")
        if exposure is not None:
            exposure = np.ascontiguousarray(exposure, float)
        exempt = np.ones(rows.n_rows, bool) if lenient else None if exposure is None else exposure == 0
        offset = add_exposure(per_row(offset, rows.n_rows, "offset"), exposure, exempt, Origin(0, rows.kept))
        return Encoded(design, add_effects(offset, self.groupings, design.groups))

    def _new_offset(self, interpreter: Interpreter) -> np.ndarray | None:
        """The offset of new rows. It may be minus infinity, as the logarithm of an exposure of zero is."""
        offset = self.recipe.offset(Interpreter(interpreter.rows, self.recipe.scope, lenient=True), {})
        if offset is not None and self.recipe.parsed.offsets and not (offset < np.inf).all():
            self.recipe.offset(interpreter, {})  # for its error
        return offset

    def without_levels(self) -> FormulaEncoder:
        """The same encoder, to which every level of a grouping is new. It reads no column for their sake."""
        other, parsed = copy.copy(self), self.recipe.parsed
        needed = self.recipe.variables_of((*parsed.atoms, *parsed.offsets))
        other.variables = {name: variable for name, variable in self.variables.items() if name in needed}
        other.groupings = tuple(
            each._replace(levels=each.levels[:0], effects=np.zeros((0, len(each.columns)))) for each in self.groupings
        )
        return other

    def design_of(self, rows: TableRows) -> Design:
        """The design alone of complete rows, which need no exposure, and no known level of a grouping factor."""
        self.require_replayable("applied to new rows")
        return self.without_levels().design(
            Interpreter(conformed(self.recipe, self.variables, rows), self.recipe.scope), {}, "raise"
        )

    def require_replayable(self, use: str) -> None:
        """Refuse what needs the formula's value in other rows than those of the fit."""
        if self.unreplayable:
            raise ValueError(
                f"The model cannot be {use}: the value of {listing(self.unreplayable)} in one row depends on the "
                "other rows. Use center(), scale() or a constant, or make it a column of the table."
            )

    def encode_training(self, rows: TableRows) -> Chunk:
        """Encode one batch of training rows, as `Recipe.read` gives them. It must have a row."""
        return self.chunk(Interpreter(in_training_units(self.recipe, self.variables, rows), self.recipe.scope), {})

    def chunk(self, interpreter: Interpreter, values: Mapping[str, Value]) -> Chunk:
        """The interpreter's rows as a chunk. `values` has the atoms that are already evaluated."""
        rows = interpreter.rows
        origin = rows.origin or Origin(0, rows.kept)
        return make_chunk(
            self.design(interpreter, values),
            self._y(interpreter, values),
            weights=argument(rows, "weights"),
            freq_weights=argument(rows, "freq_weights"),
            offset=self.recipe.offset(interpreter, values),
            exposure=argument(rows, "exposure"),
            positions=origin.kept,
            label=origin.label,
            skipped=origin.skipped,
        )

    def design(self, interpreter: Interpreter, values: Mapping[str, Value], unseen: Unseen = None) -> Design:
        """The design of the interpreter's rows."""
        inputs: list[Input] = []
        for atom, coding in zip(self.recipe.parsed.atoms, self.codings, strict=True):
            value = values.get(atom.text) or self.recipe.evaluate(interpreter, atom)
            if coding.levels is None:
                inputs.append(_matrix(value, atom.text, len(coding.full.suffixes)))
            else:
                column = interpreter.as_factor(value)
                allowed = "base" if atom.is_random and unseen == "raise" else unseen  # as for a grouping
                lookup, strangers = level_of_each_code(column, coding.levels, atom.text, interpreter.rows, allowed)
                lookup[strangers] = coding.base
                # A penalty shrinks the effect of a level with no rows to zero.
                shrunk = self.recipe.all_levels or atom.is_random
                blank = np.isin(column.values, strangers) if strangers and shrunk else None
                inputs.append(Matched(column.values, lookup, len(coding.levels), column.missing, blank))
        design = _design(self._layout, self.intercept, inputs, interpreter.rows.n_rows)
        if self.part_encoders:
            parts = (
                _design(each._layout, each.intercept, inputs, design.n_rows) for each in self.part_encoders.values()
            )
            design = design._replace(parts=tuple(parts))
        return design._replace(groups=tuple(self._groups(interpreter, inputs, unseen))) if self.groupings else design

    def _groups(self, interpreter: Interpreter, inputs: Sequence[Input], unseen: Unseen) -> Iterator[Groups]:
        n_rows = interpreter.rows.n_rows
        for group, grouping, slopes in zip(self.recipe.parsed.groups, self.groupings, self._slopes, strict=True):
            codes, values = np.full(n_rows, -1, np.int32), None
            if len(grouping.levels):
                found = interpreter.groups.get(group.name) or self.recipe.group_codes(interpreter, group)
                allowed = "base" if grouping.random and unseen == "raise" else unseen  # a new level is no mistake
                codes = codes_among(grouping.levels, found, group.name, interpreter.rows, allowed)
            if group.terms:
                design = _design(slopes, group.intercept, inputs, n_rows)
                values = kernels.Rows(design, plain_basis(design.n_columns)).predict(np.eye(design.n_columns)).T.copy()
            yield Groups(codes, len(grouping.levels), values)

    def _y(self, interpreter: Interpreter, values: Mapping[str, Value]) -> np.ndarray:
        response = self.recipe.response
        if len(response) == 2:
            return np.column_stack([self.recipe.numbers(interpreter, atom, values) for atom in response])
        text = response[0].text
        value = values.get(text) or self.recipe.evaluate(interpreter, response[0])
        if not isinstance(value, Column) or value.labels is None or self.outcomes is None:
            return as_numbers(value, text, "The response")
        return level_of_each_code(value, self.outcomes, text, interpreter.rows)[0].astype(np.float64)[value.values]

    def _by_position(self, new: Any) -> Any:
        """A model fitted to a data frame without a formula also takes a matrix of the same columns."""
        if self.formula is not None or not isinstance(new, np.ndarray | list | tuple):
            return new
        if np.ndim(new) != 2 or np.shape(new)[1] != len(self.variables):
            raise ValueError(
                f"New rows need the columns {listing(self.variables)}, but their shape is {np.shape(new)}."
            )
        return pd.DataFrame(new, columns=list(self.variables))


def _design(layout: Layout, intercept: bool, inputs: Sequence[Input], n_rows: int) -> Design:
    pieces = tuple([piece for block in layout.blocks for piece in pieces_of(block, inputs)])
    return Design(pieces, n_rows, len(layout.names), intercept)


def _matrix(value: Value, text: str, width: int) -> np.ndarray | Spline:
    if isinstance(value, Spline) and len(value.suffixes) == width:
        return value
    values = value.values if isinstance(value, Matrix | Spline) else as_numbers(value, text, text)[:, None]
    if values.shape[1] != width:
        raise ValueError(f"{text} has {values.shape[1]} columns in these rows, but it had {width} in the fit.")
    return values if values.dtype in READABLE and values.flags.aligned else values.astype(np.float64)
