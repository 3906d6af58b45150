"""Models as versioned JSON files that hold no training rows and no code."""

from glmfast.saving.files import load, save

__all__ = ["load", "save"]
