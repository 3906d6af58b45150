"""Held-out rows with their predictions, in memory or read in parts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.alignment import check_order
from glmfast.data.chunk import Chunk, Origin
from glmfast.data.design import Design
from glmfast.data.inputs import make_chunk, per_row
from glmfast.data.lazy import is_lazy
from glmfast.data.memory import MemorySource
from glmfast.data.source import Source
from glmfast.fitted.prediction import Predictor
from glmfast.fitted.record import Fitted
from glmfast.formula.columns import Column
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.evaluation import Interpreter
from glmfast.formula.recipe import Recipe
from glmfast.formula.scope import bind, caller_context, reached
from glmfast.formula.tables import Table, by_position
from glmfast.streams.api import open_table
from glmfast.streams.reader import response_encoder, with_atoms
from glmfast.streams.source import StreamSource, keep_first, some_present_rows
from glmfast.streams.table import LazyTable, Merge, Part

_WEIGHTS, _OFFSETS = ("weights", "freq_weights"), ("offset", "exposure")


class Scored(NamedTuple):
    """The rows of a batch that have a response and a prediction."""

    chunk: Chunk  # with an intercept alone, and the offset without any effects by level
    mu: np.ndarray
    kept: np.ndarray  # a mask over the batch's rows
    threads: int | None  # the fit's limit
    deviance: float | None = None  # where the means do not decide it
    for_null: Chunk | None = None  # the rows with their whole responses, where `chunk` has only what is totalled


Task = Callable[[Scored, Column | None], Any]  # gets a batch, and any column that was asked for over all its rows


def _only(chunk: Chunk, rows: np.ndarray, origin: Origin) -> Chunk:
    y, weights, freq_weights, offset, exposure = (None if values is None else values[rows] for values in chunk[1:6])
    return Chunk(Design((), int(rows.sum()), 1, True), y, weights, freq_weights, offset, exposure, origin)


@dataclass(frozen=True)
class Scorer:
    """Predicts a batch and reads its responses. For a stream it is the `Reader`, and it pickles."""

    fit: Predictor
    recipe: Recipe | None  # of the response and the offsets, or None if they come as values
    arguments: dict[str, Any]  # the response "y", and the per-row arguments: a column's name, or values
    options: Mapping[str, Any]
    threads: int | None
    complete = False

    @property
    def names(self) -> tuple[str, ...]:
        assert self.recipe is not None and isinstance(self.fit.encoder, FormulaEncoder)
        return tuple(dict.fromkeys((*self.recipe.columns, *self.fit.encoder.variables)))

    def _responses(self, data: Any, n_rows: int) -> tuple[Chunk | None, np.ndarray | None]:
        """Those of the complete rows, and a mask of them unless that is all."""
        if self.recipe is None:
            given: dict[str, Any] = {
                key: per_row(self.arguments.get(key), n_rows, key) for key in (*_WEIGHTS, *_OFFSETS)
            }
            if (exposure := given["exposure"]) is not None and not exposure.all():
                given["weights"] = (exposure != 0) * (1.0 if given["weights"] is None else given["weights"])
            return make_chunk(Design((), n_rows, 1, True), self.arguments["y"], **given), None
        assert isinstance(self.fit.encoder, FormulaEncoder)
        rows = self.recipe.read(Table(data, "test"), self.arguments)
        if (column := rows.arguments.get("exposure")) is not None and not column.values.all():
            weights = rows.arguments.get("weights", Column("number", np.ones(rows.n_rows)))
            absent = Column("number", weights.decoded() * (column.values != 0))
            rows = rows._replace(arguments={**rows.arguments, "weights": absent})
        encoder = response_encoder(self.recipe, self.fit.encoder.outcomes)
        return encoder.encode_training(rows) if rows.n_rows else None, rows.kept

    def scored(self, data: Any) -> Scored | None:
        """None if no row is left. One with a missing value, or with no weight or no exposure, is left out."""
        offsets = (self.arguments.get(key) for key in _OFFSETS)
        mu = np.asarray(self.fit.predict(data, "response", "raise", *offsets, **self.options))
        chunk, complete = self._responses(data, len(mu))
        if chunk is None:
            return None
        kept = np.ones(len(mu), bool) if complete is None else complete.copy()
        mu = mu if complete is None else mu[complete]
        chunk = chunk._replace(response=chunk.y)
        usable = ~(np.isnan(mu) | np.isnan(chunk.y))
        if (present := chunk.present) is not None:
            usable &= present
        if chunk.exposure is not None and (lost := (chunk.exposure == 0) & (chunk.y > 0)).any():
            raise ValueError(
                f"Row {chunk.origin.describe([int(lost.argmax())])[0]} has a response but no exposure, so the model "
                "expects nothing of it. Correct or drop such rows."
            )
        if not usable.all():
            kept[kept], mu = usable, mu[usable]
            chunk = _only(chunk, usable, chunk.origin._replace(kept=kept))
        return Scored(chunk, mu, kept, self.threads) if len(mu) else None

    def chunk(self, part: Part) -> Chunk | None:
        scored = self.scored(part.frame)
        return None if scored is None else scored.for_null or scored.chunk

    def responses(self) -> Scorer:
        return self


class HeldOut(ABC):
    """The rows that a fit is judged on."""

    @abstractmethod
    def reduce(self, task: Task, merge: Merge, column: Any = None) -> Any:
        """Run a task on each batch, and merge the results. None if there is no row."""

    @abstractmethod
    def source(self, n_rows: int) -> Source:
        """The rows for a fit of the null model."""


class _InMemory(HeldOut):
    def __init__(self, scorer: Scorer, data: Any) -> None:
        self.fit, self.scored = scorer.fit, scorer.scored(data)
        self.table, self.data = Table(data, "test") if self.fit.encoder.labelled and scorer.recipe else None, data

    def _column(self, given: Any, n_rows: int) -> Column:
        if not isinstance(given, str):
            return self.table.aligned(given, "column") if self.table else by_position(given, "column", n_rows)
        if (
            self.table is None
            and isinstance(self.data, np.ndarray)
            and given in (terms := list(self.fit.encoder.terms))
        ):
            return by_position(self.data.reshape(n_rows, -1)[:, terms.index(given)], given, n_rows)
        return (self.table or Table(self.data, "test")).column(given)

    def reduce(self, task: Task, merge: Merge, column: Any = None) -> Any:
        if self.scored is None:
            return None
        return task(self.scored, None if column is None else self._column(column, len(self.scored.kept)))

    def source(self, n_rows: int) -> Source:
        assert self.scored is not None
        return MemorySource(self.scored.for_null or self.scored.chunk, self.scored.threads)


def _on_part(scorer: Scorer, task: Task, name: str | None, part: Part) -> Any:
    with part.located():
        scored = scorer.scored(part.frame)
        return None if scored is None else task(scored, None if name is None else Table(part.frame).column(name))


def _few_rows(scored: Scored, _: Column | None) -> Chunk | None:
    return some_present_rows(scored.for_null or scored.chunk)


@dataclass(frozen=True)
class _InParts(HeldOut):
    scorer: Scorer
    table: LazyTable

    def reduce(self, task: Task, merge: Merge, column: Any = None) -> Any:
        if not (column is None or isinstance(column, str)):
            raise TypeError("For data that are read in parts, give the name of a column.")
        names: Sequence[str] = tuple(dict.fromkeys((*self.scorer.names, *([] if column is None else [column]))))
        Table(self.table.empty).columns(names, 1)  # for its error
        return self.table.reduce(names, partial(_on_part, self.scorer, task, column), merge)

    def source(self, n_rows: int) -> Source:
        return StreamSource(self.table, self.scorer, n_rows, self.reduce(_few_rows, keep_first), None, None)


def _response_recipe(encoder: FormulaEncoder, table: Table, arguments: Mapping[str, Any]) -> Recipe:
    """A fit forgets the caller's constants and functions in its response, so they are looked up again."""
    own = encoder.recipe
    named = {key: value if isinstance(value, str) else None for key, value in arguments.items()}
    scope = replace(own.scope, values=deepcopy(own.scope.values), functions=dict(own.scope.functions))
    inputs = {atom.text: bind(atom, table, caller_context(), scope) for atom in own.response}
    recipe = with_atoms(replace(own, inputs=own.inputs | inputs, scope=scope, arguments=named, complete=()), ())
    for atom in own.response:
        if not atom.is_name and (rows := recipe.read(table, arguments)).n_rows:
            trial = replace(scope, values=dict(scope.values))
            recipe.evaluate(Interpreter(rows, trial, learning=True), atom)
            summaries = (node for node in reached(atom.tree, inputs[atom.text], scope) if node.key in trial.values)
            if any(node.key not in scope.values for node in summaries):
                raise ValueError(f"The response {atom.text} would be scaled by the test rows. Pass its values as y.")
    return replace(recipe, parsed=recipe.parsed._replace(groups=(), intercept=True))


