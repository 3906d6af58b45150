"""Seeds for work that is shared out."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

Seed: TypeAlias = "int | np.random.Generator | None"


def entropy_of(seed: Seed) -> int:
    """One number from which every chunk, wherever it lives, derives its random numbers."""
    return int(np.random.default_rng(seed).integers(2**63))
