import numpy as np

from glmfast.engine.sums import Request

_Effects = tuple[np.ndarray, np.ndarray | None]

class Levels:
    def __init__(self, starts: np.ndarray, codes: np.ndarray, n_rest: int) -> None: ...
    def sweep(
        self,
        capsule: object,
        request: Request,
        lead: _Effects,
        rest: _Effects,
        pairs: np.ndarray,
        weights: np.ndarray | None,
        terms: np.ndarray | None,
        barrier: float,
    ) -> tuple[np.ndarray, np.ndarray]: ...
    def add_effects(self, lead: np.ndarray, rest: np.ndarray, values: np.ndarray) -> None: ...
    def sum_pairs(self, first: np.ndarray, second: np.ndarray, pairs: np.ndarray) -> np.ndarray: ...
    def project(
        self,
        weights: np.ndarray,
        reciprocals: np.ndarray,
        width: int,
        columns: np.ndarray | None,
        effects: np.ndarray | None,
        totals: np.ndarray | None,
        means: np.ndarray | None,
        summing: bool,
    ) -> np.ndarray: ...
    def shared_weights(self, weights: np.ndarray, reciprocals: np.ndarray) -> np.ndarray: ...

def peel(
    codes: list[np.ndarray],
    n_levels: list[int],
    pulls: np.ndarray | None,
    lone: np.ndarray | None,
    fates: np.ndarray,
    singletons: bool,
) -> list[np.ndarray]: ...
def places(codes: np.ndarray, fates: np.ndarray, starts: np.ndarray, spare: int) -> np.ndarray: ...
def place_codes(
    codes: np.ndarray, numbers: np.ndarray, positions: np.ndarray, out: np.ndarray, column: int
) -> None: ...
def connect(first: np.ndarray, n_first: int, second: np.ndarray, n_second: int) -> np.ndarray: ...
