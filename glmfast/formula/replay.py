"""Whether an atom that calls the user's code gives each row a value that depends on that row alone."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator

import numpy as np

from glmfast.formula.dates import in_unit
from glmfast.formula.evaluation import Interpreter, Value
from glmfast.formula.parsing import Atom
from glmfast.formula.recipe import Recipe
from glmfast.formula.scope import foreign_parts
from glmfast.formula.splines import Spline
from glmfast.formula.tables import TableRows

_UNIT_SAMPLE = 200  # rows
_FILTERING = threading.RLock()  # threads that overlap in catch_warnings leave its filter in place for good


def replays(recipe: Recipe, atom: Atom, rows: TableRows, whole: Value) -> bool:
    """Evaluate an atom again on a few subsets of the rows, and see whether those rows keep their values."""
    variables = recipe.inputs[atom.text]
    if atom.is_name or not any(foreign_parts(atom.tree, variables, recipe.scope)):
        return True
    frequencies = {key: column for key, column in rows.arguments.items() if key == "freq_weights"}
    rows = TableRows({name: rows.columns[name] for name in variables}, rows.n_rows, frequencies)
    agreed = False
    for subset in _subsets(rows):
        try:
            with _FILTERING, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                part = recipe.evaluate(Interpreter(rows.take(subset), recipe.scope, lenient=True), atom)
        except ValueError:
            continue  # some functions need more than a row or two
        if not _same(
            part, whole.take(subset) if isinstance(whole, Spline) else whole._replace(values=whole.values[subset])
        ):
            return False
        agreed = True
    return agreed


def counts_in_units(recipe: Recipe, rows: TableRows, name: str, unit: str) -> bool:
    """Whether some atom changes its value when the same dates or durations come in another unit."""
    rows = rows.take(slice(_UNIT_SAMPLE))
    column = rows.columns[name]
    converted = in_unit(column.values, unit)
    both = [
        TableRows(rows.columns | {name: column._replace(values=values)}, rows.n_rows, rows.arguments)
        for values in (converted, converted.astype(column.values.dtype))
    ]
    return not all(
        _same(*(recipe.evaluate(Interpreter(each, recipe.scope, lenient=True), atom) for each in both))
        for atom in recipe.parsed.predictors
        if name in recipe.inputs[atom.text]
    )


def _subsets(rows: TableRows) -> Iterator[np.ndarray]:
    """Single extreme rows show up centring, capping and ranks; rows in reverse show up lags and running sums."""
    n_rows = rows.n_rows
    yield np.arange(n_rows - 1, -1, -max(2, n_rows // 200))
    singles = {n_rows // 2, n_rows - 1}
    for column in (*rows.columns.values(), *rows.arguments.values()):
        singles |= {int(column.values.argmin()), int(column.values.argmax())}
    for row in sorted(singles):
        yield np.array([row])


def _same(part: Value, whole: Value) -> bool:
    if part.values.shape != whole.values.shape or (part.labels is None) != (whole.labels is None):
        return False
    if part.labels is None:
        ours, theirs = part.values.astype(float), whole.values.astype(float)
        size = np.abs(theirs).max(initial=0, where=np.isfinite(theirs))
        return bool(np.allclose(ours, theirs, rtol=1e-9, atol=1e-12 * size, equal_nan=True))
    return part.missing is None and part.decoded().tolist() == whole.decoded().tolist()  # type: ignore[union-attr]
