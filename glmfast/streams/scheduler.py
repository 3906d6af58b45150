"""Tasks on partitions, run by whichever Dask scheduler the user has chosen."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef

from glmfast.base.threads import default_threads
from glmfast.streams.table import Merge, fold

Job = Callable[[Any, Any], Any]  # of a note, by default the part's position, and the part
_FAN_IN = 16  # results that one task merges


class Sealed:
    """A value that travels as one string of bytes.

    Left to itself, a cluster delivers arrays at addresses that are not aligned, which the kernel cannot read. And a
    job that all partitions share is pickled once, and never unpickled by the scheduler.
    """

    def __init__(self, value: Any, data: bytes | None = None, shared: bool = False) -> None:
        self._value, self._data, self._shared = value, data, shared

    @property
    def value(self) -> Any:
        if self._value is None and (data := self._data) is not None:
            self._value, self._data = pickle.loads(data), None
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        data = self._data or cloudpickle.dumps(self._value, protocol=4)
        self._data = data if self._shared else self._data
        return Sealed, (None, data)

    def __sizeof__(self) -> int:  # the scheduler sends small things to large ones
        return int(sizeof(self._data or self._value))


class Named(Sealed):
    """A shared job with a name of its own, which spares Dask hashing it."""

    def __init__(self, value: Any, data: bytes | None = None, name: str = "") -> None:
        super().__init__(value, data, shared=True)
        self.name = name or new_name()

    def __reduce__(self) -> tuple[Any, ...]:
        return Named, (*super().__reduce__()[1], self.name)

    def __dask_tokenize__(self) -> str:
        return self.name


def _opened(value: Any) -> Any:
    return value.value if isinstance(value, Sealed) else value


def _run(job: Sealed, seal: bool, note: Any, part: Any) -> Any:
    result = job.value(note, _opened(part))
    return Sealed(result) if seal else result


def _fold(merge: Sealed, *results: Sealed) -> Sealed:
    return Sealed(fold(merge.value, map(_opened, results)))


def new_name() -> str:
    return f"glmfast-{uuid4().hex}"


def graph_of(name: str, layer: dict[Any, Any], inputs: Sequence[Any]) -> HighLevelGraph:
    """One layer of tasks on top of some collections."""
    return HighLevelGraph.from_collections(name, layer, dependencies=inputs)


def as_delayed(name: str, layer: dict[Any, Any], inputs: Sequence[Any]) -> list[Delayed]:
    """Each task of a layer. They share one graph, so the cost is linear in their number."""
    graph = graph_of(name, layer, inputs)
    return [Delayed(key, graph, layer=name) for key in layer]


def _layer(job: Job, parts: Sequence[Delayed], notes: Sequence[Any] | None, seal: bool) -> tuple[str, dict[Any, Any]]:
    name, shared = new_name(), Sealed(job, shared=True)
    return name, {
        (name, k): Task((name, k), _run, shared, seal, k if notes is None else notes[k], TaskRef(part.key))
        for k, part in enumerate(parts)
    }


def each(job: Job, parts: Sequence[Delayed], notes: Sequence[Any] | None = None, seal: bool = False) -> list[Delayed]:
    """The lazy result of a job on each part."""
    return as_delayed(*_layer(job, parts, notes, seal), parts)


class Scheduler:
    """The scheduler in force when a fit began, which is where its partitions stay."""

    def __init__(self, collection: Any, threads: int | None) -> None:
        self.get: Any = get_scheduler(collections=[collection])
        self.client = getattr(self.get, "__self__", None)
        workers = threads or dask.config.get("num_workers", None) or default_threads()
        has_own_workers = self.client is not None or isinstance(dask.config.get("scheduler", None), Executor)
        self.options = {} if has_own_workers else {"num_workers": workers}

    def persist(self, parts: Sequence[Delayed]) -> list[Delayed]:
        """Compute the parts and keep them. A cluster computes one again if it is lost with its worker."""
        return list(dask.persist(*parts, scheduler=self.get, optimize_graph=False, **self.options))

    def reduce(self, job: Job, parts: Sequence[Delayed], merge: Merge, notes: Sequence[Any] | None = None) -> Any:
        """Run a job on each part, and merge in a tree whose shape depends on their number alone."""
        if getattr(self.client, "status", "running") != "running":
            raise ValueError("This needs the fit's rows, but the Dask client that held them is closed. Fit again.")
        name, layer = _layer(job, parts, notes, seal=True)
        keys, shared = list(layer), Sealed(merge, shared=True)
        while len(keys) > _FAN_IN:
            groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
            keys = [(name, len(layer) + k) for k in range(len(groups))]
            for key, group in zip(keys, groups, strict=True):
                layer[key] = Task(key, _fold, shared, *map(TaskRef, group))
        return fold(merge, map(_opened, self.get(graph_of(name, layer, parts), keys, **self.options)))
