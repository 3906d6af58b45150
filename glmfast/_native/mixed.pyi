from collections.abc import Sequence
from typing import Any

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.engine.sums import Request
from glmfast.families.base import KernelModel

class Incidence:
    n_rows: int
    n_columns: int
    def __init__(
        self, entries: Sequence[tuple[np.ndarray, int, np.ndarray | None, np.ndarray | None]], n_columns: int
    ) -> None: ...
    def times(self, vector: np.ndarray) -> np.ndarray: ...
    def sums(self, values: np.ndarray) -> np.ndarray: ...

class Elimination:
    def __init__(
        self, width: int, starts: np.ndarray, columns: np.ndarray, dense_rows: np.ndarray, size: int
    ) -> None: ...
    def eliminate(self, inverses: np.ndarray, shared: np.ndarray, dense: np.ndarray) -> np.ndarray: ...
    def complete(self, multipliers: np.ndarray, dense: np.ndarray, leading: np.ndarray) -> np.ndarray: ...

def sweep(
    chunk: Chunk,
    kernel_model: KernelModel,
    given: Request,
    design: Incidence,
    pairs: Incidence,
    fixed: np.ndarray,
    derivatives: np.ndarray,
    terms: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def invert(blocks: np.ndarray) -> np.ndarray: ...
def integrate(
    kernel_model: KernelModel, slab: Any, fixed: np.ndarray, given: Any, terms: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]: ...
