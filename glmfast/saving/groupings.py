"""The levels of absorbed and random factors, with their effects, in a saved model."""

from __future__ import annotations

from collections.abc import Sequence

from glmfast.base.errors import require
from glmfast.data.groups import Grouping
from glmfast.saving.schema import SavedGrouping
from glmfast.saving.validation import expect


def describe_grouping(grouping: Grouping) -> SavedGrouping:
    """What a file holds of a fitted grouping, beyond its term in the design."""
    assert grouping.effects is not None
    levels = tuple(grouping.levels.get_level_values(k).tolist() for k in range(grouping.levels.nlevels))
    return {"name": grouping.name, "levels": levels, "effects": grouping.effects, "probe": grouping.probe}


def restore_grouping(saved: SavedGrouping) -> Grouping:
    """Its name, levels and effects."""
    pandas, labels = require("pandas", "formula"), saved["levels"]
    levels = pandas.Index(labels[0]) if len(labels) == 1 else pandas.MultiIndex.from_arrays(labels)
    expect(levels.is_unique, "groupings.levels")
    expect(saved["probe"] is None or len(saved["probe"]) == len(levels), "groupings.probe")
    return Grouping(saved["name"], levels, effects=saved["effects"], probe=saved["probe"])


def with_saved_effects(designed: Sequence[Grouping], saved: Sequence[Grouping]) -> tuple[Grouping, ...]:
    """The groupings that the design describes, each with the effects that were saved for it."""
    expect([each.name for each in designed] == [each.name for each in saved], "groupings")
    pairs = zip(designed, saved, strict=True)
    fitted = tuple(own._replace(effects=other.effects, probe=other.probe) for own, other in pairs)
    for each in fitted:
        expect(each.effects is not None and each.effects.shape == (len(each.levels), len(each.columns)), "groupings")
    return fitted
