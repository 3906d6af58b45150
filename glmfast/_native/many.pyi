import numpy as np

from glmfast.engine.records import Goal, Traits
from glmfast.many.batch import Batch

def tallies(batch: Batch, n_models: int, n_rows: int) -> np.ndarray: ...
def fit_models(
    sweeper: object,
    batch: Batch,
    starts: np.ndarray,
    wanted: np.ndarray,
    traits: Traits,
    goal: Goal,
    shift: np.ndarray | None,
    to_user: np.ndarray,
    sound_ratio: float,
) -> np.ndarray: ...
