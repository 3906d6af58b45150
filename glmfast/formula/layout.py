"""Which design columns each term gets, and the pieces that fill them. No dummy column is ever built."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from glmfast.data.design import LARGE_FACTOR, MAX_COLUMNS, Contrasts, Indicators, Numeric, Piece, Splines
from glmfast.formula.coding import Coding, ColumnSet
from glmfast.formula.columns import code_type
from glmfast.formula.splines import Spline

Part = tuple[tuple[int, bool], ...]  # a product of atoms, each with whether it is reduced


class Block(NamedTuple):
    """The columns of one product of atoms. As in formulaic and R, the first atom varies fastest."""

    factors: tuple[int, ...]
    numbers: tuple[tuple[int, int], ...]  # each atom, and the first of its columns that is used
    columns: np.ndarray  # combinations of the numbers' columns x cells of the factors (or columns of `table`)
    table: np.ndarray | None  # cells x columns, if any factor has contrasts


class Layout(NamedTuple):
    """The columns of a model."""

    names: tuple[str, ...]
    terms: dict[str, tuple[int, ...]]
    blocks: tuple[Block, ...]


class Matched(NamedTuple):
    """A factor in some rows: the table's own codes, and the level of each code (-1 for one that no row has)."""

    codes: np.ndarray
    lookup: np.ndarray
    n_levels: int
    undefined: np.ndarray | None = None  # rows with no level, as past the last bin of pd.cut
    blank: np.ndarray | None = None  # rows that are zero in all the factor's columns

    def levels(self) -> np.ndarray:
        """The level of each row."""
        if np.array_equal(self.lookup, np.arange(len(self.lookup))):
            return self.codes
        return self.lookup.astype(code_type(self.n_levels))[self.codes]


Input = Matched | np.ndarray | Spline  # the value of a factor, of numbers, or of a spline


def lay_out(
    labels: Sequence[str],
    codings: Sequence[Coding],
    terms: tuple[tuple[int, ...], ...],
    intercept: bool,
    absorbed: bool = False,
    smooth: frozenset[int] = frozenset(),
) -> Layout:
    """Give each term its columns, after the intercept. `absorbed` effects span a constant that has no column.

    `smooth` has the atoms that are smooths.
    """
    spanning = tuple(coding.reduced is not None for coding in codings)
    names = ["Intercept"] if intercept else []
    columns, blocks, eliminated = {}, [], 0
    plain = iter(_full_rank_parts(tuple(filter(smooth.isdisjoint, terms)), spanning, intercept or absorbed))
    for term in terms:
        parts = next(plain) if smooth.isdisjoint(term) else [_smooth_part(term, terms, labels, codings, smooth)]
        title, first = ":".join([labels[atom] for atom in term]), len(names)
        products = [
            [(atom, (reduced and codings[atom].reduced) or codings[atom].full) for atom, reduced in part]
            for part in parts
        ]
        widths = [prod([len(chosen.suffixes) for _, chosen in sets]) for sets in products]
        if len(term) == 1 and codings[term[0]].levels and not eliminated and sum(widths) >= LARGE_FACTOR:
            eliminated = sum(widths)  # one large factor is outside the limit
        elif first - eliminated + sum(widths) > MAX_COLUMNS:
            raise too_many_columns(title, sum(widths), first)
        for sets, width in zip(products, widths, strict=True):
            if width:
                blocks.append(_block(sets, codings, len(names)))
                spelt = [[labels[atom] + suffix for suffix in chosen.suffixes] for atom, chosen in sets]
                names += spelt[0] if len(spelt) == 1 else [":".join(each[::-1]) for each in product(*spelt[::-1])]
        if len(names) > first:
            columns[title] = tuple(range(first, len(names)))
    return Layout(tuple(names), columns, tuple(blocks))


def _smooth_part(
    term: tuple[int, ...],
    terms: Sequence[tuple[int, ...]],
    labels: Sequence[str],
    codings: Sequence[Coding],
    smooth: frozenset[int],
) -> Part:
    """A smooth has a curve for every level of its factors, and is centred unless that would lose a number's slope."""
    own = next(atom for atom in term if atom in smooth)
    others = [atom for atom in term if atom != own]
    numbers = [atom for atom in others if codings[atom].levels is None]
    if any(len(codings[atom].full.suffixes) > 1 for atom in numbers) or any(
        codings[atom].full.table is not None for atom in others
    ):
        raise ValueError(
            f"In {':'.join(labels[atom] for atom in term)}, a smooth can be multiplied only by factors and by single "
            "numbers. For a surface, write te(x, z)."
        )
    centred = not numbers or set(others) in map(set, terms)
    return ((own, centred), *((atom, False) for atom in others))


def too_many_columns(term: str, width: int, before: int = 0) -> ValueError:
    """The refusal of a model that is past the limit."""
    others = f", after {before:,} for earlier terms" if before > 1 else ""
    return ValueError(
        f"The term {term} needs {width:,} coefficients{others}, and a model can have {MAX_COLUMNS:,}. "
        "If it is an id, leave it out; otherwise merge its rare levels."
    )


