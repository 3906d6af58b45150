"""What a saved model holds of several linear predictors, beyond its first design and its fit."""

from __future__ import annotations

from typing import Any, cast

from glmfast.data.arrays import ArrayEncoder
from glmfast.data.encoder import Encoder
from glmfast.families.base import Family
from glmfast.fitted.record import Fitted
from glmfast.saving.schema import SavedSeveral
from glmfast.saving.validation import expect
from glmfast.several.encoder import StackedEncoder
from glmfast.several.families import Categorical, SeveralFamily
from glmfast.several.limits import Limit
from glmfast.several.record import SeveralFitted


def describe_several(fit: SeveralFitted) -> SavedSeveral:
    """The part of the file under "several"."""
    encoder = fit.encoder
    return {
        "n_columns": len(encoder.inner.names),
        "matrices": {name: each.names[1:] for name, each in encoder.matrices.items()},
        "symmetric": encoder.symmetric,
        "limits": {name: cast(Any, limit.value) for name, limit in fit.limits.items()},
    }


def restore_encoder(saved: SavedSeveral, inner: Encoder, family: Family) -> StackedEncoder:
    """The encoder of all the parts, from that of the first."""
    assert isinstance(family, SeveralFamily)
    expect(not isinstance(family, Categorical) or family.levels, "family.arguments")
    inner.matrices = {name: ArrayEncoder(len(names), True, names) for name, names in saved["matrices"].items()}
    return StackedEncoder(inner, family, saved["symmetric"])


def restore_record(saved: SavedSeveral, fit: Fitted) -> SeveralFitted:
    """The record, from the part that every fit has."""
    expect(bool(saved["limits"]) == fit.separated, "several.limits")
    return SeveralFitted.of(fit, {name: Limit(limit) for name, limit in saved["limits"].items()})
