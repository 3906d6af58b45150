"""Fitted effects in the record of a fit. They join the offset, so that the rest of the model is an ordinary one."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfast.data.chunk import Chunk
from glmfast.data.groups import Grouping, add_effects
from glmfast.data.memory import changed_whole
from glmfast.data.training import Training


def _with_effects(groupings: Sequence[Grouping], chunk: Chunk) -> Chunk:
    return chunk._replace(offset=add_effects(chunk.offset, groupings, chunk.design.groups))


def given_effects(training: Training, effects: Sequence[np.ndarray]) -> Training:
    """The training data with these effects, levels x columns for each grouping, in all offsets old and new."""
    encoder, source = copy.copy(training.encoder), training.source
    encoder.groupings = tuple(
        grouping._replace(effects=own) for grouping, own in zip(encoder.groupings, effects, strict=True)
    )
    changed = changed_whole(source, partial(_with_effects, encoder.groupings))
    return training._replace(source=changed, encoder=encoder, without_effects=source)


def _table(grouping: Grouping) -> pd.DataFrame:
    table = pd.DataFrame(grouping.effects, grouping.levels, list(grouping.columns), copy=True).dropna()
    table = table.sort_index(key=lambda labels: labels.astype(str) if "mixed" in labels.inferred_type else labels)
    if table.index.nlevels > 1:
        table.index = pd.Index([":".join(map(str, labels)) for labels in table.index])
    return table.rename_axis(grouping.name)


def labelled_effects(groupings: Sequence[Grouping]) -> dict[str, Any]:
    """As `Fit.effects`."""
    shown: dict[str, Any] = {}
    for grouping in groupings:
        name, table = grouping.name, _table(grouping)
        if not grouping.random:
            shown[name] = table.iloc[:, 0].rename(name)
        else:
            shown[name] = pd.concat([shown[name], table], axis=1) if name in shown else table
    return shown
