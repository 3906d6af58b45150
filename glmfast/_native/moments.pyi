import numpy as np

from glmfast.data.basis import Basis
from glmfast.data.design import Design

def power_sums(
    design: Design,
    basis: Basis,
    directions: np.ndarray,
    of_rows: np.ndarray,
    of_squares: np.ndarray,
    of_cubes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
