"""Formulas and data frames: from a table's columns to a design whose factors stay integer codes."""

from glmfast.base.errors import require

for _module in ("pandas", "formulaic", "narwhals"):
    require(_module, "formula")
