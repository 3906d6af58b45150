"""Checksums that tell whether rows are the same, without keeping them."""

from typing import NamedTuple

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.data.source import Source
from glmfast.families.totals import present_rows

_BASE, _MODULUS = 0x9E3779B97F4A7C15, 1 << 64
_Sums = tuple[int, int, int]  # the number of rows, and a polynomial in _BASE for the responses and for the weights


class Fingerprints(NamedTuple):
    """Checksums of the present rows, in order, however they are chunked."""

    responses: float  # with their frequencies
    weights: float


def _scrambled(values: np.ndarray | float) -> np.ndarray:
    """Round numbers differ only in their high bits, so spread those over the low ones."""
    bits = np.atleast_1d(values + 0.0).view(np.uint64)
    bits = (bits ^ (bits >> 32)) * np.uint64(_BASE)
    return bits ^ (bits >> 29)


def _chunk_sums(chunk: Chunk) -> _Sums:
    y, weights, frequencies = present_rows(chunk)
    powers = np.full(len(y), _BASE, np.uint64).cumprod()
    responses = _scrambled(y) + 3 * _scrambled(1.0 if frequencies is None else frequencies)
    return len(y), int((responses * powers).sum()), int((_scrambled(weights) * powers).sum())


def _joined(first: _Sums, second: _Sums) -> _Sums:
    shift = pow(_BASE, first[0], _MODULUS)
    return first[0] + second[0], (first[1] + shift * second[1]) % _MODULUS, (first[2] + shift * second[2]) % _MODULUS


def checksum(source: Source) -> float:
    """Of the caller's arrays that can change and leave the deviance as it was. A stream watches its own rows.

    The deviance sees an exposure only through a copy of its logarithm, and no weight of a row that is fitted exactly.
    """
    sample, total = source.sample, 0.0
    if source.lazy:
        return total
    for weights in (sample.weights, sample.freq_weights):
        if weights is not None:
            total += np.add.reduce(weights)
    if sample.exposure is not None and sample.offset is not None:
        exposure, offset = sample.exposure, sample.offset
        if (present := sample.present) is not None:  # an absent row may hold anything
            exposure, offset = exposure[present], offset[present]
        products = np.add.reduce(exposure) + np.einsum("i,i", exposure, offset)  # the second shows a new order
        total += products
    return float(total)


def fingerprints_of(source: Source) -> Fingerprints:
    """The fingerprints of some rows, from a pass over their responses."""
    _, responses, weights = source.responses().reduce(_chunk_sums, _joined)
    return Fingerprints(float(responses >> 12), float(weights >> 12))
