"""The value of an atom in some rows. The tree is interpreted, never compiled, and arithmetic is in float64."""

from __future__ import annotations

import ast
import builtins
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmfast.base.errors import DomainError, listing
from glmfast.data.alignment import RowLabels, index_of
from glmfast.data.design import READABLE
from glmfast.data.spelling import tidy
from glmfast.formula.columns import Column
from glmfast.formula.frequencies import SUMMARIES
from glmfast.formula.groups import Coded
from glmfast.formula.levels import refuse_text
from glmfast.formula.libraries import read_column
from glmfast.formula.operators import binary, compare, has_type, is_text, unary, widened
from glmfast.formula.parsing import Atom
from glmfast.formula.quantiles import learn_state
from glmfast.formula.scope import Scope, data_arguments, is_plain, reached
from glmfast.formula.smooths import smooth_value
from glmfast.formula.spelling import tidy_all
from glmfast.formula.splines import IN_PLACE, Spline
from glmfast.formula.states import LEARNERS
from glmfast.formula.tables import TableRows
from glmfast.formula.transforms import FUNCTIONS, SMOOTHS, STATEFUL, settings_of

_MOST_WRITTEN_OUT = 10_000_000  # rows added by repeating each as often as its frequency says
_MATCHING = frozenset({"isin", "eq", "ne"})  # the conditions that are written as calls


class Matrix(NamedTuple):
    """The value of an atom with several columns, such as a polynomial."""

    values: np.ndarray  # rows x columns, float64
    suffixes: tuple[str, ...]
    spans_intercept: bool = False
    labels: None = None  # as in a Column of numbers


Value = Column | Matrix | Spline


