"""The terms, effects by level and offsets of a model, and from those its mean."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
from sqlglot import exp

from glmfast.base.errors import choose
from glmfast.data.encoder import Encoder
from glmfast.data.groups import Grouping
from glmfast.data.spelling import tidy
from glmfast.export.atoms import bands_of
from glmfast.export.sql import nodes
from glmfast.export.sql.curves import Writer, curve_writer, product
from glmfast.export.sql.expressions import Translator
from glmfast.export.sql.links import mean_of
from glmfast.export.sql.nodes import Operand, Sql
from glmfast.fitted.prediction import Predictor, check_exposure_link
from glmfast.formula.coding import Coding
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.layout import Block, Layout
from glmfast.formula.levels import match_labels
from glmfast.formula.parsing import Atom, GroupTerm

Rest = Callable[[np.ndarray], Operand]
_STANDARD = "postgres"  # for the constructs used here, sqlglot's PostgreSQL is standard SQL


def _times(x: Sql, coef: np.ndarray, rest: Rest) -> Sql:
    return nodes.multiply(rest(coef[0]), x)


class _Terms:
    """Writes the linear predictor of a model of a table."""

    def __init__(self, encoder: FormulaEncoder, unseen_as_base: bool) -> None:
        encoder.require_replayable("written in SQL")
        self.encoder, self.recipe, self.unseen_as_base = encoder, encoder.recipe, unseen_as_base
        self.translators = {atom.text: Translator(encoder, atom) for atom in self.recipe.parsed.predictors}
        self.writers = list(map(self._writer, self.recipe.parsed.atoms, encoder.codings))

    def _matching(self, atom: Atom, levels: Sequence[Any]) -> tuple[Sql | None, list[Sql]]:
        """A key with the label of each level, or else no key and the condition for each level."""
        translator, tree = self.translators[atom.text], atom.tree
        if bands := bands_of(self.recipe, atom):
            x, places = translator.number(tree.args[0]), match_labels(levels, [band.label for band in bands])
            return None, [nodes.within(x, *bands[place][1:]) for place in places]
        if all(isinstance(level, bool) for level in levels):
            return None, [
                translator.condition(tree) if level else nodes.negation(translator.condition(tree)) for level in levels
            ]
        if any(isinstance(level, str) for level in levels):
            return translator.text(tree, all(tidy(level) == level for level in levels)), [
                nodes.literal(str(level)) for level in levels
            ]
        key = nodes.column(tree.path) if tree.path in translator.variables else translator.number(tree)
        return key, [nodes.literal(level) if isinstance(level, int) else nodes.number(level) for level in levels]

    def _by_level(self, atom: Atom, coding: Coding, coef: np.ndarray, rest: Rest) -> Sql:
        assert coding.levels is not None
        (key, tests), default = self._matching(atom, coding.levels), None
        if (self.unseen_as_base or atom.is_random) and key is not None:
            default = 0.0 if self.recipe.all_levels or atom.is_random else rest(coef[coding.base])
        return nodes.case(zip(tests, map(rest, coef), strict=True), default, key)

    def _writer(self, atom: Atom, coding: Coding) -> Writer:
        if coding.levels is not None:
            return partial(self._by_level, atom, coding)
        translator = self.translators[atom.text]
        return curve_writer(translator) or partial(_times, translator.number(atom.tree))

    def _block(self, block: Block, params: np.ndarray) -> Operand:
        codings = self.encoder.codings
        coef = np.where(block.columns < 0, 0.0, params[block.columns])
        if block.table is not None:
            coef = coef @ block.table.T
        shape = [len(codings[atom].levels or ()) for atom in block.factors]
        shape += [len(codings[atom].full.suffixes) - first for atom, first in block.numbers]
        omitted = [(0, 0)] * len(block.factors) + [(first, 0) for _, first in block.numbers]
        writers = [self.writers[atom] for atom in (*block.factors, *(atom for atom, _ in block.numbers))]
        return product(writers, float, np.pad(coef.reshape(shape[::-1]).T, omitted))

    def _sum(self, layout: Layout, intercept: bool, params: np.ndarray) -> list[Sql]:
        return (
            [nodes.number(params[0])] * intercept + [self._block(block, params) for block in layout.blocks]
            if len(params)
            else []
        )

    def _effects(self, group: GroupTerm, grouping: Grouping, layout: Layout) -> Sql:
        assert grouping.effects is not None
        values = [nodes.joined(exp.Add, self._sum(layout, group.intercept, own)) for own in grouping.effects]
        matchings = [
            self._matching(atom, grouping.levels.get_level_values(k).tolist()) for k, atom in enumerate(group.factors)
        ]
        key, tests = matchings[0]
        if len(matchings) > 1:
            each = (
                [test if key is None else nodes.binary(exp.EQ, key, test) for test in own] for key, own in matchings
            )
            key, tests = None, [nodes.joined(exp.And, parts) for parts in zip(*each, strict=True)]
        default = grouping.unseen_effect if self.unseen_as_base or group.random else None
        # A dropped level is NULL either way, and its label would only tell who had one row, or no event.
        needed = (default is not None) | ~np.isnan(grouping.effects).any(axis=1)
        return nodes.case(compress(zip(tests, values, strict=True), needed), default, key)

    def parts(self, params: np.ndarray) -> Iterator[Sql]:
        """All that adds up to eta, but for the offset and exposure arguments."""
        encoder, parsed = self.encoder, self.recipe.parsed
        layout, *slopes = encoder.layouts
        yield from self._sum(layout, encoder.intercept, params)
        for atom, coding in enumerate(encoder.codings):
            if coding.levels and len(coding.levels) == 1:  # it may have no column, but other levels are still unseen
                yield self.writers[atom](np.zeros(1), float)
        yield from map(self._effects, parsed.groups, encoder.groupings, slopes)
        yield from (nodes.number(self.translators[atom.text].number(atom.tree)) for atom in parsed.offsets)

    def hiding_nulls(self) -> list[str]:
        """The variables whose NULL may not reach the sum of the `parts`, once those are written."""
        parsed = self.recipe.parsed
        random = {atom for group in parsed.groups if group.random for atom in group.factors}
        random |= {atom for atom in parsed.atoms if atom.is_random}
        doubtful = [self.translators[atom.text] for atom in parsed.predictors if atom in random or self.unseen_as_base]
        doubtful += [each for each in self.translators.values() if each.hides_nulls]
        return [name for each in doubtful for name in each.variables]


def _per_row(model: Predictor, key: str, given: Any) -> Sql | None:
    """The offset or the exposure."""
    source = model.encoder.arguments.get(key) if given is None else given
    if source is None and key in model.encoder.arguments:
        raise ValueError(f"The model was fitted with an {key} that came as values. Name its column, as {key}='name'.")
    if not (source is None or isinstance(source, str | Real)):
        raise TypeError(f"{key} must be the name of a column or a number, not {type(source).__name__}.")
    return nodes.as_float(nodes.column(source)) if isinstance(source, str) else nodes.number(source)


class Translation:
    """The pieces of one expression for a model: its linear predictors, its exposure, and at last its text."""

    def __init__(self, model: Predictor, offset: Any, exposure: Any, unseen: str) -> None:
        choose("unseen", unseen, ("null", "base"))
        if exposure is not None:
            check_exposure_link(model.family)
        self.offset, self.exposure = _per_row(model, "offset", offset), _per_row(model, "exposure", exposure)
        self.unseen_as_base, self.guarded = unseen == "base", dict[str, None]()

    def predictor(self, encoder: Encoder, params: np.ndarray, with_offset: bool = False) -> Sql:
        """A linear predictor, without the exposure."""
        if isinstance(encoder, FormulaEncoder):
            terms = _Terms(encoder, self.unseen_as_base)
            parts = list(terms.parts(params))
            self.guarded |= dict.fromkeys(terms.hiding_nulls())
        elif encoder.groupings:
            raise ValueError("Factors that came as absorb= have no named columns for SQL. Fit them with a formula.")
        else:
            columns = {j: nodes.as_float(nodes.column(name)) for name, (j,) in encoder.terms.items()}
            parts = [nodes.number(params[0])] * encoder.intercept
            parts += [nodes.multiply(params[j], column) for j, column in columns.items()]
        return nodes.joined(exp.Add, parts + [self.offset] * (with_offset and self.offset is not None))

    def text(self, value: Sql, dialect: str | None) -> str:
        """The SQL for a value that is built from those pieces. It is NULL wherever a variable is."""
        if known := [nodes.is_known(nodes.column(name)) for name in self.guarded]:
            value = nodes.case([(nodes.joined(exp.And, known), value)])
        whole = exp.Paren(this=value) if isinstance(value, exp.Binary) else value
        return whole.sql(_STANDARD if dialect is None else dialect)


def to_sql(model: Predictor, dialect: str | None, offset: Any, exposure: Any, unseen: str) -> str:
    """As `Model.to_sql`, for a model with one linear predictor."""
    translation = Translation(model, offset, exposure, unseen)
    eta = translation.predictor(model.encoder, model.params, with_offset=True)
    return translation.text(mean_of(model.family, eta, translation.exposure), dialect)
