"""Copies of chosen rows, in which factors stay as codes."""

from __future__ import annotations

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.data.design import Design, Numeric, Piece, Sparse, Splines
from glmfast.data.groups import Groups


def _at(values: np.ndarray | None, positions: np.ndarray) -> np.ndarray | None:
    if values is None:
        return None
    return values[positions] if values.ndim == 1 else _columns_at(values, positions)


def _columns_at(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Indexing a matrix is several times as slow, and `take` first copies all of one that is not row by row."""
    if values.flags.c_contiguous:
        return values.take(positions, axis=0)
    return np.array([column[positions] for column in values.T]).T


def _piece_at(piece: Piece, positions: np.ndarray) -> Piece:
    if isinstance(piece, Numeric):
        return piece._replace(values=_columns_at(piece.values, positions))
    if isinstance(piece, Sparse):
        starts = piece.row_starts[positions]
        lengths = piece.row_starts[positions + 1] - starts
        row_starts = np.r_[0, lengths.cumsum()]
        entries = np.arange(row_starts[-1]) + (starts - row_starts[:-1]).repeat(lengths)
        return Sparse(piece.columns, row_starts, piece.indices[entries], piece.values[entries])
    values = _at(piece.values, positions)
    if isinstance(piece, Splines):
        return piece._replace(x=tuple(x[positions] for x in piece.x), codes=_at(piece.codes, positions), values=values)
    return piece._replace(codes=piece.codes[positions], values=values)


def design_at(design: Design, positions: np.ndarray) -> Design:
    """The rows of one predictor's design at these positions."""
    pieces = tuple(_piece_at(piece, positions) for piece in design.pieces)
    groups = tuple(Groups(own.codes[positions], own.n_levels, _at(own.values, positions)) for own in design.groups)
    return Design(pieces, len(positions), design.n_columns, design.intercept, groups)


def chunk_at(chunk: Chunk, positions: np.ndarray) -> Chunk:
    """What a sweep reads of the rows at these positions."""
    values = chunk.response, chunk.weights, chunk.freq_weights, chunk.offset
    response, weights, freq_weights, offset = (_at(each, positions) for each in values)
    return Chunk(design_at(chunk.design, positions), response, weights, freq_weights, offset)
