"""Writing and reading the file."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from glmfast._version import __version__
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.basis import Basis
from glmfast.data.encoder import Encoder
from glmfast.engine.edge import EdgeRows
from glmfast.engine.estimate import Covariance, Estimate, Separation
from glmfast.engine.options import Figures
from glmfast.families.base import Family
from glmfast.result import Fit
from glmfast.results.estimates import Record
from glmfast.results.labels import frozen
from glmfast.results.model import Model
from glmfast.saving.families import family_from_json, family_to_json
from glmfast.saving.values import Refusal, expect, from_json, is_array, to_json

FORMAT, VERSION = "glmfast model", 1

# These names, and the records' field names, are part of the format. A new field needs a default.
_RECORDS = {
    "estimate": Estimate,
    "basis": Basis,
    "covariance": Covariance,
    "figures": Figures,
    "edge": EdgeRows,
    "separation": Separation,
    "record": Record,
}


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model. The file appears whole or not at all."""
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"glmfast {__version__}",
        "family": family_to_json(model.family),
        "names": list(model.names),
        "params": to_json(model._params, _RECORDS),
        "design": _encoder_to_json(model._encoder),
        "fit": _fit_to_json(model) if isinstance(model, Fit) else None,
    }
    text = json.dumps(document, allow_nan=False) + "\n"
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save the model as {os.fspath(path)!r}: its folder does not exist.")
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(
    path: str | os.PathLike[str], *, functions: Mapping[str, Any] | None = None, family: Family | None = None
) -> Any:
    """Read a model that ``save`` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        Your own functions that the formula calls, under the names that it uses.
    family : Family, optional
        The family of the fit, if it or its link is your own.

    Returns
    -------
    Fit or Model
        With the same predictions, intervals for the mean and summary. A fit has no training rows, so it has no
        residuals or refits.

    Raises
    ------
    ValueError
        If the file is damaged or from a newer release, or needs a function that was not passed.
    """
    if not isinstance(functions, Mapping | None):
        raise TypeError("functions must be a dict from the names in the formula to functions, such as {'f': f}.")
    name = repr(os.fspath(path))
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name} is truncated, damaged or not a saved model: it is not valid JSON ({error})."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{name} is not a saved glmfast model.")
    if document.get("version") != VERSION:
        raise ValueError(
            f"{name} has format version {document.get('version')!r}, and glmfast {__version__} reads up to version "
            f"{VERSION}. Upgrade glmfast to open a file from a newer release."
        )
    try:
        return _model_from_json(document, functions or {}, family)
    except Refusal as refusal:
        raise ValueError(str(refusal)) from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks or misnames {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{name} is damaged: {cause}. Save the model again.") from error


def _model_from_json(document: dict[str, Any], functions: Mapping[str, Any], given: Family | None) -> Model:
    family = family_from_json(document["family"], given)
    encoder = _encoder_from_json(document["design"], functions, len(document["names"]))
    params = from_json(document["params"], _RECORDS)
    expect(list(encoder.names) == document["names"], "the names")
    expect(is_array(params, np.float64, len(encoder.names)), "the coefficients")
    model = Model.__new__(Model) if document["fit"] is None else _fit_from_json(document["fit"], family, encoder)
    model.__dict__.update(family=family, _encoder=encoder, _params=frozen(params))
    return model


def _encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    if isinstance(encoder, ArrayEncoder):
        names, required = to_json(encoder.given_names, {}), list(encoder.required)
        return {"kind": "matrix", "intercept": encoder.intercept, "names": names, "required": required}
    from glmfast.saving.formulas import encoder_to_json  # models of arrays need no pandas

    return encoder_to_json(encoder)  # type: ignore[arg-type]


def _encoder_from_json(saved: dict[str, Any], functions: Mapping[str, Any], n_columns: int) -> Encoder:
    if saved["kind"] == "matrix":
        intercept = bool(saved["intercept"])
        return ArrayEncoder(n_columns - intercept, intercept, saved["names"], tuple(saved["required"]))
    from glmfast.saving.formulas import encoder_from_json

    return encoder_from_json(saved, functions)


def _fit_to_json(fit: Fit) -> dict[str, Any]:
    later = fit._later if fit._rows is None else fit._finished()
    parts = {"estimate": fit._estimate, "record": fit._record, "robust": fit._robust, "figures": later}
    return {key: to_json(value, _RECORDS) for key, value in parts.items()}


def _fit_from_json(saved: dict[str, Any], family: Family, encoder: Encoder) -> Fit:
    estimate, record, robust, later = (
        from_json(saved[key], _RECORDS) for key in ("estimate", "record", "robust", "figures")
    )
    n_columns, separation = len(encoder.names), estimate.separation
    expect(is_array(estimate.coef, np.float64, _rank(estimate.basis, n_columns)), "the coefficients")
    for basis, matrix in filter(None, (estimate.covariance, robust)):
        expect(is_array(matrix, np.float64, *[_rank(basis, n_columns)] * 2), "the covariances")
    expect(estimate.probe is None or is_array(estimate.probe, np.float64, n_columns), "the aliased columns")
    if separation is not None:
        sound = is_array(separation.probe, np.float64, n_columns) and is_array(separation.unbounded, bool, n_columns)
        expect(sound, "the separated columns")
    expect(isinstance(record, Record) and isinstance(estimate.figures, Figures), "the figures")
    fit = Fit(family, encoder, estimate, record, None)
    fit.__dict__.update(_robust=robust, _later=dict(later))
    return fit


def _rank(basis: Basis, n_columns: int) -> int:
    """The number of a basis's columns, once its positions are known to lie inside the design."""

    def ascending_below(positions: np.ndarray, stop: int) -> bool:
        return is_array(positions, np.int32, len(positions)) and bool(
            (np.diff([-1, *positions.tolist(), stop]) > 0).all()
        )

    rank = len(basis.columns)
    expect(basis.n_columns == n_columns and ascending_below(basis.columns, n_columns), "the columns")
    expect(basis.shift is None or is_array(basis.shift, np.float64, rank), "the centres")
    if basis.replaced is not None:
        shaped = is_array(basis.combinations, np.float64, len(basis.replaced), rank)
        expect(shaped and ascending_below(basis.replaced, rank), "the columns")
    return rank
