"""Leave out the rows that their levels fit exactly, whatever the other coefficients are."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.data.groups import Groups
from glmfast.data.memory import changed_whole
from glmfast.data.source import Source
from glmfast.effects.held import HeldPanel
from glmfast.effects.kernels import Fate, levels
from glmfast.effects.panel import Panel
from glmfast.effects.streamed import StreamedPanel
from glmfast.engine.options import MANY_ROWS
from glmfast.engine.separation import pulls
from glmfast.families.ranges import ValidRange

Selector = Callable[[Chunk], np.ndarray]  # gives a mask of a chunk's rows
_MOST_PULLING = 0.9  # of the rows; with more, the graph of their links would cost as much as the fit


class Pruned(NamedTuple):
    """Rows of which some have been made absent. They are counted with their frequencies."""

    source: Source
    threads: int | None
    counts: tuple[np.ndarray, ...] = ()  # each factor's present rows by level
    n_singletons: float = 0
    n_separated: float = 0

    @property
    def empty(self) -> bool:
        return not self.counts[0].any()

    def panel(self) -> Panel:
        source = self.source
        return (
            StreamedPanel(source, self.counts) if source.lazy else HeldPanel(source.sample, self.counts, self.threads)
        )

    def changed(self, change: Callable[[Chunk], Chunk]) -> Pruned:
        """Its counts are out of date until `prune`."""
        return self._replace(source=changed_whole(self.source, change))

    def without_separated(self, chosen: Selector) -> Pruned:
        count = self.source.reduce(partial(_count_chosen, chosen))
        return self.changed(partial(_without, chosen))._replace(n_separated=self.n_separated + count)


def _count(chunk: Chunk, mask: np.ndarray) -> float:
    return float(np.count_nonzero(mask) if chunk.freq_weights is None else chunk.freq_weights[mask].sum())


def _count_chosen(chosen: Selector, chunk: Chunk) -> float:
    return _count(chunk, chosen(chunk))


def _without(chosen: Selector, chunk: Chunk) -> Chunk:
    return chunk.without(chosen(chunk))


def _in_levels(chosen: np.ndarray, chunk: Chunk) -> np.ndarray:
    return chosen[chunk.design.groups[0].codes]


def _level_counts(valid: ValidRange | None, chunk: Chunk) -> np.ndarray:
    """By level: the present rows, the same with frequencies, and those that pull down and up."""
    (codes, n_levels, _), present = chunk.design.groups[0], chunk.total_weights > 0
    signs = np.zeros(len(codes)) if valid is None else pulls(valid, chunk)
    repeats = present if chunk.freq_weights is None else present * chunk.freq_weights
    return np.array([np.bincount(codes, values, n_levels) for values in (present, repeats, signs < 0, signs > 0)])


def _prune_stream(rows: Pruned, valid: ValidRange | None, singletons: bool) -> Pruned:
    """With one factor, dropping a level leaves the others as they are."""
    counts, repeats, down, up = rows.source.reduce(partial(_level_counts, valid))
    lone = (counts == 1) & (repeats <= 1) & singletons
    separated = (counts > 0) & (np.maximum(down, up) == counts) & ~lone
    if (gone := lone | separated).any():
        rows = rows.changed(partial(_without, partial(_in_levels, gone)))
    totals = rows.n_singletons + float(repeats[lone].sum()), rows.n_separated + float(repeats[separated].sum())
    return Pruned(rows.source, rows.threads, (np.where(gone, 0, counts).astype(np.int64),), *totals)


def _one_way_links(first: Groups, second: Groups, signs: np.ndarray, fates: np.ndarray) -> np.ndarray:
    """The rows that two factors separate together, found without a fit. It gives up if most rows pull.

    Rows that do not pull tie their two levels into parts that can move only as one. A row that pulls lets one part move
    past another in just one direction, so it is separated unless other such rows lead back round.
    """
    kept, pulling = fates == Fate.KEPT, signs != 0
    if np.count_nonzero(pulling) > _MOST_PULLING * len(signs):
        return np.zeros(0, int)
    own, other = levels.connect(first.codes, first.n_levels, second.codes, second.n_levels, pulling | ~kept)
    if own is None:
        return np.zeros(0, int)
    own = np.where(own < 0, second.n_levels + np.arange(first.n_levels, dtype=np.int32), own)
    main = np.bincount(other).argmax()  # most rows lie within one part, and a byte for each level stays in cache
    links = np.flatnonzero(((own != main)[first.codes] | (other != main)[second.codes]) & pulling & kept)
    ends = np.array([own.take(first.codes[links]), other.take(second.codes[links])])
    links, ends = links[crossing := ends[0] != ends[1]], ends[:, crossing]
    if not len(links):
        return links
    from scipy.sparse import coo_array, csgraph

    tails, heads = np.where(signs[links] > 0, ends, ends[::-1])
    graph = coo_array((np.ones(len(links)), (tails, heads)), shape=(int(ends.max()) + 1,) * 2)
    circuits = csgraph.connected_components(graph, connection="strong")[1]
    return links[circuits[tails] != circuits[heads]]


def prune(rows: Pruned, valid: ValidRange | None, singletons: bool) -> Pruned:
    """Drop, again and again, any `singletons` and the levels whose rows all pull one way in this `valid` range."""
    if rows.source.lazy:
        return _prune_stream(rows, valid, singletons)
    chunk, groups = rows.source.sample, rows.source.sample.design.groups
    fates = np.zeros(chunk.design.n_rows, np.uint8) if (present := chunk.present) is None else (~present).view(np.uint8)
    signs = None if valid is None else rows.source.map_rows(lambda part: pulls(valid, part).astype(np.int8))
    lone = None if chunk.freq_weights is None else chunk.freq_weights <= 1
    codes, n_levels = [group.codes for group in groups], [group.n_levels for group in groups]
    counts = levels.peel(codes, n_levels, signs, lone, fates, singletons)
    if signs is not None and len(groups) > 1 and len(fates) >= MANY_ROWS:
        pair = sorted(groups, key=lambda group: -group.n_levels)[:2]
        if len(found := _one_way_links(pair[0], pair[1], signs, fates)):
            fates[found] = Fate.SEPARATED
            counts = levels.peel(codes, n_levels, signs, lone, fates, singletons)
    rows = rows._replace(counts=tuple(counts))
    if fates.max() <= Fate.ABSENT:
        return rows
    return rows.changed(lambda whole: whole.without(fates > Fate.ABSENT))._replace(
        n_singletons=rows.n_singletons + _count(chunk, fates == Fate.SINGLETON),
        n_separated=rows.n_separated + _count(chunk, fates == Fate.SEPARATED),
    )
