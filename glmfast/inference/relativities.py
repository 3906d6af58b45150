"""Coefficients as ratios, laid out as a rating table."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from glmfast._native import rows
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.errors import require
from glmfast.results.estimates import Estimates

_Line = tuple[Any, ...]  # term, level, the estimate and its limits as logarithms, base, exposure


def check_link(fit: Estimates) -> None:
    if (name := fit.family.link.name) not in ("log", "logit"):
        raise ValueError(f"exp(coefficient) is a ratio only under the log or logit link, not {name}. Use margins().")


def _exposures(log_link: bool, chunk: Chunk) -> np.ndarray:
    """The sum over all rows, and then that weighted by each column."""
    exposure = chunk.exposure
    if exposure is None and log_link and chunk.offset is not None:
        exposure = np.exp(chunk.offset)
    sizes = chunk.total_weights
    if exposure is not None:
        sizes = np.where(sizes > 0, exposure if chunk.freq_weights is None else exposure * chunk.freq_weights, 0.0)
    return np.r_[sizes.sum(), rows.Rows(chunk.design, plain_basis(chunk.design.n_columns)).accumulate(sizes)[0]]


class _Rating:
    def __init__(self, fit: Estimates, limits: np.ndarray, alpha: float, method: str) -> None:
        self.fit, self.alpha, self.method = fit, alpha, method
        self.figures, self.encoder = np.column_stack([fit._reported, limits]), fit._encoder
        sums = np.full(len(limits) + 1, np.nan)
        if fit._rows is not None:
            sums = fit._own_rows().reduce(partial(_exposures, fit.family.link.name == "log"))
        self.total, self.sums = sums[0], sums[1:]

    def lines(self) -> Iterator[_Line]:
        encoder: Any = self.encoder
        if encoder.intercept:
            yield encoder.names[0], "", *self.figures[0], False, self.total
        codings = dict(zip(getattr(encoder, "labels", ()), getattr(encoder, "codings", ()), strict=True))
        products = getattr(encoder, "term_atoms", {})
        indicators = {
            atom for atom, each in codings.items() if each.levels and (each.reduced or each.full).table is None
        }
        indicators |= {name for name, each in getattr(encoder, "variables", {}).items() if each.kind == "boolean"}
        for term, columns in encoder.terms.items():
            if term in codings and codings[term].levels is not None:
                yield from self._factor(term, codings[term], list(columns))
                continue
            cells = term in products and products[term] <= indicators
            for column in columns:
                level = "" if encoder.names[column] == term else encoder.names[column]
                yield term, level, *self.figures[column], False, self.sums[column] if cells else np.nan

    def _factor(self, term: str, coding: Any, columns: list[int]) -> Iterator[_Line]:
        basis = coding.full if len(columns) == len(coding.full.suffixes) else coding.reduced
        figures, exposures = self.figures[columns], self.sums[columns]
        if basis.table is not None:
            figures = self._combined(term, basis.table, columns)
            spanning = np.vstack([np.ones(len(basis.table)), basis.table.T])
            known = np.linalg.matrix_rank(spanning) == len(basis.table)
            exposures = np.linalg.pinv(spanning) @ np.r_[self.total, exposures] * (1 if known else np.nan)
        elif basis.omitted >= 0:
            figures = np.insert(figures, basis.omitted, 0.0, axis=0)
            exposures = np.insert(exposures, basis.omitted, self.total - exposures.sum())
        for place, level in enumerate(coding.levels):
            yield term, level, *figures[place], place == basis.omitted, exposures[place]

    def _combined(self, term: str, table: np.ndarray, columns: list[int]) -> np.ndarray:
        """Each level's part of eta, under contrasts other than indicators."""
        if self.method == "profile":
            raise ValueError(f"The levels of {term} are not coefficients, so they have no profiles. Use method='z'.")
        covariance = np.asarray(self.fit.cov_params())[np.ix_(columns, columns)]
        half = self.fit._critical_value(self.alpha, self.method) * np.sqrt((table @ covariance * table).sum(axis=1))
        return (table @ self.figures[columns, 0])[:, None] + half[:, None] * [0, -1, 1]


def relativities(fit: Estimates, limits: Any, alpha: float, method: str) -> Any:
    pandas = require("pandas", "formula")
    terms, levels, *logs, base, exposure = zip(*_Rating(fit, np.asarray(limits), alpha, method).lines(), strict=True)
    with np.errstate(over="ignore"):
        table = dict(zip(("relativity", "lower", "upper"), np.exp(logs), strict=True), base=np.array(base))
    if fit._rows is not None:
        table["exposure"] = np.array(exposure)
    index = pandas.MultiIndex.from_arrays([np.array(terms, object), np.array(levels, object)], names=["term", "level"])
    return pandas.DataFrame(table, index, copy=False)
