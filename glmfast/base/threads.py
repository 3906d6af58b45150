"""A thread pool whose results do not depend on the number of threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Generic, TypeVar

from glmfast.base.quota import cpu_quota

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 256
_pools: dict[int, _Pool] = {}  # by process id, since a forked child inherits none of the threads


def check_threads(threads: int | None) -> int | None:
    if threads is not None and (not isinstance(threads, Integral) or isinstance(threads, bool) or threads < 1):
        raise ValueError(f"threads must be a whole number of at least 1, or None for all CPUs; not {threads!r}.")
    return threads


def default_threads() -> int:
    """The CPUs that this process may use, or fewer if its container's quota or OMP_NUM_THREADS says so."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cpus = min(cpus, cpu_quota() or cpus)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(limit)) if limit.isdecimal() and int(limit) > 0 else cpus


class _Pool:
    """Daemon threads, since concurrent.futures refuses all work once the main thread has ended."""

    def __init__(self) -> None:
        from queue import SimpleQueue  # a small fit needs no threads, and its import time counts
        from threading import Semaphore

        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.idle, self.size = Semaphore(0), 0

    def offer(self, job: Callable[[], None]) -> None:
        """Have a thread run a job, unless the system will give no more of them."""
        from threading import Thread

        if not self.idle.acquire(blocking=False):
            if self.size >= _MOST_THREADS:
                return
            try:
                Thread(target=self._serve, name=f"glmfast_{self.size}", daemon=True).start()
            except RuntimeError:
                return
            self.size += 1
        self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self.jobs.get()()
            self.idle.release()


def _pool() -> _Pool:
    return _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), _Pool())


class _Reduction(Generic[Item, Result]):
    """Threads take items in turn, and whichever finishes the next one due merges it."""

    def __init__(
        self, task: Callable[[Item], Result], items: Sequence[Item], merge: Callable[[Any, Result], Any], window: int
    ) -> None:
        from threading import Condition, Lock

        self.task, self.items, self.merge, self.window = task, items, merge, window
        self.finished: dict[int, Result] = {}
        self.errors: dict[int, BaseException] = {}
        self.n_taken = self.n_merged = self.n_helping = 0
        self.total, self.stopped = None, False
        self.turn, self.merging = Condition(), Lock()

    def work(self) -> None:
        while (k := self._take()) is not None:
            try:
                self.finished[k] = self.task(self.items[k])
                with self.merging:
                    self._merge_due()
            except Exception as error:
                self.errors[k], self.stopped = error, True

    def help(self) -> None:
        """`work`, on a thread of the pool."""
        with self.turn:
            self.n_helping += 1
        try:
            self.work()
        except BaseException as error:  # such as SystemExit, or a panic in polars
            self.errors[-1], self.stopped = error, True
        with self.turn:
            self.n_helping -= 1
            self.turn.notify_all()

    def stop(self) -> None:
        """Wait for the items in hand. A helper that has yet to start will find nothing to do."""
        with self.turn:
            self.stopped = True
            self.turn.notify_all()
            self.turn.wait_for(lambda: not self.n_helping)

    def _take(self) -> int | None:
        with self.turn:
            self.turn.notify_all()
            while not self.stopped and self.n_taken < len(self.items):
                if self.n_taken < self.n_merged + self.window:
                    self.n_taken += 1
                    return self.n_taken - 1
                self.turn.wait()
        return None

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
    window: int | None = None,
) -> Result:
    """Run `task` on each item and merge from left to right. The first item to fail raises its own exception.

    At most `window` items are begun and not yet merged, which bounds the memory that their results take.
    """
    if len(items) == 1:
        return task(items[0])
    reduction = _Reduction(task, items, merge, window or len(items))
    try:
        for _ in range(min(threads or default_threads(), len(items)) - 1):
            _pool().offer(reduction.help)
        reduction.work()  # the caller works too, and so sees Ctrl-C between items
    finally:
        reduction.stop()
    if reduction.errors:
        raise reduction.errors[min(reduction.errors)]
    return reduction.total  # type: ignore[return-value]
