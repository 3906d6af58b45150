"""Tell rows that are streamed or distributed from rows in memory."""

import sys
from typing import Any

_LAZY = {"pyarrow.dataset": "Dataset", "polars": "LazyFrame", "dask.dataframe": "DataFrame", "dask.array": "Array"}


def is_lazy(data: Any) -> bool:
    """Whether `data` is for glmfast.streams to read. It imports nothing."""
    return any(isinstance(data, getattr(sys.modules.get(module), name, ())) for module, name in _LAZY.items())
