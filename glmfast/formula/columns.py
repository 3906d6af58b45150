"""One column of any table library as NumPy arrays: numbers in place, and text or categories as integer codes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

Label = str | int | float | bool
Kind = Literal["number", "boolean", "time", "text", "categories", "declared"]

_FIRST_LOOK = 2048  # rows that show every level of most factors
_LONGEST_LOOK = 1 << 18  # NumPy widens an index to 8 bytes, so look at a bounded number of codes at a time
_CACHED = 1 << 15  # numbers that stay in cache from one pass to the next
_KINDS: dict[str, Kind] = {"f": "number", "i": "number", "u": "number", "b": "boolean", "M": "time", "m": "time"}
_OBJECT_NUMBERS = {
    "integer": np.int64,
    "floating": np.float64,
    "mixed-integer-float": np.float64,
    "decimal": np.float64,
    "empty": np.float64,
    "boolean": np.bool_,
}


class Column(NamedTuple):
    """Values, or codes into `labels`. A "declared" column has categories in an order that its owner chose."""

    kind: Kind
    values: np.ndarray
    missing: np.ndarray | None = None  # `values` holds nothing of meaning in these rows
    labels: Sequence[Any] | None = None  # None stands for a code that no row has
    span: tuple[float, float] | None = None  # the least and greatest value, if reading them came at no cost

    def take(self, rows: np.ndarray | slice) -> Column:
        """The column at rows that are not missing."""
        return Column(self.kind, self.values[rows], None, self.labels)

    def decoded(self) -> np.ndarray:
        """The values, with labels in place of codes."""
        if self.labels is None:
            return self.values
        is_text = any(isinstance(label, str) for label in self.labels)
        return np.array(self.labels, object if is_text or None in self.labels else None)[self.values]

    def coded(self) -> Column:
        """The column as codes into its distinct values."""
        if self.labels is not None:
            return self
        values = self.values
        if self.kind == "boolean":
            return Column("categories", np.ascontiguousarray(values).view(np.int8), self.missing, (False, True))
        if values.dtype.kind in "iu" and len(values):
            low, high = int(values.min()), int(values.max())
            if high - low < 1024:  # a subtraction is ten times as quick as hashing
                codes = np.subtract(values, low, out=np.empty(len(values), code_type(high - low + 1)), casting="unsafe")
                return Column("categories", codes, self.missing, range(low, high + 1))
        codes, distinct = pd.factorize(values)
        labels = pd.Index(distinct).tolist() if self.kind == "time" else distinct.tolist()
        if values.dtype == np.float32:  # 0.1, not 0.10000000149
            labels = distinct.astype(str).astype(float).tolist()
        return _labelled("categories", codes, labels, self.missing)

    def used(self) -> list[int]:
        """The codes that occur."""
        assert self.labels is not None
        wanted = np.array([label is not None for label in self.labels], bool)
        seen = ~wanted
        for rows in _growing_slices(len(self.values)):
            seen[self.values[rows].astype(np.intp)] = True
            if seen.all():
                break
        return (seen & wanted).nonzero()[0].tolist()


def code_type(n_codes: int) -> type[np.signedinteger]:
    """The narrowest signed integer for that many codes."""
    return np.int8 if n_codes < 1 << 7 else np.int16 if n_codes < 1 << 15 else np.int32


def span_of(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest of some numbers; NaN if any is, or if there are none."""
    if len(values) > _CACHED:
        spans = np.array([span_of(values[start : start + _CACHED]) for start in range(0, len(values), _CACHED)])
        return float(spans[:, 0].min()), float(spans[:, 1].max())
    return (float(np.minimum.reduce(values)), float(np.maximum.reduce(values))) if len(values) else (np.nan, np.nan)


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
    """Read a narwhals series. `declared` says that an Arrow dictionary has its order from pandas."""
    if series.implementation.is_pandas_like():
        return read_column(series.to_pandas(), name)
    dtype, native = series.dtype, series.to_native()
    missing = series.is_null().to_numpy() if series.null_count() else None
    if missing is not None and missing.all():
        return Column("number", np.zeros(len(series)), missing)
    if dtype.is_numeric() or dtype == nw.Boolean:
        if dtype.is_decimal() or dtype == nw.Int128:
            series = series.cast(nw.Float64)
        if missing is not None:
            series = series.fill_null(False if dtype == nw.Boolean else 0)
        return _read_array(series.to_numpy(), name, missing)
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
        values, missing = values.data, _either(None, np.ma.getmaskarray(values))
    code = values.dtype.kind
    if code == "f" and missing is None and (span := span_of(values))[0] <= span[1]:
        return Column("number", values, span=span)
    if code in _KINDS:
        return Column(_KINDS[code], values, _either(missing, np.isnan(values)) if code in "fMm" else missing)
    if code == "c":
        raise TypeError(f"{name!r} holds complex numbers; a model needs real ones.")
    values = values.astype(str).astype(object) if code == "S" else values.astype(object, copy=False)
    content = "string" if len(values) and isinstance(values[0], str) else pd.api.types.infer_dtype(values, skipna=True)
    if content in _OBJECT_NUMBERS:
        absent = pd.isna(values)
        return _read_array(np.where(absent, 0, values).astype(_OBJECT_NUMBERS[content]), name, _either(missing, absent))
    if content in ("date", "datetime"):
        return _read_pandas(pd.to_datetime(values).array, name)
    codes, labels = pd.factorize(values)
    return _labelled("text", codes, list(map(str, labels)), missing)  # a spreadsheet's 1 and "1" are one level


