"""The first look at a table: levels, ranges, the tally of the response, and a sample to start from."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from glmfast._native import elementwise
from glmfast.base.errors import listing
from glmfast.data.chunk import Chunk
from glmfast.data.design import MAX_COLUMNS
from glmfast.data.memory import MemorySource
from glmfast.data.source import Source
from glmfast.data.tally import merge_tallies, tally
from glmfast.data.training import Training
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.evaluation import Interpreter
from glmfast.formula.layout import too_many_columns
from glmfast.formula.levels import Seen
from glmfast.formula.survey import Extent, Survey, survey_of
from glmfast.formula.tables import TableRows
from glmfast.streams.reader import FormulaReader, RowReader, response_encoder
from glmfast.streams.sampling import Sample, one_in
from glmfast.streams.source import SAMPLE_ROWS, StreamSource, keep_first
from glmfast.streams.states import check_by_row, learn_states
from glmfast.streams.table import SAMPLE_EVERY, LazyTable, Part, Preview, merge_fields


class Look(NamedTuple):
    """What a pass has found. All but the counts are None without a complete row."""

    n_rows: int
    n_dropped: int
    survey: Survey | None = None
    tally: tuple[float, ...] | None = None  # None too for a response of labels, whose coding is not yet known
    first: TableRows | None = None
    sample: Sample | None = None

    def merge(self, other: Look) -> Look:
        merges = operator.add, operator.add, _merge_surveys, merge_tallies, keep_first, Sample.merge
        return Look(*merge_fields(merges, self, other))


def _merge_surveys(first: Survey, second: Survey) -> Survey:
    """The labels of an id column must not be left to fill the memory."""
    survey = first.merge(second)
    for text, seen in survey.atoms.items():
        if isinstance(seen, Seen) and len(seen.used) > MAX_COLUMNS:
            raise too_many_columns(text, len(seen.used) - 1)
    for name, found in survey.variables.items():
        if isinstance(found, Seen) and len(found.used) > MAX_COLUMNS:
            survey.variables[name] = found._replace(used=dict.fromkeys(islice(found.used, MAX_COLUMNS)))
    return survey


def _look(
    reader: RowReader, report: Callable[[int], None] | None, part: Part, *, tallying: bool, sampling: bool
) -> Look:
    rows, recipe = reader.rows(part), reader.recipe
    look = Look(rows.n_rows, len(part.frame) - rows.n_rows)
    if report is not None:
        report(len(part.frame))
    if not rows.n_rows:
        return look
    interpreter = Interpreter(rows, recipe.scope)
    survey, values = survey_of(recipe, interpreter)
    look = look._replace(survey=survey, first=rows.take(np.arange(min(rows.n_rows, SAMPLE_ROWS))))
    if tallying and not isinstance(survey.atoms.get(recipe.response[0].text), Seen):
        look = look._replace(tally=elementwise.tally(response_encoder(recipe, None).chunk(interpreter, values)))
    return look._replace(sample=Sample((one_in(SAMPLE_EVERY, rows),), SAMPLE_EVERY)) if sampling else look


def _training(table: LazyTable, reader: RowReader, look: Look, threads: int | None) -> Training:
    assert look.survey is not None and look.first is not None
    rows = look.first if look.sample is None else look.sample.rows()
    spread = table.local and rows.n_rows >= SAMPLE_ROWS
    rows = rows if spread else look.first
    check_by_row(reader.recipe, rows)
    encoder = FormulaEncoder.from_survey(reader.recipe, look.survey)
    encoding = FormulaReader(replace(reader, complete=not look.n_dropped), encoder, len(encoder.names))
    source: StreamSource
    if table.local:
        every = look.n_rows / rows.n_rows if spread else None
        source = StreamSource(table, encoding, look.n_rows, encoder.encode_training(rows), every, threads)
        source.known_tally = look.tally
    else:
        from glmfast.streams.cluster import ClusterSource

        source = ClusterSource(table, encoding)  # type: ignore[arg-type]
    return Training(source, encoder, encoder.response, n_dropped=look.n_dropped, threads=threads)


def learn(table: LazyTable, reader: RowReader, threads: int | None, report: Callable[[int], None]) -> Training:
    """Look at every row."""
    task = partial(_look, reader, report if table.local else None, tallying=table.local, sampling=table.local)
    look = table.reduce(reader.names, task, Look.merge) if learn_states(table, reader) else None
    if look is None or not look.n_rows:
        raise ValueError(f"There are no rows to fit: the table has none with all of {listing(reader.recipe.columns)}.")
    return _training(table, reader, look, threads)


def learn_from_preview(
    table: LazyTable, reader: RowReader, preview: Preview, threads: int | None, report: Callable[[int], None]
) -> Training:
    """Take it that no row is incomplete, and so leave out of the first pass the columns that are only numbers.

    Any pass that finds otherwise raises a ValueError, and every fit makes a pass over all its columns. So does this
    function if the preview is plainly no fair sample, as of rows sorted by the response.
    """
    reader = replace(reader, complete=True)
    sample = Sample(tuple(reader.rows(Part(frame)) for frame in preview.frames), SAMPLE_EVERY)
    learn_states(table, reader)
    recipe, rows = reader.recipe, sample.rows()
    survey, _ = survey_of(recipe, Interpreter(rows, recipe.scope))
    ranges = {
        name: Extent("number", *preview.ranges[name])
        for name, found in survey.variables.items()
        if name in preview.ranges and isinstance(found, Extent) and found.kind == "number"
    }
    narrow = reader.narrowed(
        atom
        for atom in recipe.parsed.atoms
        if isinstance(survey.atoms[atom.text], Seen) or not ranges.keys() >= set(recipe.inputs[atom.text])
    )
    look = table.reduce(narrow.names, partial(_look, narrow, report, tallying=True, sampling=False), Look.merge)
    variables = survey.variables | ranges | look.survey.variables
    survey = look.survey._replace(atoms=survey.atoms | look.survey.atoms, variables=variables)
    training = _training(table, reader, look._replace(survey=survey, first=rows, sample=None), threads)
    _check_fair(training.source, threads)
    return training


def _gaps(mean: float, chunk: Chunk) -> np.ndarray:
    weights = chunk.total_weights
    with np.errstate(all="ignore"):
        gaps = (weights * (chunk.y - mean))[weights > 0]
        return np.array([gaps.sum(), np.square(gaps).sum()])


def _check_fair(source: Source, threads: int | None) -> None:
    source.known_tally = totals = tally(source)
    with np.errstate(all="ignore"):
        total, squares = MemorySource(source.sample, threads).reduce(
            partial(_gaps, np.divide(totals.y_sum, totals.weight))
        )
        if not total**2 <= 25 * squares:
            raise ValueError("The mean response in the preview is five standard errors from that of all the rows.")
