"""A formula's smooths, and the random effects beside them, as blocks of penalised columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from glmfast.base.errors import listing
from glmfast.data.splines import RandomEffect, SmoothTerm
from glmfast.formula.coding import Coding
from glmfast.formula.layout import Block, Layout
from glmfast.formula.parsing import Atom
from glmfast.formula.recipe import Recipe
from glmfast.formula.smooths import smooth_terms


def smooth_name(atom: Atom) -> str:
    """A smooth goes by its variables, whatever its options."""
    return f"{atom.tree.func.path}({', '.join(arg.key for arg in atom.tree.args)})"


def penalised_terms(
    recipe: Recipe, labels: Sequence[str], codings: Sequence[Coding], layout: Layout, smooth: Mapping[int, str]
) -> tuple[SmoothTerm, ...]:
    """The curves and surfaces of the smooth atoms, which come by position with their names."""
    parsed, terms = recipe.parsed, list[SmoothTerm]()
    if any(not smooth.keys().isdisjoint(term) for group in parsed.groups for term in group.terms):
        raise ValueError("A smooth cannot be a random slope. For a curve in each group, write s(x, by=g).")
    for block in layout.blocks:
        if any(parsed.atoms[atom].is_random for atom in block.factors):
            terms.append(_random_term(recipe, labels, codings, block))
        elif block.numbers and (own := block.numbers[0][0]) in smooth:
            stem = ":".join([smooth[own], *(labels[atom] for atom, _ in block.numbers[1:])])
            levels = [[labels[k] + suffix for suffix in codings[k].full.suffixes] for k in block.factors]
            names = [":".join([stem, *cell[::-1]]) for cell in product(*levels[::-1])]
            terms += smooth_terms(names, block.columns, recipe.scope.states[parsed.atoms[own].tree.key])
    if len({term.name for term in terms}) < len(terms):
        raise ValueError(f"The formula has the same smooth twice, among {listing(term.name for term in terms)}.")
    return tuple(terms)


def _random_term(recipe: Recipe, labels: Sequence[str], codings: Sequence[Coding], block: Block) -> SmoothTerm:
    atoms, slopes = recipe.parsed.atoms, [labels[atom] for atom, _ in block.numbers]
    name = ":".join([*(labels[atom] for atom in block.factors), *slopes])
    if len(block.columns) > 1 or not all(atoms[atom].is_random for atom in block.factors):
        raise ValueError(f"Beside a smooth, a random slope must be that of one number, which it is not in {name}.")
    cells = [cell[::-1] for cell in product(*(codings[atom].levels or () for atom in block.factors[::-1]))]
    levels = tuple(cell[0] if len(cell) == 1 else ":".join(map(str, cell)) for cell in cells)
    factor = ":".join(atoms[atom].tree.key for atom in block.factors)
    effect = RandomEffect(factor, ":".join(slopes) or "Intercept", levels)
    return SmoothTerm(name, block.columns[0], np.ones((1, len(levels))), None, effect)
