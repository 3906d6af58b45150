"""A thread pool whose results do not depend on the number of threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

_pools: dict[int, ThreadPoolExecutor] = {}  # by process id, since a forked child inherits none of the threads


def check_threads(threads: int | None) -> int | None:
    if threads is not None and (not isinstance(threads, Integral) or isinstance(threads, bool) or threads < 1):
        raise ValueError(f"threads must be a whole number of at least 1, or None for all CPUs; not {threads!r}.")
    return threads


def default_threads() -> int:
    """The CPUs that this process may use, or fewer if OMP_NUM_THREADS says so."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(limit)) if limit.isdecimal() and int(limit) > 0 else cpus


def _pool() -> ThreadPoolExecutor:
    if os.getpid() not in _pools:
        from concurrent.futures import ThreadPoolExecutor

        _pools.setdefault(os.getpid(), ThreadPoolExecutor(max_workers=256, thread_name_prefix="glmfast"))
    return _pools[os.getpid()]


class _Reduction(Generic[Item, Result]):
    """Threads take items in turn, and whichever finishes the next one due merges it."""

    def __init__(self, task: Callable[[Item], Result], items: Sequence[Item], merge: Callable[[Any, Result], Any]):
        from threading import Lock  # a small fit needs no threads, and its import time counts

        self.task, self.merge = task, merge
        self.queue = enumerate(items)
        self.finished: dict[int, Result] = {}
        self.errors: dict[int, BaseException] = {}
        self.n_merged, self.total, self.stopped = 0, None, False
        self.taking, self.merging = Lock(), Lock()

    def work(self) -> None:
        while not self.stopped:
            with self.taking:
                taken = next(self.queue, None)
            if taken is None:
                return
            try:
                self.finished[taken[0]] = self.task(taken[1])
                with self.merging:
                    self._merge_due()
            except Exception as error:
                self.errors[taken[0]], self.stopped = error, True

    def _merge_due(self) -> None:
        while self.n_merged in self.finished:
            result: Any = self.finished.pop(self.n_merged)
            self.total = self.merge(self.total, result) if self.n_merged else result
            self.n_merged += 1


def reduce_in_order(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    merge: Callable[[Result, Result], Result],
    threads: int | None,
) -> Result:
    """Run `task` on each item and merge from left to right. The first item to fail raises its own exception."""
    if len(items) == 1:
        return task(items[0])
    reduction = _Reduction(task, items, merge)
    workers = [_pool().submit(reduction.work) for _ in range(min(threads or default_threads(), len(items)) - 1)]
    try:
        reduction.work()  # the caller works too, and so sees Ctrl-C between items
    finally:
        reduction.stopped = True
        for worker in workers:
            if not worker.cancel():
                worker.result()
    if reduction.errors:
        raise reduction.errors[min(reduction.errors)]
    return reduction.total  # type: ignore[return-value]
