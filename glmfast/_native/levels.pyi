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
    def reduced(self, weights: np.ndarray, reciprocals: np.ndarray) -> np.ndarray: ...

class Band:
    definite: bool
    def __init__(self, band: np.ndarray) -> None: ...
    def solve(self, vector: np.ndarray) -> np.ndarray: ...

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
def connect(
    first: np.ndarray, n_first: int, second: np.ndarray, n_second: int, skipped: np.ndarray | None = None
) -> tuple[np.ndarray | None, np.ndarray]: ...
def add_by_code(codes: np.ndarray, values: np.ndarray, out: np.ndarray) -> None: ...
def merge_cells(starts: np.ndarray, codes: np.ndarray, n_rest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
