"""Reading a column of pandas, polars, Arrow or NumPy, without a copy where its type allows."""

from __future__ import annotations

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from glmfast._native import elementwise
from glmfast.formula.columns import Column, Kind, also_missing, column_of_codes, span_of

_FIRST_LOOK = 2048  # rows that show every level of most factors
_KINDS: dict[str, Kind] = {"f": "number", "i": "number", "u": "number", "b": "boolean", "M": "time", "m": "time"}
_OBJECT_NUMBERS = {
    "integer": np.int64,
    "floating": np.float64,
    "mixed-integer-float": np.float64,
    "decimal": np.float64,
    "empty": np.float64,
    "boolean": np.bool_,
}


def read_column(values: Any, name: str) -> Column:
    """Read a series of pandas, polars or Arrow, an array or a list."""
    if isinstance(values, pd.Series | pd.Index):
        values = values.array
    if isinstance(values, pd.arrays.NumpyExtensionArray):
        values = np.asarray(values)
    elif isinstance(values, pd.api.extensions.ExtensionArray):
        return _read_pandas(values, name)
    if not isinstance(values, np.ndarray):
        if type(values).__module__.startswith("pyarrow") and not hasattr(values, "chunks"):
            values = nw.dependencies.get_pyarrow().chunked_array([values])
        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return read_series(series, name)
        array = np.asarray(values)
        values = np.array(values, object) if array.dtype.kind == "U" else array  # keeps NaN from becoming "nan"
    return _read_array(values, name)


def read_series(series: nw.Series[Any], name: str, declared: bool = False) -> Column:
    """Read a narwhals series. `declared` says that an Arrow column was a categorical in pandas."""
    if series.implementation.is_pandas_like():
        return read_column(series.to_pandas(), name)
    dtype, native = series.dtype, series.to_native()
    missing = series.is_null().to_numpy() if series.null_count() else None
    if missing is not None and missing.all():
        return Column("number", np.zeros(len(series)), missing)
    if dtype.is_numeric() or dtype == nw.Boolean:
        if dtype.is_decimal() or dtype in (nw.Int128, nw.UInt128):
            series = series.cast(nw.Float64)
        if missing is not None:
            series = series.fill_null(False if dtype == nw.Boolean else 0)
        column = _read_array(series.to_numpy(), name, missing)
        return column.coded() if declared else column  # Parquet keeps no dictionary of numbers
    if dtype == nw.Datetime:
        return _read_array(series.dt.replace_time_zone(None).to_numpy(), name)
    if dtype == nw.Date or dtype == nw.Duration or dtype == nw.Object:
        return _read_array(series.to_numpy(), name)
    if dtype.is_nested():
        raise TypeError(f"Column {name!r} has type {dtype}; a model needs one number or label in each row.")
    return _read_polars(native, missing) if series.implementation.is_polars() else _read_arrow(native, declared)


def _read_array(values: np.ndarray, name: str, missing: np.ndarray | None = None) -> Column:
    if values.ndim != 1:
        raise ValueError(f"{name!r} must have one value in each row, but its shape is {values.shape}.")
    if isinstance(values, np.ma.MaskedArray):
        values, missing = values.data, also_missing(None, np.ma.getmaskarray(values))
    code = values.dtype.kind
    if code == "f" and missing is None and (span := span_of(values))[0] <= span[1]:
        return Column("number", values, span=span)
    if code in _KINDS:
        return Column(_KINDS[code], values, also_missing(missing, np.isnan(values)) if code in "fMm" else missing)
    if code == "c":
        raise TypeError(f"{name!r} holds complex numbers; a model needs real ones.")
    try:
        values = np.char.decode(values, "utf-8") if code == "S" else values
        return _read_objects(values.astype(object, copy=False), name, missing)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"Cannot read {name!r} as one number, date or label in each row: {error}") from error


def _read_objects(values: np.ndarray, name: str, missing: np.ndarray | None) -> Column:
    content = "string" if len(values) and isinstance(values[0], str) else pd.api.types.infer_dtype(values, skipna=True)
    if content in _OBJECT_NUMBERS:
        absent = pd.isna(values)
        numbers: np.ndarray = np.where(absent, 0, values).astype(_OBJECT_NUMBERS[content])
        return _read_array(numbers, name, also_missing(missing, absent))
    if content in ("date", "datetime"):
        return _read_pandas(pd.to_datetime(values).array, name)
    codes, labels = pd.factorize(values)
    # A spreadsheet's 1 and "1" are one level.
    return column_of_codes("text", codes, list(map(str, labels)), missing)


def _read_pandas(array: Any, name: str) -> Column:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return column_of_codes("declared", array.codes, np.asarray(dtype.categories, object).tolist())
    if isinstance(dtype, pd.ArrowDtype):
        return read_column(array.__arrow_array__(), name)
    if isinstance(dtype, pd.DatetimeTZDtype):
        array = array.tz_localize(None)
    if dtype.kind in "Mm" or isinstance(dtype, pd.SparseDtype):
        return _read_array(np.asarray(array), name)
    if dtype.kind in _KINDS:
        return _read_array(array.to_numpy(dtype.numpy_dtype, na_value=0), name, also_missing(None, array.isna()))
    codes, labels = array.factorize()
    return column_of_codes("text", codes, np.asarray(labels, object).tolist())


def _read_arrow(chunks: Any, declared: bool) -> Column:
    pa = nw.dependencies.get_pyarrow()
    kind: Kind = "text"
    if pa.types.is_dictionary(chunks.type):
        kind = "declared" if declared or chunks.type.ordered else "categories"
    else:
        if str(chunks.type) in ("string_view", "binary_view"):  # which not all of Arrow's kernels take
            chunks = chunks.cast(pa.large_string())
        chunks = chunks.dictionary_encode()
    array = chunks.combine_chunks()  # this also unifies the chunks' dictionaries
    missing = array.indices.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    codes = array.indices if missing is None else array.indices.fill_null(0)
    return column_of_codes(kind, codes.to_numpy(), array.dictionary.to_pylist(), missing)


def _read_polars(series: Any, missing: np.ndarray | None) -> Column:
    pl = nw.dependencies.get_polars()
    if series.dtype == pl.Categorical:
        return _read_polars_categorical(series, missing)
    kind: Kind = "declared" if series.dtype == pl.Enum else "text"
    if kind == "text":
        # Casting to a known Enum hashes each string once; finding the distinct strings first would hash it twice.
        text = series.cast(pl.String)
        known = text.head(_FIRST_LOOK).drop_nulls().unique()
        series = text.cast(pl.Enum(known), strict=False)
        if series.null_count() > text.null_count():
            series = text.cast(pl.Enum(known.append(text.filter(series.is_null()).drop_nulls().unique())))
    codes = series.to_physical() if missing is None else series.to_physical().fill_null(0)
    return column_of_codes(kind, codes.to_numpy(), series.dtype.categories.to_list(), missing)


def _read_polars_categorical(series: Any, missing: np.ndarray | None) -> Column:
    """Polars numbers the categories of all columns together, so find which of the codes belong to this one."""
    physical = series.to_physical()
    codes = (physical if missing is None else physical.fill_null(physical.min())).to_numpy()
    if not len(codes):
        return Column("categories", np.zeros(0, np.int8), None, ())
    codes, span = (coded := Column("number", codes).coded()).values, len(coded.labels or ())
    examples = elementwise.first_rows(codes, span, span, missing).tolist()
    return Column("categories", codes, missing, [None if row < 0 else series.item(row) for row in examples])
