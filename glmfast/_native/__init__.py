"""The compiled modules, at the fastest instruction-set level that was built and that this machine runs.

The environment variable ``GLMFAST_LEVEL`` (``baseline``, ``avx2`` or ``avx512``) overrides the choice.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

# NumPy's names, before and since its version 2.4, for what each level needs.
_AVX2 = {"AVX", "AVX2", "FMA3", "X86_V3"}
_NEEDS = {"baseline": set(), "avx2": _AVX2, "avx512": _AVX2 | {"AVX512F", "AVX512CD", "X86_V4"}}

try:
    _offered: list[str] = import_module(f"{__name__}.cpu_baseline").levels()
except ModuleNotFoundError:
    raise ImportError(
        "glmfast's compiled modules are not built. In the checkout, run `make build` (which creates .venv), "
        "or `pip install -e .` in your own environment. If glmfast is installed, start Python in another folder."
    ) from None

# A processor lists AVX even where the operating system has it off. xsimd asks only the first, and NumPy asks both.
_lacking = np.show_config("dicts").get("SIMD Extensions", {}).get("not found", ())
LEVELS = [level for level in _offered if _NEEDS[level].isdisjoint(_lacking) and find_spec(f"{__name__}.rows_{level}")]
if not LEVELS:
    raise ImportError("glmfast was built for no level that this machine runs. Build it without GLMFAST_BUILD_LEVELS.")

LEVEL = os.environ.get("GLMFAST_LEVEL") or LEVELS[0]
if LEVEL not in LEVELS:
    raise ImportError(f"GLMFAST_LEVEL is {LEVEL!r}, but this build on this machine runs only {', '.join(LEVELS)}.")


def load(name: str) -> ModuleType:
    """A module of src/, as built for `LEVEL`."""
    return import_module(f"{__name__}.{name}_{LEVEL}")


if TYPE_CHECKING:
    from glmfast._native import elementwise, rows, solver
else:
    elementwise, rows, solver = load("elementwise"), load("rows"), load("solver")

__all__ = ["LEVEL", "LEVELS", "elementwise", "load", "rows", "solver"]
