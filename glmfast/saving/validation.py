"""Hold a file to the schema, and check that its parts fit together, before the kernel reads any of them."""

from __future__ import annotations

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin, is_typeddict

import numpy as np

from glmfast.saving.schema import Document, SavedBasis, SavedCoding, SavedCovariance, SavedFit, SavedRobust, TableDesign


def expect(condition: Any, place: str) -> None:
    """Refuse a part of the file that contradicts another."""
    if not condition:
        raise ValueError(f"{place} does not fit the rest of the model")


def check_type(value: Any, kind: Any, place: str) -> None:
    """Refuse a value that is not of this type from the schema. `place` is its path in the file."""
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return check_type(value, next((each for each in args if _resembles(value, each)), args[0]), place)
    if not _resembles(value, kind):
        raise ValueError(f"{place} cannot be {value!r:.40}")
    parts: list[tuple[Any, Any, str]] = []
    if is_typeddict(kind):
        fields, prefix = kind.__annotations__, f"{place}." if place else ""
        if odd := sorted(map(str, fields.keys() ^ value.keys()), key=lambda key: (key not in fields, key)):
            raise ValueError(f"it {'lacks' if odd[0] in fields else 'has the unknown key'} {prefix}{odd[0]}")
        parts = [(value[key], each, prefix + key) for key, each in fields.items()]
    elif origin is dict:
        parts = [(key, args[0], f"a key of {place}") for key in value]
        parts += [(item, args[1], f"{place}[{key!r}]") for key, item in value.items()]
    elif origin in (tuple, list) and args != (Any,):  # a factor can have a million labels
        kinds = args[:1] * len(value) if origin is list or args[-1] is ... else args
        expect(len(kinds) == len(value), place)
        parts = [(item, kinds[k], f"{place}[{k}]") for k, item in enumerate(value)]
    for part in parts:
        check_type(*part)


def _resembles(value: Any, kind: Any) -> bool:
    """Whether a value is of a type, leaving aside what it contains."""
    origin, args = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        tag = kind.__annotations__.get("kind")
        return isinstance(value, dict) and (tag is None or _resembles(value.get("kind"), tag))
    if origin is Literal:
        return isinstance(value, str) and value in args
    if origin is Annotated:
        return isinstance(value, np.ndarray) and (value.dtype, value.ndim) == args[1:]
    return kind is Any or type(value) is (origin or kind or NoneType) or (kind is float and type(value) is int)


def check_document(document: Document) -> None:
    """Refuse a file that could not have been written as it stands."""
    check_type(document, Document, "")
    n_columns, design, estimated = len(document["names"]), document["design"], document["family"]["estimated"]
    expect((n_columns or document["groupings"]) and document["params"].shape == (n_columns,), "params")
    expect(estimated is None or len(estimated["drift"]) in (0, n_columns), "family.estimated.drift")
    if design["kind"] == "table":
        _check_table(design)
        expect(document["several"] or not design["parts"], "design.parts")
        expect(document["several"] or design["outcomes"] is None or len(design["outcomes"]) == 2, "design.outcomes")
    expect(document["several"] is None or document["fit"], "several")
    if document["fit"] is not None:
        _check_fit(document["fit"], n_columns, [len(each["effects"]) for each in document["groupings"]])
        if random := document["fit"]["random"]:
            shapes, changes = [each["effects"].shape for each in document["groupings"]], random["changes"]
            expect(shapes and [each.shape for each in random["errors"]] == shapes, "fit.random.errors")
            expect([each.shape for each in random["variances"]] == [(k, k) for _, k in shapes], "fit.random.variances")
            square = np.shape(cast(Any, document["fit"]["covariance"]["matrix"]))
            expect(changes is None or changes.shape[1:] == square, "fit.random.changes")


def _check_table(design: TableDesign) -> None:
    n_atoms = len(design["atoms"])
    expect(len(design["codings"]) == len(design["labels"]) == n_atoms, "design.codings")
    terms = [*design["terms"], *(term for group in (*design["groups"], *design["parts"]) for term in group["terms"])]
    factors = [atom for group in design["groups"] for atom in group["factors"]]
    expect(all(term and len(set(term)) == len(term) for term in terms), "design.terms")
    expect({atom for term in terms for atom in term} == set(range(n_atoms)), "design.terms")
    read = {name for atom in (*design["atoms"], *design["offsets"], *factors) for name in atom["inputs"]}
    expect(read == {variable["name"] for variable in design["variables"]}, "design.variables")
    for k, variable in enumerate(design["variables"]):
        needed = {"number": (variable["low"], variable["high"]), "time": ()}.get(variable["kind"], [variable["levels"]])
        expect(None not in needed, f"design.variables[{k}]")
    for k, coding in enumerate(design["codings"]):
        expect(_is_sound(coding), f"design.codings[{k}]")


