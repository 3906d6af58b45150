"""Where `glm`, `fit` and `predict` hand over data that are read in parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from glmfast.base.progress import counting
from glmfast.base.threads import check_threads
from glmfast.data.alignment import check_order
from glmfast.data.arguments import Arguments
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.encoder import Encoder
from glmfast.data.source import Result
from glmfast.data.training import Training
from glmfast.fitted.labels import by_row
from glmfast.fitted.prediction import Predictor
from glmfast.streams.table import Beside, LazyTable, Part, StreamError

if TYPE_CHECKING:
    from glmfast.formula.encoder import FormulaEncoder
    from glmfast.streams.reader import RowReader


def open_table(data: Any, threads: int | None) -> LazyTable:
    """A user's lazy table or Dask array, behind the one interface."""
    library = type(data).__module__.partition(".")[0]
    check_threads(threads)
    if library == "polars":
        from glmfast.streams.query import PolarsTable

        return PolarsTable(data)
    if library == "pyarrow":
        from glmfast.streams.arrow import open_dataset

        return open_dataset(data, threads)
    if _is_dask_array(data):
        from glmfast.streams.collections import DaskArrays

        return DaskArrays(data, threads)
    from glmfast.streams.frames import DaskFrame

    return DaskFrame(data, threads)


def _is_dask_array(data: Any) -> bool:
    return hasattr(type(data), "rechunk")


def _attach_arguments(table: LazyTable, arguments: Mapping[str, Any]) -> tuple[LazyTable, dict[str, Any]]:
    """Per-row arguments that are collections join the table; the rest are returned."""
    plain = {key: value for key, value in arguments.items() if value is None or isinstance(value, str | Real)}
    beside = {Beside(key): value for key, value in arguments.items() if key not in plain}
    return table.beside(beside) if beside else table, plain


def fit_table(
    fit: Callable[[Training], Result], formula: str, data: Any, arguments: Arguments, will_sweep: bool = False
) -> Result:
    """Learn a formula from a lazy table, and call `fit` on the result.

    `will_sweep` promises that `fit` makes a pass over all the rows, which lets the first pass read less.
    """
    from glmfast.formula.recipe import recipe_for
    from glmfast.formula.tables import Table
    from glmfast.streams.learning import learn, learn_from_preview
    from glmfast.streams.reader import RowReader

    if _is_dask_array(data):
        raise TypeError("A formula needs named columns. Pass a Dask array to glmfast.fit, or make it a DataFrame.")
    threads, progress = arguments.threads, arguments.progress
    table = open_table(data, threads)
    empty = Table(table.empty)
    table, plain = _attach_arguments(table, arguments.per_row)

    def new_reader() -> RowReader:
        recipe = recipe_for(formula, empty, arguments)
        text = frozenset(name for name in recipe.columns if empty.column(name).kind == "text")
        return RowReader(recipe, plain, text, table.factors.intersection(recipe.columns))

    reader = new_reader()
    if will_sweep and (preview := table.preview(reader.names)):
        try:
            with counting(progress, "rows", preview.n_rows) as report:
                training = learn_from_preview(table, new_reader(), preview, threads, report)
            del preview
            return fit(training)
        except StreamError:
            raise
        except ValueError:
            pass  # look at every row: even a bad one may turn out to be dropped
    with counting(progress if table.local else False, "rows") as report, table.holding(reader.names):
        training = learn(table, reader, threads, report)
    return fit(training)


def prepare_matrix(X: Any, y: Any, arguments: Arguments) -> Training:
    """The training data of `fit`, for a Dask array."""
    if not _is_dask_array(X):
        raise TypeError(f"X is a lazy {type(X).__name__}. Fit it with a formula, as in glmfast.glm('y ~ .', ...).")
    from glmfast.streams.arrays import array_training
    from glmfast.streams.collections import DaskArrays

    return array_training(DaskArrays(X, check_threads(arguments.threads)), y, arguments)


def _predict_part(model: Predictor, arguments: dict[str, Any], beside: list[str], part: Part) -> np.ndarray:
    frame = part.frame
    with part.located():
        new = frame["X"] if isinstance(frame, dict) else frame
        return np.asarray(model.predict(new, **arguments, **{key: frame[Beside(key).column] for key in beside}))


def predict(model: Predictor, new: Any, offset: Any, exposure: Any, options: dict[str, Any]) -> Any:
    """Predictions for a lazy table or array: lazy for Dask, and otherwise gathered a batch at a time."""
    bare = model.without_rows()
    given = {"offset": offset, "exposure": exposure}
    check_order(given)
    table = open_table(new, None)
    empty, (table, plain) = table.empty, _attach_arguments(table, given)
    beside = [key for key in given if key not in plain]
    _predict_part(bare, plain | options | dict.fromkeys(beside, 1.0), [], Part(empty))  # refuse now, not when computed
    names = [*_inputs(model.encoder, empty, plain), *(Beside(key).column for key in beside)]
    return by_row(model.encoder, table.map_rows(names, partial(_predict_part, bare, plain | options, beside)), None)


def _inputs(encoder: Encoder, empty: Any, arguments: Mapping[str, Any]) -> list[str]:
    """The columns that prediction reads. There is at least one, to count the rows by."""
    names = [str(name) for name in getattr(empty, "column_names", getattr(empty, "columns", empty))]
    if isinstance(encoder, ArrayEncoder) or isinstance(empty, dict):
        return names
    sources = (encoder.arguments.get(key) if value is None else value for key, value in arguments.items())
    wanted = {*cast("FormulaEncoder", encoder).variables, *sources}
    return [name for name in names if name in wanted] or names[:1]
