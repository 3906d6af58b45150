"""Read a model from a file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from glmfast._version import __version__
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.encoder import Encoder
from glmfast.data.groups import Grouping
from glmfast.families.base import Family
from glmfast.fitted.prediction import Predictor
from glmfast.saving import format1
from glmfast.saving.families import restore_family
from glmfast.saving.fits import restore_fit
from glmfast.saving.groupings import restore_grouping, with_saved_effects
from glmfast.saving.schema import FORMAT, VERSION, Document, MatrixDesign, TableDesign
from glmfast.saving.validation import check_document, expect
from glmfast.saving.values import Refusal, from_json


def read(path: str | os.PathLike[str], functions: Mapping[str, Any], family: Family | None) -> Predictor:
    """The record in a file, as for `glmfast.load`. That of a fit is a `Fitted`."""
    name = repr(os.fspath(path))
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name} is truncated, damaged or not a saved model: it is not valid JSON ({error})."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{name} is not a saved glmfast model.")
    if document.get("version") not in (1, VERSION):
        raise ValueError(
            f"{name} has format version {document.get('version')!r}, and glmfast {__version__} reads up to version "
            f"{VERSION}. Upgrade glmfast to open a file from a newer release."
        )
    try:
        is_old = document["version"] == 1
        document = format1.migrate(from_json(document, format1.RECORDS)) if is_old else from_json(document)
        return _restore(cast(Document, document), functions, family)
    except Refusal as refusal:
        raise ValueError(str(refusal)) from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks or misnames {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{name} is damaged: {cause}. Save the model again.") from error


def _restore(document: Document, functions: Mapping[str, Any], given: Family | None) -> Predictor:
    check_document(document)
    family = restore_family(document["family"], given)
    groupings = tuple(map(restore_grouping, document["groupings"]))
    several, n_columns = document["several"], len(document["names"])
    expect(family.several == (several is not None), "several")
    encoder = _restore_encoder(document["design"], functions, several["n_columns"] if several else n_columns, groupings)
    if several:
        from glmfast.saving import several as parts

        encoder = parts.restore_encoder(several, encoder, family)
    encoder.groupings = with_saved_effects(encoder.groupings, groupings)
    expect(encoder.names == document["names"], "names")
    model = Predictor(family, encoder, document["params"])
    if document["fit"] is None:
        return model
    fit = restore_fit(document["fit"], model)
    return parts.restore_record(several, fit) if several else fit


def _restore_encoder(
    saved: MatrixDesign | TableDesign, functions: Mapping[str, Any], n_columns: int, groupings: tuple[Grouping, ...]
) -> Encoder:
    if saved["kind"] == "matrix" and groupings:
        from glmfast.absorbed.arrays import AbsorbingEncoder

        encoder = AbsorbingEncoder(n_columns, False, saved["names"], saved["required"])
        encoder.groupings = groupings
        return encoder
    if saved["kind"] == "matrix":
        return ArrayEncoder(n_columns - saved["intercept"], saved["intercept"], saved["names"], saved["required"])
    from glmfast.saving.formulas import restore_table  # models of arrays need no pandas

    return restore_table(saved, functions, [grouping.levels for grouping in groupings])