def _is_sound(coding: SavedCoding) -> bool:
    full, reduced, levels = coding["full"], coding["reduced"], coding["levels"]
    if levels is None:  # numbers can only leave out their first column
        width = len(full["suffixes"])
        whole = full["omitted"] == -1 and full["table"] is None
        return whole and (reduced is None or (reduced["omitted"], len(reduced["suffixes"])) == (0, width - 1))
    for columns in filter(None, (full, reduced)):
        width, omitted, table = len(columns["suffixes"]), columns["omitted"], columns["table"]
        shaped = width == len(levels) - (omitted >= 0) if table is None else table.shape == (len(levels), width)
        if not (shaped and -1 <= omitted < len(levels)):
            return False
    return 0 <= coding["base"] < len(levels) == len(set(levels))


def _check_fit(fit: SavedFit, n_columns: int, n_levels: list[int]) -> None:
    expect(len(fit["coef"]) == _rank(fit["basis"], n_columns, "fit.basis"), "fit.coef")
    _check_covariance(fit["covariance"], n_columns, "fit.covariance")
    expect(0 < fit["data"]["nobs"] < np.inf and fit["data"]["n_dropped"] >= 0, "fit.data")
    if robust := fit["robust"]:
        _check_robust(robust, n_columns)
        expect(np.shape(cast(Any, robust["matrix"])) == (len(fit["covariance"]["basis"]["columns"]),) * 2, "fit.robust")
    if absorption := fit["absorption"]:
        shapes = [(len(fit["coef"]), size) for size in n_levels if absorption["variances"] is not None]
        expect([each.shape for each in absorption["projections"]] == shapes, "fit.absorption.projections")
        expect(
            absorption["variances"] is None or [len(absorption["variances"])] == n_levels, "fit.absorption.variances"
        )
    if aliasing := fit["aliasing"]:
        inside = all(0 <= column < n_columns for column in aliasing["dependent"])
        expect(inside and len(aliasing["probe"]) == n_columns, "fit.aliasing")
    if separation := fit["separation"]:
        expect(len(separation["probe"]) == len(separation["unbounded"]) == n_columns, "fit.separation")


def _check_covariance(covariance: SavedCovariance, n_columns: int, place: str) -> None:
    rank = _rank(covariance["basis"], n_columns, f"{place}.basis")
    if isinstance(matrix := covariance["matrix"], dict):
        plain = covariance["basis"]["shift"] is None and covariance["basis"]["replaced"] is None
        expect(plain and len(matrix["own"]) == matrix["loadings"].shape[1] == rank, f"{place}.matrix")
    else:
        expect(matrix.shape == (rank, rank), f"{place}.matrix")


def _check_robust(robust: SavedRobust, n_columns: int) -> None:
    _check_covariance(robust, n_columns, "fit.robust")
    square = (len(robust["matrix"]),) * 2
    expect(len(robust["n_clusters"]) <= 3 and min(robust["n_clusters"], default=2) >= 2, "fit.robust.n_clusters")
    if cr2 := robust["cr2"]:
        shaped = cr2["whitening"].shape == square and len(cr2["df"]) == n_columns
        expect(shaped and cr2["least_df"] >= 1 and robust["n_clusters"], "fit.robust.cr2")
    expect(all(each.shape == square for each in robust["unseen"]), "fit.robust.unseen")


def _rank(basis: SavedBasis, n_columns: int, place: str) -> int:
    """The number of a basis's columns, once its positions are known to lie inside the design."""

    def ascending_below(positions: np.ndarray, stop: int) -> bool:
        return bool((np.diff([-1, *positions.tolist(), stop]) > 0).all())

    rank, replaced, combinations = len(basis["columns"]), basis["replaced"], basis["combinations"]
    expect(ascending_below(basis["columns"], n_columns), f"{place}.columns")
    expect(basis["shift"] is None or len(basis["shift"]) == rank, f"{place}.shift")
    if replaced is not None:
        shaped = combinations is not None and combinations.shape == (len(replaced), rank)
        expect(shaped and ascending_below(replaced, rank), f"{place}.replaced")
    return rank
