import numpy as np

from glmfast.data.chunk import Chunk

def apply_link(
    kind: int, exponent: float, function: int, values: np.ndarray, lower: float, upper: float
) -> np.ndarray | None: ...
def row_terms(
    link: tuple[int, float] | None, family: tuple[int, float], y: np.ndarray, weights: np.ndarray | None, at: np.ndarray
) -> np.ndarray: ...
def tally(chunk: Chunk) -> tuple[float, ...]: ...