class Interpreter:
    """Evaluates atoms on `rows`.

    With `learning`, it fills the scope: the state of each transform, and the value of each part that is the same
    for all rows, such as ``x.mean()``. With `lenient`, a row for which an atom has no value gets NaN.
    """

    def __init__(self, rows: TableRows, scope: Scope, *, learning: bool = False, lenient: bool = False) -> None:
        self.rows, self.scope, self.learning, self.lenient = rows, scope, learning, lenient
        self.groups: dict[str, Coded] = {}  # the grouping terms that a survey of these rows has coded, by name

    def value(self, atom: Atom, variables: tuple[str, ...], node: Any = None, exempting: bool = False) -> Value:
        """The value of an atom, or of one node in it, checked to be finite. `exempting` spares rows of weight zero."""
        node = node or atom.tree
        self._atom, self._variables = atom, variables
        if node.path in variables:
            value: Value = self.rows.columns[node.path]
        else:
            with np.errstate(all="ignore"):
                value = self._shaped(self._explained(node))
        if isinstance(value, Spline):
            return value
        if isinstance(value, Column) and value.missing is not None:
            self._refuse(value.missing, exempting and value.labels is None)
        span = value.span if isinstance(value, Column) else None
        if value.values.dtype.kind == "f" and not (span and -np.inf < span[0] <= span[1] < np.inf):
            self._check_finite(value.values, exempting)
        return value

    def as_factor(self, value: Value) -> Column:
        """The value just computed, as codes."""
        if not isinstance(value, Column):
            raise ValueError(f"A factor must be one column, but {self._atom.text} has {value.values.shape[1]}.")
        column = value.coded()
        if value.values.dtype.kind == "f" and "/" not in self._atom.text.replace("//", ""):
            # Arithmetic is in float64, but the levels of C(age // 10) should read 2 and 3, not 2.0 and 3.0.
            labels: Any = column.labels
            from_integers = all(self.rows.columns[name].values.dtype.kind in "iub" for name in self._variables)
            if from_integers and all(label.is_integer() for label in labels):
                return column._replace(labels=[int(label) for label in labels])
        return column

    def setting(self, atom: Atom, variables: tuple[str, ...], node: Any) -> Any:
        """The value of an option, such as the contrasts of C()."""
        self._atom, self._variables = atom, variables
        return self._explained(node)

    def _explained(self, node: Any) -> Any:
        try:
            return self._evaluate(node)
        except DomainError:
            raise
        except Exception as error:
            labelled = [name for name in self._read_by(node) if self.rows.columns[name].labels is not None]
            if isinstance(error, TypeError | AttributeError | ValueError):
                for name in labelled:
                    refuse_text(self.rows.columns[name], name, self._atom.text, only_if_numeric=True)
            cause = str(error).rstrip(".") or type(error).__name__
            hint = f" It uses {listing(map(repr, labelled))}, which holds labels, not numbers." if labelled else ""
            raise ValueError(f"Cannot evaluate {self._atom.text}: {cause}.{hint}") from error

    def _evaluate(self, node: Any) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if node.path in self._variables:
            return _read_only(widened(self.rows.columns[node.path].decoded()))
        values = self.scope.values
        if node.key in values:
            return values[node.key]
        if node.path in self.scope.functions:
            return self.scope.functions[node.path]
        if node.path in FUNCTIONS:
            return FUNCTIONS[node.path]
        known = len(values)
        # Each type of node has a method of its own name: _binop for ast.BinOp.
        result = getattr(self, f"_{type(node).__name__.lower()}")(node)
        if (index := index_of(result)) is not None and len(index) == self.rows.n_rows:
            self._check_order(node, result, index)
        if not (self.learning and isinstance(node, ast.Call | ast.Attribute | ast.Subscript)):
            return result
        if isinstance(result, pd.Series) and _called(node) == "quantile" and self._frequencies is not None:
            return pd.Series(self._counted_summary(node), result.index)
        if self._is_summary(result):
            parts = reached(node, self._variables, self.scope)
            if self._frequencies is not None and any(part.path in self._variables for part in parts):
                result = self._counted_summary(node)
            while len(values) > known:  # the parts of a frozen value are never needed again
                values.popitem()
            values[vars(node)["key"]] = deepcopy(result)
        return result

    def _check_order(self, node: Any, result: pd.Series | pd.DataFrame, index: pd.Index) -> None:
        """The caller's own data go by the table's labels. A function gets rows that are labelled 0, 1, 2 and so on."""
        labels, read = self.rows.labels, self._read_by(node)
        if read:
            numbered = pd.RangeIndex(self.rows.n_rows)
            if index.equals(numbered) or not index.is_unique:
                return
            if any(np.array_equal(index, self.rows.columns[name].decoded()) for name in read):
                return  # as in rates[key], which is labelled by the keys
            labels = RowLabels((*labels.indexes, ("its input", numbered)), labels.kept)
        labels.check({node.key: result})

    def _read_by(self, node: Any) -> list[str]:
        paths = {getattr(each, "path", None) for each in ast.walk(node)}
        return [name for name in self._variables if name in paths]

    def _is_summary(self, result: Any) -> bool:
        if hasattr(result, "__formulaic_metadata__") or isinstance(result, dict | Spline):
            return False
        per_row = isinstance(result, np.ndarray | list) and np.shape(result)[:1] == (self.rows.n_rows,)
        return not per_row and is_plain(result)

    @cached_property
    def _frequencies(self) -> np.ndarray | None:
        """None if they could make no difference, or if the fit is going to refuse them."""
        frequencies = self.rows.frequencies
        return frequencies if frequencies is not None and frequencies.any() and (frequencies != 1).any() else None

    def _counted_summary(self, node: Any) -> Any:
        """A summary such as x.mean() or np.quantile(x, 0.5), with each row counted as often as it occurs."""
        assert self._frequencies is not None
        if (name := _called(node)) in SUMMARIES:
            args = [self._evaluate(arg) for arg in node.args]
            options = {keyword.arg: self._evaluate(keyword.value) for keyword in node.keywords}
            is_method = isinstance(node.func, ast.Attribute) and bool(self._read_by(node.func))
            if is_method:
                args.insert(0, self._evaluate(node.func.value))
            elif self.scope.functions.get(node.func.path) not in (getattr(np, name), getattr(builtins, name, np)):
                args.clear()  # the caller's own function of that name
            if name in ("std", "var"):
                options.setdefault("ddof", int(is_method))  # as in pandas, or in NumPy
            if args and self._is_per_row(x := widened(args[0])) and has_type(x, "bf"):
                present = self._frequencies > 0
                with suppress(TypeError):  # an option that only the original has
                    return SUMMARIES[name](x[present].astype(float), self._frequencies[present], *args[1:], **options)
        return self._written_out(node)

    def _written_out(self, node: Any) -> Any:
        """Learn a node from the rows, each repeated as often as it occurs."""
        frequencies, n_rows = self._frequencies, self.rows.n_rows
        assert frequencies is not None
        if (frequencies % 1).any() or frequencies.sum() > n_rows + _MOST_WRITTEN_OUT:
            raise ValueError(
                f"{node.key} needs each row repeated, for which freq_weights are too large or not whole. "
                "Work it out first, and put the value in the formula"
            )
        rows = TableRows({name: self.rows.columns[name] for name in self._variables}, n_rows)
        rows = rows.take(np.repeat(np.arange(n_rows), frequencies.astype(np.intp)))
        return Interpreter(rows, self.scope, learning=True).setting(self._atom, self._variables, node)

    def _binop(self, node: ast.BinOp) -> Any:
        return binary(node.op, self._evaluate(node.left), self._evaluate(node.right))

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        return unary(node.op, self._evaluate(node.operand))

    def _compare(self, node: ast.Compare) -> Any:
        nodes = node.left, *node.comparators
        if any(isinstance(symbol, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for symbol in node.ops):
            for side in nodes:
                self._check_alphabetical(side)
        sides = [self._compared(side) for side in nodes]
        for side in sides:
            # A comparison would turn NaN into False. Under np.where, the other branch may be the one taken.
            if self._is_per_row(side) and side.dtype.kind == "f" and "where(" not in self._atom.text:
                self._check_finite(side)
        return reduce(np.logical_and, map(compare, node.ops, sides, sides[1:]))

    def _compared(self, node: Any) -> Any:
        """One side of a condition, in which the spellings of a label are equal."""
        if self.scope.exact_text:
            return widened(self._evaluate(node))
        if node.path in self._variables and (column := self.rows.columns[node.path]).labels is not None:
            return widened(column._replace(labels=[tidy(label) for label in column.labels]).decoded())
        value = widened(self._evaluate(node))
        return tidy_all(value) if is_text(value) else value

    def _check_alphabetical(self, node: Any) -> None:
        """Labels compare as text, which would go against any other order that their column declares."""
        if node.path in self._variables and (column := self.rows.columns[node.path]).kind == "declared":
            words = [tidy(label) for label in column.labels or () if isinstance(label, str)]
            if words != sorted(words):
                raise DomainError(
                    f"{self._atom.text} would compare the levels of {node.path} alphabetically, not in their declared "
                    f"order. List those that you mean, as in I({node.key} in {words[-2:]})."
                )

    def _list(self, node: ast.List | ast.Tuple) -> list[Any]:
        return [self._evaluate(item) for item in node.elts]

    def _tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._list(node))

    def _dict(self, node: ast.Dict) -> dict[Any, Any]:
        return dict(zip(map(self._evaluate, node.keys), map(self._evaluate, node.values), strict=True))

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self._evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _subscript(self, node: ast.Subscript) -> Any:
        return self._evaluate(node.value)[self._evaluate(node.slice)]

    def _attribute(self, node: ast.Attribute) -> Any:
        owner = self._evaluate(node.value)
        is_vector = isinstance(owner, np.ndarray) and owner.ndim == 1
        return getattr(pd.Series(owner, copy=True) if is_vector else owner, node.attr)

    def _call(self, node: Any) -> Any:
        path = node.func.path
        built_in = path in FUNCTIONS and path not in self.scope.functions
        if built_in and path in STATEFUL:
            return self._transformed(node)
        convert = widened if built_in else self._for_caller
        function = FUNCTIONS[path] if built_in else self.scope.functions.get(path) or self._evaluate(node.func)
        evaluate = self._evaluate
        if _called(node) in _MATCHING and path not in self.scope.functions:
            evaluate = self._compared
            if not built_in:
                function = getattr(pd.Series(self._compared(node.func.value)), node.func.attr)
        args = [convert(evaluate(arg)) for arg in node.args]
        options = {keyword.arg: convert(self._evaluate(keyword.value)) for keyword in node.keywords}
        if built_in and path != "I":
            args = [arg.astype(float) if has_type(arg, "b") else arg for arg in args]
        if not getattr(function, "__is_stateful_transform__", False):
            return function(*args, **options)
        if self.learning and self._frequencies is not None and node.key not in self.scope.states:
            self._written_out(node)
        return function(*args, **options, _state=self._state(node))

    def _state(self, node: Any) -> dict[str, Any]:
        return self.scope.states.setdefault(node.key, {}) if self.learning else dict(self.scope.states[node.key])

    def _transformed(self, node: Any) -> Any:
        """The value of a built-in transform that has a state. A spline that is a whole atom is not written out."""
        path, whole = node.func.path, node is self._atom.tree and self._atom.wrapper is None
        if not node.args:
            raise TypeError(f"it needs a variable first, as in {path}(x)")
        if path in SMOOTHS and not whole:
            return FUNCTIONS[path]()
        variables = [self._measurements(arg) for arg in data_arguments(node)]
        args = [widened(self._evaluate(arg)) for arg in node.args[len(variables) :]]
        options = {keyword.arg: widened(self._evaluate(keyword.value)) for keyword in node.keywords}
        if path in SMOOTHS:
            if not all(map(self._is_per_row, variables)):
                raise ValueError(f"each of its variables must be one column, and options go by name: {path}(..., k=20)")
            self._learn(node, variables, len(variables), **options)
            return smooth_value(variables, self._state(node))
        x = variables[0] if path in IN_PLACE and whole else np.asarray(variables[0], float)
        if path in IN_PLACE or self._frequencies is not None:
            self._learn(node, [x], *args, **options)
        if path == "bs" and options.get("extrapolation", "raise") == "raise":
            if (frequencies := self.rows.frequencies) is not None and not frequencies.all():
                options["extrapolation"] = "extend"  # a row that never occurs had no say in the bounds
            elif self.lenient:
                options["extrapolation"] = "na"
        if path in IN_PLACE and whole and self._is_per_row(x):
            spline = IN_PLACE[path](x, self._state(node), settings_of(path, args, options))
            if spline is not None:
                if spline.x[0] is not x:
                    self._check_finite(spline.x[0])
                return spline
        return FUNCTIONS[path](np.asarray(x, float), *args, **options, _state=self._state(node))

    def _learn(self, node: Any, variables: list[np.ndarray], /, *args: Any, **options: Any) -> None:
        """Put the state of a built-in transform in the scope, if it is still to be learnt."""
        if not self.learning or node.key in self.scope.states:
            return
        path, frequencies = node.func.path, self._frequencies
        if frequencies is not None:
            variables, frequencies = [x[frequencies > 0] for x in variables], frequencies[frequencies > 0]
        x = variables if path in SMOOTHS else variables[0]
        self.scope.states[node.key] = learn_state(LEARNERS[path](*args, **options), x, frequencies)

    def _measurements(self, node: Any) -> np.ndarray:
        """The argument of a transform that learns a state. A column that the kernel can read keeps its type."""
        column = self.rows.columns[node.path] if node.path in self._variables else None
        if column and column.kind == "number" and column.values.dtype in READABLE and column.values.flags.aligned:
            values = _read_only(column.values)
        else:
            value = widened(self._evaluate(node))
            if is_text(value):
                raise TypeError("it needs numbers")
            if has_type(value, "Mm"):  # they would count in the table's own unit, which new rows need not share
                raise TypeError("it needs numbers, not dates or durations. Count days, as in (end - start).dt.days")
            values = np.require(value, float, ["ALIGNED", "ENSUREARRAY"])
        self._check_finite(np.atleast_1d(values))  # or one bad row would spoil the state, and so every row
        return values

    def _for_caller(self, value: Any) -> Any:
        """The caller's functions get a pandas Series of their own, whatever library the table is from."""
        return pd.Series(value, copy=True) if self._is_per_row(value) else value

    def _is_per_row(self, value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.shape == (self.rows.n_rows,)

    def _shaped(self, result: Any) -> Value:
        if isinstance(result, Spline):
            return result
        notes = getattr(result, "__formulaic_metadata__", None)
        result = result if notes is None else result.__wrapped__
        labels = notes and notes.column_names
        if isinstance(result, dict | pd.DataFrame):
            labels, result = list(result), np.array([result[label] for label in result], float).T
        if np.ndim(result) == 0 and self._atom.wrapper == "offset":
            result = np.full(self.rows.n_rows, result)
        if np.ndim(result) not in (1, 2) or len(result) != self.rows.n_rows:
            raise ValueError(
                f"{self._atom.text} must give a value for each of {self.rows.n_rows:,} rows, "
                f"but its shape is {np.shape(result)}."
            )
        if np.ndim(result) == 1:
            return read_column(result, self._atom.text)
        values = np.asarray(result, float)
        suffixes = tuple(f"[{label}]" for label in labels or range(values.shape[1]))
        return Matrix(values, suffixes, bool(notes and notes.spans_intercept))

    def _check_finite(self, values: np.ndarray, exempting: bool = False) -> None:
        if np.count_nonzero(finite := np.isfinite(values)) < finite.size:
            self._refuse(~finite.reshape(len(finite), -1).all(axis=1), exempting)

    def _refuse(self, bad: np.ndarray, exempting: bool) -> None:
        for key in ("weights", "freq_weights"):
            if exempting and (weights := self.rows.arguments.get(key)) is not None and weights.labels is None:
                bad = bad & (weights.values != 0)
        if bad.any() and not self.lenient:
            raise self._undefined(bad)

    def _undefined(self, bad: np.ndarray) -> DomainError:
        row = int(bad.argmax())
        inputs = [
            f"{name} = {self.rows.columns[name].take(slice(row, row + 1)).decoded()[0]}" for name in self._variables
        ]
        return DomainError(
            f"{self._atom.text} has no finite value in {np.count_nonzero(bad):,} of {len(bad):,} rows; the first is "
            f"row {self.rows.position(row)}, where {listing(inputs)}. Correct or remove those rows, or change the term."
        )


def _called(node: Any) -> str:
    """The name of a call's function or method, without its owner."""
    return node.func.key.rpartition(".")[2] if hasattr(node, "func") else ""


def _read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view