def pieces_of(block: Block, values: Sequence[Input]) -> Iterator[Piece]:
    """The pieces of a block, given each atom's value."""
    inputs: list[tuple[Any, int]] = [(values[atom], first) for atom, first in block.numbers]
    spline = next((each for each in inputs if _stays_in_place(block, *each)), None)
    matrices = [
        (each[0].values if isinstance(each[0], Spline) else each[0])[:, each[1] :]
        for each in inputs
        if each is not spline
    ]
    factors: list[Matched] = [values[atom] for atom in block.factors]  # type: ignore[misc]
    matrices += [~factor.blank[:, None] for factor in factors if factor.blank is not None]
    numbers = reduce(_row_products, matrices) if matrices else None
    if spline:
        yield _spline_piece(block, *spline, factors, numbers)
        return
    if not block.factors:
        assert numbers is not None
        yield Numeric(block.columns[:, 0].copy(), numbers)
        return
    codes, lookup = _cells(factors)
    for position, columns in enumerate(block.columns):
        scale = None if numbers is None else np.ascontiguousarray(numbers[:, position], np.float64)
        if block.table is not None:
            yield Contrasts(columns, codes, block.table if lookup is None else block.table[lookup], scale)
        elif lookup is None:
            yield Indicators(columns, codes, scale)
        else:
            yield Indicators(np.where(lookup < 0, lookup, columns[lookup]), codes, scale)


def _stays_in_place(block: Block, value: Input, first: int) -> bool:
    """Whether an atom is a spline that is multiplied only by indicators and single numbers."""
    return isinstance(value, Spline) and block.table is None and len(value.suffixes) - first == len(block.columns)


def _spline_piece(
    block: Block, spline: Spline, first: int, factors: list[Matched], numbers: np.ndarray | None
) -> Splines:
    columns, scale = block.columns.T, spline.scale
    if numbers is not None:
        scale = np.ascontiguousarray(numbers[:, 0] if scale is None else numbers[:, 0] * scale, np.float64)
    codes, lookup = _cells(factors) if factors else (None, None)
    if lookup is not None:
        columns = np.where(lookup[:, None] < 0, np.int32(-1), columns[lookup])
    return Splines(columns.ravel(), spline.x, spline.bases, np.ascontiguousarray(spline.table[:, first:]), codes, scale)


def _cells(factors: list[Matched]) -> tuple[np.ndarray, np.ndarray | None]:
    """Codes for the combinations of levels, and the cell of each code unless the codes are the cells."""
    first = factors[0]
    if len(factors) == 1 and first.undefined is None and len(first.lookup) <= 2 * first.n_levels + 8:
        return first.codes, first.lookup
    cells = factors[-1].levels().astype(code_type(prod(factor.n_levels for factor in factors)))
    for factor in factors[-2::-1]:
        cells *= factor.n_levels
        cells += factor.levels()
    for factor in factors:
        if factor.undefined is not None:
            cells[factor.undefined] = -1  # for which the kernel predicts NaN
    return cells, None


def _row_products(fast: np.ndarray, slow: np.ndarray) -> np.ndarray:
    products = np.multiply(slow.T[:, None], fast.T[None], dtype=np.float64, order="C")
    return products.reshape(fast.shape[1] * slow.shape[1], len(fast)).T


def _block(sets: list[tuple[int, ColumnSet]], codings: Sequence[Coding], start: int) -> Block:
    factors, numbers, stride = list[tuple[int, ColumnSet, int]](), list[tuple[int, ColumnSet, int]](), 1
    for atom, chosen in sets:
        (numbers if codings[atom].levels is None else factors).append((atom, chosen, stride))
        stride *= len(chosen.suffixes)
    table, columns, n_combinations = None, [start], 1
    if any(chosen.table is not None for _, chosen, _ in factors):
        table = np.ascontiguousarray(reduce(np.kron, [_as_table(chosen) for _, chosen, _ in factors[::-1]]))
    for atom, chosen, stride in factors + numbers:
        steps = list(range(0, len(chosen.suffixes) * stride, stride))
        if codings[atom].levels is None:
            n_combinations *= len(steps)
        elif table is None and chosen.omitted >= 0:
            steps.insert(chosen.omitted, -1)
        columns = [-1 if step < 0 or column < 0 else column + step for step in steps for column in columns]
    return Block(
        tuple([atom for atom, _, _ in factors]),
        tuple([(atom, chosen.omitted + 1) for atom, chosen, _ in numbers]),
        np.array(columns, np.int32).reshape(n_combinations, -1),
        table,
    )


def _as_table(chosen: ColumnSet) -> np.ndarray:
    if chosen.table is not None:
        return chosen.table
    identity = np.eye(len(chosen.suffixes))
    return identity if chosen.omitted < 0 else np.insert(identity, chosen.omitted, 0.0, axis=0)


@lru_cache(maxsize=512)
def _full_rank_parts(
    terms: tuple[tuple[int, ...], ...], spanning: tuple[bool, ...], intercept: bool
) -> list[list[Part]]:
    """For each term, the products that span what earlier terms do not.

    A factor in full is the constant plus the factor reduced. So a term expands into products of reduced factors;
    those already there are dropped, and the rest are folded up again. This is the scheme of patsy and formulaic.
    """
    spanned: set[frozenset[tuple[int, bool]]] = {frozenset()} if intercept else set()
    result = []
    for term in terms:
        if sum(spanning[atom] for atom in term) > 15:
            raise ValueError("An interaction can have at most 15 factors.")
        choices = [[((atom, True),), ()] if spanning[atom] else [((atom, False),)] for atom in term]
        expansion: list[Part] = [sum(choice, ()) for choice in product(*choices)]
        new = [part for part in expansion if frozenset(part) not in spanned]
        spanned.update(map(frozenset, new))
        result.append(_folded(new))
    return result


def _folded(parts: list[Part]) -> list[Part]:
    """Merge each part with the earliest that lacks just one of its reduced factors, which is then there in full."""
    done: dict[frozenset[tuple[int, bool]], tuple[int, Part]] = {}
    for rank, part in enumerate(sorted(parts, key=len)):
        while found := [
            (done[rest][0], rest) for each in part if each[1] and (rest := frozenset(part) - {each}) in done
        ]:
            del done[smaller := min(found)[1]]
            part = tuple((atom, reduced and (atom, True) in smaller) for atom, reduced in part)
        done[frozenset(part)] = rank, part
    return [part for _, part in done.values()]