def held_out(
    fit: Fitted,
    data: Any,
    y: Any,
    given: Mapping[str, Any],
    options: Mapping[str, Any],
    kind: type[Scorer] = Scorer,
    predictor: Predictor | None = None,
) -> HeldOut:
    """The rows that `Fit.validate` is given. A per-row argument that is left out is read from the fit's own column."""
    encoder, bare = fit.encoder, (predictor or fit).without_rows()
    arguments = {key: encoder.arguments.get(key) if value is None else value for key, value in given.items()}
    for key in _WEIGHTS:
        if arguments[key] is None and key in (*fit.data.weightings, *encoder.arguments):
            raise ValueError(f"The model was fitted with {key} that came as values. Pass {key}= for these rows, or 1.")
    arguments = {key: value for key, value in arguments.items() if value is not None}
    if y is None and isinstance(encoder, FormulaEncoder) and encoder.formula is not None:
        table = open_table(data, fit.threads) if is_lazy(data) else None
        recipe = _response_recipe(encoder, Table(table.empty if table else data, "test"), arguments)
        if table and not all(isinstance(value, str | int | float) for value in arguments.values()):
            raise TypeError("For data that are read in parts, weights and offsets must be names of columns or numbers.")
        scorer = kind(bare, recipe, arguments, options, fit.threads)
        return _InParts(scorer, table) if table else _InMemory(scorer, data)
    if y is None or is_lazy(data):
        raise TypeError("A fit with no formula is validated on rows in memory and their responses: validate(X, y).")
    if encoder.labelled:
        named = {key: name for key, name in arguments.items() if isinstance(name, str)}
        arguments |= {key: np.asarray(data[name]) for key, name in named.items()}
    check_order({"test": data, "y": y, **arguments})
    return _InMemory(kind(bare, None, arguments | {"y": y}, options, fit.threads), data)
