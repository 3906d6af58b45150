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
def curvature_sums(
    capsule: object,
    design: Incidence,
    pairs: Incidence,
    fixed: np.ndarray,
    derivatives: np.ndarray,
    effects: np.ndarray,
    covariance: np.ndarray,
    shift: np.ndarray,
    precision: float,
    n_free: int,
) -> tuple[np.ndarray, np.ndarray]: ...
def sum_at_nodes(
    kernel_model: KernelModel,
    slab: Any,
    fixed: np.ndarray,
    given: Any,
    terms: np.ndarray | None = None,
    shares: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]: ...
def integrate(
    kernel_model: KernelModel,
    slab: Any,
    fixed: np.ndarray,
    given: Any,
    terms: np.ndarray | None = None,
    capsule: object = None,
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray] | None]: ...
