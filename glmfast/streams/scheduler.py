"""Tasks on partitions, run by whichever Dask scheduler the user has chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from glmfast.data.threads import default_threads
from glmfast.streams.table import Merge, fold

_FAN_IN = 16  # results that one task merges


def _fold(merge: Merge, *results: Any) -> Any:
    return fold(merge, results)


def new_name() -> str:
    return f"glmfast-{uuid4().hex}"


def graph_of(name: str, layer: dict[Any, Any], inputs: Sequence[Any]) -> HighLevelGraph:
    """One layer of tasks on top of some collections."""
    return HighLevelGraph.from_collections(name, layer, dependencies=inputs)


def as_delayed(name: str, layer: dict[Any, Any], inputs: Sequence[Any]) -> list[Delayed]:
    """Each task of a layer. They share one graph, so the cost is linear in their number."""
    graph = graph_of(name, layer, inputs)
    return [Delayed(key, graph, layer=name) for key in layer]


def _layer(jobs: Sequence[Callable[..., Any]], parts: Sequence[Delayed]) -> tuple[str, dict[Any, Any]]:
    name = new_name()
    return name, {(name, k): (job, part.key) for k, (job, part) in enumerate(zip(jobs, parts, strict=True))}


def each(jobs: Sequence[Callable[..., Any]], parts: Sequence[Delayed]) -> list[Delayed]:
    """The lazy result of each job on its part."""
    return as_delayed(*_layer(jobs, parts), parts)


class Scheduler:
    """The scheduler in force when a fit began, which is where its partitions stay."""

    def __init__(self, collection: Any, threads: int | None) -> None:
        self.get: Any = get_scheduler(collections=[collection])
        self.client = getattr(self.get, "__self__", None)
        workers = threads or dask.config.get("num_workers", None) or default_threads()
        self.options = {"num_workers": workers} if self.client is None else {}

    def persist(self, parts: Sequence[Delayed]) -> list[Delayed]:
        """Compute the parts and keep them. A cluster computes one again if it is lost with its worker."""
        return list(dask.persist(*parts, scheduler=self.get, optimize_graph=False, **self.options))

    def reduce(self, jobs: Sequence[Callable[[Any], Any]], parts: Sequence[Delayed], merge: Merge) -> Any:
        """Run a job on each part, and merge in a tree whose shape depends on their number alone."""
        if getattr(self.client, "status", "running") != "running":
            raise ValueError("This needs the fit's rows, but the Dask client that held them is closed. Fit again.")
        name, layer = _layer(jobs, parts)
        keys = list(layer)
        while len(keys) > _FAN_IN:
            groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
            keys = [(name, len(layer) + k) for k in range(len(groups))]
            layer.update({key: (partial(_fold, merge), *group) for key, group in zip(keys, groups, strict=True)})
        return fold(merge, self.get(graph_of(name, layer, parts), keys, **self.options))
