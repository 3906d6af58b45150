"""Formulas and data frames: from a table's columns to a design whose factors stay integer codes."""

from glmfast.errors import require

for _module in ("pandas", "formulaic", "narwhals"):
    require(_module, "formula")
