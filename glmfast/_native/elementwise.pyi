import numpy as np

from glmfast.data.chunk import Chunk

def apply_link(
    kind: int,
    exponent: float,
    function: int,
    domain: tuple[float, float],
    given: object,
    most: int,
    result: np.ndarray | None = None,
) -> np.ndarray | float | None: ...
def row_terms(
    link: tuple[int, float] | None, family: tuple[int, float], y: np.ndarray, weights: np.ndarray | None, at: np.ndarray
) -> np.ndarray: ...
def observed_slopes(
    link: tuple[int, float], family: tuple[int, float], y: np.ndarray, weights: np.ndarray | None, eta: np.ndarray
) -> np.ndarray: ...
def signed_roots(squares: np.ndarray, weights: np.ndarray | None, signs: np.ndarray, side: float) -> np.ndarray: ...
def first_rows(codes: np.ndarray, n_codes: int, n_wanted: int, missing: np.ndarray | None = None) -> np.ndarray: ...
def tally(chunk: Chunk) -> tuple[float, ...]: ...
