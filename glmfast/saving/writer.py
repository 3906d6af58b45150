"""Write a model to a file."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from uuid import uuid4

from glmfast._version import __version__
from glmfast.data.arrays import ArrayEncoder
from glmfast.data.encoder import Encoder
from glmfast.fitted.prediction import Predictor
from glmfast.fitted.record import Fitted
from glmfast.saving.families import describe_family
from glmfast.saving.fits import describe_fit
from glmfast.saving.groupings import describe_grouping
from glmfast.saving.schema import FORMAT, VERSION, Document, MatrixDesign, TableDesign
from glmfast.saving.values import to_json

if TYPE_CHECKING:
    from glmfast.formula.encoder import FormulaEncoder


def save(model: Predictor, path: str | os.PathLike[str]) -> None:
    """Write a model. A regular file appears whole or not at all, and keeps its owner and permissions."""
    document: Document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"glmfast {__version__}",
        "family": describe_family(model.family),
        "names": model.names,
        "params": model.params,
        "design": _describe_encoder(model.encoder.first_encoder),
        "groupings": tuple(map(describe_grouping, model.encoder.groupings)),
        "several": None,
        "fit": describe_fit(model) if isinstance(model, Fitted) else None,
    }
    if model.family.several:
        from glmfast.saving.several import describe_several

        document["several"] = describe_several(cast(Any, model))
    text, target = json.dumps(to_json(document), allow_nan=False) + "\n", Path(path)
    if not target.resolve().parent.is_dir():
        raise FileNotFoundError(f"Cannot save the model as {os.fspath(path)!r}: its folder does not exist.")
    is_special = target.exists() and not target.is_file()  # a pipe or a device
    if is_special or not _replace(target.resolve(), text):
        target.write_text(text, encoding="utf-8")


def _describe_encoder(encoder: Encoder) -> MatrixDesign | TableDesign:
    if isinstance(encoder, ArrayEncoder):
        required = cast(Any, encoder.required)
        return {"kind": "matrix", "intercept": encoder.intercept, "names": encoder.given_names, "required": required}
    from glmfast.saving.formulas import describe_table  # models of arrays need no pandas

    return describe_table(cast("FormulaEncoder", encoder))


def _replace(target: Path, text: str) -> bool:
    """Put a finished draft in the target's place. False if this user may not make one there with the same owner."""
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if target.exists():
                old, new = target.stat(), draft.stat()
                if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                    os.chown(draft, old.st_uid, old.st_gid)
                shutil.copystat(target, draft)  # with any access control list
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except PermissionError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True
