import numpy as np

def determinant_slope(
    capsule: object,
    coef: np.ndarray,
    covariance: np.ndarray,
    more: np.ndarray | None = None,
    given: np.ndarray | None = None,
) -> np.ndarray: ...
def penalty_terms(
    parts: np.ndarray, params: np.ndarray, covariance: np.ndarray, dispersion: float
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