def _read_pandas(array: Any, name: str) -> Column:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _labelled("declared", array.codes, np.asarray(dtype.categories, object).tolist())
    if isinstance(dtype, pd.ArrowDtype):
        return read_column(array.__arrow_array__(), name)
    if isinstance(dtype, pd.DatetimeTZDtype):
        array = array.tz_localize(None)
    if dtype.kind in "Mm" or isinstance(dtype, pd.SparseDtype):
        return _read_array(np.asarray(array), name)
    if dtype.kind in _KINDS:
        return _read_array(array.to_numpy(dtype.numpy_dtype, na_value=0), name, _either(None, array.isna()))
    codes, labels = array.factorize()
    return _labelled("text", codes, np.asarray(labels, object).tolist())


def _read_arrow(chunks: Any, declared: bool) -> Column:
    pa = nw.dependencies.get_pyarrow()
    kind: Kind = "text"
    if pa.types.is_dictionary(chunks.type):
        kind = "declared" if declared or chunks.type.ordered else "categories"
    else:
        chunks = chunks.dictionary_encode()
    array = chunks.combine_chunks()  # this also unifies the chunks' dictionaries
    missing = array.indices.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    codes = array.indices if missing is None else array.indices.fill_null(0)
    return _labelled(kind, codes.to_numpy(), array.dictionary.to_pylist(), missing)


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
    return _labelled(kind, codes.to_numpy(), series.dtype.categories.to_list(), missing)


def _read_polars_categorical(series: Any, missing: np.ndarray | None) -> Column:
    """Polars numbers the categories of all columns together, so find which of the codes belong to this one."""
    physical = series.to_physical()
    codes = (physical if missing is None else physical.fill_null(physical.min())).to_numpy()
    if not len(codes):
        return Column("categories", np.zeros(0, np.int8), None, ())
    codes, span = (coded := Column("number", codes).coded()).values, len(coded.labels or ())
    example = np.full(span, -1)
    for rows in _growing_slices(len(codes)):
        numbers = np.arange(rows.start, rows.stop)
        if missing is None:
            example[codes[rows].astype(np.intp)] = numbers
        else:
            numbers = numbers[~missing[rows]]
            example[codes[numbers]] = numbers
        if example.min() >= 0:
            break
    labels = np.full(span, None)
    labels[example >= 0] = series.gather(example[example >= 0]).to_list()
    return Column("categories", codes, missing, labels.tolist())


def _labelled(kind: Kind, codes: np.ndarray, labels: list[Any], missing: np.ndarray | None = None) -> Column:
    if len(codes) and codes.dtype.kind == "i" and codes.min() < 0:
        missing = _either(missing, codes < 0)
    if not set(map(type, labels)) <= {str, int, bool}:
        labels = [_plain_label(label) for label in labels]
        if None in labels:
            missing = _either(missing, np.array([label is None for label in labels])[codes])
    narrow = np.dtype(code_type(len(labels)))
    codes = codes.view(narrow) if codes.itemsize == narrow.itemsize else codes.astype(narrow)
    return Column(kind, np.ascontiguousarray(codes), missing, labels)


def _plain_label(label: Any) -> Label | None:
    """A label that JSON can hold. Intervals and dates go by their text, as they do in the coefficients' names."""
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    if label is None or label != label:
        return None
    return label if type(label) in (str, int, float, bool) else str(label)


def _either(missing: np.ndarray | None, more: np.ndarray) -> np.ndarray | None:
    if missing is not None:
        return missing | more
    return more if np.count_nonzero(more) else None


def _growing_slices(n_rows: int) -> Iterator[slice]:
    start, size = 0, _FIRST_LOOK
    while start < n_rows:
        yield slice(start, min(start + size, n_rows))
        start, size = start + size, min(4 * size, _LONGEST_LOOK)
