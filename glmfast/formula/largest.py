"""``C(x, base="largest")``: the level with the most exposure as the base."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from glmfast.formula.coding import FactorOptions
from glmfast.formula.columns import Column, Label
from glmfast.formula.evaluation import Interpreter
from glmfast.formula.levels import match_labels
from glmfast.formula.recipe import Recipe, argument
from glmfast.formula.syntax import called

LARGEST = "largest"
_LOGARITHMS = "log", "np.log", "numpy.log"


def asks_for_largest(options: FactorOptions) -> bool:
    """Whether the options of C() leave the base to the exposures."""
    return isinstance(options.base, str) and options.base == LARGEST


def _row_sizes(recipe: Recipe, interpreter: Interpreter) -> np.ndarray:
    """The product of the weights and the exposure, which may come as the offset of its logarithm."""
    rows = interpreter.rows
    parts = [argument(rows, key) for key in ("weights", "freq_weights", "exposure")]
    for atom in recipe.parsed.offsets if parts[-1] is None else ():
        if called(atom.tree) in _LOGARITHMS:
            parts.append(np.exp(recipe.numbers(interpreter, atom, {})))
    sizes = np.ones(rows.n_rows)
    with np.errstate(invalid="ignore"):  # an absent row may hold anything
        for part in parts:
            sizes *= 1 if part is None else part
    return np.nan_to_num(sizes)


def level_sizes(column: Column, recipe: Recipe, interpreter: Interpreter) -> Counter[Label]:
    """The exposure of each label of a factor. Those of several batches add up."""
    assert column.labels is not None
    totals = np.bincount(column.values, _row_sizes(recipe, interpreter)).tolist()
    return Counter(dict(zip(column.labels, totals, strict=False)))


def with_largest(options: FactorOptions, levels: Sequence[Label], sizes: Counter[Label]) -> FactorOptions:
    """The options with their base settled. A level that is itself called "largest" is taken at its word."""
    if LARGEST in levels:
        return options
    places = np.array(match_labels(list(sizes), levels))
    totals = np.bincount(places[places >= 0], np.array(list(sizes.values()))[places >= 0], len(levels))
    return options._replace(base=levels[int(totals.argmax())])
