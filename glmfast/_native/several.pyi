from collections.abc import Sequence

import numpy as np

from glmfast.data.chunk import Chunk
from glmfast.engine.sums import Request
from glmfast.several.kernel import KernelLikelihood, KernelPredictor

def sums(
    likelihood: KernelLikelihood, predictors: Sequence[KernelPredictor], chunk: Chunk, request: Request
) -> np.ndarray: ...
def row_terms(likelihood: KernelLikelihood, eta: np.ndarray, chunk: Chunk) -> np.ndarray: ...
